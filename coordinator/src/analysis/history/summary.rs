//! One run, reduced to its series, and to which parts it has tested in which way.

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_proto::v1::{EarlierRun, Finding, FindingKind, Layout, Plan, Status};
use fleetmark_results::{
    Batch, Cell, Place, Reach, Site,
    baseline::Matrices,
    matrix::{self, Matrix},
    specs, stats,
};

use super::{
    records::{NodeValues, PartValues, RunSeries},
    series::{self, GroupValues, Series},
    subjects::{Blamed, on_node},
};
use crate::analysis::diagnosis::Diagnosis;

/// How far the data went, and whether it was in small messages.
pub type Range = (Reach, bool);
/// Subjects, by benchmark and range.
pub type Tested = BTreeMap<(String, Range), BTreeSet<Place>>;

/// A run whose cells are being read.
pub struct Reading {
    pub diagnosis: Diagnosis,
    groups: GroupValues,
    tried: Tested,
    passed: Tested,
}

pub struct Summary {
    pub(super) matrices: Matrices,
    pub(super) plan: Plan,
    pub(super) earlier: Option<EarlierRun>,
    pub(super) series: Vec<Series>,
    /// Those with a cell that was measured or failed, and those with one that was measured.
    pub(super) tried: Tested,
    pub(super) passed: Tested,
}

impl Reading {
    pub fn new(layout: &Layout) -> Self {
        Self {
            diagnosis: Diagnosis::new(layout),
            groups: GroupValues::default(),
            tried: Tested::new(),
            passed: Tested::new(),
        }
    }

    pub fn add(&mut self, layout: &Layout, batch: Batch) {
        if batch.group.is_some() && batch.retest == 0 {
            (batch.clone().into_cells()).for_each(|cell| self.add_group(layout, &cell));
        }
        self.diagnosis.add_batch(layout, batch);
    }

    fn add_group(&mut self, layout: &Layout, cell: &Cell) {
        let (Some(spec), Some(group)) = (layout.specs.get(cell.spec), &cell.group) else {
            return;
        };
        let is_small = matrix::is_small(&specs::describe(layout, &spec.benchmark), spec);
        let (key, status) = (
            (spec.benchmark.clone(), (group.reach(), is_small)),
            cell.measurement.status(),
        );
        if matches!(status, Status::Ok | Status::Failed | Status::Timeout) {
            self.tried
                .entry(key.clone())
                .or_default()
                .extend(group.planned());
        }
        if status == Status::Ok {
            self.passed.entry(key).or_default().extend(&group.members);
        }
        if group.left_out.is_empty() {
            self.groups.add(layout, cell);
        }
    }

    /// `findings` are those of the run's diagnosis.
    pub fn into_summary(mut self, layout: &Layout, findings: &[Finding]) -> Summary {
        let mut matrices = self.diagnosis.into_matrices();
        let (site, mut series) = (&matrices.site, Vec::new());
        let blamed = Blamed::new(site, findings);
        for matrix in matrices.all.iter_mut().filter(|it| !it.is_of_subgroups()) {
            matrix.sort();
            series.extend(series::of_matrix(layout, site, matrix, &blamed));
            note(&mut self.tried, site, matrix, |_| true);
            note(&mut self.passed, site, matrix, |it| {
                it.failures() == 0 && !it.is_corrupt()
            });
        }
        series.extend(self.groups.into_series(layout, site, &blamed));
        // The history has the values already that were kept from a finished run.
        if let Some(earlier) = layout.earlier.as_ref().filter(|it| it.finished) {
            let afresh = Blamed::of_all(site, &earlier.findings);
            for series in &mut series {
                let (reach, name) = (series.reach, &series.description.benchmark);
                let mut findings = earlier.findings.iter();
                if !findings.any(|it| it.kind() == FindingKind::Fabric && it.benchmark == *name) {
                    series.values.retain(|&place, _| afresh.has(place, reach));
                }
            }
            series.retain(|it| !it.values.is_empty());
        }
        Summary {
            earlier: layout.earlier.clone(),
            matrices,
            plan: layout.plan().clone(),
            series,
            tried: self.tried,
            passed: self.passed,
        }
    }
}

