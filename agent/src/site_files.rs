//! Reading the site's own benchmarks from a folder of TOML files.

use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fleetmark_kernels::{
    benchmark::MAX_SECONDS,
    checks::{Check, Status},
    job::Site,
    site_benchmark::{SiteBenchmark, SiteKind, SiteParameter, SiteScope},
};
use fleetmark_plan::{values, written::read_text_within};
use fleetmark_results::words;
use serde::{Deserialize, Deserializer, de::IntoDeserializer};
use toml::Value;

use crate::convert;

/// The name of the check that lists them.
pub const CHECK: &str = "site-benchmarks";

const MAX_BENCHMARKS: usize = 64;
const MAX_PARAMETERS: usize = 16;
/// Of a parameter's choices, and of its defaults.
const MAX_VALUES: usize = 64;
const MAX_WORD_BYTES: usize = 64;
const MAX_TEXT_BYTES: u64 = 4096;
/// The descriptions travel in an agent's greeting, and the commands to each worker.
const MAX_FILE_BYTES: usize = 12 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: String,
    summary: Option<String>,
    #[serde(deserialize_with = "in_any_case")]
    scope: SiteScope,
    command: Value,
    server: Option<Value>,
    unit: String,
    #[serde(deserialize_with = "in_any_case")]
    better: Direction,
    #[serde(default)]
    params: BTreeMap<String, Declaration>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Direction {
    Higher,
    Lower,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Declaration {
    #[serde(rename = "type", deserialize_with = "in_any_case")]
    kind: SiteKind,
    #[serde(default)]
    help: String,
    default: Option<Value>,
    #[serde(default)]
    choices: Vec<String>,
    min: Option<Value>,
    max: Option<Value>,
}

fn in_any_case<'de, D: Deserializer<'de>, T: Deserialize<'de>>(word: D) -> Result<T, D::Error> {
    T::deserialize(
        String::deserialize(word)?
            .trim()
            .to_lowercase()
            .into_deserializer(),
    )
}

/// The folder's benchmarks, and what is wrong with each file that gives none.
pub fn read(folder: &Path) -> (Vec<SiteBenchmark>, Vec<String>) {
    let list = || -> Result<Vec<_>> {
        check_owner(folder)?;
        let entries = fs::read_dir(std::path::absolute(folder)?)?;
        entries.map(|entry| Ok(entry?.path())).collect()
    };
    let (mut benchmarks, mut problems) = (Vec::<SiteBenchmark>::new(), Vec::new());
    let mut note = |path: &Path, error: anyhow::Error| {
        problems.push(words::excerpt(
            &format!("{}: {error:#}", path.display()),
            600,
        ));
    };
    let mut paths = list()
        .map_err(|error| note(folder, error))
        .unwrap_or_default();
    // Editors and macOS leave hidden files beside the real ones.
    let is_hidden = |path: &Path| {
        path.file_name()
            .is_some_and(|it| it.as_encoded_bytes()[0] == b'.')
    };
    paths.retain(|it| {
        it.extension()
            .is_some_and(|it| it.eq_ignore_ascii_case("toml"))
            && !is_hidden(it)
    });
    paths.sort();
    for path in paths {
        match read_file(&path, &benchmarks) {
            Ok(benchmark) => benchmarks.push(benchmark),
            Err(error) => note(&path, error),
        }
    }
    (benchmarks, problems)
}

/// None if the site has no files.
pub fn check(site: &Site) -> Option<Check> {
    let names = Vec::from_iter(site.benchmarks.iter().map(|it| it.name.as_str()));
    match &site.bad_benchmarks[..] {
        [] if names.is_empty() => None,
        [] => Some(Check::new(CHECK, Status::Ok, names.join(", "))),
        bad => Some(
            Check::new(CHECK, Status::Miss, bad.join("; "))
                .with_fix("correct or remove these files, and start the agent again"),
        ),
    }
}

fn check_owner(path: &Path) -> Result<()> {
    ensure!(
        fs::metadata(path)?.permissions().mode() & 0o002 == 0,
        "every user may write to it, and so run commands as the agent: run `chmod o-w` on it"
    );
    Ok(())
}

fn read_file(path: &Path, earlier: &[SiteBenchmark]) -> Result<SiteBenchmark> {
    ensure!(
        earlier.len() < MAX_BENCHMARKS,
        "an agent takes at most {MAX_BENCHMARKS} benchmarks"
    );
    ensure!(fs::metadata(path)?.is_file(), "it is not a plain file");
    check_owner(path)?;
    let text = read_text_within(path, 1)?;
    ensure!(
        text.len() <= MAX_FILE_BYTES,
        "it is larger than {} KiB: put a long command into a script beside it",
        MAX_FILE_BYTES >> 10
    );
    let benchmark = parse(&text, path.parent().unwrap_or(path))?;
    let name = &benchmark.name;
    ensure!(
        earlier.iter().all(|it| it.name != *name),
        "another file already defines {name}"
    );
    benchmark.describe();
    Ok(benchmark)
}

