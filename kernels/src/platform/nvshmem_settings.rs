//! NVSHMEM's settings, as it reads them from the environment and from files.

use std::{collections::BTreeMap, env, fs, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::platform::installs::Version;

const PREFIX: &str = "NVSHMEM_";

/// The variables by which UCX and libfabric choose devices. They keep their whole names here.
pub(crate) const UCX_DEVICES: &str = "UCX_NET_DEVICES";
pub(crate) const EFA_DEVICES: &str = "FI_EFA_IFACE";
pub(crate) const SLINGSHOT_DEVICES: &str = "FI_CXI_DEVICE_NAME";
const FOREIGN: [&str; 3] = [UCX_DEVICES, EFA_DEVICES, SLINGSHOT_DEVICES];

const FIRST_WITH_FILES: Version = Version([3, 6, 5]);

/// Only the log says whether GDRCopy works. `1` means INFO to all but the bootstrap, whose
/// chatter could not be told from its errors.
const LOG: [(&str, &str); 2] = [
    ("NVSHMEM_DEBUG", "1"),
    ("NVSHMEM_DEBUG_SUBSYS", "INIT,TRANSPORT"),
];

/// What every pairing has, unless the site or the plan says otherwise.
pub(crate) const DEFAULTS: &[(&str, &str)] = &[
    // Two PEs with no collectives need none of this. That halves the time to start.
    ("NVSHMEM_MAX_TEAMS", "8"),
    ("NVSHMEM_DISABLE_NCCL", "1"),
    ("NVSHMEM_DISABLE_NVLS", "1"),
    ("NVSHMEM_DISABLE_LOCAL_ONLY_PROXY", "1"),
    // A NIC then gives a dead path up after about 4 s, and not after 30 s.
    ("NVSHMEM_IB_TIMEOUT", "17"),
    LOG[0],
    LOG[1],
];

/// PEs that differ in one of these hang, or lay out their heaps differently. Each has the value
/// that it has when it is not set. Those of the path are made to agree: see `network/transport.rs`.
const MUST_AGREE: [(&str, &str); 12] = [
    ("MAX_TEAMS", ""),
    ("CUMEM_GRANULARITY", ""),
    ("SYMMETRIC_SIZE", ""),
    ("HEAP_KIND", "device"),
    ("DISABLE_CUDA_VMM", "0"),
    ("DISABLE_NCCL", "0"),
    ("DISABLE_NVLS", "0"),
    ("DISABLE_P2P", "0"),
    ("REMOTE_TRANSPORT", ""),
    ("IB_ENABLE_IBGDA", "0"),
    ("IB_NUM_RC_PER_DEVICE", "1"),
    ("LIBFABRIC_PROVIDER", ""),
];

/// Values by name, without the prefix.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Settings(BTreeMap<String, String>);

/// A setting's name in the environment.
pub(crate) fn variable(name: &str) -> String {
    match FOREIGN.contains(&name) {
        true => name.to_owned(),
        false => format!("{PREFIX}{name}"),
    }
}

impl Settings {
    pub fn of_environment() -> Self {
        let ours = env::vars_os().filter_map(|(name, value)| {
            let name = name.to_str()?;
            let foreign = FOREIGN.contains(&name).then_some(name);
            let name = name.strip_prefix(PREFIX).or(foreign)?;
            Some((name.to_owned(), value.into_string().ok()?))
        });
        Self(ours.collect())
    }

    /// Adds the files that this release reads. Each wins over the environment and those before it.
    pub fn with_files(self, version: Version) -> Self {
        let files = [
            Some(PathBuf::from("/etc/nvshmem.conf")),
            env::var_os("HOME").map(|home| PathBuf::from(home).join(".nvshmem.conf")),
            self.get("CONF_FILE").map(PathBuf::from),
        ];
        let files = files.into_iter().filter(|_| version >= FIRST_WITH_FILES);
        let contents = files.filter_map(|file| fs::read(file?).ok());
        contents.fold(self, |settings, bytes| {
            settings.with_file(&String::from_utf8_lossy(&bytes))
        })
    }

    pub fn with_file(mut self, text: &str) -> Self {
        for (name, value) in text.lines().filter_map(|line| line.split_once('=')) {
            let starts_comment = |&(at, _): &(usize, _)| value[..at].ends_with([' ', '\t']);
            let comment = value.match_indices('#').find(starts_comment);
            let value = &value[..comment.map_or(value.len(), |(at, _)| at)];
            if let Some(name) = name.trim().strip_prefix(PREFIX) {
                self.set(name, value.trim());
            }
        }
        self
    }

    /// As a file that NVSHMEM reads.
    pub fn to_file(&self) -> String {
        let line = |(name, value)| format!("{}={value}\n", variable(name));
        String::from_iter(self.0.iter().map(|(name, value)| line((name, value))))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let value = self.0.get(name).map(String::as_str);
        value.filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.to_owned(), value.to_owned());
    }

    /// Sets it, unless the site has made a choice of its own.
    pub fn suggest(&mut self, name: &str, value: &str) {
        if self.get(name).is_none() {
            self.set(name, value);
        }
    }

    /// Reads a switch as NVSHMEM does.
    pub fn is_on(&self, name: &str) -> bool {
        (self.get(name)).is_some_and(|value| !value.starts_with(['0', 'N', 'n', 'F', 'f']))
    }

    /// The transport for a CPU thread to drive, if the site has chosen one.
    pub fn transport(&self) -> Option<String> {
        self.get("REMOTE_TRANSPORT").map(str::to_ascii_lowercase)
    }

    pub fn has_heap_on_host(&self) -> bool {
        (self.get("HEAP_KIND")).is_some_and(|kind| kind.eq_ignore_ascii_case("sysmem"))
    }

    /// Whether the whole heap is allocated at the start.
    pub fn has_static_heap(&self) -> bool {
        self.is_on("DISABLE_CUDA_VMM") || self.has_heap_on_host()
    }

    #[cfg(test)]
    pub fn of(settings: &[(&str, &str)]) -> Self {
        let owned = |&(name, value): &(&str, &str)| (name.into(), value.into());
        Self(settings.iter().map(owned).collect())
    }

    /// Whether the site wants a log of its own.
    pub fn asks_for_a_log(&self) -> bool {
        (LOG.iter()).any(|&(name, ours)| self.get(&name[PREFIX.len()..]) != Some(ours))
    }

    /// The first setting in which two PEs must not differ but do, with the two values.
    pub fn clash<'a>(&'a self, other: &'a Self) -> Option<(String, [&'a str; 2])> {
        let meaning = |settings: &Self, (name, unset): (&str, &str)| match unset {
            "0" => settings.is_on(name).to_string(),
            _ => settings.get(name).unwrap_or(unset).to_ascii_lowercase(),
        };
        let differs = |&setting: &_| meaning(self, setting) != meaning(other, setting);
        let (name, _) = MUST_AGREE.into_iter().find(differs)?;
        let values = [self, other].map(|settings| settings.get(name).unwrap_or("unset"));
        Some((variable(name), values))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line was tried on NVSHMEM 3.9.1.
    #[test]
    fn a_file_is_read_as_nvshmem_reads_it() {
        for (text, value) in [
            ("  NVSHMEM_HCA_LIST = a b  # c", "a b"),
            ("NVSHMEM_HCA_LIST=\"a\"", "\"a\""),
            ("NVSHMEM_HCA_LIST==a", "=a"),
            ("NVSHMEM_HCA_LIST=a#b", "a#b"),
            ("NVSHMEM_HCA_LIST=a\r\nNVSHMEM_HCA_LIST=b\r\n", "b"),
            ("export NVSHMEM_HCA_LIST=a", "inherited"),
            ("HCA_LIST=a", "inherited"),
            ("#NVSHMEM_HCA_LIST=a", "inherited"),
            ("nvshmem_hca_list=a", "inherited"),
        ] {
            let settings = Settings::of(&[("HCA_LIST", "inherited")]).with_file(text);
            assert_eq!(settings.get("HCA_LIST"), Some(value), "{text}");
            let again = Settings::default().with_file(&settings.to_file());
            assert_eq!(again.get("HCA_LIST"), Some(value));
        }
    }

    #[test]
    fn only_releases_that_read_files_get_their_settings() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "NVSHMEM_REMOTE_TRANSPORT=UCX").unwrap();
        let path = file.path().to_str().unwrap();
        let site = Settings::of(&[("CONF_FILE", path), ("REMOTE_TRANSPORT", "ibrc")]);
        let transport = |version| site.clone().with_files(Version(version)).transport();
        assert_eq!(transport([3, 5, 21]).unwrap(), "ibrc");
        assert_eq!(transport([3, 6, 5]).unwrap(), "ucx");
    }

    #[test]
    fn only_settings_that_must_agree_and_mean_something_else_clash() {
        let plain = Settings::of(&[]);
        for harmless in [
            ("HCA_LIST", "mlx5_0"),
            ("DISABLE_P2P", "false"),
            ("HEAP_KIND", "DEVICE"),
            ("IB_NUM_RC_PER_DEVICE", "1"),
        ] {
            assert_eq!(Settings::of(&[harmless]).clash(&plain), None);
        }
        for (name, value) in [
            ("MAX_TEAMS", "64"),
            ("HEAP_KIND", "SYSMEM"),
            ("LIBFABRIC_PROVIDER", "verbs"),
            ("IB_NUM_RC_PER_DEVICE", "4"),
        ] {
            let clash = Some((variable(name), [value, "unset"]));
            assert_eq!(Settings::of(&[(name, value)]).clash(&plain), clash);
        }
    }
}
