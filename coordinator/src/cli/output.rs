//! Printing a run.

use anyhow::ensure;
use clap::Args;
use fleetmark_proto::v1::Layout;

use super::{exit::Exit, source::Source};
use crate::view::{self, Screen, Trace, TraceArg};
pub use crate::view::{Output, say};

/// What `run` and `submit` print
#[derive(Args)]
pub struct PrintArgs {
    /// Print the jobs and rounds, and run nothing
    #[arg(long, conflicts_with = "trace")]
    pub dry_run: bool,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub trace: TraceArg,
}

/// Where a run goes once it is to be printed.
pub struct Printer {
    output: Output,
    trace: Option<Trace>,
}

impl Printer {
    pub fn open(output: Output, trace: TraceArg) -> anyhow::Result<Self> {
        let trace = trace.open()?;
        Ok(Self { output, trace })
    }

    pub fn needs_profile(&self) -> bool {
        self.trace.is_some()
    }

    /// Refuses a run that has nothing for the trace.
    pub fn check(&self, id: u32, layout: &Layout) -> anyhow::Result<()> {
        ensure!(
            is_profiled(layout) || !self.needs_profile(),
            "run {id} has no trace, since it was not submitted with --profile"
        );
        Ok(())
    }

    /// Prints what a run would do.
    pub fn preview(self, layout: &Layout) -> anyhow::Result<Exit> {
        self.output
            .print(|out, format| view::preview(out, format, layout))?;
        Ok(Exit::Complete)
    }

    /// Prints a run with its results, and gives the status that it earns.
    pub async fn print(self, source: &mut Source, id: u32) -> anyhow::Result<Exit> {
        let run = source.run(id).await?;
        let layout = source.layout(run.id).await?;
        self.check(run.id, &layout)?;
        let digest = source.digest(&run, &layout).await?;
        let screen = Screen::of_stdout();
        self.output.print(|out, format| {
            let results = &mut source.results(run.id);
            view::run(out, format, screen, &run, &layout, results, &digest)
        })?;
        // Last, so that a full disk does not cost the results.
        if let Some(trace) = self.trace {
            trace.write(source.profiles(run.id))?;
        }
        Ok(Exit::of_run(&run))
    }
}

pub fn is_profiled(layout: &Layout) -> bool {
    layout.plan.as_ref().is_some_and(|plan| plan.profile)
}
