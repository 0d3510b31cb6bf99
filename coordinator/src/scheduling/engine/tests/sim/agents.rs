//! How modelled agents and workers behave.

use fleetmark_proto::v1::{
    Cause, Ending, Heartbeat, Hello, Offer, Pause, Release, Report, Seat, Start, agent_message,
    coordinator_message::Kind,
};

use super::{Happening, LOST_AFTER, Link, Sim};
use crate::scheduling::engine::{
    LinkId,
    tests::{
        model::{Fate, Worker},
        ms,
    },
};

type Key = (u64, u32);

fn key(seat: Option<Seat>) -> Key {
    seat.map(|seat| (seat.attempt, seat.rank)).unwrap()
}

impl Sim {
    fn send(&mut self, agent: usize, message: agent_message::Kind) {
        use agent_message::Kind::{Arrive, Hello, Report};
        let state = &self.agents[agent];
        let may_speak = state.is_welcomed || matches!(message, Hello(_));
        if let Some(link) = state.link.filter(|_| may_speak) {
            // A stream never loses one message and carries the next.
            self.links[link.0 as usize].is_cut[0] |= state.is_frozen;
            let is_work = matches!(message, Arrive(_) | Report(_));
            self.messages += usize::from(is_work);
            self.transmit(link, 0, is_work, || {
                Happening::Up(link, Some(message.clone()))
            });
        }
    }

    fn hang_up(&mut self, agent: usize) {
        self.agents[agent].is_welcomed = false;
        self.checker.out_of_touch(agent);
        if let Some(link) = self.agents[agent].link.take() {
            self.transmit(link, 0, false, || Happening::Up(link, None));
        }
    }

    pub(super) fn tick_agent(&mut self, agent: usize) {
        let late = |(&key, worker): (&Key, &Worker)| (worker.deadline <= self.now).then_some(key);
        for key in self.agents[agent]
            .workers
            .iter()
            .filter_map(late)
            .collect::<Vec<_>>()
        {
            self.end_worker(agent, key, Cause::Timeout);
        }
        let state = &self.agents[agent];
        if !state.is_running {
        } else if state.is_frozen {
            // What it could not send meanwhile, it sends on a new stream.
            if let Some(link) = state.link {
                self.links[link.0 as usize].is_cut = [true; 2];
            }
        } else if state.link.is_none() {
            self.dial(agent);
        } else if self.now > state.heard + LOST_AFTER / 4 {
            self.hang_up(agent);
        } else if self.now.as_millis().is_multiple_of(2000) {
            self.send(agent, agent_message::Kind::Heartbeat(Heartbeat {}));
        }
    }

    fn dial(&mut self, agent: usize) {
        let state = &mut self.agents[agent];
        if state.is_cut_off || self.engine.is_none() {
            return;
        }
        state.link = Some(LinkId(self.links.len() as u64));
        state.heard = self.now;
        self.links.push(Link {
            agent,
            epoch: self.epoch,
            is_cut: [false; 2],
            free_at: [self.now; 2],
        });
        let offer = |benchmark: &fleetmark_proto::v1::Benchmark| Offer {
            between_hosts: None,
            unavailable: if benchmark.on_gpu && state.node.gpus().is_empty() {
                "no GPU"
            } else {
                ""
            }
            .into(),
            benchmark: Some(benchmark.clone()),
        };
        let hello = Hello {
            name: state.node.name.clone(),
            instance: state.instance,
            inventory: state.node.inventory.clone(),
            offers: self.catalogue.iter().map(offer).collect(),
            seats: state.workers.values().map(Worker::seat).collect(),
            pause_reason: state.pause_reason.clone(),
            takes_surveys: true,
            takes_worlds: state.takes_worlds,
            ..Hello::default()
        };
        self.send(agent, agent_message::Kind::Hello(hello));
    }

