//! The checks that open a GPU.

#![allow(unsafe_code)]

use std::time::Duration;

use super::{Check, Status};
use crate::{
    cuda::{Error, Gpu, Module, Shape},
    health::Health,
    job::Site,
    nvshmem,
};

const WORD: u64 = 0x0123_4567_89ab_cdef;

/// Runs a kernel on a GPU and checks what it stored. A GPU that is in use is left alone: a new
/// context could spoil a measurement, or take memory that a job needs.
pub fn try_gpu(uuid: &str) -> Check {
    let check = |status, found: &str| Check::new("gpu", status, found);
    if Health::of(uuid).is_some_and(|gpu| gpu.is_in_use()) {
        return check(Status::Unchecked, "in use, so it was left alone")
            .with_fix("try again when `nvidia-smi` lists no process on it");
    }
    let found = match stored_word(uuid) {
        Ok(WORD) => return check(Status::Ok, "a kernel ran, and its result is right"),
        Ok(_) => "a kernel ran, but its result is wrong".into(),
        Err(error) => error.to_string(),
    };
    check(Status::Miss, &found)
        .with_fix("see `nvidia-smi`, and Xid errors in `dmesg`; it may need a reset or a reboot")
}

fn stored_word(uuid: &str) -> Result<u64, Error> {
    let gpu = Gpu::open(uuid)?;
    let module = Module::from_ptx(&gpu, include_str!("store.ptx"))?;
    let (kernel, mut word) = (module.kernel("store")?, [0; 8]);
    let place = gpu.allocate(word.len())?;
    place.write(0, &word)?;
    // SAFETY: the kernel takes an address and a 64-bit word, which fits there.
    unsafe { kernel.launch(Shape::linear(1, 1), &[&place, &WORD]) }?;
    place.read(0, &mut word)?;
    Ok(u64::from_le_bytes(word))
}

/// Builds NVSHMEM's kernels for a GPU as a pairing would, and loads them and NVSHMEM. It waits up
/// to `patience` for another process that is building them.
pub fn try_nvshmem(site: &Site, uuid: &str, patience: Duration) -> Check {
    const WORKS: &str = "NVSHMEM's kernels compile, link and load";
    match nvshmem::rehearse(site, uuid, patience) {
        Ok(()) => Check::new("kernels", Status::Ok, WORKS),
        Err(reason) => Check::of_reason("kernels", Status::Miss, &reason),
    }
}
