//! From a run's cells to the smallest set of causes that explains them.
//!
//! Cells go into [`sheet`]s. A [`yardstick`] says how far each is from its like, [`search`] finds
//! suspects, [`retests`] try them, [`causes`] joins those that remain, and [`verdict`] words them.

mod causes;
mod circumstances;
mod inventory;
mod limits;
mod retests;
mod search;
mod sheet;
mod site;
mod stats;
mod suspect;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod tiers;
mod verdict;
mod yardstick;

use std::{collections::BTreeMap, sync::Arc};

use fleetmark_proto::v1::{Layout, Symptom};

use self::{
    circumstances::Circumstances,
    limits::Limits,
    retests::Case,
    sheet::Sheet,
    site::Site,
    suspect::Inquiry,
    yardstick::{Likeness, Yardstick},
};
use crate::{engine::Review, store::Batch};

/// What is known of one run. It is pure: batches go in, and retests or a verdict come out.
pub struct Diagnosis {
    site: Arc<Site>,
    sheets: Vec<Sheet>,
    /// By spec.
    sheet_of: BTreeMap<u32, usize>,
    circumstances: Circumstances,
    limits: Limits,
    /// They follow from the plan's cells alone, so they outlast the turns of retests.
    inquiries: Option<Vec<Inquiry>>,
}

impl Diagnosis {
    pub fn new(layout: &Layout) -> Self {
        let sheets = Sheet::all(layout);
        let mut sheet_of = BTreeMap::new();
        for (index, sheet) in sheets.iter().enumerate() {
            sheet_of.extend(sheet.specs.iter().map(|&spec| (spec, index)));
        }
        Self {
            site: Arc::new(Site::new(layout)),
            sheets,
            sheet_of,
            circumstances: Circumstances::default(),
            limits: Limits::new(layout),
            inquiries: None,
        }
    }

    /// `layout` has every stage so far, retests too.
    pub fn add(&mut self, layout: &Layout, batch: &Batch) {
        let (a, b) = batch.places;
        if !self.site.has(a) || !self.site.has(b) || batch.stage >= layout.stages.len() {
            return;
        }
        self.limits.add(batch);
        for cell in &batch.cells {
            let Some(&sheet) = self.sheet_of.get(&cell.spec) else {
                continue;
            };
            let sheet = &mut self.sheets[sheet];
            let trip = if cell.reversed { (b, a) } else { (a, b) };
            if sheet.is_local == (a == b) {
                sheet.add(layout, batch, cell, trip);
            }
            if batch.retest == 0 {
                let benchmark = &sheet.benchmark.name;
                (self.circumstances).add(&self.site, benchmark, trip, &cell.measurement);
                self.inquiries = None;
            }
        }
    }

    /// Its answer follows from the layout and the batches alone, so that a coordinator that has
    /// restarted in mid-retest goes on from there.
    pub fn review(&mut self, layout: &Layout, may_retest: bool) -> Review {
        let inquiries = self.inquiries.take().unwrap_or_else(|| self.inquire());
        let inquiries = self.inquiries.insert(inquiries);
        let mut cases = Vec::new();
        for inquiry in inquiries.iter() {
            let sheet = &self.sheets[inquiry.sheet];
            let standings = inquiry.suspects.iter().zip(inquiry.standings(sheet));
            cases.extend(standings.map(|(suspect, standing)| Case {
                sheet,
                inquiry,
                suspect,
                standing,
            }));
        }
        let stages = may_retest.then(|| retests::next_turn(layout, &self.site, &cases));
        if let Some(stages) = stages.filter(|stages| !stages.is_empty()) {
            return Review::Retest(stages);
        }
        let mut verdict = verdict::write(&self.site, &self.circumstances, &cases);
        (verdict.notes).extend(inquiries.iter().flat_map(|inquiry| inquiry.notes.clone()));
        self.limits.extend(layout, &mut verdict.findings);
        inventory::extend(layout, &mut verdict.findings);
        Review::Verdict(verdict)
    }

    fn inquire(&mut self) -> Vec<Inquiry> {
        let mut inquiries = Vec::new();
        for (index, sheet) in self.sheets.iter_mut().enumerate() {
            sheet.sort();
            let misplaced = &self.circumstances.misplaced;
            let likeness = Arc::new(Likeness::new(self.site.clone(), sheet, misplaced));
            let symptoms = [
                Symptom::Corrupt,
                Symptom::Failing,
                Symptom::Slow,
                Symptom::Odd,
            ];
            for symptom in symptoms.into_iter().filter(|&it| search::shows(sheet, it)) {
                let yardstick = Yardstick::new(symptom, likeness.clone(), sheet);
                let inquiry = search::inquire(index, sheet, yardstick);
                if !inquiry.suspects.is_empty() || !inquiry.notes.is_empty() {
                    inquiries.push(inquiry);
                }
            }
        }
        inquiries
    }
}
