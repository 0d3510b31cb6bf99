//! A head node and compute nodes on one switch, each in a namespace of its own.

use std::process::Command;

use fleetmark_proto::Role;

use crate::{
    namespace::Namespace,
    support::{Exit, Fleet, Process, coordinator},
};

pub const HEAD: &str = "10.77.0.254";

/// A coordinator that is serving, and nodes `n1`, `n2`… whose agents a test starts.
pub struct Cluster<const N: usize> {
    // First, so that the server ends before its namespace does.
    pub fleet: Fleet,
    pub nodes: [Node; N],
    pub head: Namespace,
    /// Its ports are named after the nodes.
    pub switch: Namespace,
}

pub struct Node {
    pub name: String,
    /// Counts from 1.
    pub number: usize,
    /// Its address on `eth0`.
    pub address: String,
    pub net: Namespace,
}

impl<const N: usize> Cluster<N> {
    /// `flags` are added to `coordinator serve`.
    pub fn serving(flags: &str) -> Self {
        let mut cluster = Self::wired();
        cluster.serve(flags);
        cluster
    }

    /// The network alone.
    pub fn wired() -> Self {
        let switch = Namespace::new();
        switch.run("ip link add switch up type bridge");
        let host = |port: &str, address: &str| {
            let host = Namespace::new();
            host.cable("eth0", &switch, port);
            host.assign("eth0", &format!("{address}/24"));
            switch.run(&format!("ip link set {port} master switch"));
            host
        };
        let head = host("head", HEAD);
        let nodes = std::array::from_fn(|index| {
            let number = index + 1;
            let (name, address) = (format!("n{number}"), format!("10.77.0.{number}"));
            Node {
                net: host(&name, &address),
                name,
                number,
                address,
            }
        });
        Self {
            fleet: Fleet::new(),
            nodes,
            head,
            switch,
        }
    }

    /// Starts the coordinator, first killing any that is running.
    pub fn serve(&mut self, flags: &str) {
        let serve = coordinator(&format!("serve --listen {HEAD}:7470 {flags}"));
        self.fleet.serve_by(self.head.enclose(&serve));
    }

    pub fn node(&self, name: &str) -> &Node {
        self.nodes.iter().find(|node| node.name == name).unwrap()
    }

    pub fn agent(&self, node: &Node, flags: &str) -> Process {
        let mut agent = coordinator(&format!("internal-agent --name {} {flags}", node.name));
        agent.env("FLEETMARK_ACCESS", self.fleet.access(Role::Agent));
        Process::start(&mut node.net.enclose(&agent))
    }

    /// Starts an agent on every node. They may not have joined yet.
    pub fn agents(&self, flags: &str) -> [Process; N] {
        self.nodes.each_ref().map(|node| self.agent(node, flags))
    }

    /// The command for a client on the head node.
    pub fn client_command(&self, args: &str) -> Command {
        self.head.enclose(&self.fleet.client_command(args))
    }

    /// Waits for every node's agent, and runs a plan to its end, for JSON.
    #[track_caller]
    pub fn submit(&self, flags: &str) -> Exit {
        let submit = format!("submit --wait-for {N} --format json {flags}");
        Process::start(&mut self.client_command(&submit)).wait()
    }
}
