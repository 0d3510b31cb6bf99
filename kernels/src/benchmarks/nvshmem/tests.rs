use std::time::Duration;

use super::*;
use crate::contract::Site;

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

    let known = crate::platform::compiler::architectures(&kit.toolchain).unwrap();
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
    // Some releases have no code of their own for a B300 or a GB10.
    let newer = std::env::var("NEWER_ARCHITECTURES").unwrap_or_default();
    for architecture in newer.split_whitespace() {
        program(&kit, architecture)
            .cached(&site, Duration::ZERO)
            .unwrap();
    }
    host::Host::load(&kit.nvshmem.host_library).unwrap();

    let broken = Program {
        source: "no such code",
        ..program(&kit, "sm_90")
    };
    let miss = broken.cached(&site, Duration::ZERO).err().unwrap();
    assert!(miss.contains("kernels.cu(1): error"), "{miss}");
}

fn heap_bytes(cells: &[(&str, &str, &str)]) -> usize {
    let cell = |&(benchmark, name, value): &(&str, &str, &str)| Cell {
        id: 0,
        benchmark: format!("nvshmem.{benchmark}"),
        params: [(name.into(), value.into())].into(),
        from_rank: 0,
    };
    footprint_for(&Vec::from_iter(cells.iter().map(cell))).heap_words * 8
}

#[test]
fn the_heap_is_as_large_as_the_hungriest_cell_that_can_run() {
    let atomic = ("atomic", "op", "add");
    let (put, get) = (("put", "size", "1048576"), ("get", "size", "16777216"));
    assert_eq!(heap_bytes(&[atomic]), 256 << 10);
    assert_eq!(heap_bytes(&[("pingpong", "warmup", "1")]), 256 << 10);
    assert_eq!(heap_bytes(&[atomic, get, put]), (16 << 20) + 4096);
    let refused = ("put", "size", "99999999999");
    assert_eq!(heap_bytes(&[atomic, refused]), 256 << 10);
    assert!(heap_bytes(&[refused]) > 0);
}
