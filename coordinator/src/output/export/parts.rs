//! CSV with a row for each part that a finding names, for a vendor.

use std::io::Write;

use anyhow::Result;
use fleetmark_output::{RunData, follow_up, json};
use fleetmark_program::say;
use fleetmark_results::{parts, words};

use super::{MAX_FIELD_CHARACTERS, inert};

const HEADER: &str = "run,simulated,finding,node,kind,part,role,model,serial,uuid,\
    board_part_number,slot,vbios,port,guid,firmware,pci_address,symptom,confirmed,benchmark,evidence";
/// A spreadsheet shows a longer whole number with an exponent.
const PLAIN_DIGITS: usize = 11;

pub fn write(out: &mut dyn Write, data: &RunData) -> Result<()> {
    let mut csv = csv::WriterBuilder::new()
        .has_headers(false)
        .from_writer(out);
    csv.write_record(HEADER.split(','))?;
    let bounded = |text: &str| inert(&words::excerpt(text, MAX_FIELD_CHARACTERS));
    for (number, finding) in (1..).zip(data.findings()) {
        let json::Finding { symptom, .. } = finding.into();
        let evidence = bounded(&(data.mark() + &finding.summary));
        for part in parts::of(&data.layout, &data.site, finding) {
            let ids = part.ids;
            let ids = [
                ids.model,
                ids.serial,
                ids.uuid,
                ids.board_part_number,
                ids.slot,
                ids.vbios,
                ids.port,
                ids.guid,
                ids.firmware,
                ids.pci_address,
            ];
            csv.serialize((
                (data.run.id, data.run.simulated, number),
                literal(part.node.unwrap_or_default()),
                (part.kind.word(), literal(part.name), part.role.word()),
                ids.map(literal),
                (&symptom, finding.confirmed),
                (inert(&finding.benchmark), &evidence),
            ))?;
        }
    }
    let earlier = follow_up::unchecked(&data.layout, data.verdict.as_ref());
    if let unchecked @ 1.. = earlier.count() as u64 {
        say(&format!(
            "This retest could not check {}, whose parts are not listed.",
            words::counted(unchecked, "earlier finding")
        ));
    } else if data.findings().is_empty() {
        say(&format!(
            "{}. It has no findings, so no part is listed.",
            data.heading()
        ));
    }
    Ok(csv.flush()?)
}

/// An identifier that a spreadsheet will not turn into a formula, a rounded number, a date or a time.
fn literal(text: &str) -> String {
    let text = inert(&words::excerpt(text, MAX_FIELD_CHARACTERS));
    let is_plain =
        text.len() <= PLAIN_DIGITS && text.parse::<u64>().is_ok_and(|it| it.to_string() == text);
    let is_number = text.parse::<f64>().is_ok() && text.contains(|c: char| c.is_ascii_digit());
    let is_date_part =
        |c: char| c.is_ascii_digit() || ":.,-/".contains(c) && text.matches(c).count() <= 2;
    let is_date = !text.is_empty() && text.chars().all(is_date_part);
    match !is_plain && (is_number || is_date) {
        true => format!("'{text}"),
        false => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_spreadsheet_would_change_gets_an_apostrophe() {
        for text in [
            "1654922007654",
            "0324",
            "12E5",
            "1.10",
            "12.28.2006",
            "0000:18:00.0",
            "3-1",
            "=1+1",
            "-5",
        ] {
            assert_eq!(literal(text), format!("'{text}"));
        }
        for text in [
            "",
            "0",
            "7",
            "n07:3",
            "96.00.74.00.01",
            "0000:1b:00.0",
            "1070:1203:0012:3456",
            "692-2G520-0200-000",
        ] {
            assert_eq!(literal(text), text);
        }
    }
}
