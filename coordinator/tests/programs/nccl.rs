//! Real agents and workers on a made-up NCCL, which is in `fakes/nccl.c`.

use fleetmark_proto::v1::{CellResult, Failure, Status};

use crate::{
    fakes::{FakeCluster, Library, Variables},
    support::{eventually, measurement, nodes},
};

const NODES: [&str; 3] = ["a", "b", "c"];
const ALL_REDUCE: &str = "--bench nccl.all-reduce --param size=4096";
const GPUDIRECT: &str = "IB/1/GDRDMA";

/// Three nodes, each with a GPU and an active RDMA port.
struct Cluster(FakeCluster);

impl Cluster {
    /// The first variables are for all nodes, and the others for `b` alone.
    fn new(of_all: Variables, of_b: Variables) -> Self {
        let files = [("infiniband/mlx5_1/ports/1/state", "4: ACTIVE")];
        let of_all = [&[("FAKE_NETWORK", GPUDIRECT)], of_all].concat();
        let library = Library {
            source: "nccl.c",
            names: &["libnccl.so.2"],
            files: &files,
        };
        Self(FakeCluster::new(&library, &NODES, &of_all, of_b))
    }

    /// It does not wait for the retests, in which a member would hang many more times.
    fn run<const CELLS: usize>(&self, plan: &str) -> [CellResult; CELLS] {
        let fleet = &self.0.fleet;
        let submit = format!("submit {plan} --param iterations=3 --detach --format json");
        let run = fleet.client(&submit).with_code(0).json()["run"]["id"].as_u64();
        eventually("the plan's cells", || {
            fleet.planned_results(run.unwrap() as u32).try_into().ok()
        })
    }
}

#[track_caller]
fn assert_measured_without_b(cell: &CellResult, status: Status, reason: &str) {
    assert_eq!(measurement(cell).status(), Status::Ok, "{cell:#?}");
    assert_eq!(nodes(&cell.members), ["a", "c"]);
    let [left_out] = &cell.left_out[..] else {
        panic!("{cell:#?}")
    };
    assert_eq!(
        (nodes(&left_out.members), left_out.status()),
        (vec!["b"], status)
    );
    assert!(left_out.reason.contains(reason), "{left_out:?}");
}

#[test]
fn all_five_collectives_have_right_data_and_say_how_they_went_even_on_one_gpu() {
    let cluster = Cluster::new(&[("FAKE_GPU", "7")], &[("FAKE_NETWORK", "IB/0/GDRDMA")]);
    // More than one chunk of the pattern, and no multiple of three parts.
    let cells: [_; 5] = cluster.run("--bench nccl --param size=5000000");
    let (whole, shared) = (5_000_000.0, 4_999_968.0);
    for (cell, (bytes, factor, algorithm)) in cells.iter().zip([
        (whole, 4.0 / 3.0, "Ring/Simple"),
        (shared, 2.0 / 3.0, "Ring/Simple"),
        (shared, 2.0 / 3.0, "Ring/Simple"),
        (whole, 1.0, "Ring/Simple"),
        (shared, 2.0 / 3.0, ""),
    ]) {
        let it = measurement(cell);
        assert_eq!(it.status(), Status::Ok, "{cell:#?}");
        assert_eq!(nodes(&cell.members), NODES);
        let (time_us, bandwidth) = (
            it.metrics["time_us"],
            it.metrics["algorithm_bandwidth_gb_s"],
        );
        let is_near = |a: f32, b: f32| (a / b - 1.0).abs() < 2e-6;
        assert!(
            time_us >= 2000.0 && is_near(bandwidth * time_us * 1e3, bytes),
            "{it:#?}"
        );
        assert!(is_near(it.value.unwrap(), bandwidth * factor), "{it:#?}");
        assert_eq!(
            (&*it.path, &*it.algorithm, it.fell_back),
            ("ib", algorithm, false)
        );
        assert_eq!(it.nics, ["mlx5_0:1", "mlx5_1:1"]);
        assert_eq!(it.to.as_ref().unwrap().nic, "mlx5_1:1");
    }
}

