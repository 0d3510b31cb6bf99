//! The JSON documents: plain structs that mirror the contract, and a writer that streams them.

mod catalogue;
mod checks;
mod findings;
mod fleet;
mod read;
mod results;
#[cfg(test)]
pub(super) mod schema;
mod sign_off;

use std::io::{self, Write};

use anyhow::Result;
use fleetmark_proto::v1;
use fleetmark_results::{peak::Peaks, words::word};
use serde::Serialize;

pub use self::{
    catalogue::{Benchmark, Spec},
    checks::{Check, Problem},
    findings::Finding,
    fleet::{Agent, Node},
    read::{text, wire_name},
    results::{Cell, Endpoint, Events, LeftOut, Run, Stats},
};
use super::{FleetProfile, RunData};

/// Changes only if a field is removed or changes its meaning.
pub const FORMAT_VERSION: u32 = 1;

/// The outer object of every document. A list has an item on each line, and is never held whole.
pub struct Envelope<'a>(&'a mut dyn Write);

impl<'a> Envelope<'a> {
    pub fn open(out: &'a mut dyn Write) -> Result<Self> {
        write!(out, "{{\n  \"format_version\": {FORMAT_VERSION}")?;
        Ok(Self(out))
    }

    pub fn field(mut self, name: &'static str, value: &impl Serialize) -> Result<Self> {
        write!(self.0, ",\n  \"{name}\": ")?;
        self.value(value)?;
        Ok(self)
    }

    /// An error leaves the document open, so that no reader takes a part for the whole.
    pub fn list(
        mut self,
        name: &'static str,
        items: impl Iterator<Item = Result<impl Serialize>>,
    ) -> Result<Self> {
        write!(self.0, ",\n  \"{name}\": [")?;
        let (mut separator, mut closing) = ("\n    ", "]");
        for item in items {
            self.0.write_all(separator.as_bytes())?;
            self.value(&item?)?;
            (separator, closing) = (",\n    ", "\n  ]");
        }
        self.0.write_all(closing.as_bytes())?;
        Ok(self)
    }

    pub fn close(self) -> Result<()> {
        Ok(writeln!(self.0, "\n}}")?)
    }

    /// Fails with an I/O error, so that a caller can recognise a closed pipe.
    fn value(&mut self, value: &impl Serialize) -> io::Result<()> {
        Ok(serde_json::to_writer(&mut self.0, value)?)
    }
}

pub fn write_run(out: &mut dyn Write, data: &RunData) -> Result<()> {
    let layout = &data.layout;
    let specs = data.specs.iter().zip(&layout.specs);
    let specs = specs.map(|(it, spec)| (Spec::new(&it.benchmark, spec), &*it.benchmark.unit));
    let known: Vec<_> = specs.collect();
    let unknown = Spec {
        benchmark: "unknown".into(),
        ..Spec::default()
    };
    let peaks = Peaks::new(layout);
    let share = |result: &v1::CellResult| {
        let has_peak = peaks.applies_to(result.spec as usize);
        let cell = has_peak.then(|| data.site.cell(result.clone()))?.ok()?;
        peaks.share(&data.site, &cell)
    };
    let cell = |result: v1::CellResult| match known.get(result.spec as usize) {
        Some((spec, unit)) => Cell {
            peak: share(&result).map(Into::into),
            ..Cell::new(spec, unit, result)
        },
        None => Cell::new(&unknown, "", result),
    };
    let benchmarks = layout.benchmarks.iter().map(Benchmark::from);
    let events = data.verdict.iter().flat_map(|verdict| &verdict.events);
    let mut results = data.rows().peekable();
    let is_planned =
        |result: &Result<v1::CellResult>| !matches!(result, Ok(cell) if cell.retest > 0);
    let planned = std::iter::from_fn(|| results.next_if(is_planned));
    Envelope::open(out)?
        .field("run", &Run::from(&data.run))?
        .field("notes", &data.notes())?
        .list(
            "findings",
            data.findings().iter().map(Finding::from).map(Ok),
        )?
        .field("acceptance", &sign_off::Acceptance::of(data))?
        .field("follow_up", &sign_off::FollowUp::of(data))?
        .list("events", events.map(Events::from).map(Ok))?
        .list("nodes", layout.nodes.iter().map(Node::from).map(Ok))?
        .list("benchmarks", benchmarks.map(Ok))?
        .list("results", planned.map(|result| result.map(cell)))?
        .list("retests", results.map(|result| result.map(cell)))?
        .field("profile", &data.profile.as_ref().map(FleetProfile::table))?
        .close()
}

pub(super) fn write_list<'a, Wire, Json: From<&'a Wire> + Serialize>(
    out: &mut dyn Write,
    name: &'static str,
    items: &'a [Wire],
) -> Result<()> {
    let items = items.iter().map(Json::from).map(Ok);
    Envelope::open(out)?.list(name, items)?.close()
}

/// Protobuf's empty string is JSON's null.
fn present(text: impl Into<String>) -> Option<String> {
    Some(text.into()).filter(|text| !text.is_empty())
}
