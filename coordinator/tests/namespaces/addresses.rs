//! Nodes with several addresses, not all of which lead anywhere.

use crate::{assert_carried_by, cluster::Cluster, complete, unreachable};

const LATENCY: &str = "--bench tcp.latency";

/// Nodes that also have a container bridge, the same on each, and a fabric that is unplugged.
fn with_dead_ends<const N: usize>() -> Cluster<N> {
    let cluster = Cluster::serving("");
    for node in &cluster.nodes {
        node.net.dead_end("docker0", "172.17.0.1/16");
        let fabric = format!("10.88.0.{}/24", node.number);
        node.net.dead_end("ib0", &fabric);
    }
    cluster
}

#[test]
#[ignore = "needs root"]
fn addresses_that_lead_nowhere_give_way_to_the_one_that_works() {
    for flags in ["", "--interface docker0 --interface ib0 --interface eth0"] {
        let cluster = with_dead_ends::<3>();
        let _agents = cluster.agents(flags);
        let cells = complete(cluster.submit(LATENCY));
        assert_carried_by(&cluster, &cells, "eth0", |node| node.address.clone());
    }
}

#[test]
#[ignore = "needs root"]
fn when_no_address_works_the_failure_lists_each_one_tried() {
    let cluster = with_dead_ends::<2>();
    let _agents = cluster.agents("--interface docker0 --interface ib0");
    // A failure that waited for this time-out would outlast the test's patience.
    let (missing, _) = unreachable(&cluster.submit(&format!("{LATENCY} --timeout 30m")));
    assert_eq!(missing.len(), 2);
    for cell in missing {
        for tried in [
            "172.17.0.1:",
            "(docker0): both nodes",
            "10.88.0.",
            "(ib0): ",
        ] {
            assert!(cell.reason().contains(tried), "{cell:?}");
        }
        assert!(!cell.reason().contains("eth0"), "{cell:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_named_interface_is_used_even_if_it_has_only_ipv6() {
    let cluster = Cluster::<2>::serving("");
    let [n1, n2] = &cluster.nodes;
    n1.net.cable("eth1", &n2.net, "eth1");
    n1.net.assign("eth1", "fd77::1/64");
    n2.net.assign("eth1", "fd77::2/64");
    let _agents = cluster.agents("--interface eth1");
    let cells = complete(cluster.submit(LATENCY));
    assert_carried_by(&cluster, &cells, "eth1", |n| format!("fd77::{}", n.number));
}

#[test]
#[ignore = "needs root"]
fn a_route_by_an_interface_that_was_not_named_is_not_measured_in_its_place() {
    let cluster = with_dead_ends::<2>();
    let [n1, n2] = &cluster.nodes;
    for (from, to) in [(n1, n2), (n2, n1)] {
        let detour = format!("ip route add 10.88.0.{} via {}", to.number, to.address);
        from.net.run(&detour);
    }
    let _agents = cluster.agents("--interface ib0");
    let (missing, _) = unreachable(&cluster.submit(LATENCY));
    assert!(
        missing[0].reason().contains("leaves by eth0"),
        "{missing:?}"
    );
}
