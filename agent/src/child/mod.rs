//! A child process that speaks JSON lines over a socket, which is its stdin. Its stdout and stderr
//! belong to whatever libraries it loads.

mod output;
mod parent;

use std::{
    env, fs, io,
    os::{
        fd::OwnedFd,
        unix::{
            net,
            process::{CommandExt, ExitStatusExt},
        },
    },
    process::{Command, ExitStatus},
    time::Duration,
};

use fleetmark_program::service;
use output::Output;
pub use output::mark_output;
pub use parent::{Parent, Sender, die, main};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf, pipe},
    },
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_stream::StreamExt;
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};

const MAX_LINE_BYTES: usize = 4 << 20;
/// How long a dead child's socket and output are read, if something else keeps them open.
const DRAIN: Duration = Duration::from_millis(500);
/// By these variables a library would take a child for its parent's MPI rank, and try to join.
const LAUNCHER_PREFIXES: [&str; 9] = [
    "PMI_",
    "PMIX_",
    "OMPI_",
    "PRTE_",
    "HYDRA_",
    "MPI_LOCAL",
    "MV2_COMM_",
    "PALS_",
    "FLUX_PMI",
];

/// The running program again, even if its file has since been replaced or removed.
pub fn this_program(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(env::args_os().next().unwrap_or_default());
    command.arg(subcommand);
    for variable in service::VARIABLES {
        command.env_remove(variable);
    }
    for (name, _) in env::vars_os() {
        let is_launchers = |prefix: &&str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
        if LAUNCHER_PREFIXES.iter().any(is_launchers) {
            command.env_remove(name);
        }
    }
    command
}

#[cfg(test)]
pub fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

/// How a process ended, to follow its name in a sentence.
pub fn describe(status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("exited with status {code}"),
        None => format!("was ended by {status}"),
    }
}

/// What a child did next.
pub enum ChildEvent<T> {
    Message(T),
    Garbage(String),
    /// It is gone, and all that it said has been heard.
    Exit(ExitStatus),
}

/// A child in a process group of its own. The group is killed when the child ends or is dropped.
pub struct Child {
    process: tokio::process::Child,
    group: Pid,
    outbox: mpsc::UnboundedSender<Vec<u8>>,
    inbox: Option<FramedRead<OwnedReadHalf, LinesCodec>>,
    pipe: Option<pipe::Receiver>,
    output: Output,
    exit: Option<(ExitStatus, Instant)>,
}

impl Child {
    /// Starts `command` and sends it its first message.
    pub fn start(mut command: Command, first: &impl Serialize) -> io::Result<Self> {
        let (ours, theirs) = net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let (reader, writer) = UnixStream::from_std(ours)?.into_split();
        let (pipe, printed) = io::pipe()?;
        let pipe = pipe::Receiver::from_owned_fd(pipe.into())?;
        command
            .stdin(OwnedFd::from(theirs))
            .stdout(printed.try_clone()?)
            .stderr(printed)
            .process_group(0);
        let process = tokio::process::Command::from(command).spawn()?;
        let group = process.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let (outbox, lines) = mpsc::unbounded_channel();
        tokio::spawn(write_lines(lines, writer));
        let codec = LinesCodec::new_with_max_length(MAX_LINE_BYTES);
        let child = Self {
            group: group.ok_or_else(|| io::Error::other("the child has no process id"))?,
            process,
            outbox,
            inbox: Some(FramedRead::new(reader, codec)),
            pipe: Some(pipe),
            output: Output::default(),
            exit: None,
        };
        child.send(first)?;
        Ok(child)
    }

