//! The page in Chromium, driven by `browser.cjs`. `.ci/run` installs what that needs.

use std::{env, fs, path::PathBuf, process::Command, time::Instant};

use super::{Budget, SMALL, Sample};

fn check(sample: Sample, html: &str) {
    drive(
        &format!("{}x{}", sample.nodes, sample.gpus),
        &sample.nodes.to_string(),
        html,
    );
}

/// Keeps the page, and screenshots of it, in `REPORT_PAGES` if that names a folder.
fn drive(name: &str, subject: &str, html: &str) {
    let scratch = tempfile::tempdir().unwrap();
    let folder = env::var_os("REPORT_PAGES").map_or(scratch.path().into(), PathBuf::from);
    let page = folder.join(format!("{name}.html"));
    fs::write(&page, html).unwrap();
    let status = Command::new("node")
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/src/output/report/tests/browser.cjs"
        ))
        .args([page.as_os_str(), subject.as_ref()])
        .status();
    assert!(status.expect("node is on PATH").success());
}

#[test]
#[ignore = "needs Chromium, Node.js and playwright-core"]
fn the_page_works_in_a_browser() {
    // The last is too wide for a spot to each square, and too large to keep whole.
    for nodes in [6, 64, 256] {
        let sample = Sample {
            nodes,
            sizes: 2,
            ..SMALL
        };
        check(sample, &sample.render(Budget::DEFAULT));
    }
    drive("groups", "groups", &super::groups::page(4, 1));
    let long = Sample {
        nodes: 12,
        name: |node| {
            format!(
                "training-cluster-east-row12-rack{}-node{node:03}.gpu.example.com",
                node / 4
            )
        },
        ..SMALL
    };
    drive("long-names", "long-names", &long.render(Budget::DEFAULT));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "takes minutes, and needs what the other test here does"]
fn a_run_on_1024_nodes_stays_within_its_size_and_memory() {
    let sample = Sample {
        nodes: 1024,
        gpus: 8,
        sizes: 5,
        noise: 0.02,
        ..SMALL
    };
    let started = Instant::now();
    let html = sample.render(Budget::DEFAULT);
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status
        .split("VmHWM:")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next();
    let peak_mib = peak.unwrap().parse::<u64>().unwrap() / 1024;
    println!(
        "{} bytes, {peak_mib} MiB, {:.0?}",
        html.len(),
        started.elapsed()
    );
    assert!(html.len() < 20_000_000 && peak_mib < 256);
    check(sample, &html);
}
