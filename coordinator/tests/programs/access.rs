//! Who is turned away, and how.

use std::{fs, os::unix::fs::PermissionsExt};

use fleetmark_proto::{Access, Role};

use crate::{
    PATIENT,
    support::{Fleet, Process, coordinator},
};

#[test]
fn a_wrong_token_is_refused_and_never_shown() {
    let fleet = Fleet::serving(PATIENT);
    let mut access = Access::find(Role::Agent, Some(&fleet.access(Role::Agent))).unwrap();
    access.token = access.token.chars().rev().collect();
    let file = fleet.scratch().join("wrong.access");
    access.save(&file).unwrap();
    for mut command in [fleet.agent_command("a"), fleet.client_command("agents")] {
        let exit = Process::start(command.env("FLEETMARK_ACCESS", &file))
            .wait()
            .with_code(4);
        assert!(exit.stderr.contains("token"), "{exit:?}");
        assert!(!exit.stderr.contains(&access.token));
    }
}

#[test]
fn the_users_access_file_does_not_let_an_agent_in() {
    let fleet = Fleet::serving(PATIENT);
    let mut command = fleet.agent_command("a");
    command.arg("--access").arg(fleet.access(Role::User));
    let exit = Process::start(&mut command).wait().with_code(4);
    assert!(exit.stderr.contains("agent.access"), "{exit:?}");
}

#[test]
fn an_agent_names_a_malformed_access_file() {
    let fleet = Fleet::new();
    let file = fleet.scratch().join("notes.txt");
    fs::write(&file, "not what was meant").unwrap();
    let mut command = fleet.agent_command("a");
    let exit = Process::start(command.arg("--access").arg(&file))
        .wait()
        .with_code(4);
    assert!(
        exit.stderr.contains("notes.txt is not an access file"),
        "{exit:?}"
    );
}

#[test]
fn an_agent_refuses_a_name_that_hostlists_cannot_hold() {
    let exit = Process::start(&mut Fleet::new().agent_command("n[1]"))
        .wait()
        .with_code(2);
    assert!(exit.stderr.contains("is not a node name"), "{exit:?}");
}

#[test]
fn the_agents_access_file_neither_submits_nor_reads() {
    let fleet = Fleet::serving(PATIENT);
    for args in ["submit", "runs", "show", "watch", "cancel", "agents"] {
        let mut command = fleet.client_command(args);
        command.env("FLEETMARK_ACCESS", fleet.access(Role::Agent));
        let exit = Process::start(&mut command).wait().with_code(4);
        assert!(exit.stderr.contains("user.access"), "{exit:?}");
    }
}

#[test]
fn secrets_are_private_and_stay_out_of_logs_and_command_lines() {
    let mut fleet = Fleet::new();
    fs::create_dir(fleet.state()).unwrap();
    let mut serve = coordinator("serve --listen 127.0.0.1:0");
    serve.env("RUST_LOG", "trace");
    fleet.serve_by(serve);
    let agent = Process::start(fleet.agent_command("a").env("RUST_LOG", "trace"));
    fleet.wait_until_idle(&["a"]);
    for name in [".", "user.access", "agent.access", "key.pem"] {
        let mode = fs::metadata(fleet.state().join(name))
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o077, 0, "{name}");
    }
    for role in [Role::User, Role::Agent] {
        let token = Access::find(role, Some(&fleet.access(role))).unwrap().token;
        assert!(!agent.log().contains(&token) && !fleet.server().log().contains(&token));
    }
}

#[test]
fn tokens_outlive_a_restart_until_they_are_replaced() {
    let mut fleet = Fleet::serving(PATIENT);
    let read = |fleet: &Fleet| Access::find(Role::User, Some(&fleet.access(Role::User))).unwrap();
    let old = read(&fleet);
    let copy = fleet.scratch().join("copy.access");
    for (flags, code) in [("", 0), ("--new-tokens", 4)] {
        fleet.serve(flags);
        Access {
            address: read(&fleet).address,
            ..old.clone()
        }
        .save(&copy)
        .unwrap();
        Process::start(fleet.client_command("runs").env("FLEETMARK_ACCESS", &copy))
            .wait()
            .with_code(code);
        fleet.client("runs").with_code(0);
    }
}

#[test]
fn a_full_queue_refuses_the_next_run() {
    let stalled = crate::Stalled::new("--timeout 10m");
    for _ in 1..32 {
        stalled.fleet.client("submit --detach").with_code(0);
    }
    let refused = stalled.fleet.client("submit --detach").with_code(2);
    assert!(refused.stderr.contains("32 runs are queued"), "{refused:?}");
}
