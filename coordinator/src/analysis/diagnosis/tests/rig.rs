//! The real engine and diagnosis, with a simulated fleet's model for workers and no sockets.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use fleetmark_agent::modelled::{Model, Script};
use fleetmark_proto::v1::{
    Cause, Ending, Layout, Plan, Report, Selection, Start, Sweep, Verdict, agent_message,
    coordinator_message,
};
use fleetmark_results::Batch;

use crate::{
    analysis::diagnosis::Diagnosis,
    scheduling::{
        engine::{Action, Change, Engine, Event, LinkId, Review, Work},
        layout,
    },
    simulated::Fleet,
};

const RUN: u32 = 1;

pub fn atomics() -> Plan {
    one_spec("nvshmem.atomic")
}

pub fn puts() -> Plan {
    let mut plan = one_spec("nvshmem.put");
    let size = plan.benchmarks[0]
        .params
        .iter_mut()
        .find(|it| it.name == "size");
    size.unwrap().values = vec![(256 << 20).to_string()];
    plan
}

pub fn one_spec(name: &str) -> Plan {
    let catalogue = fleetmark_agent::modelled::catalogue();
    let benchmark = catalogue.into_iter().find(|it| it.name == name).unwrap();
    let first = |parameter: fleetmark_proto::v1::Parameter| Sweep {
        name: parameter.name,
        values: parameter.defaults.into_iter().take(1).collect(),
    };
    let params = benchmark.parameters.into_iter().map(first);
    Plan {
        benchmarks: vec![Selection {
            name: benchmark.name,
            params: params.filter(|sweep| !sweep.values.is_empty()).collect(),
        }],
        ..Plan::default()
    }
}

/// A coordinator and its agents. Jobs take no time, and one that hangs times out at once.
pub struct Rig {
    fleet: Fleet,
    engine: Engine,
    epoch: u32,
    diagnosis: Option<Diagnosis>,
    events: VecDeque<Event>,
    /// By attempt: the seats that wait for their partner.
    seated: BTreeMap<u64, Vec<(LinkId, Start)>>,
    /// How many of the batches the diagnosis has had.
    reviewed: usize,
    pub layout: Arc<Layout>,
    pub batches: Vec<Batch>,
    pub verdict: Option<Verdict>,
    pub verdict_before_retests: Option<Verdict>,
}

impl Rig {
    /// `fleet` is a fleet file's text.
    pub fn new(fleet: &str, plan: Plan) -> Self {
        let mut rig = Self {
            fleet: Fleet::parse(fleet).unwrap(),
            engine: Engine::new(0, &[], Duration::MAX),
            epoch: 0,
            diagnosis: None,
            events: VecDeque::new(),
            seated: BTreeMap::new(),
            reviewed: 0,
            layout: Arc::default(),
            batches: Vec::new(),
            verdict: None,
            verdict_before_retests: None,
        };
        rig.boot();
        let known = rig.engine.fleet();
        let nodes = known.nodes(&[]);
        rig.layout = Arc::new(layout::build(plan, nodes, known.catalogue().to_vec()).unwrap());
        rig.submit();
        rig
    }

    /// A run to its end.
    pub fn run(fleet: &str, plan: Plan) -> Self {
        let mut rig = Self::new(fleet, plan);
        rig.run_until(|rig| rig.verdict.is_some());
        rig
    }

    pub fn verdict(&self) -> &Verdict {
        self.verdict.as_ref().unwrap()
    }

    /// A new coordinator goes on from what is stored.
    pub fn restart(&mut self) {
        (self.diagnosis, self.reviewed) = (None, 0);
        self.events.clear();
        self.seated.clear();
        self.boot();
        self.submit();
    }

    fn boot(&mut self) {
        self.epoch += 1;
        self.engine = Engine::new(self.epoch, self.fleet.names(), Duration::from_secs(45));
        for (mut hello, link) in self.fleet.hellos().zip(0..) {
            hello.takes_worlds = true;
            let hello = Event::Message(LinkId(link), agent_message::Kind::Hello(hello));
            self.engine.handle(Duration::ZERO, hello);
        }
    }

    fn submit(&mut self) {
        let mut work = Work::new(RUN, Layout::clone(&self.layout));
        self.batches.iter().for_each(|batch| work.restore(batch));
        self.events.push_back(Event::Submit(Box::new(work)));
    }

    pub fn run_until(&mut self, is_far_enough: impl Fn(&Self) -> bool) {
        while !is_far_enough(self) {
            let event = self.events.pop_front().expect("the run is stuck");
            let actions: Vec<Action> = self.engine.handle(Duration::ZERO, event).collect();
            actions.into_iter().for_each(|action| self.act(action));
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Send(link, coordinator_message::Kind::Start(start)) => self.seat(link, start),
            Action::Store(_, change) => {
                match change {
                    Change::Cells(batch) => self.batches.push(batch),
                    Change::Layout(layout) => self.layout = layout,
                    Change::Verdict(verdict) => self.verdict = Some(*verdict),
                    _ => {}
                }
                self.events.push_back(Event::Stored(1));
            }
            Action::Review { may_retest, .. } => {
                let diagnosis =
                    (self.diagnosis).get_or_insert_with(|| Diagnosis::new(&self.layout));
                let batches = self.batches[self.reviewed..].iter().cloned();
                batches.for_each(|batch| diagnosis.add_batch(&self.layout, batch));
                self.reviewed = self.batches.len();
                if self.verdict_before_retests.is_none()
                    && let Review::Verdict(verdict) = diagnosis.review(&self.layout, false)
                {
                    self.verdict_before_retests = Some(verdict);
                }
                let review = diagnosis.review(&self.layout, may_retest);
                self.events.push_back(Event::Reviewed(RUN, review));
            }
            _ => {}
        }
    }

    fn seat(&mut self, link: LinkId, start: Start) {
        let (attempt, group) = (
            start.seat.unwrap().attempt,
            start.group.as_ref().map(|it| it.size as usize),
        );
        let ranks = group.unwrap_or(start.nodes.len());
        let mut seats = self.seated.remove(&attempt).unwrap_or_default();
        seats.push((link, start));
        if seats.len() < ranks {
            self.seated.insert(attempt, seats);
            return;
        }
        seats.sort_by_key(|(_, start)| start.seat.unwrap().rank);
        let uuids = Vec::from_iter(seats.iter().map(|(_, start)| match &*start.nic {
            "" => start.gpu_uuid.clone(),
            nic => nic.into(),
        }));
        let scripts = Vec::from_iter(seats.iter().map(|it| self.fleet.script(&it.1, &uuids)));
        let is_stalled =
            group.is_some() && !scripts.iter().all(|it| matches!(it, Script::Measures(..)));
        for ((link, start), script) in seats.into_iter().zip(scripts) {
            let (cells, cause, reason) = match script {
                Script::Measures(..) if is_stalled => {
                    (Vec::new(), Cause::PartnerGone, "it waited".into())
                }
                Script::Measures(_, cells) => (cells, Cause::Complete, String::new()),
                Script::Hangs => (Vec::new(), Cause::Timeout, "it hung".into()),
                Script::Ends(cause, reason) => (Vec::new(), cause, reason),
            };
            let report = Report {
                seat: start.seat,
                cells,
                ending: Some(Ending {
                    failed_way: String::new(),
                    exchange: None,
                    cause: cause.into(),
                    reason,
                    cell: None,
                    events: self.fleet.events(&start),
                }),
                profile: None,
            };
            (self.events).push_back(Event::Message(link, agent_message::Kind::Report(report)));
        }
    }
}
