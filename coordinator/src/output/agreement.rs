//! The verdict, the terminal, the report, the SVG and `compare` tell one story of a run.

use std::collections::BTreeSet;

use fleetmark_output::{RunData, Screen, heatmap::Shade, summary};
use fleetmark_proto::v1::{Better, Plan, Run};
use fleetmark_results::{Batch, Site, words};
use proptest::prelude::*;

use super::{RunFormat, report::tests::Page};
use crate::{
    analysis::{
        compare::{self, Pairing, Side},
        diagnosis::tests::rig::{Rig, atomics},
    },
    testing::seeded,
};

type Squares = BTreeSet<(usize, usize)>;

#[derive(Clone, Debug)]
struct Fleet {
    nodes: usize,
    per_switch: usize,
    has_topology: bool,
    /// So many of the first nodes are 1.6 times slower.
    slow: usize,
    specs: usize,
    seed: u32,
}

impl Fleet {
    fn name(&self, node: usize) -> String {
        format!(
            "sim{node:0width$}",
            width = (self.nodes - 1).to_string().len()
        )
    }

    fn run(&self) -> RunData<'static> {
        let Self {
            nodes,
            per_switch,
            has_topology,
            seed,
            ..
        } = self;
        let fabric = if per_switch < nodes {
            "two-tier"
        } else {
            "flat"
        };
        let mut text = format!(
            "nodes = {nodes}\ngpus = 1\nfabric = '{fabric}'\nnodes_per_switch = {per_switch}\n\
             topology = {has_topology}\nseed = {seed}\n"
        );
        for node in 0..self.slow {
            text += &format!(
                "[[fault]]\nkind = 'slow'\nnode = '{}'\nfactor = 1.6\n",
                self.name(node)
            );
        }
        let mut plan = atomics();
        let ops = ["fetch_add", "swap", "compare_swap"].map(String::from);
        let op = plan.benchmarks[0]
            .params
            .iter_mut()
            .find(|it| it.name == "op");
        op.unwrap().values = ops[..self.specs].into();
        simulate(&text, plan)
    }

    fn pairs(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let nodes = self.nodes;
        let all = (0..nodes).flat_map(move |from| (0..nodes).map(move |to| (from, to)));
        all.filter(|(from, to)| from != to)
    }
}

fn simulate(fleet: &str, plan: Plan) -> RunData<'static> {
    let rig = Rig::run(fleet, plan);
    let site = Site::new(&rig.layout);
    let rows = rig
        .batches
        .into_iter()
        .flat_map(Batch::into_cells)
        .map(|cell| site.result(cell));
    let mut data = RunData::new(Run::default(), (*rig.layout).clone(), Vec::from_iter(rows));
    data.verdict = rig.verdict;
    data
}

