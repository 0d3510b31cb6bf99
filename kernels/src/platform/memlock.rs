//! The limit on locked memory. RDMA's registrations count against it; CUDA's pinned memory does not.

#![allow(unsafe_code)]

use std::{fs, ptr};

use bytesize::ByteSize;
use rustix::{
    mm::{self, MapFlags, MlockFlags, ProtFlags},
    process::{Resource, Rlimit, getrlimit, setrlimit},
};

/// Above the usual defaults (64 KiB, 8 MiB, 64 MiB), and above what a pairing registers.
const AMPLE: usize = 1 << 30;

/// Raises this process's limit on locked memory as far as it may. If RDMA could still run into
/// it, names the limit and its fix.
pub(crate) fn locked_memory_advice() -> Option<String> {
    let maximum = getrlimit(Resource::Memlock).maximum;
    let current = maximum;
    let _ = setrlimit(Resource::Memlock, Rlimit { current, maximum });
    let limit = getrlimit(Resource::Memlock).current?;
    // Privilege lifts the limit, but not inside a user namespace: only trying tells.
    let harmless = limit >= AMPLE as u64 || can_lock(AMPLE);
    (!harmless).then(|| {
        format!(
            "the locked-memory limit (ulimit -l) is {}, so RDMA may fail: lift it with \
             LimitMEMLOCK=infinity in the agent's or slurmd's unit, memlock in \
             /etc/security/limits.conf, or a container's --ulimit memlock=-1",
            ByteSize(limit)
        )
    })
}

/// [`locked_memory_advice`], on a node that has an RDMA device.
pub(crate) fn rdma_advice() -> Option<String> {
    fs::read_dir("/sys/class/infiniband").ok()?.next()?.ok()?;
    locked_memory_advice()
}

/// Whether this process may lock so many bytes. No page is touched.
fn can_lock(bytes: usize) -> bool {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks an unused range, which nothing reads. Unmapping it unlocks it.
    unsafe {
        mm::mmap_anonymous(ptr::null_mut(), bytes, access, MapFlags::PRIVATE).is_ok_and(|start| {
            let locked = mm::mlock_with(start, bytes, MlockFlags::ONFAULT);
            let _ = mm::munmap(start, bytes);
            locked.is_ok()
        })
    }
}
