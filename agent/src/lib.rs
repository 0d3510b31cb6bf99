//! Runs benchmarks on one node for a coordinator.
#![allow(dead_code)]

mod options;

use std::process::ExitCode;

pub use options::Options;

/// Hidden subcommands, by which a program starts itself again in another role.
#[derive(Debug, clap::Subcommand)]
pub enum Internal {
    #[command(name = "internal-agent", hide = true)]
    Agent(Box<Options>),
    #[command(name = "internal-worker", hide = true)]
    Worker,
    #[command(name = "internal-survey", hide = true)]
    Survey,
}

impl Internal {
    /// Call it on the main thread, before any runtime or other thread exists.
    pub fn run(self) -> ExitCode {
        main()
    }
}

/// The `agent` program.
pub fn main() -> ExitCode {
    eprintln!("error: the agent is not written yet");
    ExitCode::FAILURE
}
