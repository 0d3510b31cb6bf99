//! CSV with a row and a column for each endpoint.

use std::{collections::HashMap, io::Write};

use anyhow::{Result, ensure};
use fleetmark_proto::v1::{Endpoint, Status};

use super::{Results, Subject, inert};
use crate::view::{json::word, summary};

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
    numbers: HashMap<Endpoint, usize>,
    rows: Vec<Vec<Entry>>,
}

impl Matrix {
    fn number(&mut self, endpoint: Endpoint) -> Result<usize> {
        let number = *self.numbers.entry(endpoint).or_insert(self.rows.len());
        ensure!(
            number < MAX_ENDPOINTS,
            "a matrix may have {MAX_ENDPOINTS} endpoints at most; use --format csv"
        );
        self.rows.resize_with(self.numbers.len(), Vec::new);
        Ok(number)
    }
}

pub fn write(out: &mut dyn Write, subject: &Subject, results: &mut dyn Results) -> Result<()> {
    let spec = subject.telling_pair_spec(results)?;
    let mut matrix = Matrix::default();
    for cell in subject.cells(results) {
        let cell = cell?;
        if cell.spec != spec {
            continue;
        }
        let row = matrix.number(cell.from)?;
        let entry = Entry {
            column: cell.to.map_or(Ok(row), |to| matrix.number(to))? as u16,
            status: cell.measurement.status() as u8,
            value: cell.measurement.value(),
        };
        matrix.rows[row].push(entry);
    }
    let nodes = subject.node_numbers();
    let mut order: Vec<_> = matrix.numbers.iter().collect();
    order.sort_by_key(|&(end, _)| (nodes.get(end.node.as_str()), &end.node, end.gpu));

    let mut csv = csv::Writer::from_writer(out);
    let spec = &subject.specs[spec];
    let meaning = summary::meaning(&spec.benchmark).replace([',', ';'], "");
    csv.write_field(inert(&format!(
        "{}{} ({meaning})",
        subject.mark(),
        spec.name()
    )))?;
    csv.write_record(order.iter().map(|(end, _)| inert(&end.to_string())))?;
    let mut fields = vec![String::new(); order.len()];
    for &(from, &row) in &order {
        fields.iter_mut().for_each(String::clear);
        for entry in &matrix.rows[row] {
            fields[usize::from(entry.column)] = match Status::try_from(i32::from(entry.status))? {
                Status::Ok => entry.value.to_string(),
                status => word(status.as_str_name(), "STATUS_"),
            };
        }
        csv.write_field(inert(&from.to_string()))?;
        csv.write_record(order.iter().map(|&(_, &column)| &fields[column]))?;
    }
    Ok(csv.flush()?)
}
