//! The dialling half of a meeting: it tries all the partner's addresses at once.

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
    handshake::{CHOSEN, Ear, Entrance},
    interfaces::{Network, place},
};

/// How long an address that works waits for a better one that has not answered yet.
const GRACE: Duration = Duration::from_millis(100);

pub(super) struct Dialler {
    /// Best first.
    calls: Vec<Call>,
    /// When to stop waiting for anything better than what has answered.
    settle_at: Option<Instant>,
}

struct Call {
    to: Entrance,
    line: io::Result<Line>,
}

struct Line {
    stream: TcpStream,
    /// The place in this site's list of the interface that it leaves by.
    place: usize,
    stage: Stage,
    ear: Ear,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Connecting,
    Knocked,
    Answered,
}

impl Dialler {
    /// Dials `entrances`, which are in the partner's order of preference. This site's comes first.
    pub fn start(
        mut entrances: Vec<Entrance>,
        network: &Network,
        allowed: &[String],
        same_stack: bool,
    ) -> Self {
        let is_loopback = |entrance: &Entrance| entrance.address.ip().is_loopback();
        if !same_stack {
            entrances.retain(|entrance| !is_loopback(entrance));
        } else if allowed.is_empty() && entrances.first().is_some_and(is_loopback) {
            entrances.retain(is_loopback);
        }
        let call = |to: Entrance| Call {
            line: if same_stack {
                Line::dial(to.address)
            } else {
                Line::dial_out(to.address, network, allowed)
            },
            to,
        };
        let mut calls: Vec<_> = entrances.into_iter().map(call).collect();
        calls.sort_by_key(|call| call.line.as_ref().map_or(0, |line| line.place));
        Self {
            calls,
            settle_at: None,
        }
    }

    fn lines(&self) -> impl Iterator<Item = &Line> {
        self.calls.iter().flat_map(|call| &call.line)
    }

    /// What [`advance`](Self::advance) is waiting for.
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.lines().filter_map(|line| match line.stage {
            Stage::Connecting => Some(PollFd::new(&line.stream, PollFlags::OUT)),
            Stage::Knocked => Some(PollFd::new(&line.stream, PollFlags::IN)),
            Stage::Answered => None,
        })
    }

    /// When [`advance`](Self::advance) will choose, if an address has answered.
    pub fn settle_at(&self) -> Option<Instant> {
        self.settle_at
    }

    /// Whether something has taken a connection and not yet answered on it.
    pub fn awaits_answer(&self) -> bool {
        self.lines().any(|line| line.stage == Stage::Knocked)
    }

    /// Does all that can be done without waiting. Once it has chosen, it returns that connection
    /// and hangs up the rest.
    pub fn advance(&mut self, now: Instant) -> Option<TcpStream> {
        for Call { to, line } in &mut self.calls {
            if let Ok(Err(error)) = line.as_mut().map(|line| line.advance(to)) {
                *line = Err(error);
            }
        }
        let best = self.lines().position(|l| l.stage == Stage::Answered)?;
        if best > 0 && now < *self.settle_at.get_or_insert(now + GRACE) {
            return None;
        }
        self.settle_at = None;
        let mut line = self.calls.drain(..).flat_map(|call| call.line).nth(best)?;
        // If the partner has gone since it answered, the next use of the connection says so.
        let _ = line.stream.write_all(CHOSEN);
        Some(line.stream)
    }

    /// Each address, and what came of it.
    pub fn account(&self, waited: Duration) -> String {
        if self.calls.is_empty() {
            return "it has only loopback addresses".to_owned();
        }
        let describe = |Call { to, line }: &Call| {
            let outcome = match line.as_ref().map(|line| line.stage) {
                Err(error) => error.to_string(),
                Ok(Stage::Connecting) => format!("no reply in {waited:.1?}"),
                Ok(_) => format!("connected, but no answer in {waited:.1?}"),
            };
            format!("{} ({}): {outcome}", to.address, to.interface)
        };
        let calls: Vec<_> = self.calls.iter().map(describe).collect();
        calls.join("; ")
    }
}

impl Line {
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
                ear: Ear::default(),
            }),
        }
    }

    /// Dials another network stack, by an allowed interface only.
    fn dial_out(address: SocketAddr, network: &Network, allowed: &[String]) -> io::Result<Self> {
        if network.interface_of(address.ip()).is_some() {
            return Err(io::Error::other("both nodes have this address"));
        }
        let line = Self::dial(address)?;
        let source = line.stream.local_addr()?.ip();
        let interface = network.interface_of(source).unwrap_or("another interface");
        let place = place(allowed, interface).ok_or_else(|| {
            io::Error::other(format!(
                "the route to it leaves by {interface}, and this agent may use only {}",
                allowed.join(", ")
            ))
        })?;
        Ok(Self { place, ..line })
    }

    fn advance(&mut self, to: &Entrance) -> io::Result<()> {
        if self.stage == Stage::Connecting {
            if let Some(error) = self.stream.take_error()? {
                return Err(error);
            }
            if self.stream.peer_addr().is_ok() {
                self.stream.write_all(&to.knock)?;
                self.stage = Stage::Knocked;
            }
        }
        if self.stage == Stage::Knocked && self.ear.hears(&self.stream, &to.answer)? {
            self.stage = Stage::Answered;
        }
        Ok(())
    }
}
