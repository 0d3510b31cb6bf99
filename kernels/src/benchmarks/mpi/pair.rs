//! Messages between the two ranks of a pairing.
//!
//! The ends take strict turns, so each write meets a read. An end that must stop writes an empty
//! message at its next turn, and neither is left waiting.

use std::sync::atomic::{AtomicBool, Ordering};

use mpi::{Rank, topology::SimpleCommunicator};
use serde::{Serialize, de::DeserializeOwned};

use super::binding::Comm;
use crate::{
    contract::{Measurement, Stop},
    harness::Channel,
};

const MAX_JSON_BYTES: usize = 16 << 10;

pub struct Pair<'a> {
    pub comm: Comm<'a>,
    is_loopback: bool,
    stopping: &'a AtomicBool,
}

impl<'a> Pair<'a> {
    pub fn open(
        world: &'a SimpleCommunicator,
        partner: usize,
        is_loopback: bool,
        stopping: &'a AtomicBool,
    ) -> Result<Self, Stop> {
        Ok(Self {
            comm: Comm::with(world, partner as Rank)?,
            is_loopback,
            stopping,
        })
    }

    pub fn close(self) -> Result<(), Stop> {
        self.comm.free()
    }

    pub fn go_on(&self) -> Result<(), Stop> {
        match self.stopping.load(Ordering::Relaxed) {
            true => Err(Stop::Error("the job was stopped".into())),
            false => Ok(()),
        }
    }

    /// Tells the partner, whose turn it must be to read, not to wait for more.
    pub fn give_up(&self, why: Stop) -> Stop {
        let _ = self.comm.send(&[]);
        why
    }

    fn take(&self, room: &mut [u8]) -> Result<usize, Stop> {
        match self.comm.receive(room)? {
            0 => Err(Stop::PartnerGone("the other rank abandoned the job".into())),
            length => Ok(length),
        }
    }
}

fn bad_message(cause: impl std::fmt::Display) -> Stop {
    Stop::Error(format!("a bad message between the ranks ({cause})"))
}

impl Channel for Pair<'_> {
    const IS_STREAM: bool = false;

    fn write(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        self.go_on().map_err(|why| self.give_up(why))?;
        self.comm.send(bytes)
    }

    fn read(&mut self, bytes: &mut [u8]) -> Result<(), Stop> {
        match self.take(bytes)? {
            length if length == bytes.len() => Ok(()),
            length => Err(bad_message(format!("{length} of {} bytes", bytes.len()))),
        }
    }

    fn send(&mut self, message: &impl Serialize) -> Result<(), Stop> {
        self.write(&serde_json::to_vec(message).map_err(bad_message)?)
    }

    fn receive<T: DeserializeOwned>(&mut self) -> Result<T, Stop> {
        let mut room = [0; MAX_JSON_BYTES];
        let length = self.take(&mut room)?;
        serde_json::from_slice(&room[..length]).map_err(bad_message)
    }

    fn speaks_first(&self) -> bool {
        self.comm.is_first()
    }

    fn route(&self) -> Measurement {
        // MPI does not say which of its transports it took.
        let path = if self.is_loopback { "loopback" } else { "mpi" };
        Measurement {
            path: Some(path.into()),
            ..Measurement::default()
        }
    }
}
