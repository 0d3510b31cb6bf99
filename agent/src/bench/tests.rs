//! Runs on made-up GPUs, with modelled workers.

use std::{collections::BTreeMap, future};

use fleetmark_proto::v1::*;

use super::run::{LocalRun, Record};
use crate::worker::{Event, Order, Port, Workers, ending};

/// Its workers meet in one exchange. Then each cell's `benchmark` says what happens in it.
struct Model;

impl Workers for Model {
    fn launch(&self, start: Start, port: Port) {
        tokio::spawn(async move {
            let mut port = port;
            let ending = work(start, &mut port).await;
            port.tell(Event::Ended(ending));
        });
    }
}

async fn work(start: Start, port: &mut Port) -> Ending {
    let payload = start.gpu_uuid.into_bytes();
    port.tell(Event::Arrived {
        payload,
        group: false,
    });
    let Order::Release(uuids) = port.order().await else {
        return ending(Cause::Aborted, "");
    };
    let rank = start.seat.unwrap().rank;
    for cell in start
        .cells
        .into_iter()
        .filter(|cell| cell.from_rank == rank)
    {
        let died = |cause| Ending {
            cell: Some(cell.id),
            ..ending(cause, "it died")
        };
        match cell.spec.unwrap().benchmark.as_str() {
            "crash" => return died(Cause::Signalled),
            "stick" => {
                port.tell(Event::Stuck("a worker is stuck".into()));
                return died(Cause::Timeout);
            }
            "hang" => future::pending().await,
            _ => port.tell(Event::Measured(Box::new(Measured {
                unsupported: false,
                cell: cell.id,
                measurement: Some(Measurement {
                    path: String::from_utf8(uuids.concat()).unwrap(),
                    ..Measurement::missing(Status::Ok, "")
                }),
            }))),
        }
    }
    ending(Cause::Complete, "")
}

/// Measures one stage on GPUs whose UUIDs are letters, and stops once all workers are idle.
async fn measure(scope: Scope, uuids: &str, only_gpu: Option<u32>, cells: &[&str]) -> Record {
    let gpu = |uuid: char| Gpu {
        uuid: uuid.into(),
        ..Gpu::default()
    };
    let spec = |&name: &&str| Spec {
        benchmark: name.into(),
        ..Spec::default()
    };
    let layout = Layout {
        nodes: vec![Node {
            name: "n".into(),
            inventory: Some(Inventory {
                gpus: uuids.chars().map(gpu).collect(),
                ..Inventory::default()
            }),
            ..Node::default()
        }],
        specs: cells.iter().map(spec).collect(),
        stages: vec![Stage {
            specs: (0..cells.len() as u32).collect(),
            scope: scope.into(),
            on_gpu: true,
            ..Stage::default()
        }],
        ..Layout::default()
    };
    let run = LocalRun {
        layout: &layout,
        unavailable: &BTreeMap::from([("absent".into(), "no library".into())]),
        only_gpu,
        workers: &Model,
    };
    let idle = async {
        for _ in 0..1000 {
            tokio::task::yield_now().await;
        }
    };
    run.measure(idle).await
}

fn lines(record: &Record) -> Vec<String> {
    let line = |result: &CellResult| {
        let cell = result.measurement.as_ref().unwrap();
        let ends = result
            .from
            .iter()
            .chain(&result.to)
            .map(Endpoint::to_string);
        format!(
            "{} {:?} {}{}",
            Vec::from_iter(ends).join(">"),
            cell.status(),
            cell.path,
            cell.reason
        )
    };
    record.results.iter().map(line).collect()
}

#[tokio::test]
async fn a_gpu_is_paired_with_each_other_one_in_both_directions() {
    let record = measure(Scope::PairInNode, "abc", Some(1), &["fine"]).await;
    assert_eq!(
        lines(&record),
        [
            "n:0>n:1 Ok ab",
            "n:1>n:0 Ok ab",
            "n:1>n:2 Ok bc",
            "n:2>n:1 Ok bc"
        ]
    );
    assert_eq!(
        measure(Scope::Pair, "abc", None, &["fine"])
            .await
            .results
            .len(),
        6
    );
}

#[tokio::test]
async fn a_lone_gpu_is_told_why_it_has_no_pair() {
    let record = measure(Scope::PairInNode, "a", None, &["fine"]).await;
    assert_eq!(
        lines(&record),
        ["n:0 Skipped it needs two GPUs in one node, and this node has one"]
    );
}

#[tokio::test]
async fn a_crash_costs_only_its_cell() {
    let record = measure(Scope::Local, "a", None, &["fine", "crash", "fine"]).await;
    assert_eq!(
        lines(&record),
        ["n:0 Ok a", "n:0 Failed n:0: it died", "n:0 Ok a"]
    );
    assert_eq!(record.run.state(), RunState::Finished);
}

#[tokio::test]
async fn nothing_more_starts_on_a_gpu_with_a_stuck_worker() {
    let record = measure(Scope::Local, "a", None, &["stick", "fine"]).await;
    assert_eq!(
        lines(&record),
        ["n:0 Timeout n:0: it died", "n:0 Skipped a worker is stuck"]
    );
}

#[tokio::test]
async fn an_interrupt_keeps_what_was_measured() {
    let record = measure(Scope::Local, "a", None, &["fine", "hang"]).await;
    assert_eq!(lines(&record), ["n:0 Ok a", "n:0 Cancelled interrupted"]);
    assert_eq!(record.run.state(), RunState::Cancelled);
}

#[tokio::test]
async fn a_benchmark_that_is_unavailable_leaves_the_rest_of_its_job() {
    let record = measure(Scope::Local, "a", None, &["absent", "fine"]).await;
    assert_eq!(lines(&record), ["n:0 Skipped no library", "n:0 Ok a"]);
}

#[tokio::test]
async fn the_gpus_form_one_group_that_goes_on_without_a_member_that_dies() {
    let record = measure(Scope::Group, "abc", None, &["fine", "crash"]).await;
    assert_eq!(lines(&record), ["n:0 Ok a", "n:1 Failed n:1: it died"]);
    let sizes = |result: &CellResult| (result.members.len(), result.left_out.len());
    assert_eq!(
        Vec::from_iter(record.results.iter().map(sizes)),
        [(3, 0), (2, 1)]
    );
}
