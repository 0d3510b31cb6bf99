//! Reads runs alike from a state folder and from a coordinator.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
};

use clap::Args;
use fleetmark_output::{FleetProfile, Results, Rows, RunData};
use fleetmark_proto::{
    default_state_dir,
    v1::{JobProfile, Layout, Run, RunState, Verdict},
};
use tokio::{runtime::Handle, task::block_in_place};

use super::client::{Client, Remote};
use crate::storage::Store;

/// Where runs are kept.
#[derive(Args)]
pub struct Location {
    /// Use this state folder; no coordinator need be running
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone)]
pub enum Located {
    Stored(PathBuf),
    Served(Remote),
}

impl Location {
    pub fn locate(self) -> anyhow::Result<Located> {
        let Self { state, remote } = self;
        if let Some(state) = state {
            return Ok(Located::Stored(state));
        }
        if remote.access.is_none() && remote.address.is_none() {
            let state = default_state_dir()?;
            if Store::exists(&state) {
                return Ok(Located::Stored(state));
            }
        }
        Ok(Located::Served(remote))
    }
}

pub enum Source {
    Stored(Box<Store>),
    Served(Box<Client>),
}

impl Source {
    pub async fn open(location: Location) -> anyhow::Result<Self> {
        Self::at(location.locate()?).await
    }

    pub async fn at(location: Located) -> anyhow::Result<Self> {
        match location {
            Located::Stored(state) => Self::stored(&state),
            Located::Served(remote) => Ok(Self::Served(Box::new(Client::connect(remote).await?))),
        }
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

    async fn verdict(&mut self, id: u32) -> anyhow::Result<Verdict> {
        match self {
            Self::Stored(store) => Ok(store.verdict(id)?),
            Self::Served(client) => client.verdict(id).await,
        }
    }

    /// A run with its verdict once it has ended, and its profile if it asked for one.
    pub async fn data(&mut self, id: u32) -> anyhow::Result<RunData<'_>> {
        let run = self.run(id).await?;
        let (id, layout) = (run.id, self.layout(run.id).await?);
        let profile = is_profiled(&layout).then(|| FleetProfile::merge(self.profiles(id)));
        let verdict = match run.state() {
            RunState::Finished | RunState::Cancelled => Some(self.verdict(id).await?),
            // It says why, if it is the diagnosis that failed.
            RunState::Failed => Some(self.verdict(id).await?).filter(|it| !it.failure.is_empty()),
            _ => None,
        };
        let mut data = RunData::new(run, layout, ResultsOf(id, RefCell::new(self)));
        (data.verdict, data.profile) = (verdict, profile.transpose()?);
        Ok(data)
    }

    pub fn profiles(&mut self, run: u32) -> impl Iterator<Item = anyhow::Result<JobProfile>> {
        paged(move |after| {
            let page = match self {
                Self::Stored(store) => store.profiles(run, after)?,
                Self::Served(client) => wait_for(client.profiles(run, after))?,
            };
            Ok((page.profiles, page.cursor))
        })
    }
}

/// One run's.
struct ResultsOf<'a>(u32, RefCell<&'a mut Source>);

impl Results for ResultsOf<'_> {
    fn rows(&self) -> Rows<'_> {
        Box::new(paged(|after| {
            let page = match &mut **self.1.borrow_mut() {
                Source::Stored(store) => store.results(self.0, after)?,
                Source::Served(client) => wait_for(client.results(self.0, after))?,
            };
            Ok((page.results, page.cursor))
        }))
    }
}

/// The items of all pages, with one page in memory at a time. An error ends them.
fn paged<T>(
    mut page: impl FnMut(u64) -> anyhow::Result<(Vec<T>, u64)>,
) -> impl Iterator<Item = anyhow::Result<T>> {
    let mut cursor = Some(0);
    let pages = std::iter::from_fn(move || match page(cursor.take()?) {
        Ok((items, _)) if items.is_empty() => None,
        Ok((items, next)) => {
            cursor = Some(next);
            Some((items, None))
        }
        Err(error) => Some((Vec::new(), Some(Err(error)))),
    });
    pages.flat_map(|(items, error)| items.into_iter().map(Ok).chain(error))
}

fn wait_for<T>(call: impl Future<Output = T>) -> T {
    block_in_place(|| Handle::current().block_on(call))
}

pub fn is_profiled(layout: &Layout) -> bool {
    layout.plan.as_ref().is_some_and(|plan| plan.profile)
}
