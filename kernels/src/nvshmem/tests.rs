use std::time::Duration;

use super::*;
use crate::job::Site;

/// `.ci/nvshmem-wheels` runs this for each supported release.
#[test]
#[ignore = "needs NVSHMEM and CUDA's wheels"]
fn kernels_compile_and_link() {
    let cache = tempfile::tempdir().unwrap();
    let site = Site {
        cache_dir: Some(cache.path().to_owned()),
        ..Site::default()
    };
    let kit = NvshmemKit::find(&site, u32::MAX).unwrap();
    println!("{:?}", kit.versions());
    if let Ok(wanted) = std::env::var("EXPECTED_NVSHMEM") {
        assert_eq!(kit.nvshmem.version.to_string(), wanted);
    }

    let known = crate::compiler::architectures(&kit.toolchain).unwrap();
    assert!(known.contains(&90) && !known.contains(&0), "{known:?}");

    let cubin = program(&kit, "sm_90")
        .cached(&site, Duration::ZERO)
        .unwrap();
    assert!(cubin.bytes().starts_with(b"\x7fELF"));
    for symbol in [
        "atomics",
        "transfers",
        "fill_area",
        "check_area",
        "pingpong",
        "read_route",
        "nvshmemi_device_state_d",
        "nvshmemi_device_lib_version_d",
    ] {
        let symbol = format!("\0{symbol}\0");
        let mut candidates = cubin.bytes().windows(symbol.len());
        assert!(
            candidates.any(|bytes| bytes == symbol.as_bytes()),
            "no {symbol}"
        );
    }
    host::Host::load(&kit.nvshmem.host_library).unwrap();

    let broken = Program {
        source: "no such code",
        ..program(&kit, "sm_90")
    };
    let miss = broken.cached(&site, Duration::ZERO).err().unwrap();
    assert!(miss.contains("kernels.cu(1): error"), "{miss}");
}
