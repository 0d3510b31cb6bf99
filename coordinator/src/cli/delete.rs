//! `coordinator delete`.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::ensure;
use clap::Args;
use fleetmark_program::Format;
use fleetmark_proto::v1::{Run, RunState};
use fleetmark_results::words;

use super::{
    client::{Client, Remote},
    output::{Output, say},
    source::{Located, Location, Source},
};
use crate::{
    scheduling::engine::Change,
    server::StateFolder,
    storage::{StoreError, Writer},
};

#[derive(Args)]
pub struct Delete {
    /// The runs' numbers
    #[arg(value_name = "RUN", required_unless_present = "older_than", value_parser = clap::value_parser!(u32).range(1..))]
    runs: Vec<u32>,
    /// Delete every run that ended longer ago than this, such as 90d
    #[arg(long, value_name = "DURATION", conflicts_with = "runs", value_parser = age)]
    older_than: Option<Duration>,
    /// List the runs, and delete nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    at: Location,
}

impl Delete {
    pub async fn execute(self) -> anyhow::Result<()> {
        let place = self.at.locate()?;
        let mut runs = Source::at(place.clone()).await?.runs().await?;
        let is_unknown = |id: &&u32| !runs.iter().any(|run| run.id == **id);
        if let Some(&id) = self.runs.iter().find(is_unknown) {
            return Err(StoreError::NoSuchRun(id).into());
        }
        runs.retain(|run| self.runs.contains(&run.id) || is_older(run, self.older_than));
        let ids: Vec<u32> = runs.iter().map(|run| run.id).collect();
        match place {
            _ if self.dry_run => {}
            Located::Served(remote) => Client::connect(remote).await?.delete(&ids).await?,
            Located::Stored(state) => delete_in(&state, &ids).await?,
        }
        let verb = if self.dry_run {
            "Would delete"
        } else {
            "Deleted"
        };
        say(&format!(
            "{verb} {}.",
            words::counted(ids.len() as u64, "run")
        ));
        self.output.print(|out, format| match format {
            Format::Text if runs.is_empty() => Ok(()),
            _ => fleetmark_output::runs(out, format, &runs),
        })
    }
}

/// At least a day, since `6m` is six minutes and may have been meant as months.
fn age(text: &str) -> anyhow::Result<Duration> {
    let age = humantime::parse_duration(text).unwrap_or_default();
    ensure!(
        age >= Duration::from_hours(24),
        "write a day or more, such as 30d or 6months"
    );
    Ok(age)
}

fn is_older(run: &Run, age: Option<Duration>) -> bool {
    let ended_ago =
        words::time(run.ended_ms).and_then(|at| SystemTime::now().duration_since(at).ok());
    age.zip(ended_ago).is_some_and(|(age, ago)| ago > age)
}

/// A database has one writer, so a coordinator that is using the folder is asked to do it.
async fn delete_in(state: &Path, runs: &[u32]) -> anyhow::Result<()> {
    let Some(_folder) = StateFolder::try_lock(state)? else {
        return Client::connect(Remote::of(state)).await?.delete(runs).await;
    };
    let mut writer = Writer::open(state)?;
    // With no coordinator, nothing else would end a run that was killed.
    let ending = |&id| {
        (
            id,
            Change::State(RunState::Cancelled, "it was deleted".into()),
        )
    };
    writer.commit(runs.iter().map(ending).collect())?;
    writer.delete(runs)?;
    while writer.sweep()? {}
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_that_ended_long_enough_ago_is_old() {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        let ended = |hours| (now - Duration::from_hours(hours)).as_millis() as u64;
        for (ended_ms, is_old) in [(ended(49), true), (ended(47), false), (0, false)] {
            let run = Run {
                ended_ms,
                ..Run::default()
            };
            assert_eq!(is_older(&run, age("2d").ok()), is_old);
            assert!(!is_older(&run, None));
        }
        assert!(age("6m").is_err());
    }
}
