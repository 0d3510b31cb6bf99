//! Numbers, names and other people's text, made fit for a terminal.

use std::{
    collections::BTreeMap,
    time::{Duration, UNIX_EPOCH},
};

use fleetmark_plan::hostlist;
use fleetmark_proto::v1::{Coverage, Endpoint, HardwareEvent, Layout, Run};

/// Marks everything that shows a simulated number.
pub const SIMULATED: &str = "SIMULATED";

/// In the note that names a run's absent nodes.
pub const NOT_CONNECTED: &str = "not connected when the run was submitted";

/// Puts text on one line, with nothing left in it that a terminal would obey.
pub fn clean(text: &str) -> String {
    let words = text.split(|c: char| is_obeyed(c) || c.is_whitespace());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join(" ")
}

/// As `clean`, but it keeps lines and their columns, which a compiler's carets point at.
pub fn clean_lines(text: &str) -> String {
    let line = |line: &str| line.replace(is_obeyed, " ").trim_end().to_owned();
    let lines: Vec<_> = text.lines().map(line).collect();
    lines.join("\n").trim_matches('\n').to_owned()
}

fn is_obeyed(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Cleans text and drops its middle if it is long: a library's cause may be at either end.
pub fn excerpt(text: &str, limit: usize) -> String {
    let text: Vec<char> = clean(text).chars().collect();
    if text.len() <= limit {
        return text.into_iter().collect();
    }
    let kept = limit.saturating_sub(3);
    let (head, tail) = (&text[..kept / 2], &text[text.len() - kept.div_ceil(2)..]);
    head.iter().chain(&['.'; 3]).chain(tail).collect()
}

/// A hostlist, cut short if the names do not fold well.
pub fn nodes<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const LIMIT: usize = 200;
    let names: Vec<_> = names.into_iter().collect();
    let folded = hostlist::fold(names.iter().copied());
    if folded.len() <= LIMIT {
        return clean(&folded);
    }
    let all = counted(names.len() as u64, "node");
    format!("{} ({all})", excerpt(&folded, LIMIT))
}

/// The endpoints of a job. Many are given by their number and their nodes.
pub fn members(members: &[Endpoint]) -> String {
    match members {
        [one] => clean(&one.to_string()),
        [a, b] => clean(&format!("{a} <-> {b}")),
        _ => {
            let by_node = members.chunk_by(|a, b| a.node == b.node);
            let on = nodes(by_node.map(|some| some[0].node.as_str()));
            let first = members.first().and_then(|it| it.gpu);
            match first.filter(|_| members.iter().all(|it| it.gpu == first)) {
                Some(gpu) => format!("GPU {gpu} of {on}"),
                None if members.iter().all(|it| it.gpu.is_none()) => on,
                None => format!("{} of {on}", counted(members.len() as u64, "GPU")),
            }
        }
    }
}

/// Exactly these endpoints, in any order, such as "n3:[0-6] n[1-2]:[0-7]". It is never cut.
pub fn folded(endpoints: impl IntoIterator<Item = Endpoint>) -> String {
    let mut by_node: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for Endpoint { node, gpu, .. } in endpoints {
        let gpus = by_node.entry(node).or_default();
        gpus.extend(gpu.map(|gpu| gpu.to_string()));
    }
    let mut alike: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for (node, gpus) in &mut by_node {
        gpus.sort();
        alike.entry(&*gpus).or_default().push(node);
    }
    let set = |(gpus, nodes): (&Vec<String>, Vec<&str>)| {
        let (nodes, gpus) = (
            hostlist::fold(nodes),
            hostlist::fold(gpus.iter().map(String::as_str)),
        );
        if gpus.is_empty() {
            nodes
        } else {
            format!("{nodes}:{gpus}")
        }
    };
    clean(&Vec::from_iter(alike.into_iter().map(set)).join(" "))
}

/// The word that users see for an enum's value: `FAILURE_WRONG_VALUE` is `wrong-value`.
pub fn word(wire_name: &str, prefix: &str) -> String {
    match wire_name.trim_start_matches(prefix) {
        "UNSPECIFIED" => "unknown".into(),
        name => name.to_ascii_lowercase().replace('_', "-"),
    }
}

/// A run's state in a word, marked if the run is simulated.
pub fn state(run: &Run) -> String {
    let state = word(run.state().as_str_name(), "RUN_STATE_");
    match run.simulated {
        true => format!("({SIMULATED}) {state}"),
        false => state,
    }
}

/// A value to so many significant digits, with an exponent only at the extremes.
pub fn figure(value: f32, digits: usize) -> String {
    if value == 0.0 {
        return "0".into();
    }
    let scientific = format!("{value:.*e}", digits - 1);
    // Taken after rounding, so that 9.999 has the digits of 10.
    let exponent = scientific.split_once('e').map(|(_, e)| e.parse::<i32>());
    match exponent {
        Some(Ok(exponent @ -3..=6)) => {
            let decimals = (digits as i32 - 1 - exponent).max(0) as usize;
            format!("{value:.decimals$}")
        }
        _ => scientific,
    }
}

