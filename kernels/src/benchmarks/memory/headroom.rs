//! How much more host memory this process can use before it is swapped out or killed.

use std::{
    fs,
    path::{Path, PathBuf},
};

use bytesize::ByteSize;

use crate::contract::Miss;

/// Left for page tables, the driver and the agent, on top of a sixteenth of what is free.
const RESERVE: u64 = 32 << 20;

/// The files of one version of the memory controller.
struct Controller {
    limits: &'static [&'static str],
    usage: &'static str,
    /// The lines of `memory.stat` for page cache, which counts as used but gives way.
    cache: [&'static str; 2],
}

const V1: Controller = Controller {
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    cache: ["total_active_file", "total_inactive_file"],
};

const V2: Controller = Controller {
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    cache: ["active_file", "inactive_file"],
};

/// Refuses `bytes` if they do not fit. `root` is the folder that holds `proc` and `sys`.
pub(super) fn require(root: &Path, bytes: u64) -> Result<(), Miss> {
    let of_host = number(&read(root.join("proc/meminfo")), "MemAvailable:")
        .map(|kibibytes| (kibibytes * 1024, "is free: lower size".to_owned()));
    let of_cgroups = cgroups(root).into_iter().filter_map(|(folder, files)| {
        let advice = format!(
            "is left under the limit of the cgroup {}: lower size, or give the job more memory",
            folder.display()
        );
        Some((files.headroom(&folder)?, advice))
    });
    match of_host.into_iter().chain(of_cgroups).min() {
        Some((free, advice)) if bytes > (free - free / 16).saturating_sub(RESERVE) => {
            let (bytes, free) = (ByteSize(bytes), ByteSize(free));
            Err(Miss::Skipped(format!(
                "it needs {bytes} of host memory and some to spare, but {free} {advice}"
            )))
        }
        _ => Ok(()),
    }
}

impl Controller {
    fn headroom(&self, folder: &Path) -> Option<u64> {
        let value = |file: &str| read(folder.join(file)).trim().parse::<u64>().ok();
        let limit = self.limits.iter().filter_map(|file| value(file)).min()?;
        let stat = read(folder.join("memory.stat"));
        let cache: u64 = self.cache.iter().filter_map(|key| number(&stat, key)).sum();
        let used = value(self.usage).unwrap_or(0).saturating_sub(cache);
        Some(limit.saturating_sub(used))
    }
}

/// The folders of this process's memory cgroups, and of their ancestors as far as they are mounted.
fn cgroups(root: &Path) -> Vec<(PathBuf, &'static Controller)> {
    let memberships = read(root.join("proc/self/cgroup"));
    let member_of = |controller: &str| {
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            lists(controllers, controller).then_some(Path::new(path))
        })
    };
    let of_mount = |line: &str| {
        let fields: Vec<&str> = line.split(' ').collect();
        let (files, own) = match fields[..] {
            [.., "cgroup2", _, _] => (&V2, member_of("")?),
            [.., "cgroup", _, options] if lists(options, "memory") => (&V1, member_of("memory")?),
            _ => return None,
        };
        // A container may have only its own part of the tree mounted.
        let below = own.strip_prefix(fields.get(3)?).ok()?;
        let mount = root.join(fields.get(4)?.trim_start_matches('/'));
        let folders = below.ancestors().map(|path| (mount.join(path), files));
        Some(Vec::from_iter(folders))
    };
    let mounts = read(root.join("proc/self/mountinfo"));
    mounts.lines().filter_map(of_mount).flatten().collect()
}

fn lists(list: &str, item: &str) -> bool {
    list.split(',').any(|listed| listed == item)
}

/// A file that is absent sets no limit.
fn read(path: PathBuf) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn number(text: &str, key: &str) -> Option<u64> {
    let mut words = text.split_whitespace().skip_while(|word| *word != key);
    words.nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const V2_MOUNT: &str = "30 24 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw";

    /// Asserts that 800 MiB fit and 1 GiB does not, and gives the reason.
    fn refusal(files: &[(&str, &str)]) -> String {
        let root = tempfile::tempdir().unwrap();
        let plenty = [("proc/meminfo", "MemFree: 1 kB\nMemAvailable: 99999999 kB")];
        for (path, text) in plenty.iter().chain(files) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        assert_eq!(require(root.path(), 800 * MIB), Ok(()));
        match require(root.path(), 1024 * MIB) {
            Err(Miss::Skipped(reason)) => reason,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn the_hosts_free_memory_is_a_limit() {
        let reason = refusal(&[("proc/meminfo", "MemAvailable:  1048576 kB")]);
        assert!(reason.ends_with("1.0 GiB is free: lower size"), "{reason}");
    }

    #[test]
    fn an_ancestors_limit_counts_less_what_is_used_apart_from_page_cache() {
        for limit in ["cg/job/memory.max", "cg/job/memory.high"] {
            let reason = refusal(&[
                ("proc/self/cgroup", "0::/job/step"),
                ("proc/self/mountinfo", V2_MOUNT),
                ("cg/job/step/memory.max", "max\n"),
                (limit, "3000000000\n"),
                ("cg/job/memory.current", "2900000000\n"),
                (
                    "cg/job/memory.stat",
                    "inactive_file 500000000\nactive_file 400000000",
                ),
            ]);
            assert!(reason.contains("cg/job: lower size"), "{reason}");
        }
    }

    #[test]
    fn a_version_1_limit_is_found_in_a_container_that_has_only_its_own_part_mounted() {
        let reason = refusal(&[
            (
                "proc/self/cgroup",
                "5:cpu:/other\n4:memory:/docker/abc/task\n0::/",
            ),
            (
                "proc/self/mountinfo",
                "40 36 0:36 /docker/abc /cg rw - cgroup cgroup rw,memory",
            ),
            ("cg/task/memory.limit_in_bytes", "9223372036854771712"),
            ("cg/memory.limit_in_bytes", "2000000000"),
            ("cg/memory.usage_in_bytes", "1500000000"),
            (
                "cg/memory.stat",
                "inactive_file 0\ntotal_inactive_file 500000000",
            ),
        ]);
        assert!(reason.contains("953.7 MiB is left under"), "{reason}");
    }
}
