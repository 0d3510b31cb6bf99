//! A table of pair results, as people and spreadsheets save it.

use std::collections::HashMap;

use anyhow::{Context, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};
use fleetmark_proto::check_node_name;

use crate::{
    hostlist::MAX_HOSTS,
    plan::{spelling::quoted, split_endpoint},
    schedule::{MAX_GPUS, Place},
};

const SEPARATORS: [u8; 5] = *b",;\t| ";
/// The most lines of title above the header.
const MAX_TITLE_LINES: usize = 100;
const FROM: &[&str] = &["from", "src", "source", "from_node", "src_node", "node_a"];
const TO: &[&str] = &[
    "to",
    "dst",
    "dest",
    "destination",
    "target",
    "to_node",
    "dst_node",
    "node_b",
];
const VALUE: &[&str] = &["value", "latency", "bandwidth"];
/// Rows that differ in one of these are different measurements, and cannot be compared.
const KINDS: &[&str] = &["benchmark", "params", "unit", "size", "op"];
const BLANK: &[&str] = &[
    "",
    "-",
    "nan",
    "na",
    "n/a",
    "#n/a",
    "null",
    "none",
    "skipped",
    "cancelled",
    "lost",
];
const FAILED: &[&str] = &["fail", "failed", "error", "timeout", "inf", "infinity"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    Value(f32),
    Failed,
}

impl Reading {
    pub fn value(self) -> Option<f32> {
        match self {
            Self::Value(value) => Some(value),
            Self::Failed => None,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Row {
    pub from: Place,
    pub to: Place,
    pub reading: Reading,
}

#[derive(Debug, Default, PartialEq)]
pub struct Table {
    /// In the order in which they first appear.
    pub nodes: Vec<String>,
    pub rows: Vec<Row>,
    /// Rows that have no value.
    pub blank: u64,
    pub benchmark: Option<String>,
    /// What its `better` column says, if it has one.
    pub better: Option<String>,
    pub simulated: bool,
}

pub fn parse(text: &str) -> anyhow::Result<Table> {
    let (columns, title_lines, body) = find_header(text)?;
    let mut reader = Reader {
        columns,
        table: Table::default(),
        numbers: HashMap::new(),
        first: None,
        marks: Marks::default(),
    };
    let mut records = records(body, reader.columns.separator);
    let mut record = StringRecord::new();
    while records.read_record(&mut record)? {
        let line = title_lines as u64 + record.position().map_or(0, csv::Position::line);
        reader
            .add(&reader.columns.tidy(&record), line)
            .with_context(|| format!("line {line}"))?;
    }
    reader.marks.check()?;
    ensure!(!reader.table.rows.is_empty(), "it has no row with a value");
    Ok(reader.table)
}

fn records(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All);
    builder.from_reader(text.as_bytes())
}

struct Columns {
    separator: u8,
    names: Vec<String>,
    from: usize,
    to: usize,
    value: usize,
}

/// The columns, the number of lines up to the header, and the text after it.
fn find_header(text: &str) -> anyhow::Result<(Columns, usize, &str)> {
    let mut rest = text;
    for number in 1..=MAX_TITLE_LINES {
        let (line, after) = rest.split_at(rest.find(['\n', '\r']).unwrap_or(rest.len()));
        rest = after
            .strip_prefix("\r\n")
            .or(after.get(1..))
            .unwrap_or_default();
        for separator in SEPARATORS {
            if let Some(columns) =
                Columns::of(line, separator).with_context(|| format!("line {number}"))?
            {
                return Ok((columns, number, rest));
            }
        }
    }
    bail!("it has no header with the columns from, to and value")
}

impl Columns {
    fn of(line: &str, separator: u8) -> anyhow::Result<Option<Self>> {
        let Some(Ok(header)) = records(line, separator).records().next() else {
            return Ok(None);
        };
        let mut columns = Self {
            separator,
            names: Vec::new(),
            from: 0,
            to: 0,
            value: 0,
        };
        // A unit may follow a name, as in "Value (us)".
        let name = |field: &str| {
            field
                .split(['(', '['])
                .next()
                .unwrap_or_default()
                .trim()
                .to_lowercase()
                .replace([' ', '-'], "_")
        };
        columns.names = columns.tidy(&header).into_iter().map(name).collect();
        let [Some(from), Some(to), Some(value)] =
            [FROM, TO, VALUE].map(|spellings| columns.candidates(spellings))
        else {
            return Ok(None);
        };
        for found in [&from, &to, &value] {
            let names = Vec::from_iter(found.iter().map(|&column| quoted(&columns.names[column])));
            ensure!(
                found.len() == 1,
                "the columns {} could each be meant: name one of them from, to or value, and no other",
                names.join(" and ")
            );
        }
        Ok(Some(Self {
            from: from[0],
            to: to[0],
            value: value[0],
            ..columns
        }))
    }

    /// The columns with the proper name, or else those with another that people use.
    fn candidates(&self, spellings: &[&str]) -> Option<Vec<usize>> {
        let among = |names: &[&str]| {
            Vec::from_iter(
                (0..self.names.len()).filter(|&i| names.contains(&self.names[i].as_str())),
            )
        };
        [among(&spellings[..1]), among(spellings)]
            .into_iter()
            .find(|found| !found.is_empty())
    }

    /// Columns that are lined up with spaces have no empty fields.
    fn tidy<'a>(&self, record: &'a StringRecord) -> Vec<&'a str> {
        let fields = record
            .iter()
            .map(|field| field.trim_matches(['"', '\u{feff}']));
        fields
            .filter(|field| self.separator != b' ' || !field.is_empty())
            .collect()
    }

