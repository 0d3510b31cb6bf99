//! A link between every two members of a job.

use super::Link;
use crate::{
    contract::{Job, JobContext, Stop},
    harness::Channel,
};

/// One member's links. With two members, it is that one link and adds no message to it.
#[derive(Debug)]
pub struct Mesh {
    is_first: bool,
    links: Vec<(usize, Link)>,
}

impl Mesh {
    /// Every member calls it; it uses one of the job's exchanges, and one port on each address.
    pub fn open(job: &Job, context: &mut dyn JobContext) -> Result<Self, Stop> {
        Ok(Self {
            is_first: job.rank == 0,
            links: Link::open_all(job, context)?,
        })
    }

    /// Each with its partner's rank. Members that talk to their partners in this order never wait
    /// for each other in a circle.
    pub fn links(&mut self) -> impl Iterator<Item = (usize, &mut Link)> {
        self.links.iter_mut().map(|(rank, link)| (*rank, link))
    }

    pub fn link(&mut self, rank: usize) -> Option<&mut Link> {
        self.links().find(|it| it.0 == rank).map(|it| it.1)
    }

    /// Returns once every member has called it. A link must have no unread message.
    pub fn barrier(&mut self) -> Result<(), Stop> {
        if !self.is_first {
            return self.link(0).map_or(Ok(()), Link::sync);
        }
        self.links().try_for_each(|(_, link)| link.receive())?;
        self.links().try_for_each(|(_, link)| link.send(&()))
    }
}
