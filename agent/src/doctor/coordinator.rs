//! Whether an agent could join the coordinator, found out without joining it.

use std::{io::ErrorKind, path::PathBuf, time::Duration};

use fleetmark_kernels::checks::{Check, Status};
use fleetmark_proto::{Access, AccessError, Role, v1::agents_client::AgentsClient};
use tokio::{
    net::{TcpStream, lookup_host},
    task::spawn_blocking,
    time::timeout,
};
use tonic::Code;

/// For each step: the file, the name, the connection, the handshake and the answer.
const PATIENCE: Duration = Duration::from_secs(10);
const COPY_AGAIN: &str = "pass --access the agent.access file from the coordinator's state folder";
const CHECK_ADDRESS: &str = "check that `coordinator serve` is running, and at this address; \
                             --address HOST:PORT names another";

#[derive(Debug, clap::Args)]
pub struct Target {
    /// The coordinator's agent.access file [default: the one in the default state folder, if any]
    #[arg(long, env = "FLEETMARK_ACCESS", value_name = "FILE")]
    access: Option<PathBuf>,
    /// Connect to the coordinator at this address, instead of the one in the access file
    #[arg(long, value_name = "HOST:PORT")]
    address: Option<String>,
}

impl Target {
    pub async fn check(&self) -> Check {
        let passed = async {
            let access = self.read().await?;
            self.reach(&access.address).await?;
            probe_token(&access).await?;
            let found = format!("{} is the right one, and takes the token", access.address);
            Ok(outcome(Status::Ok, found))
        };
        passed.await.unwrap_or_else(|check| check)
    }

    fn is_named(&self) -> bool {
        self.access.is_some() || self.address.is_some()
    }

    async fn read(&self) -> Result<Access, Check> {
        let file = self.access.clone();
        let read = spawn_blocking(move || Access::find(Role::Agent, file.as_deref()));
        let Ok(Ok(read)) = timeout(PATIENCE, read).await else {
            let found = "reading the access file hangs".into();
            return Err(miss(found, "check the file system that holds it"));
        };
        let mut access = read.map_err(|error| {
            let is_absent = match &error {
                AccessError::Read { source, .. } => source.kind() == ErrorKind::NotFound,
                other => matches!(other, AccessError::NoHome),
            };
            if is_absent && !self.is_named() {
                let found = "there is no access file, and `coordinator run` needs none";
                return outcome(Status::NotApplicable, found.into());
            }
            miss(format!("{:#}", anyhow::Error::new(error)), COPY_AGAIN)
        })?;
        access.address = self.address.clone().unwrap_or(access.address);
        Ok(access)
    }

    /// Plain TCP first, which tells the network's faults from those of TLS.
    async fn reach(&self, address: &str) -> Result<(), Check> {
        let found = timeout(PATIENCE, lookup_host(address)).await;
        let places = found
            .unwrap_or_else(|late| Err(late.into()))
            .map_err(|error| {
                let fix = "pass --address HOST:PORT with a name or number that this node knows";
                miss(format!("cannot look up {address}: {error}"), fix)
            })?;
        let places = Vec::from_iter(places);
        // Each has its share of the time, so that a silent one does not hide the next.
        let share = PATIENCE / places.len().max(1) as u32;
        let mut failure = ErrorKind::NotFound;
        for place in places {
            failure = match timeout(share, TcpStream::connect(place)).await {
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(error)) => error.kind(),
                Err(_) => ErrorKind::TimedOut,
            };
        }
        Err(unreached(address, failure, self.is_named()))
    }
}

fn unreached(address: &str, failure: ErrorKind, is_named: bool) -> Check {
    let refused = format!("nothing listens at {address}");
    match failure {
        ErrorKind::ConnectionRefused if is_named => miss(refused, CHECK_ADDRESS),
        // `coordinator run` leaves its file in the default state folder.
        ErrorKind::ConnectionRefused => outcome(
            Status::Warning,
            format!("{refused}, which the default access file names"),
        )
        .with_fix("start `coordinator serve`, unless you use only `coordinator run`"),
        other => miss(
            format!("no route to {address}: {other}"),
            "open that port in the firewalls on the way, or pass --address HOST:PORT on a network \
             that this node is on",
        ),
    }
}

/// Opens an agent's stream and ends it with no Hello. The token is checked first, so a complaint
/// about the Hello means that it is good.
async fn probe_token(access: &Access) -> Result<(), Check> {
    let address = &access.address;
    let not_a_coordinator = |why: &str| {
        let found = format!("{address} does not answer as a coordinator: {why}");
        miss(found, CHECK_ADDRESS)
    };
    let silent = |_| not_a_coordinator("it is silent");
    let connection = timeout(PATIENCE, access.connect()).await.map_err(silent)?;
    let connection = connection.map_err(|error| {
        let is_token = matches!(error, AccessError::Token);
        // TLS errors reach us only as text.
        match anyhow::Error::new(error).root_cause().to_string() {
            why if is_token => miss(why, COPY_AGAIN),
            why if why.contains("certificate") => miss(
                format!("the certificate at {address} is not the access file's ({why})"),
                COPY_AGAIN,
            ),
            why => not_a_coordinator(&why),
        }
    })?;
    let mut client = AgentsClient::new(connection);
    let answer = timeout(PATIENCE, client.join(tokio_stream::empty())).await;
    let Err(refusal) = answer.map_err(silent)? else {
        return Ok(());
    };
    match refusal.code() {
        Code::InvalidArgument => Ok(()),
        Code::Unauthenticated | Code::PermissionDenied => {
            Err(miss(format!("{address} refuses the token"), COPY_AGAIN))
        }
        _ => Err(not_a_coordinator(&refusal.to_string())),
    }
}

fn outcome(status: Status, found: String) -> Check {
    Check::new("coordinator", status, found)
}

fn miss(found: String, fix: &str) -> Check {
    outcome(Status::Miss, found).with_fix(fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_and_an_unreachable_network_are_no_route() {
        use ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut};
        for failure in [TimedOut, HostUnreachable, NetworkUnreachable] {
            let check = unreached("head:7470", failure, false);
            assert_eq!(check.status, Status::Miss);
            assert!(
                check.found.starts_with("no route to head:7470"),
                "{check:?}"
            );
        }
    }
}
