//! An agent with modelled workers, against a coordinator whose part each test plays by hand.

use std::path::Path;

use fleetmark_proto::{
    Access, SERVER_NAME,
    v1::{
        AgentMessage, CoordinatorMessage, Measured, Report, Seat, Start, Welcome, agent_message,
        agents_server::{Agents, AgentsServer},
    },
};
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{
    Request, Response, Status, Streaming,
    transport::{Identity, Server, ServerTlsConfig, server::TcpIncoming},
};

use super::*;
use crate::worker::ending;

const SEAT: Seat = Seat {
    attempt: 5,
    rank: 0,
};
const NO_HEARTBEATS: u32 = 600_000;

/// Each measures one cell, then waits in an exchange until it is killed.
struct Model;

impl Workers for Model {
    fn launch(&self, _: Start, mut port: Port) {
        port.tell(Event::Measured(Box::<Measured>::default()));
        let (payload, group) = Default::default();
        port.tell(Event::Arrived { payload, group });
        tokio::spawn(async move {
            port.order().await;
            port.tell(Event::Ended(ending(Cause::Aborted, "")));
        });
    }
}

/// The coordinator's end of one stream.
struct Stream {
    from_agent: Streaming<AgentMessage>,
    to_agent: mpsc::UnboundedSender<Result<CoordinatorMessage, Status>>,
}

impl Stream {
    fn send(&self, kind: Option<Kind>) {
        self.to_agent.send(Ok(CoordinatorMessage { kind })).unwrap();
    }

    async fn receive(&mut self) -> agent_message::Kind {
        self.from_agent
            .message()
            .await
            .unwrap()
            .unwrap()
            .kind
            .unwrap()
    }

    async fn welcome(&mut self, heartbeat_ms: u32) -> Hello {
        let agent_message::Kind::Hello(hello) = self.receive().await else {
            panic!("no Hello");
        };
        let keep = hello.seats.clone();
        self.send(Some(Kind::Welcome(Welcome { keep, heartbeat_ms })));
        hello
    }

    /// Starts a job, and waits until it has measured its cell.
    async fn start_job(&mut self) {
        let seat = Some(SEAT);
        self.send(Some(Kind::Start(Start {
            seat,
            ..Start::default()
        })));
        while !matches!(self.receive().await, agent_message::Kind::Arrive(_)) {}
    }

    async fn report(&mut self) -> Report {
        match self.receive().await {
            agent_message::Kind::Report(report) => report,
            other => panic!("{other:?}"),
        }
    }
}

struct Coordinator(mpsc::UnboundedSender<Stream>);

#[tonic::async_trait]
impl Agents for Coordinator {
    type JoinStream = UnboundedReceiverStream<Result<CoordinatorMessage, Status>>;

    async fn join(
        &self,
        request: Request<Streaming<AgentMessage>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let (to_agent, replies) = mpsc::unbounded_channel();
        let from_agent = request.into_inner();
        let _ = self.0.send(Stream {
            from_agent,
            to_agent,
        });
        Ok(Response::new(replies.into()))
    }
}

struct Scene {
    streams: mpsc::UnboundedReceiver<Stream>,
    stop: oneshot::Sender<()>,
    agent: tokio::task::JoinHandle<Result<(), Refusal>>,
    _folder: TempDir,
}

impl Scene {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("agent.access");
        let streams = serve(&file);
        let (stop, stopped) = oneshot::channel();
        let agent = Agent::new(Hello::default(), Model);
        let stopped = async { stopped.await.unwrap_or_default() };
        let agent = tokio::spawn(agent.run(
            Dialer::new(crate::link::Credentials::File(Some(file)), None),
            stopped,
        ));
        Self {
            streams,
            stop,
            agent,
            _folder: folder,
        }
    }

    async fn accept(&mut self) -> Stream {
        let next = timeout(Duration::from_secs(60), self.streams.recv());
        next.await.unwrap().unwrap()
    }
}

fn serve(access_file: &Path) -> mpsc::UnboundedReceiver<Stream> {
    let made = rcgen::generate_simple_self_signed([SERVER_NAME.into()]).unwrap();
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let access = Access {
        address: incoming.local_addr().unwrap().to_string(),
        token: "token".into(),
        certificate: made.cert.pem(),
    };
    access.save(access_file).unwrap();
    let identity = Identity::from_pem(made.cert.pem(), made.signing_key.serialize_pem());
    let server = Server::builder().tls_config(ServerTlsConfig::new().identity(identity));
    let (joins, streams) = mpsc::unbounded_channel();
    let service = AgentsServer::new(Coordinator(joins));
    tokio::spawn(server.unwrap().serve_with_incoming(service, incoming));
    streams
}

#[tokio::test]
async fn a_job_outlives_a_broken_stream_and_says_everything_again() {
    let mut scene = Scene::new();
    let mut first = scene.accept().await;
    first.welcome(NO_HEARTBEATS).await;
    // To an older agent, this is how a newer coordinator's message looks.
    first.send(None);
    first.start_job().await;
    drop(first);
    let mut second = scene.accept().await;
    assert_eq!(second.welcome(NO_HEARTBEATS).await.seats, [SEAT]);
    let report = second.report().await;
    assert_eq!((report.cells.len(), report.ending), (1, None));
    assert!(matches!(
        second.receive().await,
        agent_message::Kind::Arrive(_)
    ));
}

#[tokio::test]
async fn a_silent_coordinator_gets_heartbeats_and_is_then_given_up() {
    let mut scene = Scene::new();
    let mut silent = scene.accept().await;
    silent.welcome(200).await;
    assert!(matches!(
        silent.receive().await,
        agent_message::Kind::Heartbeat(_)
    ));
    assert_eq!(scene.accept().await.welcome(200).await.seats, []);
}

#[tokio::test]
async fn a_taken_name_is_tried_again_but_a_refused_token_is_not() {
    let mut scene = Scene::new();
    for status in [Status::already_exists(""), Status::unauthenticated("")] {
        scene.accept().await.to_agent.send(Err(status)).unwrap();
    }
    assert!(matches!(scene.agent.await.unwrap(), Err(Refusal::Token)));
}

#[tokio::test]
async fn a_stopped_agent_reports_what_it_has_before_its_goodbye() {
    let mut scene = Scene::new();
    let mut stream = scene.accept().await;
    stream.welcome(NO_HEARTBEATS).await;
    stream.start_job().await;
    scene.stop.send(()).unwrap();
    let mut reports = vec![stream.report().await];
    if reports[0].ending.is_none() {
        reports.push(stream.report().await);
    }
    assert_eq!(reports.iter().flat_map(|report| &report.cells).count(), 1);
    assert!(matches!(
        stream.receive().await,
        agent_message::Kind::Goodbye(_)
    ));
    scene.agent.await.unwrap().unwrap();
}
