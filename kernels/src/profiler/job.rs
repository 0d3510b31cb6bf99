//! A job under the profiler.

use std::path::Path;

use super::{Backend, Profiler};
use crate::{
    cuda::Error,
    job::{Crew, Escape, Job, Stop},
    measurement::{Measurement, Outcome},
};

/// Runs a job, and hands its profile to the crew however it ends.
pub(crate) fn profiled(
    job: &Job,
    crew: &mut dyn Crew,
    run: impl FnOnce(&mut dyn Crew) -> Result<(), Stop>,
) -> Result<(), Stop> {
    let mut profiling = Profiling {
        crew,
        cuda_home: job.site.cuda_home.as_deref(),
        profiler: None,
    };
    let ended = run(&mut profiling);
    match profiling.profiler.map(|started| started?.profile()) {
        Some(Ok(profile)) => crew.profiled(profile),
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
    crew: &'a mut dyn Crew,
    cuda_home: Option<&'a Path>,
    /// Started with the first cell: a set-up may need a process without CUPTI's threads.
    profiler: Option<Result<Profiler, Error>>,
}

impl Crew for Profiling<'_> {
    fn exchange(&mut self, payload: &[u8]) -> Result<Vec<Vec<u8>>, Stop> {
        self.crew.exchange(payload)
    }

    fn line_up(&mut self) -> Result<(), Stop> {
        self.crew.line_up()
    }

    fn working_on(&mut self, cell: Option<u32>) {
        self.crew.working_on(cell);
        if cell.is_some() && self.profiler.is_none() {
            self.profiler = Some(Profiler::best(self.cuda_home));
        }
    }

    fn report(&mut self, cell: u32, outcome: Outcome) {
        let outcome = match &self.profiler {
            Some(Ok(profiler)) => outcome.map(|it| caution(it, profiler.backend())),
            _ => outcome,
        };
        self.crew.report(cell, outcome);
    }

    fn escape(&self) -> Option<Escape> {
        self.crew.escape()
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