fn written(write: impl FnOnce(&mut Vec<u8>) -> anyhow::Result<()>) -> String {
    let mut out = Vec::new();
    write(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn text(data: &RunData) -> String {
    let screen = Screen {
        width: 400,
        ..Screen::PLAIN
    };
    written(|out| summary::write(out, screen, data))
}

fn marked_in_text(text: &str) -> Squares {
    let rows = text
        .lines()
        .filter(|line| line.starts_with("  sim"))
        .enumerate();
    let marked = |(from, row): (usize, &str)| {
        let squares = row.split_whitespace().skip(1).enumerate();
        Vec::from_iter(
            squares
                .filter(|it| it.1.ends_with('*'))
                .map(|(to, _)| (from, to)),
        )
    };
    rows.flat_map(marked).collect()
}

fn marked_in_svg(svg: &str, fleet: &Fleet) -> Squares {
    let is_marked = |&(from, to): &(usize, usize)| {
        let (from, to) = (fleet.name(from), fleet.name(to));
        Shade::scale().filter(|shade| shade.is_slow()).any(|shade| {
            let fill = hex::encode(shade.rgb().unwrap());
            svg.contains(&format!("#{fill}\"><title>{from}:0 to {to}:0: "))
        })
    };
    fleet.pairs().filter(is_marked).collect()
}

fn marked_in_report(page: &Page, fleet: &Fleet) -> Squares {
    let is_marked = |&(from, to): &(usize, usize)| {
        let value = page.square(from, to).unwrap() as f32;
        Shade::of(page.expected(from, to).factor(Better::Lower, value)).is_slow()
    };
    fleet.pairs().filter(is_marked).collect()
}

fn sentence(text: &str) -> &str {
    let rest = text.split_once("Typical: ").unwrap().1;
    rest.split(['*', '<', '\n']).next().unwrap().trim()
}

/// Gives the number of cells that all of them mark.
fn check_agreement(fleet: &Fleet) -> usize {
    let data = fleet.run();
    let slow: Squares = fleet
        .pairs()
        .filter(|&(from, to)| from.min(to) < fleet.slow)
        .collect();
    let blamed = Vec::from_iter(data.findings().iter().flat_map(|it| it.nodes.clone()));
    assert_eq!(
        BTreeSet::from_iter(blamed),
        (0..fleet.slow).map(|it| fleet.name(it)).collect()
    );

    let text = text(&data);
    assert_eq!(marked_in_text(&text), slow, "{text}");
    let svg = written(|out| RunFormat::Svg.write(out, &data));
    assert_eq!(marked_in_svg(&svg, fleet), slow);
    assert_eq!(sentence(&svg), sentence(&text));

    let shown = data
        .specs
        .iter()
        .position(|it| it.params.contains("op=fetch_add"));
    assert_eq!(shown, Some(0));
    let is_in_text = |typical: f32| sentence(&text).contains(&words::figure(typical, 3));
    let page = Page::new(&written(|out| RunFormat::Html.write(out, &data)));
    for (from, to) in fleet.pairs() {
        let typical = page.expected(from, to).typical;
        assert!(is_in_text(typical), "{typical}: {text}");
    }
    assert_eq!(marked_in_report(&page, fleet), slow);

    let mut pairing = Pairing::default();
    for side in [Side::Before, Side::After] {
        (pairing.read(side, Default::default(), &data.layout, data.rows())).unwrap();
    }
    let compared = compare::compare(pairing, 5.0);
    assert!(
        is_in_text(compared.benchmarks[0].fleet[0].a.unwrap()),
        "{text}"
    );

    // Over several specs, the verdict's figure is their mean.
    for finding in data.findings().iter().filter(|_| fleet.specs == 1) {
        let rest = finding.summary.split_once(", where ").unwrap().1;
        let figure = rest.split(' ').next().unwrap();
        assert!(is_in_text(figure.parse().unwrap()), "{text}");
    }
    slow.len()
}

#[test]
fn a_healthy_fleet_with_uneven_switches_has_no_slow_cell() {
    for has_topology in [true, false] {
        let fleet = Fleet {
            nodes: 14,
            per_switch: 11,
            has_topology,
            slow: 0,
            specs: 3,
            seed: 0,
        };
        assert_eq!(check_agreement(&fleet), 0);
    }
}

#[test]
fn three_slow_nodes_in_seven_have_all_their_cells_marked() {
    for has_topology in [true, false] {
        let fleet = Fleet {
            nodes: 7,
            per_switch: 7,
            has_topology,
            slow: 3,
            specs: 3,
            seed: 0,
        };
        assert_eq!(check_agreement(&fleet), 30);
    }
}

/// The cells that all pictures mark, among 20 nodes with 8% of noise.
fn marked_in_noise(faults: &str) -> Squares {
    let fleet = Fleet {
        nodes: 20,
        per_switch: 20,
        has_topology: true,
        slow: 0,
        specs: 1,
        seed: 0,
    };
    let description = "nodes = 20\ngpus = 1\nfabric = 'flat'\nnoise = 0.08\n";
    let data = simulate(&format!("{description}{faults}"), atomics());
    let (text, svg) = (text(&data), written(|out| RunFormat::Svg.write(out, &data)));
    let page = Page::new(&written(|out| RunFormat::Html.write(out, &data)));
    assert!(text.contains("Noise here reaches 1.") && svg.contains("Noise here reaches 1."));
    let marked = marked_in_text(&text);
    assert_eq!(marked_in_svg(&svg, &fleet), marked);
    // The report rounds its values, which may take one across a step of the scale.
    let in_report = marked_in_report(&page, &fleet);
    assert!(in_report.symmetric_difference(&marked).count() <= marked.len() / 20);
    marked
}

#[test]
fn noise_marks_no_cell_and_hides_neither_a_slow_link_nor_a_node_that_is_slightly_slow() {
    assert_eq!(marked_in_noise(""), Squares::new());
    let link = "[[fault]]\nkind = 'slow'\nlink = ['sim03', 'sim09']\nfactor = 2";
    assert_eq!(marked_in_noise(link), [(3, 9), (9, 3)].into());
    let node = marked_in_noise("[[fault]]\nkind = 'slow'\nnode = 'sim00'\nfactor = 1.3");
    assert!(node.iter().all(|&(from, to)| from.min(to) == 0), "{node:?}");
    assert!(node.len() >= 30, "{node:?}");
}

#[test]
fn nvlink_and_the_network_have_no_figure_in_common() {
    let text = text(&simulate("nodes = 2\ngpus = 8\nnoise = 0", atomics()));
    assert_eq!(
        sentence(&text),
        "9.00 us between nodes and 1.80 us inside one."
    );
    let row = |reach: &str| {
        let line = text.lines().find(|line| line.trim().starts_with(reach));
        Vec::from_iter(line.unwrap().split_whitespace().skip(1).take(4)).join(" ")
    };
    assert_eq!(row("network"), "16/16 9.000 9.000 9.000");
    assert_eq!(row("in-node"), "112/112 1.800 1.800 1.800");
}

#[test]
fn nodes_that_fell_back_to_the_proxy_are_marked_against_the_others() {
    let mut fleet = String::from("nodes = 8\ngpus = 1\nnoise = 0\n");
    for node in 0..3 {
        fleet += &format!("[[fault]]\nkind = 'fallback'\nnode = 'sim{node}'\n");
    }
    let data = simulate(&fleet, atomics());
    assert_eq!(data.findings().len(), 3);
    assert_eq!(marked_in_text(&text(&data)).len(), 8 * 7 - 5 * 4);
    assert_eq!(sentence(&text(&data)), "9.00 us.");
}

#[test]
fn a_tier_that_is_far_slower_than_the_others_gets_a_note() {
    let fleet = "nodes = 6\ngpus = 1\nfabric = 'two-tier'\nnodes_per_switch = 5\n";
    let has_note = |fleet: &str| text(&simulate(fleet, atomics())).contains("across switches are");
    assert!(!has_note(fleet));
    assert!(has_note(&format!(
        "{fleet}[[fault]]\nkind = 'slow'\nnode = 'sim5'\nfactor = 4"
    )));
}

#[test]
fn compare_takes_both_typical_values_from_one_tier() {
    let mut pairing = Pairing::default();
    for (side, nodes) in [(Side::Before, 10), (Side::After, 5)] {
        let fleet = format!("nodes = {nodes}\ngpus = 1\nnodes_per_switch = 4\nnoise = 0");
        let data = simulate(&fleet, atomics());
        (pairing.read(side, Default::default(), &data.layout, data.rows())).unwrap();
    }
    let row = &compare::compare(pairing, 5.0).benchmarks[0].fleet[0];
    assert_eq!(
        [row.a, row.b].map(|it| words::figure(it.unwrap(), 3)),
        ["9.00"; 2]
    );
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn every_output_marks_the_cells_of_the_nodes_that_the_verdict_names(
        (nodes, per_switch) in (8..20usize, 6..24usize),
        has_topology: bool,
        (slow, specs, seed) in (0..3usize, 1..=3usize, any::<u32>()),
    ) {
        check_agreement(&Fleet { nodes, per_switch, has_topology, slow, specs, seed });
    }
}
