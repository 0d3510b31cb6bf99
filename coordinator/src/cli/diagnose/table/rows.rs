//! A row for each pair, under a header that names the columns, or with none.

use anyhow::{Context, bail, ensure};
use csv::StringRecord;
use fleetmark_plan::spelling::quoted;

use super::{
    Builder, Choice, end,
    text::{self, SEPARATORS},
    values::{FAILED, is_among, is_value},
};

/// How far down the header may be.
const MAX_TITLE_LINES: usize = 100;
const MAX_TITLE_BYTES: usize = 1 << 20;
/// For from, to and value: the proper name, and others that people use.
const NAMES: [(&str, &str); 3] = [
    ("from", "src source from_node src_node node_a"),
    ("to", "dst dest destination target to_node dst_node node_b"),
    ("value", "latency bandwidth"),
];
/// Rows that differ in one of these are different measurements, and cannot be compared.
const KINDS: [&str; 5] = ["benchmark", "params", "unit", "size", "op"];

/// `--from`, `--to` and `--value`.
type Flags<'a> = [Option<&'a str>; 3];

struct Columns {
    separator: u8,
    /// Empty texts if the file has no header.
    headings: Vec<String>,
    /// For from, to and value: the columns that could be meant.
    candidates: [Vec<usize>; 3],
    names_value: bool,
}

pub fn read(text: &str, choice: &Choice, builder: &mut Builder) -> anyhow::Result<()> {
    let flags = [&choice.from, &choice.to, &choice.value].map(Option::as_deref);
    // Each line is tried afresh, since a title's quotes need not be paired.
    let top = &text[..text.floor_char_boundary(MAX_TITLE_BYTES)];
    let starts = top.match_indices(['\n', '\r']).map(|(end, _)| end + 1);
    let starts = [0].into_iter().chain(starts);
    let starts = starts.filter(|&start| !text[start..].starts_with(['\n', '\r']));
    let mut headers = starts.take(MAX_TITLE_LINES).flat_map(|start| {
        let named = move |it| Some((start, Columns::named(&top[start..], it, flags)?));
        SEPARATORS.into_iter().filter_map(named)
    });
    // A title may have the words "from" and "to", but is less likely to name a value too.
    let complete = headers.clone().find(|(_, columns)| columns.names_value);
    if let Some((start, columns)) = complete.or_else(|| headers.next()) {
        let above = text[..start].matches('\n').count() as u64;
        let mut rows = text::lines(&text[start..], columns.separator);
        let header = rows.next().unwrap_or_default().1;
        let rows = rows.filter(|(_, row)| *row != header);
        return columns.read(rows.map(|(line, row)| (above + line, row)), builder);
    }
    let lines = text.split_inclusive(['\n', '\r']);
    let plain = String::from_iter(lines.flat_map(|line| match line.split_once('#') {
        Some((data, _comment)) => [data, &line[line.trim_end().len()..]],
        None => [line, ""],
    }));
    for text in [&plain, &plain.replace([',', '\t'], " ")] {
        if let Some(columns) = SEPARATORS
            .iter()
            .find_map(|&it| Columns::unnamed(text, it, flags))
        {
            return columns.read(text::lines(text, columns.separator), builder);
        }
    }
    bail!(
        "it has no header with the columns from, to and value, and no grid of numbers whose rows \
         are in the order of its columns: choose columns by name or number with --from, --to and \
         --value, and start a title with # if there is no header"
    )
}

/// A unit may follow a name, as in "Value (us)".
fn name(heading: &str) -> String {
    let name = heading.split(['(', '[']).next().unwrap_or_default();
    name.trim().to_lowercase().replace([' ', '-'], "_")
}

fn numbered(flag: &str) -> Option<usize> {
    flag.parse::<usize>().ok()?.checked_sub(1)
}

impl Columns {
    /// If the first line is a header: it has a column for each role, and names an end.
    fn named(text: &str, separator: u8, flags: Flags) -> Option<Self> {
        let mut lines = text::lines(text, separator).map(|(_, fields)| fields);
        let fields = lines.next()?;
        let row = lines
            .take(MAX_TITLE_LINES)
            .find(|row| !row[0].starts_with('#'));
        let row = row.as_ref().unwrap_or(&fields);
        let mut headings: Vec<String> = Vec::new();
        // Spaces also set off a comment's mark and a unit, which have no column under them.
        let has_surplus = separator == b' ' && fields.len() > row.len();
        let has_mark = usize::from(has_surplus && &fields[0] == "#");
        for field in fields.iter().skip(has_mark) {
            match headings.last_mut() {
                Some(last) if has_surplus && field.starts_with(['(', '[']) => *last += field,
                _ => headings.push(field.to_owned()),
            }
        }
        // Later rows may write the unit out.
        headings.resize(fields.len() - has_mark, String::new());
        let names = Vec::from_iter(headings.iter().map(|heading| name(heading)));
        let such = |is: &dyn Fn(usize) -> bool| Vec::from_iter((0..names.len()).filter(|&i| is(i)));
        let among = |wanted: &str| such(&|column| is_among(wanted, &names[column]));
        let [from, to, mut value] = [0, 1, 2].map(|role| match (flags[role], NAMES[role]) {
            (Some(flag), _) => numbered(flag).map_or_else(|| among(&name(flag)), |it| vec![it]),
            (None, (proper, others)) if among(proper).is_empty() => among(others),
            (None, (proper, _)) => among(proper),
        });
        let names_value = !value.is_empty();
        if !names_value && flags[2].is_none() {
            let is_taken = |i| {
                [&from, &to].iter().any(|it| it.binary_search(&i).is_ok())
                    || KINDS.contains(&&*names[i])
            };
            value =
                such(&|i| !is_taken(i) && !names[i].is_empty() && row.get(i).is_some_and(is_value));
        }
        let candidates = [from, to, value];
        let is_named = flags[..2]
            .iter()
            .any(|flag| flag.and_then(numbered).is_none());
        let has_all = !candidates.iter().any(Vec::is_empty);
        (is_named && has_all).then_some(Self {
            separator,
            headings,
            candidates,
            names_value,
        })
    }

