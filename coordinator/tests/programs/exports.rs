//! `coordinator export` and `coordinator compare`.

use std::{collections::HashMap, fs};

use crate::{
    Stalled,
    support::{Fleet, Process, coordinator},
};

fn simulate(fleet: &Fleet, seed: u32, faults: &str) {
    let file = fleet.scratch().join("fleet.toml");
    let text = format!("nodes = 8\ngpus = 2\nnoise = 0.02\nseed = {seed}\n{faults}");
    fs::write(&file, text).unwrap();
    let exit = fleet.with_state(&format!(
        "run --bench tcp.latency --simulate {}",
        file.display()
    ));
    assert!(matches!(exit.code, Some(0 | 1)), "{exit:#?}");
}

#[test]
fn a_planted_slowdown_is_a_regression_from_the_store_or_from_a_file() {
    let fleet = Fleet::new();
    simulate(&fleet, 1, "");
    simulate(&fleet, 2, "");
    simulate(
        &fleet,
        3,
        "[[fault]]\nkind = 'slow'\nnode = 'sim5'\nfactor = 1.3",
    );
    fleet.with_state("compare 1 2").with_code(0);
    fleet.with_state("compare 3 1").with_code(0);
    let stored = fleet
        .with_state("compare 1 3 --format json")
        .with_code(1)
        .json();
    let parts = stored["benchmarks"][0]["parts"].as_array().unwrap();
    assert!(
        matches!(&parts[..], [part] if part["subjects"][0] == "sim5"),
        "{parts:?}"
    );

    let file = fleet.scratch().join("three.json");
    fleet
        .with_state(&format!("export -o {}", file.display()))
        .with_code(0);
    let shown = fleet.with_state("show --format json").stdout;
    assert_eq!(fs::read_to_string(&file).unwrap(), shown);
    let args = format!("compare 1 {} --format json", file.display());
    assert_eq!(
        fleet.with_state(&args).with_code(1).json()["benchmarks"],
        stored["benchmarks"]
    );

    fleet
        .with_state("run --simulate 2 --bench tcp.bandwidth")
        .with_code(0);
    fleet.with_state("compare 1 4").with_code(3);
    fleet.with_state("compare 1 5").with_code(2);
}

#[test]
fn a_failed_export_leaves_the_old_file() {
    let fleet = Fleet::new();
    fleet
        .with_state("run --simulate 2 --bench gpu")
        .with_code(0);
    let file = fleet.scratch().join("old.svg");
    fs::write(&file, "old").unwrap();
    let exit = fleet
        .with_state(&format!("export --format svg -o {}", file.display()))
        .with_code(2);
    assert!(
        exit.stderr.contains("needs a benchmark between pairs"),
        "{exit:?}"
    );
    assert_eq!(fs::read_to_string(file).unwrap(), "old");
}

#[test]
fn a_coordinator_gives_what_its_state_folder_does() {
    let fleet = Fleet::serving("");
    let _agents = fleet.agents(["a", "b"]);
    fleet.client("submit --bench tcp.latency");
    for args in [
        "export --format csv",
        "export --format csv-matrix",
        "compare 1 1",
    ] {
        let served = fleet.client(args).with_code(0).stdout;
        assert_eq!(served, fleet.with_state(args).stdout);
    }
}

#[test]
fn a_matrix_by_node_or_of_one_rail_shows_a_slow_nic_and_can_be_diagnosed() {
    let fleet = Fleet::new();
    let plan = "--bench nvshmem.put,rdma.write --param size=16MiB";
    (fleet.simulate(&["kind = 'slow', nic = 'sim2:1'"], plan)).with_code(1);
    let file = fleet.scratch().join("matrix.csv").display().to_string();
    let export = |flags: &str| {
        let args = format!("export --format csv-matrix -o {file} {flags}");
        fleet.with_state(&args).with_code(0);
        let text = fs::read_to_string(&file).unwrap();
        let fields = |line: &str| Vec::from_iter(line.split(',').map(str::to_owned));
        Vec::from_iter(text.lines().map(fields))
    };
    for (flags, first, blamed) in [
        ("--bench nvshmem --by-node", "sim0", Some("sim2")),
        ("--bench nvshmem --rail 1", "sim0:1", Some("sim2:1")),
        ("--bench nvshmem --rail 0", "sim0:0", None),
        ("--bench nvshmem --rail 0 --by-node", "sim0", None),
        ("--bench rdma --by-node", "sim0", Some("sim2")),
        ("--bench rdma --rail 1", "sim0", Some("sim2")),
    ] {
        let rows = export(flags);
        assert!(rows[0][0].starts_with("SIMULATED "), "{rows:?}");
        assert_eq!((rows.len(), rows[0].len(), &*rows[0][1]), (7, 7, first));
        let args = format!("diagnose {file} --better higher --format json");
        let verdict = Process::start(&mut coordinator(&args)).wait().json();
        let findings = verdict["findings"].as_array().unwrap().iter();
        let subjects = Vec::from_iter(findings.map(|it| it["subjects"][0].as_str().unwrap()));
        assert_eq!(subjects, Vec::from_iter(blamed), "{flags}");
    }
    // The slow rail is the worst of every square in that node's row.
    let [by_node, rail] =
        ["--by-node", "--rail 1"].map(|it| export(&format!("--bench nvshmem {it}")));
    for column in [1, 2, 4, 5, 6] {
        assert_eq!(by_node[3][column], rail[3][column]);
    }
}

