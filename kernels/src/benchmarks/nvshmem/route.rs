//! The way that operations really take from one PE to the other.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::log;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Route {
    SameGpu,
    /// NVLink or PCIe, with no NIC.
    Direct,
    /// Direct for loads and stores, but with no way to do atomics.
    DirectWithoutAtomics,
    /// Through a CPU thread, with this transport.
    Proxy(String),
    Ibgda {
        /// The GPU may not ring the NIC's doorbell, so a CPU thread does.
        by_cpu: bool,
    },
    Gdaki,
}

impl Route {
    /// Interprets what the `read_route` kernel saw.
    pub fn new(
        [connectivity, transport]: [u64; 2],
        same_gpu: bool,
        proxy: &str,
        log: &str,
    ) -> Self {
        match (connectivity, transport) {
            (1, _) if same_gpu => Self::SameGpu,
            (1, _) => Self::Direct,
            (2, _) => Self::DirectWithoutAtomics,
            (_, 1) => Self::Ibgda {
                by_cpu: log::ibgda_needs_cpu(log),
            },
            (_, 2) => Self::Gdaki,
            _ => Self::Proxy(proxy.to_owned()),
        }
    }

    /// Whether loads and stores reach the partner. At 4 they do, though atomics take the network.
    pub fn is_mapped([connectivity, _]: [u64; 2]) -> bool {
        connectivity <= 4
    }

    pub fn has_direct_atomics([connectivity, _]: [u64; 2]) -> bool {
        connectivity == 1
    }

    pub fn has_nic(&self) -> bool {
        matches!(self, Self::Proxy(_) | Self::Ibgda { .. } | Self::Gdaki)
    }

    /// What to say of this route to someone who asked for that transport.
    pub fn warnings(&self, asked: &str) -> Vec<String> {
        let by_cpu = (*self == Self::Ibgda { by_cpu: true }).then(|| {
            "IBGDA needs a CPU thread's help here, which is slower: see the ibgda check of \
             `agent doctor`"
                .into()
        });
        by_cpu
            .into_iter()
            .chain(self.departure_from(asked))
            .collect()
    }

    fn departure_from(&self, asked: &str) -> Option<String> {
        let advice = match self {
            _ if asked == "auto" => return None,
            Self::Ibgda { .. } if asked == "ibgda" => return None,
            Self::Proxy(used) if used == asked => return None,
            Self::SameGpu | Self::Direct | Self::DirectWithoutAtomics => {
                "set NVSHMEM_DISABLE_P2P=1 on the agents to force the network"
            }
            _ => "check the agents' NVSHMEM_* settings and the node's support for that transport",
        };
        Some(format!(
            "transport={asked} was asked for, but the path is {self}: {advice}"
        ))
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SameGpu => f.write_str("same-gpu"),
            Self::Direct | Self::DirectWithoutAtomics => f.write_str("direct"),
            Self::Proxy(transport) => write!(f, "proxy:{transport}"),
            Self::Ibgda { by_cpu: false } => f.write_str("ibgda"),
            Self::Ibgda { by_cpu: true } => f.write_str("ibgda:cpu"),
            Self::Gdaki => f.write_str("gdaki"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(seen: [u64; 2], same_gpu: bool) -> Route {
        Route::new(seen, same_gpu, "ibrc", "NIC handler will be GPU.")
    }

    #[test]
    fn the_path_is_the_one_that_atomics_take_whatever_else_has_started() {
        for (seen, same_gpu, path) in [
            ([1, 1], true, "same-gpu"),
            ([1, 1], false, "direct"),
            ([4, 0], false, "proxy:ibrc"),
            ([8, 0], true, "proxy:ibrc"),
            ([16, 1], false, "ibgda"),
            ([8, 2], false, "gdaki"),
        ] {
            assert_eq!(route(seen, same_gpu).to_string(), path);
        }
        assert_eq!(route([2, 0], false), Route::DirectWithoutAtomics);
    }

    #[test]
    fn ibgda_that_a_cpu_drives_is_a_path_of_its_own_with_a_warning() {
        let log = "ibgda.cpp 4013 NIC handler will be CPU with host memory backend.";
        let route = Route::new([16, 1], false, "ibrc", log);
        assert_eq!(route.to_string(), "ibgda:cpu");
        assert!(matches!(&route.warnings("ibgda")[..], [one] if one.contains("CPU thread")));
    }

    #[test]
    fn copies_may_be_direct_where_atomics_are_not() {
        let ways = [1, 2, 4, 8, 16].map(|connectivity| [connectivity, 0]);
        assert_eq!(ways.map(Route::is_mapped), [true, true, true, false, false]);
        let with_nic = ways.map(|seen| route(seen, false).has_nic());
        assert_eq!(with_nic, [false, false, true, true, true]);
    }

    #[test]
    fn a_transport_other_than_the_one_asked_for_is_a_warning() {
        let (proxy, ibgda) = (route([8, 0], false), route([8, 1], false));
        for (route, asked) in [(&proxy, "auto"), (&proxy, "ibrc"), (&ibgda, "ibgda")] {
            assert!(route.warnings(asked).is_empty());
        }
        for (route, asked) in [
            (&proxy, "ibgda"),
            (&proxy, "ucx"),
            (&ibgda, "ibrc"),
            (&Route::Direct, "ibrc"),
        ] {
            let warning = route.departure_from(asked).unwrap();
            assert!(
                warning.contains(asked) && warning.contains(&route.to_string()),
                "{warning}"
            );
        }
    }
}
