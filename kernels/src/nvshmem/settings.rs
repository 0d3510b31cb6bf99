//! NVSHMEM's settings, which it reads from the environment.

#![allow(unsafe_code)]

use std::{collections::BTreeMap, env, sync::LazyLock};

use serde::{Deserialize, Serialize};

const PREFIX: &str = "NVSHMEM_";

/// Leaves out what two PEs with no collectives do not need. That halves the time to start, and
/// takes megabytes of GPU memory in place of gigabytes.
const LEAN: [(&str, &str); 5] = [
    ("MAX_TEAMS", "8"),
    ("CUMEM_GRANULARITY", "2M"),
    ("DISABLE_NCCL", "1"),
    ("DISABLE_NVLS", "1"),
    ("DISABLE_LOCAL_ONLY_PROXY", "1"),
];

/// PEs that differ in one of these hang, or lay out their heaps differently.
const MUST_AGREE: [&str; 9] = [
    "MAX_TEAMS",
    "CUMEM_GRANULARITY",
    "SYMMETRIC_SIZE",
    "DISABLE_CUDA_VMM",
    "DISABLE_NCCL",
    "DISABLE_NVLS",
    "DISABLE_P2P",
    "REMOTE_TRANSPORT",
    "IB_ENABLE_IBGDA",
];

/// CUDA's work queues to the GPU. With one in place of eight, a context is made and ended in half
/// the time. A pairing has one stream, and NVSHMEM's own transports queue nothing behind it.
const QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";

/// Values by name, without the prefix.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Settings(BTreeMap<String, String>);

impl Settings {
    /// What the environment had before any [`export`](Self::export).
    pub fn of_site() -> Self {
        static SITE: LazyLock<Settings> = LazyLock::new(Settings::of_environment);
        SITE.clone()
    }

    fn of_environment() -> Self {
        let ours = env::vars_os().filter_map(|(name, value)| {
            Some((
                name.to_str()?.strip_prefix(PREFIX)?.to_owned(),
                value.into_string().ok()?,
            ))
        });
        Self(ours.collect())
    }

