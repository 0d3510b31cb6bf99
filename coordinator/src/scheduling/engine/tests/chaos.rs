//! Random fleets under random faults. `FLEETMARK_SEEDS=FIRST..END` chooses the seeds, and
//! `FLEETMARK_TRACE=1` prints their faults.

use std::{panic, time::Duration};

use fastrand::Rng;
use fleetmark_proto::v1::{Cause, Node, Pace, Pattern, Plan, Status};

use super::{
    model::Fate,
    ms, secs,
    sim::{Fault, Sim, ample},
};
use crate::testing::{node, plan_in_groups};

fn random_fleet(rng: &mut Rng) -> Vec<Node> {
    let mut nodes: Vec<Node> = (0..rng.usize(2..7))
        .map(|n| node(&format!("n{n}"), rng.usize(0..3)))
        .collect();
    if rng.u8(0..4) == 0 {
        nodes[1].inventory = nodes[0].inventory.clone();
    }
    nodes
}

fn random_plan(rng: &mut Rng) -> Plan {
    Plan {
        pace: rng
            .choice([Pace::Eager, Pace::Eager, Pace::Lockstep, Pace::Serial])
            .unwrap()
            .into(),
        pattern: rng
            .choice([Pattern::All, Pattern::Full, Pattern::Quick])
            .unwrap()
            .into(),
        timeout_ms: rng.choice([5000, 20_000, 60_000]).unwrap(),
        ..match rng.u8(0..3) {
            0 => plan_in_groups("gpu.group", &["fleet", "rail", "node"]),
            _ => Plan::default(),
        }
    }
}

/// Plants a fault and, unless it is for good, its cure. True if it may cost a cell.
fn plant(sim: &mut Sim, rng: &mut Rng, has_time_to_spare: bool) -> bool {
    let (at, agent) = (ms(rng.u64(0..15_000)), rng.usize(0..sim.agents.len()));
    let most = rng.choice([100, 3000, 70_000]).unwrap();
    let lasts = ms(rng.u64(0..most));
    let (fault, cure) = match rng.u8(0..19) {
        0..3 => (Fault::KillCoordinator, Some(Fault::StartCoordinator)),
        3..6 => (
            Fault::KillAgent(agent),
            Some(Fault::StartAgent(agent)).filter(|_| rng.u8(0..5) > 0),
        ),
        6..8 => (Fault::Freeze(agent), Some(Fault::Thaw(agent))),
        8..11 => (
            Fault::Cut {
                agent,
                up: rng.bool(),
                down: rng.bool(),
            },
            Some(Fault::Mend(agent)),
        ),
        11..13 => (Fault::Stall(agent, lasts), None),
        15 if rng.bool() => (Fault::Cancel, None),
        16.. => (
            Fault::Pause(agent),
            rng.bool().then_some(Fault::Resume(agent)),
        ),
        _ => (Fault::KillWorker(agent), None),
    };
    if std::env::var_os("FLEETMARK_TRACE").is_some() {
        eprintln!("{at:?}: {fault:?}, for {lasts:?}");
    }
    sim.at(at, fault);
    cure.inspect(|&cure| sim.at(at + lasts, cure));
    match fault {
        Fault::KillCoordinator | Fault::Pause(_) => false,
        Fault::Cancel | Fault::KillWorker(_) => true,
        Fault::KillAgent(_) if cure.is_none() => true,
        // Shorter than a heartbeat's lateness, it goes unnoticed and counts as the job's own time.
        Fault::Stall(..) if !has_time_to_spare => true,
        _ => lasts > secs(3),
    }
}

fn simulate(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let (nodes, specs, plan) = (
        random_fleet(&mut rng),
        rng.usize(1..3),
        random_plan(&mut rng),
    );
    let has_time_to_spare = plan.timeout_ms > 5000;
    let can_scan = plan.pace() == Pace::Eager && plan.pattern() != Pattern::Quick;
    let plan = Plan {
        scan: can_scan && seed.is_multiple_of(2),
        ..plan
    };
    let mut sim = Sim::new(nodes, specs, plan, seed);
    sim.repeats = rng.choice([0.0, 0.2]).unwrap();
    let broken = rng
        .choice([
            None,
            None,
            None,
            Some(Fate::Hangs),
            Some(Fate::Ends(Cause::Exited)),
        ])
        .unwrap();
    let (in_a_cell, time) = (rng.bool(), Duration::from_millis(rng.u64(10..200)));
    sim.fate = Box::new(move |step| {
        let is_hit = step.node == "n0" && step.cell.is_some() == in_a_cell;
        broken.filter(|_| is_hit).unwrap_or(Fate::Takes(time))
    });
    let faults = rng.usize(0..8);
    let costly = (0..faults)
        .filter(|_| plant(&mut sim, &mut rng, has_time_to_spare))
        .count();
    sim.run(ample());
    if costly == 0 && broken.is_none() && faults < 4 {
        let lost = sim
            .checker
            .misses()
            .find(|(_, cell)| cell.status() != Status::Skipped);
        assert_eq!(lost, None, "a passing fault cost a cell");
        let lost = (sim.checker.left_out()).find(|some| some.status != Status::Skipped);
        assert_eq!(lost, None, "a passing fault cost a group a member");
    }
}

#[test]
fn every_seed_keeps_the_promises() {
    let seeds = std::env::var("FLEETMARK_SEEDS").unwrap_or("0..3000".into());
    let (first, end) = seeds
        .split_once("..")
        .expect("FLEETMARK_SEEDS is FIRST..END");
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let failed = seeds.filter(|&seed| panic::catch_unwind(|| simulate(seed)).is_err());
    let failed: Vec<u64> = failed.take(10).collect();
    if let Some(seed) = failed.first() {
        panic!(
            "seeds {failed:?} fail; to replay: FLEETMARK_SEEDS={seed}..{} cargo test --workspace every_seed",
            seed + 1
        );
    }
}
