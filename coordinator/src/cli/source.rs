//! Reads runs alike from a state folder and from a coordinator.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::bail;
use clap::Args;
use fleetmark_output::{FleetProfile, Results, Rows, RunData};
use fleetmark_program::{say, unix_ms};
use fleetmark_proto::{
    default_state_dir,
    v1::{FleetStatus, HistoryRequest, JobProfile, Layout, PartHistory, Run, RunState, Verdict},
};
use tokio::{
    runtime::Handle,
    task::block_in_place,
    time::{Instant, sleep, timeout},
};

use super::{
    client::{Client, Remote},
    exit::Exit,
    run_name::RunName,
};
use crate::{
    analysis::history,
    server::StateFolder,
    storage::{DAMAGED, Store, StoreError, Writer},
};

/// How long the coordinator that is using a state folder gets to answer for it.
const CONNECT_LIMIT: Duration = Duration::from_secs(3);
const COMMIT_LIMIT: Duration = Duration::from_secs(60);

/// Where runs are kept.
#[derive(Args)]
pub struct Location {
    /// The state folder with the runs, which works with no coordinator [default: ~/.local/state/fleetmark, unless --access or --address is given]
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

impl Located {
    /// A database has one writer, so a coordinator that is using the folder is asked to do it.
    pub async fn change<T>(
        &self,
        stored: impl FnOnce(&mut Writer) -> Result<T, StoreError>,
        served: impl AsyncFnOnce(&mut Client) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let remote = match self {
            Self::Served(remote) => remote.clone(),
            Self::Stored(state) if !Store::exists(state) => {
                bail!(StoreError::NoDatabase(state.clone()))
            }
            Self::Stored(state) => match StateFolder::try_lock(state)? {
                Some(_folder) => {
                    let mut writer = Writer::open(state)?;
                    let done = stored(&mut writer);
                    writer.keep_space_back();
                    return Ok(done?);
                }
                None => Remote::of(state),
            },
        };
        served(&mut Client::connect(remote).await?).await
    }

    /// For reading the history, to which it first adds the runs of an earlier format.
    pub async fn with_history(self) -> anyhow::Result<Source> {
        if let Self::Stored(state) = &self
            && !StateFolder::is_in_use(state)
            && unlocked(state).await?.is_history_behind()?
        {
            say("Adding the stored runs to the history. This is done once.");
            self.change(history::catch_up, async |_| Ok(())).await?;
        }
        Source::at(self).await
    }
}

pub struct Source {
    way: Way,
    /// The folder that was asked for, however it is read.
    state: Option<PathBuf>,
    /// Its coordinator is tried only once.
    may_ask: bool,
    /// What has been said to be damaged.
    damage: BTreeSet<String>,
}

enum Way {
    Stored(Box<Store>),
    Served(Box<Client>),
}

impl Way {
    /// A busy coordinator changes its folder too often for a reader with no locks, so it is asked.
    async fn into(state: &Path, may_ask: &mut bool) -> anyhow::Result<Self> {
        if *may_ask && StateFolder::is_in_use(state) {
            *may_ask = false;
            if let Ok(Ok(client)) = timeout(CONNECT_LIMIT, Client::connect(Remote::of(state))).await
            {
                return Ok(Self::Served(Box::new(client)));
            }
        }
        Ok(Self::Stored(Box::new(unlocked(state).await?)))
    }
}

async fn unlocked(state: &Path) -> anyhow::Result<Store> {
    let started = Instant::now();
    while started.elapsed() < COMMIT_LIMIT {
        if let Some(store) = Store::open_unlocked(state)? {
            return Ok(store);
        } else if !StateFolder::is_in_use(state) {
            // Its coordinator was killed in a commit, which this undoes.
            Store::open_for_reading(state)?;
        }
        sleep(Duration::from_millis(2)).await;
    }
    bail!(
        "the coordinator that uses {} is stuck while writing to its database, and does not answer",
        state.display()
    )
}

impl From<Client> for Source {
    fn from(client: Client) -> Self {
        Self {
            way: Way::Served(Box::new(client)),
            state: None,
            may_ask: false,
            damage: BTreeSet::new(),
        }
    }
}

impl Source {
    pub async fn open(location: Location) -> anyhow::Result<Self> {
        Self::at(location.locate()?).await
    }

    pub async fn at(location: Located) -> anyhow::Result<Self> {
        let mut may_ask = true;
        match location {
            Located::Stored(state) => Ok(Self {
                way: Way::into(&state, &mut may_ask).await?,
                state: Some(state),
                may_ask,
                damage: BTreeSet::new(),
            }),
            Located::Served(remote) => Ok(Client::connect(remote).await?.into()),
        }
    }

