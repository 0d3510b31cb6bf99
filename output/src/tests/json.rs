use serde_json::{Value, json};

use super::*;

fn parse(sample: &Sample) -> Value {
    serde_json::from_str(&sample.print(Format::Json, terminal(80))).unwrap()
}

#[test]
fn a_run_is_written_as_the_contract_says() {
    let measured = Measurement {
        stats: Some(Stats {
            count: 1024,
            min: 9.1,
            p50: 9.41,
            mean: 9.45,
            p99: 10.2,
            max: 14.0,
            stddev: 0.21,
        }),
        path: "ibgda".into(),
        from: Some(End {
            nic: "mlx5_0".into(),
            address: "10.0.0.1".into(),
            gpu: Some(GpuConditions {
                sm_clock_mhz: Some(1980),
                throttle_reasons: vec!["power-cap".into()],
                ..GpuConditions::default()
            }),
        }),
        metrics: [("device_time_us".into(), 8.5), ("broken".into(), f32::NAN)].into(),
        timer: "cupti".into(),
        ..ok(9.45)
    };
    let sample = Sample::new(2, 1, Scope::Pair, &["add"]).measure(|_, _, _| measured.clone());
    let document = parse(&sample);
    assert_eq!(document["format_version"], 1);
    assert_eq!(document["findings"], json!([]));
    assert_eq!(document["nodes"][1]["name"], "n2");
    let run = json!({
        "id": 7, "state": "finished", "simulated": false, "label": null,
        "submitted": "2023-11-14T22:13:20.000Z", "started": "2023-11-14T22:13:20.000Z",
        "ended": "2023-11-14T22:13:22.500Z", "reason": null, "missing_agents": 0, "findings": 0,
        "coverage": {"planned": 2, "ok": 2, "skipped": 0, "failed": 0, "timeout": 0, "lost": 0,
                     "cancelled": 0, "excused": 0, "partial": 0},
    });
    assert_eq!(document["run"], run);
    let cell = json!({
        "benchmark": "demo.ping", "params": {"op": "add", "size": 4096},
        "from": {"node": "n1", "gpu": 0}, "to": {"node": "n2", "gpu": 0},
        "status": "ok", "failure": null, "reason": null,
        "value": 9.45, "unit": "us", "path": "ibgda", "shared": false,
        "stats": {"count": 1024, "min": 9.1, "p50": 9.41, "mean": 9.45, "p99": 10.2, "max": 14.0,
                  "stddev": 0.21},
        "warnings": [],
        "from_nic": "mlx5_0", "from_address": "10.0.0.1", "to_nic": null, "to_address": null,
        "metrics": {"device_time_us": 8.5}, "timer": "cupti", "atomics_by": null,
        "members": null, "left_out": [], "algorithm": null, "nics": [], "fell_back": false,
        "world_size": null, "peak": null, "to_gpu_conditions": null,
        "from_gpu_conditions": {
            "sm_clock_mhz": 1980, "memory_clock_mhz": null, "throttle_reasons": ["power-cap"],
            "pcie": null, "numa_node": null, "cpu_numa_nodes": [], "ecc_corrected": null,
            "ecc_uncorrected": null,
        },
    });
    assert_eq!(document["results"][0], cell);

    let status = printed(|out| crate::run_status(out, Format::Json, &sample.run));
    let status: Value = serde_json::from_str(&status).unwrap();
    assert_eq!(status, json!({"format_version": 1, "run": run}));
}

#[test]
fn failures_and_non_numbers_are_nulls_with_a_status() {
    let mut cells = [
        Measurement {
            value: Some(1.0),
            stats: Some(Stats::default()),
            ..Measurement::failed(Failure::WrongValue, "it said \"}]\"\n")
        },
        ok(f32::NAN),
        ok(f32::INFINITY),
        Measurement {
            status: 99,
            ..ok(1.0)
        },
        Measurement::missing(Status::Lost, "gone"),
    ]
    .into_iter();
    let sample = Sample::new(5, 0, Scope::Local, &["add"]).measure(|_, _, _| cells.next().unwrap());
    let document = parse(&sample);
    let endings = document["results"].as_array().unwrap().iter().map(|cell| {
        for absent in [
            &cell["value"],
            &cell["stats"],
            &cell["to"],
            &cell["from"]["gpu"],
        ] {
            assert!(absent.is_null(), "{cell}");
        }
        json!([cell["status"], cell["failure"], cell["reason"]])
    });
    assert_eq!(
        Value::from_iter(endings),
        json!([
            ["failed", "wrong-value", "it said \"}]\"\n"],
            [
                "failed",
                "error",
                "the measured value is not a finite number"
            ],
            [
                "failed",
                "error",
                "the measured value is not a finite number"
            ],
            ["failed", "error", "this version knows no status 99"],
            ["lost", null, "gone"],
        ])
    );
}

#[test]
fn what_the_layout_lacks_stays_in_json_and_is_an_error_in_text() {
    let mut sample = Sample::new(3, 1, Scope::Pair, &["add"]).measure(|_, _, _| ok(1.0));
    (sample.run.state, sample.run.ended_ms) = (99, u64::MAX);
    sample.results[0].spec = u32::MAX;
    sample.results[1].to.as_mut().unwrap().node = "stranger".into();
    sample.results[2].from.as_mut().unwrap().gpu = Some(u32::MAX);
    sample.results[3] = CellResult::default();
    sample.results[4].measurement.as_mut().unwrap().stats = Some(Stats {
        stddev: f32::NAN,
        ..Stats::default()
    });
    let document = parse(&sample);
    assert_eq!(document["run"]["state"], "unknown");
    assert_eq!(document["results"][0]["benchmark"], "unknown");
    assert_eq!(document["results"][1]["to"]["node"], "stranger");
    assert_eq!(document["results"][4]["stats"]["stddev"], Value::Null);
    let results = std::mem::take(&mut sample.results);
    for stray in &results[..4] {
        sample.results = vec![stray.clone()];
        let text = crate::run(&mut Vec::new(), Format::Text, Screen::PLAIN, &sample.data());
        assert_holds(&text.unwrap_err().to_string(), "that its run lacks");
    }
    sample.results = results[4..].into();
    sample.results[0].from.as_mut().unwrap().gpu = Some(7);
    assert_holds(&sample.text(), "2/2");
    sample.layout.benchmarks.clear();
    assert_holds(&sample.text(), "2/2");
}

#[test]
fn an_interrupted_document_does_not_pass_for_a_whole_one() {
    let Sample { run, layout, .. } = Sample::new(2, 0, Scope::Pair, &["add"]);
    struct CutOff;
    impl crate::Results for CutOff {
        fn rows(&self) -> crate::Rows<'_> {
            Box::new([Ok(CellResult::default()), Err(anyhow::anyhow!("cut off"))].into_iter())
        }
    }
    let (mut out, data) = (Vec::new(), RunData::new(run, layout, CutOff));
    let printing = crate::run(&mut out, Format::Json, Screen::PLAIN, &data);
    assert_eq!(printing.unwrap_err().to_string(), "cut off");
    assert!(serde_json::from_slice::<Value>(&out).is_err());
}

#[test]
fn a_run_has_exactly_the_fields_of_its_schema() {
    let document = parse(&Sample::new(2, 0, Scope::Pair, &["add"]));
    let schema = crate::json::schema::of_run();
    let keys = |object: &Value| Vec::from_iter(object.as_object().unwrap().keys().cloned());
    assert_eq!(keys(&document), keys(&schema["properties"]));
    assert_eq!(document["benchmarks"][0]["better"], "lower");
}
