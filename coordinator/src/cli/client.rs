//! Calls to a coordinator, each with a time limit.

use std::{
    error::Error,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use fleetmark_proto::{
    Access, Connection, REQUEST_ID, Role, SKIP_DAMAGED,
    v1::{
        AcknowledgeRequest, Agent, Benchmark, DeleteRequest, FleetStatus, ForgetNodeRequest,
        HistoryRequest, Layout, ListRequest, PartHistory, Plan, ProfilePage, ResultPage,
        ResultsRequest, Run, RunRequest, StatusRequest, SubmitRequest, Verdict,
        parts_client::PartsClient, runs_client::RunsClient,
    },
};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Response, Status, Streaming};

use super::exit::Exit;
use crate::storage::{DAMAGED, StoreError};

/// How long a run's follower waits for its coordinator to come back.
pub const PATIENCE: Duration = Duration::from_secs(120);
pub const RETRY_PAUSE: Duration = Duration::from_millis(500);
const CALL_LIMIT: Duration = Duration::from_secs(60);
/// A layout holds every node's inventory.
const MAX_REPLY_BYTES: usize = 1 << 30;

/// Where a coordinator is.
#[derive(Args, Clone)]
#[command(next_help_heading = "Coordinator")]
pub struct Remote {
    /// The user.access file that `serve` wrote [default: the one in the default state folder]
    #[arg(long, value_name = "FILE", env = "FLEETMARK_ACCESS")]
    pub access: Option<PathBuf>,
    /// The coordinator's address, for example through an SSH tunnel [default: the one in the access file]
    #[arg(long, value_name = "HOST:PORT")]
    pub address: Option<String>,
}

impl Remote {
    /// The coordinator that is using this state folder.
    pub fn of(state: &Path) -> Self {
        Self {
            access: Some(Role::User.access_file(state)),
            address: None,
        }
    }

    /// The flags that lead another command to the same coordinator, each after a space.
    pub fn flags(&self) -> String {
        let access = self.access.as_ref().map(|file| file.to_string_lossy());
        let flags = [
            ("access", access.as_deref()),
            ("address", self.address.as_deref()),
        ];
        let written = flags.into_iter().filter_map(|(flag, value)| {
            Some(format!(" --{flag} {}", shlex::try_quote(value?).ok()?))
        });
        written.collect()
    }
}

struct Rpc {
    runs: RunsClient<Connection>,
    parts: PartsClient<Connection>,
}

pub struct Client {
    remote: Remote,
    address: String,
    certificate: String,
    rpc: Rpc,
    patience: Duration,
}

impl Client {
    pub async fn connect(remote: Remote) -> anyhow::Result<Self> {
        let mut access = Access::find(Role::User, remote.access.as_deref())?;
        if let Some(address) = &remote.address {
            access.address.clone_from(address);
        }
        let connection = timeout(CALL_LIMIT, access.connect()).await;
        let connection = connection.map_err(|_| explain(&silence(), &access.address))?;
        let connection = connection.map_err(|error| {
            let error = anyhow::Error::new(error);
            Exit::Unreachable.because(format!(
                "{error}: {}\nIs `coordinator serve` running there, and is this its access file?",
                error.root_cause()
            ))
        })?;
        Ok(Self {
            remote,
            address: access.address,
            certificate: access.certificate,
            rpc: Rpc {
                runs: RunsClient::new(connection.clone())
                    .max_decoding_message_size(MAX_REPLY_BYTES),
                parts: PartsClient::new(connection).max_decoding_message_size(MAX_REPLY_BYTES),
            },
            patience: Duration::ZERO,
        })
    }

    /// It stays the same if the coordinator moves.
    pub fn identity(&self) -> &str {
        &self.certificate
    }

    pub fn remote(&self) -> &Remote {
        &self.remote
    }

    /// From now on calls are tried again while the coordinator is away.
    pub fn be_patient(&mut self) {
        self.patience = PATIENCE;
    }

    async fn call<T>(
        &mut self,
        call: impl AsyncFn(&mut Rpc) -> tonic::Result<Response<T>>,
    ) -> anyhow::Result<T> {
        let give_up = Instant::now() + self.patience;
        loop {
            let status = match timeout(CALL_LIMIT, call(&mut self.rpc)).await {
                Ok(Ok(response)) => return Ok(response.into_inner()),
                Ok(Err(status)) => status,
                Err(_) => silence(),
            };
            if !is_outage(&status) || Instant::now() >= give_up {
                return Err(explain(&status, &self.address));
            }
            sleep(RETRY_PAUSE).await;
            // A coordinator that starts again may write another port into the access file.
            if let Ok(fresh) = Self::connect(self.remote.clone()).await {
                (self.rpc, self.address) = (fresh.rpc, fresh.address);
            }
        }
    }

    /// With the same `id`, which may be empty, it is safe to repeat.
    pub async fn submit(&mut self, plan: &Plan, id: &str) -> anyhow::Result<Run> {
        let request = || with_header(request(plan), REQUEST_ID, id);
        self.call(async |rpc| rpc.runs.submit(request()).await)
            .await
    }

    pub async fn preview(&mut self, plan: &Plan) -> anyhow::Result<Layout> {
        self.call(async |rpc| rpc.runs.preview(request(plan)).await)
            .await
    }

    /// The run as it is now, and its changes.
    pub async fn watch(&mut self, id: u32) -> anyhow::Result<(Run, Streaming<Run>)> {
        self.call(async |rpc| {
            let mut changes = rpc.runs.watch(RunRequest { id }).await?.into_inner();
            let run = changes.message().await?.ok_or_else(silence)?;
            Ok(Response::new((run, changes)))
        })
        .await
    }

