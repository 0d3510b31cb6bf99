//! RDMA and burn-in on simulated fleets, from planted faults to the verdict and the outputs.

use std::fs;

use serde_json::{Value, json};

use crate::support::Fleet;

/// The fleet keeps the run. Each finding is given as its kind, subjects and symptom.
fn verdict(description: &str, faults: &[&str], plan: &str) -> (Fleet, Value, Vec<String>) {
    let fleet = Fleet::new();
    let file = fleet.scratch().join("fleet.toml");
    let faults = Vec::from_iter(faults.iter().map(|it| format!("{{ {it} }}"))).join(", ");
    fs::write(
        &file,
        format!("nodes = 8\n{description}\nfault = [{faults}]"),
    )
    .unwrap();
    let run = fleet
        .with_state(&format!(
            "run --simulate {} {plan} --format json",
            file.display()
        ))
        .json();
    let brief = |it: &Value| {
        format!("{} {} {}", it["kind"], it["subjects"], it["symptom"]).replace('"', "")
    };
    let mut findings = Vec::from_iter(run["findings"].as_array().unwrap().iter().map(brief));
    findings.sort();
    (fleet, run, findings)
}

fn summary<'a>(run: &'a Value, subject: &str) -> &'a str {
    let findings = run["findings"].as_array().unwrap();
    findings
        .iter()
        .find(|it| it["subjects"][0] == subject)
        .unwrap()["summary"]
        .as_str()
        .unwrap()
}

#[test]
fn nics_are_endpoints_on_nodes_with_no_gpu() {
    let faults = [
        "kind = 'slow', nic = 'sim1:1', direction = 'receive'",
        "kind = 'lossy', nic = 'sim3:0', factor = 1",
        "kind = 'flapping', nic = 'sim5:1'",
        "kind = 'dead', nic = 'sim6:0'",
    ];
    let (fleet, run, findings) = verdict("gpus = 0\nnics = 2", &faults, "--bench rdma");
    let expected = [
        "nic [sim1/sim_1:1] slow",
        "nic [sim3/sim_0:1] errors",
        "nic [sim5/sim_1:1] errors",
        "nic [sim6/sim_0:1] odd",
    ];
    assert_eq!(findings, expected);
    assert!(summary(&run, "sim1/sim_1:1").starts_with("NIC sim_1:1 on sim1 "));
    assert!(summary(&run, "sim3/sim_0:1").contains("packet_seq_err"));
    // The node that has lost a port keeps the other on its rail.
    let results = run["results"].as_array().unwrap();
    assert_eq!(results.len(), 6 * (8 * 7 + 7 * 6));
    assert!(
        results
            .iter()
            .all(|it| it["from"]["nic"] == it["to"]["nic"])
    );
    assert!(
        results
            .iter()
            .any(|it| it["from"] == json!({"node": "sim6", "gpu": null, "nic": "sim_1:1"}))
    );

    let exported = fleet.scratch().join("run.json");
    fs::write(&exported, run.to_string()).unwrap();
    for (command, said) in [
        ("show".into(), "sim1/sim_1:1"),
        (
            "export --format csv-matrix".into(),
            "sim7/sim_0:1,sim7/sim_1:1",
        ),
        ("export --format svg".into(), "sim7/sim_1:1"),
        (format!("compare 1 {}", exported.display()), "rdma.atomic"),
    ] {
        let exit = fleet.with_state(&command);
        assert!(exit.stdout.contains(said), "{command}: {exit:#?}");
    }
}

#[test]
fn rdma_tells_a_nic_from_its_gpu_and_agrees_with_nvshmem_on_one_finding() {
    let faults = [
        "kind = 'slow', nic = 'sim2:3'",
        "kind = 'slow', gpu = 'sim4:0'",
    ];
    let (_, run, findings) = verdict("", &faults, "--bench rdma.write --pairs full");
    assert_eq!(findings, ["nic [sim2:3] slow"]);
    assert!(summary(&run, "sim2:3").starts_with("NIC sim_3:1 on sim2 "));
    let plan = "--bench rdma.write,nvshmem.put --param size=16MiB --param memory=all";
    assert_eq!(
        verdict("", &faults, plan).2,
        ["gpu [sim4:0] slow", "nic [sim2:3] slow"]
    );
}

