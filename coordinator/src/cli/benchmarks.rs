//! `coordinator benchmarks`.

use anyhow::Result;
use clap::Args;
use fleetmark_plan::{PlanError, covers, spelling};
use fleetmark_proto::v1::Benchmark;

use super::{
    client::{Client, Remote},
    output::Output,
};

#[derive(Args)]
pub struct Benchmarks {
    /// List only this benchmark, or a family such as nccl [default: all]
    name: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

impl Benchmarks {
    pub async fn execute(self) -> Result<()> {
        let mut benchmarks = catalogue(self.remote).await?;
        if let Some(name) = self.name.filter(|_| !benchmarks.is_empty()) {
            benchmarks = named(&name, &benchmarks)?;
        }
        self.output
            .print(|out, format| fleetmark_output::benchmarks(out, format, &benchmarks))
    }
}

fn named(name: &str, all: &[Benchmark]) -> Result<Vec<Benchmark>, PlanError> {
    let named = Vec::from_iter(all.iter().filter(|it| covers(name, &it.name)).cloned());
    let families = all.iter().filter_map(|it| it.name.split('.').next());
    match named.is_empty() {
        false => Ok(named),
        true => Err(PlanError::Benchmark {
            name: spelling::quoted(name),
            hint: spelling::hint(name, families.chain(all.iter().map(|it| &*it.name))),
        }),
    }
}

/// A coordinator that was named must answer. The default one need not: `run` leaves its access
/// file behind.
#[cfg(target_os = "linux")]
async fn catalogue(remote: Remote) -> Result<Vec<Benchmark>> {
    let is_named = remote.access.is_some() || remote.address.is_some();
    match Client::connect(remote).await {
        Ok(mut client) => client.benchmarks().await,
        Err(error) if is_named => Err(error),
        Err(_) => {
            super::output::say("No coordinator was found, so these are the built-in benchmarks.");
            Ok(fleetmark_agent::modelled::catalogue())
        }
    }
}

/// The benchmarks are built for Linux alone, so any other client has to ask.
#[cfg(not(target_os = "linux"))]
async fn catalogue(remote: Remote) -> Result<Vec<Benchmark>> {
    Client::connect(remote).await?.benchmarks().await
}
