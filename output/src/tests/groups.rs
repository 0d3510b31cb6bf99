use std::ops::Range;

use serde_json::{Value, json};

use super::*;

const LARGE: u32 = 0;
const SMALL: u32 = 1;

/// A collective on nodes of two GPUs, with no results yet. The larger size is planned first.
fn collective(nodes: usize) -> Sample {
    let mut sample = Sample::new(nodes, 2, Scope::Group, &["add", "add"]);
    (sample.layout.specs[LARGE as usize].params).insert("size".into(), "1048576".into());
    let benchmark = &mut sample.layout.benchmarks[0];
    (benchmark.unit, benchmark.better) = ("GB/s".into(), Better::Higher.into());
    sample
}

fn measured(bus: f32) -> Measurement {
    let metrics = [
        ("time_us", 1000.0 / bus),
        ("algorithm_bandwidth_gb_s", bus / 2.0),
    ];
    Measurement {
        metrics: metrics.map(|(name, it)| (name.into(), it)).into(),
        path: "ib".into(),
        algorithm: "Ring/Simple".into(),
        nics: vec!["mlx5_0".into(), "mlx5_1".into()],
        ..ok(bus)
    }
}

impl Sample {
    /// `members` count the fleet's GPUs from 0.
    fn group(
        &mut self,
        spec: u32,
        members: Range<usize>,
        measurement: Measurement,
    ) -> &mut CellResult {
        let members = self.endpoints()[members].to_vec();
        self.results.push(CellResult {
            spec,
            from: members.first().cloned(),
            measurement: Some(measurement),
            members,
            ..CellResult::default()
        });
        self.results.last_mut().unwrap()
    }

    fn lost(&self, members: Range<usize>, reason: &str) -> LeftOut {
        LeftOut {
            members: self.endpoints()[members].to_vec(),
            status: Status::Lost.into(),
            reason: reason.into(),
        }
    }
}

#[test]
fn one_group_is_a_table_by_ascending_size_that_says_who_was_left_out() {
    let mut sample = collective(4);
    let lost = vec![
        sample.lost(4..6, "n3 is absent"),
        sample.lost(6..8, "n4 is absent"),
    ];
    let small = Measurement {
        algorithm: "Tree/LL".into(),
        ..measured(4.0)
    };
    sample.group(LARGE, 0..4, measured(40.0)).left_out = lost.clone();
    sample.group(SMALL, 0..4, small).left_out = lost;
    sample.group(LARGE, 0..2, measured(999.0)).retest = 1;
    sample.run.coverage = Some(Coverage {
        planned: 2,
        ok: 2,
        partial: 2,
        ..Coverage::default()
    });
    assert_text(
        &sample.text(),
        "
Run 7 finished after 2.5s: 2 of 2 cells measured (2 without some members)
4 nodes: n[1-4]

demo.ping: median, in GB/s; higher is better

  op=add
  Ranks: 4. Nodes: 2. Transport: ib. NICs: mlx5_[0-1].
  Members: 4 GPUs of n[1-2], with 4 left out.
  size  time (us)  algbw (GB/s)  busbw (GB/s)  check  algorithm
  4KiB      250.0         2.000         4.000  ok     Tree/LL
  1MiB      25.00         20.00         40.00  ok     Ring/Simple

Left out of groups
  2 cells: demo.ping without n[3-4]:[0-1] (lost)
    n3 is absent (and the like)
",
    );
    let headline = crate::verdict::headline(&Verdict::default(), Some(&sample.run));
    assert_eq!(headline, "no findings in what was measured");
    sample.run.simulated = true;
    assert_holds(&sample.text(), "demo.ping (SIMULATED): median");
    assert_holds(&sample.text(), "  op=add (SIMULATED)\n");
}

