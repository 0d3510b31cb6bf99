//! `coordinator report`.

use std::{env, fs, path::PathBuf, process::Command};

use crate::support::{Fleet, Process, coordinator};

#[test]
fn a_report_is_the_same_from_a_folder_and_a_server_and_exits_zero_whatever_the_run() {
    let mut fleet = Fleet::new();
    let file = fleet.scratch().join("fleet.toml");
    fs::write(
        &file,
        "nodes = 3\n[[fault]]\nkind = 'corrupting'\nnode = 'sim1'",
    )
    .unwrap();
    let run = fleet.with_state(&format!("run --bench tcp --simulate {}", file.display()));
    assert!(matches!(run.code, Some(1 | 3)), "{run:?}");

    let mut report = coordinator("report --state");
    report.arg(fleet.state()).current_dir(fleet.scratch());
    Process::start(&mut report).wait().with_code(0);
    let page = fs::read_to_string(fleet.scratch().join("fleetmark-1.html")).unwrap();
    assert!(page.contains("<title>Fleetmark run 1 (SIMULATED)</title>"));

    let refused = fleet
        .with_state("report -o no-such-folder/page.html")
        .with_code(2);
    assert!(
        refused
            .stderr
            .contains("cannot write no-such-folder/page.html")
    );
    fleet.with_state("report 2").with_code(2);

    fleet.serve("");
    assert!(fleet.client("report 1 -o -").with_code(0).stdout == page);
}

/// Runs a plan on a simulated fleet, whatever comes of it.
fn simulate(fleet: &Fleet, description: &str, plan: &str) {
    let file = fleet.scratch().join("fleet.toml");
    fs::write(&file, description).unwrap();
    let run = fleet.with_state(&format!("run --simulate {} {plan}", file.display()));
    assert!(matches!(run.code, Some(0 | 1 | 3)), "{run:?}");
}

/// Gives the latest run's report to the checks of this name in `fleets.cjs`.
fn check_report(fleet: &Fleet, name: &str) {
    let folder = env::var_os("REPORT_PAGES").map_or(fleet.scratch().into(), PathBuf::from);
    let page = folder.join(format!("{name}.html"));
    let written = fleet.with_state(&format!("report -o {}", page.display()));
    written.with_code(0);
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/src/output/report/tests/fleets.cjs"
    );
    let status = Command::new("node").arg(script).arg(page).status();
    assert!(status.expect("node is on PATH").success());
}

fn check_run(name: &str, description: &str, plan: &str) {
    let fleet = Fleet::new();
    simulate(&fleet, description, plan);
    check_report(&fleet, name);
}

fn check_run_with_limit(name: &str, description: &str, flags: &str, limit: &str) {
    let fleet = Fleet::new();
    let plan = fleet.scratch().join("plan.toml");
    fs::write(&plan, format!("limits = [{{ {limit} }}]")).unwrap();
    simulate(&fleet, description, &format!("{} {flags}", plan.display()));
    check_report(&fleet, name);
}

#[test]
#[ignore = "needs Chromium, Node.js and playwright-core"]
fn a_reader_finds_the_way_around_a_faulty_fleet() {
    let description = "nodes = 12\ngpus = 2\nfault = [
        { kind = 'corrupting', gpu = 'sim05:1' },
        { kind = 'dead', node = 'sim02' },
        { kind = 'slow', node = 'sim07', factor = 1.6 },
        { kind = 'slow', link = ['sim04:0', 'sim10:0'], factor = 3 },
    ]";
    check_run("faulty", description, "");
}

#[test]
#[ignore = "needs Chromium, Node.js, playwright-core and pdftotext"]
fn every_finding_is_printed() {
    let fault = |node| format!("{{ kind = 'slow', gpu = 'sim{node:02}:{}' }},", node % 4);
    let faults = String::from_iter((0..48).map(fault));
    let switch = "{ kind = 'slow', switch = 'leaf3:1' }";
    let description = format!("nodes = 64\nnodes_per_switch = 16\nfault = [{faults} {switch}]");
    let plan = "--bench gpu.stream,rdma.latency --pairs quick";
    check_run("many", &description, plan);
}

#[test]
#[ignore = "needs Chromium, Node.js and playwright-core"]
fn a_quick_run_does_not_read_as_complete() {
    check_run("quick", "nodes = 32", "--bench tcp.latency --pairs quick");
}

#[test]
#[ignore = "needs Chromium, Node.js, playwright-core and pdftotext"]
fn a_fleet_that_is_slow_throughout_does_not_look_healthy() {
    let flags = "--bench gpu.stream,tcp.latency";
    let limit = "bench = 'tcp.latency', reach = 'spine', max = 100";
    check_run_with_limit("slow", "nodes = 4\nslowdown = 2", flags, limit);
}

#[test]
#[ignore = "needs Chromium, Node.js and playwright-core"]
fn a_healthy_fleet_with_noise_looks_calm() {
    let description = "nodes = 72\ngpus = 1\nnoise = 0.06";
    check_run(
        "noisy",
        description,
        "--bench nvshmem.atomic --param op=add",
    );
}

#[test]
#[ignore = "needs Chromium, Node.js and playwright-core"]
fn a_finding_in_a_sweep_has_its_curve() {
    let description = "nodes = 8\ngpus = 2\nfault = [{ kind = 'slow', nic = 'sim3:1' }]";
    check_run(
        "sweep",
        description,
        "--bench nvshmem.put --param size=8,4KiB,1MiB,16MiB",
    );
}

#[test]
#[ignore = "needs Chromium, Node.js, playwright-core and pdftotext"]
fn groups_nics_and_a_burn_in_have_their_own_views() {
    let description = "nodes = 9\ngpus = 2\nfault = [
        { kind = 'dead', node = 'sim8' },
        { kind = 'slow', nic = 'sim3:1', direction = 'send' },
        { kind = 'overheating', gpu = 'sim5:0', factor = 1.4 },
    ]";
    let plan = "--bench nccl.all-reduce,rdma.write,gpu.burn --param group=rail";
    check_run_with_limit("hardware", description, plan, "bench = 'gpu.burn', min = 1");
}

#[test]
#[ignore = "needs Chromium, Node.js and playwright-core"]
fn a_port_that_is_down_keeps_its_identifiers() {
    let description = "nodes = 5\ngpus = 0\nnics = 2\nfault = [{ kind = 'dead', nic = 'sim1:1' }]";
    check_run("down", description, "--bench rdma.write");
}

#[test]
#[ignore = "needs Chromium, Node.js and playwright-core"]
fn a_retest_shows_what_has_cleared_and_what_was_replaced() {
    let fleet = Fleet::new();
    let [repaired, left] =
        ["sim2:0", "sim5:1"].map(|it| format!("{{ kind = 'slow', gpu = '{it}' }}"));
    let before = format!("nodes = 8\nfault = [{repaired}, {left}]");
    simulate(&fleet, &before, "--bench gpu.stream --param op=triad");
    let after = format!("nodes = 8\nreplaced = ['sim2:0']\nfault = [{left}]");
    simulate(&fleet, &after, "--retest 1");
    check_report(&fleet, "retested");
}

#[test]
#[ignore = "needs Chromium, Node.js, playwright-core and pdftotext"]
fn the_acceptance_plan_fits_one_page_to_sign() {
    let plan = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../examples/plans/acceptance.toml"
    );
    check_run("acceptance", "nodes = 4\ngpus = 8\nslowdown = 2", plan);
}