fn note(tested: &mut Tested, site: &Site, matrix: &Matrix, counts: fn(&&matrix::Reading) -> bool) {
    let mut reached = vec![[false; 3]; site.places.len()];
    for reading in matrix.readings.iter().filter(counts) {
        // NVLink between nodes tests no NIC.
        let reach = match matrix.crosses_fabric(reading) {
            true => Reach::Network,
            false => Reach::of(reading.trip()).min(Reach::InNode),
        };
        for end in [reading.from, reading.to] {
            reached[site.index(end)][reach as usize] = true;
        }
    }
    for reach in [Reach::Local, Reach::InNode, Reach::Network] {
        let places = site
            .places
            .iter()
            .zip(&reached)
            .filter(|it| it.1[reach as usize]);
        let key = (matrix.benchmark.name.clone(), (reach, matrix.is_small));
        tested
            .entry(key)
            .or_default()
            .extend(places.map(|it| site.subject(*it.0)));
    }
}

impl Summary {
    pub(super) fn site(&self) -> &Site {
        &self.matrices.site
    }

    /// The findings that it has to answer for, if it is a retest.
    pub(super) fn retested(&self) -> &[Finding] {
        let earlier = self.earlier.as_ref().filter(|_| self.plan.retest != 0);
        earlier.map_or(&[], |it| &it.findings)
    }

    /// False if its cells may have been kept from before the run that last found this fault.
    pub(super) fn is_newer_than(&self, last_run: u32, finding: &Finding) -> bool {
        self.earlier.as_ref().is_none_or(|earlier| {
            last_run <= earlier.first_id
                || earlier
                    .findings
                    .iter()
                    .any(|it| it.subjects == finding.subjects)
        })
    }

    pub(super) fn has_measured(&self, node: usize) -> bool {
        (self.passed.values()).any(|places| places.range(on_node(node)).next().is_some())
    }

    pub(super) fn describe(&self) -> Vec<RunSeries> {
        let describe = |series: &Series| RunSeries {
            id: series.id,
            description: series.description.clone(),
            median: stats::median(series.values.values().copied()).unwrap_or_default(),
        };
        self.series.iter().map(describe).collect()
    }

    /// The UUID of a subject's GPU, and the GUID of its NIC. Either may be empty.
    pub(super) fn identity(&self, subject: Place) -> [&str; 2] {
        let (site, node) = (self.site(), &self.site().nodes[subject.node()]);
        let gpu = subject.gpu().and_then(|it| node.gpus().get(it));
        let port = site
            .port_at(subject)
            .and_then(|name| node.rdma_ports().iter().find(|it| it.name == name));
        [
            gpu.map_or("", |it| &it.uuid),
            port.map_or("", |it| &it.guid),
        ]
    }

    pub(super) fn of_node(&self, index: usize) -> NodeValues {
        let (node, mut parts) = (&self.site().nodes[index], BTreeMap::new());
        for (number, series) in (0..).zip(&self.series) {
            for (&place, &value) in series.values.range(on_node(index)) {
                let [gpu_uuid, nic_guid] = self.identity(place);
                let part = parts.entry(place).or_insert_with(|| PartValues {
                    name: self.site().name(place).split_off(node.name.len()),
                    gpu_uuid: gpu_uuid.into(),
                    nic_guid: nic_guid.into(),
                    port: self.site().port_at(place).unwrap_or_default().into(),
                    ..PartValues::default()
                });
                part.series.push(number);
                part.values.push(value);
            }
        }
        NodeValues {
            versions: node
                .inventory
                .as_ref()
                .map(|it| it.versions.clone())
                .unwrap_or_default(),
            parts: parts.into_values().collect(),
        }
    }
}
