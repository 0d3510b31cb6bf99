//! `agent doctor`: whether this node has what the benchmarks need.

mod coordinator;
mod trials;

use fleetmark_kernels::checks::{Check, Status};
use fleetmark_output::Screen;
use fleetmark_program::Output;

use crate::{
    child,
    command::{self, HAS_FINDINGS, INCOMPLETE, UNREACHABLE},
    convert,
    options::SiteArgs,
    survey,
};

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
    pub(crate) async fn execute(self) -> anyhow::Result<u8> {
        let stop = command::stop_request(false)?;
        let both = async { tokio::join!(self.check_node(), self.coordinator.check()) };
        let (mut checks, coordinator) = tokio::select! {
            both = both => both,
            () = stop => return Ok(INCOMPLETE),
        };
        let exit = exit_status(&checks, &coordinator);
        checks.push(coordinator);
        let (checks, screen) = (convert::checks(&checks), Screen::of_stdout());
        (self.output)
            .print(|out, format| fleetmark_output::checks(out, format, screen, &checks))?;
        Ok(exit)
    }

    async fn check_node(&self) -> Vec<Check> {
        let site = self.site.site(Vec::new());
        let findings = match survey::take(&site, None).await {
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
        HAS_FINDINGS
    } else if coordinator.status == Status::Miss {
        UNREACHABLE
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
