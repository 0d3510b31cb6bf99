//! Reads an exported run one row at a time, whatever the order of its fields and its layout.

use std::{
    fmt,
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use fleetmark_proto::v1::{Endpoint, Status};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

use super::{
    outcome::Origin,
    pairing::{Pairing, Reading, Row, Side},
};
use crate::view::json::{self, FORMAT_VERSION};

pub fn read(pairing: &mut Pairing, side: Side, path: &Path) -> Result<()> {
    let name = path.display();
    let unreadable = || format!("cannot read {name}; give a run's number or an exported file");
    let file = File::open(path).with_context(unreadable)?;
    // Shells on Windows save what they redirect as UTF-16, or with a byte order mark.
    let text = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(file);
    let mut text = BufReader::with_capacity(64 << 10, text);
    text.fill_buf().with_context(unreadable)?;
    let mut json = serde_json::Deserializer::from_reader(text);
    let origin = json.deserialize_map(Document { pairing, side });
    let origin = origin.and_then(|origin| json.end().map(|()| origin));
    let origin = origin.with_context(|| {
        format!("{name} is not a whole run from `coordinator export --format json`")
    })?;
    pairing.finish(
        side,
        Origin {
            file: Some(name.to_string()),
            ..origin
        },
    );
    Ok(())
}

struct Document<'a> {
    pairing: &'a mut Pairing,
    side: Side,
}

impl<'de> Visitor<'de> for Document<'_> {
    type Value = Origin;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object with `run` and `results`")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Origin, M::Error> {
        let (mut origin, mut has_version, mut has_results) = (None, false, false);
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "format_version" => match map.next_value::<u32>()? {
                    FORMAT_VERSION => has_version = true,
                    other => {
                        return Err(M::Error::custom(format!(
                            "it has format version {other}, and this program reads {FORMAT_VERSION}"
                        )));
                    }
                },
                "run" => origin = Some(map.next_value()?),
                "benchmarks" => self
                    .pairing
                    .describe(map.next_value::<Vec<json::Benchmark>>()?),
                "results" | "retests" => {
                    let is_retest = key == "retests";
                    has_results |= !is_retest;
                    map.next_value_seed(Rows {
                        pairing: self.pairing,
                        side: self.side,
                        is_retest,
                    })?;
                }
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        match (has_version, has_results) {
            (false, _) => Err(M::Error::missing_field("format_version")),
            (_, false) => Err(M::Error::missing_field("results")),
            _ => origin.ok_or_else(|| M::Error::missing_field("run")),
        }
    }
}

/// What a comparison needs of a `json::Cell`.
#[derive(Deserialize)]
struct Written {
    benchmark: String,
    params: Map<String, Value>,
    from: json::Endpoint,
    to: Option<json::Endpoint>,
    status: String,
    value: Option<f32>,
    unit: String,
    stats: Option<json::Stats>,
}

struct Rows<'a> {
    pairing: &'a mut Pairing,
    side: Side,
    is_retest: bool,
}

impl Rows<'_> {
    fn add(&mut self, written: Written) -> Result<()> {
        let Written {
            benchmark,
            params,
            value,
            ..
        } = written;
        let status = Status::from_str_name(&format!("STATUS_{}", written.status.to_uppercase()));
        let status = status.context("a row has an unknown status")?;
        ensure!(
            status != Status::Ok || value.is_some(),
            "a row is `ok` and has no value"
        );
        let end = |json::Endpoint { node, gpu }| Endpoint { node, gpu };
        let row = Row {
            spec: self
                .pairing
                .spec(&json::Spec { benchmark, params }, &written.unit)?,
            from: end(written.from),
            to: written.to.map(end),
            reading: Reading::new(status, value),
            stats: written.stats,
            is_retest: self.is_retest,
        };
        self.pairing.add(self.side, row)
    }
}

impl<'de> DeserializeSeed<'de> for Rows<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Rows<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of results")
    }

    fn visit_seq<S: SeqAccess<'de>>(mut self, mut rows: S) -> Result<(), S::Error> {
        while let Some(written) = rows.next_element()? {
            self.add(written).map_err(S::Error::custom)?;
        }
        Ok(())
    }
}
