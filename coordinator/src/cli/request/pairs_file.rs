//! A list of pairs, one to a line: `n1 n2` or `n1:0,n2:3`.

use std::collections::HashSet;

use anyhow::{Context, bail, ensure};
use fleetmark_proto::v1::{Endpoint, Pair};

use crate::plan::{MAX_LISTED_PAIRS, check_pair, spelling, split_endpoint};

/// Column names that no one would give to two nodes.
const HEADERS: [[&str; 2]; 7] = [
    ["from", "to"],
    ["src", "dst"],
    ["src", "dest"],
    ["source", "destination"],
    ["source", "target"],
    ["from_node", "to_node"],
    ["node_a", "node_b"],
];

/// The pairs in the order written. A pairing measures both directions, so `b a` repeats `a b`.
pub fn parse(text: &str) -> anyhow::Result<Vec<Pair>> {
    let text = text.replace("\r\n", "\n");
    let rows = (1..).zip(text.split(['\n', '\r']).map(fields));
    let rows = rows.filter(|(_, fields)| !fields.is_empty() && fields != &["sep="]);
    let title_end = title_end(rows.clone())?;
    let mut seen = HashSet::new();
    let mut pairs = Vec::new();
    for (line, fields) in rows.filter(|(line, fields)| *line > title_end && !is_header(fields)) {
        let pair = pair(&fields).with_context(|| format!("line {line}"))?;
        let mut ends = [&pair.a, &pair.b].map(|end| end.as_ref().map(Endpoint::to_string));
        ends.sort();
        if seen.insert(ends) {
            pairs.push(pair);
        }
        ensure!(
            pairs.len() <= MAX_LISTED_PAIRS,
            "it lists more than {MAX_LISTED_PAIRS} pairs"
        );
    }
    ensure!(!pairs.is_empty(), "it lists no pair");
    Ok(pairs)
}

/// The header's line, or 0 if there is none. Two words can be a title or a pair of nodes, and
/// digits are the only hint of which, so a doubt is the user's to settle.
fn title_end<'a>(
    mut rows: impl Iterator<Item = (usize, Vec<&'a str>)> + Clone,
) -> anyhow::Result<usize> {
    let has_digit = |field: &&str| field.contains(|c: char| c.is_ascii_digit());
    let is_numbered = |fields: &[&str]| pair(fields).is_ok() && fields.iter().all(has_digit);
    let header = rows.clone().find(|(_, fields)| is_header(fields));
    let numbered = rows.clone().find(|(_, fields)| is_numbered(fields));
    match (header, numbered, rows.next()) {
        (Some((header, _)), Some((line, _)), _) if line < header => bail!(
            "line {line} is above the header and looks like a pair: move it down, or start it with #"
        ),
        (Some((header, _)), ..) => Ok(header),
        (None, Some(_), Some((line, first)))
            if first.len() == 2 && !first.iter().any(has_digit) =>
        {
            bail!(
                "line {line} looks like a title: start it with #, or put the header from,to above it if it is a pair"
            )
        }
        (None, ..) => Ok(0),
    }
}

/// No node's name has any of these characters, so each of them can separate.
fn fields(line: &str) -> Vec<&str> {
    let data = line.split_once('#').map_or(line, |(data, _comment)| data);
    data.split(|c: char| c.is_whitespace() || ",;|\"'\u{feff}".contains(c))
        .filter(|field| !field.is_empty())
        .collect()
}

fn is_header(fields: &[&str]) -> bool {
    let [a, b] = fields else { return false };
    HEADERS
        .iter()
        .any(|[from, to]| spelling::same(from, a) && spelling::same(to, b))
}

fn pair(fields: &[&str]) -> anyhow::Result<Pair> {
    let [a, b] = fields else {
        bail!(
            "{} is not a pair: write two ends, as in `n1 n2` or `n1:0,n2:3`, \
             or start the line with #",
            spelling::quoted(&fields.join(" "))
        );
    };
    let pair = Pair {
        a: Some(endpoint(a)?),
        b: Some(endpoint(b)?),
    };
    check_pair(&pair)?;
    Ok(pair)
}

fn endpoint(field: &str) -> anyhow::Result<Endpoint> {
    let (node, gpu) = split_endpoint(field);
    Ok(Endpoint {
        node: node.to_owned(),
        gpu: gpu.ok().with_context(|| {
            format!(
                "{} needs a GPU's number after its colon",
                spelling::quoted(field)
            )
        })?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        for text in [
            "n1 n2\nn1:0,n3:7\n",
            "sep=;\nn1;n2\nn1:0;n3:7",
            "n1\tn2\r\n\r\n  n1:0 ; n3:7 ;; # the slow one\r\n,,",
            "\"n1\",\"n2\"\r\"n1:0\",\"n3:7\"",
            "Suspect links\nsep=;\n\nFrom;To\nn1;n2\nn2;n1\nFrom;To\nn1:0;n3:7",
        ] {
            let ends = parse(text).unwrap().into_iter().flat_map(|p| [p.a, p.b]);
            let ends: Vec<String> = ends.flatten().map(|end| end.to_string()).collect();
            assert_eq!(ends, ["n1", "n2", "n1:0", "n3:7"], "{text:?}");
        }
    }

    #[test]
    fn a_wrong_line_is_named_with_its_cause() {
        for (text, cause) in [
            (
                "n1 n2\r\n\r\nn1 n2 n3",
                "line 3: \"n1 n2 n3\" is not a pair",
            ),
            ("n1 n1", "line 1: n1 cannot be paired with itself"),
            ("n1:x n2:0", "line 1: \"n1:x\" needs a GPU's number"),
            ("n[1-2] n3", "not a node name"),
            ("n1 n2\nfrom to\nn3 n4", "line 1 is above the header"),
            ("Slow links\nn1 n2", "line 1 looks like a title"),
            ("from,to\n# none\n", "lists no pair"),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
