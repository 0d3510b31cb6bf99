//! The data that the page reads. `page/types.d.ts` describes it from the other side.

use std::mem;

use anyhow::Result;
use fleetmark_output::{
    FleetProfile, RunData,
    acceptance::Acceptance,
    heatmap::Shade,
    json, summary,
    summary::{Groups, Remarks},
    verdict,
};
use fleetmark_plan::limits::Limits;
use fleetmark_proto::v1::{Better, CellResult, ParameterKind, ParameterRole, Scope};
use fleetmark_results::{
    Cell, Group, MAX_GPUS, Place, Site,
    baseline::{Expected, PairCoverage, Tier},
    peak::Peaks,
    specs, words,
    words::SIMULATED,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    budget::Budget,
    details::Pool,
    findings,
    groups::GroupValues,
    limit::CellLimit,
    page::{Blobs, deflate},
    plane::Legend,
    sheet::{Range, Sheet},
};

/// What has been kept of a run's results.
pub struct Gathered<'a> {
    pub sheets: Vec<Sheet<'a>>,
    pub groups: Groups<'a>,
    pub values: GroupValues<'a>,
    pub retests: Pool,
    pub remarks: Remarks<'a>,
    pub peaks: &'a Peaks,
    pub limits: &'a Limits,
    pub pairs: PairCoverage,
}

pub(super) fn render(data: &RunData, gathered: Gathered, budget: Budget) -> Result<String> {
    let Gathered {
        mut sheets,
        groups,
        values,
        retests,
        remarks,
        peaks,
        limits,
        pairs,
    } = gathered;
    let RunData {
        run, layout, site, ..
    } = data;
    let mut blobs = Blobs::default();
    let planes = pack_planes(&mut sheets, budget.picture_bytes, &mut blobs)?;
    let describe = |(spec, (sheet, planes))| describe_sheet(data, spec, sheet, planes, &mut blobs);
    let sheets = sheets.into_iter().zip(planes).enumerate().map(describe);
    let sheets: Vec<_> = sheets.collect::<Result<_>>()?;
    let headline = match &data.verdict {
        Some(verdict) => verdict::headline(verdict, Some(run)),
        None => "none, since the run has not ended".into(),
    };
    let coverage = words::coverage(&run.coverage.unwrap_or_default());
    let retested = retests.offered;
    let (retests, _) = pack_cells(
        site,
        peaks,
        limits,
        retests.into_cells().map(|it| (it, None)),
        &mut blobs,
    )?;
    let rails = |node| {
        Vec::from_iter((0..site.gpus(node)).map(|gpu| site.rail(Place::new(node, Some(gpu)))))
    };
    let port_names = |node: usize| {
        Vec::from_iter(
            site.nodes[node]
                .rdma_ports()
                .iter()
                .map(|it| it.name.as_str()),
        )
    };
    let cautions = data.verdict.as_ref().map_or(&[][..], |it| &it.warnings);
    let mut notes = data.notes();
    notes.retain(|note| !cautions.contains(note));
    let port_rails = |node: usize| {
        let ports = 0..site.nodes[node].rdma_ports().len().min(MAX_GPUS);
        Vec::from_iter(ports.map(|port| site.rail(Place::of_nic(node, port))))
    };
    let document = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "run": json::Run::from(run),
        "took": summary::took(run),
        "coverage": coverage,
        "pairs": pairs,
        "headline": headline,
        "failure": data.verdict.as_ref().map(|verdict| &verdict.failure),
        "findings": findings::findings(data),
        "acceptance": Acceptance::of(data),
        "retest": findings::retest(data),
        "cautions": cautions,
        "notes": notes,
        "nodes": Vec::from_iter(layout.nodes.iter().map(json::Node::from)),
        "rails": Vec::from_iter((0..site.nodes.len()).map(rails)),
        "ports": Vec::from_iter((0..site.nodes.len()).map(port_names)),
        "portRails": Vec::from_iter((0..site.nodes.len()).map(port_rails)),
        "railCount": site.rail_count(),
        "thresholds": Shade::thresholds(),
        "negligible": Expected::NEGLIGIBLE,
        "sheets": sheets,
        "groups": groups.into_tables(),
        "collectives": values.finish(),
        "retests": retests,
        "retested": retested,
        "unmeasured": remarks.unmeasured.groups(),
        "leftOut": remarks.left_out.groups(),
        "warnings": remarks.warnings.groups(),
        "profile": data.profile.as_ref().map(FleetProfile::table),
    });
    blobs.add(&deflate(&serde_json::to_vec(&document)?)?);
    let title = match run.simulated {
        true => format!("Fleetmark run {} ({SIMULATED})", run.id),
        false => format!("Fleetmark run {}", run.id),
    };
    let (measured, possible) = (
        words::count(pairs.between),
        words::counted(pairs.possible, "pair"),
    );
    let summary = format!("{coverage}, on {measured} of {possible} of nodes. Verdict: {headline}.");
    Ok(blobs.into_page(&title, &summary))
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
        let (legend, bytes) = plane.pack(room / left)?;
        room = room.saturating_sub(bytes.len());
        let blob = blobs.add(&bytes);
        packed[sheet].push(PackedPlane { legend, blob });
    }
    Ok(packed)
}

