//! `coordinator compare`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use fleetmark_output::{Screen, json};
use fleetmark_program::Format;

use super::{
    exit::Exit,
    exported,
    output::Output,
    run_name::RunName,
    source::{Location, Source},
};
use crate::analysis::compare::{self, Pairing, Side, outcome::Origin};

const EXIT_STATUS: &str = "\
Exit status:
  0  there is no regression
  1  something has become slower, or has begun to fail
  2  the command or its input is wrong
  3  the runs have no measurement in common
  4  the coordinator cannot be reached, or refused access";

#[derive(Args)]
#[command(after_help = EXIT_STATUS)]
pub struct Compare {
    /// The baseline: a run's number or label, or a file from `export --format json`
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The run to compare with the baseline: a number, a label or an exported file
    #[arg(value_name = "B")]
    after: PathBuf,
    /// Ignore changes that are smaller than this percentage
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = percent)]
    tolerance: f32,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    at: Location,
}

fn percent(text: &str) -> Result<f32> {
    let number = text.trim_end_matches('%').trim().parse().ok();
    number
        .filter(|number| (0.1..=1000.0).contains(number))
        .context("write a percentage from 0.1 to 1000")
}

impl Compare {
    pub async fn execute(self) -> Result<Exit> {
        let inputs = [(Side::Before, self.before), (Side::After, self.after)];
        // Where there is no such file, a name that looks like none is a label.
        let id = |path: &PathBuf| {
            let text = path.to_str()?;
            let is_file =
                path.exists() || text == "-" || text.contains('/') || text.ends_with(".json");
            (text.parse::<u32>().is_ok() || !is_file).then(|| text.parse::<RunName>())
        };
        let mut source = match inputs.iter().any(|(_, input)| id(input).is_some()) {
            true => Some(Source::open(self.at).await?),
            false => None,
        };
        let mut pairing = Pairing::default();
        for (side, input) in inputs {
            let Some((id, source)) = id(&input).zip(source.as_mut()) else {
                let (origin, layout, rows) = exported::read(&input)?;
                pairing.read(side, origin, &layout, rows)?;
                continue;
            };
            let id = source.find(Some(&id?)).await?;
            let data = source.data(id).await?;
            let json::Run { state, label, .. } = json::Run::from(&data.run);
            let origin = Origin {
                id,
                state,
                simulated: data.run.simulated,
                label,
                file: None,
            };
            pairing.read(side, origin, &data.layout, data.rows())?;
        }
        let comparison = compare::compare(pairing, self.tolerance);
        self.output.print(|out, format| match format {
            Format::Json => comparison.write_json(out),
            Format::Text => comparison.write_text(out, Screen::of_stdout()),
        })?;
        Ok(match comparison.cells.compared {
            0 => Exit::Incomplete,
            _ if comparison.is_regression() => Exit::Findings,
            _ => source.map_or(Exit::Complete, |it| it.unless_damaged(Exit::Complete)),
        })
    }
}