    fn field<'a>(&self, fields: &[&'a str], name: &str) -> Option<&'a str> {
        fields
            .get(self.names.iter().position(|known| known == name)?)
            .copied()
    }
}

struct Reader {
    columns: Columns,
    table: Table,
    /// By the name in lower case, as host names are compared.
    numbers: HashMap<String, usize>,
    /// The first row's line, its fields of [`KINDS`], and whether its ends are GPUs.
    first: Option<(u64, Vec<Option<String>>, bool)>,
    marks: Marks,
}

impl Reader {
    fn add(&mut self, fields: &[&str], line: u64) -> anyhow::Result<()> {
        let Columns {
            from, to, value, ..
        } = self.columns;
        let [from_text, to_text, value] =
            [from, to, value].map(|column| fields.get(column).copied().unwrap_or_default());
        let is_header = from_text.eq_ignore_ascii_case(&self.columns.names[from])
            && to_text.eq_ignore_ascii_case(&self.columns.names[to]);
        if fields.iter().all(|field| field.is_empty()) || fields[0].starts_with('#') || is_header {
            return Ok(());
        }
        let surplus = fields
            .iter()
            .skip(self.columns.names.len())
            .any(|field| !field.is_empty());
        ensure!(
            !surplus,
            "it has more fields than the header; a decimal comma needs quotes, or semicolons between the fields"
        );
        self.check_kind(fields, line, from_text.contains(':'))?;
        let (from, to) = (self.place(from_text)?, self.place(to_text)?);
        self.table.simulated |= self
            .columns
            .field(fields, "simulated")
            .is_some_and(|mark| mark.eq_ignore_ascii_case("true"));
        if from == to {
            return Ok(());
        }
        let status = self
            .columns
            .field(fields, "status")
            .unwrap_or_default()
            .to_lowercase();
        let reading = match value.to_lowercase().as_str() {
            word if FAILED.contains(&word) || FAILED.contains(&status.as_str()) => Reading::Failed,
            word if BLANK.contains(&word) => {
                self.table.blank += 1;
                return Ok(());
            }
            _ => self.marks.read(value, line)?,
        };
        self.table.rows.push(Row { from, to, reading });
        Ok(())
    }

