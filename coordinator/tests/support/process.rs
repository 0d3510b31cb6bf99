//! A program that a test has started.

use std::{
    fs,
    process::{Child, Command, Stdio},
    thread,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::eventually;

/// Killed when dropped. If the test is failing, its log is printed.
pub struct Process {
    command: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        Self {
            command: format!("{:?}", Vec::from_iter(command.get_args())),
            child: command.spawn().unwrap(),
            stdout,
            stderr,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.child.id(), which);
    }

    /// The ids of an agent's workers, spare ones too.
    pub fn workers(&self) -> Vec<u32> {
        let mut children = self.children();
        let line = |id: &u32| fs::read_to_string(format!("/proc/{id}/cmdline"));
        children.retain(|id| line(id).is_ok_and(|line| line.contains("internal-worker")));
        children
    }

    /// The ids of its live child processes.
    pub fn children(&self) -> Vec<u32> {
        let names = fs::read_dir("/proc").unwrap().flatten();
        let ids = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        ids.filter(|&id| parent_if_alive(id) == Some(self.child.id()))
            .collect()
    }

    /// What it has written to stderr so far.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(text, || self.log().contains(text).then_some(()));
    }

    #[track_caller]
    pub fn wait(mut self) -> Exit {
        let status = eventually(&self.command, || self.child.try_wait().unwrap());
        Exit {
            code: status.code(),
            stdout: fs::read_to_string(&self.stdout).unwrap(),
            stderr: self.log(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- the log of {}\n{}", self.command, self.log());
        }
    }
}

/// How a program ended.
#[derive(Debug)]
pub struct Exit {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Exit {
    #[track_caller]
    pub fn with_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.stderr, self.stdout);
        self
    }

    /// Requires that stdout is one JSON document and nothing else.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(document) => document,
            Err(error) => panic!("stdout is not JSON ({error}): {self:#?}"),
        }
    }
}

pub fn signal(id: u32, which: Signal) {
    kill_process(Pid::from_raw(id.cast_signed()).unwrap(), which).unwrap();
}

/// A zombie counts as dead: it holds nothing, and a frozen parent cannot reap it.
pub fn is_alive(id: u32) -> bool {
    parent_if_alive(id).is_some()
}

fn parent_if_alive(id: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
    fields.next()?.parse().ok()
}
