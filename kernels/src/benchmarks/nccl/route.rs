//! The way that a member's data takes, and whether it should have taken a better one.

use std::fmt;

use serde::{Deserialize, Serialize};

/// From best to worst. A network's name is in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Route {
    Direct,
    Shm,
    Network(String),
    /// Through host memory, without GPUDirect.
    Staged(String),
    Socket,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct => f.write_str("direct"),
            Self::Shm => f.write_str("shm"),
            Self::Network(name) => f.write_str(name),
            Self::Staged(name) => write!(f, "{name}:staged"),
            Self::Socket => f.write_str("socket"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Fallback {
    Sockets,
    NoGpuDirect,
    FarFromNic,
}

impl Fallback {
    pub const ALL: [Self; 3] = [Self::Sockets, Self::NoGpuDirect, Self::FarFromNic];

    /// None if the node has nothing better, or if one of NCCL's variables asked for this.
    pub fn of(
        route: &Route,
        has_rdma: bool,
        lacks_gpudirect: bool,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Option<Self> {
        let is = |name, value| variable(name).is_some_and(|it| it.eq_ignore_ascii_case(value));
        const LEVEL: &str = "NCCL_NET_GDR_LEVEL";
        match route {
            _ if !has_rdma => None,
            Route::Socket if is("NCCL_IB_DISABLE", "1") || is("NCCL_NET", "socket") => None,
            Route::Socket => Some(Self::Sockets),
            Route::Staged(_) if is(LEVEL, "0") || is(LEVEL, "loc") => None,
            Route::Staged(_) if lacks_gpudirect => Some(Self::NoGpuDirect),
            Route::Staged(_) if variable(LEVEL).is_none() => Some(Self::FarFromNic),
            _ => None,
        }
    }

    pub fn warning(self, members: &str) -> String {
        match self {
            Self::Sockets => format!(
                "NCCL fell back to sockets on {members}, although an RDMA port is active: see the \
                 rdma check of `agent doctor`, NCCL_IB_HCA, and the network's NCCL plugin"
            ),
            Self::NoGpuDirect => format!(
                "NCCL has no GPUDirect on {members}, so data goes through host memory: see the \
                 peer-memory check of `agent doctor`"
            ),
            Self::FarFromNic => format!(
                "NCCL does not use GPUDirect on {members}, as it finds the NIC too far from the \
                 GPU: check that the nearest NIC is up, and NCCL_TOPO_FILE in a virtual machine. \
                 If that is how the server is built, set NCCL_NET_GDR_LEVEL"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Fallback::*, *};

    #[test]
    fn a_slow_path_is_a_fall_back_only_if_there_is_better_and_nobody_asked_for_it() {
        let (socket, staged) = (Route::Socket, Route::Staged("ib".into()));
        for (route, has_rdma, lacks_gpudirect, setting, expected) in [
            (&socket, true, false, "", Some(Sockets)),
            (&socket, true, false, "NCCL_IB_DISABLE=0", Some(Sockets)),
            (&socket, false, false, "", None),
            (&socket, true, false, "NCCL_IB_DISABLE=1", None),
            (&socket, true, false, "NCCL_NET=Socket", None),
            (&staged, true, true, "", Some(NoGpuDirect)),
            (
                &staged,
                true,
                true,
                "NCCL_NET_GDR_LEVEL=SYS",
                Some(NoGpuDirect),
            ),
            (&staged, true, true, "NCCL_NET_GDR_LEVEL=LOC", None),
            (&staged, true, false, "", Some(FarFromNic)),
            (&staged, true, false, "NCCL_NET_GDR_LEVEL=PXB", None),
            (&Route::Network("ib".into()), true, true, "", None),
            (&Route::Shm, true, true, "", None),
        ] {
            let variable = |name: &str| Some(setting.strip_prefix(name)?.strip_prefix('=')?.into());
            let found = Fallback::of(route, has_rdma, lacks_gpudirect, variable);
            assert_eq!(found, expected, "{route} {setting}");
        }
    }
}
