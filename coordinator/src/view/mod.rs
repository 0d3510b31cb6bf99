//! What only the coordinator prints. The rest is shared with the agent.

mod preview;
mod progress;

use std::io::Write;

use anyhow::Result;
pub use fleetmark_common::view::*;
use fleetmark_proto::v1::Layout;

pub use self::progress::Progress;

/// Prints the stages, rounds and jobs that a run would have.
pub fn preview(out: &mut dyn Write, format: Format, layout: &Layout) -> Result<()> {
    buffered(out, |out| match format {
        Format::Json => preview::write_json(out, layout),
        Format::Text => Ok(preview::write_text(out, layout)?),
    })
}
