//! The CPU: its cycle counter's rate, and cycles per element.
//!
//! A cycle here is a tick of the TSC on x86-64 and of the generic timer on aarch64. Both keep one
//! rate while the core's clock changes.
//!
//! ```
//! use std::{hint::black_box, time::Duration};
//!
//! let numbers = vec![1.5_f32; 1000];
//! let sum = || black_box(&numbers).iter().sum::<f32>();
//! let cpe = fleetmark_kernels::cpu::measure_cpe(1000, Duration::from_millis(10), sum);
//! assert!(cpe.is_some_and(|cpe| cpe.stats.p50 > 0.0));
//! ```

mod counter;
mod cpe;
mod loops;
mod scaling;

use std::{thread, time::Duration};

use self::counter::Reading;
pub use self::cpe::{Cpe, MEASURING_TIME, measure_cpe};
use crate::{
    contract::{
        Benchmark, Better, Job, JobContext, Measurement, Miss, Outcome, Parameter, Scope, Setup,
        Spec, Stats, Stop,
    },
    platform::inventory::{self, Root},
};

pub(crate) static BENCHMARKS: &[&Benchmark] = &[&FREQUENCY, &CPE];

static SETUP: Setup = Setup {
    name: "cpu",
    scope: Scope::Local,
    on_gpu: false,
    holds_host: true,
    holds_network: false,
    typical_setup_ms: 20,
    typical_cell_ms: 300,
    hooks: None,
    check: |_| Ok(()),
    run,
};

const TIME: Parameter = Parameter::count("time_ms", 0..=60_000, &["1000"])
    .help("How long to measure. With 0, the loop runs once and there is no value");

static FREQUENCY: Benchmark = Benchmark {
    name: "cpu.frequency",
    summary: "The rate of the CPU's cycle counter. This is not the speed of its cores",
    parameters: &[TIME],
    ..Benchmark::new(&SETUP, "GHz", Better::Higher)
};

static CPE: Benchmark = Benchmark {
    name: "cpu.cpe",
    summary: "The counter cycles that one core takes for each element of a small loop",
    parameters: &[
        Parameter::choice("loop", loops::NAMES, loops::NAMES).help(
            "The loop to time: dependent multiplications, independent additions, or \
                dependent loads",
        ),
        Parameter::count("elements", 1..=1 << 26, &["2048"])
            .help("The array's length, in words of 8 bytes"),
        TIME,
    ],
    in_default_plan: Some(&[("loop", &["multiply"]), ("time_ms", &["100"])]),
    ..Benchmark::new(&SETUP, "cycles", Better::Lower)
};

/// The cycle counter's rate against the clock in GHz, over ten parts of `measuring_time`. A time
/// of zero gives no value.
pub fn counter_frequency(measuring_time: Duration) -> Option<Stats> {
    const PARTS: u32 = 10;
    if measuring_time.is_zero() {
        return None;
    }
    let sample = |_| {
        let start = Reading::now();
        thread::sleep(measuring_time / PARTS);
        let (cycles, time) = Reading::now().since(start);
        cycles / time.as_secs_f64() / 1e9
    };
    Stats::of(&(0..PARTS).map(sample).collect::<Vec<_>>())
}

/// Says if turbo boost or a power-saving governor is at work on this thread's CPUs.
pub fn clock_warnings() -> Vec<String> {
    scaling::warnings(&Root::real(), &inventory::own_cpus())
}

fn run(job: &Job, context: &mut dyn JobContext) -> Result<(), Stop> {
    context.line_up()?;
    for cell in &job.cells {
        context.working_on(Some(cell.id));
        context.report(cell.id, Spec::of(cell, BENCHMARKS).and_then(measure));
    }
    context.working_on(None);
    Ok(())
}

fn measure(spec: Spec) -> Outcome {
    let time = Duration::from_millis(spec.number(TIME.name)?);
    let mut warnings = clock_warnings();
    let stats = if spec.benchmark.name == FREQUENCY.name {
        counter_frequency(time)
    } else {
        if cfg!(debug_assertions) {
            warnings
                .push("this is a debug build, whose loops are slow: build with --release".into());
        }
        loops::measure(spec.text("loop")?, spec.number("elements")?, time).map(|cpe| cpe.stats)
    };
    let stats = stats.ok_or_else(|| Miss::Skipped("time_ms=0 gives no value: raise it".into()))?;
    Ok(Measurement {
        warnings,
        ..Measurement::median(stats)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::Cell;

    fn outcome(benchmark: &Benchmark, params: &[(&str, &str)]) -> Outcome {
        let cell = Cell {
            id: 0,
            benchmark: benchmark.name.into(),
            params: params.iter().map(|&(k, v)| (k.into(), v.into())).collect(),
            from_rank: 0,
        };
        measure(Spec::of(&cell, BENCHMARKS)?)
    }

    #[test]
    fn every_loop_and_the_frequency_give_a_value() {
        for name in loops::NAMES {
            assert!(
                outcome(&CPE, &[("loop", name), ("time_ms", "2")])
                    .unwrap()
                    .value
                    > 0.0
            );
        }
        assert!(outcome(&FREQUENCY, &[("time_ms", "2")]).unwrap().value > 0.0);
    }

    #[test]
    fn a_time_of_zero_is_skipped() {
        for benchmark in [&CPE, &FREQUENCY] {
            assert!(matches!(
                outcome(benchmark, &[("time_ms", "0")]),
                Err(Miss::Skipped(_))
            ));
        }
    }
}
