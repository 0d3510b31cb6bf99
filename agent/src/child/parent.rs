//! A child's view of the agent that started it.

use std::{
    ffi::CStr,
    io::{self, BufRead, BufReader, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    process::{self, ExitCode},
    sync::{Arc, Mutex},
};

use rustix::process::{Signal, getpid, kill_process_group, set_parent_process_death_signal};
use serde::{Serialize, de::DeserializeOwned};

/// Runs `serve` as a child's whole life, under the `name` that `top` shows.
pub fn main(name: &CStr, serve: fn(Parent) -> io::Result<()>) -> ExitCode {
    let _ = rustix::thread::set_name(name);
    let served = stdin_socket().and_then(|socket| {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        serve(Parent::new(socket))
    });
    match served {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: cannot talk to the agent that must start this command: {error}");
            ExitCode::from(2)
        }
    }
}

fn stdin_socket() -> io::Result<UnixStream> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr()?;
    Ok(socket)
}

/// Ends this child and its own children now. A library's exit handlers might block.
pub fn die() -> ! {
    let _ = kill_process_group(getpid(), Signal::KILL);
    process::exit(1)
}

/// The socket to the agent.
pub struct Parent {
    reader: BufReader<Shared>,
}

struct Shared(Arc<UnixStream>);

impl io::Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.as_ref().read(buffer)
    }
}

impl Parent {
    pub fn new(socket: UnixStream) -> Self {
        let reader = BufReader::new(Shared(Arc::new(socket)));
        Self { reader }
    }

    /// Fails once the agent is gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        self.reader.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }

    pub fn sender(&self) -> Sender {
        Sender(Arc::clone(&self.reader.get_ref().0))
    }
}

/// The writing side of the socket to the agent.
#[derive(Clone)]
pub struct Sender(Arc<UnixStream>);

impl Sender {
    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        // Two threads' lines must not mix.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock();
        self.0.as_ref().write_all(&super::line(message)?)
    }
}
