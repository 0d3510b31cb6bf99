//! Agents, benchmarks and runs, as text.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use fleetmark_proto::v1::{
    Agent, Benchmark, CheckStatus, Inventory, Parameter, ParameterKind, Run, Scope,
};
use fleetmark_results::{specs, words, words::clean};

use super::{Screen, checks, json, summary, table::Table};

pub fn agents(out: &mut dyn Write, agents: &[Agent]) -> io::Result<()> {
    if agents.is_empty() {
        return writeln!(out, "No agents have joined. Start `agent` on each node.");
    }
    let inventory = |describe: fn(&Inventory) -> String| {
        let describe = move |agent: &Agent| agent.inventory.as_ref().map(describe);
        agents
            .iter()
            .map(move |agent| clean(&describe(agent).unwrap_or_default()))
    };
    let mut table = Table::default();
    table.words("name", agents.iter().map(|agent| clean(&agent.name)));
    table.words(
        "state",
        agents
            .iter()
            .map(|agent| match json::Agent::from(agent).state {
                state if agent.simulated => format!("({}) {state}", words::SIMULATED),
                state => state,
            }),
    );
    table.words("host", inventory(|node| node.hostname.clone()));
    table.numbers("CPUs", inventory(|node| node.cpus.to_string()));
    table.words("GPUs", inventory(gpus));
    table.words("RDMA ports", inventory(rdma_ports));
    for component in ["driver", "nvshmem"] {
        let version = |agent: &Agent| {
            let version = agent.inventory.as_ref()?.versions.get(component)?;
            Some(clean(version))
        };
        let versions = agents.iter().map(version).map(Option::unwrap_or_default);
        table.words(component, versions);
    }
    table.words("version", agents.iter().map(|agent| clean(&agent.version)));
    table.write(out, Screen::PLAIN, 0)?;
    unavailable(out, agents)?;
    checks::write_fleet(out, agents)
}

fn gpus(inventory: &Inventory) -> String {
    let mut models = BTreeMap::<_, u32>::new();
    for gpu in &inventory.gpus {
        *models.entry(&gpu.model).or_default() += 1;
    }
    let models = models.iter().map(|(model, n)| format!("{n} x {model}"));
    let models = models.reduce(|all, next| format!("{all}, {next}"));
    models.unwrap_or("none".into())
}

fn rdma_ports(inventory: &Inventory) -> String {
    let ports = || inventory.nics.iter().filter(|nic| nic.rdma);
    match ports().count() {
        0 => String::new(),
        all => format!("{} of {all} up", ports().filter(|nic| nic.up).count()),
    }
}

fn unavailable(out: &mut dyn Write, agents: &[Agent]) -> io::Result<()> {
    let mut nodes = BTreeMap::<_, Vec<&str>>::new();
    for agent in agents {
        let mut benchmarks = BTreeMap::<_, Vec<&str>>::new();
        for (benchmark, reason) in &agent.unavailable {
            benchmarks.entry(reason).or_default().push(benchmark);
        }
        for (reason, benchmarks) in benchmarks {
            let alike = nodes.entry((benchmarks, told_once(agent, reason)));
            alike.or_default().push(&agent.name);
        }
    }
    for ((benchmarks, reason), nodes) in nodes {
        let (benchmarks, nodes) = (clean(&benchmarks.join(", ")), words::nodes(nodes));
        writeln!(out, "\n{benchmarks} cannot run on {nodes}")?;
        writeln!(out, "  {}", clean(&reason))?;
    }
    Ok(())
}

/// The reason, unless one of the agent's misses says the same.
fn told_once(agent: &Agent, reason: &str) -> String {
    let same = agent.checks.iter().find(|check| {
        let is_miss = check.status() == CheckStatus::Miss;
        is_miss && !check.found.is_empty() && reason.starts_with(&check.found)
    });
    same.map_or_else(
        || reason.to_owned(),
        |check| format!("See the failed {} check below.", check.name),
    )
}

pub fn benchmarks(out: &mut dyn Write, benchmarks: &[Benchmark]) -> io::Result<()> {
    if benchmarks.is_empty() {
        return writeln!(
            out,
            "This coordinator has no benchmarks yet. Agents offer them when they join."
        );
    }
    let prose = Screen {
        width: 80,
        terminal: true,
        colour: false,
    };
    for (index, benchmark) in benchmarks.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        let scope = match benchmark.scope() {
            Scope::PairInNode => "pair inside a node".into(),
            _ => json::Benchmark::from(benchmark).scope,
        };
        let place = match benchmark.on_gpu {
            _ if benchmark.on_nic => ", on NICs",
            true => ", on GPUs",
            false => "",
        };
        let planned = match benchmark.in_default_plan {
            Some(_) => ", in the default plan",
            None => "",
        };
        writeln!(out, "{} ({scope}{place}{planned})", clean(&benchmark.name))?;
        prose.paragraph(out, 2, &clean(&benchmark.summary))?;
        prose.paragraph(out, 2, &format!("Value: {}", summary::meaning(benchmark)))?;
        if let Some(sweep) = benchmark.without_gpu.as_ref().filter(|_| !benchmark.on_nic) {
            let values = sweep.values.join(",");
            let note = format!(
                "With {}={values} it needs no GPU, and runs once on each node.",
                sweep.name
            );
            prose.paragraph(out, 2, &clean(&note))?;
        }
        for parameter in &benchmark.parameters {
            let typed = |value: &String| specs::typed(parameter.kind(), value);
            let defaults: Vec<_> = parameter.defaults.iter().map(typed).collect();
            let name = clean(&parameter.name);
            writeln!(out, "  --param {name}={}", defaults.join(","))?;
            prose.paragraph(out, 6, &clean(&parameter.help))?;
            prose.paragraph(out, 6, &allowed(parameter))?;
        }
    }
    writeln!(out, "\nEach --param is shown with its default.")
}

fn allowed(parameter: &Parameter) -> String {
    let typed = |bound: u64| specs::typed(parameter.kind(), &bound.to_string());
    match parameter.kind() {
        kind if specs::is_number(kind) => {
            format!("From {} to {}", typed(parameter.min), typed(parameter.max))
        }
        ParameterKind::Text => {
            let limit = specs::typed(ParameterKind::Bytes, &parameter.max.to_string());
            format!("Text of at most {limit}, or @FILE to read it from a file")
        }
        _ => format!("Choices: {}", clean(&parameter.choices.join(", "))),
    }
}

pub fn runs(out: &mut dyn Write, runs: &[Run]) -> io::Result<()> {
    if runs.is_empty() {
        return writeln!(out, "No runs yet.");
    }
    let column = |describe: fn(&Run) -> Option<String>| {
        runs.iter().map(describe).map(Option::unwrap_or_default)
    };
    let mut table = Table::default();
    table.numbers("run", column(|run| Some(run.id.to_string())));
    table.words("state", column(|run| Some(words::state(run))));
    table.words("submitted", column(submitted));
    table.numbers("took", column(summary::took));
    let coverage = column(|run| Some(words::coverage(&run.coverage?)));
    table.words("coverage", coverage);
    table.numbers(
        "findings",
        column(|run| (run.findings > 0).then(|| run.findings.to_string())),
    );
    table.words("label", column(|run| Some(words::excerpt(&run.label, 60))));
    table.write(out, Screen::PLAIN, 0)
}

fn submitted(run: &Run) -> Option<String> {
    Some(humantime::format_rfc3339_seconds(words::time(run.submitted_ms)?).to_string())
}
