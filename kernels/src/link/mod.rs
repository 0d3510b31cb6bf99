//! A direct TCP connection between the two workers of a pairing.
//!
//! Each end listens on its addresses and offers them through one exchange. Each then dials all of
//! the other's at once and chooses the best that answers, so both directions are shown to work.

mod dialler;
mod door;
mod handshake;
mod interfaces;
mod meeting;
#[cfg(test)]
mod tests;

use std::{
    io::{self, ErrorKind, Read, Write},
    net::TcpStream,
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};

use self::{interfaces::Network, meeting::Meeting};
use crate::{
    job::{Crew, Job, Stop},
    measurement::End,
};

/// The largest message that a link carries.
const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// One worker's end of the connection to its partner.
#[derive(Debug)]
pub struct Link {
    wire: Wire,
    interface: String,
    local: End,
    remote: End,
    loopback: bool,
}

impl Link {
    /// Connects the two workers of `job`. Both call it; it uses one of the job's exchanges.
    pub fn open(job: &Job, crew: &mut dyn Crew) -> Result<Self, Stop> {
        Self::open_in(&Network::here()?, job, crew)
    }

    fn open_in(network: &Network, job: &Job, crew: &mut dyn Crew) -> Result<Self, Stop> {
        let Meeting {
            mut wire,
            interface,
            loopback,
        } = Meeting::hold(network, job, crew)?;
        let address = wire.stream.local_addr().map_err(|e| wire.stop(e))?.ip();
        let local = End {
            nic: network.interface_of(address).map(str::to_owned),
            address: Some(address.to_string()),
            gpu: None,
        };
        wire.send(&local)?;
        Ok(Self {
            remote: wire.receive()?,
            wire,
            interface,
            local,
            loopback,
        })
    }

    /// The best of this node's interfaces that the partner has shown that it can reach.
    pub fn interface(&self) -> &str {
        &self.interface
    }

    /// The interface and address of this end of the connection.
    pub fn local_end(&self) -> End {
        self.local.clone()
    }

    /// The interface and address of the partner's end of the connection.
    pub fn remote_end(&self) -> End {
        self.remote.clone()
    }

    /// Whether both ends share a network stack, so that no data leaves the host whichever
    /// interface holds the address.
    pub fn is_loopback(&self) -> bool {
        self.loopback
    }

    /// Sends a message of at most 1 MiB as JSON.
    pub fn send(&mut self, message: &impl Serialize) -> Result<(), Stop> {
        self.wire.send(message)
    }

    /// Waits for the partner's next message.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T, Stop> {
        self.wire.receive()
    }

    /// Gives the partner `ours` and returns what it gave in the same call.
    pub fn swap<T: Serialize + DeserializeOwned>(&mut self, ours: &T) -> Result<T, Stop> {
        // If both sent first, two large messages could each wait for the other to be read.
        if self.wire.speaks_first {
            self.send(ours)?;
            self.receive()
        } else {
            let theirs = self.receive()?;
            self.send(ours)?;
            Ok(theirs)
        }
    }

    /// Returns once the partner has called it too.
    pub fn sync(&mut self) -> Result<(), Stop> {
        self.send(&())?;
        self.receive()
    }

    /// Sends bytes as they are.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        self.wire.write(bytes)
    }

    /// Fills `bytes` with what the partner wrote.
    pub fn read(&mut self, bytes: &mut [u8]) -> Result<(), Stop> {
        self.wire.read(bytes)
    }
}

/// A blocking connection whose errors name the partner.
#[derive(Debug)]
struct Wire {
    stream: TcpStream,
    partner: String,
    patience: Duration,
    speaks_first: bool,
}

impl Wire {
    fn new(stream: TcpStream, job: &Job, patience: Duration) -> Result<Self, Stop> {
        let wire = Self {
            stream,
            partner: job.nodes[1 - job.rank].clone(),
            patience,
            speaks_first: job.rank == 0,
        };
        let configure = |stream: &TcpStream| {
            stream.set_nonblocking(false)?;
            stream.set_nodelay(true)?;
            stream.set_read_timeout(Some(patience))?;
            stream.set_write_timeout(Some(patience))
        };
        configure(&wire.stream).map_err(|error| wire.stop(error))?;
        Ok(wire)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        self.stream.write_all(bytes).map_err(|e| self.stop(e))
    }

    fn read(&mut self, bytes: &mut [u8]) -> Result<(), Stop> {
        self.stream.read_exact(bytes).map_err(|e| self.stop(e))
    }

    fn send(&mut self, message: &impl Serialize) -> Result<(), Stop> {
        let body = serde_json::to_vec(message).map_err(|error| self.bad_message(error))?;
        self.check_length(body.len())?;
        self.write(&[&(body.len() as u32).to_le_bytes()[..], &body].concat())
    }

    fn receive<T: DeserializeOwned>(&mut self) -> Result<T, Stop> {
        let mut length = [0; 4];
        self.read(&mut length)?;
        let length = u32::from_le_bytes(length) as usize;
        self.check_length(length)?;
        let mut body = vec![0; length];
        self.read(&mut body)?;
        serde_json::from_slice(&body).map_err(|error| self.bad_message(error))
    }

    fn check_length(&self, length: usize) -> Result<(), Stop> {
        if length <= MAX_MESSAGE_BYTES {
            return Ok(());
        }
        Err(self.bad_message(format_args!(
            "{length} bytes are more than the limit of {MAX_MESSAGE_BYTES}"
        )))
    }

    fn bad_message(&self, cause: impl std::fmt::Display) -> Stop {
        Stop::Error(format!(
            "a bad message on the link to {} ({cause}): check that both agents are the same version",
            self.partner
        ))
    }

    fn stop(&self, error: io::Error) -> Stop {
        let partner = &self.partner;
        match error.kind() {
            ErrorKind::UnexpectedEof
            | ErrorKind::BrokenPipe
            | ErrorKind::ConnectionReset
            | ErrorKind::ConnectionAborted
            | ErrorKind::NotConnected => {
                Stop::PartnerGone(format!("the worker on {partner} closed the link"))
            }
            ErrorKind::WouldBlock => Stop::PartnerGone(format!(
                "nothing came from the worker on {partner} for {:.1?}",
                self.patience
            )),
            ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => {
                Stop::Unreachable(format!("the link to {partner} broke: {error}"))
            }
            _ => Stop::Error(format!("the link to {partner} failed: {error}")),
        }
    }
}
