//! A grid: a line of labels, and under it a row for each of them, in the same order.

use anyhow::{Context, bail, ensure};
use csv::StringRecord;
use fleetmark_plan::spelling::quoted;
use fleetmark_results::words::{SIMULATED, excerpt};

use super::{
    Builder, end,
    text::{self, SEPARATORS},
    values::{is_among, is_value},
};

/// The most lines of other text before a grid. It spares a long list of rows the search.
const MAX_GAP: usize = 2000;
const MAX_LISTED: usize = 100;
/// The node of a grid whose labels are bare GPU numbers.
const NODE: &str = "node";

pub struct Grid {
    title: String,
    /// The field before the labels, if there is one.
    corner: String,
    labels: Vec<String>,
    rows: Vec<(u64, StringRecord)>,
}

/// None if the text has no grid, and none is asked for.
pub fn choose(text: &str, choice: Option<&str>) -> anyhow::Result<Option<Grid>> {
    let mut found = SEPARATORS.iter().map(|&separator| find(text, separator));
    let Some(mut grids) = found.find(|grids| !grids.is_empty()) else {
        ensure!(choice.is_none(), "it has no grid for --grid to choose");
        return Ok(None);
    };
    let names = Vec::from_iter(grids.iter().map(|it| format!("{} {}", it.title, it.corner)));
    let wanted = choice.unwrap_or_default().to_lowercase();
    let fits = |&index: &usize| match wanted.parse::<usize>() {
        Ok(number) => number == index + 1,
        Err(_) => names[index].to_lowercase().contains(&wanted),
    };
    if let [index] = Vec::from_iter((0..grids.len()).filter(fits))[..] {
        return Ok(Some(grids.swap_remove(index)));
    }
    let item = |(number, name): (u32, &String)| format!("\n{number:4}  {}", excerpt(name, 160));
    bail!(
        "choose one grid with --grid, by its number or a part of its title that no other has:{}",
        String::from_iter((1..).zip(&names).take(MAX_LISTED).map(item))
    )
}

fn find(text: &str, separator: u8) -> Vec<Grid> {
    let (mut grids, mut gap) = (Vec::new(), 0);
    let (mut test, mut title) = (String::new(), String::new());
    let mut lines = text::lines(text, separator).peekable();
    while let Some((_, line)) = lines.next().filter(|_| gap < MAX_GAP) {
        gap += 1;
        let Some(start) = lines
            .peek()
            .and_then(|(_, row)| start_of_labels(&line, row))
        else {
            // nvbandwidth names a test once, above all its grids.
            let heading = if &line[0] == "Running" {
                &mut test
            } else {
                &mut title
            };
            *heading = excerpt(&Vec::from_iter(line.iter().take(40)).join(" "), 200);
            continue;
        };
        let labels = line.iter().skip(start).take_while(|it| !it.is_empty());
        let labels = Vec::from_iter(labels.map(str::to_owned));
        let row = |label: &String| lines.next_if(|(_, row)| row[0].eq_ignore_ascii_case(label));
        let rows = Vec::from_iter(labels.iter().map_while(row));
        // With one row it lies between the host and its GPUs.
        if rows.len() > 1 {
            grids.push(Grid {
                title: format!("{test} {title}"),
                corner: line.iter().take(start).collect(),
                labels,
                rows,
            });
            gap = 0;
        }
    }
    grids
}

/// Where the labels begin in `line`, if `row` is the first of a grid under it.
fn start_of_labels(line: &StringRecord, row: &StringRecord) -> Option<usize> {
    let start =
        usize::from(line[0].parse::<f32>().is_err() && !line[0].eq_ignore_ascii_case(&row[0]));
    let is_grid = line.get(start)?.eq_ignore_ascii_case(&row[0])
        && end(&row[0]).is_ok()
        && row.len() > 2
        && row.len() + start > line.len()
        && row.iter().skip(2).all(is_value);
    is_grid.then_some(start)
}

impl Grid {
    pub fn read(self, builder: &mut Builder) -> anyhow::Result<()> {
        let (rows, columns) = (self.rows.len(), self.labels.len());
        ensure!(
            rows == columns,
            "its grid has {columns} columns, and rows for only the first {rows}"
        );
        let (heading, table) = (
            format!("{} {}", self.title, self.corner),
            &mut builder.table,
        );
        let is_stated = |way: &&str| heading.contains(&format!("{way} is better"));
        table.better = ["lower", "higher"]
            .into_iter()
            .find(is_stated)
            .map(Into::into);
        table.unit = text::unit(&heading);
        table.simulated = heading.contains(SIMULATED);

        let is_bare = self.labels.iter().all(|label| label.parse::<u32>().is_ok());
        let node = if is_bare {
            format!("{NODE}:")
        } else {
            String::new()
        };
        let ends = Vec::from_iter(self.labels.iter().map(|label| format!("{node}{label}")));
        // NVIDIA's tools give each row to the GPU that acts, and one that reads receives.
        let is_read = is_bare && text::words(&self.title).any(|it| is_among("read reads", it));
        for ((line, row), own) in self.rows.iter().zip(&ends) {
            ensure!(
                row.len() > columns && row.iter().skip(columns + 1).all(str::is_empty),
                "line {line}: {} needs one field for each of the {columns} columns",
                quoted(&row[0])
            );
            for (other, value) in ends.iter().zip(row.iter().skip(1)) {
                let (from, to) = if is_read { (other, own) } else { (own, other) };
                if !value.is_empty() {
                    let added = builder.add(from, to, value, *line);
                    added.with_context(|| format!("line {line}"))?;
                }
            }
        }
        Ok(())
    }
}
