//! What joins a GPU to others without a NIC.

#![allow(unsafe_code)]

use nvml_wrapper::enum_wrappers::device::{P2pCapabilitiesIndex, P2pStatus};
use nvml_wrapper_sys::bindings::{NVML_GPU_FABRIC_STATE_COMPLETED, nvmlGpuFabricInfo_v2_t};
use serde::{Deserialize, Serialize};

use super::{Health, NVML};

/// What a GPU can do to another's memory by itself, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum PeerAccess {
    None,
    /// As over PCIe.
    Copies,
    /// As over NVLink.
    Atomics,
}

impl Health {
    /// To another GPU of this host. `None` if NVML cannot tell.
    pub(crate) fn peer_access(&self, peer: &Self) -> Option<PeerAccess> {
        let has = |what| Some(self.device.p2p_status(&peer.device, what).ok()? == P2pStatus::Ok);
        if !has(P2pCapabilitiesIndex::Read)? || !has(P2pCapabilitiesIndex::Write)? {
            return Some(PeerAccess::None);
        }
        Some(match has(P2pCapabilitiesIndex::Atomics)? {
            true => PeerAccess::Atomics,
            false => PeerAccess::Copies,
        })
    }

    /// The same for the GPUs of a rack that NVLink joins across hosts. `None` outside such a rack.
    pub(crate) fn nvlink_domain(&self) -> Option<String> {
        type Info = nvmlGpuFabricInfo_v2_t;
        let ask = NVML.as_ref()?.lib().nvmlDeviceGetGpuFabricInfoV.as_ref();
        let ask = ask.ok()?;
        // SAFETY: the structure is plain numbers. It starts with its version above its size, so
        // NVML fills in no more than that. The handle is NVML's own.
        let info = unsafe {
            let mut info: Info = std::mem::zeroed();
            info.version = 2 << 24 | size_of::<Info>() as u32;
            (ask(self.board().handle(), (&raw mut info).cast()) == 0).then_some(info)?
        };
        let has_joined = u32::from(info.state) == NVML_GPU_FABRIC_STATE_COMPLETED;
        (has_joined && info.clusterUuid != [0; 16])
            .then(|| format!("{}.{}", hex::encode(info.clusterUuid), info.cliqueId))
    }
}
