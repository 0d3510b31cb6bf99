//! Reasons and warnings, grouped so that a million cells take a few lines.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use crate::v1::{Failure, Layout, Status};

use super::Cell;
use crate::view::{
    json::word,
    outcome::gravity,
    screen::{BOLD, Screen},
    words::{self, counted},
};

/// Both limits are for each topic, so that a flood of skips cannot hide a wrong value.
const KEPT_GROUPS: usize = 64;
const SHOWN_GROUPS: usize = 5;
const SHOWN_CHARACTERS: usize = 800;

/// How the cells of a group ended.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topic(pub Status, pub Failure);

impl Topic {
    pub const WARNING: Self = Self(Status::Ok, Failure::Unspecified);

    fn describe(self, cells: u64) -> String {
        let cells = counted(cells, "cell");
        match self {
            Self::WARNING => cells,
            Self(Status::Failed, failure) => {
                let failure = word(failure.as_str_name(), "FAILURE_");
                format!("{cells} failed ({failure})")
            }
            Self(Status::Timeout, _) => format!("{cells} timed out"),
            Self(status, _) => format!("{cells} {}", word(status.as_str_name(), "STATUS_")),
        }
    }
}

pub struct Remarks<'a> {
    layout: &'a Layout,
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
    /// The first cell's text, and its endpoint or pair.
    example: String,
    example_ends: String,
    /// Whether any text differed from the example.
    varies: bool,
    cells: u64,
    benchmarks: BTreeSet<&'a str>,
    /// For each place in `Layout.nodes`, the cells that the node has a part in.
    nodes: BTreeMap<usize, u64>,
}

impl<'a> Remarks<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self {
            layout,
            topics: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, topic: Topic, text: &str, benchmark: &'a str, cell: &Cell) {
        let groups = self.topics.entry(topic).or_default();
        let shape: Vec<_> = text.bytes().filter(|byte| !byte.is_ascii_digit()).collect();
        let has_room = groups.by_shape.len() < KEPT_GROUPS;
        let group = match has_room || groups.by_shape.contains_key(&shape) {
            true => groups.by_shape.entry(shape).or_default(),
            false => &mut groups.overflow,
        };
        if group.cells == 0 {
            group.example = text.to_owned();
            group.example_ends = words::ends(&cell.from, "->", cell.to.as_ref());
        }
        group.varies |= group.example != text;
        group.cells += 1;
        group.benchmarks.insert(benchmark);
        let [from, to] = cell.nodes;
        for node in from.into_iter().chain(to.filter(|_| to != from)) {
            *group.nodes.entry(node).or_default() += 1;
        }
    }

    /// Each group's heading and example, the gravest and then the largest first.
    pub fn groups(&self) -> Vec<[String; 2]> {
        let mut all = Vec::new();
        for (&topic, groups) in &self.topics {
            let groups = groups.by_shape.values().chain([&groups.overflow]);
            all.extend(groups.filter(|g| g.cells > 0).map(|group| (topic, group)));
        }
        all.sort_by_key(|(topic, group)| Reverse((gravity(topic.0), group.cells)));
        let describe = |(topic, group): (Topic, &Group)| {
            let like = if group.varies { " (and the like)" } else { "" };
            let example = words::clean_lines(&group.example) + like;
            [group.heading(topic, self.layout), example]
        };
        all.into_iter().map(describe).collect()
    }

    pub fn write(&self, out: &mut dyn Write, screen: Screen, title: &str) -> io::Result<()> {
        if !self.topics.is_empty() {
            writeln!(out, "\n{}", screen.paint(BOLD, title))?;
        }
        let mut topics: Vec<_> = self.topics.iter().collect();
        topics.sort_by_key(|(topic, _)| Reverse(gravity(topic.0)));
        for (&topic, groups) in topics {
            let mut largest: Vec<_> = groups.by_shape.values().collect();
            largest.sort_by_key(|group| Reverse(group.cells));
            let mut rest = groups.overflow.clone();
            for group in largest.split_off(SHOWN_GROUPS.min(largest.len())) {
                rest.absorb(group);
            }
            for group in largest {
                screen.paragraph(out, 2, &group.heading(topic, self.layout))?;
                group.write_example(out, screen)?;
            }
            if rest.cells > 0 {
                screen.paragraph(out, 2, &rest.heading(topic, self.layout))?;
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
        for (&node, cells) in &other.nodes {
            *self.nodes.entry(node).or_default() += cells;
        }
    }

    fn heading(&self, topic: Topic, layout: &Layout) -> String {
        let benchmarks = Vec::from_iter(self.benchmarks.iter().copied()).join(", ");
        let benchmarks = words::excerpt(&benchmarks, 200);
        let place = self.place(layout);
        format!("{}: {benchmarks}{place}", topic.describe(self.cells))
    }

    /// Sets apart the nodes that recur, or one lost node would read as the whole fleet.
    fn place(&self, layout: &Layout) -> String {
        let Some(&most) = self.nodes.values().max() else {
            return String::new();
        };
        let is_in_every_cell = most == self.cells;
        let least = if is_in_every_cell { most } else { most / 2 + 1 };
        let (often, seldom): (Vec<_>, Vec<_>) =
            self.nodes.iter().partition(|node| *node.1 >= least);
        let fold = |nodes: &[(&usize, &u64)]| {
            words::nodes(nodes.iter().map(|node| &*layout.nodes[*node.0].name))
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
