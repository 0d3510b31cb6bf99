//! One network namespace, which stands for a host or a switch.

use std::{
    process::{self, Command},
    sync::atomic::{AtomicU32, Ordering},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::eventually;

/// Deleted when dropped, with its interfaces and rules. It has no way out but what a test adds.
pub struct Namespace {
    name: String,
}

impl Namespace {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let name = format!("fleetmark-test-{}-{number}", process::id());
        succeed(Command::new("ip").args(["netns", "add", &name]));
        let namespace = Self { name };
        namespace.run("ip link set lo up");
        namespace
    }

    /// The same command, to be run in here. `ip` becomes the program, so signals reach it.
    pub fn enclose(&self, inner: &Command) -> Command {
        let mut command = self.exec();
        command.arg(inner.get_program()).args(inner.get_args());
        for (name, value) in inner.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }

    /// A command in here that keeps the machine's `/sys`, where slurmd must find cgroups.
    pub fn with_cgroups(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/run/netns/{}", self.name));
        command
    }

    /// Runs a space-separated command in here, and requires that it succeeds.
    #[track_caller]
    pub fn run(&self, words: &str) {
        succeed(self.exec().args(words.split_whitespace()));
    }

    /// Joins `interface` in here to `far_interface` in `far`, and brings both up.
    pub fn cable(&self, interface: &str, far: &Self, far_interface: &str) {
        let name = &far.name;
        self.run(&format!(
            "ip link add {interface} type veth peer name {far_interface} netns {name}"
        ));
        self.run(&format!("ip link set {interface} up"));
        far.run(&format!("ip link set {far_interface} up"));
    }

    /// Adds an address with its prefix length, usable at once.
    pub fn assign(&self, interface: &str, address: &str) {
        let at_once = if address.contains(':') { "nodad" } else { "" };
        self.run(&format!("ip addr add {address} dev {interface} {at_once}"));
    }

    /// Adds an interface on which whatever is sent vanishes.
    pub fn dead_end(&self, interface: &str, address: &str) {
        self.cable(interface, self, &format!("{interface}-end"));
        self.assign(interface, address);
    }

    /// Silently drops the arriving packets that match an nftables expression.
    pub fn drop_arriving(&self, matching: &str) {
        self.run(&format!(
            "nft add table inet faults ; \
             add chain inet faults in {{ type filter hook input priority 0 ; }} ; \
             add rule inet faults in {matching} drop"
        ));
    }

    /// Undoes every [`drop_arriving`](Self::drop_arriving).
    pub fn heal(&self) {
        self.run("nft delete table inet faults");
    }

    /// The ids of the processes that were started in here.
    pub fn processes(&self) -> Vec<u32> {
        let listed = Command::new("ip")
            .args(["netns", "pids", &self.name])
            .output()
            .unwrap();
        let ids = String::from_utf8(listed.stdout).unwrap();
        ids.lines().map(|id| id.parse().unwrap()).collect()
    }

    /// As when a host loses power.
    pub fn kill_processes(&self) {
        eventually("a namespace to empty", || {
            let ids = self.processes();
            for id in &ids {
                // It may have died of another's death.
                let _ = kill_process(Pid::from_raw(id.cast_signed())?, Signal::KILL);
            }
            ids.is_empty().then_some(())
        });
    }

    fn exec(&self) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.name]);
        command
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = Command::new("ip")
            .args(["netns", "delete", &self.name])
            .status();
    }
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().expect("these tests need iproute2");
    assert!(
        output.status.success(),
        "{command:?} failed (these tests need root, iproute2 and nftables): {}",
        String::from_utf8_lossy(&output.stderr)
    );
}
