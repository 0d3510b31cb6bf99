//! The variables that a plan may set in its workers. The coordinator and the agent both check.

/// NVSHMEM's settings, less every one that names a library, plugin, provider or file.
const ALLOWED: &[&str] = &[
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
    "IB_DISABLE_DMABUF",
    "IB_GID_INDEX",
    "IB_NUM_RC_PER_DEVICE",
    "IB_ROCE_VERSION_NUM",
    "IB_SL",
    "IB_TRAFFIC_CLASS",
    "MAX_TEAMS",
    "PROXY_REQUEST_BATCH_MAX",
    "QP_DEPTH",
    "SRQ_DEPTH",
    "SYMMETRIC_SIZE",
];
const MAX_VALUE_BYTES: usize = 256;

/// Says why a plan may not set this variable to this value.
pub fn check(name: &str, value: &str) -> Result<(), String> {
    if !name
        .strip_prefix("NVSHMEM_")
        .is_some_and(|name| ALLOWED.contains(&name))
    {
        let shown: String = name.chars().take(64).collect();
        return Err(format!(
            "a plan may not set {shown:?}: set it in the agents' own environment. \
             A plan may set these, each with the prefix NVSHMEM_: {}",
            ALLOWED.join(", ")
        ));
    }
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.,:^=".contains(c);
    if value.is_empty() || value.len() > MAX_VALUE_BYTES || !value.chars().all(is_plain) {
        return Err(format!(
            "the value of {name} must be 1 to {MAX_VALUE_BYTES} letters, digits and any of _-.,:^="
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
        for name in [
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
