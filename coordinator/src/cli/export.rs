//! `coordinator export`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use fleetmark_proto::v1::Sweep;

use super::{
    LATEST,
    output::say,
    source::{Place, Source},
};
use crate::{
    export::{self, Form, Rows, Subject},
    plan::written::sweep,
    report::Destination,
};

#[derive(Args)]
pub struct Export {
    /// The run's number [default: the latest]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    run: Option<u32>,
    /// What to write
    #[arg(long, default_value = "json", ignore_case = true)]
    format: Form,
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
    at: Place,
}

impl export::Results for Source {
    fn of_run(&mut self, run: u32) -> Rows<'_> {
        Box::new(self.results(run))
    }
}

impl Export {
    pub async fn execute(self) -> Result<()> {
        let mut source = Source::open(self.at).await?;
        let run = source.run(self.run.unwrap_or(LATEST)).await?;
        let layout = source.layout(run.id).await?;
        let digest = source.digest(&run, &layout).await?;
        if !run.state().has_ended() {
            say(&format!(
                "Run {} has not ended, so this is a part of it.",
                run.id
            ));
        }
        let subject = Subject::new(run, layout, digest).narrow(&self.bench, &self.params)?;
        let path = self.output.as_deref().unwrap_or(Path::new("-"));
        Destination::open(path)?
            .stream(|out| export::write(out, self.format, &subject, &mut source))
    }
}
