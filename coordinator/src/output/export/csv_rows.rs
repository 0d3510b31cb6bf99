//! CSV with a row for each cell.

use std::io::Write;

use anyhow::Result;
use fleetmark_output::{RunData, summary::COLLECTIVE_METRICS};
use fleetmark_proto::v1::Status;
use fleetmark_results::{
    Cell, Place,
    words::{self, word},
};
use serde::Serialize;

use super::{MAX_FIELD_CHARACTERS, inert};

const HEADER: &str = "run,simulated,benchmark,params,from,to,value,unit,better,status,failure,\
    reason,path,shared,count,min,p50,mean,p99,max,stddev,warnings,\
    ranks,members,left_out,algorithm,nics,fell_back,time_us,algorithm_bandwidth_gb_s,world_size";

/// The first columns of a row, which are the same for a whole spec.
#[derive(Serialize)]
struct Lead(u32, bool, String, String);

pub fn write(out: &mut dyn Write, data: &RunData) -> Result<()> {
    let mut csv = csv::WriterBuilder::new()
        .has_headers(false)
        .from_writer(out);
    csv.write_record(HEADER.split(','))?;
    let run = &data.run;
    let specs = data.specs.iter().map(|spec| {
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
    for cell in data.cells() {
        let Cell {
            spec,
            trip,
            measurement,
            shared,
            group,
            ..
        } = cell?;
        let (from, to) = data.site.endpoints(trip);
        let (lead, meaning) = &specs[spec];
        let ends = (
            // A reader that knows nothing of groups would take the value for the first member's.
            group.is_none().then(|| inert(&from.to_string())),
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
        let bounded = |text: String| inert(&words::excerpt(&text, MAX_FIELD_CHARACTERS));
        let members: &[Place] = group.as_ref().map_or(&[], |it| &it.members);
        let left_out = group.iter().flat_map(|it| &it.left_out);
        let of_group = (
            group.as_ref().map(|it| it.members.len()),
            bounded(data.folded(members)),
            bounded(data.folded(left_out.flat_map(|it| &it.members))),
            bounded(measurement.algorithm),
            bounded(measurement.nics.join(" ")),
            measurement.fell_back,
            COLLECTIVE_METRICS.map(|name| measurement.metrics.get(name)),
            Some(measurement.world_size).filter(|&size| size > 0),
        );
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
            of_group,
        ))?;
    }
    Ok(csv.flush()?)
}
