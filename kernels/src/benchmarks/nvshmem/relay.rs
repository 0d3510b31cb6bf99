//! Reads this process's own output for a while, and passes on the lines that matter.
//!
//! NVSHMEM's transports log straight to standard error, among their errors. A thread relays lines
//! as they come, so that they survive a hang, and [`flush_output`] and `abort` wait for it.

#![allow(unsafe_code)]

use std::{
    ffi::{c_int, c_void},
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::fd::{AsFd, OwnedFd},
    ptr,
    sync::{Mutex, mpsc},
    thread,
    time::Duration,
};

use rustix::{
    process::Signal,
    stdio::{dup2_stderr, dup2_stdout},
};

use crate::platform::lock;

/// Far more than a start-up prints. Later lines are relayed but not kept.
const KEPT_BYTES: usize = 4 << 20;
const DRAIN_LIMIT: Duration = Duration::from_secs(1);
const TIME_TO_RELAY: Duration = Duration::from_millis(100);

unsafe extern "C" {
    fn fflush(stream: *mut c_void) -> c_int;
    fn signal(number: c_int, handler: Option<extern "C" fn(c_int)>)
    -> Option<extern "C" fn(c_int)>;
}

/// What to pass on of a line, if anything.
pub(super) type Filter = fn(&str) -> Option<String>;

struct Redirection {
    stdout: OwnedFd,
    stderr: OwnedFd,
    transcript: mpsc::Receiver<String>,
}

static REDIRECTION: Mutex<Option<Redirection>> = Mutex::new(None);

/// Runs `work` and returns all that it printed. Standard error gets what `filter` leaves.
pub(super) fn capture<T>(filter: Filter, work: impl FnOnce() -> T) -> io::Result<(T, String)> {
    redirect(filter)?;
    // SAFETY: the handler only sleeps.
    let previous = unsafe { signal(Signal::ABORT.as_raw(), Some(before_abort)) };
    let result = work();
    // SAFETY: this is the handler that was there before.
    unsafe { signal(Signal::ABORT.as_raw(), previous) };
    Ok((result, restore()?))
}

fn redirect(filter: Filter) -> io::Result<()> {
    let stdout = io::stdout().as_fd().try_clone_to_owned()?;
    let stderr = io::stderr().as_fd().try_clone_to_owned()?;
    let onward = File::from(stderr.try_clone()?);
    let (reader, writer) = io::pipe()?;
    let (done, transcript) = mpsc::channel();
    thread::spawn(move || done.send(relay(BufReader::new(reader), filter, onward)));
    *lock(&REDIRECTION) = Some(Redirection {
        stdout,
        stderr,
        transcript,
    });
    dup2_stdout(&writer)?;
    Ok(dup2_stderr(&writer)?)
}

fn relay(input: impl BufRead, filter: Filter, mut onward: impl Write) -> String {
    let mut transcript = String::new();
    for line in input.split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line) + "\n";
        if let Some(shown) = filter(&line) {
            let _ = onward.write_all(shown.as_bytes());
        }
        if transcript.len() < KEPT_BYTES {
            transcript.push_str(&line);
        }
    }
    transcript
}

fn restore() -> io::Result<String> {
    // SAFETY: a null stream means all of them.
    unsafe { fflush(ptr::null_mut()) };
    let Some(redirection) = lock(&REDIRECTION).take() else {
        return Ok(String::new());
    };
    // That closes the pipe's last writers, so the relay comes to its end.
    dup2_stdout(&redirection.stdout)?;
    dup2_stderr(&redirection.stderr)?;
    Ok(redirection
        .transcript
        .recv_timeout(DRAIN_LIMIT)
        .unwrap_or_default())
}

/// Gets out all that the process has printed, for an ending that runs no exit handlers.
pub fn flush_output() {
    let _ = restore();
}

/// `abort` ends the process once this returns.
extern "C" fn before_abort(_signal: c_int) {
    thread::sleep(TIME_TO_RELAY);
}

#[cfg(test)]
mod tests {
    use std::{env, process};

    use super::*;

    const ENDING: &str = "FLEETMARK_TEST_ENDING";

    /// Runs itself again as the process that is captured.
    #[test]
    fn lines_that_matter_get_out_however_the_process_ends() {
        if let Ok(ending) = env::var(ENDING) {
            let work = || {
                println!("chatter\nthe cause");
                eprintln!("the last word");
                match ending.as_str() {
                    "exit" => {
                        flush_output();
                        process::exit(255)
                    }
                    "abort" => process::abort(),
                    _ => {}
                }
            };
            let ((), transcript) =
                capture(|line| line.starts_with("the").then(|| line.into()), work).unwrap();
            assert_eq!(transcript, "chatter\nthe cause\nthe last word\n");
            return;
        }
        let this_test = thread::current().name().unwrap().to_owned();
        let no_cores = tempfile::tempdir().unwrap();
        for (ending, code) in [("return", Some(0)), ("exit", Some(255)), ("abort", None)] {
            let output = process::Command::new(env::current_exe().unwrap())
                .args([&this_test, "--exact", "--nocapture"])
                .env(ENDING, ending)
                .current_dir(&no_cores)
                .output()
                .unwrap();
            assert_eq!(
                String::from_utf8_lossy(&output.stderr),
                "the cause\nthe last word\n",
                "{ending}"
            );
            assert_eq!(output.status.code(), code);
        }
    }
}
