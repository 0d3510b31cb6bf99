//! One `srun`, with an agent on each of its nodes.

use std::{collections::BTreeMap, env, ffi::OsString, io, process::Stdio, sync::Arc};

use fleetmark_agent::SiteArgs;
use fleetmark_plan::hostlist;
use fleetmark_program::say;
use fleetmark_proto::Role;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    time::timeout,
};

use crate::{
    cli::launch::{LEAVE_LIMIT, Monitor},
    server::Server,
};

const SRUN_FLAGS: [&str; 12] = [
    "--job-name=fleetmark-agent",
    "--ntasks-per-node=1",
    // All of the job's CPUs and GPUs, even while another step has them.
    "--overlap",
    "--whole",
    "--cpu-bind=none",
    // One dead node or agent does not end the rest.
    "--no-kill",
    "--kill-on-bad-exit=0",
    "--wait=0",
    // A login node's locked-memory limit would break RDMA.
    "--propagate=NONE",
    "--mpi=none",
    "--input=all",
    "--export=ALL",
];

/// How the variables begin by which srun would give a task only part of its node, or change its
/// output. sbatch sets many of them from its own flags.
const TASK_SHAPES: [&str; 17] = [
    "SLURM_CPUS_PER_",
    "SRUN_CPUS_PER_",
    "SLURM_CPU_BIND",
    "SLURM_MEM_BIND",
    "SLURM_GPUS",
    "SLURM_GPU_BIND",
    "SLURM_TRES_",
    "SLURM_NTASKS",
    "SLURM_NPROCS",
    "SLURM_THREADS_PER_CORE",
    "SLURM_HINT",
    "SLURM_DISTRIBUTION",
    "SLURM_EXACT",
    "SLURM_EXCLUSIVE",
    "SLURM_LABELIO",
    "SLURM_STD",
    "SRUN_OUTPUT",
];

/// Runs on each node, with the coordinator's port and the agent's command as its arguments. It
/// says when the agent starts and ends. With a port, the agent dials the address from which this
/// node heard srun, which needs no name service.
const WRAPPER: &str = r#"
echo "$SLURMD_NODENAME started"
port=$1 host=$SLURM_LAUNCH_NODE_IPADDR
shift
case $host in *:*) host="[$host]" ;; esac
"$@" ${port:+${host:+--address "$host:$port"}} >&2
echo "$SLURMD_NODENAME $?"
"#;

/// What every node runs.
pub struct Task {
    arguments: Vec<OsString>,
    /// Asked for outright, since a step otherwise inherits a share such as `--gpus-per-task`.
    gpus: u32,
    /// Goes to stdin, so it is in no file, environment or command line.
    access: String,
}

impl Task {
    pub fn new(server: &Server, site: &SiteArgs, gpus: u32) -> anyhow::Result<Self> {
        let bound = server.bound();
        let port = (bound.ip().is_unspecified()).then(|| bound.port().to_string());
        let mut arguments = vec![port.unwrap_or_default().into(), env::current_exe()?.into()];
        arguments.extend(
            [
                "internal-agent",
                "--access-on-stdin",
                "--until-stdin-closes",
            ]
            .map(Into::into),
        );
        arguments.extend(site.flags());
        let access = serde_json::to_string(&server.access(Role::Agent))? + "\n";
        Ok(Self {
            arguments,
            gpus,
            access,
        })
    }

    fn spawn(&self, nodes: &[String]) -> io::Result<Child> {
        let (count, list) = (
            nodes.len(),
            hostlist::fold(nodes.iter().map(String::as_str)),
        );
        let mut srun = Command::new("srun");
        srun.args(SRUN_FLAGS)
            .args([format!("--nodes={count}"), format!("--ntasks={count}")])
            .arg(format!("--nodelist={list}"))
            .args((self.gpus > 0).then(|| format!("--gres=gpu:{}", self.gpus)))
            .args(["/bin/sh", "-c", WRAPPER, "sh"])
            .args(&self.arguments);
        for (name, _) in env::vars_os() {
            let name_starts = |start: &&str| name.as_encoded_bytes().starts_with(start.as_bytes());
            if TASK_SHAPES.iter().any(name_starts) {
                srun.env_remove(name);
            }
        }
        srun.env("RUST_LOG", env::var_os("RUST_LOG").unwrap_or("warn".into()));
        srun.stdin(Stdio::piped()).stdout(Stdio::piped());
        // In a group of its own, Ctrl-C does not reach it before the run is cancelled.
        srun.process_group(0).kill_on_drop(true).spawn()
    }
}

/// The nodes of a step that has ended, less those whose agents had exited by themselves.
pub struct EndedStep {
    pub started: Vec<String>,
    pub silent: Vec<String>,
    pub cause: String,
}

/// Gives nothing if the step was dismissed.
pub async fn run(nodes: Vec<String>, task: Arc<Task>, monitor: Monitor) -> Option<EndedStep> {
    let mut has_started = nodes.iter().map(|name| (name.clone(), false)).collect();
    let cause = match task.spawn(&nodes) {
        Ok(mut srun) => tokio::select! {
            biased;
            () = monitor.dismissed() => {
                dismiss(srun).await;
                return None;
            }
            ended = follow(&mut srun, &task, &mut has_started, &monitor) => match ended {
                Ok(status) => format!("srun has ended ({status})"),
                Err(error) => format!("cannot follow srun: {error}"),
            },
        },
        Err(error) => format!("cannot start srun: {error}"),
    };
    let remaining = |started| {
        let names = nodes
            .iter()
            .filter(|&n| has_started.get(n) == Some(&started));
        names.cloned().collect()
    };
    Some(EndedStep {
        started: remaining(true),
        silent: remaining(false),
        cause,
    })
}

/// Keeps `has_started` up to date until srun ends. Dropping this closes the agents' stdin.
async fn follow(
    srun: &mut Child,
    task: &Task,
    has_started: &mut BTreeMap<String, bool>,
    monitor: &Monitor,
) -> io::Result<std::process::ExitStatus> {
    let pipes = srun.stdin.take().zip(srun.stdout.take());
    let (mut stdin, stdout) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
    // If srun has gone already, its status says more.
    let _ = stdin.write_all(task.access.as_bytes()).await;
    let mut lines = BufReader::new(stdout).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        // A site's task prolog may print here too.
        let line = String::from_utf8_lossy(&line);
        let Some((name, news)) = line.split_once(' ') else {
            continue;
        };
        let Some(started) = has_started.get_mut(name) else {
            continue;
        };
        match news.parse::<u8>() {
            Err(_) => *started |= news == "started",
            // The signal may be srun's, as it abandons a launch.
            Ok(128..) if monitor.is_joining() => {}
            Ok(status) => {
                has_started.remove(name);
                say(&format!(
                    "The agent {name} has exited with status {status}."
                ));
                monitor.exited(name.to_owned());
            }
        }
    }
    srun.wait().await
}

/// The agents leave by themselves, but srun waits for a dead node until it is told not to.
async fn dismiss(mut srun: Child) {
    if timeout(LEAVE_LIMIT, srun.wait()).await.is_err()
        && let Some(id) = srun.id().and_then(|id| Pid::from_raw(id.cast_signed()))
    {
        let _ = kill_process(id, Signal::TERM);
        let _ = timeout(LEAVE_LIMIT / 4, srun.wait()).await;
    }
}
