//! Two lists that name the same hosts in different ways, such as a hostfile and the agents.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::hostlist;

/// The name without its domain. An IP address has none.
fn short(name: &str) -> &str {
    let first = name.split('.').next().unwrap_or(name);
    match first.bytes().all(|byte| byte.is_ascii_digit()) {
        true => name,
        false => first,
    }
}

/// For each `written` name that is the long or the short form of a `known` one, that name. They
/// match only if neither list has another name with the same short form.
pub fn matches<'a>(
    written: impl IntoIterator<Item = &'a String>,
    known: impl IntoIterator<Item = &'a String>,
) -> HashMap<String, String> {
    let (written, known) = (by_short_name(written), by_short_name(known));
    let matched = |(short, name): (&str, Option<&str>)| {
        let (name, other) = (name?, (*known.get(short)?)?);
        let is_match = name != other && [name, other].contains(&short);
        is_match.then(|| (name.to_owned(), other.to_owned()))
    };
    written.into_iter().filter_map(matched).collect()
}

/// None where several names have it.
fn by_short_name<'a>(
    names: impl IntoIterator<Item = &'a String>,
) -> HashMap<&'a str, Option<&'a str>> {
    let mut found = HashMap::new();
    for name in names {
        let only = found.entry(short(name)).or_insert(Some(name.as_str()));
        only.take_if(|only| only != name);
    }
    found
}

/// A hostlist of the `known` names that differ from a `wrong` one only in their domain, their
/// letter case or the zeros before a number.
pub fn likely<'a>(
    wrong: impl IntoIterator<Item = &'a String>,
    known: impl IntoIterator<Item = &'a String>,
) -> Option<String> {
    let plain = |name: &String| {
        let pieces = hostlist::pieces(short(name)).map(|it| (it.trim_start_matches('0'), " "));
        String::from_iter(pieces.flat_map(<[_; 2]>::from)).to_ascii_lowercase()
    };
    let wrong = BTreeSet::from_iter(wrong);
    let wanted: HashSet<String> = wrong.iter().copied().map(plain).collect();
    let is_likely = |name: &&String| !wrong.contains(name) && wanted.contains(&plain(name));
    let likely = hostlist::fold(known.into_iter().filter(is_likely).map(String::as_str));
    (!likely.is_empty()).then_some(likely)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(list: &str) -> Vec<String> {
        hostlist::expand(list).unwrap()
    }

    #[test]
    fn long_and_short_names_match_where_there_is_no_doubt() {
        for (written, known, expected) in [
            ("a.lab b c", "a b.lab.org c", "a.lab=a b=b.lab.org"),
            ("a", "a.lab a.ib", ""),
            ("a.lab a.ib", "a", ""),
            ("a a.lab", "a", ""),
            ("a.lab", "a.ib", ""),
            ("10.0.0.1", "10", ""),
        ] {
            let found = matches(&names(written), &names(known)).into_iter();
            let found = BTreeSet::from_iter(found.map(|(from, to)| format!("{from}={to}")));
            assert_eq!(Vec::from_iter(found).join(" "), expected, "{written}");
        }
    }

    #[test]
    fn a_near_miss_gives_the_likely_names() {
        for (wrong, known, expected) in [
            ("n[01-03]", "n[1-12]", Some("n[1-3]")),
            ("N0", "n00.lab n", Some("n00.lab")),
            ("a", "a.lab a.ib", Some("a.ib,a.lab")),
            ("n4", "n[1-4] n40", None),
        ] {
            assert_eq!(likely(&names(wrong), &names(known)).as_deref(), expected);
        }
    }
}