    /// Adds what a pairing needs, wherever the site has made no choice of its own.
    pub fn filled_in(mut self, transport: &str, interface: &str, ipv6: bool) -> Self {
        let exactly = format!("={interface}");
        let mut ours = Vec::from(LEAN);
        if self.get("BOOTSTRAP_UID_SOCK_IFNAME").is_none() {
            ours.push(("BOOTSTRAP_UID_SOCK_IFNAME", &exactly));
            let family = if ipv6 { "AF_INET6" } else { "AF_INET" };
            ours.push(("BOOTSTRAP_UID_SOCK_FAMILY", family));
        }
        if !self.asks_for_a_log() {
            // Only the log names the transport and the NIC. `1` means INFO to all but the
            // bootstrap, whose chatter could not be told from its errors.
            ours.extend([("DEBUG", "1"), ("DEBUG_SUBSYS", "INIT,TRANSPORT")]);
        }
        match transport {
            "auto" => {}
            "ibgda" => ours.push(("IB_ENABLE_IBGDA", "1")),
            proxy => ours.push(("REMOTE_TRANSPORT", proxy)),
        }
        for (name, value) in ours {
            self.0
                .entry(name.to_owned())
                .or_insert_with(|| value.to_owned());
        }
        self
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Reads a switch as NVSHMEM does.
    pub fn is_on(&self, name: &str) -> bool {
        (self.get(name)).is_some_and(|value| !value.starts_with(['0', 'N', 'n', 'F', 'f']))
    }

    /// The one that a CPU thread drives, if a plan leaves the choice to NVSHMEM.
    pub fn transport(&self) -> String {
        let chosen = self.get("REMOTE_TRANSPORT");
        chosen.unwrap_or("ibrc").to_ascii_lowercase()
    }

    #[cfg(test)]
    pub fn of(settings: &[(&str, &str)]) -> Self {
        let owned = |&(name, value): &(&str, &str)| (name.into(), value.into());
        Self(settings.iter().map(owned).collect())
    }

    pub fn asks_for_a_log(&self) -> bool {
        self.get("DEBUG").or(self.get("DEBUG_SUBSYS")).is_some()
    }

    /// Puts them in the environment. Once a C library has started a thread, call it only with the
    /// names of an earlier call.
    pub fn export(&self) {
        let ours = (self.0.iter()).map(|(name, value)| (format!("{PREFIX}{name}"), value.as_str()));
        let one_queue = self.needs_one_queue() && env::var_os(QUEUES).is_none();
        for (name, value) in ours.chain(one_queue.then(|| (QUEUES.to_owned(), "1"))) {
            // SAFETY: a job has a process of its own, and Rust's threads lock the environment.
            // For a name that is there, glibc swaps one pointer and frees nothing.
            unsafe { env::set_var(name, value) };
        }
    }

    /// UCX and libfabric may have streams of their own, which must not wait for our kernel.
    fn needs_one_queue(&self) -> bool {
        let is_its_own = |name: &str| {
            ["ibrc", "ibdevx", "none"]
                .iter()
                .any(|own| own.eq_ignore_ascii_case(name))
        };
        self.get("REMOTE_TRANSPORT").is_none_or(is_its_own)
    }

    /// The first setting in which two PEs must not differ but do, with the two values.
    pub fn clash<'a>(&'a self, other: &'a Self) -> Option<(String, [&'a str; 2])> {
        let name = MUST_AGREE
            .into_iter()
            .find(|name| self.get(name) != other.get(name))?;
        let values = [self, other].map(|settings| settings.get(name).unwrap_or("unset"));
        Some((format!("{PREFIX}{name}"), values))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proven_interface_and_the_transport_are_passed_on() {
        let proxy = Settings::of(&[]).filled_in("ucx", "eth1", true);
        assert_eq!(proxy.get("BOOTSTRAP_UID_SOCK_IFNAME"), Some("=eth1"));
        assert_eq!(proxy.get("BOOTSTRAP_UID_SOCK_FAMILY"), Some("AF_INET6"));
        assert_eq!(proxy.get("REMOTE_TRANSPORT"), Some("ucx"));
        let ibgda = Settings::of(&[]).filled_in("ibgda", "eth1", false);
        assert_eq!(ibgda.get("IB_ENABLE_IBGDA"), Some("1"));
        assert_eq!(ibgda.get("REMOTE_TRANSPORT"), None);
        assert!(ibgda.needs_one_queue() && !proxy.needs_one_queue());
    }

    #[test]
    fn the_link_changes_values_and_never_names() {
        let names = |interface, ipv6| {
            Vec::from_iter(
                Settings::default()
                    .filled_in("auto", interface, ipv6)
                    .0
                    .into_keys(),
            )
        };
        assert_eq!(names("lo", false), names("ib0", true));
    }

    #[test]
    fn a_sites_own_settings_win() {
        let own = [
            ("MAX_TEAMS", "64"),
            ("DEBUG", "WARN"),
            ("REMOTE_TRANSPORT", "libfabric"),
            ("BOOTSTRAP_UID_SOCK_IFNAME", "hsn"),
        ];
        let settings = Settings::of(&own).filled_in("ibrc", "eth0", true);
        for (name, value) in own {
            assert_eq!(settings.get(name), Some(value));
        }
        assert_eq!(settings.get("BOOTSTRAP_UID_SOCK_FAMILY"), None);
    }

    #[test]
    fn only_settings_that_must_agree_clash() {
        let ours = Settings::of(&[("HCA_LIST", "mlx5_0")]).filled_in("auto", "eth0", false);
        assert_eq!(
            ours.clash(&Settings::of(&[]).filled_in("auto", "ib0", false)),
            None
        );
        let theirs = Settings::of(&[("MAX_TEAMS", "64")]).filled_in("auto", "eth0", false);
        assert_eq!(
            ours.clash(&theirs),
            Some(("NVSHMEM_MAX_TEAMS".into(), ["8", "64"]))
        );
    }
}
