//! NVIDIA's libraries and headers, and whether they suit the driver and the GPUs.

use super::{Check, Status};
use crate::{
    contract::Site,
    platform::{
        compiler,
        installs::{Cublas, NvshmemKit, Toolchain, find_toolchain, pip_line},
        inventory::Abilities,
        nccl,
    },
};

pub(super) const NAMES: [&str; 4] = ["nvshmem", "compiler", "cublas", "nccl"];

/// Volta, for NVSHMEM and for the built-in kernels.
const OLDEST_GPU: u32 = 70;
const OLDEST_GPU_OF_CUDA_13: u32 = 75;

pub(super) fn check(site: &Site, driver_major: u32, gpus: &[Abilities]) -> [Check; 4] {
    let architectures = Vec::from_iter(gpus.iter().map(|gpu| gpu.architecture));
    let suitable = suitable_cuda(driver_major, &architectures);
    // The first search is a worker's. The second gives a miss the right `pip` line.
    let kit = NvshmemKit::find(site, driver_major).or_else(|_| NvshmemKit::find(site, suitable));
    let toolchain = match &kit {
        Ok(kit) => Ok(kit.toolchain.clone()),
        Err(_) => find_toolchain(site, suitable),
    };
    let nvshmem = kit.map(|NvshmemKit { nvshmem, .. }| {
        let found = format!("{} at {}", nvshmem.version, nvshmem.host_library.display());
        Check::new("nvshmem", Status::Ok, found)
    });
    let compiler = toolchain.map(|toolchain| {
        let known = compiler::architectures(&toolchain);
        fit(&toolchain, known, &architectures, suitable)
    });
    let cublas = Cublas::find(site, suitable)
        .map(|cublas| Check::new("cublas", Status::Ok, cublas.library.to_string_lossy()));
    let nccl =
        nccl::Install::find(site, driver_major).or_else(|_| nccl::Install::find(site, suitable));
    let nccl = nccl.map(|nccl| {
        let found = format!("{} at {}", nccl.version, nccl.path.display());
        Check::new("nccl", Status::Ok, found)
    });
    [
        nvshmem.unwrap_or_else(|why| Check::of_reason("nvshmem", Status::Miss, &why)),
        compiler.unwrap_or_else(|why| Check::of_reason("compiler", Status::Miss, &why)),
        cublas.unwrap_or_else(|why| {
            let why = format!("gpu.gemm will be skipped, as {why}");
            Check::of_reason("cublas", Status::Warning, &why)
        }),
        nccl.unwrap_or_else(|why| {
            let why = format!("nccl.* will be skipped, as {why}");
            Check::of_reason("nccl", Status::Warning, &why)
        }),
    ]
}

/// The newest major version of CUDA that both the driver and the GPUs run.
fn suitable_cuda(driver_major: u32, architectures: &[u32]) -> u32 {
    match architectures.iter().any(|&it| it < OLDEST_GPU_OF_CUDA_13) {
        true => driver_major.min(12),
        false => driver_major,
    }
}

/// `known` are the architectures that its NVRTC compiles for.
pub(super) fn fit(
    toolchain: &Toolchain,
    known: Result<Vec<u32>, String>,
    architectures: &[u32],
    suitable_cuda: u32,
) -> Check {
    let (nvrtc, nvjitlink) = (&toolchain.nvrtc.version, &toolchain.nvjitlink.version);
    let miss = |found| Check::new("compiler", Status::Miss, found);
    let install = format!(
        "run `{}` in a new virtual environment, and start the agent from it",
        pip_line(suitable_cuda)
    );
    let known = match known {
        Ok(known) => known,
        Err(why) => return miss(why).with_fix(install),
    };
    if let Some(old) = architectures.iter().find(|&&it| it < OLDEST_GPU) {
        return miss(format!(
            "a GPU is sm_{old}, and sm_{OLDEST_GPU} is the oldest that works"
        ))
        .with_fix("hide that GPU with CUDA_VISIBLE_DEVICES");
    }
    // As the compiler does, fall back on the first of the GPU's family.
    let is_known = |it: &u32| known.contains(it) || known.contains(&(it / 10 * 10));
    if let Some(other) = architectures.iter().find(|it| !is_known(it)) {
        return miss(format!(
            "NVRTC {nvrtc} cannot compile for this GPU, sm_{other}"
        ))
        .with_fix(install);
    }
    let headers = toolchain.headers.version;
    let (major, minor) = (headers / 1000, headers % 1000 / 10);
    let found = format!("NVRTC {nvrtc}, nvJitLink {nvjitlink}, headers of CUDA {major}.{minor}");
    Check::new("compiler", Status::Ok, found)
}
