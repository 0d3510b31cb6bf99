use std::fs;

use fleetmark_proto::v1::{CellResult, End, Layout, Measurement, Run, RunState, Stats, Status};
use fleetmark_results::{Batch, Entry, Place};

use super::*;
use crate::{
    scheduling::{engine::Change, layout},
    testing::{catalogue, fleet, plan_of},
};

fn open_with_a_run(state: &Path, nodes: usize) -> (Writer, Layout, Run) {
    let layout = layout::build(plan_of("gpu.pair"), fleet(nodes, 8), catalogue(1)).unwrap();
    let mut writer = Writer::open(state).unwrap();
    let run = writer
        .create(layout::new_run(&layout), &layout, true, None)
        .unwrap();
    (writer, layout, run)
}

fn measured(a: usize, b: usize) -> Batch {
    let end = |node: usize| End {
        nic: "mlx5_3:1".into(),
        address: format!("10.0.{}.{}", node / 256, node % 256),
        gpu: None,
    };
    let measurement = Measurement {
        value: Some(9.45),
        stats: Some(Stats {
            count: 1024,
            min: 9.1,
            p50: 9.41,
            mean: 9.45,
            p99: 10.2,
            max: 14.0,
            stddev: 0.21,
        }),
        path: "ibgda".into(),
        metrics: [
            ("time_us".into(), a as f32),
            ("device_time_us".into(), b as f32),
        ]
        .into(),
        from: Some(end(b)),
        to: Some(end(a)),
        ..Measurement::missing(Status::Ok, "")
    };
    Batch {
        events: Vec::new(),
        group: None,
        stage: 0,
        retest: 0,
        places: (Place::new(a, Some(3)), Place::new(b, Some(3))),
        shared: true,
        excused: false,
        cells: vec![Entry {
            spec: 0,
            reversed: true,
            measurement,
        }],
    }
}

fn all_results(store: &Store, run: u32) -> Vec<CellResult> {
    let (mut results, mut after) = (Vec::new(), 0);
    loop {
        let page = store.results(run, after).unwrap();
        if page.results.is_empty() {
            return results;
        }
        after = page.cursor;
        results.extend(page.results);
    }
}

#[test]
fn what_is_committed_reads_back_whole_across_a_restart() {
    let state = tempfile::tempdir().unwrap();
    let (mut writer, layout, run) = open_with_a_run(state.path(), 3);
    writer
        .commit(vec![(run.id, Change::Cells(measured(0, 1)))])
        .unwrap();
    drop(writer);
    let mut writer = Writer::open(state.path()).unwrap();
    assert_eq!(writer.unfinished().unwrap().len(), 1);
    let end = Change::State(RunState::Finished, String::new());
    let changes = [
        Change::Cells(measured(1, 2)),
        end,
        Change::Cells(measured(0, 2)),
    ];
    writer
        .commit(changes.map(|change| (run.id, change)).into())
        .unwrap();

    let store = Store::open_for_reading(state.path()).unwrap();
    assert_eq!(store.layout(0).unwrap(), layout);
    assert_eq!(store.run(0).unwrap().coverage.unwrap().ok, 2);
    assert_eq!(
        store.batches(run.id, 0).unwrap().items,
        [measured(0, 1), measured(1, 2)]
    );
    let last = all_results(&store, run.id).pop().unwrap();
    assert_eq!(
        [last.from, last.to].map(|end| end.unwrap().to_string()),
        ["n2:3", "n1:3"]
    );
    assert!(writer.unfinished().unwrap().is_empty());
}

#[test]
fn runs_keep_their_results_apart() {
    let state = tempfile::tempdir().unwrap();
    let (mut writer, layout, first) = open_with_a_run(state.path(), 3);
    let second = writer
        .create(layout::new_run(&layout), &layout, true, None)
        .unwrap();
    let changes = [
        (second.id, measured(0, 1)),
        (first.id, measured(1, 2)),
        (second.id, measured(0, 2)),
    ];
    writer
        .commit(
            changes
                .map(|(run, batch)| (run, Change::Cells(batch)))
                .into(),
        )
        .unwrap();
    assert_eq!(
        [first.id, second.id].map(|run| all_results(writer.store(), run).len()),
        [1, 2]
    );
    assert!(matches!(
        writer.store().run(3),
        Err(StoreError::NoSuchRun(3))
    ));
}

#[test]
fn a_cell_takes_under_a_hundred_bytes_even_alone_in_its_row() {
    let state = tempfile::tempdir().unwrap();
    let (mut writer, _, run) = open_with_a_run(state.path(), 1024);
    let size = || fs::metadata(state.path().join(FILE_NAME)).unwrap().len();
    let empty = size();
    let pairs = (0..1000).flat_map(|a| (1000..1020).map(move |b| (a, b)));
    writer
        .commit(
            pairs
                .map(|(a, b)| (run.id, Change::Cells(measured(a, b))))
                .collect(),
        )
        .unwrap();
    assert!(
        (size() - empty) / 20_000 <= 99,
        "{}",
        (size() - empty) / 20_000
    );
    assert_eq!(all_results(writer.store(), run.id).len(), 20_000);
}

