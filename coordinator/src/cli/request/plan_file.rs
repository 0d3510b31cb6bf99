//! A plan in TOML, whose keys are the flags' names.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use fleetmark_plan::{
    ParameterSize,
    limits::REACHES,
    spelling,
    written::{self, duration, list, read_text},
};
use fleetmark_proto::v1::{Limit, LimitReach, Sweep};
use toml::{Table, Value};

use super::{Nodes, PlanArgs};

/// Each takes the parser up to 200 bytes. A list of 65,536 nodes, one to a line, has two thirds.
const MAX_TOKENS: usize = 500_000;
const KEYS: [&str; 17] = [
    "bench",
    "params",
    "env",
    "nodes",
    "exclude",
    "pairs",
    "topology",
    "limits",
    "scan",
    "lockstep",
    "serial",
    "profile",
    "timeout",
    "deadline",
    "label",
    "wait-for",
    "wait-timeout",
];

pub fn read(path: &Path) -> anyhow::Result<PlanArgs> {
    let base = path.parent().unwrap_or(path);
    let plan = read_text(path).and_then(|text| parse(&text, base));
    plan.with_context(|| format!("the plan {}", path.display()))
}

pub fn parse(text: &str, base: &Path) -> anyhow::Result<PlanArgs> {
    ensure!(!text.trim().is_empty(), "it is empty");
    // Commas inside a text make items too.
    let tokens = toml_parser::Source::new(text).lex().take(MAX_TOKENS + 1);
    ensure!(
        tokens.count() + text.matches(',').count() <= MAX_TOKENS,
        "it has more than {MAX_TOKENS} words and signs: split it into several runs"
    );
    let mut plan = PlanArgs::default();
    let mut seen = Vec::new();
    for (written, value) in text.parse::<Table>()? {
        let key = KEYS.into_iter().find(|key| spelling::same(key, &written));
        let key = key.with_context(|| {
            let hint = spelling::hint(&written, KEYS);
            format!("there is no key {}; {hint}", spelling::quoted(&written))
        })?;
        ensure!(!seen.contains(&key), "`{key}` is set twice");
        seen.push(key);
        set(&mut plan, key, &value, base).with_context(|| format!("`{key}`"))?;
    }
    Ok(plan)
}

fn set(plan: &mut PlanArgs, key: &str, value: &Value, base: &Path) -> anyhow::Result<()> {
    let switch = || value.as_bool().context("write true or false");
    match key {
        "bench" => {
            plan.bench = words(value)?;
            ensure!(
                !plan.bench.is_empty(),
                "name a benchmark, or leave the key out"
            );
        }
        "params" => {
            let table = value.as_table().context("write it as a table, [params]")?;
            add_sweeps(
                &mut plan.params,
                "",
                table,
                base,
                &mut ParameterSize::default(),
            )?;
        }
        "env" => {
            for (name, value) in value.as_table().context("write it as a table, [env]")? {
                plan.env.push((
                    name.clone(),
                    text(value).with_context(|| spelling::quoted(name))?,
                ));
            }
        }
        "nodes" => plan.nodes = Some(Nodes::read(&texts(value)?.join(","), base)?),
        "exclude" => plan.exclude = vec![Nodes::read_or_none(&texts(value)?.join(","), base)?],
        "pairs" => plan.pairs = Some(text(value)?.into()),
        "topology" => plan.topology = Some(base.join(text(value)?)),
        "limits" => {
            let tables = value
                .as_array()
                .context("write each as a table, [[limits]]")?;
            plan.limits = tables.iter().map(limit).collect::<Result<_, _>>()?;
        }
        "scan" => plan.scan = switch()?,
        "lockstep" => plan.lockstep = switch()?,
        "serial" => plan.serial = switch()?,
        "profile" => plan.profile = switch()?,
        "timeout" => plan.timeout = Some(duration(&text(value)?)?),
        "deadline" => plan.deadline = Some(duration(&text(value)?)?),
        "label" => plan.label = Some(text(value)?),
        "wait-for" => plan.wait_for = Some(text(value)?.parse().context("write a count")?),
        "wait-timeout" => plan.wait_timeout = Some(duration(&text(value)?)?),
        _ => unreachable!("{key} is among the keys, and is not read"),
    }
    Ok(())
}

/// Any key but these four is a parameter that narrows it.
fn limit(table: &Value) -> anyhow::Result<Limit> {
    let mut limit = Limit::default();
    for (key, value) in table
        .as_table()
        .context("write each as a table, [[limits]]")?
    {
        let text = text(value).with_context(|| spelling::quoted(key))?;
        let number = || {
            text.parse()
                .with_context(|| format!("write `{key}` as a number, in the benchmark's unit"))
        };
        match key.to_ascii_lowercase().as_str() {
            "bench" => limit.benchmark = text,
            "min" => limit.min = Some(number()?),
            "max" => limit.max = Some(number()?),
            "reach" => limit.set_reach(reach(&text)?),
            _ => drop(limit.params.insert(key.clone(), text)),
        }
    }
    ensure!(!limit.benchmark.is_empty(), "each needs a `bench`");
    Ok(limit)
}

fn reach(text: &str) -> anyhow::Result<LimitReach> {
    let known = REACHES.iter().find(|it| spelling::same(it.0, text));
    known.map(|it| it.1).with_context(|| {
        let hint = spelling::hint(text, REACHES.map(|it| it.0));
        format!("there is no reach {}; {hint}", spelling::quoted(text))
    })
}

/// A table inside `[params]` is a benchmark's or a family's, and narrows its keys.
fn add_sweeps(
    sweeps: &mut Vec<Sweep>,
    prefix: &str,
    table: &Table,
    base: &Path,
    size: &mut ParameterSize,
) -> anyhow::Result<()> {
    for (key, value) in table {
        let name = format!("{prefix}{key}");
        size.add(&name)?;
        ensure!(
            !KEYS.iter().any(|setting| spelling::same(setting, key)),
            "`{key}` is not a parameter: move it above the first [table]"
        );
        match value {
            Value::Table(inner) => add_sweeps(sweeps, &format!("{name}."), inner, base, size)?,
            _ => sweeps.push(Sweep {
                values: values(value, base, size).with_context(|| spelling::quoted(&name))?,
                name,
            }),
        }
    }
    Ok(())
}

fn text(value: &Value) -> anyhow::Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Boolean(switch) => Ok(switch.to_string()),
        _ => bail!(
            "write text in quotes or a number, not this {}",
            value.type_str()
        ),
    }
}

/// One value, or an array of them.
fn texts(value: &Value) -> anyhow::Result<Vec<String>> {
    let values = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    values.iter().map(text).collect()
}

/// As `texts`, and split at commas as a flag's values are.
fn words(value: &Value) -> anyhow::Result<Vec<String>> {
    Ok(texts(value)?.iter().flat_map(|text| list(text)).collect())
}

fn values(value: &Value, base: &Path, size: &mut ParameterSize) -> anyhow::Result<Vec<String>> {
    let mut values = Vec::new();
    for text in texts(value)? {
        values.extend(written::values(&text, base, size)?);
    }
    Ok(values)
}
