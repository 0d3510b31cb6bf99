//! A table of pair results: a grid, or a row for each pair. See docs/reference/diagnose.md.

mod grid;
mod rows;
#[cfg(test)]
mod tests;
mod text;
mod values;

use std::collections::HashMap;

use anyhow::{Context, ensure};
use clap::Args;
use fleetmark_plan::{hostlist::MAX_HOSTS, spelling::quoted, split_endpoint};
use fleetmark_proto::check_node_name;
use fleetmark_results::{MAX_GPUS, Place};

pub use self::values::Reading;
use self::values::Values;

/// What to read, where the file leaves a doubt.
#[derive(Args, Default)]
pub struct Choice {
    /// The column of senders, by its name or its number from 1 [default: found from the header]
    #[arg(long, value_name = "COLUMN")]
    from: Option<String>,
    /// The column of receivers, by its name or its number from 1 [default: found from the header]
    #[arg(long, value_name = "COLUMN")]
    to: Option<String>,
    /// The column of values, by its name or its number from 1 [default: found from the header]
    #[arg(long, value_name = "COLUMN")]
    value: Option<String>,
    /// The grid to read if the file has several, by its number from 1 or a part of its title
    #[arg(long, value_name = "N|TITLE", conflicts_with_all = ["from", "to", "value"])]
    grid: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Row {
    pub from: Place,
    pub to: Place,
    pub reading: Reading,
}

#[derive(Debug, Default, PartialEq)]
pub struct Table {
    /// In the order in which they first appear.
    pub nodes: Vec<String>,
    pub rows: Vec<Row>,
    /// Rows that have no value.
    pub blank: u64,
    pub benchmark: Option<String>,
    pub unit: Option<String>,
    /// Which values the file says are good, if it does.
    pub better: Option<String>,
    pub simulated: bool,
}

pub fn parse(text: &str, choice: &Choice) -> anyhow::Result<Table> {
    let mut builder = Builder::default();
    match grid::choose(text, choice.grid.as_deref())? {
        Some(grid) => grid.read(&mut builder)?,
        None => rows::read(text, choice, &mut builder)?,
    }
    builder.values.check()?;
    ensure!(!builder.table.rows.is_empty(), "it has no row with a value");
    Ok(builder.table)
}

#[derive(Default)]
struct Builder {
    table: Table,
    /// By the name in lower case, as host names are compared.
    numbers: HashMap<String, usize>,
    /// As the first end shows.
    on_gpus: Option<bool>,
    values: Values,
}

impl Builder {
    fn add(&mut self, from: &str, to: &str, value: &str, line: u64) -> anyhow::Result<()> {
        let (from, to) = (self.place(from)?, self.place(to)?);
        if from != to {
            match self.values.read(value, line)? {
                Some(reading) => self.table.rows.push(Row { from, to, reading }),
                None => self.table.blank += 1,
            }
        }
        Ok(())
    }

    fn place(&mut self, text: &str) -> anyhow::Result<Place> {
        let (node, gpu) = end(text)?;
        ensure!(
            *self.on_gpus.get_or_insert(gpu.is_some()) == gpu.is_some(),
            "{} is not written like the first end: give every end a GPU number, or none",
            quoted(text)
        );
        let next = self.numbers.len();
        let name = node.to_ascii_lowercase();
        let index = *self.numbers.entry(name).or_insert(next);
        if index == next {
            ensure!(next < MAX_HOSTS, "the file has more than {MAX_HOSTS} nodes");
            self.table.nodes.push(node.to_owned());
        }
        Ok(Place::new(index, gpu))
    }
}

fn end(text: &str) -> anyhow::Result<(&str, Option<usize>)> {
    ensure!(!text.is_empty(), "it needs both a from and a to");
    let (node, gpu) = split_endpoint::<usize>(text);
    check_node_name(node).map_err(anyhow::Error::msg)?;
    let gpu = gpu.ok().filter(|&gpu| gpu < Some(MAX_GPUS));
    let wrong = || format!("{} is neither NODE nor NODE:GPU", quoted(text));
    Ok((node, gpu.with_context(wrong)?))
}
