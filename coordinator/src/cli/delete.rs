//! `coordinator delete`.

use std::time::{Duration, SystemTime};

use anyhow::ensure;
use clap::Args;
use fleetmark_program::Format;
use fleetmark_proto::v1::Run;
use fleetmark_results::words;

use super::{
    output::{Output, say},
    run_name::RunName,
    source::{Location, Source},
};
use crate::{
    analysis::history,
    storage::{StoreError, Writer},
};

#[derive(Args)]
pub struct Delete {
    /// The numbers or labels of the runs to delete
    #[arg(value_name = "RUN", required_unless_present = "older_than")]
    runs: Vec<RunName>,
    /// Delete every run that ended longer ago than this, such as 90d
    #[arg(long, value_name = "DURATION", conflicts_with = "runs", value_parser = age)]
    older_than: Option<Duration>,
    /// List the runs that would be deleted, and delete nothing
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
        let named = self
            .runs
            .iter()
            .map(|it| it.among(&runs))
            .collect::<Result<Vec<_>, _>>()?;
        let is_unknown = |id: &&u32| !runs.iter().any(|run| run.id == **id);
        if let Some(&id) = named.iter().find(is_unknown) {
            return Err(StoreError::NoSuchRun(id).into());
        }
        runs.retain(|run| named.contains(&run.id) || is_older(run, self.older_than));
        let ids: Vec<u32> = runs.iter().map(|run| run.id).collect();
        if !self.dry_run {
            place
                .change(
                    |writer| delete_in(writer, &runs),
                    async |client| client.delete(&ids).await,
                )
                .await?;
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

fn delete_in(writer: &mut Writer, runs: &[Run]) -> Result<(), StoreError> {
    // On a full disk this fails, and making room matters more.
    let _ = history::catch_up(writer);
    // With no coordinator, nothing else would end a run that was killed.
    let ids = Vec::from_iter(runs.iter().map(|run| run.id));
    writer.fail(ids.iter().copied(), "it was deleted");
    writer.delete(&ids)?;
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
