//! Slurm's notation for sets of nodes: `n[01-04],login`.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, HashSet},
};

use fleetmark_proto::check_node_name;

/// The most names that one hostlist may stand for.
pub const MAX_HOSTS: usize = 65_536;
/// A longer run of digits might not fit a `u64`.
const MAX_DIGITS: usize = 18;

/// Why a hostlist is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostlistError {
    #[error("the hostlist names no node")]
    Empty,
    #[error("{0:?} has a '[' that is never closed")]
    Unclosed(String),
    #[error("{0:?} is not a number or a range such as 1-8")]
    NotARange(String),
    #[error("the range {0} runs backwards: put the lower number first")]
    Descending(String),
    #[error("the hostlist names more than {MAX_HOSTS} nodes")]
    TooMany,
    #[error("{0}")]
    Name(String),
}

/// The names in a hostlist, each once, in the order written.
pub fn expand(hostlist: &str) -> Result<Vec<String>, HostlistError> {
    let (mut names, mut seen) = (Vec::new(), HashSet::new());
    let mut count = 0_usize;
    for item in items(hostlist) {
        let pattern = Pattern::parse(item)?;
        count = count.saturating_add(pattern.count());
        if count > MAX_HOSTS {
            return Err(HostlistError::TooMany);
        }
        let unseen = |name: &String| seen.insert(name.clone());
        names.extend(pattern.names()?.into_iter().filter(unseen));
    }
    if count == 0 {
        return Err(HostlistError::Empty);
    }
    Ok(names)
}

/// Splits at the commas and white space outside brackets.
fn items(hostlist: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    hostlist
        .split(move |c: char| {
            inside = c == '[' || (inside && c != ']');
            !inside && (c == ',' || c.is_whitespace())
        })
        .filter(|item| !item.is_empty())
}

/// One item of a hostlist: bracket groups, each after some text, and then more text.
struct Pattern<'a> {
    groups: Vec<(&'a str, Vec<Range>)>,
    tail: &'a str,
}

impl<'a> Pattern<'a> {
    fn parse(item: &'a str) -> Result<Self, HostlistError> {
        // A range takes far more memory than its text.
        if item.matches(['[', ',']).count() > MAX_HOSTS {
            return Err(HostlistError::TooMany);
        }
        let mut groups = Vec::new();
        let mut tail = item;
        while let Some((text, rest)) = tail.split_once('[') {
            let (ranges, rest) = rest
                .split_once(']')
                .ok_or_else(|| HostlistError::Unclosed(excerpt(item)))?;
            let ranges = ranges.split(',').map(Range::parse);
            groups.push((text, ranges.collect::<Result<_, _>>()?));
            tail = rest;
        }
        Ok(Self { groups, tail })
    }

    fn count(&self) -> usize {
        let size = |ranges: &[Range]| ranges.iter().map(Range::len).fold(0, usize::saturating_add);
        let sizes = self.groups.iter().map(|(_, ranges)| size(ranges));
        sizes.fold(1, usize::saturating_mul)
    }

    /// Checks each name as it grows, so that a long pattern is refused before it is multiplied.
    fn names(&self) -> Result<Vec<String>, HostlistError> {
        let checked = |name: String| match check_node_name(&name) {
            Ok(()) => Ok(name),
            Err(cause) => Err(HostlistError::Name(cause)),
        };
        let mut heads = vec![String::new()];
        for (text, ranges) in &self.groups {
            let numbers: Vec<String> = ranges.iter().flat_map(Range::numbers).collect();
            heads = heads
                .iter()
                .flat_map(|head| numbers.iter().map(move |n| format!("{head}{text}{n}")))
                .map(checked)
                .collect::<Result<_, _>>()?;
        }
        let whole = heads.into_iter().map(|head| head + self.tail);
        whole.map(checked).collect()
    }
}

/// Consecutive numbers, padded to the width of the first.
struct Range {
    first: u64,
    last: u64,
    width: usize,
}

impl Range {
    fn parse(text: &str) -> Result<Self, HostlistError> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let (first, last) = (first.trim(), last.trim());
        let number = |digits| number(digits).ok_or_else(|| HostlistError::NotARange(excerpt(text)));
        let range = Self {
            first: number(first)?,
            last: number(last)?,
            width: first.len(),
        };
        if range.first > range.last {
            return Err(HostlistError::Descending(format!("{first}-{last}")));
        }
        Ok(range)
    }

    fn len(&self) -> usize {
        usize::try_from(self.last - self.first + 1).unwrap_or(usize::MAX)
    }

    fn padded(&self, number: u64) -> String {
        format!("{number:0width$}", width = self.width)
    }

    fn numbers(&self) -> impl Iterator<Item = String> {
        (self.first..=self.last).map(|number| self.padded(number))
    }
}

fn number(digits: &str) -> Option<u64> {
    let plain = digits.len() <= MAX_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| plain)
}

fn excerpt(text: &str) -> String {
    text.chars().take(80).collect()
}

/// A short hostlist that stands for exactly these names.
pub fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names: Vec<&str> = names.into_iter().collect();
    names.sort_by(|a, b| natural_cmp(a, b));
    names.dedup();
    let mut items: Vec<Vec<String>> = names
        .into_iter()
        .map(|name| pieces(name).map(str::to_owned).collect())
        .collect();
    let longest = items.iter().map(Vec::len).max().unwrap_or(0);
    for position in (0..longest).rev() {
        items = fold_position(items, position);
    }
    let items: Vec<String> = items.iter().map(|pieces| pieces.concat()).collect();
    items.join(",")
}

