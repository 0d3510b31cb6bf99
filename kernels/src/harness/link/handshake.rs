//! How the two ends recognise each other.
//!
//! The dialler sends an address's `knock` and the listener replies with its `answer`. The dialler
//! then sends [`chosen`] on the best connection and closes the rest. Each address has its own
//! secrets, so one that leads to a stranger gives nothing away about the others.

use std::{
    io::{self, ErrorKind, Read},
    net::{SocketAddr, TcpStream},
};

use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

pub(super) type Secret = [u8; 16];

/// The most members that [`chosen`] tells apart.
pub(super) const MAX_MEMBERS: usize = 256;

/// It tells a listener which of its partners has dialled. Released agents know only `!`.
pub(super) fn chosen(rank: usize, partner: usize) -> u8 {
    b' '.wrapping_add((rank ^ partner) as u8)
}

/// One address at which a worker waits for its partner.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ListenAddress {
    pub interface: String,
    pub address: SocketAddr,
    pub knock: Secret,
    pub answer: Secret,
}

impl ListenAddress {
    pub fn new(interface: &str, address: SocketAddr) -> io::Result<Self> {
        let mut secrets = [Secret::default(); 2];
        getrandom::fill(secrets.as_flattened_mut())?;
        Ok(Self {
            interface: interface.to_owned(),
            address,
            knock: secrets[0],
            answer: secrets[1],
        })
    }
}

/// Gathers a word from a non-blocking connection, however it is split up.
#[derive(Default)]
pub(super) struct Matcher {
    received: Vec<u8>,
}

impl Matcher {
    /// Whether `word` has now arrived. Anything else of its length is an error.
    pub fn has_received(&mut self, stream: &TcpStream, word: &[u8]) -> io::Result<bool> {
        let missing = word.len() - self.received.len();
        match stream.take(missing as u64).read_to_end(&mut self.received) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
            Ok(_) if std::mem::take(&mut self.received).ct_eq(word).into() => Ok(true),
            Ok(_) => Err(io::Error::other("another program answers at that address")),
        }
    }
}
