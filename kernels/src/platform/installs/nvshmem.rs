//! An install of NVSHMEM.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use super::{
    CUDA_MAJORS, Lack, defined,
    roots::{self, Root},
};
use crate::contract::Inventory;

const OLDEST: Version = Version([3, 4, 5]);

/// A host library, with the device library and the headers of the same build.
#[derive(Clone, Debug)]
pub(crate) struct Nvshmem {
    pub host_library: PathBuf,
    pub device_library: PathBuf,
    pub include: PathBuf,
    pub version: Version,
    /// The CUDA that it was built for, where its packaging tells.
    pub cuda_major: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub [u32; 3]);

impl Version {
    /// The version of the install that a survey found, or zeros.
    pub fn surveyed(inventory: &Inventory) -> Self {
        let text = inventory.versions.get("nvshmem").map_or("", String::as_str);
        let numbers = Vec::from_iter(text.split('.').filter_map(|part| part.parse().ok()));
        Self(numbers.try_into().unwrap_or_default())
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
    }
}

impl Nvshmem {
    pub(super) fn all_in(root: &Root) -> impl Iterator<Item = Result<Self, Lack>> {
        root.libraries("libnvshmem_host.so.3").map(Self::around)
    }

    fn around(host_library: PathBuf) -> Result<Self, Lack> {
        let folder = host_library.parent().unwrap_or(Path::new(""));
        let lack = |what: &str| Lack::of(format!("the NVSHMEM in {} {what}", folder.display()));
        let device_library = folder.join("libnvshmem_device.a");
        if !device_library.is_file() {
            return Err(lack("has no libnvshmem_device.a (its static package)"));
        }
        let cuda_major = cuda_major(&host_library);
        let (include, version) = headers(folder, cuda_major)
            .ok_or_else(|| lack("has no headers (its development package)"))?;
        if version < OLDEST {
            return Err(lack(&format!(
                "is {version}, and {OLDEST} or later is needed"
            )));
        }
        Ok(Self {
            host_library,
            device_library,
            include,
            version,
            cuda_major,
        })
    }
}

/// The `include` folder beside the `lib` that `folder` is or lies in, and the version that it holds.
fn headers(folder: &Path, cuda_major: Option<u32>) -> Option<(PathBuf, Version)> {
    let shared = roots::prefix_above(folder)?.join("include");
    let own = cuda_major.map(|major| shared.join(format!("nvshmem_{major}")));
    let include = own
        .into_iter()
        .chain([shared])
        .find(|it| it.join("nvshmem.h").is_file())?;
    let names = [
        "NVSHMEM_VENDOR_MAJOR_VERSION",
        "NVSHMEM_VENDOR_MINOR_VERSION",
        "NVSHMEM_VENDOR_PATCH_VERSION",
    ];
    // The header moves between folders from one release to the next.
    let candidates = roots::matches(&include, "*/nvshmem_version.h");
    let version = candidates
        .iter()
        .find_map(|header| defined(header, names))?;
    Some((include, Version(version)))
}

/// Reads it from a wheel's name, or from the path of a system package, an archive or the HPC SDK.
fn cuda_major(host_library: &Path) -> Option<u32> {
    let wheels = roots::wheel_records(host_library, "nvidia_nvshmem");
    let path = host_library.to_string_lossy();
    let mut told = CUDA_MAJORS.into_iter().filter(|major| {
        let in_path = [
            format!("/nvshmem/{major}/"),
            format!("_cuda{major}-"),
            format!("/comm_libs/{major}."),
        ];
        wheels
            .iter()
            .any(|record| record.starts_with(&format!("_cu{major}-")))
            || in_path.iter().any(|mark| path.contains(mark))
    });
    // Wheels for two versions overwrite each other's files, so then neither name can be trusted.
    told.next().filter(|_| told.next().is_none())
}
