//! The listening half of a link: it lets in the partners and nobody else.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{self, ErrorKind, Read, Write},
    net::{IpAddr, TcpListener, TcpStream},
    ops::RangeInclusive,
};

use rustix::event::{PollFd, PollFlags};

use super::{
    handshake::{ListenAddress, Matcher},
    interfaces::{Address, MAX_ADDRESSES},
};

/// Past this many connections that have not knocked, the oldest is dropped.
const MAX_STRANGERS: usize = 4 * MAX_ADDRESSES;

#[derive(Default)]
pub(super) struct Listener {
    sockets: Vec<(TcpListener, ListenAddress)>,
    connections: VecDeque<Connection>,
    /// By the byte that a partner sent: the connection that it chose, and the interface that it
    /// dialled.
    pub admitted: BTreeMap<u8, (TcpStream, String)>,
}

struct Connection {
    stream: TcpStream,
    socket: usize,
    matcher: Matcher,
    known: bool,
}

impl Listener {
    pub fn listen(&mut self, at: &Address, ports: Option<RangeInclusive<u16>>) -> io::Result<()> {
        let socket = listen_within(at.ip, ports)?;
        socket.set_nonblocking(true)?;
        let address = ListenAddress::new(&at.interface, socket.local_addr()?)?;
        self.sockets.push((socket, address));
        Ok(())
    }

    pub fn addresses(&self) -> Vec<ListenAddress> {
        let addresses = self.sockets.iter().map(|(_, address)| address.clone());
        addresses.collect()
    }

    /// What [`advance`](Self::advance) is waiting for.
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let sockets = self.sockets.iter();
        let connections = self.connections.iter();
        sockets
            .map(|(socket, _)| PollFd::new(socket, PollFlags::IN))
            .chain(connections.map(|connection| PollFd::new(&connection.stream, PollFlags::IN)))
    }

    /// Does all that can be done without waiting.
    pub fn advance(&mut self) {
        self.accept();
        for mut connection in std::mem::take(&mut self.connections) {
            let (_, address) = &self.sockets[connection.socket];
            match connection.chosen_by(address) {
                Ok(Some(partner)) => {
                    let admitted = (connection.stream, address.interface.clone());
                    self.admitted.insert(partner, admitted);
                }
                Ok(None) => self.connections.push_back(connection),
                Err(_) => {}
            }
        }
        let strangers = self.connections.iter().filter(|v| !v.known).count();
        let mut excess = strangers.saturating_sub(MAX_STRANGERS);
        self.connections.retain(|connection| {
            let goes = excess > 0 && !connection.known;
            excess -= usize::from(goes);
            !goes
        });
    }

    /// Takes one connection from each socket, so that a flood cannot keep it here.
    fn accept(&mut self) {
        for (index, (socket, _)) in self.sockets.iter().enumerate() {
            if let Ok((stream, _)) = socket.accept()
                && stream.set_nonblocking(true).is_ok()
            {
                self.connections.push_back(Connection {
                    stream,
                    socket: index,
                    matcher: Matcher::default(),
                    known: false,
                });
            }
        }
    }
}

/// Listens on the first free one of `ports`, or else on any port.
fn listen_within(ip: IpAddr, ports: Option<RangeInclusive<u16>>) -> io::Result<TcpListener> {
    let is_taken = |bound: &io::Result<_>| {
        (bound.as_ref()).is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
    };
    let mut tries = ports
        .unwrap_or(0..=0)
        .map(|port| TcpListener::bind((ip, port)));
    (tries.find(|bound| !is_taken(bound))).unwrap_or(Err(ErrorKind::AddrInUse.into()))
}

impl Connection {
    fn chosen_by(&mut self, address: &ListenAddress) -> io::Result<Option<u8>> {
        if !self.known && self.matcher.has_received(&self.stream, &address.knock)? {
            self.known = true;
            self.stream.write_all(&address.answer)?;
        }
        let mut chosen = [0];
        match self.known.then(|| self.stream.read_exact(&mut chosen)) {
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            read => Ok(read.transpose()?.map(|()| chosen[0])),
        }
    }
}
