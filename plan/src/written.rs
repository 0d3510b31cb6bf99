//! The parts of a plan as people write them, in flags and files.

use std::{fs::File, io::Read, path::Path, time::Duration};

use anyhow::{Context, bail, ensure};
use fleetmark_proto::v1::Sweep;

use crate::ParameterSize;

/// A job's timeout travels as 32 bits of milliseconds.
const MAX_DAYS: u64 = 49;
const MAX_FILE_MIB: u64 = 16;

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    read_text_within(path, MAX_FILE_MIB)
}

pub fn read_text_within(path: &Path, mebibytes: u64) -> anyhow::Result<String> {
    let limit = mebibytes << 20;
    let mut bytes = Vec::new();
    let read = File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(read as u64 <= limit, "it is larger than {mebibytes} MiB");
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

pub fn duration(text: &str) -> anyhow::Result<Duration> {
    let Ok(duration) = humantime::parse_duration(text) else {
        bail!("write a number and a unit, such as 90s, 10m or 2h");
    };
    let allowed = Duration::from_millis(1)..=Duration::from_hours(24 * MAX_DAYS);
    ensure!(
        allowed.contains(&duration),
        "it must be from 1ms to {MAX_DAYS} days"
    );
    Ok(duration)
}

/// The value of `--param`.
pub fn sweep(text: &str) -> anyhow::Result<Sweep> {
    let (name, written) = text
        .split_once('=')
        .context("write KEY=VALUE, such as size=4KiB")?;
    Ok(Sweep {
        name: name.trim().to_owned(),
        values: values(written, Path::new(""), &mut ParameterSize::default())?,
    })
}

/// A parameter's values. `@FILE` stands for all of that file, which is looked for in `base`.
pub fn values(text: &str, base: &Path, size: &mut ParameterSize) -> anyhow::Result<Vec<String>> {
    // Source code, whose commas are its own.
    if text.contains(['\n', '{']) {
        size.add(text)?;
        return Ok(vec![text.to_owned()]);
    }
    let value = |item: String| match item.strip_prefix('@').map(|file| base.join(file)) {
        // In one message, since clap shows no causes.
        Some(path) => {
            read_text(&path).or_else(|error| bail!("cannot read {}: {error}", path.display()))
        }
        None => Ok(item),
    };
    let counted = |item| {
        let value = value(item)?;
        size.add(&value)?;
        Ok(value)
    };
    list(text).map(counted).collect()
}

/// The items between commas.
pub fn list(text: &str) -> impl Iterator<Item = String> {
    let items = text.split(',').map(str::trim);
    items.filter(|item| !item.is_empty()).map(str::to_owned)
}
