//! Scans: the same cells as pairs give, from fewer jobs.

use std::collections::BTreeSet;

use fastrand::Rng;
use fleetmark_proto::v1::{Cause, Node, Pattern, Plan, Status};

use super::{
    model::{Fate, Step},
    ms, secs,
    sim::{Fault, Sim, ample},
};
use crate::{
    scheduling::{
        engine::{job::Progress, queue::JobQueue},
        layout,
        rounds::{MAX_WORLD_SIZE, Schedule},
    },
    testing::{catalogue, fleet, node, plan_of},
};

fn scan(nodes: Vec<Node>, pattern: Pattern) -> Sim {
    let plan = Plan {
        scan: true,
        pattern: pattern.into(),
        ..plan_of("gpu.pair")
    };
    Sim::new(nodes, 1, plan, 1)
}

/// 64 nodes of one GPU: 2,016 pairs in six worlds.
fn run_with(fate: impl Fn(&Step) -> Option<Fate> + 'static) -> Sim {
    let mut sim = scan(fleet(64, 1), Pattern::All);
    sim.fate = Box::new(move |step| fate(step).unwrap_or(Fate::Takes(ms(10))));
    sim.run(ample());
    sim
}

fn world_sizes(sim: &Sim) -> BTreeSet<u32> {
    sim.checker.cells.values().map(|it| it.world_size).collect()
}

fn in_pairings(sim: &Sim) -> usize {
    let measured = (sim.checker.cells.values()).filter(|it| it.status() == Status::Ok);
    measured.filter(|it| it.world_size == 0).count()
}

#[test]
fn worlds_cover_the_pairs_of_the_pattern() {
    let uneven = || [fleet(35, 2), vec![node("n35", 3), node("n36", 0)]].concat();
    for pattern in [Pattern::All, Pattern::Full] {
        let plan = Plan {
            pattern: pattern.into(),
            ..plan_of("gpu.pair")
        };
        let (mut scanned, mut paired) = (scan(uneven(), pattern), Sim::new(uneven(), 1, plan, 1));
        let [scanned_cells, paired_cells] = [&mut scanned, &mut paired].map(|sim| {
            sim.run(ample());
            Vec::from_iter(sim.checker.cells.iter().map(|it| (*it.0, it.1.status())))
        });
        assert_eq!(scanned_cells, paired_cells);
        assert!(5 * scanned.launches < paired.launches, "{pattern:?}");
        assert!(world_sizes(&scanned).last() <= Some(&(MAX_WORLD_SIZE as u32)));
        assert_eq!(world_sizes(&paired), [0].into());
    }
}

#[test]
fn worlds_with_the_same_first_and_last_member_are_told_apart() {
    let mut nodes = fleet(16, 1);
    nodes[2] = node("n2", 8);
    let plan = Plan {
        pattern: Pattern::Full.into(),
        ..plan_of("gpu.pair")
    };
    let layout = layout::build(plan, nodes, catalogue(1)).unwrap();
    let worlds = || Schedule::of_worlds(&layout, &layout.stages[0]).unwrap();
    for seed in 0..50 {
        let (mut queue, mut rng) = (JobQueue::of_worlds(worlds()), Rng::with_seed(seed));
        let (mut running, mut ended) = (Vec::new(), 0);
        while queue.move_on(&Progress::default()) && !queue.is_through() {
            running.extend(std::iter::from_fn(|| queue.pop()));
            let busy = Vec::from_iter(running.iter().flat_map(|it| it.places.iter()));
            assert_eq!(BTreeSet::from_iter(&busy).len(), busy.len(), "seed {seed}");
            queue.pass(&running.swap_remove(rng.usize(..running.len())));
            ended += 1;
        }
        assert_eq!(ended, worlds().jobs(), "seed {seed}");
    }
}

#[test]
fn a_healthy_fleet_needs_only_its_worlds() {
    let sim = run_with(|_| None);
    assert_eq!((sim.launches, world_sizes(&sim)), (6, [32].into()));
}

