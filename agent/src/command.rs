//! What every command of the agent needs of its process: a runtime, signals and exit statuses.

use std::{io, process::ExitCode, thread};

use fleetmark_program::log;
use tokio::{
    runtime,
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

pub const HAS_FINDINGS: u8 = 1;
pub const BAD_USAGE: u8 = 2;
pub const INCOMPLETE: u8 = 3;
/// The coordinator cannot be reached, or refuses access.
pub const UNREACHABLE: u8 = 4;

/// Runs a command that gives its exit status. An error is bad usage.
pub fn main(command: impl Future<Output = anyhow::Result<u8>>) -> ExitCode {
    ExitCode::from(block_on(command).unwrap_or_else(|error| {
        log::fatal(&error);
        BAD_USAGE
    }))
}

/// On this thread alone: a child's parent-death signal comes when the thread that started it ends.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(work);
    // A name look-up, or a read of the access file on a network file system, may be stuck.
    runtime.shutdown_background();
    result
}

/// Resolves when the agent is asked to leave.
pub fn stop_request(until_stdin_closes: bool) -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (closing, closed) = oneshot::channel::<()>();
    if until_stdin_closes {
        thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            drop(closing);
        });
    }
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = closed, if until_stdin_closes => {}
        }
    })
}
