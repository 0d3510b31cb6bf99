//! The users' service.

use std::{path::Path, sync::Arc, time::Duration};

use fleetmark_plan::hostlist;
use fleetmark_proto::v1::{
    AgentList, BenchmarkList, DeleteReply, DeleteRequest, Layout, ListRequest, ProfilePage,
    ResultPage, ResultsRequest, Run, RunList, RunRequest, SubmitRequest, Verdict,
    runs_server::Runs,
};
use fleetmark_proto::{REQUEST_ID, SKIP_DAMAGED};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response};

use super::{
    handle::{EngineHandle, stopping},
    recorder::Recorder,
    storage::Storage,
};
use crate::{
    analysis::retest::Kept,
    scheduling::engine::{Event, Fleet},
    storage::{Store, StoreError},
};

/// The least time between two looks by one watcher.
const WATCH_PERIOD: Duration = Duration::from_millis(50);
/// Freeing a vast run's space goes on after the reply.
const DELETE_WAIT: Duration = Duration::from_secs(45);

pub(super) type Reply<T> = tonic::Result<Response<T>>;

/// What a run is queued with, beside its layout.
#[derive(Default)]
pub struct Order {
    pub kept: Option<Kept>,
    /// The id that makes it safe to repeat.
    pub request: Option<String>,
    pub is_patrol: bool,
}

#[derive(Clone)]
pub struct RunService {
    pub engine: EngineHandle,
    pub storage: Storage,
    pub recorder: Recorder,
    pub state: Arc<Path>,
    /// Whether runs go on after a restart.
    pub resumable: bool,
}

impl RunService {
    pub async fn run(&self, id: u32) -> tonic::Result<Run> {
        self.storage.read(move |store| store.run(id)).await
    }

    async fn reply<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Store) -> Result<T, StoreError> + Send + 'static,
    ) -> Reply<T> {
        self.storage.read(look).await.map(Response::new)
    }

    async fn follow(self, mut run: Run, watcher: mpsc::Sender<tonic::Result<Run>>) {
        let mut commits = self.storage.commits();
        commits.mark_changed();
        while watcher.send(Ok(run.clone())).await.is_ok() && !run.state().has_ended() {
            let shown = run.clone();
            while run == shown {
                let next = async {
                    tokio::time::sleep(WATCH_PERIOD).await;
                    commits.changed().await.map_err(|_| stopping())?;
                    self.run(shown.id).await
                };
                run = tokio::select! {
                    () = watcher.closed() => return,
                    next = next => match next {
                        Ok(run) => run,
                        Err(status) => return drop(watcher.send(Err(status)).await),
                    },
                };
            }
        }
    }
}

/// A client that does not know of damage must not take the rest for the whole.
fn check_damage(request: &Request<ResultsRequest>, rows: u64) -> tonic::Result<()> {
    match rows > 0 && !request.metadata().contains_key(SKIP_DAMAGED) {
        true => Err(tonic::Status::data_loss(
            "some of the run's results are damaged: a newer client reads the rest",
        )),
        false => Ok(()),
    }
}

#[tonic::async_trait]
impl Runs for RunService {
    type WatchStream = ReceiverStream<tonic::Result<Run>>;

    async fn submit(&self, request: Request<SubmitRequest>) -> Reply<Run> {
        let id = request
            .metadata()
            .get(REQUEST_ID)
            .filter(|it| !it.is_empty());
        let id = id.map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned());
        if let Some(run) = self.earlier(&id).await? {
            return Ok(Response::new(run));
        }
        let (layout, kept) = self.lay_out(request.into_inner()).await?;
        let order = Order {
            kept,
            request: id,
            is_patrol: false,
        };
        // In a task, so that a client that hangs up cannot leave a run stored and never started.
        let queued = tokio::spawn(self.clone().queue(layout, order)).await;
        queued.map_err(|_| stopping())?.map(Response::new)
    }

    async fn preview(&self, request: Request<SubmitRequest>) -> Reply<Layout> {
        let (mut layout, kept) = self.lay_out(request.into_inner()).await?;
        if let Some(kept) = kept {
            self.take_over(&kept, &mut layout, None).await?;
        }
        Ok(Response::new(layout))
    }

    async fn watch(&self, request: Request<RunRequest>) -> Reply<Self::WatchStream> {
        let run = self.run(request.get_ref().id).await?;
        let (watcher, stream) = mpsc::channel(1);
        tokio::spawn(self.clone().follow(run, watcher));
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    async fn cancel(&self, request: Request<RunRequest>) -> Reply<Run> {
        let id = self.run(request.get_ref().id).await?.id;
        self.engine.tell(Event::Cancel(id)).await?;
        // Once the engine answers, it has acted, so what is read next has the cancellation in it.
        self.engine.ask(|_| ()).await?;
        self.run(id).await.map(Response::new)
    }

    async fn delete(&self, request: Request<DeleteRequest>) -> Reply<DeleteReply> {
        let (storage, ids) = (self.storage.clone(), request.into_inner().ids);
        let recorder = self.recorder.clone();
        // In a task, so that the space is freed even if the client hangs up.
        let deleting = tokio::spawn(async move {
            // On a full disk this fails, and making room matters more.
            let _ = recorder.catch_up().await;
            storage.call(move |writer| writer.delete(&ids)).await?;
            storage.sweep().await?;
            Ok(Response::new(DeleteReply {}))
        });
        let outcome = tokio::time::timeout(DELETE_WAIT, deleting).await;
        outcome.map_or(Ok(Response::new(DeleteReply {})), |joined| {
            joined.map_err(|_| stopping())?
        })
    }

    async fn get_run(&self, request: Request<RunRequest>) -> Reply<Run> {
        self.run(request.get_ref().id).await.map(Response::new)
    }

    async fn get_layout(&self, request: Request<RunRequest>) -> Reply<Layout> {
        let id = request.get_ref().id;
        self.reply(move |store| store.layout(id)).await
    }

    async fn get_verdict(&self, request: Request<RunRequest>) -> Reply<Verdict> {
        let id = request.get_ref().id;
        self.reply(move |store| store.verdict(id)).await
    }

    async fn list_results(&self, request: Request<ResultsRequest>) -> Reply<ResultPage> {
        let ResultsRequest { run, after } = *request.get_ref();
        let page = self.reply(move |store| store.results(run, after)).await?;
        check_damage(&request, page.get_ref().damaged).map(|()| page)
    }

    async fn list_profiles(&self, request: Request<ResultsRequest>) -> Reply<ProfilePage> {
        let ResultsRequest { run, after } = *request.get_ref();
        let page = self.reply(move |store| store.profiles(run, after)).await?;
        check_damage(&request, page.get_ref().damaged).map(|()| page)
    }

    async fn list_runs(&self, _: Request<ListRequest>) -> Reply<RunList> {
        let runs = self.storage.read(|store| store.runs()).await?;
        Ok(Response::new(RunList { runs }))
    }

    async fn list_agents(&self, _: Request<ListRequest>) -> Reply<AgentList> {
        let mut agents = self.engine.ask(Fleet::list).await?;
        agents.sort_by(|a, b| hostlist::natural_cmp(&a.name, &b.name));
        Ok(Response::new(AgentList { agents }))
    }

    async fn list_benchmarks(&self, _: Request<ListRequest>) -> Reply<BenchmarkList> {
        let benchmarks = self.engine.ask(|fleet| fleet.catalogue().to_vec()).await?;
        Ok(Response::new(BenchmarkList { benchmarks }))
    }
}
