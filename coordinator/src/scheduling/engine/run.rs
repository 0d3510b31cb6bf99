//! One run: its stages in order, and the ways in which it stops early.

use std::{sync::Arc, time::Duration};

use fleetmark_proto::v1::{self, Layout, RunState, Verdict};
use fleetmark_results::Batch;

use super::{
    Action, Change, World,
    context::{Clock, StageContext},
    fleet::{AgentId, Presence},
    footprint::Footprint,
    job::Progress,
    stage::{Stage, Step},
    survey::{self, NicSurvey},
};

/// A run to be done, and what of it is stored already.
pub struct Work {
    pub id: u32,
    pub layout: Arc<Layout>,
    progress: Vec<Progress>,
    /// How long ago it started, if an earlier coordinator started it.
    pub elapsed: Duration,
    /// Why it was told to stop, if it was.
    pub cancelled_for: Option<String>,
    pub is_patrol: bool,
}

impl Work {
    pub fn new(id: u32, layout: Layout) -> Self {
        Self {
            id,
            progress: layout.stages.iter().map(Progress::new).collect(),
            layout: Arc::new(layout),
            elapsed: Duration::ZERO,
            cancelled_for: None,
            is_patrol: false,
        }
    }

    /// These cells are not to be measured again.
    pub fn restore(&mut self, batch: &Batch) {
        if let Some(progress) = self.progress.get_mut(batch.stage) {
            progress.restore(batch);
        }
    }
}

/// What the diagnosis makes of a run so far.
pub enum Review {
    /// These stages would tell it more.
    Retest(Vec<v1::Stage>),
    Verdict(Verdict),
}

/// The most turns of retests in one run: one of subgroups, six of suspects, and two of groups.
const MAX_RETEST_TURNS: u32 = 9;

#[derive(PartialEq)]
enum Phase {
    Measuring,
    AwaitingReview,
    Reviewed,
}

pub struct Run {
    pub footprint: Footprint,
    /// No earlier run is in its way.
    pub has_turn: bool,
    phase: Phase,
    /// Why it could not be diagnosed. Such a run must not pass for healthy.
    failure: String,
    work: Work,
    /// By node.
    agents: Arc<[AgentId]>,
    next_stage: usize,
    stage: Option<Stage>,
    started: Option<Duration>,
    activity: String,
    nic_survey: Option<NicSurvey>,
}

impl Run {
    pub fn new(work: Work, world: &mut World) -> Self {
        let register = |node: &v1::Node| {
            let id = world.fleet.register(&node.name);
            let agent = &mut world.fleet[id];
            agent.runs += 1;
            let is_needed = !node.absent && work.cancelled_for.is_none();
            if is_needed && agent.instance.is_none() && agent.presence == Presence::Absent {
                // An earlier coordinator knew it, so it is on its way back.
                agent.heard = world.now;
                world.fleet.set_presence(id, Presence::Away);
            }
            id
        };
        let agents: Arc<[AgentId]> = work.layout.nodes.iter().map(register).collect();
        Self {
            footprint: Footprint::new(&work.layout, &agents),
            has_turn: false,
            agents,
            phase: Phase::Measuring,
            failure: String::new(),
            work,
            next_stage: 0,
            stage: None,
            started: None,
            activity: String::new(),
            nic_survey: None,
        }
    }

    pub fn id(&self) -> u32 {
        self.work.id
    }

    fn store(&self, world: &mut World, change: Change) {
        world.outbox.store(self.id(), change);
    }

    pub fn stage(&mut self) -> Option<&mut Stage> {
        self.stage.as_mut()
    }

    pub fn is_patrol(&self) -> bool {
        self.work.is_patrol
    }

    pub fn is_stopping(&self) -> bool {
        self.work.cancelled_for.is_some()
    }

    /// Stops the jobs under way, and ends every other cell as cancelled.
    pub fn cancel(&mut self, reason: String, world: &mut World) {
        if self.is_stopping() {
            return;
        }
        self.store(world, Change::Cancelling(reason.clone()));
        if let Some(stage) = &mut self.stage {
            stage.cancel(&reason, world);
        }
        self.work.cancelled_for = Some(reason);
    }

    /// Stops the jobs under way, and writes nothing off, since nothing can be stored.
    pub fn abandon(&mut self, world: &mut World) {
        self.cancel("its results cannot be stored".into(), world);
        self.next_stage = self.work.layout.stages.len();
        self.phase = Phase::Reviewed;
        if let Some(stage) = &mut self.stage {
            stage.drop_the_rest();
        }
    }