/// A count with its thousands set apart.
pub fn count(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// Such as "1 cell" or "1,024 cells".
pub fn counted(number: u64, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", count(number))
}

/// Such as "a, b and c". None if there are no items.
pub fn listed(items: impl IntoIterator<Item = String>) -> Option<String> {
    let mut items = Vec::from_iter(items);
    let last = items.pop()?;
    Some(match items.is_empty() {
        true => last,
        false => format!("{} and {last}", items.join(", ")),
    })
}

/// Such as "pcie_replays 12 times" or "thermal_slowdown for 9 s", or only the name for a state or a single one.
pub fn event(event: &HardwareEvent) -> String {
    match event.count {
        seconds if let Some(name) = event.name.strip_suffix("_s") => {
            format!("{} for {} s", clean(name), count(seconds))
        }
        ..=1 => clean(&event.name),
        times => format!("{} {} times", clean(&event.name), count(times)),
    }
}

/// A duration, to the precision that a person cares about.
pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0..10 => format!("{:.1}s", duration.as_secs_f32()),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}

/// Unix milliseconds as a time that RFC 3339 can write. 0 means that it has not happened.
pub fn time(unix_ms: u64) -> Option<std::time::SystemTime> {
    const YEAR_10000: u64 = 253_402_300_800_000;
    (1..YEAR_10000)
        .contains(&unix_ms)
        .then(|| UNIX_EPOCH + Duration::from_millis(unix_ms))
}

/// Such as "2026-03-01 14:05 UTC".
pub fn date(unix_ms: u64) -> Option<String> {
    let written = humantime::format_rfc3339_seconds(time(unix_ms)?).to_string();
    Some(format!("{} {} UTC", &written[..10], &written[11..16]))
}

/// A sentence on the cells that are not a run's own.
pub fn kept_cells(layout: &Layout) -> Option<String> {
    let earlier = layout.earlier.as_ref()?;
    let (cells, id) = (counted(earlier.kept_cells, "cell"), earlier.id);
    let date = date(earlier.first_submitted_ms).unwrap_or_default();
    Some(format!(
        "The run keeps {cells} from run {id}, measured since {date}, and measures the rest."
    ))
}

/// The cells that ended with no value, such as `["2 failed", "6 skipped"]`.
pub fn shortfalls(coverage: &Coverage) -> Vec<String> {
    [
        (coverage.failed, "failed"),
        (coverage.timeout, "timed out"),
        (coverage.lost, "lost"),
        (coverage.skipped, "skipped"),
        (coverage.cancelled, "cancelled"),
    ]
    .into_iter()
    .filter(|(cells, _)| *cells > 0)
    .map(|(cells, how)| format!("{} {how}", count(cells)))
    .collect()
}

/// Such as "10 of 12 cells measured, 2 failed".
pub fn coverage(coverage: &Coverage) -> String {
    let planned = counted(coverage.planned, "cell");
    let mut parts = vec![format!("{} of {planned} measured", count(coverage.ok))];
    if coverage.partial > 0 {
        parts[0] += &format!(" ({} without some members)", count(coverage.partial));
    }
    parts.extend(shortfalls(coverage));
    let open = coverage.planned.saturating_sub(coverage.ended());
    if open > 0 {
        parts.push(format!("{} unfinished", count(open)));
    }
    parts.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_their_significant_digits() {
        for (value, text) in [
            (9.45, "9.45"),
            (9.999, "10.0"),
            (0.01234, "0.0123"),
            (12345.6, "12346"),
            (-2.5, "-2.50"),
            (3e12, "3.00e12"),
            (0.0, "0"),
        ] {
            assert_eq!(figure(value, 3), text);
        }
    }

    #[test]
    fn endpoints_fold_exactly_whatever_their_order() {
        let end = |(node, gpu): (&str, _)| Endpoint {
            nic: String::new(),
            node: node.into(),
            gpu,
        };
        let whole = (0..12).flat_map(|gpu| ["n2", "n1"].map(|node| (node, Some(gpu))));
        let ends = Vec::from_iter(whole.chain([("n3", Some(4)), ("host", None)]).map(end));
        assert_eq!(folded(ends.clone()), "host n[1-2]:[0-11] n3:4");
        assert_eq!(folded(ends.iter().rev().cloned()), folded(ends));
        assert_eq!(
            members(&["a1", "a2", "a3"].map(|it| end((it, None)))),
            "a[1-3]"
        );
    }

    #[test]
    fn an_excerpt_keeps_both_ends_on_one_line() {
        assert_eq!(excerpt("a\r\n\u{9b}b\u{202e}", 9), "a b");
        assert_eq!(excerpt("ééé middle end", 9), "ééé...end");
    }
}