/// Merges the items that differ only in the number at `position`, and keeps their order.
fn fold_position(items: Vec<Vec<String>>, position: usize) -> Vec<Vec<String>> {
    let mut merged: Vec<(Vec<String>, Vec<String>)> = Vec::new();
    let mut places = BTreeMap::new();
    for mut item in items {
        let Some(piece) = item.get_mut(position).filter(|p| number(p).is_some()) else {
            merged.push((item, Vec::new()));
            continue;
        };
        let digits = std::mem::take(piece);
        let place = *places.entry(item.clone()).or_insert_with(|| {
            merged.push((item, Vec::new()));
            merged.len() - 1
        });
        merged[place].1.push(digits);
    }
    let fill = |(mut item, numbers): (Vec<String>, Vec<String>)| {
        match numbers.as_slice() {
            [] => {}
            [only] => item[position].clone_from(only),
            several => item[position] = bracket(several),
        }
        item
    };
    merged.into_iter().map(fill).collect()
}

fn bracket(numbers: &[String]) -> String {
    let mut ranges: Vec<Range> = Vec::new();
    for digits in numbers {
        match ranges.last_mut() {
            Some(range) if range.padded(range.last + 1) == *digits => range.last += 1,
            _ => ranges.extend(Range::parse(digits)),
        }
    }
    let written = ranges.iter().map(|range| match range.len() {
        1 => range.padded(range.first),
        _ => format!("{}-{}", range.padded(range.first), range.padded(range.last)),
    });
    format!("[{}]", written.collect::<Vec<_>>().join(","))
}

/// Cuts a name into its runs of digits and the text between them.
pub(crate) fn pieces(mut name: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let digits = name.chars().next()?.is_ascii_digit();
        let end = name.find(|c: char| c.is_ascii_digit() != digits);
        let (piece, rest) = name.split_at(end.unwrap_or(name.len()));
        name = rest;
        Some(piece)
    })
}

/// Orders names as people count them: `n2` before `n10`.
pub fn natural_cmp(a: &str, b: &str) -> Ordering {
    fn key(piece: &str) -> (usize, &str) {
        if piece.starts_with(|c: char| c.is_ascii_digit()) {
            let significant = piece.trim_start_matches('0');
            return (significant.len(), significant);
        }
        (usize::MAX, piece)
    }
    let by_value = pieces(a).map(key).cmp(pieces(b).map(key));
    by_value.then_with(|| a.cmp(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(names: &[String]) -> String {
        fold(names.iter().map(String::as_str))
    }

    #[test]
    fn real_hostlists_expand_exactly_and_fold_back() {
        let racks = "r0c8-ib r0c9-ib r0c10-ib r1c8-ib r1c9-ib r1c10-ib";
        for (hostlist, names, again) in [
            ("r7-[09-11]", "r7-09 r7-10 r7-11", "r7-[09-11]"),
            ("web01,web3", "web01 web3", "web[01,3]"),
            ("login", "login", "login"),
            ("r[0-1]c[8-10]-ib", racks, "r[0-1]c[8-10]-ib"),
            (" n10 n[1-2, 4],\nn2,a ", "n10 n1 n2 n4 a", "a,n[1-2,4,10]"),
        ] {
            let expanded = expand(hostlist).unwrap();
            assert_eq!(expanded.join(" "), names);
            assert_eq!(folded(&expanded), again);
        }
    }

    #[test]
    fn a_wrong_hostlist_is_refused_with_its_cause() {
        for (hostlist, cause) in [
            ("n[5-2]", "5-2 runs backwards"),
            ("n[1-", "never closed"),
            ("n[]", "not a number"),
            ("n[a-c]", "not a number"),
            ("n[+1]", "not a number"),
            ("n[[1]]", "not a number"),
            ("n1]", "not a node name"),
            (" , ", "names no node"),
        ] {
            let error = expand(hostlist).unwrap_err().to_string();
            assert!(error.contains(cause), "{hostlist}: {error}");
        }
    }

    #[test]
    fn the_limit_counts_products_and_sums() {
        assert_eq!(expand("n[1-65536]").unwrap().len(), MAX_HOSTS);
        let huge = "n[0-999999999999999999]".repeat(3);
        let long = "n[1]".repeat(MAX_HOSTS + 1);
        for hostlist in [
            "n[0-65536]",
            "n[1-65536],a",
            "r[1-300]n[1-300]",
            &huge,
            &long,
        ] {
            assert_eq!(expand(hostlist), Err(HostlistError::TooMany));
        }
    }

    #[test]
    fn numbers_sort_by_value() {
        let mut names = ["n10", "n2", "n", "m3", "n02", "n2a", "n0"];
        names.sort_by(|a, b| natural_cmp(a, b));
        assert_eq!(names, ["m3", "n", "n0", "n02", "n2", "n2a", "n10"]);
    }

    #[test]
    fn any_names_survive_folding() {
        let mut rng = fastrand::Rng::with_seed(11);
        let long = "9".repeat(20);
        let parts = ["0", "1", "2", "9", "10", "09", "-", "c", &long];
        for _ in 0..500 {
            let mut names: Vec<String> = (0..rng.usize(1..60))
                .map(|_| {
                    let tail = (0..rng.usize(..5)).map(|_| parts[rng.usize(..parts.len())]);
                    std::iter::once("n").chain(tail).collect()
                })
                .collect();
            let mut again = expand(&folded(&names)).unwrap();
            again.sort();
            names.sort();
            names.dedup();
            assert_eq!(again, names);
        }
    }
}
