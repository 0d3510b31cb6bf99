//! A run in the formats that other programs read.

mod choice;
pub mod csv_matrix;
pub mod csv_rows;
pub mod google_benchmark;
pub mod hostlist;
pub mod junit;
pub mod parts;
pub mod prometheus;
pub mod scontrol;
pub mod svg;
#[cfg(test)]
mod tests;

use fleetmark_output::RunData;
use fleetmark_proto::check_node_name;
use fleetmark_results::{Cell, Reach, words};

/// A spreadsheet's cell holds 32,767.
const MAX_FIELD_CHARACTERS: usize = 32_000;

/// The choices that only one format has.
#[derive(Clone, Copy, Default, clap::Args)]
pub struct Options {
    /// With csv-matrix, give each node one row and column, with the worst of its GPU or NIC pairs
    #[arg(long)]
    pub by_node: bool,
    /// With csv-matrix, keep only the GPUs or NICs of this rail, counted from 0 [default: all]
    #[arg(long, value_name = "N")]
    pub rail: Option<usize>,
    /// With hostlist, list the healthy nodes [default: the faulty ones]
    #[arg(long)]
    pub healthy: bool,
}

/// Whose a cell is, in the formats that go node by node.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Node(usize),
    /// Its members, which are on several nodes.
    Group(String),
}

impl Owner {
    /// None for any cell that a node answers for, as it does for a group inside it.
    fn group(data: &RunData, cell: &Cell) -> Option<Self> {
        let group = cell
            .group
            .as_ref()
            .filter(|it| it.reach() == Reach::Network)?;
        Some(Self::Group(words::excerpt(
            &data.folded(&group.members),
            200,
        )))
    }
}

/// Text for an XML element or attribute. XML cannot hold some characters even when escaped.
fn xml(text: &str) -> String {
    let text = words::clean(text).replace(['\u{fffe}', '\u{ffff}'], " ");
    quick_xml::escape::escape(text).into_owned()
}

/// Text that a spreadsheet will not take for a formula.
fn inert(text: &str) -> String {
    let text = words::clean(text);
    match text.starts_with(['=', '+', '-', '@']) {
        true => format!("'{text}"),
        false => text,
    }
}

/// To Slurm, ALL is every node.
fn is_safe_for_slurm(node: &str) -> bool {
    check_node_name(node).is_ok() && !node.eq_ignore_ascii_case("all")
}
