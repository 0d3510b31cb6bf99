//! What NVSHMEM's start-up log tells. No call of the library gives its transport or its NIC.

use std::collections::BTreeSet;

/// Words that mark a line of trouble, which NVSHMEM often logs as mere information.
const TROUBLE: [&str; 7] = [
    "fail",
    "error",
    "unable",
    "not found",
    "no active",
    "skipping",
    "disabling",
];

/// Every good start prints these, though they sound like trouble.
const HARMLESS: [&str; 2] = ["Skipping NVLINK SHARP", "status 0 cudaError"];

/// A line that may help to explain a failure, without the long path of its source file: a
/// failure's reason has little room.
pub(crate) fn worth_showing(line: &str) -> Option<String> {
    let shorten = |word| match str::rsplit_once(word, '/') {
        Some((folder, file)) if folder.contains("/src/") => file,
        _ => word,
    };
    matters(line).then(|| Vec::from_iter(line.split(' ').map(shorten)).join(" "))
}

fn matters(line: &str) -> bool {
    if HARMLESS.iter().any(|words| line.contains(words)) {
        return false;
    }
    let lower = line.to_ascii_lowercase();
    let routine = line.trim().is_empty() || is_information(line) || is_banner(line);
    !routine || TROUBLE.iter().any(|word| lower.contains(word))
}

/// The library marks such lines; its transports start them with a file and a line number.
fn is_information(line: &str) -> bool {
    let mut words = line.split(' ');
    let from_transport = words.next().is_some_and(|file| file.ends_with(".cpp"))
        && words
            .next()
            .is_some_and(|number| number.parse::<u32>().is_ok());
    from_transport || line.contains("NVSHMEM INFO")
}

fn is_banner(line: &str) -> bool {
    ["NVSHMEM configuration", "NVSHMEM v", "  ", "\t"]
        .iter()
        .any(|start| line.starts_with(start))
}

/// The transport that the CPU proxy uses, such as `ibrc`.
pub(crate) fn proxy_transport(log: &str) -> Option<String> {
    let started = log
        .lines()
        .filter_map(|line| after(line, "Successfully initialized the transport: "));
    started
        .map(str::to_ascii_lowercase)
        .find(|name| !name.starts_with("ibgda"))
}

/// The NICs of the IBGDA transport or else of the proxy's, such as `mlx5_0:1`.
pub(crate) fn nics(log: &str, ibgda: bool) -> Option<String> {
    let of_ibgda = |line: &str| line.contains("ibgda.cpp") || line.contains("IBGDA:");
    let lines: Vec<&str> = log.lines().filter(|line| of_ibgda(line) == ibgda).collect();
    let ports = ports(&lines);
    let with_port = |nic: &str| {
        let mut own = ports.iter().filter(|(device, _)| *device == nic);
        match (own.next(), own.next()) {
            (Some((_, port)), None) => format!("{nic}:{port}"),
            _ => nic.to_owned(),
        }
    };
    let named: BTreeSet<&str> = lines.iter().filter_map(|line| nic_named_in(line)).collect();
    if !named.is_empty() {
        return Some(Vec::from_iter(named.into_iter().map(with_port)).join(","));
    }
    // Later releases only give an index into the ports, and not even that if there is one.
    let index = lines
        .iter()
        .find_map(|line| after(line, "setting dev_id = ")?.parse().ok());
    let (device, port) = ports.get::<usize>(index.or((ports.len() == 1).then_some(0))?)?;
    Some(format!("{device}:{port}"))
}

fn nic_named_in(line: &str) -> Option<&str> {
    let of_libfabric = || after(line.split_once("Selected provider ")?.1, ", nic ");
    after(line, "device used ").or_else(of_libfabric)
}

/// The devices and ports that a transport could choose from, in its own order.
fn ports<'a>(lines: &[&'a str]) -> Vec<(&'a str, &'a str)> {
    let device_named = |id: &str| {
        let mut devices = lines
            .iter()
            .filter(|line| line.contains("Enumerated IB devices"));
        after(
            devices.find(|line| after(line, "device id=") == Some(id))?,
            "name=",
        )
    };
    let port = |line: &&'a str| {
        Some((
            device_named(after(line, "device id=")?)?,
            after(line, "port_num=")?,
        ))
    };
    let listed = lines
        .iter()
        .filter(|line| line.contains("Ordered list of devices for assignment - "));
    // If IBGDA's lines are not marked as its own, its list follows the proxy's.
    let first_list = listed
        .enumerate()
        .take_while(|(at, line)| after(line, "idx=") == Some(&at.to_string()));
    first_list
        .map(|(_, line)| port(line))
        .collect::<Option<_>>()
        .unwrap_or_default()
}

