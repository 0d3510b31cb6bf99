//! `agent bench`: this node alone, with no coordinator.

mod job;
mod run;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::ensure;
use fleetmark_kernels::job::Site;
use fleetmark_output::{FleetProfile, RunData, Screen, Trace, TraceArg};
use fleetmark_plan::written;
use fleetmark_program::{Output, say};
use fleetmark_proto::v1::{Layout, Node, Plan, RunState, Selection, Sweep};
use fleetmark_results::words;

use self::run::{LocalRun, Record};
use crate::{
    command::{self, HAS_FINDINGS, INCOMPLETE},
    convert,
    options::{SiteArgs, default_name},
    survey,
    worker::Processes,
};

#[derive(Debug, clap::Args)]
pub struct Bench {
    /// A benchmark, or a family such as memory
    #[arg(value_name = "NAME", required = true, value_delimiter = ',')]
    names: Vec<String>,
    /// Set a parameter (repeatable). BENCHMARK.KEY sets it for one benchmark, and @FILE
    /// reads the value from a file
    #[arg(long = "param", value_name = "KEY=V[,V...]", value_parser = written::sweep)]
    params: Vec<Sweep>,
    /// Measure only this GPU, and the pairs that it is in [default: every GPU]
    #[arg(long, value_name = "N")]
    gpu: Option<u32>,
    /// The time limit for one job, such as 90s
    #[arg(long, value_name = "DURATION", value_parser = written::duration)]
    timeout: Option<Duration>,
    /// Trace the kernels that the benchmarks launch
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    trace: TraceArg,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    site: SiteArgs,
}

impl Bench {
    pub async fn execute(self) -> anyhow::Result<u8> {
        let plan = Plan {
            benchmarks: self.names.into_iter().map(Selection::of).collect(),
            params: self.params,
            timeout_ms: self.timeout.unwrap_or_default().as_millis().try_into()?,
            ..Plan::default()
        };
        let site = self.site.site(vec!["lo".into()]);
        let mut layout = lay_out(&plan, &site)?;
        let trace = self.trace.open()?;
        let profile = self.profile || trace.is_some();
        layout.plan = Some(Plan { profile, ..plan });

        let stop = command::stop_request(false)?;
        tokio::pin!(stop);
        let findings = tokio::select! {
            findings = survey::take(&site, None) => findings?,
            () = &mut stop => return Ok(INCOMPLETE),
        };
        let gpus = findings.inventory.gpus.clone();
        if let Some(gpu) = self.gpu {
            let has = words::counted(gpus.len() as u64, "GPU");
            ensure!(
                (gpu as usize) < gpus.len(),
                "there is no GPU {gpu}: this node has {has}, numbered from 0"
            );
        }
        layout.nodes.push(Node {
            name: default_name(),
            inventory: Some(convert::inventory(&findings.inventory)),
            ..Node::default()
        });
        let run = LocalRun {
            layout: &layout,
            unavailable: &findings.unavailable,
            only_gpu: self.gpu,
            workers: &Processes::new(site, gpus),
        };
        let record = run.measure(stop).await;
        print(self.output, &layout, record, profile, trace)
    }
}

/// All of a layout that does not depend on the node.
fn lay_out(plan: &Plan, site: &Site) -> anyhow::Result<Layout> {
    (site.bad_benchmarks.iter()).for_each(|it| say(&format!("Left out {it}")));
    let benchmarks = convert::catalogue(site);
    let specs = fleetmark_plan::expand(plan, &benchmarks)?;
    Ok(Layout {
        stages: fleetmark_plan::stages(&specs, &benchmarks)?,
        benchmarks,
        specs,
        ..Layout::default()
    })
}

fn print(
    output: Output,
    layout: &Layout,
    Record {
        run,
        results,
        profiles,
        events,
    }: Record,
    is_profiled: bool,
    trace: Option<Trace>,
) -> anyhow::Result<u8> {
    let jobs = || profiles.iter().cloned().map(Ok);
    let profile = is_profiled
        .then(|| FleetProfile::merge(jobs()))
        .transpose()?;
    let mut data = RunData::new(run.clone(), layout.clone(), results);
    data.profile = profile;
    let has_fault = events.iter().any(|(_, event)| !event.remedy.is_empty());
    data.layout.notes.extend(events.iter().map(|(end, event)| {
        format!("{end} reported {}. {}", words::event(event), event.remedy)
            .trim_end()
            .to_owned()
    }));
    output.print(|out, format| fleetmark_output::run(out, format, Screen::of_stdout(), &data))?;
    if let Some(trace) = trace {
        trace.write(jobs())?;
    }
    let cells = run.coverage.unwrap_or_default();
    Ok(
        match run.state() == RunState::Finished && cells.ok == cells.planned {
            _ if has_fault => HAS_FINDINGS,
            true => 0,
            false => INCOMPLETE,
        },
    )
}
