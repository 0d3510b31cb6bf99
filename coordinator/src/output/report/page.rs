//! The HTML around a report's data.
//!
//! All data is compressed and in base64, so no text of an agent or a user is ever parsed as HTML.

use std::io::{self, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::ZlibEncoder};
use sha2::{Digest, Sha256};

const TEMPLATE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
/// Each after those that it imports.
const MODULES: &[&str] = &[
    include_str!("page/display.js"),
    include_str!("page/dom.js"),
    include_str!("page/axes.js"),
    include_str!("page/address.js"),
    include_str!("page/data.js"),
    include_str!("page/names.js"),
    include_str!("page/scale.js"),
    include_str!("page/planes.js"),
    include_str!("page/views.js"),
    include_str!("page/subjects.js"),
    include_str!("page/flows.js"),
    include_str!("page/evidence.js"),
    include_str!("page/worst.js"),
    include_str!("page/paint.js"),
    include_str!("page/heatmap.js"),
    include_str!("page/limits.js"),
    include_str!("page/cells.js"),
    include_str!("page/charts.js"),
    include_str!("page/sweeps.js"),
    include_str!("page/coverage.js"),
    include_str!("page/findings.js"),
    include_str!("page/explorer.js"),
    include_str!("page/verdict.js"),
    include_str!("page/search.js"),
    include_str!("page/inventory.js"),
    include_str!("page/acceptance.js"),
    include_str!("page/retest.js"),
    include_str!("page/groups.js"),
    include_str!("page/part.js"),
    include_str!("page/nics.js"),
    include_str!("page/burn.js"),
    include_str!("page/tables.js"),
    include_str!("page/main.js"),
];

const DASHBOARD: &str = include_str!("page/dashboard.html");
const DASHBOARD_MODULES: [&str; 5] = [
    MODULES[0],
    MODULES[1],
    MODULES[2],
    include_str!("page/history.js"),
    include_str!("page/dashboard.js"),
];

/// The live page. It fetches its data, and shows a run by framing that run's report.
pub fn dashboard_page() -> String {
    with_code(DASHBOARD, &DASHBOARD_MODULES)
}

fn with_code(template: &str, modules: &[&str]) -> String {
    let script: String = modules.iter().copied().map(without_imports).collect();
    let hash = |text: &str| BASE64_STANDARD.encode(Sha256::digest(text));
    template
        .replace("{style-hash}", &hash(STYLE))
        .replace("{script-hash}", &hash(&script))
        .replace("<!--style-->", &format!("<style>{STYLE}</style>"))
        .replace(
            "<!--script-->",
            &format!("<script type=\"module\">{script}</script>"),
        )
}

pub fn deflate(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes)?;
    encoder.finish()
}

/// Compressed data, which the page unpacks when it is first looked at.
#[derive(Default)]
pub struct Blobs(Vec<String>);

impl Blobs {
    /// Gives the number by which the page finds it.
    pub fn add(&mut self, deflated: &[u8]) -> usize {
        let text = BASE64_STANDARD.encode(deflated);
        let element = format!("<script type=\"text/plain\" class=\"blob\">{text}</script>\n");
        self.0.push(element);
        self.0.len() - 1
    }

    /// The last blob describes the rest. `title` and `summary` go in as HTML.
    pub fn into_page(self, title: &str, summary: &str) -> String {
        let template = TEMPLATE
            .replace("{title}", title)
            .replace("{summary}", summary);
        with_code(&template, MODULES).replace("<!--blobs-->", &self.0.concat())
    }
}

/// The modules become one, since a page that loads nothing can import nothing.
fn without_imports(module: &str) -> &str {
    module.rsplit(".js\";\n").next().unwrap_or(module)
}
