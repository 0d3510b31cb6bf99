//! The variables that NCCL is started with.

#![allow(unsafe_code)]

use std::{env, fs::File, io, os::fd::AsRawFd, sync::OnceLock, time::Instant};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::contract::{Hooks, Job, Stop};

pub(super) static HOOKS: Hooks = Hooks {
    between_hosts: |_| None,
    // NCCL's status service would take a port that the node's own jobs expect to have.
    environment: &[("NCCL_RAS_ENABLE", "0")],
    reserve_environment,
    // A spare's variables would be for another rank.
    warm_up: None,
    explain: |_, _| None,
};

/// When the worker got its job, and the file in memory that NCCL logs to.
static START: OnceLock<(Instant, io::Result<File>)> = OnceLock::new();

/// # Safety
/// No other thread may be using the environment.
unsafe fn reserve_environment(job: &Job) {
    let (_, log) = START.get_or_init(|| {
        let log = memfd_create("nccl.log", MemfdFlags::CLOEXEC);
        (Instant::now(), log.map(File::from).map_err(Into::into))
    });
    let log = (log.iter()).map(|it| {
        (
            "NCCL_DEBUG_FILE",
            format!("/proc/self/fd/{}", it.as_raw_fd()),
        )
    });
    for (name, value) in variables(job, interface(job).ok().flatten())
        .into_iter()
        .chain(log)
    {
        // SAFETY: the caller vouches for the threads.
        unsafe { env::set_var(name, value) };
    }
}

/// These win over the site's and the plan's.
fn variables(job: &Job, interface: Option<&str>) -> Vec<(&'static str, String)> {
    let mut variables = vec![
        ("NCCL_DEBUG", "INFO".into()),
        ("NCCL_DEBUG_SUBSYS", "INIT,NET,TUNING".into()),
        // A communicator that does not block starts a thread for every call, which would be timed.
        ("NCCL_COMM_BLOCKING", "1".into()),
    ];
    variables.extend(interface.map(|name| ("NCCL_SOCKET_IFNAME", format!("={name}"))));
    // To NCCL, the MIG slices of a GPU are that GPU.
    let is_slice = job.gpu().is_ok_and(|uuid| uuid.starts_with("MIG-"));
    if is_slice || job.group.as_ref().is_some_and(|group| group.shares_gpus) {
        // NCCL refuses two ranks on one GPU, unless it takes them for different hosts that have
        // no NVLink between them.
        variables.extend([
            ("NCCL_HOSTID", format!("fleetmark-rank-{}", job.rank)),
            ("NCCL_MNNVL_ENABLE", "0".into()),
            ("NCCL_NVLS_ENABLE", "0".into()),
        ]);
    }
    variables
}

/// The best of the agent's interfaces that has an address. NCCL would ignore a list's order.
fn interface(job: &Job) -> Result<Option<&str>, Stop> {
    let allowed = &job.site.interfaces;
    let present = if_addrs::get_if_addrs().unwrap_or_default();
    match (allowed.iter()).find(|&name| present.iter().any(|it| it.name == *name)) {
        None if !allowed.is_empty() => Err(Stop::Error(format!(
            "none of the agent's interfaces ({}) has an address: check its --interface",
            allowed.join(", ")
        ))),
        best => Ok(best.map(String::as_str)),
    }
}

/// When the worker got its job, and NCCL's log, if NCCL can be started.
pub(super) fn prepared(job: &Job) -> Result<(Instant, &'static File), Stop> {
    interface(job)?;
    match START.get() {
        Some((start, Ok(log))) => Ok((*start, log)),
        Some((_, Err(error))) => Err(Stop::Error(format!("cannot make NCCL's log: {error}"))),
        None => Err(Stop::Error("NCCL's variables were not set".into())),
    }
}
