//! Links between nodes that are healthy, cut or slow.

use crate::{
    assert_carried_by, cluster::Cluster, complete, pairs, support::cells, unreachable,
    verdicts::assert_findings,
};

#[test]
#[ignore = "needs root"]
fn four_nodes_give_a_full_directed_matrix() {
    let cluster = Cluster::<4>::serving("");
    let _agents = cluster.agents("");
    let cells = complete(cluster.submit("--bench tcp"));
    assert_eq!((cells.len(), pairs(&cells).len()), (24, 12));
    assert!(pairs(&cells).iter().all(|(from, to)| from != to));
    assert_carried_by(&cluster, &cells, "eth0", |node| node.address.clone());
}

#[test]
#[ignore = "needs root"]
fn two_nodes_that_cannot_reach_each_other_fail_as_a_pair_until_healed() {
    let cluster = Cluster::<4>::serving("");
    let [n1, _, n3, _] = &cluster.nodes;
    n1.net.drop_arriving(&format!("ip saddr {}", n3.address));
    let _agents = cluster.agents("");

    let exit = cluster.submit("--bench tcp.latency");
    let (missing, measured) = unreachable(&exit);
    assert_eq!(pairs(&missing), [("n1", "n3"), ("n3", "n1")].into());
    assert_eq!(measured, 10);
    assert_findings(exit, &["link n1 n3"]);

    n1.net.heal();
    assert_eq!(complete(cluster.submit("--bench tcp.latency")).len(), 12);
}

#[test]
#[ignore = "needs root"]
fn a_firewall_that_lets_calls_out_but_not_in_is_named_by_its_direction() {
    let cluster = Cluster::<2>::serving("");
    let _agents = cluster.agents("");
    let [n1, n2] = &cluster.nodes;
    for (caller, walled) in [(n1, n2), (n2, n1)] {
        walled.net.drop_arriving("tcp flags & (syn | ack) == syn");
        let (missing, _) = unreachable(&cluster.submit("--bench tcp.latency"));
        assert_eq!(missing.len(), 2);
        let direction = format!("{} cannot reach {}", caller.name, walled.name);
        for cell in missing {
            assert!(cell.reason().contains(&direction), "{cell:?}");
            assert!(cell.reason().contains(&walled.address), "{cell:?}");
        }
        walled.net.heal();
    }
}

#[test]
#[ignore = "needs root"]
fn a_rate_limit_shows_in_its_own_direction_and_no_buffer_hides_it() {
    const LIMIT_GIGABYTES_PER_SECOND: f64 = 0.001;
    let cluster = Cluster::<2>::serving("");
    let limit = "tc qdisc add dev eth0 root tbf rate 8mbit burst 2kb latency 100ms";
    cluster.node("n1").net.run(limit);
    let _agents = cluster.agents("");
    // The largest size would take minutes at this rate, were it sent.
    let exit = cluster.submit("--bench tcp.bandwidth --param size=268435456");
    let cells = cells(&exit.json(), "tcp");
    assert_eq!(cells.len(), 2);
    for cell in cells {
        let limited = cell.value.unwrap() < 1.1 * LIMIT_GIGABYTES_PER_SECOND;
        assert_eq!(limited, cell.pair() == ("n1", "n2"), "{cell:?}");
    }
}
