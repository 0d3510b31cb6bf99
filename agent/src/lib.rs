//! Runs benchmarks on one node for a coordinator.
//!
//! `node` starts up: it takes the `survey` and opens the `link`. From then on `agent` carries
//! messages between the link, the table of `jobs`, which decides everything, and each `worker`.
//! `bench` drives the same workers with no coordinator.

mod agent;
mod bench;
mod child;
mod command;
mod convert;
mod doctor;
mod jobs;
mod link;
#[doc(hidden)]
pub mod modelled;
mod node;
mod options;
mod pause;
#[doc(hidden)]
pub mod rank;
mod site_files;
mod survey;
mod text;
mod worker;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
pub use options::{Options, SiteArgs};

/// Joins a Fleetmark coordinator and runs benchmarks on this node for it
#[derive(Debug, Parser)]
#[command(name = "agent", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Measure this node alone, with no coordinator
    Bench(Box<bench::Bench>),
    /// Check that this node has what the benchmarks need, and say how to fix what it lacks
    Doctor(Box<doctor::Doctor>),
    /// Stop this node's benchmarks and start no more until `resume`, for use in a job's prolog
    Pause(pause::Pause),
    /// Let benchmarks run again after `pause`, for use in a job's epilog
    Resume(pause::Resume),
    #[command(flatten)]
    Manual(fleetmark_program::manual::Manual),
    #[command(flatten)]
    Internal(Internal),
}

/// The `agent` program.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    match cli.command {
        Some(Command::Bench(bench)) => command::main(bench.execute()),
        Some(Command::Manual(manual)) => manual.run(Cli::command()),
        Some(Command::Doctor(doctor)) => command::main(doctor.execute()),
        Some(Command::Pause(pause)) => pause.main(),
        Some(Command::Resume(resume)) => resume.main(),
        Some(Command::Internal(role)) => role.run(),
        None => node::main(&cli.options, node::Mode::Standing),
    }
}

/// Hidden subcommands, by which a program starts itself again in another role. Every program that
/// embeds the agent flattens them into its own.
#[derive(Debug, clap::Subcommand)]
pub enum Internal {
    /// Be an agent
    #[command(name = "internal-agent", hide = true)]
    Agent(Box<Options>),
    /// Be `agent doctor`
    #[command(name = "internal-doctor", hide = true)]
    Doctor(Box<doctor::Doctor>),
    /// Do one job for the parent agent
    #[command(name = worker::SUBCOMMAND, hide = true)]
    Worker,
    /// Look at this node for the parent agent
    #[command(name = survey::SUBCOMMAND, hide = true)]
    Survey,
}

impl Internal {
    /// Plays the role. Call it on the main thread, before any runtime or other thread exists.
    pub fn run(self) -> ExitCode {
        match self {
            Self::Doctor(doctor) => command::main(doctor.execute()),
            Self::Agent(options) => node::main(&options, node::Mode::OneRun),
            Self::Worker => child::main(worker::NAME, worker::serve),
            Self::Survey => child::main(c"fleetmark-look", survey::serve),
        }
    }
}
