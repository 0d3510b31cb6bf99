//! The kernels that a run launched, merged over its workers.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use fleetmark_proto::v1::{JobProfile, KernelTotals};
use fleetmark_results::words;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    screen::{BOLD, Screen},
    table::Table,
};

const SHOWN_KERNELS: usize = 40;
const NAME_CHARACTERS: usize = 60;

#[derive(Default)]
pub struct FleetProfile {
    backends: BTreeSet<String>,
    kernels: BTreeMap<String, KernelTotals>,
}

/// The `profile` of a JSON document.
#[derive(Serialize, JsonSchema)]
pub struct KernelTable<'a> {
    backends: &'a BTreeSet<String>,
    /// The greatest total first.
    kernels: Vec<Kernel<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Kernel<'a> {
    name: &'a str,
    count: u64,
    min_us: f64,
    max_us: f64,
    mean_us: f64,
    total_us: f64,
    /// Of all kernels' time, from 0 to 1.
    share: f64,
}

pub(super) fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}

impl FleetProfile {
    pub fn merge(jobs: impl Iterator<Item = anyhow::Result<JobProfile>>) -> anyhow::Result<Self> {
        let mut merged = Self::default();
        for job in jobs {
            let profile = job?.profile.unwrap_or_default();
            for kernel in profile
                .kernels
                .into_iter()
                .filter(|kernel| kernel.count > 0)
            {
                merged.backends.insert(profile.backend.clone());
                merged.add(kernel);
            }
        }
        Ok(merged)
    }

    fn add(&mut self, kernel: KernelTotals) {
        let Some(known) = self.kernels.get_mut(&kernel.name) else {
            self.kernels.insert(kernel.name.clone(), kernel);
            return;
        };
        known.count = known.count.saturating_add(kernel.count);
        known.total_ns = known.total_ns.saturating_add(kernel.total_ns);
        known.min_ns = known.min_ns.min(kernel.min_ns);
        known.max_ns = known.max_ns.max(kernel.max_ns);
    }

    pub fn table(&self) -> KernelTable<'_> {
        let mut kernels: Vec<_> = self.kernels.values().collect();
        kernels.sort_by_key(|kernel| Reverse(kernel.total_ns));
        let all_ns: f64 = kernels.iter().map(|kernel| kernel.total_ns as f64).sum();
        let kernels = kernels.into_iter().map(|kernel| Kernel {
            name: &kernel.name,
            count: kernel.count,
            min_us: microseconds(kernel.min_ns),
            max_us: microseconds(kernel.max_ns),
            mean_us: microseconds(kernel.total_ns) / kernel.count as f64,
            total_us: microseconds(kernel.total_ns),
            share: kernel.total_ns as f64 / all_ns.max(1.0),
        });
        KernelTable {
            backends: &self.backends,
            kernels: kernels.collect(),
        }
    }

    pub(super) fn write(&self, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
        let title = screen.paint(BOLD, "Profile");
        let KernelTable { backends, kernels } = self.table();
        if kernels.is_empty() {
            return writeln!(out, "\n{title}: no kernel was traced");
        }
        let backends = Vec::from_iter(backends.iter().map(String::as_str)).join(", ");
        let backends = words::excerpt(&backends, NAME_CHARACTERS);
        writeln!(
            out,
            "\n{title}: kernels on all GPUs, in us, by {backends}\n"
        )?;
        let (shown, rest) = kernels.split_at(kernels.len().min(SHOWN_KERNELS));
        let column = |cell: fn(&Kernel) -> String| shown.iter().map(cell);
        let mut table = Table::default();
        table.words(
            "kernel",
            column(|k| words::excerpt(k.name, NAME_CHARACTERS)),
        );
        table.numbers("count", column(|k| words::count(k.count)));
        table.numbers("min", column(|k| format!("{:.2}", k.min_us)));
        table.numbers("max", column(|k| format!("{:.2}", k.max_us)));
        table.numbers("mean", column(|k| format!("{:.2}", k.mean_us)));
        table.numbers("total", column(|k| format!("{:.2}", k.total_us)));
        table.numbers("share", column(|k| format!("{:.1}%", 100.0 * k.share)));
        table.write(out, screen, 2)?;
        if !rest.is_empty() {
            let rest = words::counted(rest.len() as u64, "more kernel");
            writeln!(out, "  and {rest} (--format json has all)")?;
        }
        Ok(())
    }
}
