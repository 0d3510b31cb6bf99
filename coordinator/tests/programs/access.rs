//! Who is turned away, and how.

use std::fs;

use fleetmark_proto::{Access, Role};

use crate::{
    PATIENT,
    support::{Fleet, Process},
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
