//! What the agent needs of whatever does its jobs, and workers that are processes.

mod exit;
mod in_rank;
mod mpi_thread;
mod process;
mod processes;
mod progress;
mod protocol;
mod spares;
mod supervisor;
mod timeline;

use fleetmark_kernels::inventory::Gpu;
use fleetmark_proto::v1::{Cause, Ending, Measured, Profile, Start};
pub use in_rank::InRank;
pub use mpi_thread::MpiThread;
pub use process::serve;
pub use processes::Processes;
use tokio::sync::mpsc;

use crate::text;

pub const SUBCOMMAND: &str = "internal-worker";
/// As `top` shows it.
pub const NAME: &std::ffi::CStr = c"fleetmark-work";

/// A source of workers.
pub trait Workers {
    /// Starts a worker, without waiting for it. Whatever happens, and by `start.timeout_ms` or
    /// soon after, the worker tells `port` that it has [ended](Event::Ended).
    fn launch(&self, start: Start, port: Port);

    /// Ends any workers that wait for a job.
    fn dismiss_spares(&self) {}

    /// Takes note of the GPUs that a new survey has found.
    fn set_gpus(&mut self, _gpus: Vec<Gpu>) {}
}

/// A worker's number in this agent. A seat would not do: a coordinator with a new state folder may
/// use a seat again while its last worker is still dying.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub u64);

/// From the agent to a worker.
#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    /// The exchange that it waits in is complete.
    Release(Vec<Vec<u8>>),
    /// Stop now, for this reason.
    Kill(&'static str),
}

/// From a worker to the agent.
#[derive(Debug, PartialEq)]
pub enum Event {
    /// It waits in its next exchange.
    Arrived {
        payload: Vec<u8>,
        group: bool,
    },
    Measured(Box<Measured>),
    Profiled(Profile),
    /// It cannot be killed, for this reason, and holds its GPU until it is `Freed`.
    Stuck(String),
    Ended(Ending),
    /// It was stuck, and is gone at last.
    Freed,
}

/// A worker's connection to its agent.
pub struct Port {
    id: WorkerId,
    orders: mpsc::UnboundedReceiver<Order>,
    events: mpsc::UnboundedSender<(WorkerId, Event)>,
}

impl Port {
    /// A port, and the way to give orders through it.
    pub fn open(
        id: WorkerId,
        events: mpsc::UnboundedSender<(WorkerId, Event)>,
    ) -> (mpsc::UnboundedSender<Order>, Self) {
        let (sender, orders) = mpsc::unbounded_channel();
        (sender, Self { id, orders, events })
    }

    pub async fn order(&mut self) -> Order {
        let order = self.orders.recv().await;
        order.unwrap_or(Order::Kill("the agent is gone"))
    }

    pub fn tell(&self, event: Event) {
        let _ = self.events.send((self.id, event));
    }
}

/// An ending outside any cell, with a reason that is fit for the wire.
pub fn ending(cause: Cause, reason: &str) -> Ending {
    Ending {
        cause: cause.into(),
        reason: text::reason(reason),
        ..Ending::default()
    }
}
