//! The ways to the agents.

use std::{collections::HashMap, mem};

use fleetmark_proto::v1::{CoordinatorMessage, coordinator_message::Kind};
use tokio::sync::mpsc;
use tonic::Status;

use crate::scheduling::engine::{LinkId, Refusal};

/// The way to one agent. Messages are boxed, since a channel keeps room for dozens of them.
pub type Outgoing = mpsc::Sender<Box<tonic::Result<CoordinatorMessage>>>;

#[derive(Default)]
pub struct Links(HashMap<LinkId, Link>);

struct Link {
    outgoing: Outgoing,
    held: Vec<Kind>,
}

impl Links {
    pub fn open(&mut self, id: LinkId, outgoing: Outgoing) {
        let held = Vec::new();
        self.0.insert(id, Link { outgoing, held });
    }

    pub fn is_open(&self, id: LinkId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn remove(&mut self, id: LinkId) {
        self.0.remove(&id);
    }

    /// Sends it with the link's next message, a heartbeat at the latest, which saves a packet.
    pub fn send_later(&mut self, id: LinkId, message: Kind) {
        if let Some(link) = self.0.get_mut(&id) {
            link.held.push(message);
        }
    }

    pub fn send(&mut self, id: LinkId, message: Kind) {
        let Some(Link { outgoing, held }) = self.0.get_mut(&id) else {
            return;
        };
        let send = |kind| {
            outgoing
                .try_send(Box::new(Ok(CoordinatorMessage { kind: Some(kind) })))
                .is_ok()
        };
        // An agent that has stopped reading must not hold up the rest. Cut off, it falls silent,
        // and catches up when it connects again.
        if !mem::take(held).into_iter().chain([message]).all(send) {
            self.remove(id);
        }
    }

    pub fn close(&mut self, id: LinkId, refusal: Refusal) {
        let status = match refusal {
            Refusal::NameTaken(reason) => Status::already_exists(reason),
            Refusal::Invalid(reason) => Status::invalid_argument(reason),
            Refusal::Stale => Status::unavailable("the coordinator lost touch with this agent"),
        };
        if let Some(link) = self.0.remove(&id) {
            let _ = link.outgoing.try_send(Box::new(Err(status)));
        }
    }
}

#[cfg(test)]
mod tests {
    use fleetmark_proto::v1::{Forget, Heartbeat};

    use super::*;

    #[test]
    fn a_held_message_goes_ahead_of_the_next_and_a_full_link_is_cut() {
        let (outgoing, mut stream) = mpsc::channel(2);
        let (mut links, id) = (Links::default(), LinkId(1));
        let (forget, beat) = (
            Kind::Forget(Forget::default()),
            Kind::Heartbeat(Heartbeat {}),
        );
        links.open(id, outgoing);
        links.send_later(id, forget.clone());
        assert!(stream.is_empty());
        links.send(id, beat.clone());
        assert!(links.is_open(id));
        links.send(id, beat.clone());
        assert!(!links.is_open(id));
        let sent = [(); 2].map(|()| stream.try_recv().unwrap().unwrap().kind.unwrap());
        assert_eq!(sent, [forget, beat]);
    }
}
