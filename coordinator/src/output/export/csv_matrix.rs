//! CSV with a row and a column for each endpoint.

use std::{collections::BTreeMap, io::Write};

use anyhow::{Result, ensure};
use fleetmark_output::{RunData, summary};
use fleetmark_proto::v1::Status;
use fleetmark_results::{Place, words::word};

use super::{choice, inert};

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
        ensure!(
            number < MAX_ENDPOINTS,
            "a matrix may have {MAX_ENDPOINTS} endpoints at most; use --format csv"
        );
        self.rows.resize_with(self.numbers.len(), Vec::new);
        Ok(number)
    }
}

pub fn write(out: &mut dyn Write, data: &RunData) -> Result<()> {
    let spec = choice::pair_spec(data)?;
    let mut matrix = Matrix::default();
    for cell in data.cells() {
        let cell = cell?;
        if cell.spec != spec {
            continue;
        }
        let row = matrix.number(cell.trip.0)?;
        let entry = Entry {
            column: matrix.number(cell.trip.1)? as u16,
            status: cell.measurement.status() as u8,
            value: cell.measurement.value(),
        };
        matrix.rows[row].push(entry);
    }
    let order = matrix.numbers;

    let mut csv = csv::Writer::from_writer(out);
    let spec = &data.specs[spec];
    let meaning = summary::meaning(&spec.benchmark).replace([',', ';'], "");
    csv.write_field(inert(&format!(
        "{}{} ({meaning})",
        data.mark(),
        spec.name()
    )))?;
    csv.write_record(order.keys().map(|&end| inert(&data.site.name(end))))?;
    let mut fields = vec![String::new(); order.len()];
    for (&from, &row) in &order {
        fields.iter_mut().for_each(String::clear);
        for entry in &matrix.rows[row] {
            fields[usize::from(entry.column)] = match Status::try_from(i32::from(entry.status))? {
                Status::Ok => entry.value.to_string(),
                status => word(status.as_str_name(), "STATUS_"),
            };
        }
        csv.write_field(inert(&data.site.name(from)))?;
        csv.write_record(order.values().map(|&column| &fields[column]))?;
    }
    Ok(csv.flush()?)
}
