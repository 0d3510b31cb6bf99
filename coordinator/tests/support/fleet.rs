//! A coordinator with its state folder, and the commands that reach it.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use fleetmark_proto::{
    Access, Role,
    v1::{CellResult, ResultsRequest, runs_client::RunsClient},
};
use tempfile::TempDir;

use super::{Exit, Process, eventually};

/// The `coordinator` program with these space-separated arguments, and no GPU in sight.
pub fn coordinator(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_coordinator"));
    command
        .args(args.split_whitespace())
        .env("CUDA_VISIBLE_DEVICES", "")
        .env_remove("FLEETMARK_ACCESS")
        .env_remove("RUST_LOG");
    command
}

/// The same for the `agent` program, which `cargo test --workspace` builds beside it.
pub fn agent(args: &str) -> Command {
    let program = Path::new(env!("CARGO_BIN_EXE_coordinator")).with_file_name("agent");
    assert!(program.exists(), "run `cargo build --workspace` first");
    let mut command = Command::new(program);
    command
        .args(args.split_whitespace())
        .env("CUDA_VISIBLE_DEVICES", "")
        .env_remove("RUST_LOG");
    command
}

pub struct Fleet {
    server: Option<Process>,
    folder: TempDir,
}

impl Fleet {
    /// A state folder with no server yet.
    pub fn new() -> Self {
        Self {
            server: None,
            folder: TempDir::new().unwrap(),
        }
    }

    /// A server on loopback, with `flags` added.
    pub fn serving(flags: &str) -> Self {
        let mut fleet = Self::new();
        fleet.serve(flags);
        fleet
    }

    pub fn serve(&mut self, flags: &str) {
        self.serve_by(coordinator(&format!("serve --listen 127.0.0.1:0 {flags}")));
    }

    /// Starts a `serve` command on this state folder, and waits until it has written access files.
    pub fn serve_by(&mut self, mut command: Command) {
        self.kill_server();
        let files = [Role::User, Role::Agent].map(|role| self.access(role));
        let read = || {
            files
                .each_ref()
                .map(|file| fs::metadata(file).ok().map(|m| m.ino()))
        };
        let before = read();
        self.server = Some(Process::start(command.arg("--state").arg(self.state())));
        let replaced = || read().iter().zip(&before).all(|(now, old)| now != old);
        eventually("the access files", || replaced().then_some(()));
    }

    pub fn server(&self) -> &Process {
        self.server.as_ref().unwrap()
    }

    pub fn kill_server(&mut self) {
        self.server = None;
    }

    /// A folder for the test's own files.
    pub fn scratch(&self) -> &Path {
        self.folder.path()
    }

    pub fn state(&self) -> PathBuf {
        self.scratch().join("state")
    }

    pub fn access(&self, role: Role) -> PathBuf {
        role.access_file(&self.state())
    }

    /// The command for an agent that measures over loopback.
    pub fn agent_command(&self, name: &str) -> Command {
        let mut command = coordinator(&format!("internal-agent --interface lo --name {name}"));
        command.env("FLEETMARK_ACCESS", self.access(Role::Agent));
        command
    }

    /// The `agent` program with the pause folder of the node `name`.
    pub fn on_node(&self, name: &str, args: &str) -> Command {
        let mut command = agent(args);
        command.arg("--pause-dir").arg(self.scratch().join(name));
        command
    }

    /// The command for an agent as a service would start it.
    pub fn standing_agent(&self, name: &str) -> Command {
        let mut command = self.on_node(name, &format!("--interface lo --name {name}"));
        command.env("FLEETMARK_ACCESS", self.access(Role::Agent));
        command
    }

    /// Starts agents, and waits until all have joined.
    pub fn agents<const N: usize>(&self, names: [&str; N]) -> [Process; N] {
        let agents = names.map(|name| Process::start(&mut self.agent_command(name)));
        self.wait_until_idle(&names);
        agents
    }

    pub fn wait_until_idle(&self, names: &[&str]) {
        self.wait_until("idle", names);
    }

    pub fn wait_until(&self, state: &str, names: &[&str]) {
        eventually(&format!("agents to be {state}"), || {
            let list = self.client("agents --format json").json();
            let agents = list["agents"].as_array()?;
            let is_so = |name| {
                agents
                    .iter()
                    .any(|a| a["name"] == name && a["state"] == state)
            };
            names.iter().copied().all(is_so).then_some(())
        });
    }

    /// The command for a client with the user's access.
    pub fn client_command(&self, args: &str) -> Command {
        let mut command = coordinator(args);
        command.env("FLEETMARK_ACCESS", self.access(Role::User));
        command.env("XDG_STATE_HOME", self.scratch());
        command
    }

    /// Runs a client to its end.
    #[track_caller]
    pub fn client(&self, args: &str) -> Exit {
        Process::start(&mut self.client_command(args)).wait()
    }

    /// The cells of a small run, by spec and without retests.
    pub fn planned_results(&self, run: u32) -> Vec<CellResult> {
        let access = Access::find(Role::User, Some(&self.access(Role::User))).unwrap();
        let page = tokio::runtime::Runtime::new().unwrap().block_on(async {
            let mut client = RunsClient::new(access.connect().await.unwrap());
            client.list_results(ResultsRequest { run, after: 0 }).await
        });
        let mut results = page.unwrap().into_inner().results;
        results.retain(|cell| cell.retest == 0);
        results.sort_by_key(|cell| cell.spec);
        results
    }

    /// Runs a plan on six simulated nodes of four GPUs, with these faults.
    #[track_caller]
    pub fn simulate(&self, faults: &[&str], plan: &str) -> Exit {
        self.simulate_on("nodes = 6", faults, plan)
    }

    /// `fleet` has the other keys of a fleet file.
    #[track_caller]
    pub fn simulate_on(&self, fleet: &str, faults: &[&str], plan: &str) -> Exit {
        let file = self.scratch().join("fleet.toml");
        let faults = Vec::from_iter(faults.iter().map(|it| format!("{{ {it} }}"))).join(", ");
        fs::write(&file, format!("{fleet}\nfault = [{faults}]")).unwrap();
        self.with_state(&format!("run --simulate {} {plan}", file.display()))
    }

    /// Runs a command that takes `--state` to its end.
    #[track_caller]
    pub fn with_state(&self, args: &str) -> Exit {
        Process::start(coordinator(args).arg("--state").arg(self.state())).wait()
    }
}
