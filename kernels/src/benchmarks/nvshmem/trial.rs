//! As much of a pairing's start as needs no partner.

use std::time::Duration;

use super::{host::Host, program};
use crate::{
    contract::Site,
    platform::{
        checks::{Check, Status},
        cuda::{Gpu, Module},
        installs::{NvshmemKit, pip_line},
        inventory::Driver,
    },
};

/// Builds NVSHMEM's kernels for a GPU as a pairing would, and loads them and NVSHMEM. It waits up
/// to `patience` for another process that is building them.
pub fn try_nvshmem(site: &Site, uuid: &str, patience: Duration) -> Check {
    const WORKS: &str = "NVSHMEM's kernels compile, link and load";
    match build_and_load(site, uuid, patience) {
        Ok(()) => Check::new("kernels", Status::Ok, WORKS),
        Err(reason) => Check::of_reason("kernels", Status::Miss, &reason),
    }
}

fn build_and_load(site: &Site, uuid: &str, patience: Duration) -> Result<(), String> {
    let kit = NvshmemKit::find(site, Driver::load()?.major_version())?;
    let load = || -> Result<(), Box<dyn std::error::Error>> {
        let gpu = Gpu::open(uuid)?;
        let cubin = program(&kit, &gpu.architecture()?).cached(site, patience)?;
        Module::load(&gpu, &cubin)?;
        Host::load(&kit.nvshmem.host_library)?;
        Ok(())
    };
    load().map_err(|why| {
        let line = pip_line(kit.toolchain.cuda_major);
        format!("{why}. Run `{line}` in a new virtual environment, and start the agent from it")
    })
}
