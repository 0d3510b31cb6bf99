//! When jobs start, on a fleet with nothing wrong.

use std::{collections::BTreeSet, time::Duration};

use fleetmark_proto::v1::{Node, Pace, Plan, Status};

use super::{
    model::Fate,
    ms, secs,
    sim::{Sim, ample},
};
use crate::testing::{fleet, plan_of};

fn paced(pace: Pace, benchmark: &str) -> Plan {
    Plan {
        pace: pace.into(),
        ..plan_of(benchmark)
    }
}

fn on_one_host(mut nodes: Vec<Node>, share_the_gpu: bool) -> Vec<Node> {
    for inventory in nodes.iter_mut().filter_map(|node| node.inventory.as_mut()) {
        inventory.boot_id = "one host".into();
        if share_the_gpu {
            inventory.gpus[0].uuid = "GPU-one".into();
        }
    }
    nodes
}

#[test]
fn disjoint_pairs_run_at_once_so_a_matrix_takes_its_rounds() {
    let mut sim = Sim::new(fleet(16, 0), 1, plan_of("net.pair"), 0);
    let took = sim.run(ample());
    assert_eq!(
        (sim.checker.count(Status::Ok), sim.checker.most_at_once),
        (16 * 15, 8)
    );
    assert!(took < 15 * ms(300) * 11 / 10, "{took:?}");
}

#[test]
fn each_gpu_of_a_node_is_in_a_pairing_of_its_own() {
    let mut sim = Sim::new(fleet(4, 8), 1, plan_of("gpu.pair"), 0);
    sim.run(ample());
    assert_eq!(sim.checker.most_at_once, 16);
    assert!(sim.checker.misses().next().is_none());
}

#[test]
fn a_pairing_costs_the_same_few_messages_whatever_its_cells() {
    for specs in [1, 52] {
        let mut sim = Sim::new(fleet(4, 1), specs, paced(Pace::Lockstep, "gpu.pair"), 0);
        sim.run(ample());
        // A long job adds at most two early reports from each end, which makes 22.
        let (pairings, asking_for_nics) = (6 * 18, 4);
        assert_eq!(sim.messages, pairings + asking_for_nics);
    }
}

fn uneven(pace: Pace) -> (Sim, Duration) {
    let mut sim = Sim::new(fleet(12, 0), 1, paced(pace, "net.pair"), 0);
    sim.fate = Box::new(|step| {
        let number = |name: &str| name[1..].parse::<u64>().unwrap();
        Fate::Takes(ms(
            100 + (number(step.node) * 7 + number(step.partner) * 13) % 11 * 60
        ))
    });
    let took = sim.run(ample());
    (sim, took)
}

#[test]
fn lockstep_starts_a_round_together_and_is_never_the_faster_way() {
    let (lockstep, lockstep_took) = uneven(Pace::Lockstep);
    let starts: Vec<_> = lockstep.timed_sections.values().collect();
    for round in starts.chunks(6) {
        assert!(**round.iter().max().unwrap() - **round.iter().min().unwrap() < ms(2));
    }
    assert!(uneven(Pace::Eager).1 < lockstep_took);
}

#[test]
fn a_hung_job_does_not_run_its_lockstep_round_into_the_deadline() {
    let mut sim = Sim::new(fleet(4, 0), 1, paced(Pace::Lockstep, "net.pair"), 0);
    sim.fate = Box::new(|step| {
        if step.node == "n3" {
            Fate::Hangs
        } else {
            Fate::Takes(secs(1))
        }
    });
    sim.run(ample());
    assert_eq!(sim.checker.count(Status::Ok), 6);
}

#[test]
fn serial_runs_one_pair_at_a_time() {
    assert_eq!(uneven(Pace::Serial).0.checker.most_at_once, 1);
}

#[test]
fn agents_that_share_a_gpu_take_turns_and_are_marked() {
    let mut sim = Sim::new(on_one_host(fleet(4, 1), true), 2, plan_of("gpu.pair"), 0);
    sim.run(ample());
    assert_eq!(
        (sim.checker.count(Status::Ok), sim.checker.most_at_once),
        (24, 1)
    );
    assert!(sim.checker.batches.iter().all(|batch| batch.shared));
}

#[test]
fn agents_on_one_host_that_each_see_a_gpu_0_have_different_gpus() {
    let mut sim = Sim::new(on_one_host(fleet(4, 1), false), 1, plan_of("gpu.pair"), 0);
    sim.run(ample());
    assert_eq!(
        (sim.checker.count(Status::Ok), sim.checker.most_at_once),
        (12, 2)
    );
    assert!(sim.checker.batches.iter().all(|batch| !batch.shared));
}

#[test]
fn a_benchmark_that_holds_the_host_has_it_alone() {
    let mut sim = Sim::new(fleet(3, 4), 1, plan_of("host.local"), 0);
    sim.run(ample());
    assert_eq!(
        (sim.checker.count(Status::Ok), sim.checker.most_at_once),
        (12, 3)
    );
}

#[test]
fn only_the_default_plan_excuses_a_node_with_no_gpu() {
    for (plan, excused) in [(Plan::default(), true), (plan_of("gpu.pair"), false)] {
        let mut sim = Sim::new(fleet(3, 0), 1, plan, 0);
        sim.run(ample());
        let reasons: BTreeSet<_> = sim
            .checker
            .misses()
            .map(|(_, cell)| cell.reason.as_str())
            .collect();
        assert_eq!(reasons, BTreeSet::from(["no GPU"]));
        assert_eq!(sim.checker.batches[0].excused, excused);
    }
}

#[test]
fn a_host_has_one_pairing_at_a_time_whose_two_ends_share_a_gpu() {
    let mut nodes = on_one_host(fleet(4, 1), true);
    for node in &mut nodes[1..3] {
        node.inventory.as_mut().unwrap().gpus[0].uuid = "GPU-two".into();
    }
    let mut sim = Sim::new(nodes, 1, plan_of("gpu.pair"), 0);
    sim.run(ample());
    assert_eq!(
        (sim.checker.count(Status::Ok), sim.checker.most_at_once),
        (12, 1)
    );
}
