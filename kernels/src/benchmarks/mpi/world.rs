//! The whole MPI job.

use std::sync::atomic::AtomicBool;

use mpi::{Tag, Threading, environment::Universe, topology::SimpleCommunicator, traits::*};

use super::{ATOMIC, BANDWIDTH, LATENCY, World, atomic, pair::Pair};
use crate::{
    contract::{Job, JobContext, Stop},
    harness::traffic::{self, Parts, bandwidth, latency},
};

/// Linux's limit.
const HOSTNAME_BYTES: usize = 64;
const DISMISSAL: Tag = 1;

pub struct Ranks {
    world: SimpleCommunicator,
    hosts: Vec<String>,
    _universe: Universe,
}

impl Ranks {
    pub fn join(host: &str) -> Result<Self, String> {
        let (universe, threading) = mpi::initialize_with_threading(Threading::Funneled)
            .ok_or("MPI has been initialized already")?;
        if threading < Threading::Funneled {
            return Err("this MPI library allows no threads: use one that does".into());
        }
        let world = universe.world();
        let mut ours = Vec::from(host);
        ours.resize(HOSTNAME_BYTES, 0);
        let mut all = vec![0; HOSTNAME_BYTES * world.size() as usize];
        world.all_gather_into(&ours[..], &mut all[..]);
        let host = |padded| String::from_utf8_lossy(padded).replace('\0', "");
        Ok(Self {
            hosts: all.chunks(HOSTNAME_BYTES).map(host).collect(),
            world,
            _universe: universe,
        })
    }

    /// The partner's rank in the world. No MPI call is made until both ends have said theirs, so
    /// one that is absent or frozen cannot hang the other.
    fn meet(&self, job: &Job, context: &mut dyn JobContext) -> Result<usize, Stop> {
        let said = context.exchange(&serde_json::json!(self.rank()).to_string().into_bytes())?;
        let theirs = said.get(job.rank ^ 1);
        theirs
            .and_then(|bytes| serde_json::from_slice(bytes).ok())
            .filter(|&rank| rank < self.hosts.len() && rank != self.rank())
            .ok_or_else(|| Stop::Skipped("the partner is not a rank of this MPI job".into()))
    }
}

impl World for Ranks {
    fn rank(&self) -> usize {
        self.world.rank() as usize
    }

    fn hosts(&self) -> &[String] {
        &self.hosts
    }

    fn broadcast(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        let root = self.world.process_at_rank(0);
        let mut length = bytes.len();
        root.broadcast_into(&mut length);
        bytes.resize(length, 0);
        // An empty vector's address is 1, which Open MPI takes for `MPI_IN_PLACE`.
        if length > 0 {
            root.broadcast_into(&mut bytes[..]);
        }
        bytes
    }

    fn run(
        &self,
        job: &Job,
        context: &mut dyn JobContext,
        stopping: &AtomicBool,
    ) -> Result<(), Stop> {
        let partner = self.meet(job, context)?;
        context.line_up()?;
        let is_loopback = self.hosts[partner] == self.hosts[self.rank()];
        let mut pair = Pair::open(&self.world, partner, is_loopback, stopping)?;
        let parts = [
            Parts {
                benchmark: &LATENCY,
                measure: latency::measure,
                answer: latency::echo,
            },
            Parts {
                benchmark: &BANDWIDTH,
                measure: bandwidth::measure,
                answer: bandwidth::absorb,
            },
            Parts {
                benchmark: &ATOMIC,
                measure: atomic::measure,
                answer: atomic::expose,
            },
        ];
        traffic::run(job, context, &mut pair, &parts)?;
        pair.close()
    }

    fn dismiss(&self) {
        for rank in 1..self.world.size() {
            let other = self.world.process_at_rank(rank);
            other.send_with_tag(&0_u8, DISMISSAL);
        }
    }

    fn is_dismissed(&self) -> bool {
        let root = self.world.process_at_rank(0);
        let message = root.immediate_matched_probe_with_tag(DISMISSAL);
        message.is_some_and(|(message, _)| message.matched_receive::<u8>().0 == 0)
    }
}
