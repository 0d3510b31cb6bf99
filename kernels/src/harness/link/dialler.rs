//! The dialling half of a link: it tries all the partner's addresses at once.

use std::{
    io::{self, Write},
    net::{SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags},
    io::Errno,
};
use socket2::{Domain, Socket, Type};

use super::{
    handshake::{ListenAddress, Matcher},
    interfaces::{Network, place},
};

/// How long an address that works waits for a better one that has not answered yet.
const GRACE: Duration = Duration::from_millis(100);

pub(super) struct Dialler {
    /// Best first.
    candidates: Vec<Candidate>,
    /// When to stop waiting for anything better than what has answered.
    settle_at: Option<Instant>,
}

struct Candidate {
    to: ListenAddress,
    connection: io::Result<Connection>,
}

struct Connection {
    stream: TcpStream,
    /// The place in this site's list of the interface that it leaves by.
    place: usize,
    stage: Stage,
    matcher: Matcher,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Connecting,
    Knocked,
    Answered,
}

impl Dialler {
    /// Dials `addresses`, which are in the partner's order of preference. This site's comes first.
    pub fn start(
        mut addresses: Vec<ListenAddress>,
        network: &Network,
        allowed: &[String],
        same_stack: bool,
    ) -> Self {
        let is_loopback = |it: &ListenAddress| it.address.ip().is_loopback();
        if !same_stack {
            addresses.retain(|address| !is_loopback(address));
        } else if allowed.is_empty() && addresses.first().is_some_and(is_loopback) {
            addresses.retain(is_loopback);
        }
        let candidate = |to: ListenAddress| Candidate {
            connection: if same_stack {
                Connection::dial(to.address)
            } else {
                Connection::dial_out(to.address, network, allowed)
            },
            to,
        };
        let mut candidates: Vec<_> = addresses.into_iter().map(candidate).collect();
        candidates.sort_by_key(|it| it.connection.as_ref().map_or(0, |it| it.place));
        Self {
            candidates,
            settle_at: None,
        }
    }

    fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.candidates.iter().flat_map(|it| &it.connection)
    }

    /// What [`advance`](Self::advance) is waiting for.
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.connections().filter_map(|it| match it.stage {
            Stage::Connecting => Some(PollFd::new(&it.stream, PollFlags::OUT)),
            Stage::Knocked => Some(PollFd::new(&it.stream, PollFlags::IN)),
            Stage::Answered => None,
        })
    }

    /// When [`advance`](Self::advance) will choose, if an address has answered.
    pub fn settle_at(&self) -> Option<Instant> {
        self.settle_at
    }

    /// Whether something has taken a connection and not yet answered on it.
    pub fn awaits_answer(&self) -> bool {
        self.connections().any(|it| it.stage == Stage::Knocked)
    }

    /// Does all that can be done without waiting. Once it has chosen, it sends `chosen` on that
    /// connection and returns it, and hangs up the rest.
    pub fn advance(&mut self, now: Instant, chosen: u8) -> Option<TcpStream> {
        for Candidate { to, connection } in &mut self.candidates {
            if let Ok(Err(error)) = connection.as_mut().map(|it| it.advance(to)) {
                *connection = Err(error);
            }
        }
        let best = self
            .connections()
            .position(|it| it.stage == Stage::Answered)?;
        if best > 0 && now < *self.settle_at.get_or_insert(now + GRACE) {
            return None;
        }
        self.settle_at = None;
        let mut connection = self
            .candidates
            .drain(..)
            .flat_map(|it| it.connection)
            .nth(best)?;
        // If the partner has gone since it answered, the next use of the connection says so.
        let _ = connection.stream.write_all(&[chosen]);
        Some(connection.stream)
    }

    /// Each address, and what came of it.
    pub fn describe(&self, waited: Duration) -> String {
        if self.candidates.is_empty() {
            return "it has only loopback addresses".to_owned();
        }
        let describe = |Candidate { to, connection }: &Candidate| {
            let outcome = match connection.as_ref().map(|it| it.stage) {
                Err(error) => error.to_string(),
                Ok(Stage::Connecting) => format!("no reply in {waited:.1?}"),
                Ok(_) => format!("connected, but no answer in {waited:.1?}"),
            };
            format!("{} ({}): {outcome}", to.address, to.interface)
        };
        let candidates: Vec<_> = self.candidates.iter().map(describe).collect();
        candidates.join("; ")
    }
}

impl Connection {
    fn dial(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        socket.set_tcp_nodelay(true)?;
        match socket.connect(&address.into()) {
            Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => Err(error),
            _ => Ok(Self {
                stream: socket.into(),
                place: 0,
                stage: Stage::Connecting,
                matcher: Matcher::default(),
            }),
        }
    }

    /// Dials another network stack, by an allowed interface only.
    fn dial_out(address: SocketAddr, network: &Network, allowed: &[String]) -> io::Result<Self> {
        if network.interface_of(address.ip()).is_some() {
            return Err(io::Error::other("both nodes have this address"));
        }
        let mut connection = Self::dial(address)?;
        let source = connection.stream.local_addr()?.ip();
        let interface = network.interface_of(source).unwrap_or("another interface");
        connection.place = place(allowed, interface).ok_or_else(|| {
            io::Error::other(format!(
                "the route to it leaves by {interface}, and this agent may use only {}",
                allowed.join(", ")
            ))
        })?;
        Ok(connection)
    }

    fn advance(&mut self, to: &ListenAddress) -> io::Result<()> {
        if self.stage == Stage::Connecting {
            if let Some(error) = self.stream.take_error()? {
                return Err(error);
            }
            if self.stream.peer_addr().is_ok() {
                self.stream.write_all(&to.knock)?;
                self.stage = Stage::Knocked;
            }
        }
        if self.stage == Stage::Knocked && self.matcher.has_received(&self.stream, &to.answer)? {
            self.stage = Stage::Answered;
        }
        Ok(())
    }
}