    /// Queues a message. A child that has died shows that by its exit, not here.
    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let _ = self.outbox.send(line(message)?);
        Ok(())
    }

    /// Waits for the child's next message or its exit, gathering its output meanwhile.
    /// Cancelling it loses nothing.
    pub async fn listen<T: DeserializeOwned>(&mut self) -> ChildEvent<T> {
        let mut chunk = vec![0; 16 << 10];
        loop {
            if let (Some((status, _)), None, None) = (self.exit, &self.inbox, &self.pipe) {
                return ChildEvent::Exit(status);
            }
            let drained_by = self.exit.map(|(_, at)| at + DRAIN);
            tokio::select! {
                // Messages first, so that giving up on the drain never drops one.
                biased;
                line = when(self.inbox.as_mut().map(StreamExt::next)) => match line {
                    Some(Ok(line)) => return match serde_json::from_str(&line) {
                        Ok(message) => ChildEvent::Message(message),
                        Err(error) => ChildEvent::Garbage(error.to_string()),
                    },
                    Some(Err(LinesCodecError::MaxLineLengthExceeded)) => {
                        self.inbox = None;
                        return ChildEvent::Garbage(format!("a line of over {MAX_LINE_BYTES} bytes"));
                    }
                    Some(Err(LinesCodecError::Io(_))) | None => self.inbox = None,
                },
                status = self.process.wait(), if self.exit.is_none() => {
                    self.kill();
                    // Waiting fails only if SIGCHLD is ignored, and then the status is lost.
                    let status = status.unwrap_or(ExitStatus::from_raw(255 << 8));
                    self.exit = Some((status, Instant::now()));
                }
                () = when(drained_by.map(sleep_until)) => (self.inbox, self.pipe) = (None, None),
                read = when(self.pipe.as_mut().map(|pipe| pipe.read(&mut chunk))) => match read {
                    Ok(0) | Err(_) => self.pipe = None,
                    Ok(length) => self.output.push(&chunk[..length]),
                },
            }
        }
    }

    /// Whether it has died or begun to. Leaving the GPU driver takes a while, so a worker's partner
    /// can notice its death well before its parent is told.
    pub fn is_dying(&self) -> bool {
        const PF_EXITING: u32 = 4;
        let flags = || {
            let stat = fs::read_to_string(format!("/proc/{}/stat", self.id())).ok()?;
            let after_name = stat.rsplit_once(") ")?.1;
            after_name.split(' ').nth(6)?.parse::<u32>().ok()
        };
        self.exit.is_some() || flags().is_some_and(|flags| flags & PF_EXITING != 0)
    }

    pub fn kill(&self) {
        // Once the child is reaped, its id may be another's.
        if self.exit.is_none() {
            let _ = kill_process_group(self.group, Signal::KILL);
        }
    }

    pub fn id(&self) -> i32 {
        self.group.as_raw_pid()
    }

    /// `reason`, followed by the telling lines of the child's output if it has any.
    pub fn with_output(&self, reason: String) -> String {
        with_lines(reason, self.output.digest())
    }

    /// As `with_output`, for a child that could not say why it ended: the likeliest cause among
    /// its lines comes first.
    pub fn with_cause(&self, reason: String) -> String {
        let lines = self.output.digest();
        match output::cause(&lines).map(|index| &lines[index]) {
            Some(cause) => with_lines(format!("{cause}; {reason}"), lines),
            None => with_lines(reason, lines),
        }
    }

    /// What it has printed since its last [mark](mark_output), as far as that is kept.
    pub fn output(&self) -> String {
        self.output.text()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}

fn with_lines(reason: String, mut lines: Vec<String>) -> String {
    lines.retain(|line| !reason.starts_with(&format!("{line};")));
    match lines.is_empty() {
        true => reason,
        false => format!("{reason}; output: {}", lines.join(output::SEPARATOR)),
    }
}

/// Waits for `future`, or for ever if there is none.
pub async fn when<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// A task of its own, so that a child that does not read cannot hold its supervisor up.
async fn write_lines(mut lines: mpsc::UnboundedReceiver<Vec<u8>>, mut socket: OwnedWriteHalf) {
    while let Some(line) = lines.recv().await {
        let _ = socket.write_all(&line).await;
    }
}