/// Each cell comes with what is expected of it. Gives the blob, and the number of cells in it.
fn pack_cells(
    site: &Site,
    peaks: &Peaks,
    limits: &Limits,
    cells: impl Iterator<Item = (Cell, Option<Expected>)>,
    blobs: &mut Blobs,
) -> Result<(usize, u64)> {
    #[derive(Serialize)]
    struct Row {
        sheet: usize,
        turn: u32,
        expected: Option<Expected>,
        limit: Option<CellLimit>,
        group: Option<Value>,
        #[serde(flatten)]
        cell: json::Cell,
    }
    // The sheet has the parameters, which may be as long as a kernel's source.
    let unnamed = json::Spec::default();
    let (mut lines, mut count) = (Vec::new(), 0);
    for (cell, expected) in cells {
        let (from, to) = site.endpoints(cell.trip);
        let peak = peaks.share(site, &cell).map(Into::into);
        let limit = CellLimit::of(limits, site, &cell);
        let result = CellResult {
            from: Some(from),
            to,
            measurement: Some(cell.measurement),
            shared: cell.shared,
            ..CellResult::default()
        };
        let name =
            |it: &Group| json!({"name": site.group_name(&it.members), "ranks": it.members.len()});
        let row = Row {
            group: cell.group.as_deref().map(name),
            expected,
            limit,
            sheet: cell.spec,
            turn: cell.retest,
            cell: json::Cell {
                peak,
                ..json::Cell::new(&unnamed, "", result)
            },
        };
        serde_json::to_writer(&mut lines, &row)?;
        lines.push(b'\n');
        count += 1;
    }
    Ok((blobs.add(&deflate(&lines)?), count))
}

fn describe_sheet(
    data: &RunData,
    number: usize,
    sheet: Sheet,
    planes: Vec<PackedPlane>,
    blobs: &mut Blobs,
) -> Result<Value> {
    let (benchmark, spec) = (&data.specs[number].benchmark, &data.layout.specs[number]);
    let names = specs::names(benchmark, &[spec]);
    let param = |name: &&str| {
        let is_size = specs::kind(benchmark, name) == ParameterKind::Bytes;
        let bytes = spec.params[*name].parse::<u64>().ok().filter(|_| is_size);
        let declared = benchmark.parameters.iter().find(|it| it.name == *name);
        json!({
            "name": name,
            "value": specs::value(benchmark, spec, name),
            "bytes": bytes,
            "isSize": declared.is_some_and(|it| it.role() == ParameterRole::Size),
        })
    };
    let describe = |(tier, range): (&Tier, &Range)| {
        let tiers = sheet.typicals.by_tier(number);
        json!({
            "tier": tier,
            "place": tier.place(tiers),
            "typical": tiers.get(tier),
            "margin": sheet.typicals.margin(number, tier.reach()),
            "range": range,
        })
    };
    let with_expected = |cell: Cell| {
        let expected = (sheet.typicals).expected(number, cell.trip, &data.site.path(&cell));
        (cell, expected)
    };
    let cells = sheet.details.into_cells().map(with_expected);
    let (details, detailed) = pack_cells(&data.site, sheet.peaks, sheet.limits, cells, blobs)?;
    Ok(json!({
        "benchmark": benchmark.name,
        "summary": benchmark.summary,
        "meaning": summary::meaning(benchmark),
        "unit": benchmark.unit,
        "onNic": benchmark.on_nic,
        "isPair": benchmark.scope() == Scope::Pair,
        "isBurnIn": benchmark.is_burn_in,
        "higherIsBetter": benchmark.better() == Better::Higher,
        "params": Vec::from_iter(names.iter().map(param)),
        "rank": sheet.share.rank,
        "ended": sheet.ended,
        "pairs": sheet.typicals.coverage_of(number),
        "tiers": Vec::from_iter(sheet.ranges.iter().map(describe)),
        "planes": planes,
        "details": details,
        "detailed": detailed,
    }))
}
