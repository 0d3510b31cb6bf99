mod browser;
mod groups;
mod sample;

use std::{fs, io::Read, os::unix::fs::symlink};

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetmark_proto::v1::{Better, Failure, Measurement, Status};
use fleetmark_results::baseline::Expected;
use serde_json::{Value, json};

use self::sample::{CORRUPT_NODE, HOSTILE, SLOW_NODE, Sample, measured};
use super::{budget::Budget, plane::badness};
use crate::output::Destination;

const SMALL: Sample = Sample {
    nodes: 4,
    gpus: 2,
    sizes: 3,
    noise: 0.01,
    name: |node| format!("n{node}"),
};
const MEDIUM: Sample = Sample { nodes: 64, ..SMALL };

/// A page's data, read as its script reads it.
pub struct Page {
    blobs: Vec<Vec<u8>>,
    document: Value,
}

impl Page {
    pub fn new(html: &str) -> Self {
        let unpack = |element: &str| {
            let packed = BASE64_STANDARD.decode(element.split('<').next().unwrap());
            let mut bytes = Vec::new();
            let read = flate2::read::ZlibDecoder::new(&*packed.unwrap()).read_to_end(&mut bytes);
            read.map(|_| bytes).unwrap()
        };
        let blobs: Vec<_> = html.split("class=\"blob\">").skip(1).map(unpack).collect();
        let document = serde_json::from_slice(blobs.last().unwrap()).unwrap();
        Self { blobs, document }
    }

    fn blob(&self, number: &Value) -> &[u8] {
        &self.blobs[number.as_u64().unwrap() as usize]
    }

    fn cells(&self, blob: &Value) -> Vec<Value> {
        let lines = serde_json::Deserializer::from_slice(self.blob(blob));
        lines.into_iter().map(Result::unwrap).collect()
    }

    /// The first spec's plane between nodes that has the first rail.
    fn plane(&self) -> &Value {
        let mut planes = self.document["sheets"][0]["planes"]
            .as_array()
            .unwrap()
            .iter();
        let found = planes.find(|plane| plane["rail"] == 0 || plane["kind"] == "all-rails");
        found.unwrap()
    }

    /// What a square is compared with.
    pub fn expected(&self, from: usize, to: usize) -> Expected {
        let (plane, bytes) = (self.plane(), self.blob(&self.plane()["blob"]));
        let class = bytes[bytes.len() / 2 + self.index(from, to)];
        let field = |name| {
            plane["references"][usize::from(class)]["expected"][name]
                .as_f64()
                .unwrap() as f32
        };
        Expected {
            typical: field("typical"),
            margin: field("margin"),
        }
    }

    fn index(&self, from: usize, to: usize) -> usize {
        let [block, columns] =
            ["block", "columns"].map(|n| self.plane()[n].as_u64().unwrap() as usize);
        from / block * columns + to / block
    }

    /// A square's value, or else its severity.
    pub fn square(&self, from: usize, to: usize) -> Result<f64, u8> {
        let plane = self.plane();
        let byte = self.blob(&plane["blob"])[self.index(from, to)];
        let level = byte.checked_sub(6).ok_or(byte)?;
        Ok(plane["levels"][usize::from(level)].as_f64().unwrap())
    }
}

#[test]
fn a_small_run_is_kept_whole_and_its_retests_apart() {
    let page = Page::new(&SMALL.render(Budget::DEFAULT));
    let sheet = &page.document["sheets"][0];
    let cells = page.cells(&sheet["details"]);
    assert_eq!(cells.len() as u64, SMALL.cells_in_a_spec());
    assert_eq!(sheet["detailed"], sheet["ended"]);
    let retests = page.cells(&page.document["retests"]);
    assert_eq!(retests.len(), 1);
    assert!(retests[0]["value"].as_f64().unwrap() < 1.0);
    let is_link = |cell: &&Value| ["from", "to"].map(|e| cell[e] == retests[0][e]) == [true; 2];
    let exact = cells.iter().find(is_link).unwrap()["value"]
        .as_f64()
        .unwrap();
    assert!((page.square(3, 0).unwrap() / exact - 1.0).abs() < 0.001);
    assert_eq!(page.square(0, 0), Err(0));
    assert_eq!(page.square(0, CORRUPT_NODE), Err(5));
}

#[test]
fn peoples_text_is_never_in_the_html() {
    let html = SMALL.render(Budget::DEFAULT);
    assert!(!html.contains("onerror"));
    assert_eq!(Page::new(&html).document["run"]["label"], HOSTILE);
}

