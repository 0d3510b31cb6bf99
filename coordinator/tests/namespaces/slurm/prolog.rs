//! The scripts for Slurm's prolog.

use std::{fs, os::unix::fs::PermissionsExt};

use fleetmark_proto::Role;

use super::site::{Site, shipped};
use crate::{
    complete,
    support::{Process, eventually},
};

fn program(site: &Site, name: &str, script: &str) {
    fs::write(site.file(name), format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(site.file(name), PermissionsExt::from_mode(0o755)).unwrap();
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_health_check_fails_a_prolog_only_for_a_finding() {
    let site = Site::start();
    // A stand-in keeps this test out of the machine's own log.
    program(&site, "logger", "cat >&2");
    let check = |plan| {
        let check = shipped("health-check");
        let bare = r#"env -i "FLEETMARK_BIN=$FLEETMARK_BIN" "PATH=$PWD" CUDA_VISIBLE_DEVICES="#;
        site.run(&format!(r#"sh -c '{bare} "$@"' sh {check} {plan}"#))
    };
    let unmeasured = check("").with_code(0);
    assert!(unmeasured.stderr.contains("skipped"), "{unmeasured:#?}");
    for (limit, code) in [(0.001, 0), (1e6, 1)] {
        let plan = format!(
            "bench = 'memory.h2h'\nparams = {{ size = '1MiB' }}\nlimits = [{{ bench = 'memory.h2h', min = {limit} }}]"
        );
        fs::write(site.file("plan.toml"), plan).unwrap();
        check("plan.toml").with_code(code);
    }
    program(
        &site,
        "coordinator",
        "echo 'GLIBC_2.34 not found' >&2; exit 1",
    );
    let unloadable = format!(
        r#"sh -c 'FLEETMARK_BIN=$PWD PATH=$PWD "$0"' {}"#,
        shipped("health-check")
    );
    assert!(site.run(&unloadable).with_code(0).stderr.contains("GLIBC"));
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_health_check_sees_only_the_jobs_gpus_and_ends_before_slurm_gives_up() {
    let check = shipped("health-check");
    let prolog = format!(
        "[ $SLURM_SCRIPT_CONTEXT != prolog_slurmd ] || FLEETMARK_BIN=$PWD PATH=$PWD {check}"
    );
    let site = Site::with_prolog(Some(&prolog));
    program(&site, "logger", "cat >/dev/null");
    // As a driver that hangs.
    program(
        &site,
        "coordinator",
        "echo \"$CUDA_VISIBLE_DEVICES\" >>seen; trap '' TERM; exec sleep 600",
    );
    site.run("srun --nodes=1 true").with_code(0);
    assert!(!site.file("seen").exists());
    site.run("srun --nodes=1 --gpus=1 true").with_code(0);
    assert_eq!(fs::read_to_string(site.file("seen")).unwrap(), "0\n");
}

#[test]
#[ignore = "needs root and Slurm"]
fn every_job_pauses_the_standing_agents_but_one_that_is_to_measure_with_them() {
    let prolog = format!(
        "exec {} --pause-dir pause-$SLURMD_NODENAME",
        shipped("pause-agent")
    );
    let mut site = Site::with_prolog(Some(&prolog));
    site.cluster.serve("");
    let _agents = site.cluster.nodes.each_ref().map(|node| {
        let folder = site.file(&format!("pause-{}", node.name));
        site.cluster
            .agent(node, &format!("--pause-dir {}", folder.display()))
    });
    let wait_until_all_are = |state: &str| {
        eventually(state, || {
            let listed = Process::start(&mut site.cluster.client_command("agents --format json"))
                .wait()
                .json();
            let agents = listed["agents"].as_array()?;
            (agents.iter().filter(|it| it["state"] == state).count() == 4).then_some(())
        });
    };
    site.run("sbatch --nodes=4 --wrap='srun sleep 600'")
        .with_code(0);
    wait_until_all_are("paused");
    site.run("scancel 1").with_code(0);
    wait_until_all_are("idle");

    let access = site.cluster.fleet.access(Role::User);
    let submit = format!(
        "--access {} --nodes \"$SLURM_JOB_NODELIST\" --bench tcp.latency --format json",
        access.display()
    );
    program(
        &site,
        "job",
        &format!("srun true && exec $FLEETMARK_BIN/coordinator submit {submit}"),
    );
    let exit = site.run("salloc --nodes=4 --job-name=fleetmark-submit ./job");
    assert_eq!(complete(exit).len(), 12);
}
