//! What NVIDIA's management library adds to CUDA's account of a GPU.

use nvml_wrapper::{Device, error::NvmlError};

use super::{
    PcieLink,
    gpus::{Health, Monitor},
};

/// NVML, or nothing where it is not installed.
pub(super) struct Nvml(Option<nvml_wrapper::Nvml>);

impl Nvml {
    pub fn load() -> Self {
        Self(nvml_wrapper::Nvml::init().ok())
    }

    pub fn driver_version(&self) -> Option<String> {
        self.0.as_ref()?.sys_driver_version().ok()
    }
}

impl Monitor for Nvml {
    fn health(&self, uuid: &str) -> Option<Health> {
        let device = self.0.as_ref()?.device_by_uuid(uuid).ok()?;
        // A slice has no link of its own.
        let parent = device.mig_parent_device().ok();
        Some(Health {
            mig: device.mig_is_mig_device_handle().unwrap_or(false),
            pcie: pcie_link(parent.as_ref().unwrap_or(&device)).ok(),
        })
    }
}

pub(crate) fn pcie_link(device: &Device) -> Result<PcieLink, NvmlError> {
    Ok(PcieLink {
        generation: device.current_pcie_link_gen()?,
        max_generation: device.max_pcie_link_gen()?,
        width: device.current_pcie_link_width()?,
        max_width: device.max_pcie_link_width()?,
    })
}