    pub(super) fn deliver(&mut self, link: LinkId, message: Option<Kind>) {
        let agent = self.links[link.0 as usize].agent;
        let state = &mut self.agents[agent];
        if state.link != Some(link) {
            return;
        }
        if state.is_frozen {
            self.links[link.0 as usize].is_cut = [true; 2];
            return;
        }
        if self.links[link.0 as usize].is_cut[1] {
            return;
        }
        state.heard = self.now;
        match message {
            None => self.hang_up(agent),
            Some(Kind::Heartbeat(_)) => {}
            Some(Kind::Survey(survey)) => {
                let answer = fleetmark_proto::v1::Surveyed {
                    number: survey.number,
                    inventory: state.node.inventory.clone(),
                    ..Default::default()
                };
                self.send(agent, agent_message::Kind::Surveyed(answer));
            }
            Some(Kind::Welcome(welcome)) => self.welcome(agent, &welcome.keep),
            Some(Kind::Start(start)) => self.launch(agent, link, start),
            Some(Kind::Release(release)) => self.release(agent, &release),
            Some(Kind::Forget(forget)) => {
                self.forgotten.insert((link, key(forget.seat)));
                self.forget(agent, key(forget.seat));
            }
            Some(Kind::Abort(abort)) if state.workers.contains_key(&key(abort.seat)) => {
                self.end_worker(agent, key(abort.seat), Cause::Aborted);
            }
            Some(Kind::Abort(abort)) => {
                let ending = Some(Ending {
                    cause: Cause::Aborted.into(),
                    ..Ending::default()
                });
                self.send(
                    agent,
                    agent_message::Kind::Report(Report {
                        seat: abort.seat,
                        ending,
                        ..Report::default()
                    }),
                );
            }
        }
    }

    fn welcome(&mut self, agent: usize, keep: &[Seat]) {
        self.agents[agent].is_welcomed = true;
        for key in self.agents[agent]
            .workers
            .keys()
            .copied()
            .collect::<Vec<_>>()
        {
            let worker = &self.agents[agent].workers[&key];
            if !keep.contains(&worker.seat()) {
                self.forget(agent, key);
                continue;
            }
            let arrival =
                (worker.is_in_exchange && worker.ending.is_none()).then(|| worker.arrival());
            for message in arrival.into_iter().chain([worker.report()]) {
                self.send(agent, message);
            }
        }
    }

    fn launch(&mut self, agent: usize, link: LinkId, start: Start) {
        let key = key(start.seat);
        if self.agents[agent].workers.contains_key(&key) || self.forgotten.contains(&(link, key)) {
            return;
        }
        self.seated
            .insert(key, self.agents[agent].node.name.clone());
        self.launches += usize::from(key.1 == 0);
        let is_in_touch = self.engine.is_some() && self.links[link.0 as usize].epoch == self.epoch;
        (self.checker).launched(agent, &self.agents[agent].node, &start, is_in_touch);
        if !is_in_touch {
            self.checker.out_of_touch(agent);
        }
        self.agents[agent]
            .workers
            .insert(key, Worker::new(start, self.now));
        match self.agents[agent].pause_reason.as_str() {
            "" => self.begin_step(agent, key),
            _ => self.end_worker(agent, key, Cause::Skipped),
        }
    }

    pub(super) fn set_pause(&mut self, agent: usize, reason: &str) {
        self.agents[agent].pause_reason = reason.into();
        if !self.agents[agent].is_welcomed {
            self.hang_up(agent);
        }
        let pause = Pause {
            reason: reason.into(),
        };
        self.send(agent, agent_message::Kind::Pause(pause));
        if !reason.is_empty() {
            for key in Vec::from_iter(self.agents[agent].workers.keys().copied()) {
                self.end_worker(agent, key, Cause::Aborted);
            }
        }
    }

    fn release(&mut self, agent: usize, release: &Release) {
        let key = key(release.seat);
        let Some(worker) = self.agents[agent].workers.get_mut(&key) else {
            return;
        };
        if !worker.is_in_exchange || worker.exchanges != release.exchange || worker.ending.is_some()
        {
            return;
        }
        let is_group =
            matches!(worker.arrival(), agent_message::Kind::Arrive(arrive) if arrive.group);
        let ranks = if is_group {
            0
        } else {
            worker.start.nodes.len().max(1) as u8
        };
        let sent: Vec<_> = (0..ranks)
            .map(|rank| vec![rank, release.exchange as u8])
            .collect();
        assert_eq!(
            release.payloads, sent,
            "an exchange returned other bytes than were sent"
        );
        worker.is_in_exchange = false;
        worker.exchanges += 1;
        self.go_on(agent, key);
    }