#[test]
fn wrong_data_costs_its_cell_and_names_the_member_that_saw_it() {
    let cluster = Cluster::new(&[], &[("FAKE_FAULT", "corrupt")]);
    let [wrong, right] = cluster.run(&format!("{ALL_REDUCE} --bench nccl.broadcast"));
    let wrong = measurement(&wrong);
    assert_eq!(wrong.failure(), Failure::WrongValue);
    assert!(wrong.reason.contains("seen by b:0."), "{wrong:?}");
    assert_eq!(measurement(&right).status(), Status::Ok);
}

#[test]
fn a_member_that_is_killed_is_named_and_left_out() {
    let [cell] = Cluster::new(&[], &[("FAKE_FAULT", "die")]).run(ALL_REDUCE);
    assert_measured_without_b(&cell, Status::Failed, "SIGKILL");
}

#[test]
fn a_member_that_hangs_is_named_and_left_out() {
    let cluster = Cluster::new(&[], &[("FAKE_FAULT", "hang")]);
    let [cell] = cluster.run(&format!("{ALL_REDUCE} --timeout 20s"));
    assert_measured_without_b(&cell, Status::Timeout, "b:0 hung");
}

#[test]
fn a_time_out_that_is_too_short_for_all_blames_nobody() {
    let cluster = Cluster::new(&[("FAKE_FAULT", "slow")], &[]);
    let [cell] = cluster.run(&format!("{ALL_REDUCE} --timeout 10s"));
    assert!(
        measurement(&cell).reason.contains("raise --timeout"),
        "{cell:#?}"
    );
    assert_eq!(cell.left_out, []);
}

#[test]
fn a_node_without_nccl_is_left_out_and_told_what_to_install() {
    let cluster = Cluster::new(&[], &[("NCCL_HOME", "/nonexistent")]);
    let [cell] = cluster.run(ALL_REDUCE);
    assert_measured_without_b(&cell, Status::Skipped, "pip install nvidia-nccl-cu12");
    let agents = cluster.0.fleet.client("agents").stdout;
    assert!(agents.contains("nccl on b"), "{agents}");
    let run = cluster.0.fleet.client("show --format json").json();
    assert_eq!(run["nodes"][0]["inventory"]["versions"]["nccl"], "2.28.9");
}

#[test]
fn sockets_are_a_fall_back_unless_the_plan_asks_for_them() {
    let cluster = Cluster::new(&[], &[("FAKE_NETWORK", "Socket/0")]);
    let [cell] = cluster.run(ALL_REDUCE);
    let it = measurement(&cell);
    assert_eq!((&*it.path, it.fell_back), ("socket", true));
    assert!(it.warnings[0].contains("sockets on b:0,"), "{it:?}");
    // The agent's --interface.
    assert_eq!(it.nics, ["lo", "mlx5_1:1"]);

    let [cell] = cluster.run(&format!("{ALL_REDUCE} --env NCCL_IB_DISABLE=1"));
    let it = measurement(&cell);
    assert_eq!((&*it.path, it.fell_back), ("socket", false));
}

#[test]
fn a_cell_that_the_group_cannot_run_is_skipped_and_the_rest_are_measured() {
    let cluster = Cluster::new(&[], &[("FAKE_FAULT", "small")]);
    let cells: [_; 6] = cluster.run(
        "--bench nccl.all-reduce --bench nccl.all-gather --param size=32,4096,2MiB \
         --env NCCL_ALGO=Tree",
    );
    let no_room = "free GPU memory of b:0";
    let reasons = ["", "", no_room, "raise size to 48", "NCCL_ALGO", no_room];
    for (cell, reason) in cells.iter().map(measurement).zip(reasons) {
        let expected = match reason {
            "" => (Status::Ok, "Tree/Simple"),
            _ => (Status::Skipped, ""),
        };
        assert_eq!((cell.status(), &*cell.algorithm), expected, "{cell:#?}");
        assert!(cell.reason.contains(reason), "{cell:#?}");
    }
}
