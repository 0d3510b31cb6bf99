//! A child's view of the agent that started it.

use std::{
    ffi::CStr,
    io::{self, BufRead, BufReader, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    process::{self, ExitCode},
    sync::{Arc, Mutex, PoisonError},
};

use rustix::process::{Signal, getpid, kill_process_group, set_parent_process_death_signal};
use serde::{Serialize, de::DeserializeOwned};

/// Runs `serve` as a child's whole life, under the `name` that `top` shows.
pub fn main(name: &CStr, serve: fn(Parent) -> io::Result<()>) -> ExitCode {
    let _ = rustix::thread::set_name(name);
    // CUDA opens over a thousand files on a node with many MIG slices.
    fleetmark_program::raise_open_file_limit();
    let served = stdin_socket().and_then(|socket| {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        serve(Parent::new(socket)?)
    });
    match served {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: cannot talk to the agent that must start this command: {error}");
            ExitCode::from(crate::command::BAD_USAGE)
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
    reader: BufReader<UnixStream>,
    pub sender: Sender,
}

impl Parent {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        Ok(Self {
            sender: Sender(Arc::new(Mutex::new(socket.try_clone()?))),
            reader: BufReader::new(socket),
        })
    }

    /// Fails once the agent is gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        self.reader.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}

/// The writing side of the socket to the agent. Two threads' lines do not mix.
#[derive(Clone)]
pub struct Sender(Arc<Mutex<UnixStream>>);

impl Sender {
    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let mut socket = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        socket.write_all(&super::line(message)?)
    }
}
