//! From a run's cells to the smallest set of causes that explains them.
//!
//! The baseline says how far each reading is from normal. [`search`] finds suspects, [`retests`]
//! try them, [`evidence`] words those that remain, [`causes`] joins them, and [`verdict`] writes a
//! finding for each. [`groups`] are first split into subgroups of two, which go the same way.

mod causes;
mod conditions;
mod events;
mod evidence;
mod extent;
mod groups;
mod inventory;
mod limit_results;
mod limits;
mod notes;
mod peaks;
mod retests;
mod search;
mod suspect;
#[cfg(all(test, target_os = "linux"))]
pub mod tests;
mod verdict;

use std::{collections::BTreeMap, sync::Arc};

use fleetmark_proto::v1::{Layout, Status, Symptom, Verdict};
use fleetmark_results::{
    Batch, Cell, Site,
    baseline::{Baseline, Matrices, turn_of_subgroups},
};

use self::{
    conditions::Conditions,
    extent::Extent,
    groups::{Allowance, Groups},
    limits::Limits,
    peaks::Shares,
    retests::Candidate,
    search::Search,
};
use crate::scheduling::engine::Review;

/// The name of a benchmark that a table of results does not name.
pub const UNNAMED_BENCHMARK: &str = "value";

/// What is known of one run. It is pure: cells go in, and retests or a verdict come out.
pub struct Diagnosis {
    matrices: Matrices,
    conditions: Conditions,
    limits: Limits,
    extent: Extent,
    shares: Shares,
    groups: Groups,
    lost_retests: u64,
    /// By group benchmark.
    allowances: BTreeMap<String, Allowance>,
    /// They start from the plan's cells, and outlast the turns of retests.
    searches: Option<Vec<Search>>,
}

impl Diagnosis {
    pub fn new(layout: &Layout) -> Self {
        Self::on(Arc::new(Site::new(layout)), layout)
    }

    pub fn on(site: Arc<Site>, layout: &Layout) -> Self {
        Self {
            extent: Extent::new(layout, &site),
            matrices: Matrices::new(layout, site),
            conditions: Conditions::default(),
            limits: Limits::new(layout),
            shares: Shares::new(layout),
            groups: Groups::default(),
            lost_retests: 0,
            allowances: BTreeMap::new(),
            searches: None,
        }
    }

    /// `layout` has every stage so far, retests too.
    pub fn add_batch(&mut self, layout: &Layout, batch: Batch) {
        self.conditions
            .events
            .add(layout, &self.matrices.site, &batch);
        batch.into_cells().for_each(|cell| self.add(layout, &cell));
    }

    /// `layout` has every stage so far, retests too.
    pub fn add(&mut self, layout: &Layout, cell: &Cell) {
        if !self.matrices.has_place_for(cell) {
            return;
        }
        self.matrices.add(layout, cell);
        self.limits.add(&self.matrices.site, cell);
        self.extent.add(&self.matrices.site, cell);
        self.shares.add(&self.matrices.site, cell);
        self.groups.add(layout, cell);
        self.lost_retests +=
            u64::from(cell.retest > 0 && cell.measurement.status() == Status::Lost);
        if cell.retest == 0
            || cell.group.is_some() && turn_of_subgroups(layout) == Some(cell.retest)
        {
            let benchmark = &layout.specs[cell.spec].benchmark;
            self.conditions.add(&self.matrices.site, benchmark, cell);
            if layout
                .benchmarks
                .iter()
                .any(|it| it.is_burn_in && it.name == *benchmark)
            {
                self.conditions.add_burn_in(cell);
            }
            self.searches = None;
        }
    }

    /// Its answer follows from the layout and the cells alone, so that a coordinator that has
    /// restarted in mid-retest goes on from there.
    pub fn review(&mut self, layout: &Layout, may_retest: bool) -> Review {
        let subgroups = self
            .groups
            .subgroups(layout, &self.matrices.all, &self.conditions);
        if may_retest && !subgroups.is_empty() {
            return Review::Retest(subgroups);
        }
        let searches = self.searches.take().unwrap_or_else(|| self.find_suspects());
        let searches = self.searches.insert(searches);
        for search in searches.iter_mut() {
            search.add_retests(&self.matrices.all[search.matrix]);
        }
        let mut candidates = Vec::new();
        for search in searches.iter() {
            candidates.extend(search.suspects.iter().map(|suspect| Candidate {
                matrix: &self.matrices.all[search.matrix],
                search,
                suspect,
            }));
        }
        let stages =
            may_retest.then(|| retests::next_turn(layout, &self.matrices.site, &candidates));
        if let Some(stages) = stages.filter(|stages| !stages.is_empty()) {
            return Review::Retest(stages);
        }
        let site = &self.matrices.site;
        let mut causes = evidence::gather(site, &self.conditions, &candidates);
        let laggards = self
            .groups
            .laggards(layout, site, &self.allowances, &causes);
        let repeats = groups::repeat(layout, site, &laggards);
        if may_retest && !repeats.is_empty() {
            return Review::Retest(repeats);
        }
        groups::blame(laggards, &mut causes);
        let mut findings = verdict::findings(site, &self.conditions, causes);
        self.limits.extend(layout, site, &mut findings);
        inventory::extend(site, &self.conditions, &mut findings);
        let mut notes = notes::on_suspects(site, &candidates, &findings);
        notes.extend(notes::on_comparisons(&self.matrices, searches));
        notes.extend(self.groups.notes(layout, site, &self.allowances));
        notes.extend(notes::on_lost_retests(self.lost_retests));
        notes.extend(self.conditions.events.note());
        let extent = self.extent.finish(layout, &self.matrices);
        notes.extend(notes::on_blind_spots(layout, &extent));
        notes.push(notes::coverage(layout, &self.matrices));
        Review::Verdict(Verdict {
            findings,
            notes,
            events: self.conditions.events.counts(site),
            limits: self.limits.results(site),
            extent: Some(extent),
            warnings: self.shares.warnings(layout),
            ..Verdict::default()
        })
    }

    pub fn into_matrices(self) -> Matrices {
        self.matrices
    }

    fn find_suspects(&mut self) -> Vec<Search> {
        use Symptom::{Corrupt, Failing, Odd, Slow};
        let mut searches = Vec::new();
        for index in 0..self.matrices.all.len() {
            let classes = self.matrices.classes(index);
            let matrix = &self.matrices.all[index];
            for symptom in [Corrupt, Failing, Slow, Odd] {
                if search::shows(matrix, symptom) {
                    let baseline = Baseline::new(symptom, classes.clone(), matrix);
                    if symptom == Slow
                        && let Some(allowance) = Allowance::new(matrix, &baseline)
                    {
                        (self.allowances).insert(matrix.benchmark.name.clone(), allowance);
                    }
                    searches.push(Search::new(index, matrix, baseline));
                }
            }
            // Each holds a sample of its matrix.
            searches
                .retain(|it| !it.suspects.is_empty() || it.steep_tiers(&self.matrices).is_some());
        }
        searches
    }
}
