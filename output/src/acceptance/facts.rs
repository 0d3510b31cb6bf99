//! What a run has and has not measured, on which nodes, and with which software.

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_plan::covers;
use fleetmark_proto::v1::{Layout, Pace, Parameter, ParameterKind, ParameterRole, Run, Verdict};
use fleetmark_results::{
    specs,
    words::{self, clean, count, counted},
};

/// Past this many, the rest are only counted.
const NAMED: usize = 4;

/// Such as "64 nodes with 512 GPUs (H100): n[01-64]".
pub fn nodes(layout: &Layout) -> String {
    let gpus = Vec::from_iter(layout.nodes.iter().flat_map(|it| it.gpus()));
    let models = BTreeSet::from_iter(gpus.iter().map(|it| clean(&it.model)));
    let with = match gpus.len() as u64 {
        0 => String::new(),
        number => format!(" with {} ({})", counted(number, "GPU"), some(models)),
    };
    let names = words::nodes(layout.nodes.iter().map(|it| it.name.as_str()));
    format!(
        "{}{with}: {names}",
        counted(layout.nodes.len() as u64, "node")
    )
}

pub fn some(items: impl IntoIterator<Item = String>) -> String {
    let mut items = Vec::from_iter(items);
    if items.len() > NAMED {
        let rest = items.split_off(NAMED).len();
        items.push(format!("and {rest} more"));
    }
    items.join(", ")
}

fn node_pairs(layout: &Layout) -> u64 {
    let nodes = layout.nodes.len() as u64;
    nodes * nodes.saturating_sub(1) / 2
}

pub fn measured(run: &Run, layout: &Layout, verdict: &Verdict) -> Vec<String> {
    let cells = run.coverage.unwrap_or_default();
    let mut said = vec![format!(
        "{} of {} have a value.",
        count(cells.ok),
        counted(cells.planned, "cell")
    )];
    if let Some(extent) = &verdict.extent {
        let benchmarks = extent.benchmarks.iter().filter(|it| it.1.ok > 0);
        let names = Vec::from_iter(benchmarks.map(|it| settings(layout, it.0))).join(", ");
        said.extend((!names.is_empty()).then(|| format!("They come from {names}.")));
        let all = counted(node_pairs(layout), "pair");
        let pairs = format!("They cover {} of {all} of nodes.", count(extent.node_pairs));
        said.extend((extent.network_cells > 0).then_some(pairs));
    }
    said.extend(match layout.plan().pace() {
        Pace::Eager => None,
        Pace::Lockstep => Some("The pairs of each round ran together.".into()),
        Pace::Serial => Some("Only one job ran at a time.".into()),
    });
    said.extend(words::kept_cells(layout));
    said
}

pub fn not_measured(layout: &Layout, verdict: &Verdict) -> Vec<String> {
    let mut said = Vec::new();
    let plan = layout.plan();
    let absent = layout
        .nodes
        .iter()
        .filter(|it| it.absent)
        .map(|it| it.name.as_str());
    for (names, fate) in [
        (
            words::nodes(plan.exclude.iter().map(String::as_str)),
            "were excluded",
        ),
        (words::nodes(absent), "were absent at the start"),
    ] {
        said.extend((!names.is_empty()).then(|| format!("These nodes {fate}: {names}.")));
    }
    let Some(extent) = &verdict.extent else {
        said.push("The run has no record of what it left out.".into());
        return said;
    };
    match node_pairs(layout).saturating_sub(extent.node_pairs) {
        _ if extent.network_cells == 0 => {
            said.push("No data left its machine, so no NIC, cable or switch was tested.".into())
        }
        0 => {}
        pairs => said.push(format!("{} of nodes never met.", counted(pairs, "pair"))),
    }
    if extent.network_cells > 0 && extent.gpus_off_network > 0 {
        let gpus = counted(extent.gpus_off_network, "GPU");
        said.push(format!(
            "Nothing between nodes was measured on {gpus}, or on the NICs beside them."
        ));
    }
    let short = extent.benchmarks.iter().filter(|it| it.1.ok < it.1.planned);
    let short = some(
        short.map(|(name, it)| format!("{} ({})", clean(name), words::shortfalls(it).join(", "))),
    );
    said.extend((!short.is_empty()).then(|| format!("Some cells have no value: {short}.")));
    said
}