    /// A folder's coordinator may start or stop between two readings.
    async fn read<T>(
        &mut self,
        stored: impl Fn(&Store) -> Result<T, StoreError>,
        served: impl AsyncFn(&mut Client) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        loop {
            let is_unreachable = |error: &anyhow::Error| Exit::of_error(error) == Exit::Unreachable;
            let (read, is_void) = match &mut self.way {
                Way::Stored(store) => (stored(store).map_err(Into::into), store.has_changed()),
                Way::Served(client) => {
                    let read = served(client).await;
                    let has_gone = read.as_ref().is_err_and(is_unreachable);
                    (read, has_gone)
                }
            };
            match self.state.as_ref().filter(|_| is_void) {
                Some(state) => self.way = Way::into(state, &mut self.may_ask).await?,
                None => return read,
            }
        }
    }

    /// `exit`, unless that would pass something damaged for complete.
    pub fn unless_damaged(&self, exit: Exit) -> Exit {
        if exit == Exit::Complete && !self.damage.is_empty() {
            Exit::Incomplete
        } else {
            exit
        }
    }

    fn report_damage(&mut self, what: String) {
        if self.damage.insert(what.clone()) {
            say(&format!("Warning: {DAMAGED}{what}."));
        }
    }

    fn report_rows(&mut self, what: &str, run: u32, rows: u64) {
        if rows > 0 {
            self.report_damage(format!(
                "some {what} of run {run} cannot be read, and are left out. `submit --resume {run}` measures them again"
            ));
        }
    }

    pub async fn runs(&mut self) -> anyhow::Result<Vec<Run>> {
        self.read(Store::runs, async |client| client.runs().await)
            .await
    }

    /// The number of a run, or 0 for the latest if none is named.
    pub async fn find(&mut self, name: Option<&RunName>) -> anyhow::Result<u32> {
        RunName::find(name, async || self.runs().await).await
    }

    pub async fn run(&mut self, id: u32) -> anyhow::Result<Run> {
        self.read(|store| store.run(id), async |client| client.run(id).await)
            .await
    }

    pub async fn layout(&mut self, id: u32) -> anyhow::Result<Layout> {
        self.read(
            |store| store.layout(id),
            async |client| client.layout(id).await,
        )
        .await
    }

    pub async fn status(&mut self, is_simulated: bool) -> anyhow::Result<FleetStatus> {
        let stored = |store: &Store| history::status(store, is_simulated, unix_ms());
        self.read(stored, async |client| client.status(is_simulated).await)
            .await
    }

    pub async fn history(&mut self, request: &HistoryRequest) -> anyhow::Result<PartHistory> {
        self.read(
            |store| history::history(store, request),
            async |client| client.history(request).await,
        )
        .await
    }

    /// One that is damaged is taken for one that failed, which leaves the results readable.
    async fn verdict(&mut self, id: u32) -> anyhow::Result<Verdict> {
        let read = self
            .read(
                |store| store.verdict(id),
                async |client| client.verdict(id).await,
            )
            .await;
        let Some(StoreError::Damaged(what)) = read.as_ref().err().and_then(|it| it.downcast_ref())
        else {
            return read;
        };
        self.report_damage(what.clone());
        Ok(Verdict {
            failure: what.clone(),
            notes: vec![what.clone()],
            ..Verdict::default()
        })
    }

    /// A run with its verdict once it has ended, and its profile if it asked for one.
    pub async fn data(&mut self, id: u32) -> anyhow::Result<RunData<'_>> {
        let outline = self.without_cells(id).await?;
        let id = outline.run.id;
        let profile = is_profiled(&outline.layout).then(|| FleetProfile::merge(self.profiles(id)));
        let mut data = RunData::new(
            outline.run,
            outline.layout,
            ResultsOf(id, RefCell::new(self)),
        );
        (data.verdict, data.profile) = (outline.verdict, profile.transpose()?);
        Ok(data)
    }

    /// A run with its verdict alone, which is quick to read however large the run is.
    pub async fn without_cells(&mut self, id: u32) -> anyhow::Result<RunData<'static>> {
        let run = self.run(id).await?;
        let (id, layout) = (run.id, self.layout(run.id).await?);
        let verdict = match run.state() {
            RunState::Finished | RunState::Cancelled => Some(self.verdict(id).await?),
            // It says why, if it is the diagnosis that failed.
            RunState::Failed => Some(self.verdict(id).await?).filter(|it| !it.failure.is_empty()),
            _ => None,
        };
        let mut data = RunData::new(run, layout, Vec::new());
        data.verdict = verdict;
        Ok(data)
    }

    pub fn profiles(&mut self, run: u32) -> impl Iterator<Item = anyhow::Result<JobProfile>> {
        paged(move |after| {
            let served = async |client: &mut Client| client.profiles(run, after).await;
            let page = wait_for(self.read(|store| store.profiles(run, after), served))?;
            self.report_rows("profiles", run, page.damaged);
            Ok((page.profiles, page.cursor))
        })
    }
}

/// One run's.
struct ResultsOf<'a>(u32, RefCell<&'a mut Source>);

impl Results for ResultsOf<'_> {
    fn rows(&self) -> Rows<'_> {
        Box::new(paged(|after| {
            let (run, mut source) = (self.0, self.1.borrow_mut());
            let served = async |client: &mut Client| client.results(run, after).await;
            let page = wait_for(source.read(|store| store.results(run, after), served))?;
            source.report_rows("results", run, page.damaged);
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
