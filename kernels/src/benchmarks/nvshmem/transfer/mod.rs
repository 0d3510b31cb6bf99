//! `nvshmem.put` and `nvshmem.get`: copies that a kernel makes to and from another GPU's memory.

mod kernel;
mod layout;

use std::time::Duration;

use self::layout::Area;
use super::{
    SETUP, TRANSPORT, clock, host::Footprint, pairing::Pairing, request::Request, route::Route,
};
use crate::{
    contract::{
        Benchmark, Bottleneck, Hardware, Measurement, Miss, Outcome, Parameter, Spec, Stats, Stop,
    },
    harness::Channel,
};

const TRANSFER: Benchmark = Benchmark {
    headline: "median, by the GPU's clock",
    parameters: &[
        // The longest message that InfiniBand NICs commonly take.
        Parameter::size(
            1..=1 << 30,
            &["8", "4096", "65536", "1048576", "16777216", "67108864"],
        )
        .help("The size of one transfer. Each completes before the next starts"),
        Parameter::count("time_limit_ms", 1..=600_000, &["10"]).help("How long to take samples"),
        TRANSPORT,
    ],
    can_scan: true,
    bottleneck: Some(Bottleneck::new(Hardware::Link, 16 << 20)),
    ..Benchmark::bandwidth(&SETUP)
};

pub(crate) static PUT: Benchmark = Benchmark {
    name: "nvshmem.put",
    summary: "Bandwidth and latency of a kernel's writes to another GPU's memory",
    // Even on NVLink, this size takes many times the latency.
    in_default_plan: Some(&[("size", &["16777216"]), ("time_limit_ms", &["2"])]),
    ..TRANSFER
};

pub(crate) static GET: Benchmark = Benchmark {
    name: "nvshmem.get",
    summary: "Bandwidth and latency of a kernel's reads from another GPU's memory",
    ..TRANSFER
};

pub(super) struct Transfers {
    gets: bool,
    area: Area,
    limit: Duration,
    /// Tells this cell's bytes from those that an earlier one left.
    seed: u64,
    transport: String,
}

impl Transfers {
    pub fn read(spec: Spec) -> Result<Self, Miss> {
        Ok(Self {
            gets: spec.benchmark.name == GET.name,
            area: Area::for_size(spec.number("size")? as usize),
            limit: Duration::from_millis(spec.number("time_limit_ms")?),
            seed: spec.cell.id.into(),
            transport: spec.text(TRANSPORT.name)?.to_owned(),
        })
    }

    fn check(&self, pairing: &Pairing, is_destination: bool) -> Result<Result<(), String>, Stop> {
        if !is_destination {
            return Ok(Ok(()));
        }
        Ok(self.area.verify(kernel::tally(pairing, self)?))
    }

    fn outcome(&self, pairing: &Pairing, microseconds: &[f64]) -> Outcome {
        let figures = Figures::of(self.area, microseconds)?;
        let mut result = pairing.measurement(figures.bandwidth.p50, figures.bandwidth);
        if pairing.path.is_mapped && pairing.path.route.has_nic() {
            self.mark_as_direct(&mut result);
        }
        result.metrics = [("device_time_us".into(), figures.time_us)].into();
        result.warnings.extend(figures.is_cold.then(|| {
            "the link is so slow that the warm-up had to serve as the sample: lower size, or raise \
             time_limit_ms"
                .into()
        }));
        Ok(result)
    }

    /// Between GPUs that share only PCIe, atomics take the NIC but copies do not.
    fn mark_as_direct(&self, result: &mut Measurement) {
        result.path = Some(Route::Direct.to_string());
        result.warnings = Route::Direct.warnings(&self.transport);
        (result.from.nic, result.to.nic) = (None, None);
    }
}

impl Request for Transfers {
    fn footprint(&self) -> Footprint {
        Footprint {
            heap_words: self.area.words(),
            scratch_words: kernel::RECORD_WORDS,
        }
    }

    fn measure(&self, pairing: &mut Pairing) -> Result<Outcome, Stop> {
        kernel::fill(pairing, self, !self.gets)?;
        pairing.link.receive::<()>()?;
        let microseconds = kernel::run(pairing, self)?;
        pairing.link.send(&())?;
        let here = self.check(pairing, self.gets)?;
        let there: Result<(), String> = pairing.link.receive()?;
        Ok(match here.and(there) {
            Ok(()) => self.outcome(pairing, &microseconds),
            Err(fault) => Err(Miss::WrongValue(format!(
                "{fault}. Suspect the link, the transport or the GPU's memory"
            ))),
        })
    }

    /// Stays off the GPU from its first message until the partner's.
    fn serve(&self, pairing: &mut Pairing) -> Result<(), Stop> {
        kernel::fill(pairing, self, self.gets)?;
        pairing.link.send(&())?;
        pairing.link.receive::<()>()?;
        let verdict = self.check(pairing, !self.gets)?;
        pairing.link.send(&verdict)
    }
}

struct Figures {
    /// In GB/s.
    bandwidth: Stats,
    time_us: f64,
    /// There was no time for more than the warm-up.
    is_cold: bool,
}

impl Figures {
    /// The first visit to each slot is the warm-up.
    fn of(area: Area, microseconds: &[f64]) -> Result<Self, Miss> {
        let is_cold = microseconds.len() <= area.slots;
        let times = &microseconds[if is_cold { 0 } else { area.slots }..];
        let rates = Vec::from_iter(times.iter().map(|time| area.bytes as f64 / time / 1e3));
        Ok(Self {
            bandwidth: clock::summarise(&rates)?,
            time_us: clock::summarise(times)?.p50,
            is_cold,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warm_up_counts_only_when_there_was_time_for_nothing_else() {
        let figures = |times: &[f64]| {
            let it = Figures::of(Area::for_size(2_000_000), times).unwrap();
            (it.bandwidth.p50, it.bandwidth.count, it.time_us, it.is_cold)
        };
        assert_eq!(figures(&[900.0, 40.0, 50.0, 80.0]), (40.0, 3, 50.0, false));
        assert_eq!(figures(&[1e6]), (0.002, 1, 1e6, true));
    }

    #[test]
    fn no_time_gives_no_bandwidth() {
        for times in [&[][..], &[1.0, 0.0], &[f64::NAN]] {
            assert!(Figures::of(Area::for_size(2_000_000), times).is_err());
        }
    }
}