/// The word that follows `mark`.
fn after<'a>(line: &'a str, mark: &str) -> Option<&'a str> {
    line.split_once(mark)?.1.split([' ', ',']).next()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Made from the format strings in NVSHMEM 3.4.5.
    const IBRC: &str = "\
/src/ibrc.cpp 1700 Enumerated IB devices in the system - device id=0 (of 3), name=mlx5_0, num_ports=1
/src/ibrc.cpp 1700 Enumerated IB devices in the system - device id=2 (of 3), name=mlx5_2, num_ports=1
/src/ibrc.cpp 1800 Ordered list of devices for assignment - idx=0 (of 2), device id=0, port_num=1
/src/ibrc.cpp 1800 Ordered list of devices for assignment - idx=1 (of 2), device id=2, port_num=1
n01:7:7 [0] NVSHMEM INFO Successfully initialized the transport: ibrc
n01:7:7 [0] NVSHMEM INFO NVSHMEM_ENABLE_NIC_PE_MAPPING = 0, device 0 setting dev_id = 1
";
    const USED: &str = "/src/ibrc.cpp 518 [0] IBRC: device used mlx5_2, data_direct support: 0\n";
    const IBGDA: &str = "\
n01:7:7 [0] NVSHMEM INFO Successfully initialized the transport: IBGDA. It will be used for device-side APIs over IB.
/src/ibgda.cpp 900 [0] IBGDA: device used mlx5_4, data_direct support: 0
/src/ibgda.cpp 900 [0] IBGDA: device used mlx5_3, data_direct support: 0
";

    #[test]
    fn the_nic_is_read_by_name_or_by_index() {
        assert_eq!(
            nics(&[IBRC, USED, USED].concat(), false).unwrap(),
            "mlx5_2:1"
        );
        assert_eq!(nics(IBRC, false).unwrap(), "mlx5_2:1");
        let efa =
            "/src/libfabric.cpp 9 Selected provider efa, fabric efa, nic rdmap16s27, hmem yes";
        assert_eq!(nics(efa, false).unwrap(), "rdmap16s27");
    }

    #[test]
    fn ibgda_and_the_proxy_beside_it_are_told_apart() {
        let log = [IBGDA, IBRC, USED].concat();
        assert_eq!(nics(&log, true).unwrap(), "mlx5_3,mlx5_4");
        assert_eq!(nics(&log, false).unwrap(), "mlx5_2:1");
        assert_eq!(proxy_transport(&log).unwrap(), "ibrc");

        let unmarked = [IBRC, IBRC, USED, IBGDA].concat().replace(".cpp", "");
        assert_eq!(nics(&unmarked, true).unwrap(), "mlx5_3,mlx5_4");
        assert_eq!(nics(&unmarked, false).unwrap(), "mlx5_2:1");
    }

    #[test]
    fn what_the_log_does_not_say_is_not_guessed() {
        let no_choice = IBRC.replace("setting dev_id", "");
        for log in ["", "setting dev_id = 9", &no_choice] {
            assert_eq!(nics(log, false), None);
        }
        assert_eq!(proxy_transport(IBGDA), None);
    }

    #[test]
    fn trouble_matters_even_when_it_is_logged_as_information() {
        assert!(!IBRC.lines().chain(IBGDA.lines()).any(matters));
        for line in [
            "/src/gdr.cpp 26 GDRCopy library not found. disabling GDRCopy.",
            "n01:7:7 [0] NVSHMEM INFO init failed for remote transport: ibrc",
            "n01:7:7 [0] transport.cpp:1 NVSHMEM WARN P2P access was disabled in the environment",
            "/src/topo.cpp:469: [GPU 0] Peer GPU 1 is not accessible, exiting ...",
        ] {
            assert!(matters(line), "{line}");
        }
    }

    #[test]
    fn a_failures_reason_is_spared_build_paths_and_false_alarms() {
        let cause =
            "/dvs/p4/nvshmem/src/modules/ibrc.cpp 1870 no active IB device in /dev/infiniband";
        assert_eq!(
            worth_showing(cause).unwrap(),
            "ibrc.cpp 1870 no active IB device in /dev/infiniband"
        );
        let alarm = "n01:7:7 [0] NVSHMEM INFO [1] status 0 cudaErrorInvalidValue 1";
        assert_eq!(worth_showing(alarm), None);
    }
}
