//! Nodes that have fallen off the NVLink that joins their neighbours.

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_results::{
    Site,
    matrix::{Matrix, Reading},
};

use crate::analysis::diagnosis::suspect::{Part, Suspect};

pub fn off_nvlink(site: &Site, matrix: &Matrix) -> Vec<Suspect> {
    let measured =
        || (matrix.readings.iter()).filter(|it| !it.is_inside_node() && it.cost().is_some());
    let direct =
        measured().filter(|it| !matrix.crosses_fabric(it) && !site.same_host(it.from, it.to));
    let joined = BTreeSet::from_iter(direct.flat_map(|it| [it.from.node(), it.to.node()]));
    // By node, and by partner that is on NVLink and under the same switch or block.
    let mut met: BTreeMap<usize, BTreeMap<usize, Reading>> = BTreeMap::new();
    let block = |node: usize| &site.nodes[node].topology;
    for reading in measured().take_while(|_| !joined.is_empty()) {
        let (from, to) = (reading.from.node(), reading.to.node());
        if !joined.contains(&from) && joined.contains(&to) && block(from) == block(to) {
            met.entry(from).or_default().entry(to).or_insert(*reading);
        }
    }
    let has_fallen = |(node, met): &(usize, BTreeMap<usize, Reading>)| {
        let mates = Vec::from_iter((0..site.nodes.len()).filter(|&it| block(it) == block(*node)));
        let on = mates.iter().filter(|it| joined.contains(it)).count();
        // Among few pairs, only its neighbours by name are likely to be in its rack.
        let neighbours = || mates.iter().filter(|it| it.abs_diff(*node) == 1);
        3 * on >= 2 * mates.len()
            && (met.len() == on || neighbours().all(|it| met.contains_key(it)))
    };
    let suspect = |(node, met): (usize, BTreeMap<usize, Reading>)| {
        Suspect::new(
            Part::Node(node),
            met.values().take(1).copied().collect(),
            met.len(),
            1.0,
        )
    };
    met.into_iter().filter(has_fallen).map(suspect).collect()
}
