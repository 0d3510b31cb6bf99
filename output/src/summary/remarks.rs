//! Reasons and warnings, grouped so that a million cells take a few lines.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use fleetmark_proto::v1::{Failure, Status};
use fleetmark_results::{
    Cell, Place, Reach,
    outcome::severity,
    words::{self, counted, word},
};

use crate::{
    RunData,
    screen::{BOLD, Screen},
};

/// Both limits are for each topic, so that a flood of skips cannot hide a wrong value.
const KEPT_GROUPS: usize = 64;
const SHOWN_GROUPS: usize = 5;
const SHOWN_CHARACTERS: usize = 800;

/// How the cells of a group ended.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Topic(Status, Failure, About);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum About {
    /// An endpoint, a pair, or GPUs of one node.
    Ends,
    /// Members on several nodes, none of which answers for the rest.
    WideGroups,
    /// The members that a cell was measured without. The status is theirs.
    LeftOut,
}

impl Topic {
    fn describe(self, cells: u64) -> String {
        let cells = counted(cells, "cell");
        match self {
            Self(Status::Ok, ..) | Self(.., About::LeftOut) => cells,
            Self(Status::Failed, failure, _) => {
                let failure = word(failure.as_str_name(), "FAILURE_");
                format!("{cells} failed ({failure})")
            }
            Self(Status::Timeout, ..) => format!("{cells} timed out"),
            Self(status, ..) => format!("{cells} {}", word(status.as_str_name(), "STATUS_")),
        }
    }
}

pub struct Remarks<'a> {
    pub unmeasured: Topics<'a>,
    pub left_out: Topics<'a>,
    pub warnings: Topics<'a>,
    cells_of_groups: u64,
}

impl<'a> Remarks<'a> {
    pub fn new(data: &'a RunData) -> Self {
        let [unmeasured, left_out, warnings] = [(); 3].map(|()| Topics {
            data,
            topics: BTreeMap::new(),
        });
        Self {
            unmeasured,
            left_out,
            warnings,
            cells_of_groups: 0,
        }
    }

    pub fn add(&mut self, cell: &Cell) {
        let ended = &cell.measurement;
        let about = match (&cell.group, cell.reach()) {
            (Some(_), Reach::Network) => About::WideGroups,
            _ => About::Ends,
        };
        if ended.status() != Status::Ok {
            let topic = Topic(ended.status(), ended.failure(), about);
            self.unmeasured.add(topic, &ended.reason, cell);
        }
        for warning in &ended.warnings {
            let topic = Topic(Status::Ok, Failure::Unspecified, about);
            self.warnings.add(topic, warning, cell);
        }
        let Some(group) = &cell.group else {
            return;
        };
        self.cells_of_groups += 1;
        // If too few could take part, all are listed as members, and the cell's reason says why.
        let first = group.left_out.iter().flat_map(|it| &it.members).next();
        if first.is_some_and(|it| !group.members.contains(it)) {
            for some in &group.left_out {
                let topic = Topic(some.status, Failure::Unspecified, About::LeftOut);
                let alike = self.left_out.alike(topic, &some.reason, cell);
                alike.left_out.extend(&some.members);
                // One cell may lack several sets of members, for reasons that are alike.
                alike.cells += u64::from(alike.last_cell != self.cells_of_groups);
                alike.last_cell = self.cells_of_groups;
            }
        }
    }
}

pub struct Topics<'a> {
    data: &'a RunData<'a>,
    topics: BTreeMap<Topic, Groups<'a>>,
}

#[derive(Default)]
struct Groups<'a> {
    /// By the text less its digits, which are what differ: nodes' numbers, addresses, process ids.
    by_shape: BTreeMap<Vec<u8>, Group<'a>>,
    overflow: Group<'a>,
}

#[derive(Clone, Default)]
struct Group<'a> {
    /// The first cell's text, and its endpoint, pair or members.
    example: String,
    example_ends: String,
    /// Whether any text differed from the example.
    varies: bool,
    cells: u64,
    benchmarks: BTreeSet<&'a str>,
    /// For each place in `Layout.nodes`, the cells that the node has a part in.
    nodes: BTreeMap<usize, u64>,
    /// The different sets of members, each by its first, its last and its size.
    sets: BTreeSet<(Place, Place, usize)>,
    left_out: BTreeSet<Place>,
    last_cell: u64,
}

impl<'a> Topics<'a> {
    fn add(&mut self, topic: Topic, text: &str, cell: &Cell) {
        let alike = self.alike(topic, text, cell);
        alike.cells += 1;
        for node in cell.nodes() {
            *alike.nodes.entry(node).or_default() += 1;
        }
        let sets = cell.group.iter();
        (alike.sets).extend(sets.map(|it| (it.first(), it.last(), it.members.len())));
    }

