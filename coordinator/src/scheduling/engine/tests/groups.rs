//! Groups, and the members that they go without.

use std::collections::BTreeSet;

use fleetmark_proto::v1::{Cause, Plan, Status};
use fleetmark_results::MAX_MEMBERS;

use super::{
    model::Fate,
    ms, secs,
    sim::{Fault, Sim, ample},
};
use crate::{
    scheduling::layout,
    testing::{fleet, group_benchmark, node, plan_in_groups},
};

fn plan(group: &str) -> Plan {
    plan_in_groups("gpu.group", &[group])
}

/// Twelve nodes of two GPUs, in one group with three cells.
fn whole_fleet() -> Sim {
    Sim::new(fleet(12, 2), 3, plan("fleet"), 1)
}

/// The nodes that were left out with this status.
fn left_out(sim: &Sim, status: Status) -> Vec<usize> {
    let members = sim.checker.left_out().filter(|it| it.status == status);
    let nodes = members.flat_map(|it| &it.members).map(|it| it.node());
    Vec::from_iter(BTreeSet::from_iter(nodes))
}

#[test]
fn each_kind_of_group_has_its_members() {
    for (kind, sizes) in [
        ("node", &[2, 2, 2, 1][..]),
        ("rail", &[3, 3, 1]),
        ("leaf", &[4, 2, 1]),
        ("fleet", &[6, 1]),
    ] {
        let mut nodes = fleet(3, 2);
        nodes[2].topology = "spine.other".into();
        nodes.push(node("n3", 0));
        let mut sim = Sim::new(nodes, 1, plan(kind), 1);
        sim.run(ample());
        let groups = sim.checker.batches.iter().flat_map(|batch| &batch.group);
        let mut found = Vec::from_iter(groups.map(|group| group.members.len()));
        found.sort_by(|a, b| b.cmp(a));
        assert_eq!(found, sizes, "{kind}");
        assert_eq!(sim.checker.count(Status::Ok), sizes.len() - 1, "{kind}");
    }
}

#[test]
fn members_that_die_or_hang_cost_one_attempt_together() {
    for (fate, status) in [
        (Fate::Ends(Cause::Signalled), Status::Failed),
        (Fate::Ends(Cause::Exited), Status::Failed),
        (Fate::Ends(Cause::Error), Status::Failed),
        (Fate::Ends(Cause::Skipped), Status::Skipped),
        (Fate::Hangs, Status::Timeout),
    ] {
        for in_a_cell in [false, true] {
            let mut sim = whole_fleet();
            sim.fate = Box::new(move |step| {
                let is_hit = ["n0", "n7"].contains(&step.node) && step.cell.is_some() == in_a_cell;
                if is_hit { fate } else { Fate::Takes(ms(100)) }
            });
            sim.run(secs(70));
            let found = (
                sim.launches,
                sim.checker.count(Status::Ok),
                left_out(&sim, status),
            );
            assert_eq!(
                found,
                (2, 3, vec![0, 7]),
                "{status:?}, in a cell: {in_a_cell}"
            );
        }
    }
}

#[test]
fn a_group_waits_for_a_node_that_comes_back_and_goes_without_one_that_does_not() {
    for comes_back in [true, false] {
        let mut sim = whole_fleet();
        sim.at(ms(150), Fault::KillAgent(3));
        if comes_back {
            sim.at(secs(5), Fault::StartAgent(3));
        }
        sim.run(secs(60));
        assert_eq!((sim.launches, sim.checker.count(Status::Ok)), (2, 3));
        assert_eq!(
            left_out(&sim, Status::Lost),
            Vec::from_iter((!comes_back).then_some(3))
        );
    }
}

#[test]
fn a_paused_node_is_left_out_and_not_blamed() {
    let mut sim = whole_fleet();
    sim.at(ms(150), Fault::Pause(3));
    sim.run(secs(10));
    assert_eq!(
        (
            sim.checker.count(Status::Ok),
            left_out(&sim, Status::Skipped)
        ),
        (3, vec![3])
    );
    assert!(
        sim.checker
            .left_out()
            .all(|it| it.reason.contains("paused"))
    );
}

#[test]
fn a_cell_that_kills_every_member_costs_only_itself() {
    let mut sim = whole_fleet();
    sim.fate = Box::new(|step| match step.cell {
        Some(("1", _)) => Fate::Ends(Cause::Exited),
        _ => Fate::Takes(ms(100)),
    });
    sim.run(secs(10));
    let ended = [Status::Ok, Status::Failed].map(|status| sim.checker.count(status));
    assert_eq!((ended, sim.checker.left_out().count()), ([2, 1], 0));
}

#[test]
fn a_group_that_is_too_large_or_of_an_unknown_kind_is_refused() {
    let refusal = |nodes, kind| {
        let layout = layout::build(plan(kind), fleet(nodes, 8), vec![group_benchmark(1)]);
        layout.unwrap_err().to_string()
    };
    assert!(refusal(MAX_MEMBERS / 8 + 1, "fleet").contains("choose a narrower `group`"));
    assert!(refusal(2, "unheard-of").contains("upgrade it"));
}
