//! `run --mpi` under Open MPI, with every rank on this machine.

#[path = "../support/mod.rs"]
mod support;

use std::{collections::BTreeSet, fs, process::Command};

use support::{Cell, Exit, Process, Signal, cells, coordinator, eventually, is_alive};
use tempfile::TempDir;

/// The first size is measured as usual. `faults.c` goes for the second.
const MARKED: &str = "--bench mpi.latency --param size=8,777 --param iterations=20";

/// A folder for one job, with `faults.c` built in it.
struct Job(TempDir);

impl Job {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mpi/faults.c");
        let mut compile = Command::new("mpicc");
        compile.args(["-shared", "-fPIC", source, "-o", "faults.so"]);
        let compiling = Process::start(compile.current_dir(&folder));
        compiling.wait().with_code(0);
        Self(folder)
    }

    fn start(&self, launch: &str, args: &str) -> Process {
        let preload = format!("LD_PRELOAD={}/faults.so", self.0.path().display());
        let mut mpirun = Command::new("mpirun");
        mpirun
            .args("--allow-run-as-root --oversubscribe --bind-to none".split(' '))
            .args(["--mca", "mpi_yield_when_idle", "1", "-x", &preload])
            .args(launch.split(' '))
            .arg(env!("CARGO_BIN_EXE_coordinator"))
            .args("run --mpi --state state --format json".split(' '))
            .args(args.split_whitespace())
            .current_dir(&self.0)
            // Jobs that start together race to make the same folder there.
            .env("TMPDIR", self.0.path())
            .env("CUDA_VISIBLE_DEVICES", "")
            .env_remove("RUST_LOG");
        Process::start(&mut mpirun)
    }

    fn stored(&self) -> Exit {
        let mut show = coordinator("show --state state --format json");
        Process::start(show.current_dir(&self.0)).wait()
    }
}

fn run(launch: &str, args: &str) -> Exit {
    Job::new().start(launch, args).wait()
}

/// The ranks at a cell's two ends.
fn ranks(cell: &Cell) -> [&str; 2] {
    <[&str; 2]>::from(cell.pair()).map(|name| name.rsplit_once('-').unwrap().1)
}

#[track_caller]
fn assert_matrix(cells: &[Cell], ranks: usize) {
    assert!(cells.iter().all(Cell::is_measured), "{cells:#?}");
    let pairs = BTreeSet::from_iter(cells.iter().map(Cell::pair));
    assert_eq!([cells.len(), pairs.len()], [ranks * (ranks - 1); 2]);
}

#[test]
fn four_ranks_measure_every_pair_both_ways_and_one_prints() {
    let exit = run("-n 4", "--bench mpi --param iterations=20").with_code(0);
    for benchmark in ["mpi.latency", "mpi.bandwidth", "mpi.atomic"] {
        assert_matrix(&cells(&exit.json(), benchmark), 4);
    }
}

#[test]
fn the_default_plan_has_mpi_latency_and_workers_that_are_no_ranks() {
    let run = run("-n 2", "").with_code(0).json();
    assert_matrix(&cells(&run, "mpi"), 2);
    assert_matrix(&cells(&run, "tcp.latency"), 2);
}

#[test]
fn without_one_sided_operations_only_atomics_are_skipped() {
    let launch = "-n 2 --mca osc ^sm,rdma,pt2pt,ucx";
    let run = run(launch, "--bench mpi").with_code(3).json();
    assert_matrix(&cells(&run, "mpi.bandwidth"), 2);
    let atomics = cells(&run, "mpi.atomic");
    let says_why = |cell: &Cell| cell.status == "skipped" && cell.reason().contains("--mca osc");
    assert!(
        atomics.len() == 2 && atomics.iter().all(says_why),
        "{atomics:#?}"
    );
}

#[test]
fn atomics_work_where_the_target_must_serve_them() {
    let launch = "-n 3 --mca btl tcp,self --mca btl_tcp_if_include lo --mca osc pt2pt";
    let exit = run(launch, "--bench mpi.atomic --param iterations=20").with_code(0);
    assert_matrix(&cells(&exit.json(), "mpi"), 3);
}

#[test]
fn damage_is_a_wrong_value() {
    let exit = run("-n 2 -x FAULT=damage", "--bench mpi --param size=777");
    let damaged = cells(&exit.json(), "mpi");
    assert_eq!(damaged.len(), 6);
    for cell in damaged {
        // Only what rank 1 receives is damaged.
        let is_spared = cell.benchmark == "mpi.bandwidth" && ranks(&cell) == ["1", "0"];
        let failure = (!is_spared).then_some("wrong-value");
        assert_eq!(cell.failure.as_deref(), failure, "{cell:?}");
    }
}

