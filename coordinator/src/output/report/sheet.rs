//! All that a report keeps of one spec.

use std::collections::BTreeMap;

use fleetmark_plan::limits::Limits;
use fleetmark_results::{
    Cell, Site,
    baseline::{Tier, Typicals},
    peak::Peaks,
};
use serde::Serialize;

use super::{
    budget::Share,
    details::{Details, Priority},
    limit::CellLimit,
    named::Relevance,
    plane::{Part, Plane, Reference},
};

/// The measured cells of one tier.
#[derive(Serialize)]
pub struct Range {
    count: u64,
    min: f32,
    max: f32,
    /// How many times worse than typical the worst of them is shown.
    factor: f32,
    /// The least and the greatest share of their hardware's peak.
    shares: Option<[f32; 2]>,
}

pub struct Sheet<'a> {
    site: &'a Site,
    pub typicals: &'a Typicals,
    pub peaks: &'a Peaks,
    pub limits: &'a Limits,
    pub share: Share,
    pub ended: u64,
    pub ranges: BTreeMap<Tier, Range>,
    pub planes: BTreeMap<Part, Plane>,
    pub details: Details,
}

impl<'a> Sheet<'a> {
    pub fn new(
        site: &'a Site,
        typicals: &'a Typicals,
        peaks: &'a Peaks,
        limits: &'a Limits,
        share: Share,
    ) -> Self {
        Self {
            site,
            typicals,
            peaks,
            limits,
            share,
            ended: 0,
            ranges: BTreeMap::new(),
            planes: BTreeMap::new(),
            details: Details::new(share.detail_bytes),
        }
    }

    pub fn add(&mut self, cell: &Cell, relevance: Relevance) {
        let (site, ended) = (self.site, &cell.measurement);
        self.ended += 1;
        let tier = self.typicals.tier(cell.spec, cell.trip);
        let expected = self
            .typicals
            .expected(cell.spec, cell.trip, &site.path(cell));
        let of_peak = self.peaks.share(site, cell);
        if let Some(value) = ended.value {
            let factor = expected.map_or(1.0, |it| it.factor(self.share.better, value));
            let range = self.ranges.entry(tier).or_insert(Range {
                count: 0,
                min: value,
                max: value,
                factor,
                shares: None,
            });
            range.count += 1;
            (range.min, range.max) = (range.min.min(value), range.max.max(value));
            range.factor = range.factor.max(factor);
            if let Some(share) = of_peak.map(|it| it.fraction) {
                let [least, most] = range.shares.unwrap_or([share; 2]);
                range.shares = Some([least.min(share), most.max(share)]);
            }
        }
        let (part, column) = self.place(cell, tier);
        let new = || Plane::new(part, site.nodes.len(), site.rail_count(), self.share);
        let plane = self.planes.entry(part).or_insert_with(new);
        let reference = Reference {
            expected,
            peak: of_peak.map(|it| it.peak),
            limit: CellLimit::of(self.limits, site, cell),
        };
        let severity = plane.add(cell.trip.0.node(), column, ended, reference);
        let priority = match ended.value {
            _ if relevance == Relevance::NamedLink => Priority::OnNamedLink,
            Some(_) => Priority::Worst,
            None => Priority::Unmeasured,
        };
        self.details.add(priority, severity, cell);
    }

    fn place(&self, cell: &Cell, tier: Tier) -> (Part, usize) {
        let ((from, to), rails) = (cell.trip, self.site.rail_count());
        let [rail, other_rail] = [from, to].map(|end| self.site.rail(end).min(rails - 1));
        match (tier, from.position()) {
            (Tier::Local, None) => (Part::Hosts, 0),
            (Tier::Local, _) => (Part::Gpus, rail),
            (Tier::InNode, _) => (Part::Inside, rail * rails + other_rail),
            (Tier::CrossRail, _) => (Part::CrossRail, to.node()),
            (_, None) => (Part::Nodes, to.node()),
            _ if self.share.by_rail => (Part::Rail(rail), to.node()),
            _ => (Part::AllRails, to.node()),
        }
    }
}
