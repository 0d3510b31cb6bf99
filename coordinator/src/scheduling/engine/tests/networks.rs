//! Fleets whose nodes have no way to each other, or whose path lacks an operation.

use std::time::Duration;

use fleetmark_proto::v1::{
    Hello, Lack, Measured, Measurement, Node, Offer, Plan, Report, Start, Status,
    agent_message::Kind, coordinator_message,
};
use fleetmark_results::Batch;

use super::sim::LOST_AFTER;
use crate::{
    scheduling::{
        engine::{Action, Change, Engine, Event, LinkId, Work},
        layout,
    },
    testing::{catalogue, fleet, plan_of},
};

#[derive(Default)]
struct Effects {
    starts: Vec<Start>,
    batches: Vec<Batch>,
}

fn tell(engine: &mut Engine, event: Event) -> Effects {
    let mut effects = Effects::default();
    for action in engine.handle(Duration::ZERO, event) {
        match action {
            Action::Send(_, coordinator_message::Kind::Start(start)) => effects.starts.push(start),
            Action::Store(_, Change::Cells(batch)) => effects.batches.push(batch),
            _ => {}
        }
    }
    effects
}

/// Submits `gpu.pair`, whose parameter is part of its set-up.
fn submit(nodes: Vec<Node>, plan: Plan, lack: Option<Lack>) -> (Engine, Effects) {
    let mut benchmark = catalogue(1).remove(0);
    benchmark.parameters[0].part_of_setup = true;
    let mut engine = Engine::new(1, &[], LOST_AFTER);
    for (link, node) in (0..).zip(&nodes) {
        let hello = Hello {
            name: node.name.clone(),
            inventory: node.inventory.clone(),
            offers: vec![Offer {
                benchmark: Some(benchmark.clone()),
                between_hosts: lack.clone(),
                ..Offer::default()
            }],
            ..Hello::default()
        };
        tell(
            &mut engine,
            Event::Message(LinkId(link), Kind::Hello(hello)),
        );
    }
    let layout = layout::build(plan, nodes, vec![benchmark]).unwrap();
    let effects = tell(&mut engine, Event::Submit(Box::new(Work::new(1, layout))));
    (engine, effects)
}

fn lack(is_hardware: bool) -> Option<Lack> {
    let reason = "no RDMA device".into();
    Some(Lack {
        reason,
        is_hardware,
    })
}

#[test]
fn a_fleet_with_no_fabric_starts_no_worker_and_has_one_reason() {
    for (plan, is_hardware, excused) in [
        (Plan::default(), true, true),
        (Plan::default(), false, false),
        (plan_of("gpu.pair"), true, false),
    ] {
        let (_, effects) = submit(fleet(6, 1), plan, lack(is_hardware));
        assert_eq!((effects.starts.len(), effects.batches.len()), (0, 15));
        for batch in effects.batches {
            let skipped = Measurement::missing(Status::Skipped, "no RDMA device");
            assert_eq!(
                (&batch.cells[0].measurement, batch.excused),
                (&skipped, excused)
            );
        }
    }
}

#[test]
fn gpus_of_one_host_and_a_set_up_that_the_plan_chose_are_tried_all_the_same() {
    let mut chosen = plan_of("gpu.pair");
    chosen.params = vec![fleetmark_plan::written::sweep("op=7").unwrap()];
    let with_env = Plan {
        env: [("NVSHMEM_HCA_LIST".into(), "mlx5_0".into())].into(),
        ..Plan::default()
    };
    for (nodes, plan) in [
        (fleet(1, 2), Plan::default()),
        (fleet(2, 1), chosen),
        (fleet(2, 1), with_env),
    ] {
        let (_, effects) = submit(nodes, plan, lack(true));
        assert_eq!((effects.starts.len(), effects.batches.len()), (2, 0));
    }
}

#[test]
fn only_the_default_plan_excuses_an_operation_that_the_path_lacks() {
    for (plan, is_default) in [(Plan::default(), true), (plan_of("gpu.pair"), false)] {
        let (mut engine, effects) = submit(fleet(2, 1), plan, None);
        let skipped = |(cell, unsupported)| Measured {
            cell,
            measurement: Some(Measurement::missing(Status::Skipped, "why")),
            unsupported,
        };
        let report = Report {
            seat: effects.starts[0].seat,
            cells: [(0, false), (1, true)].map(skipped).into(),
            ..Report::default()
        };
        let stored = tell(&mut engine, Event::Message(LinkId(0), Kind::Report(report))).batches;
        assert_eq!(
            Vec::from_iter(stored.iter().map(|it| it.excused)),
            [false, is_default]
        );
    }
}
