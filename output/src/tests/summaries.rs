use super::*;

#[test]
fn a_small_run_is_a_matrix_of_numbers_and_a_table() {
    let sample = Sample::new(3, 0, Scope::Pair, &["add"]).measure(|_, from, to| match (from, to) {
        (0, 2) => ok(30.0),
        (2, 0) => Measurement::failed(Failure::Unreachable, "no route to 10.0.0.1"),
        (2, 1) => Measurement::missing(Status::Skipped, "busy"),
        _ => ok(9.45),
    });
    assert_text(
        &sample.text(),
        "
Run 7 finished after 2.5s: 4 of 6 cells measured, 1 failed, 1 skipped
3 nodes: n[1-3]

demo.ping: median, in us; lower is better
  op=add size=4KiB

        n1    n2    n3
  n1     -  9.45  30.0*
  n2  9.45     -  9.45
  n3  FAIL  skip     -
  From row to column. Typical: 9.45 us. * is at least 1.15x worse than typical.

   ok    min  median    max  worst pair
  4/6  9.450   9.450  30.00  n1 -> n3

Not measured
  1 cell failed (unreachable): demo.ping on n3 -> n1
    no route to 10.0.0.1
  1 cell skipped: demo.ping on n3 -> n2
    busy
",
    );
}

#[test]
fn a_benchmark_that_was_skipped_everywhere_takes_two_lines() {
    let reason = |from| format!("n{} has no GPU", from + 1);
    let sample = Sample::new(9, 0, Scope::Pair, &["add", "swap"])
        .measure(|_, from, _| Measurement::missing(Status::Skipped, reason(from)));
    assert_text(
        &sample.text(),
        "
Run 7 finished after 2.5s: 0 of 144 cells measured, 144 skipped
9 nodes: n[1-9]

Not measured
  144 cells skipped: demo.ping on n[1-9]
    n1 has no GPU (and the like)
",
    );
}

#[test]
fn a_lost_node_is_set_apart_from_its_partners() {
    let sample = Sample::new(5, 0, Scope::Pair, &["add"]).measure(|_, from, to| match (from, to) {
        (2, _) | (_, 2) => Measurement::missing(Status::Lost, "absent"),
        _ => ok(1.0),
    });
    assert_holds(
        &sample.text(),
        "8 cells lost: demo.ping on n3 with n[1-2,4-5]",
    );
}

#[test]
fn a_partner_that_lost_more_cells_than_another_does_not_share_the_blame() {
    let sample = Sample::new(3, 0, Scope::Pair, &["add"]).measure(|_, from, to| match (from, to) {
        (2, _) | (0, 2) => Measurement::missing(Status::Lost, "absent"),
        _ => ok(1.0),
    });
    assert_holds(&sample.text(), "3 cells lost: demo.ping on n3 with n[1-2]");
}

#[test]
fn a_flood_of_reasons_is_cut_short_and_hides_no_failure() {
    let sample =
        Sample::new(30, 0, Scope::Pair, &["add"]).measure(|_, from, to| match (from, to) {
            (29, 28) => Measurement::failed(Failure::WrongValue, "corrupt"),
            _ => Measurement::missing(Status::Skipped, "a".repeat(from) + &"b".repeat(to)),
        });
    let text = sample.text();
    assert_eq!(text.lines().count(), 18, "{text}");
    assert_holds(&text, "Not measured\n  1 cell failed (wrong-value)");
    assert_holds(&text, "864 cells skipped");
}

#[test]
fn few_local_endpoints_stand_side_by_side() {
    let sample =
        Sample::new(2, 2, Scope::Local, &["add", "swap"]).measure(|spec, gpu, _| match gpu {
            3 => Measurement::missing(Status::Skipped, "busy"),
            _ => ok(10.0 * spec as f32 + gpu as f32 + 1.0),
        });
    assert_holds(
        &sample.text(),
        "
  op     n1:0   n1:1   n2:0  n2:1
  add   1.000  2.000  3.000  skip
  swap  11.00  12.00  13.00  skip
",
    );
}

#[test]
fn many_local_endpoints_give_a_spread_and_the_worst() {
    let mut sample =
        Sample::new(9, 8, Scope::Local, &["add"]).measure(|_, gpu, _| ok(gpu as f32 + 1.0));
    sample.layout.benchmarks[0].set_better(Better::Higher);
    assert_holds(
        &sample.text(),
        "
     ok    min  median    max  worst
  72/72  1.000   36.50  72.00  n1:0=1.00 n1:1=2.00 n1:2=3.00
",
    );
}