#[test]
fn bad_input_is_said_once_and_is_the_jobs_status() {
    for (args, said) in [
        ("no-such-plan.toml", "no-such-plan"),
        ("--bench mpx", "mpx"),
    ] {
        let exit = run("-n 3", args).with_code(2);
        let lines = exit.stderr.lines().filter(|line| line.starts_with("error"));
        assert!(
            matches!(Vec::from_iter(lines)[..], [line] if line.contains(said)),
            "{exit:?}"
        );
    }
}

#[test]
fn a_call_that_hangs_is_a_timeout_and_the_job_aborts_with_its_results_saved() {
    let job = Job::new();
    let mpirun = job.start("-n 4 -x FAULT=hang", &format!("{MARKED} --timeout 10s"));
    let exit = mpirun.wait();
    assert!(exit.stderr.contains("the job is aborted"), "{exit:?}");
    let stored = job.stored();
    assert!(
        matches!(exit.code, Some(1 | 3)) && exit.code == stored.code,
        "{exit:?}"
    );
    assert_eq!(exit.json()["results"], stored.json()["results"]);

    let cells = cells(&exit.json(), "mpi");
    assert_eq!(cells.len(), 24);
    let of = |pair| Vec::from_iter(cells.iter().filter(move |cell| ranks(cell) == pair));
    let [before, hung] = of(["0", "1"])[..] else {
        panic!("{cells:#?}");
    };
    assert!(
        before.is_measured() && hung.status == "timeout",
        "{cells:#?}"
    );
    assert!(hung.reason().contains("in mpi.latency"), "{hung:?}");
    assert!(
        of(["2", "3"]).into_iter().all(Cell::is_measured),
        "{cells:#?}"
    );
}

#[test]
fn a_frozen_rank_is_named_and_the_job_aborts() {
    let args = format!("{MARKED} --timeout 10m --lost-after 10s");
    let exit = run("-n 2 -x FAULT=freeze", &args);
    assert!(exit.stderr.contains("the job is aborted"), "{exit:?}");
    let cells = cells(&exit.json(), "mpi");
    let is_named = |cell: &Cell| cell.status == "lost" && cell.reason().contains("-1 stopped");
    assert!(cells.iter().any(is_named), "{cells:#?}");
    assert!(cells.iter().any(Cell::is_measured), "{cells:#?}");
}

#[test]
fn a_slow_cell_times_out_and_leaves_its_ranks_fit_for_more() {
    let slow = "--bench mpi.latency --param size=8,777 --param iterations=20 \
                --param time_limit_ms=600000 --timeout 5s";
    let exit = run(
        "-n 2 -x FAULT=dawdle",
        &format!("--bench mpi.atomic {slow}"),
    );
    assert!(!exit.stderr.contains("the job is aborted"), "{exit:?}");
    let cells = cells(&exit.json(), "mpi");
    let says_why = |cell: &Cell| cell.status == "timeout" && cell.reason().contains("--timeout");
    assert!(cells.iter().any(says_why), "{cells:#?}");
    assert_matrix(&self::cells(&exit.json(), "mpi.atomic"), 2);
}

#[test]
fn stopping_mpirun_keeps_what_was_measured_and_an_idle_rank_sleeps() {
    for signal in [Signal::INT, Signal::TERM] {
        let job = Job::new();
        let slow = "--bench mpi.latency --param size=8,777 --param iterations=500 \
                    --param time_limit_ms=600000 --timeout 10m";
        let mpirun = job.start("-n 3 -x FAULT=dawdle", slow);
        let is_slow = || job.0.path().join("dawdling").exists().then_some(());
        eventually("the slow cell", is_slow);
        let ranks = mpirun.children();
        eventually("rank 2 to sleep", || {
            ranks.iter().find(|&&id| is_sleeping_rank_two(id))
        });
        // On a loaded machine, the second that mpirun leaves its ranks may not do for a report.
        let is_stored = || {
            job.stored()
                .stdout
                .contains(r#""status":"ok""#)
                .then_some(())
        };
        eventually("a stored cell", is_stored);
        mpirun.signal(signal);
        assert_ne!(mpirun.wait().code, Some(0));
        eventually("the ranks to go", || {
            (!ranks.iter().any(|&id| is_alive(id))).then_some(())
        });

        let cells = cells(&job.stored().with_code(3).json(), "mpi");
        assert!(cells.iter().any(Cell::is_measured), "{cells:#?}");
        assert!(cells.iter().all(|cell| cell.status != "lost"), "{cells:#?}");
    }
}

/// A thread that spins in MPI is runnable even while it yields.
fn is_sleeping_rank_two(id: u32) -> bool {
    let read = |path: String| fs::read_to_string(path).unwrap_or_default();
    let threads = fs::read_dir(format!("/proc/{id}/task")).unwrap().flatten();
    let mut states = threads.map(|thread| read(format!("{}/stat", thread.path().display())));
    read(format!("/proc/{id}/environ")).contains("OMPI_COMM_WORLD_RANK=2\0")
        && states.all(|state| state.contains(") S "))
}
