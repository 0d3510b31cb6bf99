//! The main job over NVSHMEM's `ibrc` and `ucx` transports. These also need root and a C compiler.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use serde_json::Value;

use crate::{
    gpu_agent, own_gpu,
    stand_ins::{self, StandIn},
    support::{Cell, Exit, Fleet, Process, Sysfs, cells, eventually},
};

const NODES: [&str; 3] = ["a", "b", "c"];
const EVERY_ATOMIC: &str = "--bench nvshmem.atomic --param op=all --param type=all";
/// Through the verbs stand-in, each operation takes a time slice of the GPU.
const BRIEF: &str = "--bench nvshmem.atomic --param iterations=4 --param warmup=0";

struct Cluster {
    agents: Vec<Process>,
    sysfs: Vec<Sysfs>,
    fleet: Fleet,
}

impl Cluster {
    /// `adapt` is given each agent's name and command.
    fn start(
        nodes: &[&str],
        stand_ins: &[&StandIn],
        has_adapters: bool,
        adapt: impl Fn(&str, &mut Command),
    ) -> Self {
        let (fleet, mut agents, mut sysfs) = (Fleet::serving(""), Vec::new(), Vec::new());
        for name in nodes {
            let mut command = gpu_agent(&fleet, name);
            stand_ins::apply(stand_ins, &mut command);
            adapt(name, &mut command);
            if has_adapters {
                sysfs.push(Sysfs::new());
                command = sysfs.last().unwrap().around(&command);
            }
            agents.push(Process::start(&mut command));
        }
        fleet.wait_until_idle(nodes);
        Self {
            agents,
            sysfs,
            fleet,
        }
    }

    /// Prints the run as a user would see it, and returns it as JSON.
    fn submit(&self, flags: &str) -> Exit {
        self.fleet
            .client(&format!("submit --detach {flags}"))
            .with_code(0);
        self.finish()
    }

    fn finish(&self) -> Exit {
        // One wait for each step, as a whole run may outlast a test's patience.
        let look = || self.fleet.client("runs --format json").json()["runs"].clone();
        let is_over = |runs: &Value| {
            runs.as_array()
                .unwrap()
                .iter()
                .all(|it| it["state"] == "finished")
        };
        let mut seen = look();
        while !is_over(&seen) {
            seen = eventually("the run to go on", || {
                thread::sleep(Duration::from_millis(250));
                Some(look()).filter(|now| *now != seen)
            });
        }
        println!("{}", self.fleet.client("show").stdout);
        self.fleet.client("show --format json")
    }
}

/// Requires that every NVSHMEM cell took this path or was skipped, and that nothing is blamed.
#[track_caller]
fn measured_and_skipped(run: &Value, path: &str, nic: &str, by: &str) -> [Vec<Cell>; 2] {
    assert_eq!(run["findings"], serde_json::json!([]));
    let (measured, rest): (Vec<_>, Vec<_>) = cells(run, "nvshmem")
        .into_iter()
        .partition(Cell::is_measured);
    for cell in &measured {
        let by = (cell.benchmark == "nvshmem.atomic").then_some(by);
        let found = [&cell.path, &cell.from_nic, &cell.to_nic, &cell.atomics_by];
        assert_eq!(
            found.map(Option::as_deref),
            [Some(path), Some(nic), Some(nic), by]
        );
    }
    assert!(
        rest.iter().all(|cell| cell.status == "skipped"),
        "{rest:#?}"
    );
    [measured, rest]
}

#[track_caller]
fn assert_all(exit: &Exit, holds: impl Fn(&Cell) -> bool) {
    let cells = cells(&exit.json(), "nvshmem");
    assert!(!cells.is_empty() && cells.iter().all(holds), "{cells:#?}");
}

#[test]
#[ignore = "needs a GPU, NVSHMEM and root"]
fn stock_infiniband_gives_both_matrices_and_skips_what_it_lacks() {
    let (_gpu, verbs) = (own_gpu(), StandIn::verbs());
    let cluster = Cluster::start(&NODES, &[&verbs], true, |_, _| {});
    let outcome = |run| measured_and_skipped(&run, "proxy:ibrc", "mlx5_0:1", "nic");

    let [measured, skipped] = outcome(cluster.submit("").with_code(0).json());
    assert_eq!((measured.len(), skipped.len()), (2 * 6, 2 * 6));
    assert!(
        skipped
            .iter()
            .all(|cell| cell.reason().contains("install GDRCopy"))
    );

    let every = cluster.submit(&format!(
        "{EVERY_ATOMIC} --param iterations=64 --param warmup=4"
    ));
    assert_eq!(
        outcome(every.with_code(3).json()).map(|it| it.len()),
        [4 * 6, 48 * 6]
    );
}

