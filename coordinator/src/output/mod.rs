//! What only the coordinator prints. The rest is shared with the agent.

#[cfg(all(test, target_os = "linux"))]
mod agreement;
mod comparison;
mod destination;
mod export;
mod fleet_metrics;
mod format;
mod metrics;
mod preview;
mod progress;
mod report;

use std::io::Write;

use anyhow::Result;
use fleetmark_output::buffered;
use fleetmark_program::Format;
use fleetmark_proto::v1::Layout;

pub use self::{
    destination::Destination,
    export::{Options as ExportOptions, hostlist::NoHealthyNode},
    fleet_metrics::fleet_metrics,
    format::RunFormat,
    progress::Progress,
    report::dashboard_page,
};

/// Prints the stages, rounds and jobs that a run would have.
pub fn preview(out: &mut dyn Write, format: Format, layout: &Layout) -> Result<()> {
    buffered(out, |out| match format {
        Format::Json => preview::write_json(out, layout),
        Format::Text => Ok(preview::write_text(out, layout)?),
    })
}
