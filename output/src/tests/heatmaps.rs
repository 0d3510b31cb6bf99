use anstream::adapter::strip_str;

use super::*;

/// The squares of a plain picture, a string for each row.
fn picture(text: &str) -> Vec<&str> {
    let rows = text.lines().filter_map(|line| line.strip_prefix("  n"));
    rows.filter_map(|row| Some(row.split_once(' ')?.1))
        .collect()
}

#[test]
fn one_bad_link_shows_among_hundreds_of_nodes_and_noise_does_not() {
    let mut random = fastrand::Rng::with_seed(1);
    let sample =
        Sample::new(200, 0, Scope::Pair, &["add"]).measure(|_, from, to| match (from, to) {
            (41, 82) => ok(1e6),
            (100, 9) => ok(12.0),
            (199, 0) => Measurement::failed(Failure::Crash, "crash"),
            _ => ok(10.0 + 0.1 * random.f32()),
        });
    let text = sample.text();
    let mut odd = Vec::new();
    for (row, squares) in picture(&text).into_iter().enumerate() {
        let marked = squares.char_indices().filter(|square| square.1 != '.');
        odd.extend(marked.map(|(column, symbol)| (row, column, symbol)));
    }
    assert_eq!(odd, [(10, 20, '5'), (25, 2, '2'), (49, 0, 'X')]);
    assert_holds(&text, "the worst of 4 x 4 nodes");
}

#[test]
fn a_low_bandwidth_is_the_worse_one() {
    let mut sample = Sample::new(3, 0, Scope::Pair, &["add"]).measure(|_, from, to| {
        ok(if from == 0 {
            [0.0, 10.0, 90.0][to]
        } else {
            50.0
        })
    });
    sample.layout.benchmarks[0].set_better(Better::Higher);
    assert_holds(&sample.text(), "n1     -  10.0* 90.0\n");
    assert_holds(&sample.text(), "90.00  n1 -> n2\n");
}

#[test]
fn one_slow_node_in_four_is_the_one_that_stands_out() {
    let sample = Sample::new(4, 0, Scope::Pair, &["add"])
        .measure(|_, from, to| ok(if from == 0 || to == 0 { 12.0 } else { 10.0 }));
    assert_holds(&sample.text(), "n2  12.0*    -  10.0  10.0\n");
}

#[test]
fn links_inside_a_node_are_judged_apart_from_the_network() {
    let sample = Sample::new(2, 4, Scope::Pair, &["add"])
        .measure(|_, from, to| ok(if from / 4 == to / 4 { 2.0 } else { 9.0 }));
    let text = sample.text();
    assert_holds(
        &text,
        "n1:0     -  2.00  2.00  2.00  9.00     -     -     -\n",
    );
    assert_holds(
        &text,
        "Typical: 9.00 us between nodes and 2.00 us inside one.\n",
    );
}

#[test]
fn a_large_fleet_shows_the_worst_gpu_pair_of_each_two_nodes() {
    let sample = Sample::new(5, 8, Scope::Pair, &["add"])
        .measure(|_, from, to| ok(if (from, to) == (3, 11) { 8.0 } else { 2.0 }));
    assert_holds(&sample.text(), "n1  2.00  8.00* 2.00  2.00  2.00\n");
}

#[test]
fn the_first_default_is_drawn_with_the_failures_of_the_other_specs() {
    let sample = Sample::new(2, 0, Scope::Pair, &["set", "add"]).measure(|spec, from, _| {
        match (spec, from) {
            (0, 0) => Measurement::failed(Failure::WrongValue, "corrupt"),
            _ => ok(spec as f32 + 1.0),
        }
    });
    let text = sample.text();
    assert_holds(&text, "Heatmap of op=add\n");
    assert_holds(&text, "n1     -  2.00!\n  n2  2.00     -\n");
}

#[test]
fn a_spec_that_works_nowhere_gives_way_to_one_that_does() {
    let sample =
        Sample::new(2, 0, Scope::Pair, &["add", "swap"]).measure(|spec, _, _| match spec {
            0 => Measurement::failed(Failure::Crash, "crash"),
            _ => ok(2.0),
        });
    let text = sample.text();
    assert_holds(&text, "Heatmap of op=swap\n");
    assert_holds(&text, "n1     -  2.00\n  n2  2.00     -\n");
    assert_holds(&text, "Parameters that work on no pair are not drawn.");
    assert_holds(&text, "add   0/2      -       -      -\n");
}

#[test]
fn every_size_of_fleet_fits_the_terminal_and_keeps_its_fault() {
    for nodes in [2, 4, 11, 16, 25, 37, 41, 75, 131] {
        let mut sample = Sample::new(nodes, 0, Scope::Pair, &["add"]);
        for node in &mut sample.layout.nodes {
            node.name.insert_str(0, "rack-7-");
        }
        let sample = sample.measure(|_, from, to| match (from, to) {
            (1, 0) => Measurement::failed(Failure::Crash, "crash"),
            _ => ok(1.0 + from as f32),
        });
        for width in [80, 160] {
            let text = strip_str(&sample.print(Format::Text, terminal(width))).to_string();
            assert!(text.lines().all(|l| l.chars().count() <= width), "{text}");
            let mut rows = text.lines().filter(|line| line.starts_with("  rack-7-"));
            assert!(rows.any(|row| row.contains(['X', 'F'])), "{text}");
        }
    }
}
