//! A GPU's Xids and error counters, from NVML. The rules follow DCGM's health watch.

use std::{collections::BTreeMap, time::Duration};

use nvml_wrapper::{
    Device, EventSet,
    bitmasks::event::EventTypes,
    enum_wrappers::{
        device::{EccCounter, MemoryError, PerformancePolicy},
        nv_link::ErrorCounter,
    },
    enums::event::XidError,
    error::NvmlError,
};
use nvml_wrapper_sys::bindings::{field_id, nvmlFieldValue_t};

use super::{Counters, Counts, Source, exceeds};
use crate::{contract::HardwareEvent, platform::inventory::NVML};

const PERIOD: Duration = Duration::from_secs(5);
const MINUTE: Duration = Duration::from_mins(1);
const MOST_LINKS: u32 = 18;
const FALLEN_OFF_THE_BUS: u64 = 79;

const UNCORRECTED: &str = "Its memory had an error that ECC could not correct. Drain the node and \
    reset the GPU, and replace it if that happens again.";
const MANY_CORRECTED: &str = "Its memory needs correcting so often that it is likely to fail. Drain \
    the node, and run NVIDIA's field diagnostic.";
const REMAP_PENDING: &str = "A bad row of its memory is still in use. Drain the node and reset the GPU, which remaps the row.";
const REMAP_FAILED: &str = "A bad row of its memory cannot be remapped. Replace the GPU.";
const NVLINK: &str = "One of its NVLinks is failing. Check `nvidia-smi nvlink --errorcounters`, \
    and reseat the GPU or its bridge.";

fn event(name: String, count: u64, remedy: Option<&str>) -> HardwareEvent {
    HardwareEvent {
        name,
        count,
        of_nic: false,
        remedy: remedy.map(str::to_owned),
    }
}

/// Those that a program can cause, such as 13, 31, 43 and 45, have no remedy, and so blame nothing.
pub fn xid(code: u64, count: u64) -> HardwareEvent {
    let remedy = match code {
        48 | 94 | 95 | 140 => Some(UNCORRECTED),
        63 => Some(REMAP_PENDING),
        64 => Some(REMAP_FAILED),
        74 => Some(NVLINK),
        92 => Some(MANY_CORRECTED),
        FALLEN_OFF_THE_BUS => Some(
            "It has fallen off the PCIe bus. Drain and reboot the node, and check that the \
             GPU is seated, powered and cooled.",
        ),
        62 | 119 | 120 => Some(
            "One of its own processors has stopped. Drain the node, and reset the GPU or reboot.",
        ),
        // Only the kernel's log says whether 144 to 150 are fatal. If one is, this follows.
        154 => Some(
            "Its driver asks for a reset or a reboot. Drain the node, and see `dmesg` for the cause.",
        ),
        _ => None,
    };
    event(format!("xid_{code}"), count, remedy)
}

/// A counter's rise over some time.
pub fn gpu_counter(name: &str, count: u64, time: Duration) -> HardwareEvent {
    let remedy = match name {
        "ecc_uncorrected" => Some(UNCORRECTED),
        "ecc_corrected" if exceeds(count, time, (10_000, MINUTE)) => Some(MANY_CORRECTED),
        "nvlink_replays" | "nvlink_recoveries" => Some(NVLINK),
        "nvlink_crc_errors" if exceeds(count, time, (6_000, MINUTE)) => Some(NVLINK),
        // An error rate of 10^-12 on a Gen5 x16 link.
        "pcie_replays" if exceeds(count, time, (31, MINUTE)) => {
            Some("Its PCIe link corrupts packets. Reseat the GPU, and check its riser.")
        }
        "thermal_slowdown_s" if exceeds(count, time, (3, MINUTE)) => Some(
            "It slows down because it is too hot. Check its heat sink, the node's fans or \
             coolant, and the \
             air at its inlet.",
        ),
        _ => None,
    };
    event(name.to_owned(), count, remedy)
}

pub(crate) struct GpuEvents {
    board: Device<'static>,
    /// NVML gives Xids only to a process that is already listening.
    listener: Option<EventSet<'static>>,
    xids: BTreeMap<u64, u64>,
    links: Vec<u32>,
    counters: Counters,
    states: Vec<HardwareEvent>,
}

impl GpuEvents {
    /// A MIG slice has those of its whole GPU.
    pub fn open(uuid: &str) -> Option<Self> {
        let nvml = NVML.as_ref()?;
        let device = nvml.device_by_uuid(uuid).ok()?;
        let board = device.mig_parent_device().unwrap_or(device);
        let listen = |set| {
            board
                .register_events(EventTypes::CRITICAL_XID_ERROR, set)
                .ok()
        };
        let listener = nvml.create_event_set().ok().and_then(listen);
        let states = (0..MOST_LINKS)
            .map_while(|it| Some((it, board.link_wrapper_for(it).is_active().ok()?)));
        let mut events = Self {
            links: states.filter(|it| it.1).map(|it| it.0).collect(),
            board,
            listener,
            xids: BTreeMap::new(),
            counters: Counters::new(Counts::new()),
            states: Vec::new(),
        };
        events.read();
        Some(events)
    }

