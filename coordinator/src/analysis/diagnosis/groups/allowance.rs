//! The bandwidth that a group's subgroups and NICs allow it.

use fleetmark_proto::v1::{Benchmark, Nic, Quantity};
use fleetmark_results::{
    Group, Place, Reach, Site, baseline::Baseline, matrix::Matrix, peak::Peak,
};

/// What healthy subgroups of two reach, on their slowest kind of hop.
pub struct Allowance {
    on_fabric: Option<f32>,
    off_fabric: Option<f32>,
    /// Some of them joined two nodes.
    spans_nodes: bool,
}

impl Allowance {
    /// None unless the matrix is of a bandwidth's subgroups. `baseline` is about speed.
    pub fn new(matrix: &Matrix, baseline: &Baseline) -> Option<Self> {
        // A path that is itself a fault has a norm too.
        let healthy = || {
            let asked = baseline
                .classes
                .sample
                .iter()
                .filter(|it| !it.took_unasked_path());
            asked.filter_map(|it| Some((it, baseline.norm(it)?)))
        };
        let slowest = |is_on_fabric: bool| {
            let own = healthy().filter(|it| matrix.crosses_fabric(it.0) == is_on_fabric);
            Some(matrix.value(own.map(|it| it.1).reduce(f32::max)?))
        };
        let applies =
            matrix.is_of_subgroups() && matrix.benchmark.quantity() == Quantity::Bandwidth;
        applies.then(|| Self {
            on_fabric: slowest(true),
            off_fabric: slowest(false),
            spans_nodes: healthy().any(|it| !it.0.is_inside_node()),
        })
    }

    /// `nics` are the names of those that the group used, if they are known.
    pub fn of_group(&self, benchmark: &Benchmark, group: &Group, nics: &[String]) -> Option<f32> {
        let gpus = by_node(group).map(<[Place]>::len).min();
        let gpus = gpus.filter(|_| self.spans_nodes || group.reach() != Reach::Network)?;
        let ways = if nics.is_empty() {
            gpus
        } else {
            gpus.min(nics.len())
        };
        let on_fabric = self
            .on_fabric
            .map(|rail| rail * rails(benchmark, ways) as f32);
        let off_fabric = self.off_fabric.filter(|_| gpus > 1 || on_fabric.is_none());
        on_fabric.into_iter().chain(off_fabric).reduce(f32::min)
    }

    /// In GB/s, on the node that has the least. `used` are the NICs' names.
    pub fn of_nics(
        site: &Site,
        benchmark: &Benchmark,
        group: &Group,
        used: &[String],
    ) -> Option<f32> {
        let of_node = |members: &[Place]| {
            let nics = &site.nodes[members[0].node()].inventory.as_ref()?.nics;
            let is_used = |nic: &&Nic| nic.up && used.contains(&nic.name);
            let peaks = nics.iter().filter(is_used).filter_map(Peak::of_nic);
            let counted = peaks.take(rails(benchmark, members.len()));
            counted.map(Peak::gigabytes_per_second).reduce(|a, b| a + b)
        };
        let rates: Option<Vec<f32>> = by_node(group).map(of_node).collect();
        rates?.into_iter().reduce(f32::min)
    }
}

fn by_node(group: &Group) -> impl Iterator<Item = &[Place]> {
    group.members.chunk_by(|a, b| a.node() == b.node())
}

/// How many of a node's NICs count towards the value.
fn rails(benchmark: &Benchmark, gpus: usize) -> usize {
    if benchmark.rails_add_up { gpus } else { 1 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_that_share_a_nic_are_allowed_only_what_the_nics_carry() {
        let allowance = Allowance {
            on_fabric: Some(48.0),
            off_fabric: Some(300.0),
            spans_nodes: true,
        };
        let group = Group {
            members: (0..16).map(|it| Place::new(it / 8, Some(it % 8))).collect(),
            left_out: Vec::new(),
        };
        let benchmark = Benchmark {
            rails_add_up: true,
            ..Benchmark::default()
        };
        let allowed = |nics| allowance.of_group(&benchmark, &group, &vec![String::new(); nics]);
        assert_eq!([1, 2, 8].map(allowed), [48.0, 96.0, 300.0].map(Some));
    }
}
