//! An agent whose workers are a model. Its link and its job table are the real ones.

use std::{sync::Arc, time::Duration};

use fleetmark_proto::{
    Access,
    v1::{Cause, Ending, Hello, Measured, Start},
};
use tokio::time::{Instant, sleep_until};

use crate::{
    agent::Agent,
    link::{Credentials, Dialer},
};
pub use crate::{
    convert::catalogue,
    worker::{Event, Order, Port, Workers, ending},
};

/// Decides how jobs go.
pub trait Model: Send + Sync + 'static {
    /// `gpu_uuids` are by rank, and empty where no GPU is involved. A group has only rank 0's.
    fn script(&self, start: &Start, gpu_uuids: &[String]) -> Script;
}

/// What one worker does once it has met its partner.
pub enum Script {
    /// It takes this long, and has these cells to report.
    Measures(Duration, Vec<Measured>),
    Hangs,
    Ends(Cause, String),
}

/// Works for a coordinator until `stop` resolves.
pub async fn run(
    hello: Hello,
    access: Access,
    workers: impl Workers,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let dialer = Dialer::new(Credentials::Given(access), None);
    Ok(Agent::new(hello, workers).run(dialer, stop).await?)
}

/// Workers that follow a model.
pub struct Modelled(pub Arc<dyn Model>);

impl Workers for Modelled {
    fn launch(&self, start: Start, port: Port) {
        let timeout = Duration::from_millis(start.timeout_ms.into());
        let (model, deadline) = (self.0.clone(), Instant::now() + timeout);
        tokio::spawn(async move {
            let mut worker = Worker { port, deadline };
            let (Ok(ended) | Err(ended)) = worker.work(&start, &*model).await;
            worker.port.tell(Event::Ended(ended));
        });
    }
}

struct Worker {
    port: Port,
    deadline: Instant,
}

impl Worker {
    /// Makes the exchanges of a real job: addresses for a pair, and the NVSHMEM id for two GPUs.
    /// A group's second stands for its collectives.
    async fn work(&mut self, start: &Start, model: &dyn Model) -> Result<Ending, Ending> {
        let has_partners = start.nodes.len() > 1 || start.group.is_some();
        let mut uuids = vec![start.gpu_uuid.clone()];
        if has_partners {
            let payloads = self.exchange(start.gpu_uuid.clone().into(), false).await?;
            uuids = payloads
                .iter()
                .map(|uuid| String::from_utf8_lossy(uuid).into())
                .collect();
        }
        let (takes, cells) = match model.script(start, &uuids) {
            Script::Measures(takes, cells) => (takes, cells),
            Script::Ends(cause, reason) => return Ok(ending(cause, &reason)),
            Script::Hangs => loop {
                self.wait(self.deadline + Duration::from_secs(1)).await?;
            },
        };
        if has_partners && !start.gpu_uuid.is_empty() {
            self.exchange(vec![0; 128], false).await?;
        }
        if start.grouped {
            self.exchange(Vec::new(), true).await?;
        }
        if !takes.is_zero() {
            self.wait(Instant::now() + takes).await?;
        }
        for cell in cells {
            self.port.tell(Event::Measured(Box::new(cell)));
        }
        Ok(ending(Cause::Complete, ""))
    }

    async fn exchange(&mut self, payload: Vec<u8>, group: bool) -> Result<Vec<Vec<u8>>, Ending> {
        self.port.tell(Event::Arrived { payload, group });
        self.wait(self.deadline + Duration::from_secs(1)).await
    }

    /// Waits for a release or until `time`, unless the job is stopped or times out first.
    async fn wait(&mut self, time: Instant) -> Result<Vec<Vec<u8>>, Ending> {
        tokio::select! {
            biased;
            order = self.port.order() => match order {
                Order::Release(payloads) => Ok(payloads),
                Order::Kill(reason) => Err(ending(Cause::Aborted, reason)),
            },
            () = sleep_until(time.min(self.deadline)) => match time > self.deadline {
                true => Err(ending(Cause::Timeout, "the simulated worker reached its time-out")),
                false => Ok(Vec::new()),
            },
        }
    }
}
