//! `coordinator export`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use fleetmark_plan::written::sweep;
use fleetmark_proto::v1::Sweep;

use super::{
    exit::Exit,
    output::say,
    run_name::RunName,
    source::{Location, Source},
};
use crate::output::{Destination, ExportOptions, NoHealthyNode, RunFormat};

#[derive(Args)]
pub struct Export {
    /// The run's number or label [default: the latest]
    run: Option<RunName>,
    /// The format to write
    #[arg(long, default_value = "json", ignore_case = true)]
    format: RunFormat,
    /// The file to write, which is replaced only once the export is complete [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Export only this benchmark, or a family such as tcp; repeatable [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    bench: Vec<String>,
    /// Export only the cells with these values of a parameter; repeatable [default: all]
    #[arg(long = "param", value_name = "KEY=V[,V...]", value_parser = sweep)]
    params: Vec<Sweep>,
    #[command(flatten)]
    options: ExportOptions,
    #[command(flatten)]
    at: Location,
}

impl Export {
    pub async fn execute(self) -> Result<Exit> {
        let (format, options) = (self.format, self.options);
        ensure!(
            format == RunFormat::CsvMatrix || !options.by_node && options.rail.is_none(),
            "--by-node and --rail work only with --format csv-matrix"
        );
        ensure!(
            format == RunFormat::Hostlist || !options.healthy,
            "--healthy works only with --format hostlist"
        );
        let mut source = Source::open(self.at).await?;
        let id = source.find(self.run.as_ref()).await?;
        let data = source.data(id).await?;
        let (id, has_ended) = (data.run.id, data.run.state().has_ended());
        if format.needs_verdict() && !data.has_verdict() {
            return Err(Exit::Incomplete.because(match has_ended {
                true => {
                    format!("run {id} has no verdict; `coordinator show {id} --brief` says why")
                }
                false => format!("run {id} has no verdict yet; wait until it has ended"),
            }));
        }
        if !has_ended {
            say(&format!(
                "Run {id} has not ended, so this has only what it has measured so far."
            ));
        }
        let data = data.narrow(&self.bench, &self.params)?;
        let path = self.output.as_deref().unwrap_or(Path::new("-"));
        let written = Destination::open(path)?.write(|out| format.write_with(out, &data, options));
        written.map_err(|error| match error.is::<NoHealthyNode>() {
            true => Exit::Incomplete.because(NoHealthyNode.to_string()),
            false => error,
        })?;
        drop(data);
        Ok(source.unless_damaged(Exit::Complete))
    }
}