    /// If the first line is a row: from, to and value, unless flags number the columns.
    fn unnamed(text: &str, separator: u8, flags: Flags) -> Option<Self> {
        let (_, row) = text::lines(text, separator).next()?;
        let [from, to, value] = [0, 1, 2].map(|role| flags[role].map_or(Some(role), numbered));
        let is_row = end(row.get(from?)?).is_ok()
            && end(row.get(to?)?).is_ok()
            && is_value(row.get(value?)?);
        let is_clear = flags[2].is_some() || row.iter().skip(3).all(str::is_empty);
        (is_row && is_clear).then_some(Self {
            separator,
            headings: vec![String::new(); row.len()],
            candidates: [vec![from?], vec![to?], vec![value?]],
            names_value: false,
        })
    }

    fn column(&self, role: usize) -> anyhow::Result<usize> {
        let (found, flag) = (&self.candidates[role], NAMES[role].0);
        if let [column] = found[..] {
            ensure!(
                column < self.headings.len(),
                "it has no column {}",
                column + 1
            );
            return Ok(column);
        }
        let names = found.iter().take(20).map(|&it| quoted(&self.headings[it]));
        let names = Vec::from_iter(names).join(" and ");
        bail!("the columns {names} could each be meant: choose one with --{flag}")
    }

    fn read(
        &self,
        mut rows: impl Iterator<Item = (u64, StringRecord)>,
        builder: &mut Builder,
    ) -> anyhow::Result<()> {
        let (from, to, value) = (self.column(0)?, self.column(1)?, self.column(2)?);
        ensure!(
            from != to && from != value && to != value,
            "--from, --to and --value need a column each"
        );
        let names = Vec::from_iter(self.headings.iter().map(|heading| name(heading)));
        let named = |wanted: &str| names.iter().position(|name| name == wanted);
        let [status, better, simulated, members] =
            ["status", "better", "simulated", "members"].map(named);
        let kinds = KINDS.map(named);
        let mut first = None;
        let mut add = |line: u64, row: &StringRecord| {
            let field =
                |column: Option<usize>| column.and_then(|it| row.get(it)).unwrap_or_default();
            let [sender, receiver, value] = [from, to, value].map(|it| field(Some(it)));
            let repeats = |text: &str, column: usize| text.eq_ignore_ascii_case(&names[column]);
            if row[0].starts_with('#') || repeats(sender, from) && repeats(receiver, to) {
                return Ok(());
            }
            ensure!(
                row.iter()
                    .skip(names.len())
                    .take_while(|it| !it.starts_with('#'))
                    .all(str::is_empty),
                "it has more fields than the header; a decimal comma needs quotes, or semicolons between the fields"
            );
            ensure!(
                !receiver.is_empty() || field(members).is_empty(),
                "it is the result of a group, and only pairs can be diagnosed from a file; `coordinator show` has the verdict of that run"
            );
            let kind = kinds.map(field);
            let (first_line, first) = first.get_or_insert_with(|| {
                let stated = |text: &str| (!text.is_empty()).then(|| text.to_owned());
                let table = &mut builder.table;
                (table.benchmark, table.better) = (stated(kind[0]), stated(field(better)));
                table.unit = stated(kind[2]).or(text::unit(&self.headings[self.candidates[2][0]]));
                (line, kind.map(str::to_owned))
            });
            for ((name, now), first) in KINDS.iter().zip(kind).zip(first) {
                ensure!(
                    now.eq_ignore_ascii_case(first),
                    "its {name} is {}, and that of line {first_line} is {}: keep the rows of one measurement only",
                    quoted(now),
                    quoted(first)
                );
            }
            builder.table.simulated |= field(simulated).eq_ignore_ascii_case("true");
            let has_failed = status.is_some() && is_among(FAILED, field(status));
            let value = value
                .split_once(" #")
                .map_or(value, |(value, _)| value.trim());
            builder.add(
                sender,
                receiver,
                if has_failed { "failed" } else { value },
                line,
            )
        };
        rows.try_for_each(|(line, row)| add(line, &row).with_context(|| format!("line {line}")))
    }
}