    /// A worker shares its partners' hang, and notices their end. In a group, one that only waits
    /// says so just before its time is up.
    fn begin_step(&mut self, agent: usize, key: Key) {
        let worker = &self.agents[agent].workers[&key];
        let fate = |(key, node): (&Key, &String)| worker.fate(key.1, node, &*self.fate);
        let own = fate((&key, &self.seated[&key]));
        let all = self.seated.range((key.0, 0)..=(key.0, u32::MAX));
        let fates = Vec::from_iter(
            all.filter(|it| worker.cell.is_some() || *it.0 == key)
                .map(fate),
        );
        let has_ended = fates.iter().any(|it| matches!(it, Fate::Ends(_)));
        let hangs = fates.contains(&Fate::Hangs);
        let time = match own {
            Fate::Ends(cause) => return self.end_worker(agent, key, cause),
            _ if has_ended => ms(1),
            Fate::Takes(_) if hangs && worker.start.group.is_some() => {
                worker.deadline.saturating_sub(self.now + ms(900))
            }
            _ if hangs => return,
            _ => fates.iter().fold(ms(0), |most, fate| match *fate {
                Fate::Takes(time) => most.max(time),
                _ => most,
            }),
        };
        if has_ended || hangs {
            self.doomed.insert(key);
        }
        self.schedule(self.now + time, Happening::WorkerStep(agent, key));
    }

    pub(super) fn finish_step(&mut self, agent: usize, key: Key) {
        let Some(worker) = self.agents[agent]
            .workers
            .get_mut(&key)
            .filter(|w| w.ending.is_none())
        else {
            return;
        };
        if let Some(cell) = worker.cell {
            let partner_died = self.deaths.get(&key.0).is_some_and(|&at| at <= Some(cell));
            if partner_died || self.doomed.contains(&key) {
                return self.end_worker(agent, key, Cause::PartnerGone);
            }
            self.cells_measured += usize::from(worker.finish_cell());
        }
        self.go_on(agent, key);
    }

    fn go_on(&mut self, agent: usize, key: Key) {
        let worker = self.agents[agent].workers.get_mut(&key).unwrap();
        if worker.exchanges < worker.exchanges_needed() {
            worker.is_in_exchange = true;
            let arrival = worker.arrival();
            return self.send(agent, arrival);
        }
        worker.cell.get_or_insert(0);
        if worker.start.world.is_some() {
            worker.deadline = self.now + ms(worker.start.timeout_ms.into());
        }
        self.timed_sections.entry(key.0).or_insert(self.now);
        match worker.current_cell() {
            Some(_) => self.begin_step(agent, key),
            None => self.end_worker(agent, key, Cause::Complete),
        }
    }

    fn end_worker(&mut self, agent: usize, key: Key, cause: Cause) {
        if let Some(report) = self.stop_worker(agent, key, cause) {
            self.send(agent, report);
        }
    }

    fn stop_worker(&mut self, agent: usize, key: Key, cause: Cause) -> Option<agent_message::Kind> {
        let worker = self.agents[agent]
            .workers
            .get_mut(&key)
            .filter(|w| w.ending.is_none())?;
        worker.end(cause);
        self.checker.stopped(worker.seat());
        if cause != Cause::Complete {
            self.deaths.entry(key.0).or_insert(worker.cell);
        }
        Some(worker.report())
    }

    fn forget(&mut self, agent: usize, key: Key) {
        self.stop_worker(agent, key, Cause::Aborted);
        self.agents[agent].workers.remove(&key);
    }

    pub(super) fn kill_worker(&mut self, agent: usize) {
        let running = self.agents[agent]
            .workers
            .iter()
            .find(|(_, worker)| worker.ending.is_none());
        if let Some((&key, _)) = running {
            self.end_worker(agent, key, Cause::Signalled);
        }
    }

    pub(super) fn kill_agent(&mut self, agent: usize) {
        while let Some(&key) = self.agents[agent].workers.keys().next() {
            self.forget(agent, key);
        }
        self.hang_up(agent);
        let state = &mut self.agents[agent];
        (state.is_running, state.is_frozen) = (false, false);
        state.instance += 1;
    }
}
