//! Groups that do badly, where no part that their subgroups have shown up explains it.

mod allowance;
mod check;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fleetmark_proto::v1::{Failure, Layout, Pair, Retest, Stage, Status, Symptom};
use fleetmark_results::{
    Cell, Group, Place, Reach, Site, baseline::turn_of_subgroups, matrix::Matrix, specs, words,
};

pub use self::allowance::Allowance;
use self::check::{Check, Record};
use super::{
    causes::{Causes, Observation},
    conditions::Conditions,
    suspect::{Part, RECURRENCES},
};

const REASON_CHARACTERS: usize = 240;

/// By spec, and then by a group's first planned member: the plan's cell, and its repeats.
#[derive(Default)]
pub struct Groups(BTreeMap<usize, BTreeMap<Place, Vec<Record>>>);

/// A group that did badly in the plan, and each time that it was repeated.
pub struct Laggard {
    spec: usize,
    group: Arc<Group>,
    repeats: usize,
    observation: Observation,
}

impl Groups {
    pub fn add(&mut self, layout: &Layout, cell: &Cell) {
        let (Some(group), measurement) = (&cell.group, &cell.measurement) else {
            return;
        };
        let reason = || words::excerpt(&measurement.reason, REASON_CHARACTERS);
        let outcome = match (measurement.status(), measurement.failure()) {
            // Agents that take turns on a GPU say nothing of the hardware's speed.
            (Status::Ok, _) if cell.shared => Ok(f32::NAN),
            (Status::Ok, _) => Ok(measurement.value()),
            (Status::Failed, Failure::WrongValue) => Err((Symptom::Corrupt, reason())),
            (Status::Failed | Status::Timeout, _) => Err((Symptom::Failing, reason())),
            _ => return,
        };
        let record = Record {
            group: group.clone(),
            outcome,
            path: measurement.path.clone(),
            nics: measurement.nics.clone(),
        };
        let of_spec = self.0.entry(cell.spec).or_default();
        let first = group.planned().min().unwrap_or(group.first());
        if cell.retest == 0 {
            of_spec.insert(first, vec![record]);
        } else if let Some(records) = of_spec.get_mut(&first)
            && repeats(layout, cell.spec).any(|retest| retest.turn == cell.retest)
        {
            records.push(record);
        }
    }

    /// The turn that puts every endpoint into a few subgroups of two, unless there has been one.
    /// A group has no better measure, and a slow NIC can hide in it behind the algorithm.
    pub fn subgroups(
        &self,
        layout: &Layout,
        matrices: &[Matrix],
        conditions: &Conditions,
    ) -> Vec<Stage> {
        let was_tried = |matrix: &&Matrix| {
            (self.0.keys()).any(|&spec| layout.specs[spec].benchmark == matrix.benchmark.name)
        };
        let mut specs: BTreeMap<usize, BTreeSet<u32>> = BTreeMap::new();
        for matrix in matrices
            .iter()
            .filter(|it| it.is_of_subgroups())
            .filter(was_tried)
        {
            specs.entry(matrix.stage).or_default().extend(&matrix.specs);
        }
        let absent = conditions.absences.keys().filter(|it| it.gpu().is_none());
        let retest = Retest {
            all_subgroups: true,
            absent_nodes: absent.map(|it| it.node() as u32).collect(),
            ..Retest::default()
        };
        let stage = |(stage, specs)| retest_stage(layout, stage, specs, retest.clone());
        match turn_of_subgroups(layout) {
            Some(_) => Vec::new(),
            None => specs.into_iter().map(stage).collect(),
        }
    }

    /// Those that `causes` do not explain. `allowances` are by benchmark.
    pub fn laggards(
        &self,
        layout: &Layout,
        site: &Site,
        allowances: &BTreeMap<String, Allowance>,
        causes: &Causes,
    ) -> Vec<Laggard> {
        let (mut laggards, telling) = (Vec::new(), self.telling_specs(layout));
        for (&spec, groups) in &self.0 {
            let check = Check::new(layout, site, spec, groups, allowances);
            let is_telling = telling.contains(&spec);
            for records in groups.values() {
                let mut seen = records.iter().map(|it| check.observe(it, is_telling));
                let Some(mut observation) = seen.next().flatten() else {
                    continue;
                };
                let (group, repeats) = (records[0].group.clone(), records.len() - 1);
                let has_recurred = seen.all(|it| it.is_some());
                if (has_recurred || observation.symptom == Symptom::Corrupt)
                    && !causes.explains(site, &group, observation.symptom)
                {
                    observation.confirmed = repeats >= repeats_needed(observation.symptom);
                    if repeats > 0 && has_recurred {
                        observation.evidence += super::evidence::RECURRED;
                    }
                    laggards.push(Laggard {
                        spec,
                        group,
                        repeats,
                        observation,
                    });
                }
            }
        }
        laggards
    }

