use fleetmark_proto::v1::{Check, CheckStatus};
use serde_json::{Value, json};

use super::*;

fn check(name: &str, status: CheckStatus, found: &str, fix: &str) -> Check {
    Check {
        name: name.into(),
        status: status.into(),
        found: found.into(),
        fix: fix.into(),
    }
}

fn thousand(checks: impl Fn(u32) -> Vec<Check>) -> Vec<Agent> {
    let agent = |n| Agent {
        name: format!("n{n:03}"),
        checks: checks(n),
        ..Agent::default()
    };
    (0..1000).map(agent).collect()
}

fn below_the_table(agents: &[Agent]) -> String {
    let text = printed(|out| crate::agents(out, Format::Text, agents));
    text.split_once("\n\n").unwrap().1.to_owned()
}

#[test]
fn a_nodes_findings_wrap_in_a_terminal_and_its_fixes_do_not() {
    let checks = [
        check("rdma", CheckStatus::NotApplicable, "no device", ""),
        check(
            "nvshmem",
            CheckStatus::Miss,
            "none was found in any of the places",
            "run `pip install this and that`",
        ),
    ];
    let screen = Screen {
        width: 44,
        terminal: true,
        colour: false,
    };
    assert_text(
        &printed(|out| crate::checks(out, Format::Text, screen, &checks)),
        "
n/a        rdma     no device
MISS       nvshmem  none was found in any of
                    the places
                    Fix: run `pip install this and that`

1 missed, 1 not applicable.
",
    );
}

#[test]
fn a_fleets_problems_are_each_told_once() {
    let down = |port| check("rdma", CheckStatus::Warning, port, "see ibstat");
    let mut agents = thousand(|n| match n {
        7 | 8 => vec![down("mlx5_3 is down")],
        9 => vec![down("mlx5_0 is \u{1b}down")],
        500.. => vec![
            check("driver", CheckStatus::Miss, "no driver", "install it"),
            check("nvshmem", CheckStatus::Unchecked, "needs the driver", ""),
        ],
        _ => vec![check("rdma", CheckStatus::Ok, "", "")],
    });
    for agent in &mut agents[500..] {
        let unavailable = |name: &str| (name.into(), "no driver: install it".into());
        agent.unavailable = ["gpu.a", "gpu.b"].map(unavailable).into();
    }
    assert_text(
        &below_the_table(&agents),
        "
gpu.a, gpu.b cannot run on n[500-999]
  See the failed driver check below.

MISS: driver on n[500-999]
  no driver
  Fix: install it

warning: rdma on n[007-009]
  n[007-008]: mlx5_3 is down
  n009: mlx5_0 is down
  Fix: see ibstat

497 of 1,000 agents passed every check at start-up.
",
    );
    let document = printed(|out| crate::agents(out, Format::Json, &agents));
    let document: Value = serde_json::from_str(&document).unwrap();
    assert_eq!(document["problems"].as_array().unwrap().len(), 4);
    assert_eq!(
        document["problems"][0],
        json!({"name": "driver", "status": "miss", "found": "no driver", "fix": "install it",
               "hostlist": "n[500-999]"})
    );
    assert_eq!(document["agents"][0]["checks"][0]["status"], "ok");
}

#[test]
fn a_fleet_in_which_every_node_differs_still_fits_a_few_screens() {
    let text = below_the_table(&thousand(|n| {
        let own = n.to_string();
        vec![
            check("rdma", CheckStatus::Miss, &own, "the same fix"),
            check("cores", CheckStatus::Miss, "few", &own),
        ]
    }));
    assert!(text.starts_with("MISS: rdma on n[000-999]\n"), "{text}");
    assert!(text.contains("and 995 more") && text.contains("and 971 more"));
    assert!(text.lines().count() < 150, "{text}");
}
