//! Bringing the two ends together: the exchange, then listening and dialling side by side.

use std::{
    net::TcpStream,
    time::{Duration, Instant},
};

use rustix::{
    event::{Timespec, poll},
    io::Errno,
};
use serde::{Deserialize, Serialize};

use super::{
    Wire,
    dialler::Dialler,
    door::Door,
    handshake::Entrance,
    interfaces::{MAX_ADDRESSES, Network},
};
use crate::job::{Crew, Job, Stop};

/// How long an address has to accept a connection. It allows for a lost SYN, resent after 1 s.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);

/// What each end puts into the exchange.
#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    pub stack: String,
    /// Best first.
    pub entrances: Vec<Entrance>,
}

/// A meeting that has succeeded.
pub(super) struct Meeting {
    pub wire: Wire,
    /// The interface of ours that the partner chose.
    pub interface: String,
    pub loopback: bool,
}

impl Meeting {
    pub fn hold(network: &Network, job: &Job, crew: &mut dyn Crew) -> Result<Self, Stop> {
        if job.nodes.len() != 2 || job.rank > 1 {
            return Err(Stop::Error("a link needs a job for two".into()));
        }
        let allowed = &job.site.interfaces;
        let door = open_door(network, allowed)?;
        let ours = Offer {
            stack: network.stack.clone(),
            entrances: door.entrances(),
        };
        let theirs = trade(&ours, job, crew)?;
        let loopback = theirs.stack == ours.stack;
        let mut attempt = Attempt {
            job,
            door,
            dialler: Dialler::start(theirs.entrances, network, allowed, loopback),
            dialled: None,
            started: Instant::now(),
        };
        attempt.run()?;
        attempt.conclude(loopback)
    }
}

fn open_door(network: &Network, allowed: &[String]) -> Result<Door, Stop> {
    let mut door = Door::default();
    let mut failures = String::new();
    for address in network.ranked(allowed) {
        if let Err(error) = door.listen(address) {
            failures += &format!("; {}: {error}", address.ip);
        }
    }
    if !door.entrances().is_empty() {
        return Ok(door);
    }
    let mut present: Vec<_> = network.addresses.iter().map(|a| &a.interface).collect();
    present.sort();
    present.dedup();
    Err(Stop::Error(format!(
        "no address to listen on: the agent's interfaces are set to {allowed:?}, \
         and those with an address are {present:?}{failures}"
    )))
}

fn trade(ours: &Offer, job: &Job, crew: &mut dyn Crew) -> Result<Offer, Stop> {
    let partner = 1 - job.rank;
    let unreadable = |error: serde_json::Error| {
        Stop::Error(format!(
            "cannot trade addresses with {} ({:?} error): \
             check that both agents are the same version",
            job.nodes[partner],
            // Its own text could quote a secret.
            error.classify()
        ))
    };
    let offers = crew.exchange(&serde_json::to_vec(ours).map_err(unreadable)?)?;
    let offer = offers.get(partner).map_or(&[][..], Vec::as_slice);
    let mut theirs: Offer = serde_json::from_slice(offer).map_err(unreadable)?;
    theirs.entrances.truncate(MAX_ADDRESSES);
    Ok(theirs)
}

struct Attempt<'a> {
    job: &'a Job,
    door: Door,
    dialler: Dialler,
    /// The connection that this end chose, and when.
    dialled: Option<(TcpStream, Instant)>,
    started: Instant,
}

impl Attempt<'_> {
    fn connect_timeout(&self) -> Duration {
        CONNECT_TIMEOUT.min(self.job.timeout / 4)
    }

    /// How long a partner that can be reached may be silent.
    fn patience(&self) -> Duration {
        self.job.timeout / 4 * 3
    }

    fn deadline(&self) -> Instant {
        if let Some((_, since)) = self.dialled {
            // The partner has begun to dial, and will have given up by then.
            since + self.connect_timeout()
        } else if let Some(settle_at) = self.dialler.settle_at() {
            settle_at
        } else if self.dialler.awaits_answer() {
            // A partner that is slow to leave the exchange is no fault of the network.
            self.started + self.patience()
        } else {
            self.started + self.connect_timeout()
        }
    }

    /// Listens and dials until both have succeeded or time is up.
    fn run(&mut self) -> Result<(), Stop> {
        loop {
            let now = Instant::now();
            self.door.advance();
            if let Some(stream) = self.dialler.advance(now) {
                self.dialled = Some((stream, now));
            }
            let left = self.deadline().saturating_duration_since(now);
            if left.is_zero() || (self.dialled.is_some() && self.door.admitted.is_some()) {
                return Ok(());
            }
            let interests = self.door.interests().chain(self.dialler.interests());
            let timeout = Timespec::try_from(left).ok();
            match poll(&mut interests.collect::<Vec<_>>(), timeout.as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(Stop::Error(format!("cannot poll sockets: {error}"))),
            }
        }
    }

    fn conclude(mut self, loopback: bool) -> Result<Meeting, Stop> {
        let job = self.job;
        match (self.dialled.take(), self.door.admitted.take()) {
            (Some((outward, _)), Some((inward, interface))) => {
                let stream = if job.rank == 0 { outward } else { inward };
                Ok(Meeting {
                    wire: Wire::new(stream, job, self.patience())?,
                    interface,
                    loopback,
                })
            }
            // Only the partner knows what it tried, and it says so on the connection that works.
            (Some((outward, _)), None) => {
                Err(Wire::new(outward, job, self.connect_timeout())?.receive()?)
            }
            (None, admitted) => {
                let stop = self.failure();
                if let Some((inward, _)) = admitted {
                    let wire = Wire::new(inward, job, self.connect_timeout());
                    // This end's reason stands whether or not the partner hears it.
                    let _ = wire.and_then(|mut wire| wire.send(&stop));
                }
                Err(stop)
            }
        }
    }

    fn failure(&self) -> Stop {
        let us = &self.job.nodes[self.job.rank];
        let them = &self.job.nodes[1 - self.job.rank];
        let tried = self.dialler.account(self.deadline() - self.started);
        if self.dialler.awaits_answer() {
            return Stop::PartnerGone(format!("{them} does not answer {us}. Tried {tried}"));
        }
        Stop::Unreachable(format!(
            "{us} cannot reach {them}: check the routes and firewalls between them. Tried {tried}"
        ))
    }
}
