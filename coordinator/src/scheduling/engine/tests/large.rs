//! Schedules that are too long to walk in one event.

use std::time::Duration;

use fleetmark_proto::v1::{Hello, agent_message, coordinator_message::Kind};

use super::{secs, sim::LOST_AFTER};
use crate::{
    scheduling::{
        engine::{Action, Change, Engine, Event, LinkId, Work},
        layout,
    },
    testing::{catalogue, fleet, plan_of},
};

#[test]
fn heartbeats_go_out_while_a_pass_walks_past_absent_nodes() {
    let mut nodes = fleet(600, 0);
    nodes.iter_mut().for_each(|node| node.absent = true);
    let layout = layout::build(plan_of("net.pair"), nodes, catalogue(1)).unwrap();
    let hello = agent_message::Kind::Hello(Hello {
        name: "onlooker".into(),
        ..Hello::default()
    });
    let mut engine = Engine::new(1, &[], LOST_AFTER);
    drop(engine.handle(Duration::ZERO, Event::Message(LinkId(0), hello)));

    let mut actions = Vec::new();
    actions.extend(engine.handle(secs(0), Event::Submit(Box::new(Work::new(1, layout)))));
    actions.extend(engine.handle(secs(1), Event::Tick));
    let first = |is_it: fn(&Action) -> bool| actions.iter().position(is_it).unwrap();
    // Cells are written off only by the second pass.
    assert!(
        first(|action| matches!(action, Action::Send(_, Kind::Heartbeat(_))))
            < first(|action| matches!(action, Action::Store(_, Change::Cells(_))))
    );
}