    fn check_kind(&mut self, fields: &[&str], line: u64, has_gpu: bool) -> anyhow::Result<()> {
        let kind = KINDS.iter().map(|name| self.columns.field(fields, name));
        let (first_line, first, _) = self.first.get_or_insert_with(|| {
            (
                line,
                kind.clone().map(|field| field.map(str::to_owned)).collect(),
                has_gpu,
            )
        });
        for ((name, now), first) in KINDS.iter().zip(kind).zip(&*first) {
            let [now, first] = [now, first.as_deref()].map(Option::unwrap_or_default);
            ensure!(
                now.eq_ignore_ascii_case(first),
                "its {name} is {}, and that of line {first_line} is {}: keep the rows of one measurement only",
                quoted(now),
                quoted(first)
            );
        }
        if self.table.better.is_none() {
            self.table.better = self.columns.field(fields, "better").map(str::to_owned);
        }
        if self.table.benchmark.is_none() {
            self.table.benchmark = first[0].clone().filter(|name| !name.is_empty());
        }
        Ok(())
    }

    fn place(&mut self, text: &str) -> anyhow::Result<Place> {
        ensure!(!text.is_empty(), "it needs both a from and a to");
        let (node, gpu) = split_endpoint::<usize>(text);
        check_node_name(node).map_err(anyhow::Error::msg)?;
        let gpu = gpu
            .ok()
            .filter(|gpu| gpu.is_none_or(|gpu| gpu < MAX_GPUS))
            .with_context(|| format!("{} is neither NODE nor NODE:GPU", quoted(text)))?;
        ensure!(
            self.first
                .as_ref()
                .is_none_or(|first| first.2 == gpu.is_some()),
            "{} is not written like the first end: give every end a GPU number, or none",
            quoted(text)
        );
        let next = self.numbers.len();
        let index = *self
            .numbers
            .entry(node.to_ascii_lowercase())
            .or_insert(next);
        if index == next {
            ensure!(next < MAX_HOSTS, "the file has more than {MAX_HOSTS} nodes");
            self.table.nodes.push(node.to_owned());
        }
        Ok(Place::new(index, gpu))
    }
}

/// How the file writes numbers. A comma is taken for a decimal one unless a point follows it.
#[derive(Default)]
struct Marks {
    /// A number such as 1,234, with its line.
    doubtful: Option<(String, u64)>,
    /// Whether some number shows for sure that commas, or that points, are decimal.
    comma_is_decimal: bool,
    point_is_decimal: bool,
}

impl Marks {
    fn read(&mut self, text: &str, line: u64) -> anyhow::Result<Reading> {
        let bare = text.replace(|c: char| c.is_whitespace() || c == '\'', "");
        let plain = match (bare.rfind(','), bare.rfind('.')) {
            (None, point) => {
                self.point_is_decimal |= point.is_some_and(|point| bare.len() - point != 4);
                bare
            }
            (Some(comma), Some(point)) if comma < point => {
                self.point_is_decimal = true;
                bare.replace(',', "")
            }
            (Some(comma), point) => {
                if point.is_none()
                    && bare.len() - comma == 4
                    && comma <= 3
                    && !bare.starts_with('0')
                {
                    self.doubtful.get_or_insert((text.to_owned(), line));
                } else {
                    self.comma_is_decimal = true;
                }
                bare.replace('.', "").replace(',', ".")
            }
        };
        match plain.parse::<f32>() {
            // No link takes no time, and one that carries nothing is not just slow.
            Ok(0.0) => Ok(Reading::Failed),
            Ok(value) if value > 0.0 && value.is_finite() => Ok(Reading::Value(value)),
            _ => bail!(
                "the value {} is not a positive number with no unit",
                quoted(text)
            ),
        }
    }

    fn check(&self) -> anyhow::Result<()> {
        match &self.doubtful {
            Some((text, line)) if !self.comma_is_decimal || self.point_is_decimal => bail!(
                "line {line}: the comma in {} may mark decimals or thousands: write it with a point, or with no comma",
                quoted(text)
            ),
            _ => Ok(()),
        }
    }
}
