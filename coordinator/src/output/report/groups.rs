//! The value of each group of a collective, for the page's charts.

use std::collections::{BTreeMap, HashMap};

use fleetmark_output::RunData;
use fleetmark_proto::v1::{Better, Status};
use fleetmark_results::{
    Cell, Group, Place,
    baseline::{Expected, GroupNorm, Shape},
    matrix, outcome, words,
};
use serde::Serialize;

/// Who is in a group. It is said once, for all the specs that measure that group.
#[derive(Serialize)]
struct Members {
    name: String,
    nodes: Vec<usize>,
    /// If they are all on one.
    rail: Option<usize>,
}

struct Ended {
    /// An index into the members.
    group: usize,
    status: Status,
    value: Option<f32>,
}

/// One spec's groups of one shape, which are comparable.
#[derive(Serialize)]
struct Peers {
    sheet: usize,
    ranks: usize,
    nodes: usize,
    /// None for a lone group.
    expected: Option<Expected>,
    /// The least and the greatest value.
    range: Option<(f32, f32)>,
    ended: usize,
    /// Each group with its value or else its status, the worst first. The best may be left out.
    cells: Vec<(usize, Option<f32>, Option<String>)>,
}

#[derive(Serialize)]
pub struct Collectives {
    members: Vec<Members>,
    peers: Vec<Peers>,
}

pub struct GroupValues<'a> {
    data: &'a RunData<'a>,
    /// How many cells the page may have in all.
    room: usize,
    members: Vec<Members>,
    numbers: HashMap<Vec<Place>, usize>,
    by_spec: BTreeMap<(usize, Shape<'a>), Vec<Ended>>,
}

impl<'a> GroupValues<'a> {
    pub fn new(data: &'a RunData, room: usize) -> Self {
        Self {
            data,
            room,
            members: Vec::new(),
            numbers: HashMap::new(),
            by_spec: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, cell: &Cell) {
        let Some(group) = &cell.group else {
            return;
        };
        let ended = Ended {
            group: self.number_of(group),
            status: cell.measurement.status(),
            value: cell.measurement.value,
        };
        let key = (cell.spec, Shape::of(&self.data.site, group));
        self.by_spec.entry(key).or_default().push(ended);
    }

    fn number_of(&mut self, group: &Group) -> usize {
        if let Some(&number) = self.numbers.get(&group.members) {
            return number;
        }
        let site = &self.data.site;
        let is_on = |&rail: &usize| group.members.iter().all(|&it| site.rail(it) == rail);
        (self.numbers).insert(group.members.clone(), self.members.len());
        self.members.push(Members {
            name: site.group_name(&group.members),
            nodes: group.nodes().collect(),
            rail: Some(site.rail(group.first())).filter(is_on),
        });
        self.members.len() - 1
    }

    pub fn finish(self) -> Collectives {
        let room = (self.room / self.by_spec.len().max(1)).max(1);
        let peers = |((spec, shape), groups): ((usize, Shape), Vec<Ended>)| {
            let better = self.data.specs[spec].benchmark.better();
            Peers::new(spec, shape, better, groups, room)
        };
        Collectives {
            peers: self.by_spec.into_iter().map(peers).collect(),
            members: self.members,
        }
    }
}

impl Peers {
    fn new(spec: usize, shape: Shape, better: Better, mut groups: Vec<Ended>, room: usize) -> Self {
        let sign = matrix::sign(better);
        let values = || groups.iter().filter_map(|it| it.value);
        let costs = Vec::from_iter(values().filter(|&it| it > 0.0).map(|it| sign * it.ln()));
        let expected = GroupNorm::of(&costs).map(|norm| Expected {
            typical: (sign * norm.cost).exp(),
            margin: norm.floor,
        });
        let range = values().reduce(f32::min).zip(values().reduce(f32::max));
        let badness = |it: &Ended| match it.value {
            Some(value) => sign * value,
            None if outcome::is_fault(it.status) => f32::INFINITY,
            None => f32::NEG_INFINITY,
        };
        groups.sort_by(|a, b| badness(b).total_cmp(&badness(a)));
        let cell = |it: &Ended| {
            let status = || words::word(it.status.as_str_name(), "STATUS_");
            (it.group, it.value, it.value.is_none().then(status))
        };
        Self {
            sheet: spec,
            ranks: shape.members,
            nodes: shape.nodes,
            expected,
            range,
            ended: groups.len(),
            cells: groups.iter().take(room).map(cell).collect(),
        }
    }
}
