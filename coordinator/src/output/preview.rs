//! What a run would do: its stages, rounds and jobs.

use std::io::{self, Write};

use bytesize::ByteSize;
use fleetmark_output::{
    Screen,
    json::{self, Envelope},
    summary,
};
use fleetmark_proto::v1::{Layout, Spec, Stage};
use fleetmark_results::{
    specs,
    words::{self, clean, counted},
};
use serde::{Serialize, Serializer};

use crate::scheduling::{estimate::Estimate, rounds::Schedule};

const SHOWN_SPECS: usize = 8;
const SHOWN_ROUNDS: u32 = 8;
const SHOWN_JOBS: usize = 4;

pub fn write_text(out: &mut dyn Write, layout: &Layout) -> io::Result<()> {
    let names = layout.nodes.iter().map(|node| node.name.as_str());
    let nodes = counted(layout.nodes.len() as u64, "node");
    let stages = counted(layout.stages.len() as u64, "stage");
    let mark = match layout.is_simulated() {
        true => format!(" ({})", words::SIMULATED),
        false => String::new(),
    };
    writeln!(
        out,
        "Would run {stages} on {nodes}{mark}: {}",
        words::nodes(names)
    )?;
    summary::write_notes(out, Screen::PLAIN, layout)?;
    if layout.earlier.is_some() {
        writeln!(
            out,
            "The jobs and the estimate below are those of the whole plan."
        )?;
    }
    for (index, stage) in layout.stages.iter().enumerate() {
        let schedule = schedule(layout, stage);
        let jobs = counted(schedule.jobs(), "job");
        let rounds = counted(schedule.rounds().into(), "round");
        writeln!(out, "\nStage {}: {jobs} in {rounds}", index + 1)?;
        for spec in specs_of(layout, stage).take(SHOWN_SPECS) {
            let benchmark = specs::describe(layout, &spec.benchmark);
            let params = specs::label(&benchmark, spec);
            writeln!(out, "  {}", clean(&format!("{} {params}", spec.benchmark)))?;
        }
        write_rest(out, stage.specs.len(), SHOWN_SPECS, "more parameter set")?;
        for round in 0..schedule.rounds().min(SHOWN_ROUNDS) {
            let mut jobs = schedule.round(round);
            let shown = jobs.by_ref().take(SHOWN_JOBS);
            let shown = shown.map(|members| words::members(&members));
            let mut shown: Vec<_> = shown.collect();
            match jobs.count() as u64 {
                0 => {}
                rest => shown.push(format!("and {}", counted(rest, "more job"))),
            }
            writeln!(out, "  round {}: {}", round + 1, shown.join(", "))?;
        }
        let rounds = schedule.rounds() as usize;
        write_rest(out, rounds, SHOWN_ROUNDS as usize, "more round")?;
    }
    let estimate @ Estimate { time, cells, bytes } = Estimate::of(layout);
    writeln!(
        out,
        "\nEstimate, for healthy hardware and default sizes: {} in about {}, and up to {} on disk.",
        counted(cells, "cell"),
        words::duration(time),
        ByteSize(bytes)
    )?;
    estimate.with_scan(layout).map_or(Ok(()), |time| {
        let time = words::duration(time);
        writeln!(out, "With --scan, the same cells would take about {time}.")
    })
}

/// A scan's jobs are its worlds.
fn schedule(layout: &Layout, stage: &Stage) -> Schedule {
    Schedule::of_scan(layout, stage).unwrap_or_else(|| Schedule::new(layout, stage))
}

fn write_rest(out: &mut dyn Write, all: usize, shown: usize, noun: &str) -> io::Result<()> {
    match all.saturating_sub(shown) as u64 {
        0 => Ok(()),
        rest => writeln!(out, "  and {} (--format json has all)", counted(rest, noun)),
    }
}

fn specs_of<'a>(layout: &'a Layout, stage: &'a Stage) -> impl Iterator<Item = &'a Spec> {
    let indexes = stage.specs.iter();
    indexes.filter_map(|&index| layout.specs.get(index as usize))
}

#[derive(Serialize)]
struct StageJson<Rounds> {
    specs: Vec<json::Spec>,
    jobs: u64,
    rounds: Rounds,
}

/// Each round is a list of jobs, and each job a list of its endpoints.
struct Rounds<'a>(&'a Layout, &'a Stage);

impl Serialize for Rounds<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let schedule = schedule(self.0, self.1);
        let jobs = |round| -> Vec<Vec<json::Endpoint>> {
            let ends = |members: Vec<_>| members.into_iter().map(From::from).collect();
            schedule.round(round).map(ends).collect()
        };
        serializer.collect_seq((0..schedule.rounds()).map(jobs))
    }
}

pub fn write_json(out: &mut dyn Write, layout: &Layout) -> anyhow::Result<()> {
    let spec = |spec: &Spec| json::Spec::new(&specs::describe(layout, &spec.benchmark), spec);
    let stages = layout.stages.iter().map(|stage| StageJson {
        specs: specs_of(layout, stage).map(spec).collect(),
        jobs: schedule(layout, stage).jobs(),
        rounds: Rounds(layout, stage),
    });
    let Estimate { time, cells, bytes } = Estimate::of(layout);
    let estimate =
        serde_json::json!({"cells": cells, "seconds": time.as_secs_f64(), "bytes": bytes});
    Envelope::open(out)?
        .field("simulated", &layout.is_simulated())?
        .field("notes", &layout.notes)?
        .field("estimate", &estimate)?
        .list("nodes", layout.nodes.iter().map(json::Node::from).map(Ok))?
        .list("stages", stages.map(Ok))?
        .close()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::{
        scheduling::layout,
        testing::{catalogue, fleet, plan_of},
    };

    #[test]
    fn a_long_preview_is_cut_short_in_text_and_whole_in_json() {
        let layout = layout::build(plan_of("net.pair"), fleet(20, 0), catalogue(1)).unwrap();
        let (mut text, mut document) = (Vec::new(), Vec::new());
        write_text(&mut text, &layout).unwrap();
        let text = String::from_utf8(text).unwrap();
        for part in [
            "Stage 1: 190 jobs in 19 rounds\n  net.pair op=0\n",
            "and 6 more jobs\n  and 11 more rounds (--format json has all)\n",
            "380 cells in about",
        ] {
            assert!(text.contains(part), "{text}");
        }
        write_json(&mut document, &layout).unwrap();
        let document: Value = serde_json::from_slice(&document).unwrap();
        assert_eq!(document["estimate"]["bytes"], 38_000);
        let rounds = document["stages"][0]["rounds"].as_array().unwrap();
        let jobs = rounds.iter().map(|round| round.as_array().unwrap().len());
        assert_eq!(jobs.collect::<Vec<_>>(), [10; 19]);
    }
}