#[test]
fn a_burn_in_finds_what_shows_only_when_hot_and_is_not_repeated() {
    let faults = [
        "kind = 'overheating', gpu = 'sim1:2', factor = 1.3",
        "kind = 'overheating', gpu = 'sim5:1', factor = 1.05",
        "kind = 'corrupting', gpu = 'sim2:0', under_load = true",
    ];
    let (_, cool, findings) = verdict("", &faults, "--bench gpu");
    assert_eq!(findings, [""; 0]);
    assert!(
        cool["results"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["benchmark"] != "gpu.burn")
    );

    let (_, run, findings) = verdict("", &faults, "--bench gpu.burn --param duration=2h --serial");
    assert_eq!(
        findings,
        [
            "gpu [sim1:2] errors",
            "gpu [sim2:0] corrupt",
            "gpu [sim5:1] errors"
        ]
    );
    for said in [
        "heat sink",
        "1.30 times worse",
        "throttled its clocks (thermal)",
        "During the burn-in, GPU sim1:2 reached 89",
    ] {
        assert!(summary(&run, "sim1:2").contains(said), "{run:#}");
    }
    assert_eq!(
        (&run["retests"], &run["results"][0]["params"]["duration"]),
        (&json!([]), &json!(7200))
    );
}

#[test]
fn an_xid_is_recorded_in_any_job_and_blames_the_gpu_only_if_no_program_can_cause_it() {
    let faults = [
        "kind = 'xid', xid = 79, gpu = 'sim1:2'",
        "kind = 'xid', xid = 13, gpu = 'sim2:0'",
    ];
    for bench in [
        "gpu.launch",
        "nvshmem.atomic --pairs quick",
        "nccl.all-reduce --param size=1GiB",
    ] {
        let (fleet, run, findings) = verdict("", &faults, &format!("--bench {bench}"));
        assert_eq!(findings, ["gpu [sim1:2] errors"], "{bench}");
        assert!(summary(&run, "sim1:2").contains("fallen off the PCIe bus"));
        assert_eq!(
            run["events"][1]["endpoint"],
            json!({"node": "sim2", "gpu": 0})
        );
        assert!(run["events"][1]["counts"]["xid_13"].as_u64() > Some(0));
        assert!(
            fleet
                .with_state("export --format scontrol")
                .stdout
                .contains("sim1")
        );
    }
}

#[test]
fn each_part_that_counts_errors_keeps_its_remedy() {
    let faults = [
        "kind = 'xid', xid = 63, gpu = 'sim0:0'",
        "kind = 'xid', xid = 64, gpu = 'sim0:1'",
        "kind = 'xid', xid = 79, gpu = 'sim0:2'",
        "kind = 'xid', xid = 92, gpu = 'sim2:1'",
        "kind = 'flapping', nic = 'sim2:1'",
        "kind = 'flapping', nic = 'sim3:1'",
        "kind = 'flapping', nic = 'sim4:1'",
        "kind = 'flapping', nic = 'sim5:1'",
    ];
    let (_, run, findings) = verdict("gpus = 4", &faults, "--bench gpu.launch,rdma.write");
    let nics = (2..=5).map(|node| format!("nic [sim{node}:1] errors"));
    let expected = ["gpu [sim2:1] errors".into()].into_iter().chain(nics);
    assert_eq!(
        findings,
        Vec::from_iter(expected.chain(["node [sim0] errors".into()]))
    );
    for said in ["remaps the row", "Replace the GPU", "fallen off"] {
        assert!(summary(&run, "sim0").contains(said), "{run:#}");
    }
}
