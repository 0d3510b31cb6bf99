//! A stage's endpoints as the layout has them, matched with the agents as they are now.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use fleetmark_plan::{
    job::{self, Ended, Job},
    retry::{self, CellId},
};
use fleetmark_proto::v1::{
    self, Endpoint, Gpu, HardwareEvent, JobProfile, Lack, Layout, Measurement, Pace, Profile,
    Scope, Status,
};
use fleetmark_results::{Batch, Entry, Group, LeftOut, MAX_MEMBERS, Place};
use prost::Message;

use super::{
    Change, World,
    fleet::{AgentId, Fleet, Presence},
    locks::Resource,
    queue::ReadyJob,
};
use crate::scheduling::rounds::Schedule;

/// How a lost cell's reason ends, if the fault is likelier to be the coordinator's.
pub const ALL_AGENTS_LOST: &str =
    "stopped answering, and no other agent is in touch: check the coordinator's network";

const MAX_PROFILE_BYTES: usize = 2 << 20;
/// Every member of the largest group may have a reason of its own, and all go into one message.
const MAX_LEFT_OUT_REASON_BYTES: usize = 512;

/// A run had been going for `elapsed` when the engine's time was `at`.
#[derive(Clone, Copy)]
pub struct Clock {
    pub at: Duration,
    pub elapsed: Duration,
}

pub struct StageContext {
    clock: Clock,
    run: u32,
    pub layout: Arc<Layout>,
    stage: usize,
    /// By node.
    agents: Arc<[AgentId]>,
    /// The stage's benchmarks, each once.
    benchmarks: Vec<String>,
    pub pace: Pace,
    /// It includes `duration`.
    pub timeout: Duration,
    /// What the durations of a job's cells add up to.
    pub duration: Duration,
    pub profile: bool,
    pub is_default_plan: bool,
    /// The name of the stage's set-up, unless the plan changes its parameters or its environment.
    default_setup: Option<String>,
    /// Its name if a site has defined it, since nodes may then differ.
    site_setup: Option<String>,
}

/// How a job's cells are marked.
#[derive(Clone, Copy, Default)]
pub struct Flags {
    pub shared: bool,
    pub excused: bool,
}

/// What an attempt runs on.
#[derive(Default)]
pub struct Claim {
    /// By rank. Empty where no GPU is involved.
    pub gpu_uuids: Vec<String>,
    pub resources: Vec<Resource>,
    pub has_a_gpu_twice: bool,
    pub shared: bool,
}

impl Claim {
    pub fn flags(&self) -> Flags {
        Flags {
            shared: self.shared,
            excused: false,
        }
    }
}

impl StageContext {
    pub fn new(
        run: u32,
        layout: Arc<Layout>,
        stage: usize,
        agents: Arc<[AgentId]>,
        clock: Clock,
    ) -> Self {
        let plan = layout.plan();
        let mut benchmarks: Vec<String> = (layout.stages[stage].specs.iter())
            .map(|&spec| layout.specs[spec as usize].benchmark.clone())
            .collect();
        benchmarks.dedup();
        let retest = layout.stages[stage].retest.as_ref();
        Self {
            pace: match layout.stages[stage].is_burn_in {
                true => Pace::Lockstep,
                false => retest.map_or(plan.pace(), |retest| retest.pace()),
            },
            profile: plan.profile && retest.is_none(),
            timeout: fleetmark_plan::job_timeout(&layout, &layout.stages[stage]),
            duration: fleetmark_plan::duration(&layout, &layout.stages[stage]),
            site_setup: site_setup(&layout, stage),
            is_default_plan: plan.benchmarks.is_empty(),
            default_setup: default_setup(&layout, stage).filter(|_| plan.env.is_empty()),
            clock,
            run,
            layout,
            stage,
            agents,
            benchmarks,
        }
    }

