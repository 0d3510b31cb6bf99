//! Finds NVIDIA's libraries and headers in toolkit, system, pip and conda installs.
//!
//! It only looks at file names and a few headers, and runs nothing, so every worker can afford it.

mod cublas;
mod cupti;
mod nccl;
mod nvshmem;
mod roots;
#[cfg(test)]
mod tests;
mod toolchain;

use std::{collections::BTreeMap, fs, path::Path};

use self::roots::Root;
pub(crate) use self::{
    cublas::Cublas,
    cupti::find_cupti,
    nccl::find_nccl,
    nvshmem::{Nvshmem, Version},
    toolchain::Toolchain,
};
use crate::contract::Site;

/// The major versions of CUDA that NVSHMEM is built for, best first.
const CUDA_MAJORS: [u32; 2] = [13, 12];

/// NVSHMEM, and a toolchain of the same major version of CUDA to compile its kernels.
#[derive(Clone, Debug)]
pub(crate) struct NvshmemKit {
    pub nvshmem: Nvshmem,
    pub toolchain: Toolchain,
}

impl NvshmemKit {
    /// Finds the first kit that a driver for CUDA `driver_major` runs, or says what is missing.
    pub fn find(site: &Site, driver_major: u32) -> Result<Self, String> {
        Self::among(site, &roots::usual(), driver_major)
    }

    fn among(site: &Site, usual: &[Root], driver_major: u32) -> Result<Self, String> {
        let roots = |home: &Option<_>| home.clone().map_or(usual.to_vec(), |it| vec![Root::at(it)]);
        let (nvshmem_roots, cuda_roots) = (roots(&site.nvshmem_home), roots(&site.cuda_home));
        let majors = majors_for(driver_major);
        let Some(&best_major) = majors.first() else {
            return Err(format!(
                "NVSHMEM needs a driver for CUDA 12 or later, and this one is for CUDA {driver_major}: upgrade it"
            ));
        };

        let mut first_miss = None;
        for root in &nvshmem_roots {
            // The toolchain beside an NVSHMEM is the likeliest to suit it.
            let mut nearest_first = cuda_roots.clone();
            nearest_first.sort_by_key(|other| other.path != root.path);
            for found in Nvshmem::all_in(root) {
                match found.and_then(|nvshmem| Self::complete(nvshmem, &nearest_first, &majors)) {
                    Ok(kit) => return Ok(kit),
                    Err(miss) => first_miss = first_miss.or(Some(miss)),
                }
            }
        }
        let miss = first_miss.unwrap_or_else(|| Lack {
            what: format!("no NVSHMEM was found in {}", roots::list(&nvshmem_roots)),
            cuda_major: None,
        });
        Err(format!(
            "{}. Run `{}`, or set NVSHMEM_HOME and CUDA_HOME",
            miss.what,
            pip_line(miss.cuda_major.unwrap_or(best_major))
        ))
    }

    fn complete(nvshmem: Nvshmem, roots: &[Root], majors: &[u32]) -> Result<Self, Lack> {
        let folder = nvshmem
            .host_library
            .parent()
            .unwrap_or(Path::new(""))
            .display();
        let majors = match nvshmem.cuda_major {
            None => majors.to_vec(),
            Some(major) if majors.contains(&major) => vec![major],
            Some(major) => {
                return Err(Lack::of(format!(
                    "the NVSHMEM in {folder} is built for CUDA {major}, which the driver \
                     does not support"
                )));
            }
        };
        match Toolchain::find(roots, &majors) {
            Ok(toolchain) => Ok(Self { nvshmem, toolchain }),
            Err(part) => Err(Lack {
                what: format!(
                    "the NVSHMEM in {folder} needs {part} of CUDA {}, not found in {}",
                    majors
                        .iter()
                        .map(u32::to_string)
                        .collect::<Vec<_>>()
                        .join(" or "),
                    roots::list(roots)
                ),
                cuda_major: nvshmem.cuda_major,
            }),
        }
    }

    /// By component, for the inventory.
    pub fn versions(&self) -> BTreeMap<String, String> {
        [
            ("nvshmem", self.nvshmem.version.to_string()),
            ("nvrtc", self.toolchain.nvrtc.version.clone()),
            ("nvjitlink", self.toolchain.nvjitlink.version.clone()),
        ]
        .map(|(name, version)| (name.to_owned(), version))
        .into()
    }
}

/// Finds the newest toolchain that a driver for CUDA `driver_major` runs, or says what is missing.
pub(crate) fn find_toolchain(site: &Site, driver_major: u32) -> Result<Toolchain, String> {
    let roots = cuda_roots(site.cuda_home.as_deref());
    let majors = majors_for(driver_major);
    let best_major = *majors
        .first()
        .ok_or("compiling needs a driver for CUDA 12 or later: upgrade it")?;
    Toolchain::find(&roots, &majors).map_err(|part| {
        let (roots, line) = (roots::list(&roots), pip_line(best_major));
        format!("compiling needs {part}, not found in {roots}. Run `{line}`, or set CUDA_HOME")
    })
}

/// Those that a driver for CUDA `driver_major` runs, best first.
fn majors_for(driver_major: u32) -> Vec<u32> {
    Vec::from_iter(CUDA_MAJORS.into_iter().filter(|&it| it <= driver_major))
}

fn cuda_roots(home: Option<&Path>) -> Vec<Root> {
    home.map_or_else(roots::usual, |home| vec![Root::at(home.to_owned())])
}

/// Why an NVSHMEM cannot be used.
struct Lack {
    what: String,
    /// The version of CUDA whose wheels would put it right, if it has to be that one.
    cuda_major: Option<u32>,
}

impl Lack {
    fn of(what: String) -> Self {
        Self {
            what,
            cuda_major: None,
        }
    }
}

/// The command that installs a whole kit.
pub(crate) fn pip_line(cuda_major: u32) -> &'static str {
    if cuda_major <= 12 {
        "pip install nvidia-nvshmem-cu12 nvidia-cuda-nvrtc-cu12 nvidia-nvjitlink-cu12 \
         nvidia-cuda-runtime-cu12 nvidia-cuda-cccl-cu12 nvidia-cuda-nvcc-cu12"
    } else {
        "pip install nvidia-nvshmem-cu13 nvidia-cuda-nvrtc nvidia-nvjitlink \
         nvidia-cuda-runtime nvidia-cuda-cccl nvidia-cuda-crt"
    }
}

/// The numbers that a C header gives to these names with `#define`.
fn defined<const N: usize>(header: &Path, names: [&str; N]) -> Option<[u32; N]> {
    let text = fs::read_to_string(header).ok()?;
    let value = |name: &str| {
        text.lines().find_map(|line| {
            let mut words = line.strip_prefix("#define")?.split_whitespace();
            (words.next()? == name).then(|| words.next()?.parse().ok())?
        })
    };
    names
        .into_iter()
        .map(value)
        .collect::<Option<Vec<u32>>>()?
        .try_into()
        .ok()
}
