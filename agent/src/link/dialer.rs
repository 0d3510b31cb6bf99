//! Reaching the coordinator, however long that takes.

use std::{io, path::PathBuf, time::Duration};

use fleetmark_proto::{
    Access, AccessError, Role,
    v1::{Hello, Welcome},
};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status};
use tracing::{info, warn};

use super::{Link, explain};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// For one try, from reading the access file to the Welcome.
const TRY_LIMIT: Duration = Duration::from_secs(35);
/// A restarted agent's name is taken until the coordinator gives its old stream up.
const NAME_PATIENCE: Duration = Duration::from_secs(30);

/// Why trying again is of no use.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Access(AccessError),
    #[error(
        "the coordinator refused this agent's token: pass --access the agent.access file from the \
         coordinator's state folder"
    )]
    Token,
    #[error("another live agent is named {0}: stop it, or choose another name with --name")]
    NameTaken(String),
    #[error("the coordinator does not accept this agent: {0}")]
    Hello(String),
}

/// Why one try failed.
enum DialError {
    Transient(String),
    NameTaken,
    Final(Refusal),
}

impl From<AccessError> for DialError {
    fn from(error: AccessError) -> Self {
        match &error {
            AccessError::Read { source, .. } if source.kind() != io::ErrorKind::InvalidData => {}
            AccessError::Connect { .. } => {}
            _ => return Self::Final(Refusal::Access(error)),
        }
        let what = error.to_string();
        Self::Transient(format!(
            "{what}: {}",
            anyhow::Error::new(error).root_cause()
        ))
    }
}

impl From<Status> for DialError {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::Unauthenticated | Code::PermissionDenied => Self::Final(Refusal::Token),
            Code::InvalidArgument => Self::Final(Refusal::Hello(explain(&status))),
            Code::AlreadyExists => Self::NameTaken,
            _ => Self::Transient(format!("cannot join the coordinator: {}", explain(&status))),
        }
    }
}

/// Where an agent gets its access.
#[derive(Clone)]
pub enum Credentials {
    /// That file, or else the default one.
    File(Option<PathBuf>),
    /// From whoever started the agent.
    Given(Access),
}

impl Credentials {
    /// Reads a file anew, since a coordinator that starts again may replace it.
    fn access(self) -> Result<Access, AccessError> {
        match self {
            Self::File(file) => Access::find(Role::Agent, file.as_deref()),
            Self::Given(access) => Ok(access),
        }
    }
}

pub struct Dialer {
    credentials: Credentials,
    address: Option<String>,
    pause: Duration,
    joined: Option<Instant>,
}

impl Dialer {
    pub fn new(credentials: Credentials, address: Option<String>) -> Self {
        Self {
            credentials,
            address,
            pause: Duration::ZERO,
            joined: None,
        }
    }

    /// Tries until it is welcomed, or refused for good.
    pub async fn join(&mut self, hello: &Hello) -> Result<(Link, Welcome), Refusal> {
        // A link that breaks as soon as it is made counts as a failed try.
        if self.joined.is_some_and(|at| at.elapsed() > LONGEST_PAUSE) {
            self.pause = FIRST_PAUSE;
        }
        let mut taken_since = None;
        let mut last_said = String::new();
        loop {
            // Jitter keeps a fleet from returning to a restarted coordinator all at once.
            sleep(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            let silent = |_| {
                Err(DialError::Transient(
                    "the coordinator does not answer".into(),
                ))
            };
            let tried = timeout(TRY_LIMIT, self.try_once(hello.clone())).await;
            let trouble = match tried.unwrap_or_else(silent) {
                Ok(joined) => {
                    self.joined = Some(Instant::now());
                    return Ok(joined);
                }
                Err(DialError::Final(refusal)) => return Err(refusal),
                Err(DialError::NameTaken) => {
                    if taken_since.get_or_insert_with(Instant::now).elapsed() >= NAME_PATIENCE {
                        return Err(Refusal::NameTaken(hello.name.clone()));
                    }
                    "another agent has this name".to_owned()
                }
                Err(DialError::Transient(trouble)) => {
                    taken_since = None;
                    trouble
                }
            };
            if trouble != last_said {
                warn!("{trouble}; trying again");
                last_said = trouble;
            }
        }
    }

    async fn try_once(&self, hello: Hello) -> Result<(Link, Welcome), DialError> {
        let credentials = self.credentials.clone();
        let read = tokio::task::spawn_blocking(|| credentials.access());
        let mut access = read
            .await
            .map_err(|e| DialError::Transient(e.to_string()))??;
        if let Some(address) = &self.address {
            access.address.clone_from(address);
        }
        let joined = Link::open(access.connect().await?, hello).await?;
        info!("joined the coordinator at {}", access.address);
        Ok(joined)
    }
}
