//! Bringing the two ends together: the exchange, then listening and dialling side by side.

use std::{
    io::ErrorKind,
    net::TcpStream,
    time::{Duration, Instant},
};

use rustix::{
    event::{Timespec, poll},
    io::Errno,
};
use serde::{Deserialize, Serialize};

use super::{
    Link,
    dialler::Dialler,
    handshake::{ListenAddress, MAX_MEMBERS, chosen},
    interfaces::{MAX_ADDRESSES, Network},
    listener::Listener,
};
use crate::{
    contract::{Job, JobContext, Site, Stop},
    harness::Channel,
};

/// How long an address has to accept a connection. It allows for a lost SYN, resent after 1 s.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);

/// What each end puts into the exchange.
#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    pub stack: String,
    /// Best first. Released agents know it by the other name.
    #[serde(rename = "entrances")]
    pub addresses: Vec<ListenAddress>,
}

/// A link to each other member, with its rank. All members come to the two ends of a link at the
/// same step, so none waits for ever if each uses its links in this order.
pub(super) fn connect(
    network: &Network,
    job: &Job,
    context: &mut dyn JobContext,
) -> Result<Vec<(usize, Link)>, Stop> {
    let size = job.nodes.len();
    if !(2..=MAX_MEMBERS).contains(&size) || job.rank >= size {
        return Err(Stop::Error(format!(
            "links need a job of 2 to {MAX_MEMBERS} members"
        )));
    }
    let allowed = &job.site.interfaces;
    let mut listener = listen(network, &job.site)?;
    let ours = Offer {
        stack: network.stack.clone(),
        addresses: listener.addresses(),
    };
    let ours = serde_json::to_vec(&ours).map_err(|error| Stop::Error(error.to_string()))?;
    let offers = context.exchange(&ours)?;
    let link_to = |partner: usize| {
        let offer = offers.get(partner).map_or(&[][..], Vec::as_slice);
        let theirs = read_offer(offer, &job.nodes[partner])?;
        let loopback = theirs.stack == network.stack;
        let mut attempt = Attempt {
            job,
            partner,
            listener: &mut listener,
            dialler: Dialler::start(theirs.addresses, network, allowed, loopback),
            dialled: None,
            started: Instant::now(),
        };
        attempt.run()?;
        Ok((partner, attempt.conclude(loopback)?))
    };
    let partners = (1..size.next_power_of_two()).map(|step| job.rank ^ step);
    partners.filter(|&it| it < size).map(link_to).collect()
}

fn listen(network: &Network, site: &Site) -> Result<Listener, Stop> {
    let allowed = &site.interfaces;
    let mut listener = Listener::default();
    let mut failures = String::new();
    for address in network.ranked(allowed) {
        match (listener.listen(address, site.ports.clone()), &site.ports) {
            (Ok(()), _) => {}
            (Err(error), Some(ports)) if error.kind() == ErrorKind::AddrInUse => {
                return Err(Stop::Skipped(format!(
                    "every port of --ports {}-{} is in use: widen the range to one for each GPU \
                     of each agent on this host and one for a coordinator here, and keep other \
                     programs out of it",
                    ports.start(),
                    ports.end()
                )));
            }
            (Err(error), _) => failures += &format!("; {}: {error}", address.ip),
        }
    }
    if !listener.addresses().is_empty() {
        return Ok(listener);
    }
    let mut present: Vec<_> = network.addresses.iter().map(|a| &a.interface).collect();
    present.sort();
    present.dedup();
    Err(Stop::Error(format!(
        "no address to listen on: the agent's interfaces are set to {allowed:?}, \
         and those with an address are {present:?}{failures}"
    )))
}

fn read_offer(offer: &[u8], partner: &str) -> Result<Offer, Stop> {
    let mut theirs: Offer = serde_json::from_slice(offer).map_err(|error| {
        Stop::Error(format!(
            "cannot exchange addresses with {partner} ({:?} error): \
             check that both agents are the same version",
            // Its own text could quote a secret.
            error.classify()
        ))
    })?;
    theirs.addresses.truncate(MAX_ADDRESSES);
    Ok(theirs)
}

struct Attempt<'a> {
    job: &'a Job,
    partner: usize,
    listener: &'a mut Listener,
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
            match self.job.world {
                // The partner has begun to dial, and will have given up by then.
                None => since + self.connect_timeout(),
                // It may still be waiting for another.
                Some(_) => since + self.patience(),
            }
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
        let chosen = chosen(self.job.rank, self.partner);
        loop {
            let now = Instant::now();
            self.listener.advance();
            if let Some(stream) = self.dialler.advance(now, chosen) {
                self.dialled = Some((stream, now));
            }
            let left = self.deadline().saturating_duration_since(now);
            let is_admitted = self.listener.admitted.contains_key(&chosen);
            if left.is_zero() || (self.dialled.is_some() && is_admitted) {
                return Ok(());
            }
            let interests = self.listener.interests().chain(self.dialler.interests());
            let timeout = Timespec::try_from(left).ok();
            match poll(&mut interests.collect::<Vec<_>>(), timeout.as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(Stop::Error(format!("cannot poll sockets: {error}"))),
            }
        }
    }

    fn conclude(mut self, loopback: bool) -> Result<Link, Stop> {
        let (job, partner) = (self.job, self.partner);
        let admitted = self.listener.admitted.remove(&chosen(job.rank, partner));
        match (self.dialled.take(), admitted) {
            (Some((outward, _)), Some((inward, interface))) => {
                let stream = if job.rank < partner { outward } else { inward };
                Ok(Link {
                    interface,
                    loopback,
                    ..Link::over(stream, job, partner, self.patience())?
                })
            }
            // Only the partner knows what it tried, and it says so on the connection that works.
            (Some((outward, _)), None) => {
                Err(Link::over(outward, job, partner, self.connect_timeout())?.receive()?)
            }
            (None, admitted) => {
                let stop = self.failure();
                if let Some((inward, _)) = admitted {
                    let link = Link::over(inward, job, partner, self.connect_timeout());
                    // This end's reason stands whether or not the partner hears it.
                    let _ = link.and_then(|mut link| link.send(&stop));
                }
                Err(stop)
            }
        }
    }

    fn failure(&self) -> Stop {
        let (us, them) = (
            &self.job.nodes[self.job.rank],
            &self.job.nodes[self.partner],
        );
        let tried = self.dialler.describe(self.deadline() - self.started);
        if self.dialler.awaits_answer() {
            return Stop::PartnerGone(format!("{them} does not answer {us}. Tried {tried}"));
        }
        Stop::Unreachable(format!(
            "{us} cannot reach {them}: check the routes and firewalls between them. Tried {tried}"
        ))
    }
}
