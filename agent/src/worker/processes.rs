//! Giving each job a process of its own.

use std::{io, process::Command, time::Duration};

use fleetmark_kernels::{inventory::Gpu, job::Site};
use fleetmark_plan::tuning;
use fleetmark_proto::v1::{Cause, Start};

use super::{
    Event, Port, SUBCOMMAND, Workers, ending,
    protocol::Assignment,
    spares::{Purpose, Spares},
    supervisor::supervise,
};
use crate::{
    child::{self, Child},
    convert,
};

/// A spare has the driver open, which would stand in the way of a GPU's reset.
const SPARE_LIFE: Duration = Duration::from_secs(10);

pub struct Processes {
    program: fn() -> Command,
    site: Site,
    gpus: Vec<Gpu>,
    spares: Spares,
}

impl Processes {
    pub fn new(site: Site, gpus: Vec<Gpu>) -> Self {
        Self {
            program: || child::this_program(SUBCOMMAND),
            site,
            gpus,
            spares: Spares::default(),
        }
    }

    fn assign(&self, start: Start) -> Result<Assignment, String> {
        // Also here, so that a coordinator cannot make its agents load code.
        (start.env.iter()).try_for_each(|(name, value)| tuning::check(name, value))?;
        let gpu = self.gpus.iter().find(|gpu| gpu.uuid == start.gpu_uuid);
        Ok(Assignment {
            near_cpus: gpu.map(|gpu| gpu.near_cpus.clone()).unwrap_or_default(),
            grouped: start.grouped,
            only_warm_up: false,
            job: convert::job(start, self.site.clone())?,
        })
    }
}

impl Workers for Processes {
    fn dismiss_spares(&self) {
        self.spares.clear();
    }

    fn set_gpus(&mut self, gpus: Vec<Gpu>) {
        self.gpus = gpus;
    }

    fn launch(&self, start: Start, port: Port) {
        let refuse = |reason: &str| port.tell(Event::Ended(ending(Cause::Error, reason)));
        let (purpose, env, more_to_come) =
            (Purpose::of(&start), start.env.clone(), start.more_to_come);
        let mut assignment = match self.assign(start) {
            Ok(assignment) => assignment,
            Err(reason) => return refuse(&reason),
        };
        let spawn = |assignment: &Assignment| {
            let mut command = (self.program)();
            let is_set = |name: &str| env.contains_key(name) || std::env::var_os(name).is_some();
            command.envs(&env).envs(assignment.job.environment(is_set));
            Child::start(command, assignment)
        };
        let worker: io::Result<Child> = match self.spares.take(&purpose) {
            Some(spare) => spare.send(&assignment).map(|()| spare),
            None => spawn(&assignment),
        };
        let worker = match worker {
            Ok(worker) => worker,
            Err(error) => return refuse(&format!("the agent cannot start a worker: {error}")),
        };
        // Now, so that it warms up during this job's set-up and not its timed sections.
        assignment.only_warm_up = more_to_come && assignment.job.can_warm_up();
        let spare = assignment
            .only_warm_up
            .then(|| spawn(&assignment).ok())
            .flatten();
        let spares = self.spares.clone();
        tokio::spawn(async move {
            if supervise(worker, assignment.job, port).await == Cause::Complete
                && let Some(spare) = spare
            {
                spares.keep(purpose, spare, SPARE_LIFE);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use fleetmark_proto::v1::{Cell, Ending, Spec};
    use tokio::sync::mpsc;

    use super::*;
    use crate::worker::WorkerId;

    /// Arrives with 1 if it was a spare, and with 0 if not.
    const WORKER: &str = r#"read -r job; was_spare=0
        case $job in *'"only_warm_up":true'*) read -r job; was_spare=1 ;; esac
        echo "{\"Arrive\":{\"payload\":[$was_spare],\"group\":false}}" >&0
        echo '{"Finished":null}' >&0"#;

    fn processes(program: fn() -> Command) -> Processes {
        Processes {
            program,
            ..Processes::new(Site::default(), Vec::new())
        }
    }

    /// Whether a spare did the job, and how that ended.
    async fn work(workers: &Processes, benchmark: &str, more_to_come: bool) -> (bool, Ending) {
        let spec = Some(Spec {
            benchmark: benchmark.into(),
            ..Spec::default()
        });
        let start = Start {
            nodes: vec!["a".into(), "b".into()],
            cells: vec![Cell {
                spec,
                ..Cell::default()
            }],
            timeout_ms: 120_000,
            more_to_come,
            ..Start::default()
        };
        let (sender, mut events) = mpsc::unbounded_channel();
        let (_orders, port) = Port::open(WorkerId(1), sender);
        workers.launch(start, port);
        let mut was_spare = false;
        loop {
            match events.recv().await.unwrap().1 {
                Event::Arrived { payload, .. } => was_spare = payload == [1],
                Event::Ended(ending) => return (was_spare, ending),
                other => panic!("{other:?}"),
            }
        }
    }

    #[tokio::test]
    async fn a_spare_is_started_only_for_a_next_job_that_can_use_it() {
        let workers = processes(|| child::shell(WORKER));
        for (benchmark, more_to_come, by_spare) in [
            ("nvshmem.atomic", true, false),
            ("nvshmem.atomic", true, true),
            ("nvshmem.atomic", false, true),
            ("nvshmem.atomic", true, false),
            ("tcp.latency", true, false),
            ("tcp.latency", true, false),
        ] {
            let (was_spare, ending) = work(&workers, benchmark, more_to_come).await;
            assert_eq!((was_spare, ending.cause()), (by_spare, Cause::Complete));
        }
        work(&workers, "nvshmem.atomic", true).await;
        workers.dismiss_spares();
        assert!(!work(&workers, "nvshmem.atomic", false).await.0);
    }

    #[tokio::test]
    async fn a_worker_that_cannot_start_is_an_error() {
        let workers = processes(|| Command::new("/no/such/program"));
        let (_, ending) = work(&workers, "tcp.latency", false).await;
        assert_eq!(ending.cause(), Cause::Error);
        assert!(
            ending.reason.contains("cannot start a worker"),
            "{ending:?}"
        );
    }
}
