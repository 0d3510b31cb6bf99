//! The baselines of `control_plane.py`: bare gRPC over TLS, and a barrier through a coordinator.
//!
//!     wire serve ACCESS                       echoes, and writes ACCESS
//!     wire echo ACCESS CONNECTIONS SECONDS    prints messages a second, and the median round trip in us
//!     wire barrier ACCESS NAME EXCHANGES      is an agent; prints each job's median barrier in us

use std::{
    env,
    path::Path,
    pin::Pin,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use fleetmark_agent::modelled::{self, Event, Order, Port, Workers, ending};
use fleetmark_proto::{
    Access, Role, SERVER_NAME,
    v1::{
        AgentMessage, Arrive, Cause, CoordinatorMessage, Hello, Offer, Release, Seat, Start,
        agent_message,
        agents_client::AgentsClient,
        agents_server::{Agents, AgentsServer},
        coordinator_message,
    },
};
use tokio::{runtime, sync::mpsc, task::JoinSet};
use tokio_stream::{Stream, StreamExt, wrappers::UnboundedReceiverStream};
use tonic::{
    Request, Response, Streaming,
    transport::{Identity, Server, ServerTlsConfig, server::TcpIncoming},
};

/// As much as NVSHMEM's id.
const PAYLOAD: [u8; 128] = [0; 128];

fn main() -> anyhow::Result<()> {
    let words: Vec<String> = env::args().skip(1).collect();
    let (many_threads, mut one_thread) = (
        runtime::Runtime::new,
        runtime::Builder::new_current_thread(),
    );
    let one_thread = one_thread.enable_all();
    match &Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["serve", access] => many_threads()?.block_on(serve(access.as_ref())),
        ["echo", access, connections, seconds] => {
            let connections = connections.parse()?;
            let echo = echo(
                access.as_ref(),
                connections,
                Duration::from_secs(seconds.parse()?),
            );
            // An agent has one thread, and a simulated fleet has all cores.
            let runtime = if connections == 1 {
                one_thread.build()
            } else {
                many_threads()
            };
            runtime?.block_on(echo)
        }
        ["barrier", access, name, exchanges] => {
            let agent = barrier(access.as_ref(), name, exchanges.parse()?);
            one_thread.build()?.block_on(agent)
        }
        _ => bail!("control_plane.py runs this"),
    }
}

struct Echo;

#[tonic::async_trait]
impl Agents for Echo {
    type JoinStream = Pin<Box<dyn Stream<Item = tonic::Result<CoordinatorMessage>> + Send>>;

    async fn join(
        &self,
        request: Request<Streaming<AgentMessage>>,
    ) -> tonic::Result<Response<Self::JoinStream>> {
        let answer = |message: AgentMessage| {
            let Some(agent_message::Kind::Arrive(arrive)) = message.kind else {
                return CoordinatorMessage::default();
            };
            let kind = Some(coordinator_message::Kind::Release(Release {
                seat: arrive.seat,
                exchange: arrive.exchange,
                payloads: vec![arrive.payload],
            }));
            CoordinatorMessage { kind }
        };
        let answers = request.into_inner().map(move |message| message.map(answer));
        Ok(Response::new(Box::pin(answers)))
    }
}

async fn serve(access_file: &Path) -> anyhow::Result<()> {
    let made = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()])?;
    let identity = Identity::from_pem(made.cert.pem(), made.signing_key.serialize_pem());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let access = Access {
        address: listener.local_addr()?.to_string(),
        token: "unchecked".into(),
        certificate: made.cert.pem(),
    };
    access.save(access_file)?;
    let router = Server::builder()
        .tls_config(ServerTlsConfig::new().identity(identity))?
        .add_service(AgentsServer::new(Echo));
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    Ok(router.serve_with_incoming(incoming).await?)
}

/// Keeps one message in flight on each connection.
async fn echo(access_file: &Path, connections: usize, time: Duration) -> anyhow::Result<()> {
    let access = Access::find(Role::Agent, Some(access_file))?;
    let mut streams = Vec::new();
    for _ in 0..connections {
        let (outbox, outgoing) = mpsc::unbounded_channel();
        let mut client = AgentsClient::new(access.connect().await?);
        let joined = client.join(UnboundedReceiverStream::new(outgoing)).await?;
        streams.push((outbox, joined.into_inner()));
    }
    let (started, mut tasks) = (Instant::now(), JoinSet::new());
    for (outbox, mut inbox) in streams {
        tasks.spawn(async move {
            let mut trips = Vec::new();
            while started.elapsed() < time {
                let kind = Some(agent_message::Kind::Arrive(Arrive {
                    seat: Some(Seat::default()),
                    payload: PAYLOAD[..].into(),
                    ..Arrive::default()
                }));
                let sent = Instant::now();
                outbox.send(AgentMessage { kind })?;
                inbox.message().await?.context("the echo has stopped")?;
                trips.push(sent.elapsed());
            }
            anyhow::Ok(trips)
        });
    }
    let trips: Vec<_> = tasks
        .join_all()
        .await
        .into_iter()
        .collect::<Result<_, _>>()?;
    let (elapsed, trips) = (started.elapsed(), trips.concat());
    let rate = 2.0 * trips.len() as f64 / elapsed.as_secs_f64();
    println!("{rate} {}", median_us(trips));
    Ok(())
}

/// Workers that do nothing but meet, so many times.
struct Meeting(usize);

impl Workers for Meeting {
    fn launch(&self, _: Start, mut port: Port) {
        let exchanges = self.0;
        tokio::spawn(async move {
            let mut waits = Vec::new();
            while waits.len() < exchanges {
                let (payload, arrived) = (PAYLOAD.to_vec(), Instant::now());
                port.tell(Event::Arrived {
                    payload,
                    group: false,
                });
                if let Order::Kill(reason) = port.order().await {
                    return port.tell(Event::Ended(ending(Cause::Aborted, reason)));
                }
                waits.push(arrived.elapsed());
            }
            println!("{}", median_us(waits));
            port.tell(Event::Ended(ending(
                Cause::Skipped,
                "it only timed barriers",
            )));
        });
    }
}

async fn barrier(access_file: &Path, name: &str, exchanges: usize) -> anyhow::Result<()> {
    let offer = |benchmark| Offer {
        between_hosts: None,
        benchmark: Some(benchmark),
        unavailable: String::new(),
    };
    let hello = Hello {
        name: name.into(),
        offers: modelled::catalogue().into_iter().map(offer).collect(),
        simulated: true,
        ..Hello::default()
    };
    modelled::run(
        hello,
        Access::find(Role::Agent, Some(access_file))?,
        Meeting(exchanges),
        std::future::pending(),
    )
    .await
}

fn median_us(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e6
}
