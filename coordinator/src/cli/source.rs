//! Reads runs alike from a state folder and from a coordinator.

use std::path::{Path, PathBuf};

use clap::Args;
use fleetmark_proto::{
    default_state_dir,
    v1::{CellResult, Layout, ResultPage, Run},
};
use tokio::{runtime::Handle, task::block_in_place};

use super::client::{Client, Remote};
use crate::store::Store;

/// Where runs are kept.
#[derive(Args)]
pub struct Place {
    /// Read this state folder; no coordinator need be running
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

pub enum Source {
    Stored(Box<Store>),
    Served(Box<Client>),
}

impl Source {
    pub async fn open(Place { state, remote }: Place) -> anyhow::Result<Self> {
        if let Some(state) = state {
            return Self::stored(&state);
        }
        if remote.access.is_none() && remote.address.is_none() {
            let state = default_state_dir()?;
            if Store::exists(&state) {
                return Self::stored(&state);
            }
        }
        Ok(Self::Served(Box::new(Client::connect(remote).await?)))
    }

    pub fn stored(state: &Path) -> anyhow::Result<Self> {
        Ok(Self::Stored(Box::new(Store::open_for_reading(state)?)))
    }

    pub async fn runs(&mut self) -> anyhow::Result<Vec<Run>> {
        match self {
            Self::Stored(store) => Ok(store.runs()?),
            Self::Served(client) => client.runs().await,
        }
    }

    pub async fn run(&mut self, id: u32) -> anyhow::Result<Run> {
        match self {
            Self::Stored(store) => Ok(store.run(id)?),
            Self::Served(client) => client.run(id).await,
        }
    }

    pub async fn layout(&mut self, id: u32) -> anyhow::Result<Layout> {
        match self {
            Self::Stored(store) => Ok(store.layout(id)?),
            Self::Served(client) => client.layout(id).await,
        }
    }

    /// A run's results, with one page in memory at a time. An error ends them.
    pub fn results(&mut self, run: u32) -> impl Iterator<Item = anyhow::Result<CellResult>> {
        let mut cursor = Some(0);
        let pages = std::iter::from_fn(move || match self.page(run, cursor.take()?) {
            Ok(page) if page.results.is_empty() => None,
            Ok(page) => {
                cursor = Some(page.cursor);
                Some((page.results, None))
            }
            Err(error) => Some((Vec::new(), Some(Err(error)))),
        });
        pages.flat_map(|(results, error)| results.into_iter().map(Ok).chain(error))
    }

    fn page(&mut self, run: u32, after: u64) -> anyhow::Result<ResultPage> {
        match self {
            Self::Stored(store) => Ok(store.results(run, after)?),
            Self::Served(client) => {
                block_in_place(|| Handle::current().block_on(client.results(run, after)))
            }
        }
    }
}
