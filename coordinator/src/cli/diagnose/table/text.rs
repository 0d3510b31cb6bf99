//! The lines and fields of a table, and the unit that a heading states.

use csv::{ReaderBuilder, StringRecord};

pub const SEPARATORS: [u8; 5] = *b",;\t| ";

/// The lines that have a field, each with its number from 1.
pub fn lines(text: &str, separator: u8) -> impl Iterator<Item = (u64, StringRecord)> {
    let mut csv = ReaderBuilder::new();
    csv.delimiter(separator).has_headers(false).flexible(true);
    let tidy = move |record: StringRecord| {
        // A record's position is that of the line ends before it.
        let start = record.position()?;
        let ahead = text.as_bytes().get(start.byte() as usize..)?.iter();
        let ends = ahead.take_while(|byte| b"\r\n".contains(byte));
        let number = start.line() + ends.filter(|&&byte| byte == b'\n').count() as u64;
        let fields = (record.iter()).map(|field| field.trim().trim_matches(['"', '\u{feff}']));
        // Columns that are lined up with spaces have no empty fields.
        let fields =
            StringRecord::from_iter(fields.filter(|it| separator != b' ' || !it.is_empty()));
        (!fields.as_slice().is_empty()).then_some((number, fields))
    };
    let records = csv.from_reader(text.as_bytes()).into_records();
    records.map_while(Result::ok).filter_map(tidy)
}

/// A rate such as GB/s is one word.
pub fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '/')
}

/// The last word that is a short time or a rate.
pub fn unit(heading: &str) -> Option<String> {
    let unit = |word: &str| match &*word.to_lowercase() {
        "us" | "usec" | "µs" | "μs" => Some("us".to_owned()),
        "ns" | "nsec" | "ms" | "msec" => Some(word[..2].to_lowercase()),
        rate => (["/s", "/sec", "bps"].iter().any(|end| rate.ends_with(end))).then(|| word.into()),
    };
    words(heading).rev().find_map(unit)
}