fn parse(text: &str, folder: &Path) -> Result<SiteBenchmark> {
    let file: File = toml::from_str(text).map_err(|error| {
        let before = error
            .span()
            .and_then(|it| text.get(..it.start))
            .unwrap_or_default();
        anyhow!(
            "line {}: {}",
            1 + before.matches('\n').count(),
            error.message()
        )
    })?;
    let name = file.name.trim().to_lowercase();
    ensure!(
        name.strip_prefix("site.")
            .is_some_and(|it| it.split('.').all(|it| is_word(it, "_-")))
            && name.len() <= MAX_WORD_BYTES,
        "the name must be like site.disk, in at most {MAX_WORD_BYTES} letters, digits, '.', '-' and '_'"
    );
    let unit = words::clean(&file.unit);
    ensure!(
        (1..=MAX_WORD_BYTES).contains(&unit.len()),
        "the unit must have 1 to {MAX_WORD_BYTES} bytes"
    );
    ensure!(
        file.server.is_none() || file.scope == SiteScope::Pair,
        "only a benchmark whose scope is pair can have a server"
    );
    ensure!(
        file.params.len() <= MAX_PARAMETERS,
        "it may have at most {MAX_PARAMETERS} parameters"
    );
    let mut parameters: Vec<SiteParameter> = Vec::new();
    for (name, declared) in file.params {
        let parameter =
            parameter(&name, declared).with_context(|| format!("the parameter {name:?}"))?;
        ensure!(
            parameters.iter().all(|it| it.name != parameter.name),
            "it declares {name:?} twice"
        );
        parameters.push(parameter);
    }
    let server = file.server.map(|it| command("server", it));
    Ok(SiteBenchmark {
        name,
        summary: file
            .summary
            .unwrap_or_else(|| "One of this site's own benchmarks".into()),
        scope: file.scope,
        unit,
        is_higher_better: matches!(file.better, Direction::Higher),
        command: command("command", file.command)?,
        server: server.transpose()?.unwrap_or_default(),
        folder: folder.to_owned(),
        parameters,
    })
}

fn is_word(text: &str, others: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || others.contains(it))
}

fn command(key: &str, written: Value) -> Result<Vec<String>> {
    match written.try_into::<Vec<String>>() {
        Ok(words) if words.first().is_some_and(|it| !it.is_empty()) => Ok(words),
        _ => bail!(
            r#"write {key} as a list of a program and its arguments, such as ["sh", "-c", "..."]"#
        ),
    }
}

fn parameter(name: &str, declared: Declaration) -> Result<SiteParameter> {
    let Declaration {
        kind,
        help,
        choices,
        ..
    } = declared;
    ensure!(
        is_word(name, "_") && name.len() <= MAX_WORD_BYTES,
        "its name is used for an environment variable, so it can have at most \
         {MAX_WORD_BYTES} letters, digits and '_'"
    );
    ensure!(
        choices.is_empty() != (kind == SiteKind::Choice),
        "a parameter of the kind choice needs a list of choices, and no other kind can have one"
    );
    let has_bounds = declared.min.is_some() || declared.max.is_some();
    ensure!(
        !has_bounds || !matches!(kind, SiteKind::Choice | SiteKind::Text),
        "only a number has a min or a max"
    );
    let mut parameter = SiteParameter {
        name: name.to_lowercase(),
        help,
        kind,
        choices,
        min: 0,
        max: match kind {
            SiteKind::Text => MAX_TEXT_BYTES,
            SiteKind::Duration => MAX_SECONDS,
            // Beyond this, not every reader of JSON keeps a number exact.
            _ => 1 << 53,
        },
        defaults: Vec::new(),
    };
    let bound = |key: &str, value: &Option<Value>, otherwise: u64| match &canonical(
        key, &parameter, value,
    )?[..]
    {
        [] => Ok(otherwise),
        [number] => Ok(number.parse()?),
        _ => bail!("{key} takes one value"),
    };
    let (min, max) = (
        bound("min", &declared.min, 0)?,
        bound("max", &declared.max, parameter.max)?,
    );
    ensure!(min <= max, "its min is above its max");
    (parameter.min, parameter.max) = (min, max);
    parameter.defaults = canonical("default", &parameter, &declared.default)?;
    let most = parameter.choices.len().max(parameter.defaults.len());
    ensure!(
        most <= MAX_VALUES,
        "it may have at most {MAX_VALUES} choices or defaults"
    );
    Ok(parameter)
}

/// One value or a list of them, read as a plan's would be.
fn canonical(key: &str, parameter: &SiteParameter, written: &Option<Value>) -> Result<Vec<String>> {
    let described = convert::parameter(&parameter.describe());
    let written = match written {
        Some(Value::Array(several)) => several,
        one => one.as_slice(),
    };
    let mut all = Vec::new();
    for value in written {
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned);
        all.extend(
            values::canonical(&described, &text)
                .map_err(|cause| anyhow!("{key} {text:?}: {cause}"))?,
        );
    }
    Ok(all)
}