#[test]
fn many_groups_give_the_median_groups_row_for_each_number_of_ranks() {
    let mut sample = collective(12);
    for (first, bus) in [(0, 50.0), (4, 10.0), (8, 40.0)] {
        sample.group(LARGE, first..first + 4, measured(bus));
    }
    sample.group(
        LARGE,
        12..16,
        Measurement::failed(Failure::WrongValue, "a wrong sum"),
    );
    let over_sockets = Measurement {
        path: "socket".into(),
        fell_back: true,
        ..measured(2.0)
    };
    sample.group(LARGE, 16..24, over_sockets);
    assert_holds(
        &sample.text(),
        "
  size  ranks  nodes   ok  time (us)  algbw (GB/s)  busbw (GB/s)    min    max  check       transport           slowest group
  1MiB      4      2  3/4      25.00         20.00         40.00  10.00  50.00  WRONG in 1  ib                  4 GPUs of n[03-04]
  1MiB      8      4  1/1      500.0         1.000         2.000  2.000  2.000  ok          socket (fell back)  8 GPUs of n[09-12]

Not measured
  1 cell failed (wrong-value): demo.ping in the group of 4 GPUs of n[07-08]
",
    );
}

#[test]
fn groups_of_many_shapes_each_keep_their_largest_size() {
    let mut sample = collective(20);
    for members in [0..4, 4..10, 10..18, 18..28, 28..40] {
        sample.group(LARGE, members.clone(), measured(40.0));
        sample.group(SMALL, members, measured(4.0));
    }
    let text = sample.text();
    assert_eq!(
        ["1MiB", "4KiB"].map(|size| text.matches(size).count()),
        [5, 3],
        "{text}"
    );
    assert_holds(&text, "only their largest size");
}

#[test]
fn failures_and_warnings_are_the_groups_and_not_their_first_gpus() {
    let mut sample = collective(5);
    let hung = Measurement::missing(Status::Timeout, "it hung");
    let doubted = Measurement {
        warnings: vec!["it is noisy".into()],
        ..measured(4.0)
    };
    // Too few could take part, so nobody was measured without the others.
    sample.group(LARGE, 0..4, hung.clone()).left_out = vec![sample.lost(2..4, "n2 is absent")];
    sample.group(LARGE, 4..8, hung);
    sample.group(SMALL, 4..8, doubted);
    sample.group(SMALL, 8..10, Measurement::missing(Status::Skipped, "busy"));
    assert_holds(
        &sample.text(),
        "
Not measured
  2 cells timed out: demo.ping in 2 groups of n[1-4]
    it hung
  1 cell skipped: demo.ping on n5:0 <-> n5:1
    busy

Warnings
  1 cell: demo.ping in the group of 4 GPUs of n[3-4]
",
    );
}

#[test]
fn an_agents_text_cannot_steer_the_terminal() {
    let (mut sample, odd) = (collective(3), "a\u{1b}[2J\r[9,]");
    let measurement = Measurement {
        path: odd.into(),
        algorithm: odd.into(),
        nics: (0..1000).map(|it| format!("{odd}{}", it * it)).collect(),
        ..measured(1.0)
    };
    sample.group(LARGE, 0..4, measurement).left_out = vec![sample.lost(4..6, odd)];
    let text = sample.text();
    assert!(
        !text.contains(['\u{1b}', '\r']) && text.len() < 1000,
        "{text}"
    );
}

#[test]
fn json_has_a_groups_members_and_reads_back_its_roles() {
    let mut sample = collective(2);
    let benchmark = &mut sample.layout.benchmarks[0];
    benchmark.set_quantity(Quantity::Bandwidth);
    benchmark.parameters[0].set_role(ParameterRole::Group);
    sample.group(LARGE, 0..2, measured(40.0)).left_out = vec![sample.lost(3..4, "gone")];
    let run: Value = serde_json::from_str(&sample.print(Format::Json, Screen::PLAIN)).unwrap();
    let end = |node, gpu| json!({"node": node, "gpu": gpu});
    let expected = json!({
        "from": end("n1", 0), "to": null, "members": [end("n1", 0), end("n1", 1)],
        "left_out": [{"members": [end("n2", 1)], "status": "lost", "reason": "gone"}],
        "algorithm": "Ring/Simple", "nics": ["mlx5_0", "mlx5_1"], "fell_back": false,
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(run["results"][0].get(name), Some(value), "{name}");
    }
    let written: crate::json::Benchmark =
        serde_json::from_value(run["benchmarks"][0].clone()).unwrap();
    assert_eq!(written.scope, "group");
    let read = Benchmark::from(written);
    assert_eq!(
        (read.scope(), read.quantity(), read.parameters[0].role()),
        (Scope::Group, Quantity::Bandwidth, ParameterRole::Group)
    );
}
