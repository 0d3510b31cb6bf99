//! The variables that a plan may set in its workers. The coordinator and the agent both check.

use std::net::IpAddr;

/// NVSHMEM's settings, less every one that names a library, plugin or file.
const NVSHMEM: &[&str] = &[
    "BYPASS_FLUSH",
    "CUMEM_GRANULARITY",
    "CUMEM_HANDLE_TYPE",
    "DISABLE_CUDA_VMM",
    "DISABLE_DATA_DIRECT",
    "DISABLE_GDRCOPY",
    "DISABLE_IB_NATIVE_ATOMICS",
    "DISABLE_LOCAL_ONLY_PROXY",
    "DISABLE_MNNVL",
    "DISABLE_NVLS",
    "DISABLE_P2P",
    "ENABLE_MULTI_PORT",
    "ENABLE_NIC_PE_MAPPING",
    "ENABLE_RAIL_OPT",
    "HCA_LIST",
    "HCA_PE_MAPPING",
    "HCA_PREFIX",
    "IBGDA_DCI_MAP_BY",
    "IBGDA_ENABLE_MULTI_PORT",
    "IBGDA_FORCE_NIC_BUF_MEMTYPE",
    "IBGDA_NIC_HANDLER",
    "IBGDA_NUM_DCI",
    "IBGDA_NUM_DCT",
    "IBGDA_NUM_FETCH_SLOTS_PER_DCI",
    "IBGDA_NUM_FETCH_SLOTS_PER_RC",
    "IBGDA_NUM_RC_PER_PE",
    "IBGDA_NUM_REQUESTS_IN_BATCH",
    "IBGDA_NUM_SHARED_DCI",
    "IBGDA_RC_MAP_BY",
    "IB_ADDR_FAMILY",
    "IB_ADDR_RANGE",
    "IB_DISABLE_DMABUF",
    "IB_ENABLE_RELAXED_ORDERING",
    "IB_GID_INDEX",
    "IB_NUM_RC_PER_DEVICE",
    "IB_PKEY_INDEX",
    "IB_RETRY_CNT",
    "IB_ROCE_VERSION_NUM",
    "IB_SL",
    "IB_TIMEOUT",
    "IB_TRAFFIC_CLASS",
    "LIBFABRIC_PROVIDER",
    "MAX_TEAMS",
    "NETDEVS_POLICY",
    "PROXY_REQUEST_BATCH_MAX",
    "QP_DEPTH",
    "SRQ_DEPTH",
    "SYMMETRIC_SIZE",
];
/// NCCL's, less those that load code, name a file, place a listener or are the worker's to set.
const NCCL: &[&str] = &[
    "ALGO",
    "BUFFSIZE",
    "CGA_CLUSTER_SIZE",
    "COLLNET_ENABLE",
    "CROSS_NIC",
    "CUMEM_ENABLE",
    "CUMEM_HOST_ENABLE",
    "DMABUF_ENABLE",
    "IB_ADAPTIVE_ROUTING",
    "IB_ADDR_FAMILY",
    "IB_ADDR_RANGE",
    "IB_AR_THRESHOLD",
    "IB_DATA_DIRECT",
    "IB_DISABLE",
    "IB_ECE_ENABLE",
    "IB_FIFO_TC",
    "IB_GID_INDEX",
    "IB_HCA",
    "IB_MERGE_NICS",
    "IB_PCI_RELAXED_ORDERING",
    "IB_PKEY",
    "IB_QPS_PER_CONNECTION",
    "IB_RETRY_CNT",
    "IB_ROCE_VERSION_NUM",
    "IB_SL",
    "IB_SPLIT_DATA_ON_QPS",
    "IB_TC",
    "IB_TIMEOUT",
    "IB_USE_INLINE",
    "IGNORE_CPU_AFFINITY",
    "MAX_CTAS",
    "MAX_NCHANNELS",
    "MAX_P2P_NCHANNELS",
    "MIN_CTAS",
    "MIN_NCHANNELS",
    "MIN_P2P_NCHANNELS",
    "MNNVL_ENABLE",
    "NCHANNELS_PER_NET_PEER",
    "NET",
    "NETDEVS_POLICY",
    "NET_GDR_C2C",
    "NET_GDR_LEVEL",
    "NET_GDR_READ",
    "NET_MERGE_LEVEL",
    "NSOCKS_PERTHREAD",
    "NTHREADS",
    "NVB_DISABLE",
    "NVLS_CHUNKSIZE",
    "NVLS_ENABLE",
    "NVLS_NCHANNELS",
    "P2P_DISABLE",
    "P2P_LEVEL",
    "P2P_NET_CHUNKSIZE",
    "P2P_NVL_CHUNKSIZE",
    "P2P_PXN_LEVEL",
    "PROTO",
    "PXN_C2C",
    "PXN_DISABLE",
    "RUNTIME_CONNECT",
    "SHM_DISABLE",
    "SOCKET_NTHREADS",
];
const ALLOWED: [(&str, &[&str]); 2] = [("NVSHMEM_", NVSHMEM), ("NCCL_", NCCL)];
const MAX_VALUE_BYTES: usize = 256;