#[test]
fn past_the_budget_the_failed_the_worst_and_a_named_link_are_kept_whole() {
    let budget = Budget {
        detail_bytes: 100_000,
        ..Budget::DEFAULT
    };
    let page = Page::new(&MEDIUM.render(budget));
    let sheet = &page.document["sheets"][0];
    let cells = page.cells(&sheet["details"]);
    assert_eq!(sheet["detailed"], cells.len());
    assert!(cells.len() < 500, "{}", cells.len());
    let count = |is: &dyn Fn(&Value) -> bool| cells.iter().filter(|cell| is(cell)).count();
    let touches = |cell: &Value, node: &str| ["from", "to"].iter().any(|e| cell[e]["node"] == node);
    assert!(count(&|cell| cell["reason"] == HOSTILE) >= 30);
    assert!(count(&|cell| touches(cell, &format!("n{SLOW_NODE}"))) >= 100);
    assert_eq!(count(&|c| touches(c, "n0") && touches(c, "n63")), 4);
    assert!(count(&|cell| touches(cell, "n40")) > 0);
}

#[test]
fn with_few_squares_rails_merge_and_then_nodes_and_the_worst_survives() {
    for (squares, kind, block) in [
        (18_000, "rail", 1),
        (14_000, "all-rails", 1),
        (4000, "all-rails", 2),
    ] {
        let page = Page::new(&MEDIUM.render(Budget {
            squares,
            detail_bytes: 0,
            ..Budget::DEFAULT
        }));
        assert_eq!(
            [&page.plane()["kind"], &page.plane()["block"]],
            [&json!(kind), &json!(block)]
        );
        assert!(
            (page.square(63, 0).unwrap() - 12.0).abs() < 0.4,
            "{squares}"
        );
    }
}

#[test]
fn noisy_pictures_are_coarsened_to_fit_and_say_by_how_much() {
    let noisy = Sample {
        noise: 0.1,
        ..MEDIUM
    };
    let render = |picture_bytes| {
        noisy.render(Budget {
            picture_bytes,
            detail_bytes: 0,
            ..Budget::DEFAULT
        })
    };
    let [fine, coarse, tiny] = [1_000_000, 12_000, 3000].map(render);
    assert!(coarse.len() < tiny.len() + 12_000 * 4 / 3 && coarse.len() + 15_000 < fine.len());
    let [fine, coarse, tiny] = [fine, coarse, tiny].map(|html| Page::new(&html));
    assert!(tiny.plane()["block"].as_u64() > Some(1));
    let error = |page: &Page| page.plane()["error"].as_f64().unwrap();
    assert!(error(&coarse) > 4.0 * error(&fine));
    for to in 4..64 {
        let ratio = coarse.square(3, to).unwrap() / fine.square(3, to).unwrap();
        assert!(ratio.ln().abs() <= error(&coarse) + error(&fine), "{ratio}");
    }
}

#[test]
fn any_value_is_worse_than_a_skip_and_better_than_a_fault() {
    let mut values = [-1.0, 1e-3, 1.0, 1.01, f32::MAX].map(measured);
    for better in [Better::Lower, Better::Higher] {
        let skipped = [Measurement::missing(Status::Skipped, "")];
        let lost = Measurement::missing(Status::Lost, "");
        let faults = [lost, Measurement::failed(Failure::Crash, "")];
        let all = [&skipped[..], &values, &faults].concat();
        assert!(all.is_sorted_by(|a, b| badness(better, a) < badness(better, b)));
        values.reverse();
    }
}

#[test]
fn a_node_that_lost_a_gpu_keeps_the_others_on_their_rails() {
    let mut layout = Sample { gpus: 4, ..SMALL }.layout();
    layout.nodes[3].inventory.as_mut().unwrap().gpus.remove(1);
    let data = fleetmark_output::RunData::new(Default::default(), layout, Vec::new());
    let page = Page::new(&super::render(&data, Budget::DEFAULT).unwrap());
    assert_eq!(page.document["rails"][2], json!([0, 1, 2, 3]));
    assert_eq!(page.document["rails"][3], json!([0, 2, 3]));
}

#[test]
fn a_file_is_untouched_until_it_is_replaced_and_a_link_is_followed() {
    let folder = tempfile::tempdir().unwrap();
    let [old, link, new] = ["old", "link", "new"].map(|name| folder.path().join(name));
    fs::write(&old, "old").unwrap();
    symlink(&old, &link).unwrap();
    let [through_link, _] = [&link, &new].map(|path| Destination::open(path).unwrap());
    assert_eq!(fs::read_to_string(&old).unwrap(), "old");
    through_link
        .write(|out| Ok(out.write_all(b"page")?))
        .unwrap();
    assert_eq!(fs::read_to_string(&old).unwrap(), "page");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    assert!(Destination::open(folder.path()).is_err());
}
