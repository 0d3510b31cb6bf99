//! One fault at a time, and exactly what it costs.

use fleetmark_proto::v1::{Cause, Failure, Plan, RunState, Status};

use super::{
    model::{Fate, Step},
    ms, secs,
    sim::{Fault, LOST_AFTER, Sim, ample},
};
use crate::testing::{fleet, plan_of};

fn sim(nodes: usize, specs: usize) -> Sim {
    Sim::new(fleet(nodes, 1), specs, plan_of("gpu.pair"), 0)
}

fn unless(fate: Fate, applies: impl Fn(&Step) -> bool + 'static) -> Box<dyn Fn(&Step) -> Fate> {
    Box::new(move |step| {
        if applies(step) {
            fate
        } else {
            Fate::Takes(ms(100))
        }
    })
}

#[test]
fn an_agent_killed_or_frozen_before_a_barrier_costs_only_its_own_cells() {
    for fault in [Fault::KillAgent(3), Fault::Freeze(3)] {
        let mut sim = sim(4, 1);
        sim.at(ms(50), fault);
        sim.run(LOST_AFTER + secs(5));
        assert_eq!(sim.checker.count(Status::Ok), 6);
        for (nodes, cell) in sim.checker.misses() {
            assert!(
                nodes.contains(&3) && cell.status() == Status::Lost,
                "{cell:?}"
            );
            assert!(cell.reason.starts_with("n3 stopped answering"));
        }
    }
}

#[test]
fn a_worker_that_never_reaches_the_barrier_is_named() {
    let mut sim = sim(2, 1);
    sim.fate = unless(Fate::Hangs, |step| step.node == "n1");
    sim.run(secs(62));
    assert_eq!(sim.checker.count(Status::Timeout), 2);
    assert!(
        sim.checker
            .misses()
            .all(|(_, cell)| cell.reason.starts_with("n1:0 was not ready"))
    );
}

#[test]
fn a_drop_of_thirty_seconds_loses_nothing_and_repeats_nothing() {
    for (up, down) in [(true, true), (true, false), (false, true)] {
        for at in [0, 50, 150, 450] {
            let mut sim = sim(4, 3);
            sim.at(ms(at), Fault::Cut { agent: 1, up, down });
            sim.at(ms(at) + secs(30), Fault::Mend(1));
            sim.run(secs(40));
            assert_eq!(
                (
                    sim.checker.count(Status::Ok),
                    sim.cells_measured,
                    sim.launches
                ),
                (36, 36, 6)
            );
        }
    }
}

#[test]
fn an_agent_that_restarts_is_given_the_pairs_that_it_missed() {
    let mut sim = sim(8, 1);
    sim.at(ms(150), Fault::KillAgent(2));
    sim.at(secs(5), Fault::StartAgent(2));
    sim.run(secs(10));
    assert_eq!(sim.checker.count(Status::Ok), 56);
}

#[test]
fn a_pause_costs_only_the_nodes_own_cells_and_no_time() {
    let usual = sim(6, 2).run(ample());
    for at in [0, 50, 250, 900] {
        let mut sim = sim(6, 2);
        sim.at(ms(at), Fault::Pause(3));
        sim.run(usual + secs(1));
        assert!(sim.checker.count(Status::Skipped) > 0);
        for (nodes, cell) in sim.checker.misses() {
            assert!(
                nodes.contains(&3) && cell.status() == Status::Skipped,
                "{cell:?}"
            );
        }
    }
}

#[test]
fn a_node_that_is_resumed_in_time_is_given_the_pairs_that_it_missed() {
    let mut sim = sim(8, 1);
    sim.at(ms(150), Fault::Pause(2));
    sim.at(ms(700), Fault::Resume(2));
    sim.run(secs(10));
    assert_eq!(sim.checker.count(Status::Ok), 56);
}

#[test]
fn a_restarted_coordinator_learns_of_a_pause_and_starts_nothing_there() {
    let mut sim = sim(2, 1);
    sim.at(ms(50), Fault::KillCoordinator);
    sim.at(ms(60), Fault::Pause(1));
    sim.at(secs(2), Fault::StartCoordinator);
    sim.run(secs(5));
    assert_eq!((sim.checker.count(Status::Skipped), sim.launches), (2, 1));
}

#[test]
fn a_restarted_coordinator_goes_on_from_what_is_stored() {
    let mut sim = sim(8, 2);
    sim.at(secs(2), Fault::KillCoordinator);
    sim.at(secs(4), Fault::StartCoordinator);
    sim.run(secs(12));
    assert_eq!(sim.checker.count(Status::Ok), 112);
    assert!(sim.launches <= 28 + 8, "{}", sim.launches);
}

#[test]
fn a_killed_worker_costs_that_attempt_only() {
    let mut sim = sim(2, 5);
    sim.at(ms(550), Fault::KillWorker(1));
    sim.run(secs(5));
    assert_eq!(
        (
            sim.checker.count(Status::Ok),
            sim.cells_measured,
            sim.launches
        ),
        (10, 10, 2)
    );
}

#[test]
fn an_operation_that_kills_the_worker_costs_its_own_cells_and_is_learnt_once() {
    let mut sim = sim(10, 3);
    sim.fate = unless(Fate::Ends(Cause::Exited), |step| {
        step.node == "n4" && step.cell == Some(("1", true))
    });
    sim.run(ample());
    assert_eq!(sim.checker.misses().count(), 9);
    assert!(
        sim.checker
            .misses()
            .all(|([from, _], cell)| from == 4 && cell.failure() == Failure::Crash)
    );
    assert_eq!(sim.launches, 45 + 1);
}

