//! A stage's endpoints as the layout has them, matched with the agents as they are now.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fleetmark_common::judge;
use fleetmark_proto::v1::{
    self, Gpu, JobProfile, Layout, Measurement, Pace, Profile, Scope, Status,
};
use prost::Message;

use super::{
    World,
    fleet::{AgentId, Fleet, Presence},
    job::{CellId, Job, JobId},
    locks::Resource,
};
use crate::{
    schedule::{Place, Schedule},
    store::{Batch, Cell, Change},
};

const MAX_PROFILE_BYTES: usize = 2 << 20;

/// A run had been going for `elapsed` when the engine's time was `at`.
#[derive(Clone, Copy)]
pub struct Clock {
    pub at: Duration,
    pub elapsed: Duration,
}

pub struct Roster {
    clock: Clock,
    run: u32,
    layout: Arc<Layout>,
    stage: usize,
    /// By node.
    agents: Arc<[AgentId]>,
    /// The stage's benchmarks, each once.
    benchmarks: Vec<String>,
    pub pace: Pace,
    pub timeout: Duration,
    pub profile: bool,
    is_default_plan: bool,
}

/// How a job's cells are marked.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    pub shared: bool,
    pub excused: bool,
}

/// What an attempt runs on.
pub struct Claim {
    /// By rank. Empty where no GPU is involved.
    pub gpu_uuids: Vec<String>,
    pub resources: Vec<Resource>,
    pub shared: bool,
}

impl Roster {
    pub fn new(
        run: u32,
        layout: Arc<Layout>,
        stage: usize,
        agents: Arc<[AgentId]>,
        clock: Clock,
    ) -> Self {
        let no_plan = v1::Plan::default();
        let plan = layout.plan.as_ref().unwrap_or(&no_plan);
        let mut benchmarks: Vec<String> = (layout.stages[stage].specs.iter())
            .map(|&spec| layout.specs[spec as usize].benchmark.clone())
            .collect();
        benchmarks.dedup();
        let retest = layout.stages[stage].retest.as_ref();
        Self {
            pace: retest.map_or(plan.pace(), |retest| retest.pace()),
            profile: plan.profile && retest.is_none(),
            timeout: crate::plan::timeout(plan),
            is_default_plan: plan.benchmarks.is_empty(),
            clock,
            run,
            layout,
            stage,
            agents,
            benchmarks,
        }
    }

    fn stage(&self) -> &v1::Stage {
        &self.layout.stages[self.stage]
    }

    pub fn env(&self) -> BTreeMap<String, String> {
        self.layout
            .plan
            .as_ref()
            .map(|plan| plan.env.clone())
            .unwrap_or_default()
    }

    pub fn schedule(&self) -> Schedule {
        Schedule::new(&self.layout, self.stage())
    }

    pub fn agent(&self, place: Place) -> AgentId {
        self.agents[place.node()]
    }

    pub fn node_name(&self, place: Place) -> &str {
        &self.layout.nodes[place.node()].name
    }

    pub fn name(&self, place: Place) -> String {
        place.endpoint(self.node_name(place)).to_string()
    }

    pub fn spec(&self, cell: CellId) -> &v1::Spec {
        &self.layout.specs[self.stage().specs[cell.position()] as usize]
    }

    /// How the cells of an endpoint that has no agent end.
    pub fn absence(&self, place: Place, fleet: &Fleet) -> Measurement {
        let agent = &fleet[self.agent(place)];
        let what = match (agent.presence, agent.instance) {
            (Presence::Absent, None) => "never connected: start its agent",
            (Presence::Absent, Some(_)) => "has left: start its agent again",
            _ => "stopped answering: check the node and its agent's log",
        };
        Measurement::missing(Status::Lost, format!("{} {what}", agent.name))
    }

    /// How the cells of an endpoint whose agent is paused end.
    pub fn pause(&self, place: Place, fleet: &Fleet) -> Measurement {
        let agent = &fleet[self.agent(place)];
        let reason = format!("{}: {}", agent.name, judge::paused(&agent.pause_reason));
        Measurement::missing(Status::Skipped, reason)
    }

    /// Ends the cells that the job's agents say they cannot run.
    pub fn skip_unsupported(&self, id: JobId, job: &mut Job, world: &mut World) {
        let is_alone = self.stage().scope() != Scope::Local && !id.is_pairing();
        let lacks_gpu = self.stage().on_gpu && id.places().any(|place| place.gpu().is_none());
        let marks = Marks {
            shared: false,
            excused: self.is_default_plan && (is_alone || lacks_gpu),
        };
        let no_partner = match self.stage().scope() {
            Scope::PairInNode => "nothing to pair with: it needs one agent with two GPUs",
            _ => "nothing to pair with: add agents, as with `run --agents 2`",
        };
        for benchmark in &self.benchmarks {
            let reason = self
                .why_unavailable(id, benchmark, &world.fleet)
                .or_else(|| is_alone.then(|| no_partner.into()));
            if let Some(reason) = reason {
                let skipped = Measurement::missing(Status::Skipped, reason);
                let applies =
                    |cell| (self.spec(cell).benchmark == *benchmark).then(|| skipped.clone());
                self.end_where(id, job, marks, applies, world);
            }
        }
    }

