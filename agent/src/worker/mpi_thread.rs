//! The one thread that calls MPI. Any call may hang, so nothing waits for it without a limit.

use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

use anyhow::{Context, anyhow};
use fleetmark_kernels::mpi::{self, World};
use rustix::process::{Pid, setpriority_process};
use tokio_util::sync::CancellationToken;

/// An idle rank sleeps between looks. Waiting inside MPI would spin, and disturb timings.
const IDLE_LOOK: Duration = Duration::from_millis(100);
const JOIN_LIMIT: Duration = Duration::from_secs(300);
/// What a C program's main thread has.
const STACK_BYTES: usize = 8 << 20;
const LOWEST_PRIORITY: i32 = 19;

type Work = Box<dyn FnOnce(&dyn World) + Send>;

enum Task {
    Run(Work),
    Finalize(Sender<()>),
}

#[derive(Clone)]
pub struct MpiThread {
    id: Pid,
    tasks: Sender<Task>,
    /// Rank 0 has finished.
    pub dismissed: CancellationToken,
    /// A call hangs.
    pub stuck: CancellationToken,
}

impl MpiThread {
    /// Joins the job. Also gives this process's rank, and every rank's host.
    pub fn join(host: String) -> anyhow::Result<(Self, usize, Vec<String>)> {
        let (tasks, queue) = mpsc::channel();
        let (joining, joined) = mpsc::channel();
        let dismissed = CancellationToken::new();
        let tell_dismissed = dismissed.clone();
        let life = move || match mpi::join(&host) {
            Ok(world) => {
                let id = rustix::thread::gettid();
                let _ = joining.send(Ok((id, world.rank(), world.hosts().to_vec())));
                serve(world, &queue, &tell_dismissed);
            }
            Err(reason) => drop(joining.send(Err(anyhow!(reason)))),
        };
        let builder = thread::Builder::new().name("mpi".into());
        builder.stack_size(STACK_BYTES).spawn(life)?;
        let (id, rank, hosts) = joined.recv_timeout(JOIN_LIMIT).with_context(|| {
            let limit = humantime::format_duration(JOIN_LIMIT);
            format!("MPI has not started in {limit}: try another MPI program on these nodes")
        })??;
        let thread = Self {
            id,
            tasks,
            dismissed,
            stuck: CancellationToken::new(),
        };
        Ok((thread, rank, hosts))
    }

    /// Queues a task, without waiting for it.
    pub fn run(&self, task: impl FnOnce(&dyn World) + Send + 'static) {
        let _ = self.tasks.send(Task::Run(Box::new(task)));
    }

    /// Notes that a call hangs. It is likely to spin, so it now yields to everything else.
    pub fn give_up(&self) {
        self.stuck.cancel();
        let _ = setpriority_process(Some(self.id), LOWEST_PRIORITY);
    }

    /// Whether MPI was finalized in time, which takes every rank.
    pub fn finalize(&self, limit: Duration) -> bool {
        let (finalizing, finalized) = mpsc::channel();
        let _ = self.tasks.send(Task::Finalize(finalizing));
        finalized.recv_timeout(limit).is_ok()
    }
}

fn serve(world: Box<dyn World>, queue: &Receiver<Task>, dismissed: &CancellationToken) {
    loop {
        match queue.recv_timeout(IDLE_LOOK) {
            Ok(Task::Run(task)) => task(&*world),
            Ok(Task::Finalize(done)) => {
                drop(world);
                return done.send(()).unwrap_or_default();
            }
            Err(RecvTimeoutError::Timeout) => {
                if world.is_dismissed() {
                    dismissed.cancel();
                }
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
