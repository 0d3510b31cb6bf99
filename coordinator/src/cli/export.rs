//! `coordinator export`.

use std::{
    fs::{self, File, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;
use fleetmark_proto::v1::{RunState, Sweep};

use super::{
    LATEST,
    output::{Output, say},
    source::{Place, Source},
};
use crate::{
    export::{self, Form, Rows, Subject},
    plan::written::sweep,
    view::{Digest, FleetProfile, buffered},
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
        let is_profiled = layout.plan.as_ref().is_some_and(|plan| plan.profile);
        let profile = (is_profiled && self.format == Form::Json)
            .then(|| FleetProfile::merge(source.profiles(run.id)));
        let digest = Digest {
            profile: profile.transpose()?,
            verdict: match run.state() {
                RunState::Finished | RunState::Cancelled => Some(source.verdict(run.id).await?),
                _ => None,
            },
        };
        if !run.state().has_ended() {
            say(&format!(
                "Run {} has not ended, so this is a part of it.",
                run.id
            ));
        }
        let subject = Subject::new(run, layout, digest).narrow(&self.bench, &self.params)?;
        let mut write =
            |out: &mut dyn Write| export::write(out, self.format, &subject, &mut source);
        match self.output.filter(|path| path != Path::new("-")) {
            Some(path) => replace(&path, write)
                .with_context(|| format!("cannot export to {}", path.display())),
            None => Output::default().print(|out, _| write(out)),
        }
    }
}

/// A reader never sees half a file, and a failure leaves the old one. Links and devices, such as
/// /dev/stdout, are written through.
fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mode = match fs::symlink_metadata(path) {
        Ok(old) if !old.is_file() => return buffered(&mut File::create(path)?, write),
        Ok(old) => old.permissions(),
        Err(_) => Permissions::from_mode(0o666),
    };
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut draft = tempfile::Builder::new()
        .permissions(mode)
        .tempfile_in(folder)?;
    buffered(&mut draft, write)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}
