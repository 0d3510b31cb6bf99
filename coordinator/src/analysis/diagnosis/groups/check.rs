//! Whether a group's cell is as it should be, by its peers and by its subgroups.

use std::{collections::BTreeMap, sync::Arc};

use fleetmark_proto::v1::{Benchmark, Layout, Symptom};
use fleetmark_results::{
    Group, Place, Reach, Site,
    baseline::{GroupNorm, Shape},
    matrix, specs, words,
};

use super::allowance::Allowance;
use crate::analysis::diagnosis::causes::Observation;

/// Large groups lose speed by nature, so only so far below its subgroups is one at fault.
const TIMES_BELOW_SUBGROUPS: f32 = 3.0;
/// With less for each member, a collective's time is mostly latency.
const BYTES_A_MEMBER: u64 = 1 << 20;

/// One cell of a group.
pub struct Record {
    pub group: Arc<Group>,
    /// Its value, or what went wrong.
    pub outcome: Result<f32, (Symptom, String)>,
    pub path: String,
    pub nics: Vec<String>,
}

/// One spec's groups, and what they are held against.
pub struct Check<'a> {
    site: &'a Site,
    pub benchmark: Benchmark,
    pub title: String,
    size: u64,
    /// By shape and path.
    norms: BTreeMap<(Shape<'a>, &'a str), GroupNorm>,
    allowance: Option<&'a Allowance>,
    is_lone: bool,
    any_is_measured: bool,
}

impl<'a> Check<'a> {
    pub fn new(
        layout: &Layout,
        site: &'a Site,
        spec: usize,
        groups: &'a BTreeMap<Place, Vec<Record>>,
        allowances: &'a BTreeMap<String, Allowance>,
    ) -> Self {
        let spec = &layout.specs[spec];
        let benchmark = specs::describe(layout, &spec.benchmark);
        let has_role = benchmark.parameters.iter().filter(|it| it.role != 0);
        let names = Vec::from_iter(has_role.map(|it| it.name.as_str()));
        let mut check = Self {
            site,
            title: format!(
                "{} {}",
                benchmark.name,
                specs::assignments(&benchmark, spec, &names)
            ),
            size: specs::size(&benchmark, spec).unwrap_or(0),
            norms: BTreeMap::new(),
            allowance: allowances.get(&benchmark.name),
            is_lone: groups.len() == 1,
            any_is_measured: groups.values().any(|it| it[0].outcome.is_ok()),
            benchmark,
        };
        let mut costs: BTreeMap<_, Vec<f32>> = BTreeMap::new();
        for record in groups.values().map(|records| &records[0]) {
            costs
                .entry((Shape::of(site, &record.group), record.path.as_str()))
                .or_default()
                .extend(check.cost(record));
        }
        check.norms.extend(
            costs
                .iter()
                .filter_map(|(&shape, costs)| Some((shape, GroupNorm::of(costs)?))),
        );
        check
    }

    fn sign(&self) -> f32 {
        matrix::sign(self.benchmark.better())
    }

    pub fn cost(&self, record: &Record) -> Option<f32> {
        let value = record.outcome.as_ref().ok().filter(|&&value| value > 0.0)?;
        Some(self.sign() * value.ln())
    }

    pub fn figure(&self, cost: f32) -> String {
        let value = words::figure((self.sign() * cost).exp(), 3);
        format!("{value} {}", self.benchmark.unit)
    }

    pub fn allowed(&self, record: &Record) -> Option<f32> {
        self.allowance?
            .of_group(&self.benchmark, &record.group, &record.nics)
    }

    /// What fails everywhere is no group's fault.
    fn works_elsewhere(&self, record: &Record) -> bool {
        self.any_is_measured || self.is_lone && self.allowed(record).is_some()
    }

    /// None if nothing is wrong with it.
    pub fn observe(&self, record: &Record, is_telling: bool) -> Option<Observation> {
        let title = &self.title;
        let (symptom, factor, evidence) = match &record.outcome {
            Err((Symptom::Corrupt, why)) => (
                Symptom::Corrupt,
                None,
                format!("gives wrong data in {title}: {why}."),
            ),
            Err(_) if !self.works_elsewhere(record) => return None,
            Err((symptom, why)) => (*symptom, None, format!("fails in {title}: {why}.")),
            Ok(_) => {
                let cost = self.cost(record).filter(|_| is_telling)?;
                let (norm, whose) = self.exceeded_norm(record, cost)?;
                let (own, usual) = (self.figure(cost), self.figure(norm));
                let evidence = format!("measures {own} in {title}, where {whose} {usual}.");
                (Symptom::Slow, Some((cost - norm).exp()), evidence)
            }
        };
        Some(Observation {
            from_site: false,
            symptom,
            benchmark: self.benchmark.name.clone(),
            confirmed: false,
            factor,
            crosses_fabric: record.group.reach() == Reach::Network,
            has_twin: false,
            evidence,
        })
    }

    /// The cost that a group ought to have, if it is far from that, and what says so.
    fn exceeded_norm(&self, record: &Record, cost: f32) -> Option<(f32, &'static str)> {
        let shape = Shape::of(self.site, &record.group);
        let peers = self
            .norms
            .get(&(shape, record.path.as_str()))
            .filter(|it| cost - it.cost > it.floor);
        let is_large = shape.nodes > 1 && self.size >= BYTES_A_MEMBER * shape.members as u64;
        let allowed = self.allowed(record).filter(|_| is_large).map(|it| -it.ln());
        let allowed = allowed.filter(|allowed| cost - allowed > TIMES_BELOW_SUBGROUPS.ln());
        (peers.map(|it| (it.cost, "comparable groups reach")))
            .or(allowed.map(|cost| (cost, "the speed of its GPUs two at a time would allow")))
    }
}
