//! What NVSHMEM's log tells: why it failed, and what no call of the library would say.

/// Words that mark a line of trouble, which NVSHMEM often logs as mere information.
const TROUBLE: [&str; 11] = [
    "abort",
    "exiting",
    "status:",
    "not implemented",
    "fail",
    "error",
    "unable",
    "not found",
    "no active",
    "skipping",
    "disabling",
];

/// Good starts print these, though they sound like trouble.
const HARMLESS: [&str; 13] = [
    "LL128",
    "unused environment variable",
    "UCX_WARN_UNUSED_ENV_VARS",
    "pclose retuned error",
    "Skipping NVLINK SHARP",
    "status 0 cudaError",
    "P2P access was disabled",
    "GDRCopy",
    "GPU CPU mapping disabled",
    "directNIC features",
    "libmlx5",
    "Assuming local atomics",
    "Found conflicting parameters",
];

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
    let is_error = line.contains("status:") || line.contains("Unable to open");
    if !is_error && HARMLESS.iter().any(|words| line.contains(words)) {
        return false;
    }
    let lower = line.to_ascii_lowercase();
    let routine = line.trim().is_empty() || is_information(line) || is_banner(line);
    !routine || TROUBLE.iter().any(|word| lower.contains(word))
}

fn is_information(line: &str) -> bool {
    is_from_transport(line) || line.contains("NVSHMEM INFO")
}

/// Transports start their information with `file 12 ` or, in later releases, with `file:12: `.
fn is_from_transport(line: &str) -> bool {
    let mut words = line.split([' ', ':']);
    (words.next()).is_some_and(|file| file.ends_with(".cpp") || file.ends_with(".h"))
        && (words.next()).is_some_and(|number| number.parse::<u32>().is_ok())
}

fn is_banner(line: &str) -> bool {
    ["NVSHMEM configuration", "NVSHMEM v", "  ", "\t"]
        .iter()
        .any(|start| line.starts_with(start))
}

/// The first line of trouble. What follows it is mostly its callers giving up.
pub(crate) fn cause(log: &str) -> Option<String> {
    Some(log.lines().find_map(worth_showing)?.trim().to_owned())
}

/// Whether a NIC gave up on a packet that its peer never acknowledged.
pub(super) fn shows_dead_path(output: &str) -> bool {
    // `IBV_WC_RETRY_EXC_ERR`, as each transport and release words it.
    const RETRIES_EXCEEDED: [&str; 4] = [
        "ibv_poll_cq failed, status: 12",
        "ibv_poll_cq failed, completion status: 12",
        ", syn: 15",
        "transport retry counter exceeded",
    ];
    let output = output.to_ascii_lowercase();
    RETRIES_EXCEEDED.iter().any(|words| output.contains(words))
}

/// Whether the transport's CPU thread reaches GPU memory. `None` if the site's log level hides it.
pub(super) fn has_gdrcopy(log: &str) -> Option<bool> {
    let works = ["GDR driver version", "GPU CPU mapping enabled"];
    let says = works.iter().any(|words| log.contains(words));
    is_detailed(log).then_some(says && !log.contains("GPU CPU mapping disabled"))
}

/// Whether UCX has found no RDMA device. `None` as for [`has_gdrcopy`].
pub(super) fn ucx_is_local(log: &str) -> Option<bool> {
    is_detailed(log).then(|| log.contains("Assuming local atomics"))
}

pub(super) fn ibgda_needs_cpu(log: &str) -> bool {
    log.contains("NIC handler will be CPU")
}

fn is_detailed(log: &str) -> bool {
    log.lines()
        .any(|line| is_from_transport(line) && !matters(line))
}
#[cfg(test)]
mod tests {
    use super::*;

    /// What 3.4.5 and 3.9.1 print as they start well.
    const CHATTER: &str = "\
n01:7:7 [0] transport.cpp:1 NVSHMEM WARN P2P access was disabled in the environment
/src/gdr.cpp 26 GDRCopy library not found. disabling GDRCopy.
/src/transport_ib_common.h 174 NET/IB: Ip address '::' is invalid for family AF_INET, ignoring address
/src/transport_ib_common.cpp:1830: End - Enumerating IB devices in the system
n01:7:7 [0] NVSHMEM INFO [1] status 0 cudaErrorInvalidValue 1
n01:7:7 [0] NVSHMEM INFO pclose retuned error
[1798716976.254375] [n01:7 :0] parser.c:2578 UCX WARN unused environment variable: UCX_RC_TX_INLINE_RESP
";

    #[test]
    fn the_cause_is_the_first_trouble_after_the_chatter_even_if_it_is_logged_as_information() {
        assert_eq!(cause(CHATTER), None);
        for line in [
            "ibrc.cpp 1870 no active IB device found, exiting",
            "transport_ib_common.cpp:1711: open_device failed for IB device at index 0",
            "ibrc.cpp:2020: error status: 7 (NVSHMEMX_ERROR_INTERNAL) Device enumeration",
            "topo.cpp:469: [GPU 0] Peer GPU 1 is not accessible, exiting ...",
            "ibrc.cpp:nvshmemt_init:1980: neither nv_peer_mem, or nvidia_peermem detected.",
            "libfabric.cpp:1306: non-zero status: 7 GDRCopy is needed",
        ] {
            let log = format!("{CHATTER}/dvs/nvshmem/src/modules/{line}\ninit failed\n");
            assert_eq!(cause(&log).as_deref(), Some(line));
        }
    }

    #[test]
    fn gdrcopy_works_only_if_the_log_says_so_and_a_quiet_log_says_nothing() {
        assert_eq!(has_gdrcopy(CHATTER), Some(false));
        for works in [
            "gdr.cpp 73 GDR driver version: (2, 4)",
            "gdr.cpp:9: GPU CPU mapping enabled using internal CUDA DMA-BUF mmap backend.",
        ] {
            assert_eq!(has_gdrcopy(works), Some(true));
        }
        let quiet = "n01:7:7 [0] transport.cpp:1 NVSHMEM WARN something";
        assert_eq!((has_gdrcopy(quiet), ucx_is_local(quiet)), (None, None));
    }

    #[test]
    fn only_retries_that_ran_out_show_a_dead_path() {
        for (output, is_dead) in [
            (
                "ibrc.cpp:1093: non-zero status: 12 ibv_poll_cq failed, status: 12",
                true,
            ),
            (
                "ibv_poll_cq failed, completion status: 12 (transport retry counter exceeded)",
                true,
            ),
            (
                "Got ibdevx completion with error. hws: 0 ves: 81, syn: 15",
                true,
            ),
            ("ibv_poll_cq failed, status: 10", false),
            ("non-zero status: 12 ibv_reg_mr failed", false),
        ] {
            assert_eq!(shows_dead_path(output), is_dead, "{output}");
        }
    }
}
