use serde_json::{Value, json};

use super::*;

#[test]
fn agents_that_lack_the_same_thing_are_named_together() {
    let agent = |name: &str, state: AgentState| Agent {
        name: name.into(),
        state: state.into(),
        inventory: Some(Inventory {
            cpus: 8,
            ..Inventory::default()
        }),
        unavailable: [("demo.ping".into(), "no driver".into())].into(),
        ..Agent::default()
    };
    let agents = [agent("n1", AgentState::Idle), agent("n2", AgentState::Busy)];
    assert_text(
        &printed(|out| crate::agents(out, Format::Text, &agents)),
        "
name  state  CPUs  GPUs
n1    idle      8  none
n2    busy      8  none

demo.ping cannot run on n[1-2]
  no driver
",
    );
    let document = printed(|out| crate::agents(out, Format::Json, &agents));
    let document: Value = serde_json::from_str(&document).unwrap();
    assert_eq!(document["format_version"], 1);
    assert_eq!(document["agents"][1]["name"], "n2");
    assert_eq!(document["agents"][1]["state"], "busy");
}

#[test]
fn benchmarks_show_their_parameters_as_they_are_typed() {
    let benchmarks = [benchmark(Scope::Pair, true)];
    assert_text(
        &printed(|out| crate::benchmarks(out, Format::Text, &benchmarks)),
        "
demo.ping (pair, on GPUs)
  There and back.
  Value: median, in us; lower is better
  --param op=add,swap
      The operation.
      Choices: set, add, swap
  --param size=4KiB
      A message's size.
      From 1 to 1GiB

Each --param is shown with its default.
",
    );
}

#[test]
fn runs_take_a_line_each() {
    let sample = Sample::new(2, 0, Scope::Pair, &["add"]).measure(|_, _, _| ok(1.0));
    assert_text(
        &printed(|out| crate::runs(out, Format::Text, &[sample.run])),
        "
run  state     submitted             took  coverage
  7  finished  2023-11-14T22:13:20Z  2.5s  2 of 2 cells measured
",
    );
    let none: Value =
        serde_json::from_str(&printed(|out| crate::runs(out, Format::Json, &[]))).unwrap();
    assert_eq!(none, json!({"format_version": 1, "runs": []}));
}