#[test]
fn a_dead_link_costs_only_its_own_cells_and_few_attempts() {
    // Inside a block, so that it would be in three worlds, and between two.
    for (a, b) in [(2, 3), (0, 15), (5, 40), (17, 63)] {
        let ends = [a, b].map(|it| format!("n{it}"));
        let sim = run_with(move |step| {
            let is_it = ends.contains(&step.node.into()) && ends.contains(&step.partner.into());
            is_it.then_some(Fate::Ends(Cause::Unreachable))
        });
        let missed = Vec::from_iter(sim.checker.misses().map(|(ends, it)| (ends, it.world_size)));
        assert_eq!(missed, [([a, b], 0), ([b, a], 0)]);
        assert!(sim.launches <= 6 + 40, "{a}-{b}: {}", sim.launches);
    }
}

#[test]
fn a_member_that_fails_with_everyone_is_left_out_of_later_worlds() {
    let causes = [Cause::Unreachable, Cause::Signalled, Cause::Skipped];
    for fate in causes.map(Fate::Ends).into_iter().chain([Fate::Hangs]) {
        for in_a_cell in [false, true] {
            let sim = run_with(move |step| {
                (step.node == "n20" && step.cell.is_some() == in_a_cell).then_some(fate)
            });
            assert!(sim.checker.misses().all(|(ends, _)| ends.contains(&20)));
            assert_eq!(sim.checker.misses().count(), 2 * 63);
            assert!(in_pairings(&sim) <= 2 * 10, "{}", in_pairings(&sim));
        }
    }
}

#[test]
fn where_no_world_starts_the_scan_gives_way_to_pairings() {
    let sim = run_with(|step| (step.size > 2).then_some(Fate::Ends(Cause::Error)));
    assert_eq!(in_pairings(&sim), 64 * 63);
    assert!(sim.launches <= 2016 + 2 * 12, "{}", sim.launches);
}

#[test]
fn a_world_inside_one_node_is_not_split() {
    let mut sim = scan(fleet(1, 8), Pattern::All);
    sim.fate = Box::new(|step| match step.size {
        2 => Fate::Takes(ms(10)),
        _ => Fate::Ends(Cause::Skipped),
    });
    sim.run(ample());
    assert_eq!((sim.launches, in_pairings(&sim)), (1 + 28, 56));
}

#[test]
fn an_older_agent_is_measured_in_pairings() {
    let mut sim = scan(fleet(20, 1), Pattern::All);
    sim.agents[7].takes_worlds = false;
    sim.run(ample());
    assert_eq!(sim.checker.misses().count(), 0);
    assert_eq!((in_pairings(&sim), world_sizes(&sim)), (38, [0, 19].into()));
}

#[test]
fn a_world_may_take_longer_than_one_time_out_and_a_hang_in_it_may_not() {
    let mut sim = scan(fleet(8, 1), Pattern::All);
    sim.fate = Box::new(|_| Fate::Takes(secs(20)));
    sim.run(ample());
    assert_eq!((sim.launches, sim.checker.misses().count()), (1, 0));

    let mut sim = scan(fleet(8, 1), Pattern::All);
    sim.fate = Box::new(|step| match step.size {
        8 => Fate::Hangs,
        _ => Fate::Takes(ms(10)),
    });
    sim.run(secs(70));
    assert_eq!(sim.checker.misses().count(), 0);
}

#[test]
fn a_restarted_coordinator_goes_on_scanning() {
    let mut sim = scan(fleet(64, 1), Pattern::All);
    sim.fate = Box::new(|_| Fate::Takes(ms(100)));
    sim.at(secs(10), Fault::KillCoordinator);
    sim.at(secs(11), Fault::StartCoordinator);
    sim.run(ample());
    assert_eq!(sim.checker.misses().count(), 0);
    assert_eq!(in_pairings(&sim), 0);
}