#[test]
fn a_partner_that_makes_others_crash_teaches_nothing_about_them() {
    let mut sim = sim(10, 2);
    sim.fate = unless(Fate::Ends(Cause::Exited), |step| {
        step.partner == "n4" && step.cell.is_some_and(|cell| cell.1)
    });
    sim.run(ample());
    assert!(sim.checker.misses().all(|([_, to], _)| to == 4));
}

#[test]
fn a_cell_that_hangs_costs_only_itself() {
    let mut sim = sim(2, 3);
    sim.fate = unless(Fate::Hangs, |step| {
        step.cell.is_some_and(|cell| cell.0 == "1")
    });
    sim.run(secs(125));
    assert_eq!(
        (
            sim.checker.count(Status::Ok),
            sim.checker.count(Status::Timeout)
        ),
        (4, 2)
    );
}

#[test]
fn two_nodes_that_cannot_reach_each_other_lose_only_their_pair() {
    let mut sim = sim(6, 1);
    sim.fate = unless(Fate::Ends(Cause::Unreachable), |step| {
        [step.node, step.partner] == ["n1", "n2"]
    });
    sim.run(secs(5));
    let misses: Vec<_> = sim
        .checker
        .misses()
        .map(|(nodes, cell)| (nodes, cell.failure()))
        .collect();
    assert_eq!(
        misses,
        [
            ([1, 2], Failure::Unreachable),
            ([2, 1], Failure::Unreachable)
        ]
    );
}

#[test]
fn a_node_that_hangs_with_three_partners_is_set_aside() {
    let mut sim = sim(32, 1);
    sim.fate = unless(Fate::Hangs, |step| step.node == "n5");
    sim.run(secs(3 * 61 + 20));
    assert_eq!(
        (
            sim.checker.count(Status::Timeout),
            sim.checker.count(Status::Ok)
        ),
        (6, 31 * 30)
    );
    let mut skipped = sim
        .checker
        .misses()
        .filter(|(_, cell)| cell.status() == Status::Skipped);
    assert!(skipped.all(|(_, cell)| cell.reason.starts_with("n5:0 was not measured further")));
}

#[test]
fn the_partners_of_a_dead_rack_are_not_set_aside() {
    let mut sim = sim(32, 1);
    let is_dead = |node: &str| node[1..].parse::<u32>().unwrap() < 10;
    sim.fate = unless(Fate::Hangs, move |step| is_dead(step.node));
    sim.run(ample());
    assert_eq!(sim.checker.count(Status::Ok), 22 * 21);
}

#[test]
fn a_fleet_in_which_nothing_works_costs_three_time_outs() {
    let mut sim = sim(32, 1);
    sim.fate = Box::new(|_| Fate::Hangs);
    sim.run(secs(3 * 61 + 5));
    assert_eq!(sim.checker.count(Status::Timeout), 3 * 32);
}

#[test]
fn cancelling_keeps_what_was_measured_and_does_not_wait_for_a_frozen_agent() {
    let mut sim = sim(8, 1);
    sim.at(ms(650), Fault::Freeze(0));
    sim.at(ms(700), Fault::Cancel);
    sim.run(secs(10));
    assert_eq!(
        (sim.checker.state, sim.checker.count(Status::Ok)),
        (RunState::Cancelled, 16)
    );
    assert_eq!(sim.checker.count(Status::Cancelled), 40);
}

#[test]
fn the_deadline_ends_a_run_and_says_so() {
    let plan = Plan {
        deadline_ms: 1000,
        ..plan_of("gpu.pair")
    };
    let mut sim = Sim::new(fleet(16, 1), 1, plan, 0);
    sim.run(secs(2));
    assert!(sim.checker.count(Status::Ok) > 0 && sim.checker.count(Status::Cancelled) > 0);
    assert!(
        sim.checker
            .misses()
            .all(|(_, cell)| cell.reason.contains("deadline of 1s"))
    );
}

#[test]
fn agents_that_come_back_one_by_one_are_all_waited_for() {
    let mut sim = Sim::new(fleet(30, 1), 1, plan_of("host.local"), 0);
    sim.at(ms(40), Fault::KillCoordinator);
    sim.at(ms(60), Fault::StartCoordinator);
    for agent in 0..30 {
        sim.at(ms(50), Fault::KillAgent(agent));
        sim.at(secs(1 + agent as u64), Fault::StartAgent(agent));
    }
    sim.run(LOST_AFTER);
    assert_eq!(sim.checker.count(Status::Ok), 30);
}

#[test]
fn a_stall_that_outlasts_a_short_time_out_but_not_the_stream_costs_nothing() {
    let plan = Plan {
        timeout_ms: 3000,
        ..plan_of("gpu.pair")
    };
    let mut sim = Sim::new(fleet(2, 1), 1, plan, 0);
    // Each stalls one direction at random.
    (0..8).for_each(|_| sim.at(ms(50), Fault::Stall(1, secs(7))));
    sim.run(secs(10));
    assert_eq!(sim.checker.count(Status::Ok), 2);
}

#[test]
fn a_release_that_never_came_is_not_held_against_the_node() {
    let plan = Plan {
        timeout_ms: 3000,
        ..plan_of("gpu.pair")
    };
    let mut sim = Sim::new(fleet(2, 1), 1, plan, 0);
    sim.at(
        ms(50),
        Fault::Cut {
            agent: 1,
            up: false,
            down: true,
        },
    );
    sim.at(secs(5), Fault::Mend(1));
    sim.run(secs(15));
    assert_eq!(sim.checker.count(Status::Ok), 2);
}