    pub fn reviewed(&mut self, review: Review, world: &mut World) {
        if self.phase != Phase::AwaitingReview {
            return;
        }
        self.phase = Phase::Measuring;
        match review {
            Review::Verdict(verdict) => {
                self.failure.clone_from(&verdict.failure);
                self.store(world, Change::Verdict(verdict.into()));
                self.phase = Phase::Reviewed;
            }
            // It has been cancelled meanwhile, and asks again.
            Review::Retest(_) if !self.may_retest() => {}
            Review::Retest(stages) => {
                self.work.progress.extend(stages.iter().map(Progress::new));
                Arc::make_mut(&mut self.work.layout).stages.extend(stages);
                self.store(world, Change::Layout(self.work.layout.clone()));
            }
        }
    }

    /// The latest turn of retests, or 0.
    fn turn(&self) -> u32 {
        let latest = self
            .work
            .layout
            .stages
            .last()
            .and_then(|stage| stage.retest.as_ref());
        latest.map_or(0, |retest| retest.turn)
    }

    fn may_retest(&self) -> bool {
        !self.is_stopping() && self.turn() < MAX_RETEST_TURNS
    }

    /// Starts what can start. True once the run has ended.
    pub fn advance(&mut self, world: &mut World) -> bool {
        let has_cells_left = self.nic_survey.is_none() || self.turn() > 0;
        if !self.is_stopping() && self.phase == Phase::Measuring && has_cells_left {
            self.check_deadline(world);
        }
        loop {
            match self
                .stage
                .as_mut()
                .map_or(Step::Done, |stage| stage.advance(world))
            {
                Step::Busy if self.turn() > 0 => {
                    return self.set_activity("retesting suspects".into(), world);
                }
                Step::Busy => {
                    let progress = self.stage.as_ref().map(|stage| stage.progress(world));
                    return self.set_activity(progress.unwrap_or_default(), world);
                }
                Step::Unchanged => return false,
                Step::WaitingFor(nodes) => {
                    return self.set_activity(format!("waiting for {nodes} to reconnect"), world);
                }
                Step::Done if self.next_stage < self.work.layout.stages.len() => {
                    self.open_stage(world)
                }
                Step::Done => break,
            }
        }
        self.stage = None;
        if self.phase == Phase::Measuring {
            if self.turn() == 0 && !self.is_stopping() && !self.has_read_nics(world) {
                return false;
            }
            self.phase = Phase::AwaitingReview;
            let (run, may_retest) = (self.id(), self.may_retest());
            world
                .outbox
                .actions
                .push(Action::Review { run, may_retest });
        }
        if self.phase == Phase::AwaitingReview {
            return false;
        }
        let end = match self.work.cancelled_for.take() {
            Some(reason) => Change::State(RunState::Cancelled, reason),
            None if self.failure.is_empty() => Change::State(RunState::Finished, String::new()),
            None => Change::State(RunState::Failed, self.failure.clone()),
        };
        self.store(world, end);
        (self.agents.iter()).for_each(|&agent| world.fleet[agent].runs -= 1);
        true
    }

    /// Brings the layout's NICs up to date. False while it waits for the agents.
    fn has_read_nics(&mut self, world: &mut World) -> bool {
        let start = || NicSurvey::start(&self.agents, world);
        if !self.nic_survey.get_or_insert_with(start).is_over(world) {
            return false;
        }
        if let Some(layout) = survey::with_present_nics(&self.work.layout, &self.agents, world) {
            self.work.layout = Arc::new(layout);
            self.store(world, Change::Layout(self.work.layout.clone()));
        }
        true
    }

    fn check_deadline(&mut self, world: &mut World) {
        if self.started.is_none() {
            self.store(world, Change::State(RunState::Running, String::new()));
        }
        let started = *self.started.get_or_insert(world.now);
        let deadline = Duration::from_millis(self.work.layout.plan().deadline_ms);
        if !deadline.is_zero() && self.work.elapsed + (world.now - started) >= deadline {
            let deadline = humantime::format_duration(deadline);
            self.cancel(
                format!(
                    "the run's deadline of {deadline} passed: measure the rest with --resume and a longer --deadline"
                ),
                world,
            );
        }
    }

    fn set_activity(&mut self, activity: String, world: &mut World) -> bool {
        if activity != self.activity && !self.is_stopping() {
            self.store(world, Change::State(RunState::Running, activity.clone()));
            self.activity = activity;
        }
        false
    }

    fn open_stage(&mut self, world: &mut World) {
        let index = self.next_stage;
        self.next_stage += 1;
        let context = StageContext::new(
            self.id(),
            self.work.layout.clone(),
            index,
            self.agents.clone(),
            Clock {
                at: self.started.unwrap_or(world.now),
                elapsed: self.work.elapsed,
            },
        );
        let mut stage = Stage::new(context, std::mem::take(&mut self.work.progress[index]));
        if let Some(reason) = &self.work.cancelled_for {
            stage.cancel(reason, world);
        }
        self.stage = Some(stage);
    }
}