    /// The group that a text belongs to. The caller counts the cell.
    fn alike(&mut self, topic: Topic, text: &str, cell: &Cell) -> &mut Group<'a> {
        let groups = self.topics.entry(topic).or_default();
        let shape: Vec<_> = text.bytes().filter(|byte| !byte.is_ascii_digit()).collect();
        let has_room = groups.by_shape.len() < KEPT_GROUPS;
        let group = match has_room || groups.by_shape.contains_key(&shape) {
            true => groups.by_shape.entry(shape).or_default(),
            false => &mut groups.overflow,
        };
        if group.cells == 0 {
            group.example = text.to_owned();
            group.example_ends = self.data.site.name_of(cell);
        }
        group.varies |= group.example != text;
        group
            .benchmarks
            .insert(&self.data.layout.specs[cell.spec].benchmark);
        group
    }

    /// Each group's heading and example, the worst and then the largest first.
    pub fn groups(&self) -> Vec<[String; 2]> {
        let mut all = Vec::new();
        for (&topic, groups) in &self.topics {
            let groups = groups.by_shape.values().chain([&groups.overflow]);
            all.extend(groups.filter(|g| g.cells > 0).map(|group| (topic, group)));
        }
        all.sort_by_key(|(topic, group)| Reverse((severity(topic.0), group.cells)));
        let describe = |(topic, group): (Topic, &Group)| {
            let like = if group.varies { " (and the like)" } else { "" };
            let example = words::clean_lines(&group.example) + like;
            [group.heading(topic, self.data), example]
        };
        all.into_iter().map(describe).collect()
    }

    pub fn write(&self, out: &mut dyn Write, screen: Screen, title: &str) -> io::Result<()> {
        if !self.topics.is_empty() {
            writeln!(out, "\n{}", screen.paint(BOLD, title))?;
        }
        let mut topics: Vec<_> = self.topics.iter().collect();
        topics.sort_by_key(|(topic, _)| Reverse(severity(topic.0)));
        for (&topic, groups) in topics {
            let mut largest: Vec<_> = groups.by_shape.values().collect();
            largest.sort_by_key(|group| Reverse(group.cells));
            let mut rest = groups.overflow.clone();
            for group in largest.split_off(SHOWN_GROUPS.min(largest.len())) {
                rest.absorb(group);
            }
            for group in largest {
                screen.paragraph(out, 2, &group.heading(topic, self.data))?;
                group.write_example(out, screen)?;
            }
            if rest.cells > 0 {
                screen.paragraph(out, 2, &rest.heading(topic, self.data))?;
                screen.paragraph(out, 4, "various others (--format json has all)")?;
            }
        }
        Ok(())
    }
}

impl Group<'_> {
    /// Text of several lines is a compiler's, and is neither wrapped nor cut.
    fn write_example(&self, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
        let like = if self.varies { " (and the like)" } else { "" };
        let text = words::clean_lines(&self.example);
        if !text.contains('\n') {
            return screen.paragraph(out, 4, &(words::excerpt(&text, SHOWN_CHARACTERS) + like));
        }
        let text = textwrap::indent(&(text + like), "    ");
        writeln!(out, "{text}")
    }

    fn absorb(&mut self, other: &Self) {
        self.example_ends.clone_from(&other.example_ends);
        self.cells += other.cells;
        self.benchmarks.extend(&other.benchmarks);
        self.sets.extend(&other.sets);
        self.left_out.extend(&other.left_out);
        for (&node, cells) in &other.nodes {
            *self.nodes.entry(node).or_default() += cells;
        }
    }

    fn heading(&self, topic: Topic, data: &RunData) -> String {
        let benchmarks = Vec::from_iter(self.benchmarks.iter().copied()).join(", ");
        let benchmarks = words::excerpt(&benchmarks, 200);
        let place = match (topic.2, self.sets.len()) {
            (About::Ends, _) => self.place(data),
            (About::WideGroups, 1) => format!(" in the group of {}", self.example_ends),
            (About::WideGroups, sets) => {
                let nodes = self.nodes.keys().map(|&it| &*data.layout.nodes[it].name);
                format!(
                    " in {} of {}",
                    counted(sets as u64, "group"),
                    words::nodes(nodes)
                )
            }
            (About::LeftOut, _) => {
                let who = words::excerpt(&data.folded(&self.left_out), 200);
                format!(
                    " without {who} ({})",
                    word(topic.0.as_str_name(), "STATUS_")
                )
            }
        };
        format!("{}: {benchmarks}{place}", topic.describe(self.cells))
    }

    /// Sets apart the nodes that recur, or one lost node would read as the whole fleet.
    fn place(&self, data: &RunData) -> String {
        let Some(&most) = self.nodes.values().max() else {
            return String::new();
        };
        let is_in_every_cell = most == self.cells;
        let least = if is_in_every_cell { most } else { most / 2 + 1 };
        let (often, seldom): (Vec<_>, Vec<_>) =
            self.nodes.iter().partition(|node| *node.1 >= least);
        let fold = |nodes: &[(&usize, &u64)]| {
            words::nodes(nodes.iter().map(|node| &*data.layout.nodes[*node.0].name))
        };
        if self.cells == 1 {
            format!(" on {}", self.example_ends)
        } else if seldom.is_empty() {
            format!(" on {}", fold(&often))
        } else if is_in_every_cell {
            format!(" on {} with {}", fold(&often), fold(&seldom))
        } else {
            format!(" mostly on {}, also {}", fold(&often), fold(&seldom))
        }
    }
}
