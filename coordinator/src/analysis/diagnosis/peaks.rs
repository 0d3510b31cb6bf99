//! A fleet that is slow all over. Comparing its parts with each other cannot show that.

use std::{collections::BTreeMap, mem};

use fleetmark_proto::v1::Layout;
use fleetmark_results::{
    Cell, Place, Site,
    peak::{self, Peak, Peaks, Share},
    words,
};

/// Healthy hardware reaches three quarters of its peak or more, and a link with half of its lanes
/// or half of its rate stays under one half.
const FAR_BELOW: f32 = 0.6;
/// With fewer good parts than one in so many, the baseline takes the slow ones for normal.
const GOOD_ONE_IN: usize = 8;

/// The best that a part has sent. A slow partner or uplink does not count against it.
#[derive(Clone, Copy)]
struct Best {
    share: Share,
    /// Its NIC's PCIe link, if that carries less than the NIC.
    narrow_pcie: Option<Peak>,
}

pub struct Shares {
    peaks: Peaks,
    /// By spec, and by whether the data went through a NIC.
    best: BTreeMap<(usize, bool), BTreeMap<Place, Best>>,
}

/// One spec in which nearly all parts are far below their peak.
struct Shortfall<'a> {
    benchmark: &'a str,
    /// The median part's.
    typical: Best,
    slow_parts: usize,
    parts: usize,
}

impl Shares {
    pub fn new(layout: &Layout) -> Self {
        Self {
            peaks: Peaks::new(layout),
            best: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, site: &Site, cell: &Cell) {
        let Some(share) = self.peaks.share(site, cell) else {
            return;
        };
        let is_on_nics = matches!(share.peak, Peak::Nic { .. });
        let parts = self.best.entry((cell.spec, is_on_nics)).or_default();
        if (parts.get(&cell.trip.0)).is_none_or(|it| it.share.fraction < share.fraction) {
            let link = peak::nics(site, cell).and_then(|[sender, _]| sender.pcie);
            let narrow_pcie =
                (link.and_then(|it| Peak::of_pcie(it.generation, it.width))).filter(|it| {
                    is_on_nics && it.gigabytes_per_second() < share.peak.gigabytes_per_second()
                });
            parts.insert(cell.trip.0, Best { share, narrow_pcie });
        }
    }

    /// One for each kind of hardware, from the benchmark that shows it best.
    pub fn warnings(&self, layout: &Layout) -> Vec<String> {
        let shortfall = |(&(spec, _), parts): (&(usize, _), _)| {
            Shortfall::of(&layout.specs[spec].benchmark, parts)
        };
        let mut all = Vec::from_iter(self.best.iter().filter_map(shortfall));
        all.sort_by(|a, b| (a.typical.share.fraction).total_cmp(&b.typical.share.fraction));
        let mut kinds = Vec::new();
        all.retain(|it| {
            let kind = mem::discriminant(&it.typical.share.peak);
            let is_new = !kinds.contains(&kind);
            kinds.extend(is_new.then_some(kind));
            is_new
        });
        all.iter().map(Shortfall::warning).collect()
    }
}

impl<'a> Shortfall<'a> {
    fn of(benchmark: &'a str, parts: &BTreeMap<Place, Best>) -> Option<Self> {
        let mut sorted = Vec::from_iter(parts.values().copied());
        sorted.sort_by(|a, b| a.share.fraction.total_cmp(&b.share.fraction));
        let slow_parts = sorted.partition_point(|it| it.share.fraction < FAR_BELOW);
        (GOOD_ONE_IN * (sorted.len() - slow_parts) <= sorted.len()).then(|| Self {
            benchmark,
            typical: sorted[sorted.len() / 2],
            slow_parts,
            parts: sorted.len(),
        })
    }

    fn warning(&self) -> String {
        let Share { peak, fraction } = self.typical.share;
        let (part, advice) = match (peak, self.typical.narrow_pcie) {
            (Peak::Memory { .. }, _) => (
                "GPU",
                "Check the memory clock and the power limit with `nvidia-smi -q`.".into(),
            ),
            (Peak::Pcie { .. }, _) => (
                "GPU",
                "Check the PCIe links under load with `nvidia-smi -q`, and the BIOS's PCIe and \
                 IOMMU settings."
                    .into(),
            ),
            (Peak::Nvlink { .. }, _) => (
                "GPU",
                "Check the links with `nvidia-smi nvlink -s`, and Fabric Manager's log.".into(),
            ),
            (Peak::Nic { .. }, Some(link)) => (
                "NIC",
                format!("Its PCIe link carries only {link}. Check the slots and the BIOS."),
            ),
            (Peak::Nic { .. }, None) => (
                "NIC",
                "Check the switches' uplinks. If the data was in a GPU's memory, also check \
                 GPUDirect with `agent doctor`, and that PCIe ACS is off."
                    .into(),
            ),
        };
        format!(
            "The whole fleet is far below its hardware's peak in {}, on {} of {}. A typical {part} \
             reaches {} GB/s, which is {} of {peak}. {advice}",
            self.benchmark,
            words::count(self.slow_parts as u64),
            words::counted(self.parts as u64, part),
            words::figure(fraction * peak.gigabytes_per_second(), 3),
            peak::percent(fraction),
        )
    }
}
