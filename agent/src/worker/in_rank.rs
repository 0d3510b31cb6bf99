//! Workers for an MPI rank: `mpi.*` runs on the rank's MPI thread, and the rest in processes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc as blocking,
    },
    time::Duration,
};

use fleetmark_kernels::{
    job::{Job, Site},
    mpi::is_mpi,
};
use fleetmark_proto::v1::{Cause, Ending, Start};
use tokio::{
    sync::{Mutex, mpsc},
    time::{Instant, sleep_until, timeout},
};

use super::{
    Event, MpiThread, Order, Port, Processes, Workers, ending,
    process::{AgentContext, ToAgent, without_panic},
    progress::Progress,
    protocol::{Release, WorkerMessage},
};
use crate::convert;

/// A job that is told to stop does so at its next message. If that takes longer, a call hangs.
const STOP_LIMIT: Duration = Duration::from_secs(5);
const STUCK: &str = "an earlier MPI call hangs in this rank and cannot be stopped: see the cells \
                     that timed out, and run again without their nodes";

pub struct InRank {
    processes: Processes,
    mpi: MpiThread,
    /// Held until a job has left the MPI thread, which may be after it has ended.
    turn: Arc<Mutex<()>>,
}

impl InRank {
    pub fn new(processes: Processes, mpi: MpiThread) -> Self {
        Self {
            processes,
            mpi,
            turn: Arc::default(),
        }
    }
}

impl Workers for InRank {
    fn launch(&self, start: Start, port: Port) {
        let first = start.cells.first().and_then(|cell| cell.spec.as_ref());
        if !first.is_some_and(|spec| is_mpi(&spec.benchmark)) {
            return self.processes.launch(start, port);
        }
        let grouped = start.grouped;
        let job = match convert::job(start, Site::default()) {
            Ok(job) => job,
            Err(reason) => return port.tell(Event::Ended(ending(Cause::Error, &reason))),
        };
        let (mpi, turn) = (self.mpi.clone(), self.turn.clone());
        let deadline = Instant::now() + job.timeout;
        tokio::spawn(async move {
            let _turn = turn.lock().await;
            if mpi.stuck.is_cancelled() {
                return port.tell(Event::Ended(ending(Cause::Skipped, STUCK)));
            }
            let mut worker = Worker::start(&mpi, job, grouped, port);
            worker.watch(deadline).await;
            if !worker.stop().await {
                mpi.give_up();
            }
        });
    }
}

impl ToAgent for mpsc::UnboundedSender<WorkerMessage> {
    fn tell(&self, message: WorkerMessage) {
        let _ = self.send(message);
    }
}

/// A job on the MPI thread.
struct Worker {
    job: Job,
    port: Port,
    /// Closes when the job has left the thread.
    heard: mpsc::UnboundedReceiver<WorkerMessage>,
    released: blocking::Sender<Release>,
    stopping: Arc<AtomicBool>,
}

impl Worker {
    fn start(mpi: &MpiThread, job: Job, grouped: bool, port: Port) -> Self {
        let (agent, heard) = mpsc::unbounded_channel();
        let (released, releases) = blocking::channel();
        let mut context = AgentContext {
            agent,
            releases,
            grouped,
        };
        let stopping = Arc::new(AtomicBool::new(false));
        let worker = Self {
            job: job.clone(),
            port,
            heard,
            released,
            stopping: stopping.clone(),
        };
        mpi.run(move |world| {
            let stop = without_panic(|| world.run(&job, &mut context, &stopping)).err();
            context.tell(WorkerMessage::Finished(stop));
        });
        worker
    }

    /// Relays until the job ends or has to, and says which. It does not wait for MPI to agree.
    async fn watch(&mut self, deadline: Instant) {
        let mut progress = Progress::default();
        let (cause, reason) = loop {
            tokio::select! {
                // So that nothing measured is left unheard.
                biased;
                message = self.heard.recv() => match (message, &progress.result) {
                    (Some(message), _) => progress.handle(message, &self.port),
                    (None, Some(Ok(()))) => break (Cause::Complete, String::new()),
                    (None, Some(Err(stop))) => break (convert::cause(stop), stop.to_string()),
                    (None, None) => break (Cause::Error, "MPI has been finalized".into()),
                },
                order = self.port.order() => match order {
                    Order::Release(payloads) => {
                        progress.waiting = false;
                        let _ = self.released.send(payloads);
                    }
                    Order::Kill(reason) => break (Cause::Aborted, reason.into()),
                },
                () = sleep_until(deadline) => break (Cause::Timeout, self.overdue(&progress)),
            }
        };
        self.port.tell(Event::Ended(Ending {
            cell: progress.cell,
            ..ending(cause, &reason)
        }));
    }

    fn overdue(&self, progress: &Progress) -> String {
        format!(
            "the rank reached its time-out of {} {}; check MPI between these nodes, or raise \
             --timeout if it needs longer",
            humantime::format_duration(self.job.timeout),
            progress.doing(&self.job)
        )
    }

    /// Whether the job has left the MPI thread in time.
    async fn stop(mut self) -> bool {
        self.stopping.store(true, Ordering::Relaxed);
        // This fails an exchange that it waits in.
        drop(self.released);
        let left = async { while self.heard.recv().await.is_some() {} };
        timeout(STOP_LIMIT, left).await.is_ok()
    }
}