    pub async fn cancel(&mut self, id: u32) -> anyhow::Result<Run> {
        self.call(async |rpc| rpc.runs.cancel(RunRequest { id }).await)
            .await
    }

    pub async fn delete(&mut self, ids: &[u32]) -> anyhow::Result<()> {
        let deleted =
            self.call(async |rpc| rpc.runs.delete(DeleteRequest { ids: ids.into() }).await);
        deleted.await.map(drop)
    }

    pub async fn run(&mut self, id: u32) -> anyhow::Result<Run> {
        self.call(async |rpc| rpc.runs.get_run(RunRequest { id }).await)
            .await
    }

    pub async fn layout(&mut self, id: u32) -> anyhow::Result<Layout> {
        self.call(async |rpc| rpc.runs.get_layout(RunRequest { id }).await)
            .await
    }

    pub async fn verdict(&mut self, id: u32) -> anyhow::Result<Verdict> {
        self.call(async |rpc| rpc.runs.get_verdict(RunRequest { id }).await)
            .await
    }

    pub async fn results(&mut self, run: u32, after: u64) -> anyhow::Result<ResultPage> {
        let request = || with_header(ResultsRequest { run, after }, SKIP_DAMAGED, "yes");
        self.call(async |rpc| rpc.runs.list_results(request()).await)
            .await
    }

    pub async fn profiles(&mut self, run: u32, after: u64) -> anyhow::Result<ProfilePage> {
        let request = || with_header(ResultsRequest { run, after }, SKIP_DAMAGED, "yes");
        self.call(async |rpc| rpc.runs.list_profiles(request()).await)
            .await
    }

    pub async fn runs(&mut self) -> anyhow::Result<Vec<Run>> {
        let list = self.call(async |rpc| rpc.runs.list_runs(ListRequest {}).await);
        Ok(list.await?.runs)
    }

    pub async fn agents(&mut self) -> anyhow::Result<Vec<Agent>> {
        let list = self.call(async |rpc| rpc.runs.list_agents(ListRequest {}).await);
        Ok(list.await?.agents)
    }

    pub async fn benchmarks(&mut self) -> anyhow::Result<Vec<Benchmark>> {
        let list = self.call(async |rpc| rpc.runs.list_benchmarks(ListRequest {}).await);
        Ok(list.await?.benchmarks)
    }

    pub async fn status(&mut self, simulated: bool) -> anyhow::Result<FleetStatus> {
        self.call(async |rpc| rpc.parts.get_status(StatusRequest { simulated }).await)
            .await
    }

    pub async fn history(&mut self, request: &HistoryRequest) -> anyhow::Result<PartHistory> {
        self.call(async |rpc| rpc.parts.get_history(request.clone()).await)
            .await
    }

    pub async fn acknowledge(
        &mut self,
        request: &AcknowledgeRequest,
    ) -> anyhow::Result<FleetStatus> {
        self.call(async |rpc| rpc.parts.acknowledge(request.clone()).await)
            .await
    }

    pub async fn forget(&mut self, node: &str) -> anyhow::Result<()> {
        let forgotten = self.call(async |rpc| {
            rpc.parts
                .forget_node(ForgetNodeRequest { node: node.into() })
                .await
        });
        forgotten.await.map(drop)
    }
}

fn request(plan: &Plan) -> SubmitRequest {
    SubmitRequest {
        plan: Some(plan.clone()),
    }
}

fn with_header<T>(message: T, name: &'static str, value: &str) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    if let Ok(value) = value.parse() {
        request.metadata_mut().insert(name, value);
    }
    request
}

fn silence() -> Status {
    Status::deadline_exceeded("it did not answer")
}

/// Whether the call went unanswered. tonic gives a source only to a status of its own making.
fn is_outage(status: &Status) -> bool {
    let code = status.code();
    status.source().is_some() || matches!(code, Code::Unavailable | Code::DeadlineExceeded)
}

fn explain(status: &Status, address: &str) -> anyhow::Error {
    let message = status.message();
    match status.code() {
        _ if is_outage(status) => {
            Exit::Unreachable.because(format!("lost the coordinator at {address}: {message}"))
        }
        Code::InvalidArgument | Code::ResourceExhausted | Code::NotFound | Code::OutOfRange => {
            Exit::BadInput.because(message)
        }
        Code::FailedPrecondition => Exit::Incomplete.because(message),
        Code::DataLoss => StoreError::Damaged(message.trim_start_matches(DAMAGED).into()).into(),
        Code::Unimplemented => Exit::BadInput.because(format!(
            "the coordinator at {address} is too old for this: upgrade it"
        )),
        Code::Unauthenticated | Code::PermissionDenied => Exit::Unreachable.because(format!(
            "the coordinator at {address} refused access: {message}"
        )),
        code => Exit::Unreachable.because(format!(
            "the coordinator at {address} failed ({code:?}): {message}"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_has_its_exit_status() {
        for (code, exit) in [
            (Code::InvalidArgument, Exit::BadInput),
            (Code::ResourceExhausted, Exit::BadInput),
            (Code::NotFound, Exit::BadInput),
            (Code::FailedPrecondition, Exit::Incomplete),
            (Code::Unauthenticated, Exit::Unreachable),
            (Code::Unavailable, Exit::Unreachable),
        ] {
            let error = explain(&Status::new(code, "the cause"), "head:7470");
            assert_eq!(Exit::of_error(&error), exit);
            assert!(error.to_string().ends_with("the cause"));
        }
    }

    #[test]
    fn flags_can_be_pasted_into_a_shell() {
        let remote = Remote {
            access: Some("my state/user.access".into()),
            address: None,
        };
        assert_eq!(remote.flags(), " --access 'my state/user.access'");
    }
}
