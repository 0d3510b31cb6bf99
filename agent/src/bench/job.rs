//! One job on this node, tried until each of its cells has ended.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    time::Instant,
};

use fleetmark_common::{
    judge::{Account, CellId, Ending, History, Ruling},
    view::{say, words},
};
use fleetmark_proto::v1::{
    self, Cause, CellResult, Endpoint, JobProfile, Layout, Measurement, Seat, Spec, Stage, Start,
    Status,
};
use tokio::sync::mpsc;

use crate::worker::{Event, Order, Port, WorkerId, Workers};

/// By GPU: why it is held by a worker that cannot be killed.
type Stuck = BTreeMap<Option<u32>, String>;

pub struct Job<'a> {
    layout: &'a Layout,
    stage: &'a Stage,
    /// By rank.
    ends: Vec<Endpoint>,
    /// What every seat's Start has in common.
    start: Start,
    /// `None` until the cell has ended.
    cells: BTreeMap<CellId, Option<Measurement>>,
}

impl<'a> Job<'a> {
    pub fn new(layout: &'a Layout, stage: &'a Stage, ends: Vec<Endpoint>, start: Start) -> Self {
        let both_ways =
            |position| (0..ends.len()).map(move |rank| (CellId::new(position, rank), None));
        Self {
            cells: (0..stage.specs.len()).flat_map(both_ways).collect(),
            layout,
            stage,
            ends,
            start,
        }
    }

    /// Ends the cells for which there is a reason.
    pub fn skip(&mut self, reason: impl Fn(&Spec) -> Option<String>) {
        for cell in Vec::from_iter(self.remaining()) {
            if let Some(reason) = reason(self.spec(cell)) {
                self.end(cell, Measurement::missing(Status::Skipped, reason));
            }
        }
    }

    pub async fn run(
        &mut self,
        workers: &impl Workers,
        run_start: Instant,
        stuck: &mut Stuck,
        profiles: &mut Vec<JobProfile>,
    ) {
        let mut history = History::default();
        while self.remaining().next().is_some() {
            if let Some(reason) = self.ends.iter().find_map(|end| stuck.get(&end.gpu)) {
                return self.end_all(&Measurement::missing(Status::Skipped, reason));
            }
            self.announce();
            let offset_us = run_start.elapsed().as_micros() as u64;
            let account = self.attempt(workers, offset_us, stuck, profiles).await;
            match history.rule(account) {
                Ruling::TryAgain => {}
                Ruling::EndCell(cell, measurement) => self.end(cell, measurement),
                Ruling::EndAll(measurement) => self.end_all(&measurement),
            }
        }
    }

    /// Tells someone who is waiting at a terminal what is going on.
    fn announce(&self) {
        if io::stderr().is_terminal() {
            let cells = words::counted(self.remaining().count() as u64, "cell");
            let ends = words::ends(&self.ends[0], "<->", self.ends.get(1));
            say(&format!("Measuring {cells} on {ends}"));
        }
    }

    /// Starts a worker at each end, and relays between them until all are gone.
    async fn attempt(
        &mut self,
        workers: &impl Workers,
        offset_us: u64,
        stuck: &mut Stuck,
        profiles: &mut Vec<JobProfile>,
    ) -> Account {
        let (sender, mut events) = mpsc::unbounded_channel();
        let launch = |rank: usize| {
            let (orders, port) = Port::open(WorkerId(rank as u64), sender.clone());
            workers.launch(self.start_of(rank), port);
            orders
        };
        let orders: Vec<_> = (0..self.ends.len()).map(launch).collect();
        drop(sender);
        let tell_all = |order: Order| orders.iter().for_each(|to| drop(to.send(order.clone())));
        let mut arrived = BTreeMap::new();
        let mut account = Account::default();
        while account.endings.len() < orders.len()
            && let Some((WorkerId(rank), event)) = events.recv().await
        {
            let rank = rank as usize;
            match event {
                Event::Arrived { payload, .. } => {
                    arrived.insert(rank, payload);
                    if arrived.len() == orders.len() {
                        tell_all(Order::Release(
                            std::mem::take(&mut arrived).into_values().collect(),
                        ));
                    }
                }
                Event::Measured(measured) => {
                    let measurement = measured.measurement.unwrap_or_default();
                    account.measured_any |= measurement.status() == Status::Ok;
                    self.end(CellId(measured.cell), measurement);
                }
                Event::Profiled(profile) => profiles.push(JobProfile {
                    endpoint: Some(self.ends[rank].clone()),
                    profile: Some(profile),
                    offset_us,
                    ..JobProfile::default()
                }),
                Event::Stuck(reason) => drop(stuck.insert(self.ends[rank].gpu, reason)),
                Event::Freed => drop(stuck.remove(&self.ends[rank].gpu)),
                Event::Ended(ending) => {
                    // A partner that is gone will say why by itself; killing it would hide that.
                    if !matches!(ending.cause(), Cause::Complete | Cause::PartnerGone) {
                        tell_all(Order::Kill("its partner is gone"));
                    }
                    account
                        .endings
                        .push(Ending::new(rank, &self.ends[rank].to_string(), ending));
                }
            }
        }
        for ending in &mut account.endings {
            ending
                .cell
                .take_if(|cell| self.cells.get(cell) != Some(&None));
        }
        account
    }

    fn start_of(&self, rank: usize) -> Start {
        let cell = |cell: CellId| v1::Cell {
            id: cell.0,
            spec: Some(self.spec(cell).clone()),
            from_rank: cell.source() as u32,
        };
        let gpu = self.ends[rank]
            .gpu
            .map(|gpu| &self.layout.nodes[0].gpus()[gpu as usize]);
        Start {
            seat: Some(Seat {
                attempt: 0,
                rank: rank as u32,
            }),
            nodes: self.ends.iter().map(|end| end.node.clone()).collect(),
            gpu_uuid: gpu.map(|gpu| gpu.uuid.clone()).unwrap_or_default(),
            cells: self.remaining().map(cell).collect(),
            ..self.start.clone()
        }
    }

    fn spec(&self, cell: CellId) -> &'a Spec {
        &self.layout.specs[self.stage.specs[cell.position()] as usize]
    }

    fn remaining(&self) -> impl Iterator<Item = CellId> {
        let open = self.cells.iter().filter(|(_, ended)| ended.is_none());
        open.map(|(&cell, _)| cell)
    }

    fn end(&mut self, cell: CellId, measurement: Measurement) {
        if let Some(ended) = self.cells.get_mut(&cell) {
            ended.get_or_insert(measurement);
        }
    }

    fn end_all(&mut self, measurement: &Measurement) {
        for ended in self.cells.values_mut() {
            ended.get_or_insert_with(|| measurement.clone());
        }
    }

    /// A result for every cell. Those that have not ended are cancelled.
    pub fn into_results(mut self) -> Vec<CellResult> {
        self.end_all(&Measurement::missing(Status::Cancelled, "interrupted"));
        let result = |(cell, measurement): (CellId, _)| CellResult {
            retest: 0,
            spec: self.stage.specs[cell.position()],
            from: Some(self.ends[cell.source()].clone()),
            to: self.ends.get(1 - cell.source()).cloned(),
            measurement,
            shared: false,
        };
        self.cells.into_iter().map(result).collect()
    }
}
