//! The order of warm-ups, hooks and repeats, and when to stop. It does not touch a GPU itself.

use std::collections::BTreeSet;

use super::{Hooks, Options, Warning};
use crate::platform::cuda::Error;

const FEWEST_FOR_NOISE: usize = 10;

/// Once may be a stalled host. Twice running is work that waits for the GPU.
const MOST_GIVE_WAYS: usize = 2;

/// What sampling needs of a GPU.
pub(super) trait Sampler {
    fn wait(&mut self) -> Result<(), Error>;
    /// Makes one untimed call, and says whether what it saw made it change its timer.
    fn trial_call<E: From<Error>>(
        &mut self,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<bool, E>;
    fn prepare_cache(&mut self) -> Result<(), Error>;
    /// Times one call, behind the gate if `hold` says so.
    fn time<E: From<Error>>(
        &mut self,
        hold: bool,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Sample, E>;
    fn throttle_reasons(&mut self) -> Vec<String>;
}

pub(super) struct Sample {
    pub microseconds: f64,
    /// The gate held until all was queued.
    pub held: bool,
}

pub(super) fn sample<E: From<Error>>(
    sampler: &mut impl Sampler,
    options: &Options,
    mut hooks: Hooks<'_, E>,
    mut work: impl FnMut() -> Result<(), E>,
) -> Result<(Vec<f64>, Vec<Warning>), E> {
    let call = |hook: &mut Option<&mut dyn FnMut() -> Result<(), E>>| {
        hook.as_mut().map_or(Ok(()), |hook| hook())
    };
    // The first call loads lazy modules, which behind the gate would wait for it.
    // It may also set things up, so the timer is chosen by a later one, and then has one more.
    let (mut calls, mut last) = (0, options.warmups);
    while calls <= last {
        call(&mut hooks.preamble)?;
        if calls != options.warmups / 2 {
            work()?;
        } else if sampler.trial_call(&mut work)? {
            last = last.max(calls + 1);
        }
        calls += 1;
    }
    let mut samples = Vec::new();
    let (mut noise, mut throttles) = (Noise::default(), BTreeSet::new());
    let (mut give_ways, mut all_held) = (0, true);
    while samples.len() < options.repeats && !noise.is_within(options.stop_at_noise) {
        call(&mut hooks.preamble)?;
        sampler.wait()?;
        call(&mut hooks.barrier)?;
        sampler.prepare_cache()?;
        call(&mut hooks.barrier)?;
        let sample = sampler.time(give_ways < MOST_GIVE_WAYS, &mut work)?;
        give_ways = if sample.held { 0 } else { give_ways + 1 };
        all_held &= sample.held;
        samples.push(sample.microseconds);
        noise.add(sample.microseconds);
        throttles.extend(sampler.throttle_reasons());
    }
    let throttled = !throttles.is_empty();
    let warnings = [
        (!all_held).then_some(Warning::HostNotHidden),
        throttled.then(|| Warning::Throttled(Vec::from_iter(throttles))),
    ];
    Ok((samples, warnings.into_iter().flatten().collect()))
}

/// A running mean and variance, by Welford's method.
#[derive(Default)]
struct Noise {
    count: usize,
    mean: f64,
    squares: f64,
}

impl Noise {
    fn add(&mut self, sample: f64) {
        self.count += 1;
        let step = sample - self.mean;
        self.mean += step / self.count as f64;
        self.squares += step * (sample - self.mean);
    }

    fn is_within(&self, part: Option<f64>) -> bool {
        let stddev = || (self.squares / (self.count - 1) as f64).sqrt();
        self.count >= FEWEST_FOR_NOISE && part.is_some_and(|part| stddev() <= part * self.mean)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// Writes a letter for each step: `c` for the cache, `[` or `(` for a held or an open gate.
    struct Model<'a> {
        log: &'a RefCell<String>,
        repeat: usize,
        time: fn(usize) -> f64,
        gate_holds: fn(usize) -> bool,
        throttled_at: Option<usize>,
        changes_timer: bool,
    }

    impl Sampler for Model<'_> {
        fn wait(&mut self) -> Result<(), Error> {
            Ok(())
        }

        fn trial_call<E>(&mut self, work: impl FnOnce() -> Result<(), E>) -> Result<bool, E> {
            work().map(|()| self.changes_timer)
        }

        fn prepare_cache(&mut self) -> Result<(), Error> {
            self.log.borrow_mut().push('c');
            Ok(())
        }

        fn time<E>(
            &mut self,
            hold: bool,
            work: impl FnOnce() -> Result<(), E>,
        ) -> Result<Sample, E> {
            self.log.borrow_mut().push(if hold { '[' } else { '(' });
            work()?;
            self.log.borrow_mut().push(if hold { ']' } else { ')' });
            self.repeat += 1;
            Ok(Sample {
                microseconds: (self.time)(self.repeat),
                held: hold && (self.gate_holds)(self.repeat),
            })
        }

        fn throttle_reasons(&mut self) -> Vec<String> {
            let now = self.throttled_at == Some(self.repeat);
            Vec::from_iter(now.then(|| "thermal".into()))
        }
    }

    fn run(options: &Options, adjust: impl Fn(&mut Model)) -> (String, Vec<f64>, Vec<Warning>) {
        let log = RefCell::new(String::new());
        let note = |step| {
            log.borrow_mut().push(step);
            Ok::<(), Error>(())
        };
        let mut model = Model {
            log: &log,
            repeat: 0,
            time: |_| 5.0,
            gate_holds: |_| true,
            throttled_at: None,
            changes_timer: false,
        };
        adjust(&mut model);
        let hooks = Hooks {
            barrier: Some(&mut || note('b')),
            preamble: Some(&mut || note('p')),
        };
        let (samples, warnings) = sample(&mut model, options, hooks, || note('w')).unwrap();
        (log.take(), samples, warnings)
    }

    #[test]
    fn only_the_work_is_timed_and_it_is_queued_behind_the_gate() {
        let (log, samples, warnings) = run(&Options::default(), |_| {});
        assert_eq!(log, "pw".repeat(26) + &"pbcb[w]".repeat(100));
        assert_eq!((samples, warnings), (vec![5.0; 100], vec![]));
    }

    #[test]
    fn the_work_runs_once_ungated_even_with_no_warmups() {
        let options = Options {
            warmups: 0,
            repeats: 1,
            ..Options::default()
        };
        assert_eq!(run(&options, |_| {}).0, "pwpbcb[w]");
        assert_eq!(run(&options, |it| it.changes_timer = true).0, "pwpwpbcb[w]");
    }

    #[test]
    fn a_gate_that_keeps_giving_way_is_left_open_with_a_warning() {
        let (log, samples, warnings) = run(&Options::default(), |it| it.gate_holds = |_| false);
        assert_eq!((log.matches('[').count(), samples.len()), (2, 100));
        assert_eq!(warnings, [Warning::HostNotHidden]);
        let (log, ..) = run(&Options::default(), |it| it.gate_holds = |at| at % 9 != 0);
        assert_eq!(log.matches('[').count(), 100);
    }

    #[test]
    fn sampling_stops_early_only_once_the_noise_is_low() {
        let options = Options {
            stop_at_noise: Some(0.005),
            ..Options::default()
        };
        let steady = run(&options, |it| it.time = |at| 1000.0 + (at % 2) as f64);
        let noisy = run(&options, |it| it.time = |at| 10.0 + (at % 2) as f64);
        assert_eq!((steady.1.len(), noisy.1.len()), (10, 100));
    }

    #[test]
    fn throttling_that_has_ended_by_the_last_repeat_is_still_a_warning() {
        let (.., warnings) = run(&Options::default(), |it| it.throttled_at = Some(40));
        assert_eq!(warnings, [Warning::Throttled(vec!["thermal".into()])]);
    }
}
