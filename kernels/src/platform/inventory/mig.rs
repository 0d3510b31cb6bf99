//! MIG slices. Before driver R570, CUDA shows a process one of them and hides every other GPU.

use super::gpus::{Device, spell};

/// Adds to what CUDA shows those of NVML's devices that `CUDA_VISIBLE_DEVICES` allows.
pub(super) fn with_slices(
    shown: Result<Vec<Device>, String>,
    listed: Vec<Device>,
    visible: Option<&str>,
) -> Result<Vec<Device>, String> {
    let mut devices = shown?;
    // A number means what CUDA makes of it, and a UUID may be cut short.
    let names = |entry: &str, device: &Device| {
        let is_it = |prefix| spell(prefix, device.uuid).starts_with(entry.trim());
        entry.len() > "MIG-".len() && ["GPU", "MIG"].into_iter().any(is_it)
    };
    for device in listed {
        // NVML's account of all, so that like slices have the same name and size.
        let shown = devices.iter().position(|known| known.uuid == device.uuid);
        let shown = shown.map(|index| devices.remove(index));
        let is_allowed = visible.is_none_or(|list| list.split(',').any(|it| names(it, &device)));
        if shown.is_some() || is_allowed {
            devices.push(device);
        }
    }
    Ok(devices)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(number: u8) -> Device {
        Device {
            uuid: [number; 16],
            pci_address: String::new(),
            model: String::new(),
            memory_bytes: 0,
        }
    }

    #[test]
    fn every_slice_that_the_agent_may_use_is_listed_once() {
        let two = format!("{},MIG-03030303", spell("MIG", [1; 16]));
        for (visible, numbers) in [
            (None, &[1, 2, 3][..]),
            (Some(&*two), &[1, 3]),
            (Some("0"), &[1]),
        ] {
            let listed = [1, 2, 3].map(device).into();
            let devices = with_slices(Ok(vec![device(1)]), listed, visible).unwrap();
            assert_eq!(Vec::from_iter(devices.iter().map(|it| it.uuid[0])), numbers);
        }
    }
}
