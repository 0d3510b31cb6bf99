//! Printing a run.

use std::io::Write;

use anyhow::ensure;
use clap::Args;
use fleetmark_output::{Screen, Trace, TraceArg, buffered, summary};
use fleetmark_program::Format;
pub use fleetmark_program::{Output, say};
use fleetmark_proto::v1::{Layout, Plan};

use super::{
    exit::Exit,
    source::{Source, is_profiled},
};
use crate::output::RunFormat;

/// So that nobody takes a brief document for a run that measured nothing.
const LEFT_OUT: &str = "The results, the retests and the profile are left out, because of --brief.";

#[derive(Args)]
pub struct BriefArg {
    /// Print only the coverage and the verdict, and leave out the measured values
    #[arg(long)]
    brief: bool,
}

/// What `run` and `submit` print
#[derive(Args)]
pub struct PrintArgs {
    /// Print the jobs that would run and an estimate of the time, and measure nothing
    #[arg(long, conflicts_with_all = ["trace", "brief"])]
    pub dry_run: bool,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    brief: BriefArg,
    #[command(flatten)]
    pub trace: TraceArg,
}

impl PrintArgs {
    /// A trace needs a profile, so the plan then asks for one.
    pub fn open(self, plan: &mut Plan) -> anyhow::Result<Printer> {
        let printer = Printer::open(self.output, self.brief, self.trace)?;
        plan.profile |= printer.needs_profile();
        Ok(printer)
    }
}

/// Where a run goes once it is to be printed.
pub struct Printer {
    output: Output,
    is_brief: bool,
    trace: Option<Trace>,
}

impl Printer {
    pub fn open(output: Output, brief: BriefArg, trace: TraceArg) -> anyhow::Result<Self> {
        let trace = trace.open()?;
        Ok(Self {
            output,
            is_brief: brief.brief,
            trace,
        })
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
            .print(|out, format| crate::output::preview(out, format, layout))?;
        Ok(Exit::Complete)
    }

    /// Prints a run with its results, and gives the status that it earns.
    pub async fn print(self, source: &mut Source, id: u32) -> anyhow::Result<Exit> {
        let mut data = match self.is_brief {
            true => source.without_cells(id).await?,
            false => source.data(id).await?,
        };
        let run = data.run.clone();
        self.check(run.id, &data.layout)?;
        let mut write = |out: &mut dyn Write, format| match format {
            Format::Text if self.is_brief => summary::write_brief(out, Screen::of_stdout(), &data),
            Format::Json if self.is_brief => {
                data.layout.notes.push(LEFT_OUT.into());
                RunFormat::Json.write(out, &data)
            }
            _ => RunFormat::from(format).write(out, &data),
        };
        self.output
            .print(|out, format| buffered(out, |out| write(out, format)))?;
        drop(data);
        // Last, so that a full disk does not cost the results.
        if let Some(trace) = self.trace {
            trace.write(source.profiles(run.id))?;
        }
        Ok(source.unless_damaged(Exit::of_run(&run)))
    }
}
