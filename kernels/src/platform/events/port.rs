//! An RDMA port's errors and retries, from sysfs. The rules follow NVSentinel's defaults.

use std::time::Duration;

use super::{Counters, Counts, Source, exceeds};
use crate::{
    contract::HardwareEvent,
    platform::inventory::{Root, ports::Port},
};

/// They come from the NIC's firmware.
const PERIOD: Duration = Duration::from_millis(500);
const LINK_DOWNED: &str = "link_downed";

/// InfiniBand's own, then those of mlx5, then those of soft RoCE.
const NAMES: &[&str] = &[
    LINK_DOWNED,
    "excessive_buffer_overrun_errors",
    "link_error_recovery",
    "local_link_integrity_errors",
    "port_rcv_errors",
    "port_xmit_discards",
    "symbol_error",
    "duplicate_request",
    "implied_nak_seq_err",
    "local_ack_timeout_err",
    "out_of_sequence",
    "packet_seq_err",
    "roce_adp_retrans",
    "roce_slow_restart",
    "rx_icrc_encapsulated",
    "completer_retry_err",
    "out_of_seq_request",
    "rcvd_seq_err",
    "retry_exceeded_err",
];

/// A counter's rise over some time. Retries are only evidence, since a bad partner causes them too.
pub fn port_counter(name: &str, count: u64, time: Duration) -> HardwareEvent {
    const DAMAGE: &str = "Its link corrupts packets. Clean and reseat both ends of its cable, and \
        replace the cable or the transceiver if the errors go on.";
    let remedy = match name {
        LINK_DOWNED => Some(
            "Its link went down while it was measured. Reseat or replace its cable, and check the \
             switch's log for that port.",
        ),
        "excessive_buffer_overrun_errors" | "local_link_integrity_errors" => Some(DAMAGE),
        "symbol_error" if exceeds(count, time, (120, Duration::from_hours(1))) => Some(DAMAGE),
        _ => None,
    };
    HardwareEvent {
        name: name.to_owned(),
        count,
        of_nic: true,
        remedy: remedy.map(str::to_owned),
    }
}

pub(crate) struct PortEvents {
    port: Root,
    /// That of a RoCE port's network interface.
    interface: Option<Root>,
    counters: Counters,
}

impl PortEvents {
    pub fn open(root: &Root, port: &Port) -> Self {
        let interface = port
            .interface()
            .map(|it| root.join("sys/class/net").join(it));
        let mut events = Self {
            port: port.folder.join(""),
            interface,
            counters: Counters::new(Counts::new()),
        };
        events.counters.update(events.read());
        events
    }

    fn read(&self) -> Counts {
        let count = |name: &&str| {
            let read = |folder| self.port.read(&format!("{folder}/{name}"));
            Some((
                name.to_string(),
                read("counters").or_else(|| read("hw_counters"))?,
            ))
        };
        let mut counts = Counts::from_iter(NAMES.iter().filter_map(count));
        // A RoCE port may not count a cable that is pulled, and its interface does.
        let lost = (self.interface.as_ref()).and_then(|it| it.read("carrier_down_count"));
        counts.extend(lost.map(|count| (LINK_DOWNED.to_owned(), count)));
        counts
    }
}

impl Source for PortEvents {
    fn events(&mut self, is_last: bool) -> Vec<HardwareEvent> {
        if is_last || self.counters.read_at.elapsed() >= PERIOD {
            self.counters.update(self.read());
        }
        self.counters.events(port_counter)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::platform::inventory::ports;

    #[test]
    fn a_link_that_went_down_has_a_remedy_and_retries_have_none() {
        let files = [
            "counters/link_downed",
            "counters/symbol_error",
            "hw_counters/packet_seq_err",
            "counters/port_xmit_data",
        ];
        let files = files.map(|it| format!("sys/class/infiniband/mlx5_0/ports/1/{it}"));
        let (root, folder) = Root::with(&files.each_ref().map(|it| (it, "1000")));
        let mut source = PortEvents::open(&root, &ports::list(&root)[0]);
        assert_eq!(source.events(true), []);
        for (file, count) in files.iter().zip(["1001", "1120", "9000", "5000"]) {
            fs::write(folder.path().join(file), count).unwrap();
        }
        let events = source.events(true);
        assert_eq!(
            Vec::from_iter(
                events
                    .iter()
                    .map(|it| (&*it.name, it.count, it.remedy.is_some()))
            ),
            [
                ("link_downed", 1, true),
                ("packet_seq_err", 8000, false),
                ("symbol_error", 120, false)
            ]
        );
        assert!(
            port_counter("symbol_error", 121, Duration::ZERO)
                .remedy
                .is_some()
        );
        assert!(
            port_counter("symbol_error", 240, Duration::from_hours(2))
                .remedy
                .is_none()
        );
    }
}
