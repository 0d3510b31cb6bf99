//! The checks that open a GPU.

#![allow(unsafe_code)]

use super::{Check, Status};
use crate::platform::{
    cuda::{Error, Gpu, Module, Shape},
    health::Health,
};

const WORD: u64 = 0x0123_4567_89ab_cdef;

/// Runs a kernel on a GPU and checks what it stored. A GPU that is in use is left alone: a new
/// context could spoil a measurement, or take memory that a job needs.
pub fn try_gpu(uuid: &str) -> Check {
    let check = |status, found: &str| Check::new("gpu", status, found);
    if Health::of(uuid).is_some_and(|gpu| gpu.is_in_use()) {
        return check(Status::Unchecked, "it is in use, so it was not tested")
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
    let (kernel, place) = (module.kernel("store")?, gpu.allocate(size_of::<u64>())?);
    place.write_words(&[0])?;
    // SAFETY: the kernel takes an address and a 64-bit word, which fits there.
    unsafe { kernel.launch(Shape::linear(1, 1), &[&place, &WORD]) }?;
    Ok(place.read_words(1)?[0])
}
