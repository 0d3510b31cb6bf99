//! Reading a profile: queries, a table and a trace.

use std::{fmt, time::Duration};

use regex::Regex;
use serde_json::json;

use crate::{
    contract::{KernelTotals, Profile, microseconds},
    platform::cuda::Error,
};

/// Kernels that run together as one step. Each time is the sum of theirs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Matches {
    pub names: Vec<String>,
    /// How often each of them ran.
    pub count: u64,
    pub min: Duration,
    pub max: Duration,
    pub mean: Duration,
    /// One for each match that was left out because its count differs from the first's.
    pub warnings: Vec<String>,
}

impl KernelTotals {
    pub fn mean(&self) -> Duration {
        self.total.div_f64(self.count.max(1) as f64)
    }
}

impl Profile {
    /// The time of all kernels together.
    pub fn total(&self) -> Duration {
        self.kernels.iter().map(|kernel| kernel.total).sum()
    }

    /// A kernel's part of [`total`](Self::total), from 0 to 1.
    pub fn share(&self, kernel: &KernelTotals) -> f64 {
        kernel
            .total
            .div_duration_f64(self.total().max(Duration::from_nanos(1)))
    }

    /// The kernels whose names start with `prefix`, if there are any.
    pub fn with_prefix(&self, prefix: &str) -> Option<Matches> {
        self.select(|name| name.starts_with(prefix))
    }

    /// The kernels in whose names the regular expression finds a match, if there are any.
    pub fn matching(&self, pattern: &str) -> Result<Option<Matches>, Error> {
        let pattern = Regex::new(pattern).map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(self.select(|name| pattern.is_match(name)))
    }

    fn select(&self, wanted: impl Fn(&str) -> bool) -> Option<Matches> {
        let mut kernels = self.kernels.iter().filter(|it| wanted(&it.name)).peekable();
        let first = *kernels.peek()?;
        let mut sum = Matches {
            count: first.count,
            ..Matches::default()
        };
        for kernel in kernels {
            if kernel.count != first.count {
                sum.warnings.push(format!(
                    "{} is left out: it ran {} times, and {} ran {}",
                    kernel.name, kernel.count, first.name, first.count
                ));
                continue;
            }
            sum.names.push(kernel.name.clone());
            sum.min += kernel.min;
            sum.max += kernel.max;
            sum.mean += kernel.mean();
        }
        Some(sum)
    }

    /// The launches in Chrome's trace format, which Perfetto opens.
    pub fn chrome_trace(&self) -> String {
        let events = self.launches.iter().filter_map(|launch| {
            Some(json!({
                "name": self.kernels.get(launch.kernel)?.name,
                "cat": "kernel",
                "ph": "X",
                "ts": microseconds(launch.start),
                "dur": microseconds(launch.duration),
                "pid": 0,
                "tid": 0,
            }))
        });
        json!({"traceEvents": events.collect::<Vec<_>>()}).to_string()
    }
}

/// A table with a row for each kernel.
impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for title in [
            "count", "min us", "max us", "mean us", "total us", "share %",
        ] {
            write!(f, "{title:>12}")?;
        }
        writeln!(f, "  kernel, timed by {}", self.backend)?;
        for kernel in &self.kernels {
            write!(f, "{:>12}", kernel.count)?;
            for time in [kernel.min, kernel.max, kernel.mean(), kernel.total] {
                write!(f, " {:>11.2}", microseconds(time))?;
            }
            let name = kernel.name.escape_debug();
            writeln!(f, "{:>12.1}  {name}", 100.0 * self.share(kernel))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{super::totals::Totals, *};

    const US: Duration = Duration::from_micros(1);

    fn profile() -> Profile {
        let mut totals = Totals::default();
        let launches = [
            ("mm_a", 10),
            ("mm_b", 1),
            ("mm_a", 20),
            ("mm_b", 3),
            ("mm_\"c", 6),
        ];
        for (at, (name, us)) in (0..).zip(launches) {
            totals.add(name, 100 * at * US, us * US);
        }
        totals.profile("host").unwrap()
    }

    #[test]
    fn matches_are_summed_but_for_one_with_another_count() {
        let found = profile().with_prefix("mm_").unwrap();
        assert_eq!(found.names, ["mm_a", "mm_b"]);
        assert_eq!(
            (found.min, found.max, found.mean),
            (11 * US, 23 * US, 17 * US)
        );
        assert_eq!(
            found.warnings,
            ["mm_\"c is left out: it ran 1 times, and mm_a ran 2"]
        );
        assert_eq!(profile().with_prefix("m_"), None);
    }

    #[test]
    fn a_regular_expression_matches_anywhere_and_a_bad_one_is_explained() {
        assert_eq!(
            profile().matching("_[b-z]$").unwrap().unwrap().names,
            ["mm_b"]
        );
        let error = profile().matching("(").unwrap_err().to_string();
        assert!(error.contains("unclosed group"), "{error}");
    }

    #[test]
    fn the_table_gives_each_kernels_share_of_the_total() {
        assert_eq!(profile().total(), 40 * US);
        let table = profile().to_string();
        let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
        assert_eq!(
            row,
            ["2", "10.00", "20.00", "15.00", "30.00", "75.0", "mm_a"]
        );
    }

    #[test]
    fn the_trace_has_a_complete_event_for_each_launch() {
        let trace: serde_json::Value = serde_json::from_str(&profile().chrome_trace()).unwrap();
        let last = &trace["traceEvents"][4];
        let fields = ["name", "ph", "ts", "dur"].map(|key| last[key].clone());
        assert_eq!(
            fields,
            [json!("mm_\"c"), json!("X"), json!(400.0), json!(6.0)]
        );
    }
}