#[test]
fn paths_and_sharing_are_said_once_unless_they_differ() {
    let mut sample =
        Sample::new(2, 1, Scope::Pair, &["add", "swap"]).measure(|_, _, _| Measurement {
            path: "ibgda".into(),
            ..ok(1.0)
        });
    sample
        .results
        .iter_mut()
        .for_each(|cell| cell.shared = true);
    assert_holds(
        &sample.text(),
        "  Path: ibgda\n  Shared: several agents use one GPU\n",
    );
    sample.results[1].shared = false;
    sample.results[1].measurement.as_mut().unwrap().path = "proxy".into();
    assert_holds(&sample.text(), "n1:0 -> n2:0  ibgda, proxy  some\n");
}

#[test]
fn a_simulated_run_is_marked_in_its_heading_heatmap_and_table() {
    let mut sample = Sample::new(2, 0, Scope::Pair, &["add"]).measure(|_, _, _| ok(1.0));
    sample.run.simulated = true;
    let text = sample.text();
    for mark in [
        "Run 7 (SIMULATED)",
        "demo.ping (SIMULATED)",
        "SIMULATED\n   ok",
    ] {
        assert_holds(&text, mark);
    }
}

#[test]
fn no_text_from_elsewhere_can_drive_the_terminal() {
    let evil = || "x\u{1b}[2J\u{9b}\u{7}\r".to_owned();
    let mut sample = Sample::new(2, 0, Scope::Pair, &["add", &evil()]);
    sample.layout.nodes[0].name = evil();
    sample.layout.notes.push(evil());
    let benchmark = &mut sample.layout.benchmarks[0];
    (benchmark.unit, benchmark.headline) = (evil(), evil());
    (sample.run.label, sample.run.reason) = (evil(), evil());
    let sample = sample.measure(|_, from, _| match from {
        0 => Measurement::failed(Failure::Crash, evil()),
        _ => Measurement {
            path: evil(),
            warnings: vec![evil()],
            ..ok(1.0)
        },
    });
    let text = sample.text();
    assert_holds(&text, "Warnings\n  2 cells: demo.ping");
    assert!(
        !text.contains(|c: char| c.is_control() && c != '\n'),
        "{text:?}"
    );
}

fn timed(value: f32, timer: &str) -> Measurement {
    Measurement {
        timer: timer.into(),
        metrics: [("device_time_us".into(), value / 2.0)].into(),
        ..ok(value)
    }
}

#[test]
fn the_timer_and_the_devices_figures_stand_beside_the_values() {
    let sample = |timers: [&'static str; 2]| {
        Sample::new(2, 1, Scope::Local, &["add", "swap"])
            .measure(|spec, gpu, _| timed(4.0 * (gpu + 1) as f32, timers[spec as usize]))
    };
    assert_holds(
        &sample(["cupti"; 2]).text(),
        "
  Timer: cupti

  op     n1:0   n2:0  device_time_us
  add   4.000  8.000           3.000
  swap  4.000  8.000           3.000
  From device_time_us on, a figure is the median of its row's cells.
",
    );
    let mixed = sample(["cupti", "events"]);
    assert_holds(
        &mixed.text(),
        "  swap  4.000  8.000  events           3.000\n",
    );
    let narrow = mixed.print(
        Format::Text,
        Screen {
            width: 32,
            ..Screen::PLAIN
        },
    );
    assert_holds(
        &narrow,
        "8.000  events\n\n  op    device_time_us\n  add            3.000\n",
    );
}

#[test]
fn a_large_fleet_takes_a_line_for_each_spec() {
    let ops: Vec<_> = (0..100).map(|op| format!("op{op}")).collect();
    let ops: Vec<_> = ops.iter().map(String::as_str).collect();
    let text = Sample::new(1024, 0, Scope::Local, &ops)
        .measure(|_, node, _| timed(node as f32 + 1.0, "cupti"))
        .text();
    assert!(
        text.lines().count() < 110 && text.lines().all(|line| line.len() <= 120),
        "{text}"
    );
    assert_holds(&text, "n1024=1024 n1023=1023 n1022=1022           256.2\n");
}

#[test]
fn pairs_inside_nodes_are_drawn_as_one_node() {
    let sample = Sample::new(40, 3, Scope::PairInNode, &["add"])
        .measure(|_, from, to| ok(if (from, to) == (21, 23) { 9.0 } else { 1.0 }));
    let text = sample.text();
    assert_holds(
        &text,
        "
        *:0   *:1   *:2
  *:0     -  1.00  9.00*
  *:1  1.00     -  1.00
  *:2  1.00  1.00     -
  From row to column; a square is the worst of that pair in any node.",
    );
    assert_holds(&text, "n08:0 -> n08:2");
}
