//! As much of a pairing's start as needs no partner.

use std::time::Duration;

use super::{host::Host, program};
use crate::{
    cuda::{Gpu, Module},
    installs::{NvshmemKit, pip_line},
    inventory::Driver,
    job::Site,
};

pub(crate) fn rehearse(site: &Site, uuid: &str, patience: Duration) -> Result<(), String> {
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
