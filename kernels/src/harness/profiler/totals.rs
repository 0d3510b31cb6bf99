//! Totals for each kernel, and the first launches. Its size does not grow with later ones.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use crate::{
    contract::{KernelLaunch, KernelTotals, Profile},
    platform::cuda::{Error, trace::HARNESS_PREFIX},
};

const MOST_LAUNCHES: usize = 10_000;

#[derive(Default)]
pub(super) struct Totals {
    origin: Duration,
    by_symbol: HashMap<String, usize>,
    kernels: Vec<KernelTotals>,
    launches: Vec<KernelLaunch>,
    /// Launches that were seen without their times.
    pub untimed: u64,
}

impl Totals {
    pub fn since(origin: Duration) -> Self {
        Self {
            origin,
            ..Self::default()
        }
    }

    pub fn add(&mut self, symbol: &str, start: Duration, duration: Duration) {
        if symbol.starts_with(HARNESS_PREFIX) {
            return;
        }
        let known = self.by_symbol.get(symbol).copied();
        let kernel = known.unwrap_or_else(|| self.add_kernel(symbol));
        let totals = &mut self.kernels[kernel];
        totals.count += 1;
        totals.min = totals.min.min(duration);
        totals.max = totals.max.max(duration);
        totals.total += duration;
        if self.launches.len() < MOST_LAUNCHES {
            self.launches.push(KernelLaunch {
                kernel,
                start: start.saturating_sub(self.origin),
                duration,
            });
        }
    }

    fn add_kernel(&mut self, symbol: &str) -> usize {
        let index = self.kernels.len();
        self.by_symbol.insert(symbol.to_owned(), index);
        self.kernels.push(KernelTotals {
            name: demangled(symbol).unwrap_or_else(|| symbol.to_owned()),
            min: Duration::MAX,
            ..KernelTotals::default()
        });
        index
    }

    pub fn profile(&self, backend: &str) -> Result<Profile, Error> {
        if self.untimed > 0 {
            return Err(Error::Unavailable(format!(
                "CUPTI had no room to time {} launches: free some GPU memory",
                self.untimed
            )));
        }
        let mut order: Vec<usize> = (0..self.kernels.len()).collect();
        order.sort_by_key(|&index| Reverse(self.kernels[index].total));
        let mut places = vec![0; order.len()];
        for (place, &index) in order.iter().enumerate() {
            places[index] = place;
        }
        let mut launches = self.launches.clone();
        launches
            .iter_mut()
            .for_each(|it| it.kernel = places[it.kernel]);
        launches.sort_by_key(|it| it.start);
        Ok(Profile {
            backend: backend.to_owned(),
            kernels: order.iter().map(|&it| self.kernels[it].clone()).collect(),
            launches,
        })
    }
}

fn demangled(symbol: &str) -> Option<String> {
    // Without the check, a kernel called `f` would be read as the type `float`.
    let symbol = symbol.starts_with("_Z").then_some(symbol)?;
    let options = cpp_demangle::DemangleOptions::new().no_return_type();
    let parsed = cpp_demangle::Symbol::new(symbol).ok()?;
    parsed.demangle_with_options(&options).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const US: Duration = Duration::from_micros(1);

    #[test]
    fn kernels_are_sorted_by_total_and_launches_follow_them() {
        let mut totals = Totals::since(100 * US);
        totals.add("f", 110 * US, 3 * US);
        totals.add("fleetmark_harness_gate", 115 * US, 90 * US);
        totals.add("_Z4copyIfEvPT_", 130 * US, 9 * US);
        totals.add("f", 120 * US, 5 * US);
        let profile = totals.profile("host").unwrap();
        let [copy, f] = &profile.kernels[..] else {
            panic!("{profile:?}")
        };
        assert_eq!((&*copy.name, &*f.name), ("copy<float>(float*)", "f"));
        assert_eq!(
            (f.count, f.min, f.max, f.total),
            (2, 3 * US, 5 * US, 8 * US)
        );
        let launches: Vec<_> = profile
            .launches
            .iter()
            .map(|it| (it.kernel, it.start))
            .collect();
        assert_eq!(launches, [(1, 10 * US), (1, 20 * US), (0, 30 * US)]);
    }

    #[test]
    fn totals_cover_the_launches_that_the_trace_has_no_room_for() {
        let mut totals = Totals::default();
        (0..10_500).for_each(|at| totals.add("k", at * US, US));
        let profile = totals.profile("host").unwrap();
        assert_eq!(
            (profile.launches.len(), profile.kernels[0].count),
            (10_000, 10_500)
        );
    }
}