    fn why_unavailable(&self, id: JobId, benchmark: &str, fleet: &Fleet) -> Option<String> {
        let why = |place| match fleet[self.agent(place)].offers.get(benchmark) {
            None => Some("the agent is too old to have this benchmark: upgrade it"),
            Some(reason) if !reason.is_empty() => Some(reason.as_str()),
            Some(_) if self.stage().on_gpu && place.gpu().is_none() => {
                Some("this needs a GPU, and the node has none")
            }
            Some(_) => None,
        };
        match (why(id.0), why(id.1)) {
            // With no name in it, a whole fleet's reason is said once.
            (Some(a), Some(b)) if a == b => Some(a.to_owned()),
            (Some(reason), _) => Some(format!("{}: {reason}", self.node_name(id.0))),
            (_, Some(reason)) => Some(format!("{}: {reason}", self.node_name(id.1))),
            (None, None) => None,
        }
    }

    /// What the job needs, or how its cells end if a GPU has gone.
    pub fn claim(&self, id: JobId, fleet: &Fleet) -> Result<Claim, Box<Measurement>> {
        let mut claim = Claim {
            gpu_uuids: Vec::new(),
            resources: Vec::new(),
            shared: false,
        };
        for place in id.places() {
            let agent = self.agent(place);
            let mut uuid = String::new();
            if place.gpu().is_some() {
                let gpu = self.gpu(place, fleet).ok_or_else(|| {
                    let reason = format!(
                        "the agent does not have GPU {}: check `nvidia-smi` there",
                        self.name(place)
                    );
                    Measurement::missing(Status::Lost, reason)
                })?;
                uuid.clone_from(&gpu.uuid);
                claim.shared |= fleet.is_shared(&uuid);
                claim.resources.push(Resource::Gpu(uuid.clone()));
            }
            // NVSHMEM has one name a host for the shared memory of two PEs on one GPU.
            let is_same_gpu = !uuid.is_empty() && claim.gpu_uuids.contains(&uuid);
            claim.gpu_uuids.push(uuid);
            if self.stage().holds_host || is_same_gpu {
                let host = fleet[agent]
                    .inventory
                    .as_ref()
                    .map(|inventory| inventory.boot_id.clone());
                claim
                    .resources
                    .push(Resource::Host(host.unwrap_or_default()));
            }
            if self.stage().holds_network {
                claim.resources.push(Resource::Network(agent));
            }
        }
        Ok(claim)
    }

    /// A restarted agent may number its GPUs differently, and a late one's were only presumed.
    fn gpu<'a>(&self, place: Place, fleet: &'a Fleet) -> Option<&'a Gpu> {
        let (planned, real) = (
            self.layout.nodes[place.node()].gpus(),
            fleet[self.agent(place)].gpus(),
        );
        let index = place.gpu()?;
        let wanted = planned.get(index)?;
        if !wanted.uuid.is_empty() {
            real.iter().find(|gpu| gpu.uuid == wanted.uuid)
        } else if real.len() == planned.len() {
            real.get(index)
        } else {
            real.iter()
                .find(|gpu| gpu.pci_address == wanted.pci_address)
        }
    }

    /// Stores the profile of a worker that was started at `started`.
    pub fn keep_profile(
        &self,
        place: Place,
        profile: Profile,
        started: Duration,
        world: &mut World,
    ) {
        if self.profile && profile.encoded_len() <= MAX_PROFILE_BYTES {
            let profile = JobProfile {
                endpoint: Some(place.endpoint(self.node_name(place))),
                stage: self.stage as u32,
                profile: Some(profile),
                offset_us: (started + self.clock.elapsed)
                    .saturating_sub(self.clock.at)
                    .as_micros() as u64,
            };
            world.outbox.store(self.run, Change::Profile(profile));
        }
    }

    /// Ends each remaining cell for which `outcome` has a measurement.
    pub fn end_where(
        &self,
        id: JobId,
        job: &mut Job,
        marks: Marks,
        outcome: impl Fn(CellId) -> Option<Measurement>,
        world: &mut World,
    ) {
        let ended = job
            .remaining()
            .iter()
            .filter_map(|&cell| Some((cell, outcome(cell)?)));
        self.end(id, job, marks, ended.collect(), world);
    }

    /// Stores those of the cells that have not ended before.
    pub fn end(
        &self,
        id: JobId,
        job: &mut Job,
        marks: Marks,
        ended: Vec<(CellId, Measurement)>,
        world: &mut World,
    ) {
        let cells: Vec<Cell> = (ended.into_iter())
            .filter(|&(cell, _)| job.end(cell))
            .map(|(cell, measurement)| Cell {
                spec: self.stage().specs[cell.position()],
                reversed: cell.source() == 1,
                measurement,
            })
            .collect();
        if !cells.is_empty() {
            let batch = Batch {
                stage: self.stage,
                retest: self.stage().retest.as_ref().map_or(0, |retest| retest.turn),
                places: (id.0, id.1),
                shared: marks.shared,
                excused: marks.excused,
                cells,
            };
            world.outbox.store(self.run, Change::Cells(batch));
        }
    }
}
