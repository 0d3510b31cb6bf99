//! The `coordinator` program's command line.

mod benchmarks;
mod client;
mod compare;
mod dashboard;
mod delete;
pub(crate) mod diagnose;
mod exit;
mod export;
mod exported;
mod follow;
mod interrupt;
#[cfg(target_os = "linux")]
mod launch;
mod output;
mod parts;
mod pending;
mod report;
pub(crate) mod request;
#[cfg(target_os = "linux")]
mod run;
mod run_name;
mod serve;
mod source;
mod submit;
mod wait;

use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use fleetmark_output::TraceArg;
use fleetmark_program::log;
use tracing::Level;

use self::{
    client::{Client, Remote},
    exit::Exit,
    output::{BriefArg, Output, Printer},
    run_name::RunName,
    source::{Location, Source},
};

const EXIT_STATUS: &str = "\
Exit status:
  0  everything was measured, and there are no findings
  1  the run has findings
  2  the command or its input is wrong
  3  something that was asked for could not be measured
  4  the coordinator cannot be reached, or refused access";

/// Measures every node, GPU and link of a cluster.
///
/// To try it on this machine: coordinator run --agents 4
#[derive(Parser)]
#[command(name = "coordinator", version, after_help = EXIT_STATUS, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    program: Program,
}

#[derive(Subcommand)]
enum Program {
    #[command(flatten)]
    Coordinator(Box<Command>),
    #[command(flatten)]
    Manual(fleetmark_program::manual::Manual),
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    Agent(fleetmark_agent::Internal),
}

#[derive(Subcommand)]
enum Command {
    /// Measure this machine or an allocation, with a coordinator and agents that it starts itself
    #[cfg(target_os = "linux")]
    Run(run::Run),
    /// Start a coordinator that stays running, for agents to join
    Serve(serve::Serve),
    /// Measure the agents of a running coordinator, and print the results
    Submit(submit::Submit),
    /// List a coordinator's agents
    Agents(Query<Remote>),
    /// List the benchmarks and their parameters, with or without a coordinator
    Benchmarks(benchmarks::Benchmarks),
    /// List the runs
    Runs(Query<Location>),
    /// Wait for a run to end, and print its results
    Watch(ResultsQuery<Remote>),
    /// Stop a run, keeping what it has measured
    Cancel(RunQuery<Remote>),
    /// Print a run's results and its verdict
    Show(ResultsQuery<Location>),
    /// Write a run as one HTML page that works offline
    Report(report::Report),
    /// Find the parts at fault in another tool's measurements of pairs
    Diagnose(diagnose::Diagnose),
    /// Write a run as JSON, CSV, a list of faulty parts or nodes, or another format
    Export(export::Export),
    /// Say what is faster, slower or the same between two runs
    Compare(compare::Compare),
    /// List the parts that are at fault now, and since when
    Status(parts::Status),
    /// Show a part's values over time, beside the fleet's
    History(parts::History),
    /// Acknowledge a faulty part, so that it raises no alarm for a time
    Ack(parts::Ack),
    /// Stop expecting a node that has been retired
    Forget(parts::Forget),
    /// Serve a live page of the fleet on this machine, and metrics for Prometheus
    Dashboard(dashboard::Dashboard),
    /// Delete runs that have ended, and free their space
    Delete(delete::Delete),
    /// Be a simulated fleet's agents, for benchmarks of the coordinator
    #[cfg(target_os = "linux")]
    #[command(name = "internal-fleet", hide = true)]
    Fleet(launch::StandaloneFleet),
}

#[derive(Args)]
struct Query<At: Args> {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    at: At,
}

#[derive(Args)]
struct RunQuery<At: Args> {
    /// The run's number or label [default: the latest]
    run: Option<RunName>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    at: At,
}

#[derive(Args)]
struct ResultsQuery<At: Args> {
    #[command(flatten)]
    brief: BriefArg,
    #[command(flatten)]
    trace: TraceArg,
    #[command(flatten)]
    query: RunQuery<At>,
}

/// Runs the `coordinator` program.
pub fn main() -> ExitCode {
    let command = match Cli::parse().program {
        Program::Coordinator(command) => *command,
        Program::Manual(manual) => return manual.run(Cli::command()),
        #[cfg(target_os = "linux")]
        Program::Agent(internal) => return internal.run(),
    };
    log::start(match command {
        Command::Serve(_) => Level::INFO,
        _ => Level::ERROR,
    });
    let exit = match command {
        #[cfg(target_os = "linux")]
        Command::Run(mut run) if run.agents.mpi => {
            launch::mpi::main(&run.agents.site.clone(), |rank| {
                run.agents.rank = Some(rank);
                status(in_runtime(Command::Run(run)))
            })
        }
        _ => in_runtime(command),
    };
    ExitCode::from(status(exit) as u8)
}

