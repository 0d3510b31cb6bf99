//! Kernel launches in Chrome's trace format: a process for each node, a track for each GPU.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io::Write,
    path::PathBuf,
};

use anyhow::{Context, Result};
use fleetmark_proto::v1::{JobProfile, KernelLaunch};
use serde_json::{Value, json};

use super::{buffered, json::Envelope, profile::microseconds};

#[derive(Debug, clap::Args)]
pub struct TraceArg {
    /// Write the kernel launches to this file in Chrome's trace format; this turns on --profile for a new run
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

impl TraceArg {
    /// Opens the file, if there is to be one. What it holds stays until there is a trace to write.
    pub fn open(self) -> Result<Option<Trace>> {
        let open = |path: PathBuf| {
            let file = File::options().append(true).create(true).open(&path);
            let failure = format!("cannot write the trace {}", path.display());
            let file = file.context(failure.clone())?;
            Ok(Trace { file, failure })
        };
        self.trace.map(open).transpose()
    }
}

pub struct Trace {
    file: File,
    failure: String,
}

impl Trace {
    pub fn write(mut self, jobs: impl Iterator<Item = Result<JobProfile>>) -> Result<()> {
        let replace = || {
            if self.file.metadata()?.is_file() {
                self.file.set_len(0)?;
            }
            buffered(&mut self.file, |out| write_events(out, jobs))
        };
        replace().context(self.failure)
    }
}

/// Holds one job's events at a time.
fn write_events(out: &mut dyn Write, jobs: impl Iterator<Item = Result<JobProfile>>) -> Result<()> {
    let mut tracks = Tracks::default();
    let events = jobs.flat_map(|job| match job {
        Ok(job) => tracks.events(job).into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    });
    Envelope::open(out)?.list("traceEvents", events)?.close()
}

#[derive(Default)]
struct Tracks {
    processes: HashMap<String, usize>,
    named: HashSet<(usize, u64)>,
}

impl Tracks {
    fn events(&mut self, job: JobProfile) -> Vec<Value> {
        let endpoint = job.endpoint.unwrap_or_default();
        // Viewers give process and thread 0 a meaning of their own.
        let next = self.processes.len() + 1;
        let pid = *self.processes.entry(endpoint.node.clone()).or_insert(next);
        let tid = endpoint.gpu.map_or(1, |gpu| u64::from(gpu) + 2);
        let name = |what: &str, name: String| json!({"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}});
        let mut events = Vec::new();
        if pid == next {
            events.push(name("process_name", endpoint.node.clone()));
        }
        if self.named.insert((pid, tid)) {
            events.push(name("thread_name", endpoint.to_string()));
        }
        let profile = job.profile.unwrap_or_default();
        let event = |launch: &KernelLaunch| {
            let kernel = profile.kernels.get(launch.kernel as usize)?;
            let start_ns = (job.offset_us.saturating_mul(1000)).saturating_add(launch.start_ns);
            Some(json!({
                "ph": "X", "name": kernel.name, "cat": "kernel", "pid": pid, "tid": tid,
                "ts": microseconds(start_ns), "dur": microseconds(launch.duration_ns),
            }))
        };
        events.extend(profile.launches.iter().filter_map(event));
        events
    }
}
