use super::*;

fn paths(text: &str) -> Vec<String> {
    let paths = parse(text).unwrap().paths.into_iter();
    paths.map(|(node, path)| format!("{path}.{node}")).collect()
}

fn leaves(text: &str) -> Vec<String> {
    let leaves = parse(text).unwrap().leaves.into_iter();
    let line = |(node, leaves): (String, Leaves)| format!("{node}: {}", leaves.names.join(" "));
    leaves.map(line).collect()
}

#[test]
fn a_tree_gives_each_node_its_path_however_it_is_written() {
    for text in [
        "SwitchName=s0 Nodes=n[1-2]\nSwitchName=s1 Nodes=n3\nSwitchName=top Switches=s[0-1]",
        "# ours\r\n\r\nswitchname = top  SWITCHES=s0,s1 LinkSpeed=400\r\nSwitchName=s0 \\\r\n Nodes=\"n1,n2\" # left\r\n\
         Nodes=n3\tSwitchName=s1\r\nSwitchName=other Switches=s[0-1]\r\n",
        "SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-3] Switches=s[0-1]\n\
         SwitchName=s0 Level=0 LinkSpeed=1 Nodes=n[1-2]\nSwitchName=s1 Level=0 LinkSpeed=1 Nodes=n3",
        "# ours\n---\n- topology: t\n  tree:\n    switches:\n    - switch: top\n      children: s[0-1]\n\
         \x20   - switch: s0\n      nodes: n[1-2] # left\n    - {switch: s1, nodes: n3, children: ''}",
    ] {
        assert_eq!(paths(text), ["top.s0.n1", "top.s0.n2", "top.s1.n3"]);
        assert_eq!(leaves(text), [""; 0]);
    }
}

#[test]
fn blocks_and_rings_count_as_leaves() {
    for text in [
        "BlockName=a Nodes=n1\nBlockName=b Nodes=n2\nBlockName=spare\nBlockSizes=18",
        "BlockName=a BlockIndex=0 Nodes=n1 BlockSize=1\nBlockName=b BlockIndex=1 Nodes=n2 BlockSize=1\n\
         AggregatedBlock=a,b BlockIndex=2 Nodes=n[1-2] BlockSize=2",
        "- topology: t\n  block:\n    block_sizes: [1, 2]\n    blocks: [{block: a, nodes: n1}, {block: b, nodes: n2}]",
        "- topology: t\n  ring:\n    rings: [{ring: a, nodes: n1}, {ring: b, nodes: n2}]",
        "RingName=a Nodes=n1\nRingName=b Nodes=n2",
        "RingName=a Nodes=n1 RingSize=1\nRingName=b Nodes=n2 RingSize=1",
    ] {
        assert_eq!(paths(text), ["a.n1", "b.n2"]);
        assert_eq!(leaves(text), [""; 0]);
    }
}

#[test]
fn of_several_topologies_the_default_counts_or_else_the_first() {
    let file = |defaults: [bool; 3]| {
        let kinds = [
            "ring: {rings: [{ring: 7, nodes: n1}]}",
            "flat: true",
            "block: {blocks: [{block: b, nodes: n1}]}",
        ];
        let entry =
            |(kind, default)| format!("- topology: t\n  cluster_default: {default}\n  {kind}\n");
        String::from_iter(kinds.iter().zip(defaults).map(entry)) + "- {topology: u, torus3d: {}}"
    };
    assert_eq!(paths(&file([false, false, false])), ["7.n1"]);
    assert_eq!(paths(&file([false, false, true])), ["b.n1"]);
    assert_eq!(paths(&file([false, true, true])), [""; 0]);
}

#[test]
fn aliases_cannot_multiply_a_small_file() {
    let mut text = "- topology: t\n  flat: true\n  k0: &k0 [x, x]\n".to_owned();
    for level in 1..40 {
        text += &format!("  k{level}: &k{level} [*k{0}, *k{0}]\n", level - 1);
    }
    let error = parse(&text).unwrap_err().to_string();
    assert!(
        error.contains("budget") || error.contains("limit"),
        "{error}"
    );
}

#[test]
fn a_node_keeps_the_leaf_of_each_rail_in_the_order_of_the_file() {
    let text = "SwitchName=r9 Nodes=n[1-2]\nSwitchName=r10 Nodes=n[1-2]\nSwitchName=lone Nodes=n3";
    assert_eq!(paths(text), ["r9.n1", "r9.n2", "lone.n3"]);
    assert_eq!(leaves(text), ["n1: r9 r10", "n2: r9 r10"]);
}

#[test]
fn a_leaf_keeps_the_dots_in_its_name() {
    let text = "SwitchName=row.a.1 Nodes=n1\nSwitchName=top.0 Switches=row.a.[1-2]";
    assert_eq!(paths(text), ["top_0.row_a_1.n1"]);
    assert_eq!(leaves(text), ["n1: row.a.1"]);
}

#[test]
fn a_wrong_file_is_refused_with_the_cause() {
    for (text, cause) in [
        ("", "no line such as"),
        ("\nSwitchName=s0 Node=n1", "line 2: there is no key"),
        ("[]", "lists no topology"),
        ("- {topology: t, torus3d: {}}", "is not a tree, block"),
        (
            "- topology: t\n  ring: {rings: [{ring: a, node: n1}]}",
            "unknown field `node`",
        ),
        (
            "- topology: t\n  ring: {rings: [{ring: a, nodes: 'n[5-2]'}]}",
            "\"a\": the range",
        ),
        ("Nodes=n1", "needs a SwitchName"),
        ("SwitchName=s0 Nodes=n[5-2]", "line 1"),
        ("SwitchName=s0 Nodes=n1, n2", "is not KEY=VALUE"),
        (
            "SwitchName=s0 Nodes=n1\nSwitchName=s0 Nodes=n2",
            "is defined twice",
        ),
        (
            "SwitchName=a Nodes=n1 Switches=b\nSwitchName=b Switches=a",
            "form a loop",
        ),
        (
            "SwitchName=a Nodes=n[1-65536]\nSwitchName=b Nodes=m",
            "more than 65536 nodes",
        ),
    ] {
        let error = format!("{:#}", parse(text).unwrap_err());
        assert!(error.contains(cause), "{text:?}: {error}");
    }
}