    fn read(&mut self) {
        let board = &self.board;
        let ecc = |kind| board.total_ecc_errors(kind, EccCounter::Volatile).ok();
        // A sum that lacks a link would seem to rise when that link is read again.
        let links = |kind: fn() -> ErrorCounter| -> Option<u64> {
            let count = |&link: &u32| board.link_wrapper_for(link).error_counter(kind()).ok();
            self.links.iter().map(count).sum()
        };
        let recoveries = links(|| ErrorCounter::DlRecovery).or_else(|| {
            let count = |&link: &u32| nvlink5_recoveries(board, link);
            self.links.iter().map(count).sum()
        });
        let heat = board.violation_status(PerformancePolicy::Thermal).ok();
        let heat = heat.map(|it| Duration::from_nanos(it.violation_time).as_secs());
        let rows = remapped_rows(board);
        let counts = [
            ("ecc_corrected", ecc(MemoryError::Corrected)),
            ("ecc_uncorrected", ecc(MemoryError::Uncorrected)),
            (
                "rows_remapped",
                rows.map(|it| u64::from(it[0]) + u64::from(it[1])),
            ),
            (
                "pcie_replays",
                board.pcie_replay_counter().ok().map(u64::from),
            ),
            ("nvlink_replays", links(|| ErrorCounter::DlReplay)),
            ("nvlink_recoveries", recoveries),
            ("thermal_slowdown_s", heat),
            ("nvlink_crc_errors", links(|| ErrorCounter::DlCrcFlit)),
        ];
        let known = counts
            .into_iter()
            .filter_map(|(name, it)| Some((name.into(), it?)));
        self.counters.update(known.collect());
        let [.., is_pending, has_failed] = rows.unwrap_or_default();
        let states = [
            (is_pending, "row_remap_pending", REMAP_PENDING),
            (has_failed, "row_remap_failed", REMAP_FAILED),
        ];
        let present = states.into_iter().filter(|it| it.0 != 0);
        self.states = Vec::from_iter(present.map(|it| event(it.1.into(), 0, Some(it.2))));
    }

    /// True if there was a new one. A storm of them is taken in a part at a time.
    fn take_xids(&mut self) -> bool {
        let before = self.xids.clone();
        for next in self
            .listener
            .iter()
            .flat_map(|it| (0..64).map(|_| it.wait(0)))
        {
            match next.map(|it| it.event_data) {
                Ok(Some(XidError::Value(code))) => *self.xids.entry(code).or_default() += 1,
                Ok(_) => {}
                Err(NvmlError::GpuLost) => {
                    self.xids.entry(FALLEN_OFF_THE_BUS).or_insert(1);
                    break;
                }
                Err(_) => break,
            }
        }
        self.xids != before
    }
}

/// For corrected errors and for uncorrected ones; whether a remap is pending; whether one failed.
#[allow(unsafe_code)]
fn remapped_rows(board: &Device) -> Option<[u32; 4]> {
    let read = NVML
        .as_ref()?
        .lib()
        .nvmlDeviceGetRemappedRows
        .as_ref()
        .ok()?;
    let mut rows = [0; 4];
    let [a, b, c, d] = &mut rows;
    // SAFETY: the handle is this library's, and the four numbers outlive the call.
    (unsafe { read(board.handle(), a, b, c, d) } == 0).then_some(rows)
}

/// Blackwell has none of the older counters, and the wrapper cannot ask a field of one link.
#[allow(unsafe_code)]
fn nvlink5_recoveries(board: &Device, link: u32) -> Option<u64> {
    let read = NVML
        .as_ref()?
        .lib()
        .nvmlDeviceGetFieldValues
        .as_ref()
        .ok()?;
    // SAFETY: the struct has only numbers, and the handle is this library's.
    unsafe {
        let mut field = nvmlFieldValue_t {
            fieldId: field_id::NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
            scopeId: link,
            ..std::mem::zeroed()
        };
        let is_read = read(board.handle(), 1, &raw mut field) == 0 && field.nvmlReturn == 0;
        is_read.then_some(field.value.ullVal)
    }
}

impl Source for GpuEvents {
    fn events(&mut self, is_last: bool) -> Vec<HardwareEvent> {
        // An Xid is told before the counters are read, since a broken GPU may hang that call.
        if !self.take_xids() && self.counters.read_at.elapsed() >= PERIOD || is_last {
            self.read();
        }
        let mut events = self.counters.events(gpu_counter);
        events.extend(self.xids.iter().map(|(&code, &count)| xid(code, count)));
        events.extend(self.states.iter().cloned());
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_program_or_a_healthy_gpu_causes_has_no_remedy() {
        for code in [13, 31, 43, 45, 109, 145] {
            assert_eq!(xid(code, 1).remedy, None, "{code}");
        }
        for code in [48, 64, 74, 79, 95, 119, 120, 140, 154] {
            assert!(xid(code, 1).remedy.is_some(), "{code}");
        }
        for (name, count, minutes, is_acted_on) in [
            ("ecc_uncorrected", 1, 60, true),
            ("ecc_corrected", 50, 0, false),
            ("rows_remapped", 1, 0, false),
            ("pcie_replays", 31, 0, false),
            ("pcie_replays", 32, 0, true),
            ("pcie_replays", 300, 10, false),
            ("nvlink_crc_errors", 100, 1, false),
            ("nvlink_recoveries", 1, 1, true),
            ("thermal_slowdown_s", 30, 30, false),
            ("thermal_slowdown_s", 4, 1, true),
        ] {
            let event = gpu_counter(name, count, MINUTE * minutes);
            assert_eq!(event.remedy.is_some(), is_acted_on, "{event:?}");
        }
    }
}
