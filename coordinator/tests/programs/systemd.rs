//! What the programs tell systemd and its journal, and what an idle agent holds.

use std::{
    fs::{self, File},
    os::unix::{fs::MetadataExt, net::UnixDatagram},
    process::Command,
    sync::mpsc,
    thread,
};

use fleetmark_proto::Role;
use tempfile::TempDir;

use crate::{
    PATIENT, SUBMIT,
    support::{Fleet, Process, Signal, coordinator, eventually},
};

/// Stands in for systemd, with a watchdog.
struct Manager {
    folder: TempDir,
    messages: mpsc::Receiver<String>,
}

impl Manager {
    fn of(command: &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("notify");
        let socket = UnixDatagram::bind(&path).unwrap();
        command.env("NOTIFY_SOCKET", path);
        command.env("WATCHDOG_USEC", "200000");
        let (heard, messages) = mpsc::channel();
        // It reads all the time, since a full socket would block the program.
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = socket.recv(&mut buffer) {
                let _ = heard.send(String::from_utf8_lossy(&buffer[..length]).into_owned());
            }
        });
        Self { folder, messages }
    }

    /// Waits for messages that start with these, in this order.
    #[track_caller]
    fn hears(&self, expected: &[&str]) {
        for start in expected {
            let is_it = |message: &String| message.starts_with(start);
            eventually(start, || self.messages.try_iter().find(is_it));
        }
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        let path = self.folder.path().join("notify");
        let _ = UnixDatagram::unbound().and_then(|socket| socket.send_to(&[], path));
    }
}

const PING: &str = "WATCHDOG=1\n";

#[test]
fn a_coordinator_is_ready_once_it_serves_and_pings_until_it_stops() {
    let fleet = Fleet::new();
    let mut command = coordinator("serve --listen 127.0.0.1:0 --state");
    let manager = Manager::of(&mut command);
    let server = Process::start(command.arg(fleet.state()));
    manager.hears(&["STATUS=serving at 127.0.0.1:", "READY=1\n"]);
    fleet.client("agents").with_code(0);
    manager.hears(&[PING, PING, PING]);
    server.signal(Signal::TERM);
    manager.hears(&["STOPPING=1\n"]);
    server.wait().with_code(0);
}

#[test]
fn an_agent_is_ready_and_pings_with_or_without_a_coordinator() {
    let mut fleet = Fleet::new();
    let mut command = fleet.standing_agent("a");
    let manager = Manager::of(&mut command);
    let agent = Process::start(&mut command);
    let waiting = "STATUS=waiting for the coordinator\n";
    manager.hears(&["STATUS=surveying", waiting, "READY=1\n", PING, PING, PING]);
    fleet.serve(PATIENT);
    manager.hears(&["STATUS=idle\n", PING, PING]);
    Process::start(&mut fleet.on_node("a", "pause 7")).wait();
    manager.hears(&["STATUS=paused: held by 7\n", PING, PING]);
    agent.signal(Signal::TERM);
    manager.hears(&["STOPPING=1\n"]);
    agent.wait().with_code(0);
}

#[test]
fn a_worker_is_not_told_of_systemd() {
    let fleet = Fleet::serving(PATIENT);
    let mut command = fleet.standing_agent("a");
    let manager = Manager::of(&mut command);
    let agent = Process::start(&mut command);
    let [partner] = fleet.agents(["b"]);
    fleet.wait_until_idle(&["a"]);
    partner.signal(Signal::STOP);
    let _submit = Process::start(&mut fleet.client_command(SUBMIT));
    manager.hears(&["STATUS=busy\n", PING]);
    let variables = eventually("a worker's variables", || {
        let worker = agent.children().pop()?;
        let read = |file| fs::read(format!("/proc/{worker}/{file}")).ok();
        read("comm").filter(|name| name == b"fleetmark-work\n")?;
        Some(String::from_utf8_lossy(&read("environ")?).into_owned())
    });
    assert!(variables.contains("FLEETMARK_ACCESS="));
    assert!(!variables.contains("NOTIFY_SOCKET=") && !variables.contains("WATCHDOG_USEC="));
}

#[test]
fn lines_for_the_journal_have_a_priority_and_no_time() {
    let fleet = Fleet::new();
    fs::create_dir(fleet.state()).unwrap();
    fs::write(fleet.access(Role::Agent), "damaged").unwrap();
    let path = fleet.scratch().join("journal");
    let journal = File::create(&path).unwrap();
    let stream = journal.metadata().unwrap();
    let mut command = fleet.standing_agent("a");
    command.env(
        "JOURNAL_STREAM",
        format!("{}:{}", stream.dev(), stream.ino()),
    );
    assert_eq!(command.stderr(journal).status().unwrap().code(), Some(4));
    let log = fs::read_to_string(path).unwrap();
    assert!(log.starts_with("<6>took this node's inventory"), "{log}");
    assert!(log.contains("\n<3>error: "), "{log}");
    assert!(log.lines().all(|line| line.starts_with('<')), "{log}");

    let elsewhere = Process::start(&mut command).wait().stderr;
    assert!(
        elsewhere.contains("Z  INFO ") && !elsewhere.contains("<6>"),
        "{elsewhere}"
    );
}

/// The loader logs each library that a process looks for, whether or not it is installed.
#[test]
fn only_an_agents_children_load_nvidias_libraries_and_an_idle_agent_has_none() {
    let fleet = Fleet::serving(PATIENT);
    let logs = TempDir::new().unwrap();
    let mut command = fleet.standing_agent("a");
    command.env("LD_DEBUG", "libs");
    let agent = Process::start(command.env("LD_DEBUG_OUTPUT", logs.path().join("of")));
    let _partner = fleet.agents(["b"]);
    fleet.wait_until_idle(&["a"]);
    fleet.client(SUBMIT).with_code(0);
    eventually("its children to go", || {
        agent.children().is_empty().then_some(())
    });

    let seeks_a_gpu = |log| {
        let log = fs::read_to_string(log).unwrap();
        log.contains("libcuda") || log.contains("libnv")
    };
    assert!(!seeks_a_gpu(logs.path().join(format!("of.{}", agent.id()))));
    let mut all = fs::read_dir(&logs).unwrap().flatten();
    assert!(all.any(|log| seeks_a_gpu(log.path())));
}
