//! `coordinator export`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use fleetmark_plan::written::sweep;
use fleetmark_proto::v1::Sweep;

use super::{
    LATEST,
    output::say,
    source::{Location, Source},
};
use crate::output::{Destination, RunFormat};

#[derive(Args)]
pub struct Export {
    /// The run's number [default: the latest]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    run: Option<u32>,
    /// What to write
    #[arg(long, default_value = "json", ignore_case = true)]
    format: RunFormat,
    /// Write here, replacing the file once all is written [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Only this benchmark, or a family such as tcp; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    bench: Vec<String>,
    /// Only these values of a parameter; repeatable
    #[arg(long = "param", value_name = "KEY=V[,V...]", value_parser = sweep)]
    params: Vec<Sweep>,
    #[command(flatten)]
    at: Location,
}

impl Export {
    pub async fn execute(self) -> Result<()> {
        let mut source = Source::open(self.at).await?;
        let data = source.data(self.run.unwrap_or(LATEST)).await?;
        if !data.run.state().has_ended() {
            let id = data.run.id;
            say(&format!("Run {id} has not ended, so this is a part of it."));
        }
        let data = data.narrow(&self.bench, &self.params)?;
        let path = self.output.as_deref().unwrap_or(Path::new("-"));
        Destination::open(path)?.write(|out| self.format.write(out, &data))
    }
}
