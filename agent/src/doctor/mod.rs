//! `agent doctor`: whether this node has what the benchmarks need.

mod coordinator;
mod trials;

use std::process::ExitCode;

use fleetmark_common::view::{self, Output, Screen, say};
use fleetmark_kernels::checks::{Check, Status};

use crate::{
    child, convert,
    node::{self, BAD_USAGE},
    options::SiteArgs,
    survey,
};

const HAS_MISSES: u8 = 1;
const INCOMPLETE: u8 = 3;
const NO_COORDINATOR: u8 = 4;

#[derive(Debug, clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    coordinator: coordinator::Target,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    site: SiteArgs,
}

impl Doctor {
    pub(crate) fn main(self) -> ExitCode {
        let exit = node::runtime().map_err(Into::into).and_then(|runtime| {
            let exit = runtime.block_on(self.execute());
            // A name lookup or a read of the access file may be stuck.
            runtime.shutdown_background();
            exit
        });
        exit.unwrap_or_else(|error| {
            say(&format!("error: {error:#}"));
            BAD_USAGE.into()
        })
    }

    async fn execute(self) -> anyhow::Result<ExitCode> {
        let stop = node::stop_request(false)?;
        let both = async { tokio::join!(self.check_node(), self.coordinator.check()) };
        let (mut checks, coordinator) = tokio::select! {
            both = both => both,
            () = stop => return Ok(INCOMPLETE.into()),
        };
        let exit = exit_status(&checks, &coordinator);
        checks.push(coordinator);
        let (checks, screen) = (convert::checks(&checks), Screen::of_stdout());
        (self.output).print(|out, format| view::checks(out, format, screen, &checks))?;
        Ok(exit.into())
    }

    async fn check_node(&self) -> Vec<Check> {
        let site = self.site.site(Vec::new());
        let findings = match survey::take(&site).await {
            Ok(findings) => findings,
            Err(error) => {
                let check = Check::new("survey", Status::Miss, error.to_string());
                return vec![check.with_fix("see `dmesg` for a stuck device or file system")];
            }
        };
        let command = || child::this_program(survey::SUBCOMMAND);
        let tried = trials::run(command, &site, &findings, trials::DEADLINES).await;
        let mut checks = findings.checks();
        // Each goes after what it puts to the test.
        for (trial, after) in tried.into_iter().zip(["driver", "compiler"]) {
            let place = checks.iter().position(|check| check.name == after);
            checks.insert(place.map_or(checks.len(), |place| place + 1), trial);
        }
        checks
    }
}

fn exit_status(node: &[Check], coordinator: &Check) -> u8 {
    let any = |status| node.iter().any(|check| check.status == status);
    if any(Status::Miss) {
        HAS_MISSES
    } else if coordinator.status == Status::Miss {
        NO_COORDINATOR
    } else if any(Status::Unchecked) {
        INCOMPLETE
    } else {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::{Status::*, *};

    #[test]
    fn the_nodes_own_misses_decide_the_exit_status_first_and_warnings_never() {
        let check = |status| Check::new("any", status, "");
        for (node, coordinator, exit) in [
            ([Warning, NotApplicable], Warning, 0),
            ([Unchecked, Miss], Miss, 1),
            ([Unchecked, Ok], Ok, 3),
            ([Unchecked, Ok], Miss, 4),
        ] {
            assert_eq!(exit_status(&node.map(check), &check(coordinator)), exit);
        }
    }
}