    /// For each stage and benchmark, the spec by which speed is judged.
    fn telling_specs(&self, layout: &Layout) -> BTreeSet<usize> {
        let mut best = BTreeMap::new();
        for &number in self.0.keys() {
            let spec = &layout.specs[number];
            let order = (
                specs::display_order(&specs::describe(layout, &spec.benchmark), spec),
                number,
            );
            let known = best
                .entry((stage_of(layout, number), &spec.benchmark))
                .or_insert(order.clone());
            *known = order.min(known.clone());
        }
        best.into_values().map(|it| it.1).collect()
    }

    /// How the slowest group of each kind stands against its subgroups and its NICs.
    pub fn notes(
        &self,
        layout: &Layout,
        site: &Site,
        allowances: &BTreeMap<String, Allowance>,
    ) -> Vec<String> {
        let note = |spec: usize| {
            let check = Check::new(layout, site, spec, &self.0[&spec], allowances);
            let wide = self.0[&spec].values().map(|it| &it[0]);
            let wide = wide.filter(|it| it.group.reach() == Reach::Network);
            let measured = wide.filter_map(|it| Some((it, check.cost(it)?)));
            let (record, cost) = measured.max_by(|a, b| a.1.total_cmp(&b.1))?;
            let allowed = check.allowed(record)?;
            let nics = Allowance::of_nics(site, &check.benchmark, &record.group, &record.nics);
            let nics =
                nics.map(|rate| format!(", and its NICs carry at most {}", words::figure(rate, 3)));
            Some(format!(
                "in {}, the group of {} reaches {}. Measured two at a time, its healthy GPUs could reach {}{}.",
                check.title,
                site.group_name(&record.group.members),
                check.figure(cost),
                words::figure(allowed, 3),
                nics.unwrap_or_default()
            ))
        };
        self.telling_specs(layout)
            .into_iter()
            .filter_map(note)
            .collect()
    }
}

/// Wrong data needs no retest, and another try at what fails may cost a time-out.
fn repeats_needed(symptom: Symptom) -> usize {
    match symptom {
        Symptom::Corrupt => 0,
        Symptom::Slow => RECURRENCES,
        _ => 1,
    }
}

fn stage_of(layout: &Layout, spec: usize) -> usize {
    let has_it = |stage: &Stage| stage.specs.contains(&(spec as u32));
    layout.stages.iter().position(has_it).unwrap_or(0)
}

/// The retests in which whole groups have measured a spec again.
fn repeats(layout: &Layout, spec: usize) -> impl Iterator<Item = &Retest> {
    let stages = layout
        .stages
        .iter()
        .filter(move |it| it.specs.contains(&(spec as u32)));
    let is_repeat = |retest: &&Retest| retest.pairs.first().is_some_and(|it| it.b.is_none());
    stages.flat_map(|stage| &stage.retest).filter(is_repeat)
}

fn retest_stage(layout: &Layout, original: usize, specs: BTreeSet<u32>, retest: Retest) -> Stage {
    Stage {
        specs: specs.into_iter().collect(),
        retest: Some(Retest {
            turn: super::retests::next_number(layout),
            pace: layout.plan().pace,
            ..retest
        }),
        ..layout.stages[original].clone()
    }
}

/// The turn that measures unconfirmed laggards again. None is needed if it is empty.
pub fn repeat(layout: &Layout, site: &Site, laggards: &[Laggard]) -> Vec<Stage> {
    let mut stages: BTreeMap<usize, (BTreeSet<u32>, BTreeSet<Place>)> = BTreeMap::new();
    for laggard in laggards {
        let needed = repeats_needed(laggard.observation.symptom);
        if laggard.repeats < needed && repeats(layout, laggard.spec).count() < RECURRENCES {
            let (specs, firsts) = stages.entry(stage_of(layout, laggard.spec)).or_default();
            specs.insert(laggard.spec as u32);
            firsts.insert(laggard.group.first());
        }
    }
    let whole = |first| Pair {
        a: Some(site.endpoint(first)),
        b: None,
    };
    let stage = |(stage, (specs, firsts)): (_, (_, BTreeSet<_>))| {
        let pairs = firsts.into_iter().map(whole).collect();
        retest_stage(
            layout,
            stage,
            specs,
            Retest {
                pairs,
                ..Retest::default()
            },
        )
    };
    stages.into_iter().map(stage).collect()
}

/// Makes a cause of each.
pub fn blame(laggards: Vec<Laggard>, causes: &mut Causes) {
    for Laggard {
        group, observation, ..
    } in laggards
    {
        let part = match group.reach() {
            Reach::Network => Part::Group(group.members.clone()),
            Reach::Local | Reach::InNode => Part::Node(group.first().node()),
        };
        causes.add(part, observation);
    }
}
