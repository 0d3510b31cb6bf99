//! The JSON documents: plain structs that mirror the contract, and a writer that streams them.

mod catalogue;
mod checks;
mod findings;
mod fleet;
mod results;
#[cfg(test)]
pub(super) mod schema;

use std::io::{self, Write};

use crate::v1;
use anyhow::Result;
use serde::Serialize;

pub use self::{
    catalogue::{Benchmark, Spec},
    checks::{Check, Problem},
    findings::Finding,
    fleet::{Agent, Node},
    results::{Cell, Endpoint, Run, Stats},
};
use super::{Digest, FleetProfile, specs};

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

pub(super) fn write_run(
    out: &mut dyn Write,
    run: &v1::Run,
    layout: &v1::Layout,
    results: &mut dyn Iterator<Item = Result<v1::CellResult>>,
    digest: &Digest,
) -> Result<()> {
    let describe = |spec: &v1::Spec| {
        let benchmark = specs::describe(layout, &spec.benchmark);
        (Spec::new(&benchmark, spec), benchmark.unit)
    };
    let known: Vec<_> = layout.specs.iter().map(describe).collect();
    let unknown = describe(&v1::Spec {
        benchmark: "unknown".into(),
        ..v1::Spec::default()
    });
    let cell = |result: v1::CellResult| {
        let (spec, unit) = known.get(result.spec as usize).unwrap_or(&unknown);
        Cell::new(spec, unit, result)
    };
    let no_verdict = v1::Verdict::default();
    let verdict = digest.verdict.as_ref().unwrap_or(&no_verdict);
    let benchmarks = layout.benchmarks.iter().map(Benchmark::from);
    let mut results = results.peekable();
    let is_planned =
        |result: &Result<v1::CellResult>| !matches!(result, Ok(cell) if cell.retest > 0);
    let planned = std::iter::from_fn(|| results.next_if(is_planned));
    Envelope::open(out)?
        .field("run", &Run::from(run))?
        .field(
            "notes",
            &Vec::from_iter(layout.notes.iter().chain(&verdict.notes)),
        )?
        .list(
            "findings",
            verdict.findings.iter().map(Finding::from).map(Ok),
        )?
        .list("nodes", layout.nodes.iter().map(Node::from).map(Ok))?
        .list("benchmarks", benchmarks.map(Ok))?
        .list("results", planned.map(|result| result.map(cell)))?
        .list("retests", results.map(|result| result.map(cell)))?
        .field("profile", &digest.profile.as_ref().map(FleetProfile::table))?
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

/// The contract's word for an enum's value: `FAILURE_WRONG_VALUE` is `wrong-value`.
pub fn word(wire_name: &str, prefix: &str) -> String {
    match wire_name.trim_start_matches(prefix) {
        "UNSPECIFIED" => "unknown".into(),
        name => name.to_ascii_lowercase().replace('_', "-"),
    }
}