pub fn versions(layout: &Layout) -> Vec<String> {
    let mut all: BTreeMap<&str, BTreeMap<&str, u64>> = BTreeMap::new();
    let inventories = layout.nodes.iter().filter_map(|it| it.inventory.as_ref());
    for (name, version) in inventories.flat_map(|it| &it.versions) {
        *all.entry(name).or_default().entry(version).or_default() += 1;
    }
    let describe = |(name, versions): (&str, BTreeMap<&str, u64>)| {
        let one = |(version, &nodes): (&&str, &u64)| match versions.len() {
            1 => words::excerpt(version, 60),
            _ => format!(
                "{} on {}",
                words::excerpt(version, 60),
                counted(nodes, "node")
            ),
        };
        clean(&format!("{name} {}", some(versions.iter().map(one))))
    };
    let own = (!layout.version.is_empty()).then(|| clean(&format!("Fleetmark {}", layout.version)));
    own.into_iter()
        .chain(all.into_iter().map(describe))
        .collect()
}

/// Such as "gpu.burn (duration=10m)": its sizes and durations, and whatever is not a default.
fn settings(layout: &Layout, name: &str) -> String {
    let benchmark = specs::describe(layout, name);
    let own = || layout.specs.iter().filter(|it| it.benchmark == name);
    let setting = |parameter: &Parameter| {
        let key = &parameter.name;
        let values = BTreeSet::from_iter(own().filter_map(|it| it.params.get(key)));
        let matters = parameter.role() == ParameterRole::Size
            || parameter.kind() == ParameterKind::Duration
            || values != BTreeSet::from_iter(&parameter.defaults);
        let typed = values.iter().map(|it| specs::typed(parameter.kind(), it));
        matters.then(|| format!("{key}={}", some(typed)))
    };
    match Vec::from_iter(benchmark.parameters.iter().filter_map(setting)).join("; ") {
        settings if settings.is_empty() => clean(name),
        settings => clean(&format!("{name} ({settings})")),
    }
}

pub fn without_limit(layout: &Layout) -> String {
    let has_limit =
        |name: &&str| (layout.plan().limits.iter()).any(|it| covers(&it.benchmark, name));
    let names = layout.benchmarks.iter().map(|it| it.name.as_str());
    match Vec::from_iter(names.filter(|it| !has_limit(it))).join(", ") {
        names if names.is_empty() => names,
        names => clean(&format!(
            "In these, the parts were compared only with each other: {names}."
        )),
    }
}

#[cfg(test)]
mod tests {
    use fleetmark_proto::v1::{Benchmark, Coverage, Extent, Spec};

    use super::*;

    #[test]
    fn the_facts_give_a_benchmarks_settings_and_the_gpus_that_met_no_other_node() {
        let parameter = |name: &str, kind: ParameterKind| Parameter {
            name: name.into(),
            kind: kind.into(),
            defaults: vec!["60".into()],
            ..Parameter::default()
        };
        let params = [("duration", "60"), ("rows", "8"), ("warmup", "60")];
        let layout = Layout {
            benchmarks: vec![Benchmark {
                name: "burn".into(),
                parameters: vec![
                    parameter("duration", ParameterKind::Duration),
                    parameter("rows", ParameterKind::Count),
                    parameter("warmup", ParameterKind::Count),
                ],
                ..Benchmark::default()
            }],
            specs: vec![Spec {
                benchmark: "burn".into(),
                params: params
                    .map(|(name, value)| (name.into(), value.into()))
                    .into(),
            }],
            ..Layout::default()
        };
        let cells = Coverage {
            ok: 1,
            planned: 1,
            ..Coverage::default()
        };
        let verdict = Verdict {
            extent: Some(Extent {
                benchmarks: [("burn".into(), cells)].into(),
                network_cells: 1,
                gpus_off_network: 9,
                ..Extent::default()
            }),
            ..Verdict::default()
        };
        let said = measured(&Run::default(), &layout, &verdict).join(" ");
        assert!(said.contains("burn (duration=1m; rows=8)"), "{said}");
        assert!(not_measured(&layout, &verdict)[0].contains("on 9 GPUs"));
    }
}
