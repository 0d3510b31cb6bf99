//! What it takes to compile CUDA source at run time.

use std::path::{Path, PathBuf};

use super::{
    defined,
    roots::{self, Root},
};

/// NVRTC, nvJitLink and the CUDA and CCCL headers, all of one major version of CUDA.
#[derive(Clone, Debug)]
pub(crate) struct Toolchain {
    pub cuda_major: u32,
    pub nvrtc: Library,
    pub nvjitlink: Library,
    pub headers: Headers,
}

#[derive(Clone, Debug)]
pub(crate) struct Library {
    pub path: PathBuf,
    /// As exact as its packaging tells without loading it.
    pub version: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Headers {
    pub folders: Vec<PathBuf>,
    /// `CUDART_VERSION`.
    pub version: u32,
}

impl Toolchain {
    /// Prefers one install that has it all. Failing that it mixes them, since PyTorch's wheels,
    /// for one, bring the libraries but not all the headers. A miss names the missing part.
    pub(super) fn find(roots: &[Root], majors: &[u32]) -> Result<Self, &'static str> {
        let mut missing = "NVRTC";
        for roots in roots.chunks(1).chain([roots]) {
            for &major in majors {
                match Self::gather(roots, major) {
                    Ok(toolchain) => return Ok(toolchain),
                    Err(part) => missing = part,
                }
            }
        }
        Err(missing)
    }

    fn gather(roots: &[Root], cuda_major: u32) -> Result<Self, &'static str> {
        let library = |name, wheel| Library::find(roots, name, wheel, cuda_major);
        let mut library_folders = roots.iter().flat_map(|root| &root.library_folders);
        Ok(Self {
            cuda_major,
            nvrtc: library("nvrtc", "nvidia_cuda_nvrtc").ok_or("NVRTC")?,
            nvjitlink: library("nvJitLink", "nvidia_nvjitlink").ok_or("nvJitLink")?,
            headers: library_folders
                .find_map(|folder| Headers::at(&folder.with_file_name("include"), cuda_major))
                .ok_or("the runtime, crt and CCCL headers")?,
        })
    }

    /// A library that NVRTC loads by name, and would not find outside the loader's path.
    pub fn nvrtc_builtins(&self) -> Option<PathBuf> {
        let pattern = format!("libnvrtc-builtins.so.{}.*", self.cuda_major);
        roots::matches(self.nvrtc.path.parent()?, &pattern).pop()
    }
}

impl Library {
    /// Finds `lib{name}.so.{major}`, which pip installs from `wheel`.
    fn find(roots: &[Root], name: &str, wheel: &str, major: u32) -> Option<Self> {
        let file = format!("lib{name}.so.{major}");
        let path = roots.iter().find_map(|root| root.libraries(&file).next())?;
        let of_wheel = roots::wheel_records(&path, wheel)
            .into_iter()
            .find_map(|record| {
                let (_, version) = record.split_once('-')?;
                version
                    .starts_with(&format!("{major}."))
                    .then(|| version.to_owned())
            });
        let of_file = || {
            let target = path.canonicalize().ok()?;
            let (_, version) = target.file_name()?.to_str()?.split_once(".so.")?;
            Some(version.to_owned())
        };
        let version = of_wheel
            .or_else(of_file)
            .unwrap_or_else(|| major.to_string());
        Some(Self { path, version })
    }
}

impl Headers {
    fn at(runtime: &Path, major: u32) -> Option<Self> {
        let [version] = defined(&runtime.join("cuda_runtime_api.h"), ["CUDART_VERSION"])?;
        if version / 1000 != major {
            return None;
        }
        let mut candidates = vec![runtime.to_owned(), runtime.join("cccl")];
        if runtime.ends_with("cuda_runtime/include") {
            // CUDA 12's wheels have a folder each.
            let vendor = runtime.ancestors().nth(2)?;
            candidates.extend(["cuda_nvcc/include", "cuda_cccl/include"].map(|it| vendor.join(it)));
        }
        let holding = |file| {
            candidates
                .iter()
                .find(|it| it.join(file).is_file())
                .cloned()
        };
        let (crt, cccl) = (
            holding("crt/host_defines.h")?,
            holding("cuda/std/type_traits")?,
        );
        let mut folders = vec![runtime.to_owned(), crt, cccl];
        folders.dedup();
        Some(Self { folders, version })
    }
}