#[test]
fn a_flag_that_does_not_fit_the_format_or_the_run_is_refused() {
    let fleet = Fleet::new();
    (fleet.simulate(&[], "--bench tcp.latency,nvshmem.atomic")).with_code(0);
    for (flags, cause) in [
        ("--format svg --by-node", "only with --format csv-matrix"),
        ("--healthy", "only with --format hostlist"),
        ("--format csv-matrix --rail 4", "numbered from 0 to 3"),
        ("--format csv-matrix --rail 0 --bench tcp", "has no rails"),
    ] {
        let exit = fleet.with_state(&format!("export {flags}")).with_code(2);
        assert!(
            exit.stderr.contains(cause) && exit.stdout.is_empty(),
            "{exit:?}"
        );
    }
}

#[test]
fn a_hostlist_has_the_faulty_or_the_healthy_nodes_and_names_the_rest() {
    let fleet = Fleet::new();
    let faults = [
        "kind = 'dead', node = 'sim1'",
        "kind = 'slow', link = ['sim3:0', 'sim4:0'], factor = 3",
    ];
    let ran = fleet.simulate(&faults, "--bench nvshmem.atomic --brief");
    let said = ran.with_code(1).stdout;
    assert!(
        said.contains("Absent: sim1") && !said.contains("not connected"),
        "{said}"
    );
    for (flag, list) in [("", "sim1\n"), ("--healthy", "sim[0,2,5]\n")] {
        let exit = fleet.with_state(&format!("export --format hostlist {flag}"));
        let exit = exit.with_code(0);
        assert_eq!(exit.stdout, list);
        assert!(
            exit.stderr.contains("SIMULATED") && exit.stderr.contains("involves them: sim[3-4]"),
            "{exit:?}"
        );
    }
    // Its pair benchmarks have no place on one node, which is no fault of the node's.
    fleet.with_state("run --simulate 1").with_code(0);
    let list = |flag: &str| fleet.with_state(&format!("export --format hostlist {flag}"));
    assert_eq!(list("").with_code(0).stdout, "\n");
    assert_eq!(list("--healthy").with_code(0).stdout, "sim0\n");
    fleet
        .with_state("run --simulate 1 --bench tcp")
        .with_code(3);
    assert_eq!(list("--healthy").with_code(3).stdout, "");
}

#[test]
fn a_run_with_no_verdict_has_no_list_of_what_is_at_fault() {
    let stalled = Stalled::new("");
    for format in ["hostlist", "parts"] {
        let exit = stalled.fleet.client(&format!("export --format {format}"));
        let exit = exit.with_code(3);
        assert!(
            exit.stdout.is_empty() && exit.stderr.contains("no verdict yet"),
            "{exit:?}"
        );
    }
}

#[test]
fn each_planted_fault_is_exported_with_the_identifiers_of_its_own_part() {
    let fleet = Fleet::new();
    for (fault, expected) in [
        (
            "kind = 'corrupting', gpu = 'sim1:3'",
            "gpu at-fault SN-sim1-3",
        ),
        ("kind = 'slow', nic = 'sim2:1'", "nic at-fault GUID-sim2-1"),
        ("kind = 'dead', nic = 'sim2:1'", "nic at-fault GUID-sim2-1"),
        // The GPU after it has taken its number, and is not the one to send back.
        ("kind = 'dead', gpu = 'sim4:1'", "gpu at-fault "),
        (
            "kind = 'slow', link = ['sim0:2', 'sim3:2'], factor = 3",
            "nic link-end GUID-sim0-2; nic link-end GUID-sim3-2",
        ),
        (
            "kind = 'slow', link = ['sim5:0', 'sim5:1'], factor = 3",
            "gpu link-end SN-sim5-0; gpu link-end SN-sim5-1",
        ),
    ] {
        fleet
            .simulate(&[fault], "--bench nvshmem.atomic")
            .with_code(1);
        let text = fleet
            .with_state("export --format parts")
            .with_code(0)
            .stdout;
        let mut csv = csv::Reader::from_reader(text.as_bytes());
        let describe = |row: csv::Result<HashMap<String, String>>| {
            let row = row.unwrap();
            assert!(row["simulated"] == "true" && row["evidence"].starts_with("SIMULATED "));
            format!(
                "{} {} {}{}",
                row["kind"], row["role"], row["serial"], row["guid"]
            )
        };
        let rows = Vec::from_iter(csv.deserialize().map(describe));
        assert_eq!(rows.join("; "), expected, "{text}");
    }
}
