//! Bounds on what agents send, so that the rest of the engine can trust it.

use fleetmark_proto::{
    MAX_REASON_BYTES, check_node_name,
    v1::{Failure, Hello, Measurement, Status},
};
use prost::Message;

use crate::schedule::MAX_GPUS;

pub const MAX_AGENTS: usize = 65_536;
pub const MAX_BENCHMARKS: usize = 1024;
const MAX_HELLO_BYTES: usize = 1 << 20;
const MAX_MEASUREMENT_BYTES: usize = 16 << 10;

pub fn hello(hello: &Hello) -> Result<(), String> {
    check_node_name(&hello.name)?;
    if hello.encoded_len() > MAX_HELLO_BYTES {
        return Err(format!(
            "an agent's Hello may have at most {MAX_HELLO_BYTES} bytes"
        ));
    }
    if hello
        .inventory
        .as_ref()
        .is_some_and(|inventory| inventory.gpus.len() > MAX_GPUS)
    {
        return Err(format!("an agent may have at most {MAX_GPUS} GPUs"));
    }
    Ok(())
}

pub fn shorten(reason: &mut String) {
    reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
}

/// Makes the contract hold: a finite value if it is ok, and otherwise a reason and no value.
pub fn measurement(mut measurement: Measurement) -> Measurement {
    let refuse = |reason| Measurement::failed(Failure::Error, reason);
    shorten(&mut measurement.reason);
    if measurement.encoded_len() > MAX_MEASUREMENT_BYTES {
        return refuse("the agent sent a result that is too large to keep");
    }
    match measurement.status() {
        Status::Unspecified => {
            return refuse("the agent sent an unknown status: upgrade the coordinator");
        }
        Status::Ok if !is_finite(&measurement) => {
            return refuse("the result was not a finite number");
        }
        Status::Ok => measurement.reason.clear(),
        _ => {
            (measurement.value, measurement.stats) = (None, None);
            measurement.metrics.clear();
            if measurement.reason.is_empty() {
                measurement.reason = "the agent gave no reason: see its log".into();
            }
        }
    }
    measurement.set_failure(match (measurement.status(), measurement.failure()) {
        (Status::Failed, Failure::Unspecified) => Failure::Error,
        (Status::Failed, failure) => failure,
        _ => Failure::Unspecified,
    });
    measurement
}

fn is_finite(measurement: &Measurement) -> bool {
    let s = measurement.stats.unwrap_or_default();
    let value = measurement.value.unwrap_or(f32::NAN);
    [value, s.min, s.p50, s.mean, s.p99, s.max, s.stddev]
        .iter()
        .chain(measurement.metrics.values())
        .all(|number| number.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ok_cell_needs_a_finite_value() {
        for value in [None, Some(f32::NAN), Some(f32::INFINITY)] {
            let vetted = measurement(Measurement {
                value,
                ..Measurement::missing(Status::Ok, "")
            });
            assert_eq!((vetted.status(), vetted.value), (Status::Failed, None));
        }
    }

    #[test]
    fn a_failed_cell_gets_a_kind_and_a_bounded_reason_and_loses_its_value() {
        let reason = format!("x{}", "é".repeat(MAX_REASON_BYTES));
        let vetted = measurement(Measurement {
            value: Some(1.0),
            ..Measurement::missing(Status::Failed, reason)
        });
        assert_eq!((vetted.failure(), vetted.value), (Failure::Error, None));
        assert_eq!(vetted.reason.len(), MAX_REASON_BYTES - 1);
    }
}