    pub fn stage(&self) -> &v1::Stage {
        &self.layout.stages[self.stage]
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

    pub fn endpoint(&self, place: Place) -> Endpoint {
        let node = &self.layout.nodes[place.node()];
        place.endpoint(&node.name, node.rdma_ports())
    }

    /// The index of the GPU that a job uses at this place.
    fn gpu_index(&self, place: Place) -> Option<usize> {
        let port = place.port(self.layout.nodes[place.node()].rdma_ports());
        let served = port.and_then(|it| it.gpu).filter(|_| self.stage().on_gpu);
        place.gpu().or(served.map(|gpu| gpu as usize))
    }

    pub fn name(&self, place: Place) -> String {
        self.endpoint(place).to_string()
    }

    /// How the cells of an endpoint that has no agent end.
    pub fn absence(&self, place: Place, fleet: &Fleet) -> Measurement {
        let agent = &fleet[self.agent(place)];
        let what = match (agent.presence, agent.instance) {
            (Presence::Absent, None) => "never connected: start its agent",
            (Presence::Absent, Some(_)) => "has left: start its agent again",
            _ if fleet.is_out_of_touch() => ALL_AGENTS_LOST,
            _ => "stopped answering: check the node and its agent's log",
        };
        Measurement::missing(Status::Lost, format!("{} {what}", agent.node.name))
    }

    /// How the cells of an endpoint whose agent is paused end.
    pub fn pause(&self, place: Place, fleet: &Fleet) -> Measurement {
        let agent = &fleet[self.agent(place)];
        let reason = format!(
            "{}: {}",
            agent.node.name,
            retry::paused(&agent.pause_reason)
        );
        Measurement::missing(Status::Skipped, reason)
    }

    /// Ends the cells that the job's agents say they cannot run. A group goes on without a member
    /// that can run none.
    pub fn skip_unsupported(&self, due: &ReadyJob, job: &mut Job, world: &mut World) {
        let is_alone = self.stage().scope() != Scope::Local && due.places.len() == 1;
        let lacks_gpu = self.stage().on_gpu && due.places.iter().any(|it| it.gpu().is_none());
        let flags = Flags {
            shared: false,
            excused: self.is_default_plan && (is_alone || lacks_gpu),
        };
        let no_partner = match self.stage().scope() {
            Scope::PairInNode => {
                "there is nothing to pair with: this benchmark needs an agent with at least two GPUs"
            }
            Scope::Group => "its group has no other GPU: add agents, or choose a wider `group`",
            _ if self.stage().on_nic => {
                "no other node has a NIC on its rail: add agents, or use --pairs full"
            }
            _ => "there is nothing to pair with: add agents, for example with `run --agents 2`",
        };
        if job.is_group() {
            self.leave_out_unable(due, job, &world.fleet);
        }
        for benchmark in &self.benchmarks {
            let why = |place| (place, self.why_unavailable(place, benchmark, &world.fleet));
            let reason = self
                .first_reason(due.members(job).map(why))
                .or_else(|| is_alone.then(|| no_partner.into()));
            if let Some(reason) = reason {
                let skipped = Measurement::missing(Status::Skipped, reason);
                let is_it =
                    |cell| job::spec(&self.layout, self.stage(), cell).benchmark == *benchmark;
                let ended = job.end_where(|cell| is_it(cell).then(|| skipped.clone()));
                self.store(due, job, flags, ended, world);
            }
        }
        self.skip_without_network(due, job, world);
    }

    fn leave_out_unable(&self, due: &ReadyJob, job: &mut Job, fleet: &Fleet) {
        let unable = due.members(job).enumerate().filter_map(|(rank, place)| {
            let reasons = (self.benchmarks.iter()).map(|it| self.why_unavailable(place, it, fleet));
            let reason = reasons.reduce(|a, b| b.and(a))??;
            Some((rank, Measurement::missing(Status::Skipped, reason)))
        });
        job.members.try_without(&BTreeMap::from_iter(unable));
    }

    /// Saves a fleet that has no fabric from starting workers for each of its pairs.
    fn skip_without_network(&self, due: &ReadyJob, job: &mut Job, world: &mut World) {
        let agent = |place| &world.fleet[self.agent(place)];
        let lack = |place| agent(place).between_hosts.get(self.default_setup.as_ref()?);
        let why = |place| (place, lack(place).map(|lack: &Lack| lack.reason.as_str()));
        let Some(reason) = self.first_reason(due.members(job).map(why)) else {
            return;
        };
        let hosts: HashSet<&str> = due.members(job).map(|it| agent(it).boot_id()).collect();
        if hosts.len() > 1 {
            let is_hardware = |place| lack(place).is_some_and(|it| it.is_hardware);
            let flags = Flags {
                shared: false,
                excused: self.is_default_plan && due.members(job).all(is_hardware),
            };
            let ended = job.end_all(&Measurement::missing(Status::Skipped, reason));
            self.store(due, job, flags, ended, world);
        }
    }

    fn why_unavailable<'a>(
        &self,
        place: Place,
        benchmark: &str,
        fleet: &'a Fleet,
    ) -> Option<&'a str> {
        let (offers, stage) = (&fleet[self.agent(place)].offers, self.stage());
        match offers.get(benchmark) {
            None if self.site_setup.is_some() => Some(
                "the agent has no valid file for this benchmark: check its --benchmarks folder, and run `agent doctor`",
            ),
            None => Some("the agent is too old to have this benchmark: upgrade it"),
            Some(reason) if !reason.is_empty() => Some(reason.as_str()),
            Some(_)
                if self
                    .site_setup
                    .as_ref()
                    .is_some_and(|it| !offers.contains_key(it)) =>
            {
                Some(
                    "the agent's file for this benchmark has another scope, unit or direction: give every node the same file",
                )
            }
            Some(_) if stage.on_nic && !place.is_nic() => {
                Some("the node had no RDMA port when the run was submitted")
            }
            Some(_) if stage.on_nic && stage.on_gpu && self.gpu_index(place).is_none() => {
                Some("the NIC serves none of the agent's GPUs: measure it with --param memory=host")
            }
            Some(_) if stage.on_gpu && self.gpu_index(place).is_none() => {
                Some("this needs a GPU, and the node has none")
            }
            Some(_) => None,
        }
    }

    /// It names the node, unless all have it: then a whole fleet's reason is said once.
    fn first_reason<'a>(
        &self,
        reasons: impl Iterator<Item = (Place, Option<&'a str>)>,
    ) -> Option<String> {
        let (mut first, mut are_alike) = (None, true);
        for (place, reason) in reasons {
            first = first.or(reason.map(|reason| (place, reason)));
            are_alike &= reason.is_some() && reason == first.map(|it| it.1);
        }
        first.map(|(place, reason)| match are_alike {
            true => reason.to_owned(),
            false => format!("{}: {reason}", self.node_name(place)),
        })
    }

    /// By rank: how the cells end of each member whose GPU has gone.
    pub fn missing_gpus(
        &self,
        members: impl Iterator<Item = Place>,
        fleet: &Fleet,
    ) -> BTreeMap<usize, Measurement> {
        let is_gone = |&(_, place): &(_, Place)| {
            self.gpu_index(place).is_some() && self.gpu(place, fleet).is_none()
        };
        let lost = |(rank, place): (_, Place)| {
            let name = self.name(Place::new(place.node(), self.gpu_index(place)));
            let reason = format!("the agent does not have GPU {name}: check `nvidia-smi` there");
            (rank, Measurement::missing(Status::Lost, reason))
        };
        members.enumerate().filter(is_gone).map(lost).collect()
    }

    /// What a job of these members needs.
    pub fn claim(&self, members: impl Iterator<Item = Place>, fleet: &Fleet) -> Claim {
        let (mut claim, mut uuids) = (Claim::default(), HashSet::new());
        for place in members {
            let (agent, gpu) = (self.agent(place), self.gpu(place, fleet));
            let uuid = gpu.map_or("", |gpu| &gpu.uuid);
            if gpu.is_some() {
                claim.shared |= fleet.is_shared(uuid);
                claim.resources.push(Resource::Gpu(uuid.to_owned()));
            }
            // NVSHMEM has one name a host for the shared memory of two PEs on one GPU.
            let is_same_gpu = !uuid.is_empty() && !uuids.insert(uuid);
            claim.has_a_gpu_twice |= is_same_gpu;
            claim.gpu_uuids.push(uuid.to_owned());
            if self.stage().holds_host || is_same_gpu {
                let host = fleet[agent].boot_id().to_owned();
                claim.resources.push(Resource::Host(host));
            }
            if place.is_nic() {
                let host = fleet[agent].boot_id().to_owned();
                claim
                    .resources
                    .push(Resource::Nic(host, self.endpoint(place).nic));
            }
            if self.stage().holds_network {
                claim.resources.push(Resource::Network(agent));
            }
        }
        claim
    }

    /// A restarted agent may number its GPUs differently, and a late one's were only presumed.
    fn gpu<'a>(&self, place: Place, fleet: &'a Fleet) -> Option<&'a Gpu> {
        let (planned, real) = (
            self.layout.nodes[place.node()].gpus(),
            fleet[self.agent(place)].node.gpus(),
        );
        let index = self.gpu_index(place)?;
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
                endpoint: Some(self.endpoint(place)),
                stage: self.stage as u32,
                profile: Some(profile),
                offset_us: (started + self.clock.elapsed)
                    .saturating_sub(self.clock.at)
                    .as_micros() as u64,
            };
            world.outbox.store(self.run, Change::Profile(profile));
        }
    }

    /// Stores what the hardware at the first place has counted during a job.
    pub fn keep_events(
        &self,
        places: (Place, Place),
        events: Vec<HardwareEvent>,
        world: &mut World,
    ) {
        if !events.is_empty() {
            let batch = Batch {
                events,
                ..self.batch(places, Flags::default())
            };
            world.outbox.store(self.run, Change::Cells(batch));
        }
    }

    fn batch(&self, places: (Place, Place), flags: Flags) -> Batch {
        Batch {
            stage: self.stage,
            retest: self.stage().retest.as_ref().map_or(0, |retest| retest.turn),
            places,
            group: None,
            shared: flags.shared,
            excused: flags.excused,
            cells: Vec::new(),
            events: Vec::new(),
        }
    }

    pub fn store(&self, due: &ReadyJob, job: &Job, flags: Flags, ended: Ended, world: &mut World) {
        let mut cells = ended.into_iter().peekable();
        let group = (job.is_group() && cells.peek().is_some()).then(|| Arc::new(group(due, job)));
        let entry = |(cell, measurement): (CellId, _)| Entry {
            spec: self.stage().specs[cell.position()],
            reversed: cell.source() == 1,
            measurement,
        };
        // A batch is read whole, and on the wire each of its cells lists the members.
        let most = MAX_MEMBERS.div_ceil(due.places.len());
        while cells.peek().is_some() {
            let batch = Batch {
                group: group.clone(),
                cells: cells.by_ref().take(most).map(entry).collect(),
                ..self.batch((due.job.0, due.job.1), flags)
            };
            world.outbox.store(self.run, Change::Cells(batch));
        }
    }
}