#[test]
#[ignore = "needs a GPU, NVSHMEM, UCX and root"]
fn a_scan_measures_every_pair_in_one_world_over_both_transports() {
    let (_gpu, nodes) = (own_gpu(), ["a", "b", "c", "d"]);
    for (stand_in, transport) in [(StandIn::verbs(), "ibrc"), (StandIn::ucx(), "ucx")] {
        let cluster = Cluster::start(&nodes, &[&stand_in], transport == "ibrc", |_, command| {
            command.env("NVSHMEM_REMOTE_TRANSPORT", transport);
        });
        let exit = cluster.submit(&format!("{BRIEF} --param op=add --scan"));
        let path = Some(format!("proxy:{transport}"));
        assert_all(&exit.with_code(0), |cell| {
            cell.is_measured() && cell.path == path && cell.world_size == Some(4)
        });
    }
}

#[test]
#[ignore = "needs a GPU, NVSHMEM and UCX"]
fn ucx_has_every_atomic_but_one_and_no_thread_of_ours_spins() {
    let (_gpu, ucx) = (own_gpu(), StandIn::ucx());
    let cluster = Cluster::start(&NODES, &[&ucx], false, |_, command| {
        command.env("NVSHMEM_REMOTE_TRANSPORT", "ucx");
    });
    let counts =
        |run| measured_and_skipped(&run, "proxy:ucx", "lo", "target-cpu").map(|it| it.len());
    assert_eq!(counts(cluster.submit("").with_code(0).json()), [4 * 6, 0]);
    assert_eq!(
        counts(cluster.submit(EVERY_ATOMIC).with_code(3).json()),
        [51 * 6, 6]
    );

    eventually("the last run's workers to end", || {
        cluster.agents[0].children().is_empty().then_some(())
    });
    let long = "submit --detach --nodes a,b --bench nvshmem.atomic --param iterations=1000000";
    cluster.fleet.client(long).with_code(0);
    let cpu_ticks = |thread: &Path| -> Option<u64> {
        let stat = fs::read_to_string(thread.join("stat")).ok()?;
        let fields = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        fields.map(|it| it.parse::<u64>().ok()).sum()
    };
    // By the time that the proxy has spun for three seconds, our thread is waiting for a kernel.
    // Other threads and children may end while they are being looked at.
    let spun_by_others = |ticks| {
        cluster.agents[0].children().into_iter().find_map(|worker| {
            let ours = PathBuf::from(format!("/proc/{worker}/task/{worker}"));
            let threads = fs::read_dir(ours.parent()?).ok()?.flatten();
            let mut others = threads.map(|it| it.path()).filter(|it| *it != ours);
            let has_spun = others.any(|it| cpu_ticks(&it) > Some(ticks));
            cpu_ticks(&ours)
                .filter(|_| has_spun)
                .map(|own| (worker, own))
        })
    };
    let [(first, before), (second, after)] =
        [300, 400].map(|ticks| eventually("the proxy to spin", || spun_by_others(ticks)));
    assert_eq!(first, second, "the worker was replaced");
    assert!(after - before < 20, "{before} and then {after} ticks");
    cluster.fleet.client("cancel");
}

#[test]
#[ignore = "needs a GPU, NVSHMEM and root"]
fn a_gpu_keeps_to_its_own_port_whether_it_is_late_or_down() {
    let (_gpu, verbs) = (own_gpu(), StandIn::verbs());
    let cluster = Cluster::start(&NODES, &[&verbs], true, |_, _| {});
    let set_state = |state| cluster.sysfs[1].set("mlx5_0/ports/1/state", state);
    let add = format!("{BRIEF} --param op=add");

    set_state("2: INIT");
    cluster
        .fleet
        .client(&format!("submit --detach --nodes a,b {add}"))
        .with_code(0);
    thread::sleep(Duration::from_secs(2));
    set_state("4: ACTIVE");
    cluster.finish().with_code(0);

    set_state("1: DOWN");
    let exit = cluster.submit(&add).with_code(1);
    assert_all(&exit, |cell| match cell.touches("b") {
        true => {
            cell.failure.as_deref() == Some("unreachable")
                && cell.reason().contains("mlx5_0:1 of b")
        }
        false => cell.is_measured(),
    });
    let script = cluster.fleet.client("export --format scontrol").stdout;
    let drained = script
        .lines()
        .filter_map(|line| line.strip_prefix("scontrol update NodeName="));
    assert_eq!(
        Vec::from_iter(drained.map(|line| &line[..2])),
        ["b "],
        "{script}"
    );
}

