//! CSV with a row for each cell.

use std::io::Write;

use anyhow::Result;
use fleetmark_proto::v1::Status;
use serde::Serialize;

use super::{Subject, inert, subject::Cell};
use crate::view::json::word;

const HEADER: &str = "run,simulated,benchmark,params,from,to,value,unit,better,status,failure,\
    reason,path,shared,count,min,p50,mean,p99,max,stddev,warnings";

/// The first columns of a row, which are the same for a whole spec.
#[derive(Serialize)]
struct Lead(u32, bool, String, String);

pub fn write(
    out: &mut dyn Write,
    subject: &Subject,
    cells: impl Iterator<Item = Result<Cell>>,
) -> Result<()> {
    let mut csv = csv::WriterBuilder::new()
        .has_headers(false)
        .from_writer(out);
    csv.write_record(HEADER.split(','))?;
    let run = &subject.run;
    let specs = subject.specs.iter().map(|spec| {
        let benchmark = &spec.benchmark;
        let lead = Lead(
            run.id,
            run.simulated,
            inert(&benchmark.name),
            inert(&spec.params),
        );
        (
            lead,
            (
                inert(&benchmark.unit),
                word(benchmark.better().as_str_name(), "BETTER_"),
            ),
        )
    });
    let specs: Vec<_> = specs.collect();
    for cell in cells {
        let Cell {
            spec,
            from,
            to,
            measurement,
            shared,
        } = cell?;
        let (lead, meaning) = &specs[spec];
        let ends = (
            inert(&from.to_string()),
            to.map(|to| inert(&to.to_string())),
        );
        let status = measurement.status();
        let failure = (status == Status::Failed)
            .then(|| word(measurement.failure().as_str_name(), "FAILURE_"));
        let ending = (
            word(status.as_str_name(), "STATUS_"),
            failure,
            inert(&measurement.reason),
        );
        let stats = measurement.stats;
        let figures = stats.map_or([f32::NAN; 6], |s| {
            [s.min, s.p50, s.mean, s.p99, s.max, s.stddev]
        });
        csv.serialize((
            lead,
            ends,
            measurement.value,
            meaning,
            ending,
            (inert(&measurement.path), shared),
            stats.map(|stats| stats.count),
            figures.map(|figure| figure.is_finite().then_some(figure)),
            inert(&measurement.warnings.join(" ")),
        ))?;
    }
    Ok(csv.flush()?)
}
