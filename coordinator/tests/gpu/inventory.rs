//! A real GPU's identifiers, and its results as shares of its peaks.

use std::process::Command;

use serde_json::Value;

use crate::{health::one_agent, own_gpu, support::Fleet};

fn run(plan: &str) -> Value {
    let (_gpu, fleet) = (own_gpu(), Fleet::serving(""));
    let _agent = one_agent(&fleet);
    let exit = fleet.client(&format!("submit {plan} --format json"));
    exit.with_code(0).json()
}

#[test]
#[ignore = "needs a data centre GPU"]
fn a_gpus_identifiers_are_those_that_nvidia_smi_shows() {
    let run = run("--bench gpu.launch");
    let gpu = &run["nodes"][0]["inventory"]["gpus"][0];
    let query = ["-q", "-i", gpu["uuid"].as_str().unwrap()];
    let shown = Command::new("nvidia-smi").args(query).output().unwrap();
    let shown = String::from_utf8(shown.stdout).unwrap();
    let field = |name: &str| {
        let mut fields = shown.lines().filter_map(|line| line.split_once(" : "));
        let found = fields.find(|(key, _)| key.trim().eq_ignore_ascii_case(name));
        found
            .unwrap_or_else(|| panic!("no {name} in {shown}"))
            .1
            .trim()
    };
    assert_eq!(gpu["serial"], field("Serial Number"));
    assert_eq!(gpu["board_part_number"], field("Board Part Number"));
    assert_eq!(gpu["vbios"], field("VBIOS Version"));
    // A PCIe card shows 0 or 1.
    let module: u32 = field("Module Id").parse().unwrap_or(0);
    if module > 1 {
        assert_eq!(gpu["slot"], format!("module {module}"));
    }
}

#[test]
#[ignore = "needs a healthy GPU that reaches its host by PCIe"]
fn large_copies_come_close_to_the_peak_and_others_have_no_share() {
    let run = run("--bench gpu.stream,memory.d2d,memory.h2d,memory.d2h \
         --param size=1MiB,512MiB --param host=pageable,pinned");
    let results = run["results"].as_array().unwrap();
    assert_eq!(results.len(), 14);
    for cell in results {
        let params = &cell["params"];
        match params["size"] == 512 << 20 && params["host"] != "pageable" {
            true => assert!(cell["peak"]["share"].as_f64() > Some(0.7), "{cell:#}"),
            false => assert!(cell["peak"].is_null(), "{cell:#}"),
        }
    }
    assert!(!run["notes"].to_string().contains("peak"), "{run:#}");
}
