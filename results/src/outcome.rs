//! How a cell ended, made consistent, so that text and JSON tell the same story.

use fleetmark_proto::v1::{Failure, Measurement, Status};

/// Gives a measurement a known status, a finite value exactly if it is ok, and otherwise a reason.
pub fn normalise(measurement: Option<Measurement>) -> Measurement {
    let mut settled = measurement.unwrap_or_default();
    let fault = match settled.status() {
        Status::Ok if settled.value.is_some_and(f32::is_finite) => None,
        Status::Ok => Some("the measured value is not a finite number".to_owned()),
        Status::Unspecified => {
            let fault = format!("this version knows no status {}", settled.status);
            Some(format!("{fault} {}", settled.reason).trim_end().to_owned())
        }
        _ => None,
    };
    if let Some(fault) = fault {
        settled.set_status(Status::Failed);
        settled.set_failure(Failure::Error);
        settled.reason = fault;
    }
    settled.set_failure(match (settled.status(), settled.failure()) {
        (Status::Failed, Failure::Unspecified) => Failure::Error,
        (Status::Failed, failure) => failure,
        _ => Failure::Unspecified,
    });
    settled.metrics.retain(|_, figure| figure.is_finite());
    if settled.status() != Status::Ok {
        (settled.value, settled.stats) = (None, None);
        settled.metrics.clear();
        if settled.reason.is_empty() {
            settled.reason = "no reason was given".into();
        }
    }
    settled
}

/// Whether a status points at something broken, rather than at something not tried.
pub fn is_fault(status: Status) -> bool {
    matches!(status, Status::Failed | Status::Timeout | Status::Lost)
}

/// Orders statuses for the reader's attention: the most pressing is the greatest.
pub fn severity(status: Status) -> u8 {
    match status {
        Status::Unspecified | Status::Ok => 0,
        Status::Skipped => 1,
        Status::Cancelled => 2,
        Status::Lost => 3,
        Status::Timeout => 4,
        Status::Failed => 5,
    }
}
