//! Which board each GPU is, where a technician finds it, and what it is rated for.
//!
//! Only a survey asks, since some of this is read from the board's own memory, which takes time.

#![allow(unsafe_code)]

use nvml_wrapper::{
    Device,
    enum_wrappers::device::Clock,
    enums::device::SampleValue,
    structs::device::FieldId,
    sys_exports::field_id::{
        NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT,
    },
};

use super::{NVML, Root, identifier, pci::Position};
use crate::contract::{Board, Gpu};

/// Fills in each GPU's board.
pub(super) fn describe(gpus: &mut [Gpu], root: &Root) {
    let found = gpus.iter().map(|gpu| ask(&gpu.uuid).unwrap_or_default());
    let found = found.collect();
    place(gpus, found, root);
}

/// `found` has each GPU's board and module id. A module's id is marked on its baseboard, and its
/// PCI slot is not. NVML gives every PCIe card the id 0 or 1, so those alone show no baseboard.
fn place(gpus: &mut [Gpu], found: Vec<(Board, Option<u32>)>, root: &Root) {
    let has_baseboard =
        (found.iter()).any(|(board, module)| board.nvswitch_links.is_some() || *module > Some(1));
    for (gpu, (board, module)) in gpus.iter_mut().zip(found) {
        let slot = match module.filter(|_| has_baseboard) {
            Some(id) => Some(format!("module {id}")),
            None => Position::at(root, &gpu.pci_address).slot(root),
        };
        gpu.board = Board { slot, ..board };
    }
}

fn ask(uuid: &str) -> Option<(Board, Option<u32>)> {
    let device = NVML.as_ref()?.device_by_uuid(uuid).ok()?;
    // A MIG slice answers few questions itself.
    let parent = device.mig_parent_device().ok();
    let device = parent.as_ref().unwrap_or(&device);
    let known = |number: Option<u32>| number.filter(|&it| it > 0);
    let board = Board {
        serial: device.serial().ok().and_then(identifier),
        part_number: device.board_part_number().ok().and_then(identifier),
        vbios: device.vbios_version().ok().and_then(identifier),
        slot: None,
        max_memory_clock_mhz: known(device.max_clock_info(Clock::Memory).ok()),
        memory_bus_bits: known(device.memory_bus_width().ok()),
        nvswitch_links: known(field(device, NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT)),
        nvlink_megabytes_per_second: known(field(device, NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON)),
    };
    Some((board, module_id(device)))
}

fn field(device: &Device, id: u32) -> Option<u32> {
    let sample = device.field_values_for(&[FieldId(id)]).ok()?.pop()?;
    match sample.ok()?.value.ok()? {
        SampleValue::U32(value) => Some(value),
        SampleValue::U64(value) => value.try_into().ok(),
        SampleValue::I64(_) | SampleValue::F64(_) => None,
    }
}

fn module_id(device: &Device) -> Option<u32> {
    let ask = NVML.as_ref()?.lib().nvmlDeviceGetModuleId.as_ref().ok()?;
    let mut id = 0;
    // SAFETY: the handle is NVML's own, and `id` outlives the call.
    (unsafe { ask(device.handle(), &raw mut id) } == 0).then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of two GPUs, of which only the first is in a PCI slot that has a name.
    fn slots(modules: [Option<u32>; 2], nvswitch_links: Option<u32>) -> [String; 2] {
        let (root, _folder) = Root::with(&[
            ("sys/bus/pci/devices/0000:1b:00.0/class", "0x030200"),
            ("sys/bus/pci/devices/0000:2b:00.0/class", "0x030200"),
            ("sys/bus/pci/slots/4/address", "0000:1b:00"),
            ("sys/bus/pci/slots/5/address", "0000:2b"),
        ]);
        let mut gpus = ["0000:1b:00.0", "0000:2b:00.0"].map(|address| Gpu {
            pci_address: address.into(),
            ..Gpu::default()
        });
        let board = Board {
            nvswitch_links,
            ..Board::default()
        };
        let found = modules.map(|module| (board.clone(), module));
        place(&mut gpus, found.into(), &root);
        gpus.map(|gpu| gpu.board.slot.unwrap_or_default())
    }

    #[test]
    fn a_gpu_on_a_baseboard_goes_by_its_module_and_a_card_by_its_slot() {
        assert_eq!(slots([Some(2), Some(1)], None), ["module 2", "module 1"]);
        assert_eq!(slots([Some(1), None], Some(18)), ["module 1", ""]);
        assert_eq!(slots([Some(1), Some(1)], None), ["4", ""]);
        assert_eq!(slots([None, None], None), ["4", ""]);
    }
}
