//! `agent doctor` against a real coordinator, and the checks that agents send.

use std::{fs, io::Write, net::TcpListener, path::Path, process::Command, thread};

use fleetmark_proto::{Access, Role};
use serde_json::Value;

use crate::{
    PATIENT,
    support::{Exit, Fleet, Process, coordinator},
};

/// Its default state folder is the test's own.
fn doctor(fleet: &Fleet) -> Command {
    let mut command = coordinator("internal-doctor --format json");
    command.env("XDG_STATE_HOME", fleet.scratch());
    command
}

fn named(checks: &Value, name: &str) -> Value {
    let mut checks = checks["checks"].as_array().unwrap().iter();
    checks.find(|check| check["name"] == name).unwrap().clone()
}

#[track_caller]
fn assert_coordinator(command: &mut Command, status: &str, found: &str) -> Exit {
    let exit = Process::start(command).wait();
    let document = exit.json();
    let check = named(&document, "coordinator");
    assert_eq!(check["status"], status, "{check}");
    assert!(check["found"].as_str().unwrap().contains(found), "{check}");
    assert!(status != "miss" || check["fix"].is_string(), "{check}");
    // The machine that runs this test may have misses of its own.
    let checks = document["checks"].as_array().unwrap();
    let any = |status| {
        checks
            .iter()
            .any(|it| it["status"] == status && *it != check)
    };
    exit.with_code(match () {
        () if any("miss") => 1,
        () if status == "miss" => 4,
        () if any("unchecked") => 3,
        () => 0,
    })
}

fn read(file: &Path) -> Access {
    Access::find(Role::Agent, Some(file)).unwrap()
}

#[test]
fn the_doctor_neither_joins_nor_disturbs_the_agent_of_its_node() {
    let fleet = Fleet::serving(PATIENT);
    let [agent] = fleet.agents(["a"]);
    let before = fleet.client("agents --format json").json();
    let mut command = doctor(&fleet);
    command.env("SLURMD_NODENAME", "a").arg("--access");
    assert_coordinator(command.arg(fleet.access(Role::Agent)), "ok", "token");
    assert_eq!(fleet.client("agents --format json").json(), before);
    assert_eq!(agent.log().matches("joined").count(), 1);
    assert_eq!(named(&before["agents"][0], "cores")["status"], "ok");
    let text = fleet.client("agents").stdout;
    assert!(text.contains("of 1 agent passed every check"), "{text}");
}

#[test]
fn the_doctor_tells_apart_the_ways_of_not_getting_in() {
    let (fleet, other) = (Fleet::serving(PATIENT), Fleet::serving(PATIENT));
    let good = read(&fleet.access(Role::Agent));
    let file = fleet.scratch().join("tried.access");
    let refused = |access: &Access, address: &str, found| {
        access.save(&file).unwrap();
        let mut command = doctor(&fleet);
        command.args(["--address", address, "--access"]).arg(&file);
        let exit = assert_coordinator(&mut command, "miss", found);
        assert!(!exit.stdout.contains(&access.token));
    };
    refused(
        &read(&fleet.access(Role::User)),
        &good.address,
        "refuses the token",
    );
    let foreign = read(&other.access(Role::Agent));
    refused(&foreign, &good.address, "certificate");
    refused(&good, "no-port", "cannot look up no-port");

    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = stranger.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut caller in stranger.incoming().flatten() {
            let _ = caller.write_all(b"220 some other service\r\n");
        }
    });
    refused(&good, &address, "does not answer as a coordinator");
}

#[test]
fn only_a_coordinator_that_was_named_is_missed() {
    let mut fleet = Fleet::serving(PATIENT);
    assert_coordinator(&mut doctor(&fleet), "not-applicable", "no access file");
    let file = fleet.scratch().join("fleetmark/agent.access");
    assert_coordinator(
        doctor(&fleet).arg("--access").arg(&file),
        "miss",
        "cannot read",
    );

    // The port of one end of a connection is taken, and nothing listens there.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let caller = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let left_behind = Access {
        address: caller.local_addr().unwrap().to_string(),
        ..read(&fleet.access(Role::Agent))
    };
    fleet.kill_server();
    fs::create_dir(file.parent().unwrap()).unwrap();
    left_behind.save(&file).unwrap();
    assert_coordinator(&mut doctor(&fleet), "warning", "nothing listens");
    assert_coordinator(
        doctor(&fleet).arg("--access").arg(&file),
        "miss",
        "nothing listens",
    );
}

#[test]
#[ignore = "needs an idle GPU and NVSHMEM"]
fn a_real_gpu_passes_the_doctor_and_the_fleet_shows_its_checks() {
    let fleet = Fleet::serving(PATIENT);
    let checked = Process::start(doctor(&fleet).env_remove("CUDA_VISIBLE_DEVICES")).wait();
    for name in ["driver", "gpu", "nvshmem", "compiler", "kernels"] {
        assert_eq!(named(&checked.json(), name)["status"], "ok", "{checked:#?}");
    }

    let _whole = Process::start(fleet.agent_command("a").env_remove("CUDA_VISIBLE_DEVICES"));
    let mut lacking = fleet.agent_command("b");
    lacking.arg("--nvshmem-home").arg(fleet.scratch());
    let _lacking = Process::start(lacking.env_remove("CUDA_VISIBLE_DEVICES"));
    fleet.wait_until_idle(&["a", "b"]);
    let text = fleet.client("agents").stdout;
    assert!(text.contains("MISS: nvshmem on b\n"), "{text}");
    assert_eq!(
        text.matches("pip install nvidia-nvshmem").count(),
        1,
        "{text}"
    );
}
