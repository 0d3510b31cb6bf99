//! Four ranks of the real NCCL on one GPU.

use std::fs;

use fleetmark_proto::v1::Status;

use crate::{
    NODES, four_agents_on_one_gpu, own_gpu,
    support::{Fleet, Signal, eventually, measurement, nodes, signal},
};

/// Sockets whatever the node has, so that the path is known.
const SUBMIT: &str = "submit --env NCCL_NET=Socket --timeout 2m";

#[test]
#[ignore = "needs a GPU and NCCL"]
fn all_five_collectives_give_right_data_among_four_ranks() {
    let (_gpu, fleet) = (own_gpu(), Fleet::serving(""));
    let _agents = four_agents_on_one_gpu(&fleet);
    fleet.client(&format!("{SUBMIT} --bench nccl --param size=1000,8MiB"));
    let cells = fleet.planned_results(1);
    assert_eq!(cells.len(), 10);
    for (index, cell) in cells.iter().enumerate() {
        let it = measurement(cell);
        assert_eq!(it.status(), Status::Ok, "{cell:#?}");
        assert_eq!(nodes(&cell.members), NODES);
        assert_eq!((&*it.path, it.fell_back), ("socket", false));
        assert_eq!(it.nics, ["lo"]);
        let is_all_to_all = index >= 8;
        assert_eq!(it.algorithm.contains('/'), !is_all_to_all, "{it:#?}");
    }
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn a_member_that_is_killed_is_named_and_the_others_are_measured() {
    let (_gpu, fleet) = (own_gpu(), Fleet::serving(""));
    let agents = four_agents_on_one_gpu(&fleet);
    let plan = "--bench nccl.all-reduce --param size=8MiB --param iterations=200";
    fleet
        .client(&format!("{SUBMIT} {plan} --detach"))
        .with_code(0);
    // NCCL's log is among the worker's open files, and says when it is connected.
    let is_connected = |worker: &u32| {
        let files = fs::read_dir(format!("/proc/{worker}/fd"))
            .into_iter()
            .flatten()
            .flatten();
        let is_log =
            |it: &_| fs::read_link(it).is_ok_and(|it| it.to_string_lossy().contains("nccl.log"));
        let mut logs = files.map(|it| it.path()).filter(is_log);
        logs.any(|it| fs::read_to_string(it).is_ok_and(|log| log.contains(" via NET/")))
    };
    let worker = eventually("c to connect", || {
        agents[2].workers().into_iter().find(is_connected)
    });
    signal(worker, Signal::KILL);

    fleet.client("watch");
    let cells = fleet.planned_results(1);
    let [cell] = &cells[..] else {
        panic!("{cells:#?}")
    };
    assert_eq!(measurement(cell).status(), Status::Ok, "{cell:#?}");
    assert_eq!(nodes(&cell.members), ["a", "b", "d"]);
    assert!(cell.left_out[0].reason.contains("SIGKILL"), "{cell:#?}");
}