/// Says why a plan may not set this variable to this value.
pub fn check(name: &str, value: &str) -> Result<(), String> {
    let has = |(prefix, names): &(&str, &[&str])| {
        name.strip_prefix(prefix)
            .is_some_and(|name| names.contains(&name))
    };
    if !ALLOWED.iter().any(has) {
        let is_near =
            |prefix| name.starts_with(prefix) || !ALLOWED.iter().any(|it| name.starts_with(it.0));
        let lists = ALLOWED
            .iter()
            .filter(|it| is_near(it.0))
            .map(|(prefix, names)| {
                format!(
                    "A plan may set these, each with the prefix {prefix}: {}",
                    names.join(", ")
                )
            });
        let shown: String = name.chars().take(64).collect();
        return Err(format!(
            "a plan may not set {shown:?}: set it in the agents' own environment. {}",
            Vec::from_iter(lists).join(". ")
        ));
    }
    let is_subnet = |(address, bits): (&str, &str)| {
        address.parse::<IpAddr>().is_ok() && bits.parse::<u8>().is_ok_and(|bits| bits <= 128)
    };
    match name {
        "NVSHMEM_IB_ADDR_RANGE" | "NCCL_IB_ADDR_RANGE" => {
            return match value.split_once('/').is_some_and(is_subnet) {
                true => Ok(()),
                false => Err(format!("{name} must be a subnet, such as 10.1.0.0/16")),
            };
        }
        "NVSHMEM_LIBFABRIC_PROVIDER" if !["cxi", "efa", "verbs"].contains(&value) => {
            return Err(format!("{name} must be cxi, efa or verbs"));
        }
        _ => {}
    }
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.,:;^=".contains(c);
    if value.is_empty() || value.len() > MAX_VALUE_BYTES || !value.chars().all(is_plain) {
        return Err(format!(
            "the value of {name} must be 1 to {MAX_VALUE_BYTES} letters, digits and any of _-.,:;^="
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tuning_is_allowed_and_nothing_that_loads_code_or_writes_files() {
        assert_eq!(check("NVSHMEM_HCA_LIST", "^mlx5_0:1,mlx5_1:1"), Ok(()));
        assert_eq!(check("NVSHMEM_IB_ADDR_RANGE", "10.1.0.0/16"), Ok(()));
        assert_eq!(check("NVSHMEM_IB_ADDR_RANGE", "fd00::/8"), Ok(()));
        assert!(check("NVSHMEM_IB_ADDR_RANGE", "/tmp/16").is_err());
        assert_eq!(check("NVSHMEM_LIBFABRIC_PROVIDER", "efa"), Ok(()));
        assert_eq!(check("NCCL_ALGO", "ring;allreduce:^tree"), Ok(()));
        assert_eq!(check("NCCL_IB_ADDR_RANGE", "10.1.0.0/16"), Ok(()));
        for name in [
            "NCCL_NET_PLUGIN",
            "NCCL_TUNER_PLUGIN",
            "NCCL_IBVERBS_LIB",
            "NCCL_CONF_FILE",
            "NCCL_TOPO_FILE",
            "NCCL_TOPO_DUMP_FILE",
            "NCCL_DEBUG_FILE",
            "NCCL_RAS_ADDR",
            "NCCL_COMM_ID",
            "NCCL_SOCKET_IFNAME",
            "NCCL_HOME",
            "NCCL_HCA_LIST",
            "LD_PRELOAD",
            "HCA_LIST",
            "NVSHMEM_HOME",
            "NVSHMEM_BOOTSTRAP_PLUGIN",
            "NVSHMEM_DEBUG_FILE",
            "NVSHMEM_CUDA_PATH",
            "NVSHMEM_REMOTE_TRANSPORT",
            "NVSHMEM_LIBFABRIC_PROVIDER",
        ] {
            assert!(check(name, "x").is_err(), "{name}");
        }
        for value in ["", "/tmp/x", "a b", "a\0", &"1".repeat(257)] {
            assert!(check("NVSHMEM_IB_SL", value).is_err(), "{value:?}");
        }
    }
}
