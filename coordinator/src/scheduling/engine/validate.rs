//! Bounds on what agents send, so that the rest of the engine can trust it.

use std::collections::HashSet;

use fleetmark_proto::{
    MAX_REASON_BYTES, check_node_name,
    v1::{Check, Failure, HardwareEvent, Hello, Inventory, Measurement, Status, Surveyed},
};
use fleetmark_results::MAX_GPUS;
use prost::Message;

pub const MAX_AGENTS: usize = 65_536;
pub const MAX_BENCHMARKS: usize = 1024;
const MAX_HELLO_BYTES: usize = 1 << 20;
const MAX_MEASUREMENT_BYTES: usize = 16 << 10;
const MAX_EVENTS: usize = 64;
const MAX_NAME_BYTES: usize = 80;
const MAX_REMEDY_BYTES: usize = 400;
const MAX_CHECKS: usize = 32;
const MAX_CHECK_NAME_BYTES: usize = 32;
const MAX_CHECK_TEXT_BYTES: usize = 1 << 10;
/// For the text of all of an agent's checks.
const MAX_CHECKS_BYTES: usize = 8 << 10;

pub fn hello(hello: &Hello) -> Result<(), String> {
    check_node_name(&hello.name)?;
    if hello.encoded_len() > MAX_HELLO_BYTES {
        return Err(format!(
            "an agent's description of its node may have at most {MAX_HELLO_BYTES} bytes"
        ));
    }
    if !hello.inventory.as_ref().is_none_or(fits) {
        return Err(format!(
            "an agent may have at most {MAX_GPUS} GPUs, and as many RDMA ports with different names \
             of 1 to {MAX_NAME_BYTES} bytes"
        ));
    }
    Ok(())
}

/// Whether it is within the bounds of a Hello.
pub fn surveyed(answer: &Surveyed) -> bool {
    answer.encoded_len() <= MAX_HELLO_BYTES
        && (answer.inventory.as_ref()).map_or(answer.under_way, fits)
}

fn fits(inventory: &Inventory) -> bool {
    let (ports, mut names) = (&inventory.rdma_ports, HashSet::new());
    inventory.gpus.len().max(ports.len()) <= MAX_GPUS
        && ports
            .iter()
            .all(|it| (1..=MAX_NAME_BYTES).contains(&it.name.len()) && names.insert(&it.name))
}

/// Past the limit, those that operators act on are kept.
pub fn events(mut events: Vec<HardwareEvent>) -> Vec<HardwareEvent> {
    events.sort_by_key(|event| event.remedy.is_empty());
    events.truncate(MAX_EVENTS);
    for HardwareEvent { name, remedy, .. } in &mut events {
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        remedy.truncate(remedy.floor_char_boundary(MAX_REMEDY_BYTES));
    }
    events
}

/// What is kept of an agent's checks. Those that passed lose their text, so a healthy fleet costs
/// next to nothing.
pub fn checks(checks: &[Check]) -> Vec<Check> {
    let cut = |text: &str, most| text[..text.floor_char_boundary(most)].to_owned();
    let mut room = MAX_CHECKS_BYTES;
    let keep = |check: &Check| {
        let most = if check.has_passed() {
            0
        } else {
            MAX_CHECK_TEXT_BYTES
        };
        let [fix, found] = [&check.fix, &check.found].map(|text| {
            let kept = cut(text, most.min(room));
            room -= kept.len();
            kept
        });
        Check {
            name: cut(&check.name, MAX_CHECK_NAME_BYTES),
            status: check.status,
            found,
            fix,
        }
    };
    checks.iter().take(MAX_CHECKS).map(keep).collect()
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
    fn checks_are_bounded_and_only_problems_keep_their_text() {
        use fleetmark_proto::v1::CheckStatus;
        let long = "€".repeat(2000);
        let check = |status: CheckStatus| Check {
            name: long.clone(),
            status: status.into(),
            found: long.clone(),
            fix: "mend it".into(),
        };
        let mut sent = vec![check(CheckStatus::Miss); 50];
        sent[0] = check(CheckStatus::Ok);
        let kept = checks(&sent);
        assert_eq!(kept.len(), MAX_CHECKS);
        assert_eq!((kept[0].name.len(), &*kept[0].found), (30, ""));
        assert_eq!((kept[1].found.len(), &*kept[1].fix), (1023, "mend it"));
        let held = kept
            .iter()
            .map(|it| it.found.capacity() + it.fix.capacity());
        assert!(held.sum::<usize>() <= MAX_CHECKS_BYTES);
    }

    #[test]
    fn an_ok_cell_needs_a_finite_value() {
        for value in [None, Some(f32::NAN), Some(f32::INFINITY)] {
            let checked = measurement(Measurement {
                value,
                ..Measurement::missing(Status::Ok, "")
            });
            assert_eq!((checked.status(), checked.value), (Status::Failed, None));
        }
    }

    #[test]
    fn a_failed_cell_gets_a_kind_and_a_bounded_reason_and_loses_its_value() {
        let reason = format!("x{}", "é".repeat(MAX_REASON_BYTES));
        let checked = measurement(Measurement {
            value: Some(1.0),
            ..Measurement::missing(Status::Failed, reason)
        });
        assert_eq!((checked.failure(), checked.value), (Failure::Error, None));
        assert_eq!(checked.reason.len(), MAX_REASON_BYTES - 1);
    }
}