/// Says what went wrong, if anything did.
fn status(exit: anyhow::Result<Exit>) -> Exit {
    exit.unwrap_or_else(|error| {
        log::fatal(&error);
        Exit::of_error(&error)
    })
}

fn in_runtime(command: Command) -> anyhow::Result<Exit> {
    let runtime = tokio::runtime::Runtime::new()?;
    let exit = runtime.block_on(execute(command));
    // A name look-up that is stuck in a blocking thread must not keep the program alive.
    runtime.shutdown_background();
    exit
}

async fn execute(command: Command) -> anyhow::Result<Exit> {
    match command {
        #[cfg(target_os = "linux")]
        Command::Run(run) => return run.execute().await,
        Command::Submit(submit) => return submit.execute().await,
        Command::Watch(ResultsQuery {
            brief,
            trace,
            query,
        }) => {
            let printer = Printer::open(query.output, brief, trace)?;
            let mut client = Client::connect(query.at).await?;
            let id = RunName::find(query.run.as_ref(), async || client.runs().await).await?;
            let run = client.run(id).await?;
            if printer.needs_profile() {
                printer.check(run.id, &client.layout(run.id).await?)?;
            }
            return follow::and_print(client, run.id, interrupt::Interrupt::catch()?, printer)
                .await;
        }
        Command::Show(ResultsQuery {
            brief,
            trace,
            query,
        }) => {
            let printer = Printer::open(query.output, brief, trace)?;
            let mut source = Source::open(query.at).await?;
            let id = source.find(query.run.as_ref()).await?;
            return printer.print(&mut source, id).await;
        }
        Command::Report(report) => return report.execute().await,
        Command::Diagnose(diagnose) => return diagnose.execute(),
        Command::Compare(compare) => return compare.execute().await,
        Command::Export(export) => return export.execute().await,
        Command::Status(status) => return status.execute().await,
        Command::History(history) => return history.execute().await,
        Command::Ack(ack) => ack.execute().await?,
        Command::Forget(forget) => forget.execute().await?,
        Command::Dashboard(dashboard) => dashboard.execute().await?,
        Command::Delete(delete) => delete.execute().await?,
        #[cfg(target_os = "linux")]
        Command::Fleet(fleet) => fleet.execute().await?,
        Command::Serve(serve) => serve.execute().await?,
        Command::Agents(Query { output, at }) => {
            let agents = Client::connect(at).await?.agents().await?;
            output.print(|out, format| fleetmark_output::agents(out, format, &agents))?;
        }
        Command::Benchmarks(benchmarks) => benchmarks.execute().await?,
        Command::Runs(Query { output, at }) => {
            let runs = Source::open(at).await?.runs().await?;
            output.print(|out, format| fleetmark_output::runs(out, format, &runs))?;
        }
        Command::Cancel(RunQuery { run, output, at }) => {
            let mut client = Client::connect(at).await?;
            let id = RunName::find(run.as_ref(), async || client.runs().await).await?;
            let run = follow::cancel(&mut client, id).await?;
            output.print(|out, format| fleetmark_output::run_status(out, format, &run))?;
            if !run.state().has_ended() {
                let target = format!("{}{}", run.id, client.remote().flags());
                output::say(&format!(
                    "The run is stopping. To wait for its end: coordinator watch {target}"
                ));
            }
        }
    }
    Ok(Exit::Complete)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_do_not_clash() {
        Cli::command().debug_assert();
    }

    #[test]
    fn bad_usage_is_status_two() {
        for line in [
            "submit --serial --lockstep",
            "submit --timeout 0s",
            "submit --deadline 30",
            "submit --param op",
            "submit --nodes n[5-2]",
            "submit --dry-run --detach",
            "submit --dry-run --brief",
            "serve --lost-after never",
            "show 0",
            "runs --format xml",
        ] {
            let words = std::iter::once("coordinator").chain(line.split(' '));
            let refused = Cli::try_parse_from(words).err();
            assert_eq!(refused.map(|error| error.exit_code()), Some(2), "{line}");
        }
    }
}
