//! Hands NVSHMEM the settings that are known only once the two ends have met.
//!
//! By then CUDA has started threads, and `setenv` could move the environment under them. So each
//! such variable gets a buffer of ours beforehand. POSIX makes a string that is given to `putenv`
//! part of the environment, and from then on only the bytes of its value change.

#![allow(unsafe_code)]

use std::{
    ffi::{c_char, c_int},
    fs::File,
    io::{self, Write},
    os::fd::IntoRawFd,
    sync::{
        OnceLock,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::platform::nvshmem_settings::{
    EFA_DEVICES, SLINGSHOT_DEVICES, Settings, UCX_DEVICES, variable,
};

/// Each with a value that means the same as none, since a buffer cannot be unset.
const LATE: [(&str, &str); 17] = [
    ("BOOTSTRAP_UID_SOCK_IFNAME", ""),
    ("BOOTSTRAP_UID_SOCK_FAMILY", "AF_INET"),
    ("CONF_FILE", ""),
    ("CUMEM_GRANULARITY", "512M"),
    ("MAX_TEAMS", "128"),
    ("REMOTE_TRANSPORT", "ibrc"),
    ("IB_ENABLE_IBGDA", "0"),
    ("IB_NUM_RC_PER_DEVICE", "1"),
    ("LIBFABRIC_PROVIDER", "cxi"),
    ("DISABLE_DATA_DIRECT", "0"),
    ("DISABLE_GDRCOPY", "0"),
    ("DISABLE_MNNVL", "0"),
    ("DISABLE_P2P", "0"),
    ("HCA_LIST", ""),
    (UCX_DEVICES, "all"),
    (EFA_DEVICES, "all"),
    (SLINGSHOT_DEVICES, ""),
];

/// Beside the site's own value. Ours are names of devices and the like.
const VALUE_BYTES: usize = 256;

unsafe extern "C" {
    fn putenv(entry: *mut c_char) -> c_int;
}

struct Reserved {
    inherited: Settings,
    /// The part of each buffer after its `=`, in the order of `LATE`.
    values: Vec<&'static [AtomicU8]>,
}

static RESERVED: OnceLock<Reserved> = OnceLock::new();

/// # Safety
/// No other thread may be using the environment.
pub(super) unsafe fn reserve() {
    RESERVED.get_or_init(|| {
        let inherited = Settings::of_environment();
        let buffer = |&(name, unset): &(&str, &str)| {
            let (start, value) = (variable(name) + "=", inherited.get(name).unwrap_or(unset));
            let bytes = start.bytes().chain(value.bytes()).chain([0; VALUE_BYTES]);
            let entry: &'static [_] = Vec::from_iter(bytes.map(AtomicU8::new)).leak();
            // SAFETY: the entry ends with a zero and lives for ever, and the caller vouches for
            // the threads.
            unsafe { putenv(entry.as_ptr().cast_mut().cast()) };
            &entry[start.len()..]
        };
        let values = LATE.iter().map(buffer).collect();
        Reserved { inherited, values }
    });
}

/// The settings that this process was started with.
pub(crate) fn inherited() -> Settings {
    (RESERVED.get()).map_or_else(Settings::of_environment, |it| it.inherited.clone())
}

/// Makes `settings` NVSHMEM's. Call it before NVSHMEM reads any.
pub(super) fn apply(mut settings: Settings) -> io::Result<()> {
    let reserved = RESERVED.get();
    let reserved = reserved
        .ok_or_else(|| io::Error::other("the worker did not reserve them when it started"))?;
    // The site's files win over the environment, and only a file wins over them.
    let mut file = File::from(memfd_create("nvshmem.conf", MemfdFlags::CLOEXEC)?);
    file.write_all(settings.to_file().as_bytes())?;
    let path = format!("/proc/self/fd/{}", file.into_raw_fd());
    settings.set("CONF_FILE", &path);
    for ((name, unset), room) in LATE.into_iter().zip(&reserved.values) {
        let value = settings.get(name).unwrap_or(unset);
        // One that does not fit came from a file, so NVSHMEM reads ours.
        if value.len() < room.len() {
            let bytes = value.bytes().chain([0]);
            (room.iter().zip(bytes)).for_each(|(place, byte)| place.store(byte, Relaxed));
        }
    }
    Ok(())
}

/// Whether [`apply`] can change a setting.
#[cfg(test)]
pub(super) fn is_late(name: &str) -> bool {
    LATE.iter().any(|&(late, _)| late == name)
}

#[cfg(test)]
mod tests {
    use std::{env, fs, process::Command, thread};

    use super::*;

    /// Runs itself again, so as to have an environment of its own.
    #[test]
    fn late_settings_reach_the_environment_and_a_file_and_the_sites_are_remembered() {
        const SITES: &str = "^mlx5_9";
        if env::var("NVSHMEM_HCA_LIST").as_deref() != Ok(SITES) {
            let output = Command::new(env::current_exe().unwrap())
                .args([thread::current().name().unwrap(), "--exact"])
                .env("NVSHMEM_HCA_LIST", SITES)
                .output()
                .unwrap();
            return assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"));
        }
        // SAFETY: the only other thread waits for this test.
        unsafe { reserve() };
        let names = || Vec::from_iter(env::vars_os().map(|(name, _)| name));
        let (before, mut settings) = (names(), inherited());
        assert_eq!(settings.get("REMOTE_TRANSPORT"), None);
        settings.set("HCA_LIST", "mlx5_10:1");
        settings.set("REMOTE_TRANSPORT", "ucx");
        apply(settings).unwrap();
        assert_eq!(env::var("NVSHMEM_HCA_LIST").unwrap(), "mlx5_10:1");
        assert_eq!(env::var("NVSHMEM_REMOTE_TRANSPORT").unwrap(), "ucx");
        let file = fs::read_to_string(env::var("NVSHMEM_CONF_FILE").unwrap()).unwrap();
        assert!(file.contains("NVSHMEM_HCA_LIST=mlx5_10:1\n"), "{file}");
        assert_eq!(
            (names(), inherited().get("HCA_LIST")),
            (before, Some(SITES))
        );
    }
}
