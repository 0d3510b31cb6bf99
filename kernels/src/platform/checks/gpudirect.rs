//! What NVSHMEM's transports need to join a GPU to an RDMA device.

use super::{Check, Node, Status};
use crate::platform::{
    inventory::{
        pci::MELLANOX,
        ports::{Fabric, device_of},
    },
    rdma::{GDRCOPY, has_peer_memory_module, maps_without_gdrcopy},
    verbs,
};

const DRIVER_SETTINGS: &str = "proc/driver/nvidia/params";

impl Node<'_> {
    pub(super) fn peer_memory(&self) -> Check {
        let check = |status, found: &str| Check::new("peer-memory", status, found);
        if self.has_only_efa() {
            return check(Status::NotApplicable, "EFA reaches GPUs through libfabric");
        }
        let no_dma_buf = if self.settings.is_on("IB_DISABLE_DMABUF") {
            "NVSHMEM_IB_DISABLE_DMABUF is set"
        } else if !self.software.dma_buf {
            "the driver offers no DMA-BUF"
        } else if !(self.loads)(verbs::LIBRARY, "ibv_reg_dmabuf_mr") {
            "there is no libibverbs with DMA-BUF"
        } else {
            return check(Status::Ok, "by DMA-BUF");
        };
        if has_peer_memory_module(&self.root) {
            return check(Status::Ok, "by the peer-memory module");
        }
        let found =
            format!("NICs cannot reach GPU memory: nvidia_peermem is not loaded, and {no_dma_buf}");
        check(Status::Miss, &found).with_fix(
            "run `sudo modprobe nvidia_peermem`, which needs DOCA-OFED or MLNX_OFED; or, for \
             DMA-BUF, use NVIDIA's open kernel modules with Linux 5.12 and rdma-core 34 or later",
        )
    }

    fn has_only_efa(&self) -> bool {
        self.ports.iter().all(|port| port.fabric == Fabric::Efa)
    }

    pub(super) fn gdrcopy(&self) -> Check {
        let check = |status, found: &str| Check::new("gdrcopy", status, found);
        let Some((lack, fix)) = self.why_no_gdrcopy() else {
            return check(Status::Ok, "libgdrapi loads, and /dev/gdrdrv opens");
        };
        if maps_without_gdrcopy(self.software.nvshmem, &self.software.driver)
            && !self.settings.is_on("DISABLE_GDRCOPY")
        {
            return check(
                Status::NotApplicable,
                "this NVSHMEM and this driver do not need it",
            );
        }
        if self.has_only_efa() {
            let found = format!("{lack}, so NVSHMEM cannot use EFA");
            return check(Status::Miss, &found).with_fix(fix);
        }
        let is_other = self.settings.transport().is_some_and(|it| it != "ibrc");
        if is_other || self.settings.is_on("IB_ENABLE_IBGDA") {
            return check(Status::NotApplicable, "ibrc is not the chosen transport");
        }
        let found = format!("{lack}, so most atomics are skipped on ibrc, the default transport");
        check(Status::Miss, &found).with_fix(format!(
            "{fix}; or avoid the need for it by setting NVSHMEM_REMOTE_TRANSPORT=ibdevx \
             on all agents"
        ))
    }

    fn why_no_gdrcopy(&self) -> Option<(&'static str, &'static str)> {
        Some(if self.settings.is_on("DISABLE_GDRCOPY") {
            ("NVSHMEM_DISABLE_GDRCOPY is set", "unset it")
        } else if self.software.gdrcopy {
            return None;
        } else if !(self.loads)(GDRCOPY, "gdr_runtime_get_version") {
            (
                "libgdrapi.so.2 does not load",
                "install GDRCopy (github.com/NVIDIA/gdrcopy), or add its folder to LD_LIBRARY_PATH",
            )
        } else if self.root.open("dev/gdrdrv").is_ok() {
            (
                "libgdrapi.so.2 refuses the gdrdrv module",
                "install the same version of both",
            )
        } else if self.root.has("sys/module/gdrdrv") {
            (
                "/dev/gdrdrv cannot be opened",
                "make it with `sudo systemctl restart gdrdrv`, and let the agent's unit or \
                 container use it",
            )
        } else {
            (
                "the gdrdrv module is not loaded",
                "install GDRCopy's module, and run `sudo systemctl start gdrdrv`",
            )
        })
    }

    pub(super) fn ibgda(&self) -> Check {
        let check = |status, found: &str| Check::new("ibgda", status, found);
        let connectx = self.ports.iter().filter(|port| port.vendor == MELLANOX);
        let adapters = Vec::from_iter(connectx.map(|port| device_of(&port.name)));
        let Some(first) = adapters.first() else {
            return check(Status::NotApplicable, "only ConnectX adapters support it");
        };
        let prefix = self.settings.get("HCA_PREFIX").unwrap_or("mlx5");
        if !adapters.iter().any(|device| device.contains(prefix)) {
            let found = format!("ibgda and ibdevx skip devices that are not named {prefix}*");
            let own = first.split(|c: char| !c.is_alphabetic()).next();
            let fix = format!("set NVSHMEM_HCA_PREFIX={}", own.unwrap_or_default());
            return check(Status::Warning, &found).with_fix(fix);
        }
        let Some(keys) = self.root.field(DRIVER_SETTINGS, "RegistryDwords") else {
            return check(
                Status::Unchecked,
                "/proc/driver/nvidia/params cannot be read",
            );
        };
        let maps_peers = (keys.split(['"', ';']))
            .filter_map(|key| key.trim().strip_prefix("PeerMappingOverride="))
            .any(|value| value.trim_start_matches(['0', 'x']) == "1");
        let stream_operations = self.root.field(DRIVER_SETTINGS, "EnableStreamMemOPs");
        let lacking = match (maps_peers, stream_operations.as_deref() == Some("1")) {
            (true, true) => return check(Status::Ok, "the driver lets a GPU drive the NIC"),
            (true, false) => "EnableStreamMemOPs",
            (false, true) => "PeerMappingOverride",
            (false, false) => "PeerMappingOverride and EnableStreamMemOPs",
        };
        let found = format!(
            "the driver lacks {lacking}, so IBGDA may need a CPU thread's help, which is slower"
        );
        check(Status::Warning, &found).with_fix(
            "put `options nvidia NVreg_EnableStreamMemOPs=1 \
             NVreg_RegistryDwords=\"PeerMappingOverride=1;\"` in /etc/modprobe.d/nvidia.conf, \
             rebuild the initramfs and reboot",
        )
    }
}
