//! What NVIDIA's management library adds to CUDA's account of a GPU.

use std::sync::LazyLock;

use nvml_wrapper::{Device, Nvml, error::NvmlError};

use super::gpus::{self, Health, Monitor};
use crate::contract::PcieLink;

/// `None` where it is not installed.
pub(crate) static NVML: LazyLock<Option<Nvml>> = LazyLock::new(|| Nvml::init().ok());

pub(crate) fn driver_version() -> Option<String> {
    NVML.as_ref()?.sys_driver_version().ok()
}

/// Every MIG slice, and every GPU that is whole. None at all, unless some GPU is in MIG mode.
pub(super) fn with_mig() -> Vec<gpus::Device> {
    let Some(nvml) = NVML.as_ref() else {
        return Vec::new();
    };
    let numbers = 0..nvml.device_count().unwrap_or(0);
    let boards = Vec::from_iter(numbers.filter_map(|it| nvml.device_by_index(it).ok()));
    let is_sliced = |board: &Device| board.mig_mode().is_ok_and(|mode| mode.current == 1);
    let parts = |board: &Device| {
        if !is_sliced(board) {
            return Vec::from_iter(describe(board, board));
        }
        let numbers = 0..board.mig_device_count().unwrap_or(0);
        let slices = numbers.filter_map(|it| board.mig_device_by_index(it).ok());
        slices.filter_map(|slice| describe(&slice, board)).collect()
    };
    match boards.iter().any(is_sliced) {
        true => boards.iter().flat_map(parts).collect(),
        false => Vec::new(),
    }
}

fn describe(device: &Device, board: &Device) -> Option<gpus::Device> {
    let digits = device.uuid().ok()?.split_once('-')?.1.replace('-', "");
    Some(gpus::Device {
        uuid: hex::decode(digits).ok()?.try_into().ok()?,
        pci_address: pci_address(board)?,
        model: device.name().ok()?,
        memory_bytes: device.memory_info().ok()?.total,
    })
}

impl Monitor for Option<Nvml> {
    fn health(&self, uuid: &str) -> Option<Health> {
        let device = self.as_ref()?.device_by_uuid(uuid).ok()?;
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

/// As sysfs spells it.
pub(crate) fn pci_address(device: &Device) -> Option<String> {
    let pci = device.pci_info().ok()?;
    Some(format!(
        "{:04x}:{:02x}:{:02x}.0",
        pci.domain, pci.bus, pci.device
    ))
}
