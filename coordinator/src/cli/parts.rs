//! `coordinator status`, `history`, `ack` and `forget`.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use fleetmark_output::standing;
use fleetmark_plan::{covers, spelling::quoted};
use fleetmark_program::unix_ms;
use fleetmark_proto::v1::{AcknowledgeRequest, HistoryRequest, PartState};

use super::{
    exit::Exit,
    output::{Output, say},
    request::Nodes,
    source::Location,
};
use crate::{
    analysis::history,
    storage::{DAMAGED, Writer},
};

pub const STALE_AFTER: &str = "2d";
const EXIT_STATUS: &str = "\
Exit status:
  0  no part is at fault, or all are acknowledged
  1  a part is at fault, and is not acknowledged
  2  the command or its input is wrong
  3  nothing has been measured, or the history is damaged
  4  the coordinator cannot be reached, or refused access";

#[derive(Args)]
struct Common {
    /// Use the history of simulated runs [default: only if there are no real runs]
    #[arg(long)]
    simulated: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    at: Location,
}

pub fn period(text: &str) -> Result<Duration> {
    let period = humantime::parse_duration(text).ok();
    let allowed = Duration::from_millis(1)..=Duration::from_hours(24 * 3660);
    period
        .filter(|it| allowed.contains(it))
        .ok_or_else(|| anyhow!("write a number and a unit, such as 6h, 3d or 2weeks"))
}

fn unless_damaged(records: u64) -> Exit {
    if records == 0 {
        return Exit::Complete;
    }
    let records = fleetmark_results::words::counted(records, "record");
    say(&format!(
        "Warning: {DAMAGED}this leaves out {records} of the history. Measure the fleet again."
    ));
    Exit::Incomplete
}

#[derive(Args)]
#[command(after_help = EXIT_STATUS)]
pub struct Status {
    /// List the nodes that have not been measured for this long
    #[arg(long, value_name = "DURATION", default_value = STALE_AFTER, value_parser = period)]
    stale_after: Duration,
    #[command(flatten)]
    common: Common,
}

impl Status {
    pub async fn execute(self) -> Result<Exit> {
        let Common {
            simulated,
            output,
            at,
        } = self.common;
        let status = at.locate()?.with_history().await?.status(simulated).await?;
        output.print(|out, format| standing::status(out, format, &status, self.stale_after))?;
        let whole = unless_damaged(status.damaged);
        let is_open = |state| matches!(state, PartState::New | PartState::Known);
        Ok(if status.parts.iter().any(|it| is_open(it.state())) {
            Exit::Findings
        } else if status.parts.is_empty() && status.nodes.iter().all(|it| it.measured_ms == 0) {
            Exit::Incomplete
        } else {
            whole
        })
    }
}

#[derive(Args)]
pub struct History {
    /// The node, GPU or NIC to show, such as n07, n07:3 or n07/mlx5_0:1
    part: String,
    /// Show only this benchmark, or a family such as tcp; repeatable [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    bench: Vec<String>,
    /// How many of the latest runs to show
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    last: u32,
    #[command(flatten)]
    common: Common,
}

impl History {
    pub async fn execute(self) -> Result<Exit> {
        let Common {
            simulated,
            output,
            at,
        } = self.common;
        let request = HistoryRequest {
            part: self.part,
            simulated,
            runs: self.last,
        };
        let mut history = at.locate()?.with_history().await?.history(&request).await?;
        for name in &self.bench {
            ensure!(
                history.series.iter().any(|it| covers(name, &it.benchmark)),
                "none of those runs measured this part with {}: leave out --bench to see what they measured",
                quoted(name)
            );
        }
        (history.series).retain(|it| {
            self.bench.is_empty() || self.bench.iter().any(|name| covers(name, &it.benchmark))
        });
        output.print(|out, format| standing::history(out, format, &history))?;
        Ok(unless_damaged(history.damaged))
    }
}

#[derive(Args)]
pub struct Ack {
    /// The part, as `status` names it. A node's name covers all its parts, and `fleet` covers a decline of the whole fleet
    part: String,
    /// How long the acknowledgement lasts, such as 3d
    #[arg(long = "for", value_name = "DURATION", value_parser = period, required_unless_present = "as_normal")]
    duration: Option<Duration>,
    /// The reason to show beside the part, such as a ticket's number
    #[arg(long, value_name = "TEXT", required_unless_present = "as_normal")]
    reason: Option<String>,
    /// Accept the present values of a part that has declined as its new normal
    #[arg(long, conflicts_with_all = ["duration", "reason"])]
    as_normal: bool,
    #[command(flatten)]
    common: Common,
}

impl Ack {
    pub async fn execute(self) -> Result<()> {
        let Common {
            simulated,
            output,
            at,
        } = self.common;
        let request = AcknowledgeRequest {
            part: self.part,
            simulated,
            duration_ms: self.duration.unwrap_or_default().as_millis() as u64,
            reason: self.reason.unwrap_or_default(),
            as_normal: self.as_normal,
        };
        history::check(&request).map_err(anyhow::Error::msg)?;
        let stored = |writer: &mut Writer| {
            history::catch_up(writer)?;
            writer.change_history(|store| history::acknowledge(store, &request, unix_ms()))
        };
        let changed = at
            .locate()?
            .change(stored, async |client| client.acknowledge(&request).await)
            .await?;
        output.print(|out, format| standing::parts(out, format, &changed))
    }
}

#[derive(Args)]
pub struct Forget {
    /// The retired nodes, such as n07 or 'n[07-09]'
    #[arg(value_name = "NODE")]
    nodes: Nodes,
    #[command(flatten)]
    at: Location,
}

impl Forget {
    pub async fn execute(self) -> Result<()> {
        let place = self.at.locate()?;
        for node in &self.nodes.0 {
            let stored = |writer: &mut Writer| {
                history::catch_up(writer)?;
                writer.change_history(|store| history::forget(store, node, unix_ms()))
            };
            place
                .change(stored, async |client| client.forget(node).await)
                .await?;
            say(&format!("Forgot {node}."));
        }
        say(
            "If `serve` was started with --expect, remove these nodes from that list before it starts again.",
        );
        Ok(())
    }
}
