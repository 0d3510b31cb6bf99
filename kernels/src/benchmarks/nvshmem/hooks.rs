//! What NVSHMEM needs of the agent and of a worker's process, outside a pairing.

#![allow(unsafe_code)]

use std::env;

use super::{environment, find_kit, log, network::Equipment, transport};
use crate::{
    contract::{Hooks, Job, Lack, Stop, Survey},
    platform::{
        cuda,
        dynamic::Library,
        health::Health,
        installs::Version,
        inventory::{
            Root,
            ports::{self, Fabric},
        },
        nvshmem_settings::{DEFAULTS, Settings},
    },
};

/// CUDA's work queues to the GPU. With one in place of eight, a context is made and ended in half
/// the time. A pairing has one stream, and NVSHMEM's own transports queue nothing behind it.
const QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";

pub(super) static HOOKS: Hooks = Hooks {
    between_hosts,
    environment: DEFAULTS,
    reserve_environment,
    warm_up: Some(warm_up),
    explain,
};

fn between_hosts(survey: &Survey) -> Option<Lack> {
    let version = Version::surveyed(&survey.inventory);
    let settings = Settings::of_environment().with_files(version);
    let gpu = survey.inventory.gpus.first()?;
    Equipment::here(&gpu.uuid, version, &settings).lack_between_hosts(&settings)
}

/// # Safety
/// No other thread may be using the environment.
unsafe fn reserve_environment(job: &Job) {
    // SAFETY: the caller vouches for the threads.
    unsafe {
        environment::reserve();
        if env::var_os(QUEUES).is_none() && !may_use_other_library(job) {
            env::set_var(QUEUES, "1");
        }
    }
}

/// UCX and libfabric may have streams of their own, which must not wait for our kernel.
fn may_use_other_library(job: &Job) -> bool {
    let site = environment::inherited().with_files(Version([u32::MAX; 3]));
    let chosen = [site.transport(), transport(job).ok().map(String::from)];
    let is_own = |name: &String| ["auto", "ibrc", "ibdevx", "ibgda", "none"].contains(&&**name);
    let needs_libfabric = |fabric| matches!(fabric, Fabric::Efa | Fabric::Slingshot);
    !job.failed_ways.is_empty()
        || !chosen.iter().flatten().all(is_own)
        || (ports::list(&Root::real()).iter()).any(|port| needs_libfabric(port.fabric))
}

/// Starts the driver and NVML, and loads NVSHMEM's library.
fn warm_up(job: &Job) {
    if let (Some(uuid), Ok(kit), Ok(())) = (&job.gpu_uuid, find_kit(job), cuda::start()) {
        let _ = Library::open(&kit.nvshmem.host_library);
        Health::of(uuid);
    }
}

fn explain(job: &Job, output: &str) -> Option<Stop> {
    log::shows_dead_path(output).then(|| {
        Stop::Unreachable(format!(
            "RDMA packets to {} went unanswered: check both ports and the switches between \
             them, and on RoCE set NVSHMEM_IB_GID_INDEX or NVSHMEM_IB_ADDR_RANGE",
            job.others()
        ))
    })
}