#[test]
fn no_two_starts_have_the_same_epoch() {
    let state = tempfile::tempdir().unwrap();
    assert_eq!(
        [(); 2].map(|()| Writer::open(state.path()).unwrap().next_epoch().unwrap()),
        [1, 2]
    );
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let state = tempfile::tempdir().unwrap();
    let (writer, ..) = open_with_a_run(state.path(), 2);
    writer
        .store()
        .connection
        .pragma_update(None, "user_version", 99)
        .unwrap();
    assert!(matches!(
        Writer::open(state.path()),
        Err(StoreError::TooNew { found: 99, .. })
    ));
    assert!(matches!(
        Store::open_for_reading(state.path()),
        Err(StoreError::TooNew { .. })
    ));
}

#[test]
fn a_deleted_run_gives_its_space_back_and_leaves_the_others_whole() {
    let state = tempfile::tempdir().unwrap();
    let size = || fs::metadata(state.path().join(FILE_NAME)).unwrap().len();
    let (mut writer, layout, _) = open_with_a_run(state.path(), 200);
    writer
        .create(layout::new_run(&layout), &layout, true, None)
        .unwrap();
    let cells = |run, count| (0..count).map(move |n| (run, Change::Cells(measured(n % 100, 100))));
    writer
        .commit(cells(1, 30_000).chain(cells(2, 10)).collect())
        .unwrap();
    let finished = Change::State(RunState::Finished, String::new());
    writer.commit(vec![(1, finished)]).unwrap();
    let (full, kept) = (size(), writer.store().results(2, 0).unwrap());

    assert!(matches!(
        writer.delete(&[1, 2]),
        Err(StoreError::NotEnded(2))
    ));
    let first_page = writer.store().results(1, 0).unwrap();
    writer.delete(&[1]).unwrap();
    assert!(writer.sweep().unwrap());
    drop(writer);
    let mut writer = Writer::open(state.path()).unwrap();
    while writer.sweep().unwrap() {}

    let rest = writer.store().batches(1, first_page.cursor);
    assert!(matches!(rest, Err(StoreError::NoSuchRun(1))));
    assert_eq!(writer.store().results(2, 0).unwrap(), kept);
    assert!(size() < full / 5, "{} of {full}", size());
}

#[test]
fn a_flipped_bit_is_never_read_as_a_result_and_seldom_costs_more_than_its_row() {
    let state = tempfile::tempdir().unwrap();
    let (mut writer, _, run) = open_with_a_run(state.path(), 24);
    let cells = (0..20).flat_map(|a| (0..24).map(move |b| Change::Cells(measured(a, b))));
    let verdict = Change::Verdict(Box::new(fleetmark_proto::v1::Verdict {
        notes: vec!["a note".into()],
        ..Default::default()
    }));
    let changes = cells.chain([verdict, Change::State(RunState::Finished, String::new())]);
    writer
        .commit(changes.map(|it| (run.id, it)).collect())
        .unwrap();
    drop(writer);
    let read = || -> Result<_, StoreError> {
        let store = Store::open_unlocked(state.path())?.unwrap();
        let page = store.batches(1, 0)?;
        Ok((
            (store.runs()?, store.layout(1)?, store.verdict(1)?),
            page.items,
            page.damaged,
        ))
    };
    let path = state.path().join(FILE_NAME);
    let (sound, (described, batches, _)) = (fs::read(&path).unwrap(), read().unwrap());
    let (mut random, mut partly_lost) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..400 {
        let mut bytes = sound.clone();
        let at = random.usize(..bytes.len());
        bytes[at] ^= 1 << random.u8(..8);
        fs::write(&path, bytes).unwrap();
        let Ok((now, kept, damaged)) = read() else {
            continue;
        };
        assert!(
            now == described || now.0.iter().any(|it| it.reason.contains("damaged")),
            "{at}"
        );
        let mut rest = batches.iter();
        assert!(kept.iter().all(|it| rest.any(|sound| sound == it)), "{at}");
        assert_eq!(kept.len() + damaged as usize, batches.len(), "{at}");
        partly_lost += usize::from((1..=2).contains(&damaged));
    }
    assert!(partly_lost > 60, "{partly_lost}");
}

#[test]
fn an_unlocked_reader_in_mid_page_holds_no_writer_up_and_notices_it() {
    let state = tempfile::tempdir().unwrap();
    let (mut writer, ..) = open_with_a_run(state.path(), 3);
    writer
        .commit(vec![(1, Change::Cells(measured(0, 1)))])
        .unwrap();
    let reader = Store::open_unlocked(state.path()).unwrap().unwrap();
    assert!(!reader.has_changed());
    let suspended = |_: &rusqlite::Row| {
        Ok((
            writer.commit(vec![(1, Change::Cells(measured(1, 2)))])?,
            true,
        ))
    };
    reader.page(("batches", 1, None), 0, suspended).unwrap();
    assert!(reader.has_changed());
}
