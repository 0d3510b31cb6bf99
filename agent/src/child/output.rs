//! What a child printed, in bounded memory, and the few lines of it that explain a failure.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{self, Write},
};

use crate::text::plain;

/// This much is kept of the start, and as much of the end.
const KEPT_BYTES: usize = 64 << 10;
const LINE_BYTES: usize = 240;
const DIGEST_BYTES: usize = 850;
pub const SEPARATOR: &str = " | ";
/// ASCII's record separator.
const MARK: u8 = 0x1e;
const FAILURE_WORDS: &[&str] = &[
    "cannot",
    "denied",
    "error",
    "fail",
    "fatal",
    "no active",
    "no such",
    "not implemented",
    "panic",
    "unable",
];
const WARNING_WORDS: &[&str] = &["not found", "not support", "skip", "unsupported", "warn"];

#[derive(Default)]
pub struct Output {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    has_gap: bool,
}

/// Tells the parent that what this child has printed so far did no harm. It travels with the
/// output, as a message could overtake that.
pub fn mark_output() {
    let _ = io::stderr().write_all(&[MARK]);
}

/// Which of these lines most likely says why a child ended. Later ones tend to be its callers.
pub fn cause(lines: &[String]) -> Option<usize> {
    let first_with = |words| lines.iter().position(|line| has_any(line, words));
    first_with(FAILURE_WORDS).or_else(|| first_with(WARNING_WORDS))
}

impl Output {
    pub fn push(&mut self, mut bytes: &[u8]) {
        if let Some(mark) = bytes.iter().rposition(|&byte| byte == MARK) {
            (*self, bytes) = (Self::default(), &bytes[mark + 1..]);
        }
        let (head, tail) = bytes.split_at(bytes.len().min(KEPT_BYTES - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(KEPT_BYTES);
        self.tail.drain(..excess);
        self.has_gap |= excess > 0;
    }

    /// The lines that say most, in the order in which they were printed. A library often names the
    /// cause in an early warning and exits with something vaguer, so first warnings come before
    /// all but the last line.
    pub fn digest(&self) -> Vec<String> {
        let lines = self.lines();
        let all = || lines.iter().map(String::as_str).enumerate();
        let telling = || all().filter(|(_, line)| is_telling(line));
        let by_worth = (all().next_back().into_iter())
            .chain(telling().next())
            .chain(telling().next_back())
            .chain(telling())
            .chain(all().rev().take(8));
        let mut chosen = BTreeMap::new();
        let mut room = DIGEST_BYTES;
        for (number, line) in by_worth {
            let cost = line.len() + SEPARATOR.len();
            if cost <= room && !chosen.values().any(|&other| other == line) {
                room -= cost;
                chosen.insert(number, line);
            }
        }
        chosen.into_values().map(String::from).collect()
    }

    pub fn text(&self) -> String {
        let mut bytes = self.head.clone();
        let mut cut_off = 0;
        if self.has_gap {
            // Half a line on either side of the gap would mislead.
            let is_break = |byte: &u8| *byte == b'\n';
            bytes.truncate(bytes.iter().rposition(is_break).unwrap_or(KEPT_BYTES));
            bytes.push(b'\n');
            cut_off = self.tail.iter().position(is_break).unwrap_or(0);
        }
        bytes.extend(self.tail.range(cut_off..));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn lines(&self) -> Vec<String> {
        let text = self.text();
        let lines = text.lines().map(|line| plain(line, LINE_BYTES));
        let mut lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
        lines.dedup();
        lines
    }
}

fn is_telling(line: &str) -> bool {
    has_any(line, FAILURE_WORDS) || has_any(line, WARNING_WORDS)
}

fn has_any(line: &str, words: &[&str]) -> bool {
    let line = line.to_ascii_lowercase();
    words.iter().any(|word| line.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_output_is_kept_whole_and_made_plain() {
        let mut output = Output::default();
        output.push(b"one\r\n\ntw");
        output.push(b"o\x07 \xff");
        assert_eq!(output.digest(), ["one", "two \u{fffd}"]);
    }

    #[test]
    fn what_came_before_a_mark_is_forgotten() {
        let mut output = Output::default();
        output.push(b"warning: no GDRCopy\n\x1eone\n\x1ewarning: slow");
        output.push(b"\nverb 13 not implemented\naborting due to an error\n");
        let lines = output.digest();
        assert_eq!((lines.len(), cause(&lines)), (3, Some(1)));
    }

    #[test]
    fn an_early_warning_and_the_last_line_survive_a_flood_of_errors() {
        let mut output = Output::default();
        output.push(b"starting\nno nvidia_peermem detected. Skipping transport.\n");
        for number in 0..50_000 {
            output.push(format!("error: retry {number}\n").as_bytes());
        }
        output.push(b"giving up\n");
        assert_eq!(output.head.len() + output.tail.len(), 2 * KEPT_BYTES);
        let digest = output.digest().join(SEPARATOR);
        assert!(digest.starts_with("no nvidia_peermem"), "{digest}");
        assert!(digest.ends_with("retry 49999 | giving up"), "{digest}");
        assert!(digest.len() <= DIGEST_BYTES);
    }
}
