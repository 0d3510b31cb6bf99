//! Which atomics a path has, and what applies them. NVSHMEM exits on one that it does not have.

use super::route::Route;
use crate::platform::inventory::ports::Fabric;

/// The same at both ends, but for the order of the routes.
pub(super) struct Support {
    /// This end's first. IBGDA may have started at one end only.
    pub routes: [Route; 2],
    pub fabric: Option<Fabric>,
    /// Or anything else by which both ends' CPUs reach GPU memory.
    pub has_gdrcopy: bool,
    /// UCX found no RDMA device, and sends atomics as messages.
    pub ucx_is_local: bool,
}

impl Support {
    /// Why a cell of this operation is skipped. Both ends come to the same answer.
    pub fn why_not(&self, op: &str, type_: &str) -> Option<String> {
        (self.routes.iter()).find_map(|route| self.why_not_on(route, op, type_))
    }

    fn why_not_on(&self, route: &Route, op: &str, type_: &str) -> Option<String> {
        let transport = match route {
            Route::DirectWithoutAtomics => {
                return Some(
                    "NVSHMEM has no way to do atomics between these GPUs: that takes NVLink, or a \
                     NIC and a transport for it"
                        .into(),
                );
            }
            Route::Proxy(transport) => transport.as_str(),
            _ => return None,
        };
        let adds = ["add", "inc"].contains(&op);
        let without_gdrcopy = match transport {
            "ibrc" if adds && type_.ends_with("64") => None,
            "ibrc" => Some("only add and inc, on 64 bits"),
            "ucx" if self.ucx_is_local => Some("no atomics"),
            "ucx" if adds || ["and", "or", "xor"].contains(&op) => None,
            "ucx" => Some("only add, inc, and, or and xor"),
            _ => None,
        };
        if let Some(has) = without_gdrcopy.filter(|_| !self.has_gdrcopy) {
            return Some(format!(
                "without GDRCopy, {transport} has {has}: install GDRCopy on both nodes, or use \
                 --param transport=ibdevx on ConnectX NICs"
            ));
        }
        // For the other types, NVSHMEM itself turns it into fetch_add.
        let lacks_fetch_inc = ["ibrc", "ucx"].contains(&transport) || self.is_efa();
        (lacks_fetch_inc && (op, type_) == ("fetch_inc", "uint32")).then(|| {
            format!("NVSHMEM's {transport} transport has no fetch_inc on uint32: use fetch_add")
        })
    }

    /// What applies this end's atomics to the other's memory.
    pub fn atomics_by(&self) -> Option<&'static str> {
        let is_by_cpu = match &self.routes[0] {
            Route::SameGpu | Route::Direct => return Some("gpu"),
            Route::DirectWithoutAtomics => return None,
            Route::Ibgda { .. } | Route::Gdaki => false,
            Route::Proxy(transport) => match transport.as_str() {
                "ibrc" => self.has_gdrcopy,
                "ucx" => self.ucx_is_local,
                "libfabric" => self.is_efa(),
                "ibdevx" => false,
                _ => return None,
            },
        };
        Some(if is_by_cpu { "target-cpu" } else { "nic" })
    }

    /// Whether an atomic that fetches nothing has had its effect once the quiet returns.
    pub fn quiet_completes(&self) -> bool {
        !self.is_efa()
    }

    fn is_efa(&self) -> bool {
        self.fabric == Some(Fabric::Efa) && self.routes[0].has_nic()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::benchmarks::nvshmem::atomic::{OPS, TYPES};

    fn proxy(transport: &str, fabric: Option<Fabric>, has_gdrcopy: bool) -> Support {
        Support {
            routes: [(); 2].map(|()| Route::Proxy(transport.into())),
            ucx_is_local: fabric.is_none(),
            fabric,
            has_gdrcopy,
        }
    }

    fn supported(support: &Support) -> Vec<String> {
        let all = OPS
            .iter()
            .flat_map(|op| TYPES.iter().map(move |it| (op, it)));
        let has = all.filter(|(op, type_)| support.why_not(op, type_).is_none());
        has.map(|(op, type_)| format!("{op} {type_}")).collect()
    }

    #[test]
    fn each_transport_has_the_atomics_that_its_source_handles() {
        use Fabric::*;
        for (transport, fabric, has_gdrcopy, count, by) in [
            ("ibrc", Some(InfiniBand), false, 4, "nic"),
            ("ibrc", Some(Roce), true, 51, "target-cpu"),
            ("ibdevx", Some(InfiniBand), false, 52, "nic"),
            ("ucx", Some(InfiniBand), false, 20, "nic"),
            ("ucx", Some(InfiniBand), true, 51, "nic"),
            ("ucx", None, true, 51, "target-cpu"),
            ("ucx", None, false, 0, "target-cpu"),
            ("libfabric", Some(Efa), true, 51, "target-cpu"),
            ("libfabric", Some(Slingshot), false, 52, "nic"),
        ] {
            let support = proxy(transport, fabric, has_gdrcopy);
            let found = (supported(&support).len(), support.atomics_by());
            assert_eq!(found, (count, Some(by)), "{transport} {fabric:?}");
            assert_eq!(support.quiet_completes(), fabric != Some(Efa));
        }
        let stock = proxy("ibrc", Some(InfiniBand), false);
        assert_eq!(
            supported(&stock),
            ["inc int64", "inc uint64", "add int64", "add uint64"]
        );
        assert!(
            stock
                .why_not("swap", "int64")
                .unwrap()
                .contains("install GDRCopy")
        );
    }

    #[test]
    fn both_ends_skip_what_either_cannot_do() {
        let mut support = proxy("ibrc", Some(Fabric::InfiniBand), false);
        for end in 0..2 {
            support.routes = [(); 2].map(|()| Route::Proxy("ibrc".into()));
            support.routes[end] = Route::Ibgda { by_cpu: false };
            assert_eq!(supported(&support).len(), 4);
        }
        support.routes = [Route::DirectWithoutAtomics, Route::DirectWithoutAtomics];
        assert!(supported(&support).is_empty());
    }
}
