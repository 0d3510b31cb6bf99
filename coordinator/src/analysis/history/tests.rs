use fastrand::Rng;
use fleetmark_proto::v1::{HistoryRequest, Layout, Measurement, Status};
use fleetmark_results::{Batch, Entry, Place};

use super::{records::Trend, *};
use crate::{
    scheduling::layout,
    testing::{catalogue, fleet, plan_of},
};

const NOISE: f32 = 0.02;
const STEP: f32 = 0.08;

fn normal(random: &mut Rng) -> f32 {
    (-2.0 * (1.0 - random.f32()).ln()).sqrt() * (std::f32::consts::TAU * random.f32()).cos()
}

/// Each part has a level of its own. Gives those that have just fallen.
fn night(trends: &mut [Trend], random: &mut Rng, fall: impl Fn(usize) -> f32) -> Vec<usize> {
    let before = Vec::from_iter(trends.iter().map(Trend::has_fallen));
    for (part, trend) in trends.iter_mut().enumerate() {
        trend.add(0.01 * (part % 7) as f32 + fall(part) + NOISE * normal(random));
    }
    trend::test(trends, 1, trends.len());
    Vec::from_iter((0..trends.len()).filter(|&it| trends[it].has_fallen() && !before[it]))
}

/// After so many healthy nights: the false alarms in them, and how many of 50 steps were found.
fn trial(seed: u64, nights: usize) -> (usize, usize) {
    let (mut trends, mut random) = (vec![Trend::default(); 1000], Rng::with_seed(seed));
    let alarms = (0..nights)
        .map(|_| night(&mut trends, &mut random, |_| 0.0).len())
        .sum();
    (0..3).for_each(|_| {
        drop(night(&mut trends, &mut random, |it| {
            STEP * f32::from(it < 50)
        }))
    });
    (
        alarms,
        trends[..50].iter().filter(|it| it.fell_alone).count(),
    )
}

#[test]
fn a_step_of_8_percent_is_found_in_three_runs_with_under_one_false_alarm_in_a_hundred() {
    for (nights, least_found) in [(10, 0.85), (30, 0.93), (100, 0.95)] {
        let trials = Vec::from_iter((0..20).map(|seed| trial(seed, nights)));
        let found = trials.iter().map(|it| it.1).sum::<usize>() as f32 / 1000.0;
        let alarms: usize = trials.iter().map(|it| it.0).sum();
        println!(
            "after {nights} runs: {found} found; {alarms} false alarms in {} runs",
            20 * nights
        );
        assert!(
            found >= least_found && trials.iter().all(|it| it.0 <= 1),
            "{trials:?}"
        );
    }
}

#[test]
fn a_fleet_that_falls_together_blames_no_part_stays_fallen_and_recovers_together() {
    for parts in [4, 64, 1000] {
        let (mut trends, mut random) = (vec![Trend::default(); parts], Rng::with_seed(1));
        for (nights, fall, is_fallen) in [
            (15, 0.0, false),
            (3, STEP, true),
            (60, STEP, true),
            (3, 0.0, false),
        ] {
            (0..nights).for_each(|_| drop(night(&mut trends, &mut random, |_| fall)));
            let fallen = trends.iter().filter(|it| it.fell_with_fleet).count();
            assert!(
                if is_fallen {
                    10 * fallen >= 9 * parts
                } else {
                    fallen == 0
                },
                "{parts} {nights} {fallen}"
            );
            assert!(
                trends.iter().all(|it| !it.fell_alone),
                "{parts} {nights} {fall}"
            );
        }
    }
}

#[test]
fn one_bad_night_is_no_decline_and_losing_a_lasting_gain_is_one() {
    let (mut trends, mut random) = (vec![Trend::default(); 32], Rng::with_seed(2));
    let mut nights = |count, fall| {
        let first = |part| if part == 0 { fall } else { 0.0 };
        (0..count)
            .flat_map(|_| night(&mut trends, &mut random, first))
            .collect::<Vec<_>>()
    };
    for (count, fall) in [(12, 0.0), (1, 0.7), (12, 0.0), (15, -0.2)] {
        assert_eq!(nights(count, fall), [0; 0]);
    }
    assert_eq!(nights(3, 0.0), [0]);
}

/// Records a run in which each GPU takes 10 us, and n0:1 `slow` times that.
fn run(store: &Store, id: u32, layout: &Layout, slow: f32) -> Vec<Finding> {
    let mut reading = Reading::new(layout);
    for place in
        (0..layout.nodes.len()).flat_map(|node| [0, 1].map(|gpu| Place::new(node, Some(gpu))))
    {
        let value = if place == Place::new(0, Some(1)) {
            10.0 * slow
        } else {
            10.0
        };
        let measurement = Measurement {
            value: Some(value),
            ..Measurement::missing(Status::Ok, "")
        };
        let batch = Batch {
            stage: 0,
            retest: 0,
            places: (place, place),
            group: None,
            shared: false,
            excused: false,
            cells: vec![Entry {
                spec: 0,
                reversed: false,
                measurement,
            }],
            events: Vec::new(),
        };
        reading.add(layout, batch);
    }
    let run = Run {
        id,
        state: RunState::Finished.into(),
        ended_ms: u64::from(id) * 86_400_000,
        ..Run::default()
    };
    record(store, &run, &reading.into_summary(layout, &[]), &[])
        .unwrap()
        .declines
}

#[test]
fn a_swapped_gpu_starts_afresh_changes_are_marked_and_old_values_go() {
    let state = tempfile::tempdir().unwrap();
    let writer = Writer::open(state.path()).unwrap();
    let store = writer.store();
    let mut layout = layout::build(plan_of("host.local"), fleet(3, 2), catalogue(1)).unwrap();
    let change = |layout: &mut Layout, uuid: &str, driver: &str| {
        let inventory = layout.nodes[0].inventory.as_mut().unwrap();
        inventory.gpus[1].uuid = uuid.into();
        inventory.versions.insert("driver".into(), driver.into());
    };
    change(&mut layout, "old", "570");
    let found = Vec::from_iter(
        (1..=9).map(|id| run(store, id, &layout, if id > 6 { 1.1 } else { 1.0 }).len()),
    );
    assert_eq!(found, [0, 0, 0, 0, 0, 0, 0, 0, 1]);
    assert_eq!(run(store, 9, &layout, 1.0)[0].subjects, ["n0:1"]);
    change(&mut layout, "new", "580");
    (10..20).for_each(|id| assert_eq!(run(store, id, &layout, 1.1), []));

    let request = HistoryRequest {
        part: "n0:1".into(),
        ..HistoryRequest::default()
    };
    let changes = history(store, &request).unwrap().changes.into_iter();
    let changes = changes.map(|it| format!("{} {} {}", it.run, it.component, it.after));
    assert_eq!(
        Vec::from_iter(changes),
        ["10 driver 580", "10 GPU n0:1 new"]
    );
    run(store, 2 * 365 + 11, &layout, 1.1);
    assert_eq!(
        history(store, &request).unwrap().series[0].points[0].run,
        11
    );
}
