//! CSV with a row and a column for each endpoint, or for each node.

use std::{collections::BTreeMap, io::Write};

use anyhow::{Result, ensure};
use fleetmark_output::{RunData, heatmap::Heatmap, summary};
use fleetmark_proto::v1::Status;
use fleetmark_results::{Cell, Place, words::word};

use super::{Options, choice, inert};

/// With the labels, a spreadsheet's 16,384 columns.
const MAX_ENDPOINTS: usize = 16_383;

/// A cell in eight bytes.
struct Entry {
    column: u16,
    status: u8,
    value: f32,
}

/// Numbers endpoints as they are met, and holds each one's row.
#[derive(Default)]
struct Matrix {
    numbers: BTreeMap<Place, usize>,
    rows: Vec<Vec<Entry>>,
}

impl Matrix {
    fn number(&mut self, endpoint: Place) -> Result<usize> {
        let number = *self.numbers.entry(endpoint).or_insert(self.rows.len());
        check_size(number + 1)?;
        self.rows.resize_with(self.numbers.len(), Vec::new);
        Ok(number)
    }

    fn add(&mut self, from: Place, to: Place, status: Status, value: f32) -> Result<()> {
        let row = self.number(from)?;
        let entry = Entry {
            column: self.number(to)? as u16,
            status: status as u8,
            value,
        };
        self.rows[row].push(entry);
        Ok(())
    }

    fn of_endpoints(data: &RunData, is_wanted: impl Fn(&Cell) -> bool) -> Result<Self> {
        let mut matrix = Self::default();
        for cell in data.cells() {
            let cell = cell?;
            if is_wanted(&cell) {
                let (status, value) = (cell.measurement.status(), cell.measurement.value());
                matrix.add(cell.trip.0, cell.trip.1, status, value)?;
            }
        }
        Ok(matrix)
    }

    fn of_nodes(data: &RunData, spec: usize, is_wanted: impl Fn(&Cell) -> bool) -> Result<Self> {
        let nodes = data.layout.nodes.len();
        check_size(nodes)?;
        let mut heatmap = Heatmap::by_node(data, spec);
        let typicals = data.typicals(|cell| {
            if is_wanted(cell) {
                heatmap.add(0, cell);
            }
        })?;
        let mut matrix = Self::default();
        for (index, square) in heatmap.squares(&typicals).into_iter().enumerate() {
            let [from, to] = [index / nodes, index % nodes].map(|node| Place::new(node, None));
            match (square.gap, square.value) {
                (Some(status), _) => matrix.add(from, to, status, 0.0)?,
                (None, Some((value, _))) => matrix.add(from, to, Status::Ok, value)?,
                (None, None) => {}
            }
        }
        Ok(matrix)
    }

    fn write(
        &self,
        out: &mut dyn Write,
        corner: &str,
        name: impl Fn(Place) -> String,
    ) -> Result<()> {
        let (mut csv, order) = (csv::Writer::from_writer(out), &self.numbers);
        csv.write_field(inert(corner))?;
        csv.write_record(order.keys().map(|&end| inert(&name(end))))?;
        let mut fields = vec![String::new(); order.len()];
        for (&from, &row) in order {
            fields.iter_mut().for_each(String::clear);
            for entry in &self.rows[row] {
                let status = Status::try_from(i32::from(entry.status))?;
                fields[usize::from(entry.column)] = match status {
                    Status::Ok => entry.value.to_string(),
                    status => word(status.as_str_name(), "STATUS_"),
                };
            }
            csv.write_field(inert(&name(from)))?;
            csv.write_record(order.values().map(|&column| &fields[column]))?;
        }
        Ok(csv.flush()?)
    }
}

fn check_size(endpoints: usize) -> Result<()> {
    ensure!(
        endpoints <= MAX_ENDPOINTS,
        "a matrix may have at most {MAX_ENDPOINTS} rows; try --by-node or --rail, or else --format csv"
    );
    Ok(())
}

pub fn write(out: &mut dyn Write, data: &RunData, options: Options) -> Result<()> {
    let (number, site) = (choice::pair_spec(data)?, &data.site);
    let spec = &data.specs[number];
    let has_rails = spec.benchmark.on_gpu || spec.benchmark.on_nic;
    let mut corner = data.mark() + &spec.name();
    if let Some(rail) = options.rail {
        ensure!(
            has_rails,
            "{} runs between whole nodes, so it has no rails; leave out --rail",
            spec.name()
        );
        let last = site.rail_count() - 1;
        ensure!(
            rail <= last,
            "there is no rail {rail}; the rails of run {} are numbered from 0 to {last}",
            data.run.id
        );
        corner += &format!(" on rail {rail}");
    }
    let is_wanted = |cell: &Cell| {
        let is_on = |rail| site.rail(cell.trip.0) == rail && site.rail(cell.trip.1) == rail;
        cell.spec == number && options.rail.is_none_or(is_on)
    };
    let matrix = match options.by_node {
        true => Matrix::of_nodes(data, number, is_wanted)?,
        false => Matrix::of_endpoints(data, is_wanted)?,
    };
    ensure!(
        options.rail.is_none() || !matrix.rows.is_empty(),
        "{} has no pairs on that rail in run {}",
        spec.name(),
        data.run.id
    );
    if options.by_node && has_rails && options.rail.is_none() {
        corner += " with the worst pair of each two nodes";
    }
    let meaning = summary::meaning(&spec.benchmark).replace([',', ';'], "");
    // A node has one port on a rail, and `diagnose` knows no ports.
    let name = |end: Place| match end.is_nic() && options.rail.is_some() {
        true => site.name(end.whole()),
        false => site.name(end),
    };
    matrix.write(out, &format!("{corner} ({meaning})"), name)
}
