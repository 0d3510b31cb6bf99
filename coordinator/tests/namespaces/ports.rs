//! RDMA ports that change under a standing agent, and TCP ports that a firewall leaves open.

use fleetmark_proto::Role;

use crate::{
    cluster::Cluster,
    complete,
    support::{Fleet, Process, Sysfs, cells, coordinator},
    unreachable,
};

#[test]
#[ignore = "needs root"]
fn each_run_judges_the_ports_as_they_are_and_errors_by_their_rise() {
    const STATE: &str = "mlx5_0/ports/1/state";
    const ERRORS: &str = "mlx5_1/ports/1/counters/symbol_error";
    let (fleet, nodes) = (Fleet::serving(""), ["n1", "n2", "n3"]);
    let sysfs = nodes.map(|_| Sysfs::new());
    let n2 = &sysfs[1];
    n2.set(STATE, "2: INIT");
    n2.set(ERRORS, "5000");
    let start =
        |node: usize| Process::start(&mut sysfs[node].around(&fleet.agent_command(nodes[node])));
    let _agents = [0, 1, 2].map(start);
    fleet.wait_until_idle(&nodes);
    let submit = "submit --bench cpu.frequency --format json";

    n2.set(STATE, "4: ACTIVE");
    fleet.client(submit).with_code(0);

    n2.set(STATE, "1: DOWN");
    let findings = &fleet.client(submit).with_code(1).json()["findings"];
    assert_eq!(findings[0]["subjects"][0], "n2/mlx5_0:1", "{findings:#}");
    let script = fleet.client("export --format scontrol").stdout;
    assert!(
        script.contains("\nscontrol update NodeName=n2 State=DRAIN"),
        "{script}"
    );

    // The errors rise while the run waits behind another.
    n2.set(STATE, "4: ACTIVE");
    let endless = "--bench tcp.latency --param iterations=10000000 --param time_limit_ms=600000";
    for flags in [endless, "--bench cpu.frequency"] {
        fleet
            .client(&format!("submit --detach {flags}"))
            .with_code(0);
    }
    n2.set(ERRORS, "5700");
    fleet.client("cancel 3");
    let findings = &fleet.client("watch 4 --format json").with_code(1).json()["findings"];
    let summary = findings[0]["summary"].as_str().unwrap();
    assert!(
        summary.contains("mlx5_1:1 of n2 counted 700 errors"),
        "{findings:#}"
    );
    fleet.client(submit).with_code(0);
}

#[test]
#[ignore = "needs root"]
fn a_range_of_ports_gets_workers_through_a_firewall() {
    let cluster = Cluster::<3>::serving("");
    for node in &cluster.nodes {
        (node.net).drop_arriving("tcp flags & (syn | ack) == syn tcp dport != 7501-7502");
    }
    let _agents = cluster.nodes.each_ref().map(|node| {
        cluster.agent(
            node,
            if node.number < 3 {
                "--ports 7501-7502"
            } else {
                ""
            },
        )
    });
    let (blocked, measured) = unreachable(&cluster.submit("--bench tcp.latency"));
    assert!(
        measured == 2 && blocked.iter().all(|cell| cell.touches("n3")),
        "{blocked:#?}"
    );
}

#[test]
#[ignore = "needs root"]
fn a_run_listens_inside_its_range_and_names_a_range_that_is_too_small() {
    let cluster = Cluster::<1>::wired();
    let run = |ports: &str| {
        let mut run = coordinator(&format!(
            "run --agents 2 --bench tcp.latency --format json --ports {ports}"
        ));
        run.arg("--state").arg(cluster.fleet.state());
        Process::start(&mut cluster.head.enclose(&run)).wait()
    };
    complete(run("7501-7503"));
    let access = std::fs::read_to_string(cluster.fleet.access(Role::Agent)).unwrap();
    assert!(access.contains(":7503"));
    for cell in cells(&run("7501-7502").with_code(3).json(), "tcp") {
        assert!(
            cell.reason().contains("--ports 7501-7502 is in use: widen"),
            "{cell:?}"
        );
    }
}
