//! A job under the profiler.

use std::path::Path;

use super::{Backend, Profiler};
use crate::{
    contract::{Escape, Job, JobContext, Measurement, Outcome, Stop},
    platform::cuda::Error,
};

/// Runs a job, and hands its profile to the context however it ends.
pub(crate) fn profiled(
    job: &Job,
    context: &mut dyn JobContext,
    run: impl FnOnce(&mut dyn JobContext) -> Result<(), Stop>,
) -> Result<(), Stop> {
    let mut profiling = Profiling {
        context,
        cuda_home: job.site.cuda_home.as_deref(),
        profiler: None,
    };
    let ended = run(&mut profiling);
    match profiling.profiler.map(|started| started?.profile()) {
        Some(Ok(profile)) => context.profiled(profile),
        Some(Err(error)) => eprintln!("this job has no profile: {error}"),
        None => {}
    }
    ended
}

/// CUPTI's own readings are the only ones that tracing leaves as they are.
fn caution(mut measurement: Measurement, backend: Backend) -> Measurement {
    if backend != Backend::Cupti || measurement.timer.as_deref() != Some("cupti") {
        let warning =
            "profiling adds microseconds to each launch: compare values without --profile";
        measurement.warnings.push(warning.into());
    }
    measurement
}

struct Profiling<'a> {
    context: &'a mut dyn JobContext,
    cuda_home: Option<&'a Path>,
    /// Started with the first cell: a set-up may need a process without CUPTI's threads.
    profiler: Option<Result<Profiler, Error>>,
}

impl JobContext for Profiling<'_> {
    fn exchange(&mut self, payload: &[u8]) -> Result<Vec<Vec<u8>>, Stop> {
        self.context.exchange(payload)
    }

    fn line_up(&mut self) -> Result<(), Stop> {
        self.context.line_up()
    }

    fn working_on(&mut self, cell: Option<u32>) {
        self.context.working_on(cell);
        if cell.is_some() && self.profiler.is_none() {
            self.profiler = Some(Profiler::best(self.cuda_home));
        }
    }

    fn report(&mut self, cell: u32, outcome: Outcome) {
        let outcome = match &self.profiler {
            Some(Ok(profiler)) => outcome.map(|it| caution(it, profiler.backend())),
            _ => outcome,
        };
        self.context.report(cell, outcome);
    }

    fn report_unsupported(&mut self, cell: u32, reason: String) {
        self.context.report_unsupported(cell, reason);
    }

    fn trying(&mut self, way: &str) {
        self.context.trying(way);
    }

    fn escape(&self) -> Option<Escape> {
        self.context.escape()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_value_from_cupti_itself_goes_without_a_warning() {
        for (timer, backend, warnings) in [
            (Some("cupti"), Backend::Cupti, 0),
            (Some("host"), Backend::Cupti, 1),
            (None, Backend::Cupti, 1),
            (Some("cupti"), Backend::Events, 1),
        ] {
            let measurement = Measurement {
                timer: timer.map(String::from),
                ..Measurement::default()
            };
            assert_eq!(caution(measurement, backend).warnings.len(), warnings);
        }
    }
}
