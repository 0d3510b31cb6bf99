//! The coordinator's parsers and its engine, as `coordinator/fuzz` calls them.

mod engine;

use std::{collections::BTreeSet, path::Path, sync::LazyLock};

use fleetmark_plan::{hostlist, written};
use fleetmark_proto::{
    check_node_name,
    v1::{Benchmark, Plan},
};
use prost::Message;

use crate::{
    cli::{
        diagnose,
        request::{nodes, pairs_file, plan_file},
    },
    scheduling::{layout, topology},
    simulated, testing,
};

/// A parser that must not panic, and inputs to start from.
pub type Target = (fn(&[u8]), Vec<Vec<u8>>);

static CATALOGUE: LazyLock<Vec<Benchmark>> = LazyLock::new(fleetmark_agent::modelled::catalogue);

const PLAN: &str = r#"bench = ["tcp", "nvshmem.atomic"]
nodes = "n[0-2]"
lockstep = true
timeout = "1m 30s"
label = "x"
wait-for = 3
[env]
NVSHMEM_IB_SL = 1
[params]
op = "add,swap"
tcp.latency.size = [64, "1.5KiB"]
"#;

pub fn targets() -> Vec<Target> {
    let plan = read_plan(PLAN).expect("the seed is a plan");
    let listed = Plan {
        pattern: fleetmark_proto::v1::Pattern::Listed.into(),
        pairs: pairs_file::parse("n0 n1\nn1:0 n2:1").expect("the seed lists pairs"),
        ..testing::plan_of("nvshmem")
    };
    vec![
        (hostlist, vec!["r[1-2]n[08-11,3]x,login n1 n01 n2".into()]),
        (plan_file, vec![PLAN.into()]),
        (param, vec!["size=1.5KiB,4MB,1_000".into(), "op=all".into()]),
        (
            wire_plan,
            vec![plan.encode_to_vec(), listed.encode_to_vec()],
        ),
        (
            pairs,
            vec!["Links\nsep=;\nfrom;to\nn0;n1\r\n\"n1:0\",n2:1 # x".into()],
        ),
        (
            fleet_file,
            vec![include_str!("../../../examples/faulty-fleet.toml").into()],
        ),
        (topology_file, vec!["SwitchName=a Nodes=n[1-2] # x\nswitchname=b \\\n Switches=a".into(), "- topology: t\n  tree: {switches: [{switch: a, nodes: 'n[1-2]'}]}".into()]),
        (pair_results, vec!["Title\nfrom;to;value (us);status\na:0;b:1;\"1.200,5\";ok\nb:1;c:0;;timeout\nc:0;a:0;9;".into(), "Read (GB/s)\nD 0 1\n0 N/A 2\n1 3 -".into(), "a,b 1 # x".into()]),
        (hostfile, vec!["n[1-2] slots=4 # x\nm:2".into()]),
        (engine::hear, vec![engine::seed()]),
    ]
}

/// What is expanded, or is a list of names already, comes back from being folded.
fn hostlist(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let names = hostlist::expand(&text).unwrap_or_else(|_| {
        let words = text.split(' ').filter(|word| check_node_name(word).is_ok());
        words.map(str::to_owned).collect()
    });
    if (1..=1000).contains(&names.len()) {
        let again = hostlist::expand(&hostlist::fold(names.iter().map(String::as_str)));
        assert_eq!(
            again.map(BTreeSet::from_iter),
            Ok(BTreeSet::from_iter(names))
        );
    }
}

/// A plan can name files to read, and a fuzzer must not wander through the machine's.
fn may_name_a_file(text: &str) -> bool {
    text.contains(['@', '\\', '/'])
}

fn read_plan(text: &str) -> anyhow::Result<Plan> {
    Ok(plan_file::parse(text, Path::new(""))?.resolve()?.plan)
}

fn lay_out(plan: Plan) {
    if let Ok(layout) = layout::build(plan, testing::fleet(3, 2), CATALOGUE.clone()) {
        assert!(layout.specs.len() <= fleetmark_plan::MAX_SPECS);
    }
}

fn plan_file(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if !may_name_a_file(&text) {
        read_plan(&text).into_iter().for_each(lay_out);
    }
}

fn param(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if !may_name_a_file(&text)
        && let Ok(sweep) = written::sweep(&text)
    {
        lay_out(Plan {
            params: vec![sweep],
            ..Plan::default()
        });
    }
}

fn wire_plan(input: &[u8]) {
    Plan::decode(input).into_iter().for_each(lay_out);
}

fn pairs(input: &[u8]) {
    if let Ok(pairs) = pairs_file::parse(&String::from_utf8_lossy(input)) {
        assert!(
            pairs
                .iter()
                .all(|pair| fleetmark_plan::check_pair(pair).is_ok())
        );
    }
}

fn hostfile(input: &[u8]) {
    let _ = nodes::hostfile(&String::from_utf8_lossy(input));
}

fn topology_file(input: &[u8]) {
    let _ = topology::parse(&String::from_utf8_lossy(input));
}

fn pair_results(input: &[u8]) {
    if let Ok(table) = diagnose::table::parse(&String::from_utf8_lossy(input), &Default::default())
    {
        let _ = diagnose::diagnose(
            table,
            diagnose::Better::Lower,
            &topology::Topology::default(),
        );
    }
}

fn fleet_file(input: &[u8]) {
    if let Ok(fleet) = simulated::Fleet::parse(&String::from_utf8_lossy(input)) {
        fleet.hellos().next();
    }
}

#[test]
fn no_seed_panics() {
    for (target, seeds) in targets() {
        seeds.iter().for_each(|seed| target(seed));
    }
}
