//! The listening half of a meeting: it lets in the partner and nobody else.

use std::{
    collections::VecDeque,
    io::{self, Write},
    net::{TcpListener, TcpStream},
};

use rustix::event::{PollFd, PollFlags};

use super::{
    handshake::{CHOSEN, Ear, Entrance},
    interfaces::{Address, MAX_ADDRESSES},
};

/// Past this many connections that have not knocked, the oldest is dropped.
const MAX_STRANGERS: usize = 4 * MAX_ADDRESSES;

#[derive(Default)]
pub(super) struct Door {
    listeners: Vec<(TcpListener, Entrance)>,
    visitors: VecDeque<Visitor>,
    /// The connection that the partner chose, and the interface that it dialled.
    pub admitted: Option<(TcpStream, String)>,
}

struct Visitor {
    stream: TcpStream,
    listener: usize,
    ear: Ear,
    known: bool,
}

impl Door {
    pub fn listen(&mut self, at: &Address) -> io::Result<()> {
        let listener = TcpListener::bind((at.ip, 0))?;
        listener.set_nonblocking(true)?;
        let entrance = Entrance::new(&at.interface, listener.local_addr()?)?;
        self.listeners.push((listener, entrance));
        Ok(())
    }

    pub fn entrances(&self) -> Vec<Entrance> {
        let entrances = self.listeners.iter().map(|(_, entrance)| entrance.clone());
        entrances.collect()
    }

    /// What [`advance`](Self::advance) is waiting for.
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let listeners = self.listeners.iter();
        let visitors = self.visitors.iter();
        listeners
            .map(|(listener, _)| PollFd::new(listener, PollFlags::IN))
            .chain(visitors.map(|visitor| PollFd::new(&visitor.stream, PollFlags::IN)))
    }

    /// Does all that can be done without waiting.
    pub fn advance(&mut self) {
        self.accept();
        for mut visitor in std::mem::take(&mut self.visitors) {
            let (_, entrance) = &self.listeners[visitor.listener];
            match visitor.is_chosen(entrance) {
                Ok(true) => self.admitted = Some((visitor.stream, entrance.interface.clone())),
                Ok(false) => self.visitors.push_back(visitor),
                Err(_) => {}
            }
        }
        let strangers = self.visitors.iter().filter(|v| !v.known).count();
        let mut excess = strangers.saturating_sub(MAX_STRANGERS);
        self.visitors.retain(|visitor| {
            let goes = excess > 0 && !visitor.known;
            excess -= usize::from(goes);
            !goes
        });
    }

    /// Takes one connection from each listener, so that a flood cannot keep it here.
    fn accept(&mut self) {
        for (index, (listener, _)) in self.listeners.iter().enumerate() {
            if let Ok((stream, _)) = listener.accept()
                && stream.set_nonblocking(true).is_ok()
            {
                self.visitors.push_back(Visitor {
                    stream,
                    listener: index,
                    ear: Ear::default(),
                    known: false,
                });
            }
        }
    }
}

impl Visitor {
    fn is_chosen(&mut self, entrance: &Entrance) -> io::Result<bool> {
        if !self.known && self.ear.hears(&self.stream, &entrance.knock)? {
            self.known = true;
            self.stream.write_all(&entrance.answer)?;
        }
        Ok(self.known && self.ear.hears(&self.stream, CHOSEN)?)
    }
}
