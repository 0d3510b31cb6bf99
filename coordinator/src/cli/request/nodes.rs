//! The nodes that a flag names: a hostlist, or `@FILE` for a hostfile.

use std::{collections::HashSet, path::Path, str::FromStr};

use anyhow::{Context, ensure};
use fleetmark_plan::{
    hostlist::{self, HostlistError, MAX_HOSTS},
    spelling::quoted,
    written::read_text,
};
use fleetmark_program::say;

/// A batch system's hostfile repeats a node for each of its cores.
const MAX_NAMES: usize = 1 << 22;

#[derive(Clone, Default)]
pub struct Nodes(pub Vec<String>);

impl Nodes {
    /// A file is looked for in `base`.
    pub fn read(text: &str, base: &Path) -> anyhow::Result<Self> {
        if let Some(path) = text.strip_prefix('@').map(|file| base.join(file)) {
            let names = read_text(&path).and_then(|text| hostfile(&text));
            return Ok(Self(
                names.with_context(|| format!("the hostfile {}", path.display()))?,
            ));
        }
        let names = hostlist::expand(text);
        if base.join(text).is_file() {
            let hint = format!(
                "to read the file {}, put an @ before its name",
                quoted(text)
            );
            ensure!(names.is_ok(), hint);
            // A node may well have the name of a file.
            say(&format!("Taking {} for a hostlist; {hint}.", quoted(text)));
        }
        Ok(Self(names?))
    }

    /// A list of the nodes at fault may well be empty.
    pub fn read_or_none(text: &str, base: &Path) -> anyhow::Result<Self> {
        match Self::read(text, base) {
            Err(error) if matches!(error.downcast_ref(), Some(HostlistError::Empty)) => {
                Ok(Self::default())
            }
            read => read,
        }
    }
}

impl FromStr for Nodes {
    type Err = String;

    /// In one message, since clap shows no causes.
    fn from_str(text: &str) -> Result<Self, String> {
        Self::read(text, Path::new("")).map_err(|error| format!("{error:#}"))
    }
}

/// The names in the order written, each once.
pub fn hostfile(text: &str) -> anyhow::Result<Vec<String>> {
    let (mut names, mut seen, mut count) = (Vec::new(), HashSet::new(), 0);
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let hosts = hosts(line).with_context(|| format!("line {number}"))?;
        count += hosts.len();
        names.extend(hosts.into_iter().filter(|name| seen.insert(name.clone())));
        ensure!(names.len() <= MAX_HOSTS, HostlistError::TooMany);
        ensure!(count <= MAX_NAMES, "it has more than {MAX_NAMES} names");
    }
    ensure!(!names.is_empty(), HostlistError::Empty);
    Ok(names)
}

/// What stands before a comment, Open MPI's `slots=4` and the like, or MPICH's `:4`.
fn hosts(line: &str) -> anyhow::Result<Vec<String>> {
    let mut hosts = line.split('#').next().unwrap_or_default();
    if let Some((before, _)) = hosts.split_once('=') {
        let cut = before.trim().rsplit_once(char::is_whitespace);
        (hosts, _) = cut.context("it needs a node's name before any KEY=VALUE")?;
    }
    let is_count = |text: &str| text.trim().parse::<u32>().is_ok();
    let counted = hosts.trim().rsplit_once([':', ' ', '\t']);
    let hosts = counted
        .filter(|(_, count)| is_count(count))
        .map_or(hosts, |it| it.0);
    match hostlist::expand(hosts) {
        Err(HostlistError::Empty) => Ok(Vec::new()),
        names => Ok(names?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hostfile_reads_the_same_whichever_program_it_is_for() {
        for text in [
            "n2\nn1\nn3",
            "# rack 7\r\nn2 slots=8 max_slots=8\r\n\r\n  n1\tslots = 8 # new\r\nn3 slots=4",
            "n2:8\nn1:8\nn3 4",
            "n2\nn2\nn1\nn1\nn3\nn3\n",
            "n2,n[1-3]",
        ] {
            assert_eq!(hostfile(text).unwrap(), ["n2", "n1", "n3"], "{text:?}");
        }
    }

    #[test]
    fn a_wrong_hostfile_is_refused_with_the_cause() {
        for (text, cause) in [
            ("# none", "names no node"),
            ("n1\r\nslots=4", "line 2: it needs a node's name"),
            ("n1:x", "not a node name"),
            ("a[1-65536]\nb", "more than 65536 nodes"),
        ] {
            let error = format!("{:#}", hostfile(text).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