#[test]
#[ignore = "needs a GPU, NVSHMEM and root"]
fn a_dead_path_is_unreachable_and_costs_no_time_out() {
    let (_gpu, verbs) = (own_gpu(), StandIn::verbs());
    for (fault, reason) in [
        ("dead", "went unanswered"),
        ("silent", "did not start ibrc"),
    ] {
        let cluster = Cluster::start(&NODES[..2], &[&verbs], true, |_, command| {
            command.env("VERBS_FAULT", fault);
        });
        assert_all(&cluster.submit(BRIEF), |cell| {
            cell.failure.as_deref() == Some("unreachable") && cell.reason().contains(reason)
        });
    }
}

#[test]
#[ignore = "needs a GPU, NVSHMEM, UCX and root"]
fn auto_goes_on_to_a_transport_that_starts_or_says_why_the_first_did_not() {
    let (_gpu, verbs, ucx) = (own_gpu(), StandIn::verbs(), StandIn::ucx());
    let submit = |stand_ins: &[&StandIn]| {
        let cluster = Cluster::start(&NODES[..2], stand_ins, true, |_, command| {
            command.env("VERBS_FAULT", "no-open");
        });
        cluster.submit("--bench nvshmem.put --param size=4096")
    };
    assert_all(&submit(&[&verbs, &ucx]), |cell| {
        let says_so = cell
            .warnings
            .iter()
            .any(|it| it.contains("could not start ibrc"));
        cell.is_measured() && cell.path.as_deref() == Some("proxy:ucx") && says_so
    });
    assert_all(&submit(&[&verbs]), |cell| {
        let (_node, reason) = cell.reason().split_once(": ").unwrap();
        cell.status == "failed" && reason.split(';').next().unwrap().contains("open")
    });
}

#[test]
#[ignore = "needs a GPU, NVSHMEM, UCX and root"]
fn ends_that_differ_or_have_a_list_of_nics_still_measure() {
    let (_gpu, verbs, gdrcopy) = (own_gpu(), StandIn::verbs(), StandIn::ucx());
    let cluster = Cluster::start(&NODES[..2], &[&verbs, &gdrcopy], true, |name, command| {
        command
            .env("NVSHMEM_HCA_LIST", "^mlx5_0")
            .env_remove("NVSHMEM_HEAP_KIND");
        if name == "a" {
            command.envs([
                ("NVSHMEM_DISABLE_GDRCOPY", "1"),
                ("NVSHMEM_DISABLE_MNNVL", "1"),
            ]);
        }
    });
    let run = cluster.submit(BRIEF).json();
    let [measured, skipped] = measured_and_skipped(&run, "proxy:ibrc", "mlx5_1:1", "nic");
    assert_eq!((measured.len(), skipped.len()), (2, 4));
    assert!(measured[0].warnings[0].contains("a has no GDRCopy"));
}

#[test]
#[ignore = "needs a GPU, NVSHMEM and root"]
fn a_direct_path_needs_no_nic_and_no_path_at_all_is_skipped() {
    let (_gpu, verbs) = (own_gpu(), StandIn::verbs());
    let direct = Cluster::start(&NODES[..2], &[&verbs], true, |_, command| {
        command
            .env_remove("NVSHMEM_DISABLE_P2P")
            .env("VERBS_FAULT", "dead");
    });
    assert_all(&direct.submit(BRIEF), |cell| {
        cell.atomics_by.as_deref() == Some("gpu")
    });
    drop(direct);

    let cut_off = Cluster::start(&NODES, &[&verbs], false, |_, _| {});
    assert_all(&cut_off.submit(BRIEF).with_code(3), |cell| {
        cell.status == "skipped"
    });
}