fn group(due: &ReadyJob, job: &Job) -> Group {
    let places = |some: &[usize]| some.iter().map(|&it| due.places[it]).collect();
    let left_out = |(status, reason, some): (Status, &str, &[usize])| LeftOut {
        members: places(some),
        status,
        reason: reason[..reason.floor_char_boundary(MAX_LEFT_OUT_REASON_BYTES)].to_owned(),
    };
    Group {
        members: places(&job.members.listed()),
        left_out: job.members.left_out().map(left_out).collect(),
    }
}

fn first_spec(layout: &Layout, stage: usize) -> Option<(&v1::Spec, &v1::Benchmark)> {
    let spec = &layout.specs[*layout.stages[stage].specs.first()? as usize];
    Some((
        spec,
        (layout.benchmarks.iter()).find(|it| it.name == spec.benchmark)?,
    ))
}

fn site_setup(layout: &Layout, stage: usize) -> Option<String> {
    let (_, benchmark) = first_spec(layout, stage)?;
    benchmark.from_site.then(|| benchmark.setup.clone())
}

fn default_setup(layout: &Layout, stage: usize) -> Option<String> {
    let (spec, benchmark) = first_spec(layout, stage)?;
    let is_changed = |parameter: &v1::Parameter| {
        let value = spec.params.get(&parameter.name);
        parameter.part_of_setup && value.is_some_and(|it| !parameter.defaults.contains(it))
    };
    (!benchmark.parameters.iter().any(is_changed)).then(|| benchmark.setup.clone())
}
