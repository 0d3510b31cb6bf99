//! The data that the page reads. `page/types.d.ts` describes it from the other side.

use std::{collections::BTreeMap, mem};

use anyhow::Result;
use fleetmark_proto::v1::{self, Better, CellResult};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Budget, Gathered, Subject,
    page::{Blobs, deflate},
    plane::Legend,
    sheet::Sheet,
};
use crate::view::{
    FleetProfile, json, specs,
    spread::Spread,
    summary, verdict,
    words::{self, SIMULATED},
};

pub(super) fn render(mut gathered: Gathered, budget: Budget) -> Result<String> {
    let Subject {
        run,
        layout,
        digest,
    } = gathered.subject;
    let mut blobs = Blobs::default();
    let planes = pack_planes(&mut gathered.sheets, budget.picture_bytes, &mut blobs)?;
    let mut sheets = Vec::new();
    for ((sheet, planes), spec) in gathered.sheets.into_iter().zip(planes).zip(&layout.specs) {
        let benchmark = specs::describe(layout, &spec.benchmark);
        sheets.push(describe_sheet(sheet, planes, &benchmark, spec, &mut blobs)?);
    }
    let no_verdict = v1::Verdict::default();
    let verdict = digest.verdict.as_ref().unwrap_or(&no_verdict);
    let headline = match digest.verdict {
        Some(_) => verdict::headline(verdict, Some(run)),
        None => "none, since the run has not ended".into(),
    };
    let coverage = words::coverage(&run.coverage.unwrap_or_default());
    let mut notes = [&layout.notes[..], &verdict.notes].concat();
    if gathered.strays > 0 {
        let strays = words::counted(gathered.strays, "result");
        notes.push(format!("Left out {strays} of no known benchmark or node."));
    }
    let retested = gathered.retests.offered;
    let (retests, _) = pack_cells(gathered.retests.into_cells(), &mut blobs)?;
    let document = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "run": json::Run::from(run),
        "took": summary::took(run),
        "coverage": coverage,
        "headline": headline,
        "failure": verdict.failure,
        "findings": Vec::from_iter(verdict.findings.iter().map(json::Finding::from)),
        "notes": notes,
        "nodes": Vec::from_iter(layout.nodes.iter().map(json::Node::from)),
        "rails": gathered.fleet.rails,
        "railCount": gathered.fleet.rail_count,
        "sheets": sheets,
        "retests": retests,
        "retested": retested,
        "unmeasured": gathered.unmeasured.groups(),
        "warnings": gathered.warnings.groups(),
        "profile": digest.profile.as_ref().map(FleetProfile::table),
    });
    blobs.add(&deflate(&serde_json::to_vec(&document)?)?);
    let title = match run.simulated {
        true => format!("Fleetmark run {} ({SIMULATED})", run.id),
        false => format!("Fleetmark run {}", run.id),
    };
    Ok(blobs.into_page(&title, &format!("{coverage}. Verdict: {headline}.")))
}

#[derive(Serialize)]
struct PackedPlane {
    #[serde(flatten)]
    legend: Legend,
    blob: usize,
}

/// By sheet. The smallest go first, so that what they do not need goes to the larger.
fn pack_planes(
    sheets: &mut [Sheet],
    mut room: usize,
    blobs: &mut Blobs,
) -> Result<Vec<Vec<PackedPlane>>> {
    let mut planes = Vec::new();
    for (index, sheet) in sheets.iter_mut().enumerate() {
        let taken = mem::take(&mut sheet.planes).into_values();
        planes.extend(taken.map(|plane| (index, plane)));
    }
    planes.sort_by_key(|(_, plane)| plane.squares.len());
    let mut packed: Vec<_> = sheets.iter().map(|_| Vec::new()).collect();
    for (left, (sheet, plane)) in (1..=planes.len()).rev().zip(planes) {
        let (legend, bytes) = plane.pack(sheets[sheet].share.better, room / left)?;
        room = room.saturating_sub(bytes.len());
        let blob = blobs.add(&bytes);
        packed[sheet].push(PackedPlane { legend, blob });
    }
    Ok(packed)
}

/// Gives the blob, and the number of cells in it.
fn pack_cells(cells: impl Iterator<Item = CellResult>, blobs: &mut Blobs) -> Result<(usize, u64)> {
    #[derive(Serialize)]
    struct Row {
        sheet: u32,
        turn: u32,
        #[serde(flatten)]
        cell: json::Cell,
    }
    // The sheet has the parameters, which may be as long as a kernel's source.
    let unnamed = json::Spec::new(&v1::Benchmark::default(), &v1::Spec::default());
    let (mut lines, mut count) = (Vec::new(), 0);
    for cell in cells {
        let row = Row {
            sheet: cell.spec,
            turn: cell.retest,
            cell: json::Cell::new(&unnamed, "", cell),
        };
        serde_json::to_writer(&mut lines, &row)?;
        lines.push(b'\n');
        count += 1;
    }
    Ok((blobs.add(&deflate(&lines)?), count))
}

fn describe_sheet(
    sheet: Sheet,
    planes: Vec<PackedPlane>,
    benchmark: &v1::Benchmark,
    spec: &v1::Spec,
    blobs: &mut Blobs,
) -> Result<Value> {
    let names = specs::names(benchmark, &[spec]);
    let param = |name: &&str| {
        let is_size = specs::kind(benchmark, name) == v1::ParameterKind::Bytes;
        let bytes = spec.params[*name].parse::<u64>().ok().filter(|_| is_size);
        json!({"name": name, "value": specs::value(benchmark, spec, name), "bytes": bytes})
    };
    let higher_is_better = benchmark.better() == Better::Higher;
    let describe = |(reach, spread): (_, &Spread)| {
        // Never halfway between two values: one slow node in four slows half the cells.
        let better = |(low, high)| if higher_is_better { high } else { low };
        let typical = spread.middles().map(better);
        let (count, min, max) = (spread.count(), spread.min(), spread.max());
        let spread = json!({"count": count, "min": min, "typical": typical, "max": max});
        (reach, spread)
    };
    let (details, detailed) = pack_cells(sheet.details.into_cells(), blobs)?;
    Ok(json!({
        "benchmark": benchmark.name,
        "summary": benchmark.summary,
        "meaning": summary::meaning(benchmark),
        "unit": benchmark.unit,
        "higherIsBetter": higher_is_better,
        "params": Vec::from_iter(names.iter().map(param)),
        "rank": sheet.share.rank,
        "ended": sheet.ended,
        "faults": sheet.faults,
        "spreads": BTreeMap::from_iter(sheet.spreads.iter().map(describe)),
        "planes": planes,
        "details": details,
        "detailed": detailed,
    }))
}
