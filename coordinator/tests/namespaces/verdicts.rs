//! The verdict on faults that `tc` and `nft` plant, with no simulator.

use crate::{
    cluster::Cluster,
    support::{Exit, Process, eventually},
};

const BANDWIDTH: &str = "--bench tcp.bandwidth --param size=1048576 --param time_limit_ms=400";

fn limit(port: &str, megabits: u32) -> String {
    format!("tc qdisc replace dev {port} root tbf rate {megabits}mbit burst 64kb latency 100ms")
}

/// Every port runs at 200 Mbit/s, so that the links and not the host's cores set the speed.
fn shaped() -> Cluster<6> {
    let cluster = Cluster::serving("");
    for node in &cluster.nodes {
        node.net.run(&limit("eth0", 200));
        cluster.switch.run(&limit(&node.name, 200));
    }
    cluster
}

/// `expected` are such as "link n1 n3". Gives the summaries.
#[track_caller]
pub fn assert_findings(exit: Exit, expected: &[&str]) -> Vec<String> {
    let findings = &exit.with_code(i32::from(!expected.is_empty())).json()["findings"];
    let each = || findings.as_array().unwrap().iter();
    let label = |finding: &serde_json::Value| {
        let subjects = finding["subjects"].as_array().unwrap().iter();
        let words = [&finding["kind"]].into_iter().chain(subjects);
        Vec::from_iter(words.map(|it| it.as_str().unwrap())).join(" ")
    };
    let mut labels = Vec::from_iter(each().map(label));
    labels.sort();
    assert_eq!(labels, expected, "{findings:#}");
    assert!(each().all(|it| it["confirmed"] == true), "{findings:#}");
    each().map(|it| it["summary"].to_string()).collect()
}

#[test]
#[ignore = "needs root"]
fn equal_links_give_no_finding_and_half_of_them_narrowed_give_those_nodes() {
    let cluster = shaped();
    let _agents = cluster.agents("");
    assert_findings(cluster.submit(BANDWIDTH), &[]);
    for name in ["n2", "n3", "n6"] {
        cluster.node(name).net.run(&limit("eth0", 25));
        cluster.switch.run(&limit(name, 25));
    }
    assert_findings(
        cluster.submit(BANDWIDTH),
        &["node n2", "node n3", "node n6"],
    );
}

#[test]
#[ignore = "needs root"]
fn a_slow_sender_and_a_slow_receiver_are_named_with_their_directions() {
    let cluster = shaped();
    cluster.node("n2").net.run(&limit("eth0", 10));
    cluster.switch.run(&limit("n5", 25));
    let _agents = cluster.agents("");
    let summaries = assert_findings(cluster.submit(BANDWIDTH), &["node n2", "node n5"]);
    assert!(summaries[0].contains("when it sends"), "{summaries:?}");
    assert!(summaries[1].contains("when it receives"), "{summaries:?}");
}

#[test]
#[ignore = "needs root"]
fn a_link_that_loses_packets_is_named() {
    let cluster = shaped();
    let (n1, n4) = (cluster.node("n1"), cluster.node("n4"));
    for (from, to) in [(n1, n4), (n4, n1)] {
        // Small packets pass, so that the two can connect.
        let matching = "meta length gt 500 numgen inc mod 3 == 0";
        (to.net).drop_arriving(&format!("ip saddr {} {matching}", from.address));
    }
    let _agents = cluster.agents("");
    assert_findings(
        cluster.submit(&format!("{BANDWIDTH} --timeout 10s")),
        &["link n1 n4"],
    );
}

#[test]
#[ignore = "needs root"]
fn two_halves_that_cannot_reach_each_other_are_one_finding_and_drain_nothing() {
    let cluster = Cluster::<4>::serving("");
    for node in &cluster.nodes[..2] {
        node.net.drop_arriving("ip saddr 10.77.0.3-10.77.0.4");
    }
    let _agents = cluster.agents("");
    assert_findings(
        cluster.submit("--bench tcp.latency"),
        &["fabric n[1-2] n[3-4]"],
    );
    assert_drains_nothing(&cluster);
}

#[test]
#[ignore = "needs root"]
fn a_coordinator_that_loses_its_network_blames_no_node_and_drains_nothing() {
    let cluster = Cluster::<4>::serving("--lost-after 8s");
    let agents = cluster.agents("");
    let slow = "--bench tcp.latency --param iterations=10000000 --param time_limit_ms=1000";
    let submit = format!("submit --wait-for 4 --format json {slow}");
    let submit = Process::start(&mut cluster.client_command(&submit));
    eventually("a worker", || agents[0].workers().pop());
    cluster.switch.run("ip link set head nomaster");
    let summaries = assert_findings(submit.wait(), &["fabric n[1-4]"]);
    assert!(
        summaries[0].contains("coordinator's network"),
        "{summaries:?}"
    );
    assert_drains_nothing(&cluster);
}

#[track_caller]
fn assert_drains_nothing<const N: usize>(cluster: &Cluster<N>) {
    let script = Process::start(&mut cluster.client_command("export --format scontrol")).wait();
    assert!(script.stdout.contains("# No node to drain."), "{script:#?}");
}
