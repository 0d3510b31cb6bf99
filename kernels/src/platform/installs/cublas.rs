//! An install of cuBLAS.

use std::path::PathBuf;

use super::{cuda_roots, majors_for, roots, roots::Root};
use crate::contract::Site;

#[derive(Clone, Debug)]
pub(crate) struct Cublas {
    pub library: PathBuf,
    /// cuBLASLt, which does most of its work.
    pub lt_library: PathBuf,
}

impl Cublas {
    /// Finds the first that a driver for CUDA `driver_major` runs, or says how to get one.
    pub fn find(site: &Site, driver_major: u32) -> Result<Self, String> {
        Self::among(&cuda_roots(site.cuda_home.as_deref()), driver_major)
    }

    fn among(roots: &[Root], driver_major: u32) -> Result<Self, String> {
        let majors = majors_for(driver_major);
        let wheel = match majors.first() {
            None => return Err("gpu.gemm needs a driver for CUDA 12 or later: upgrade it".into()),
            Some(12) => "nvidia-cublas-cu12",
            Some(_) => "nvidia-cublas",
        };
        let found = roots
            .iter()
            .find_map(|root| majors.iter().find_map(|&major| Self::in_root(root, major)));
        found.ok_or_else(|| {
            let roots = roots::list(roots);
            format!("no cuBLAS was found in {roots}. Run `pip install {wheel}`, or set CUDA_HOME")
        })
    }

    fn in_root(root: &Root, major: u32) -> Option<Self> {
        let name = format!("libcublas.so.{major}");
        root.libraries(&name).find_map(|library| {
            let lt_library = library.with_file_name(format!("libcublasLt.so.{major}"));
            lt_library.is_file().then_some(Self {
                library,
                lt_library,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wheel_is_found_if_the_driver_runs_it_and_else_the_right_one_is_named() {
        let files = ["libcublas.so.13", "libcublasLt.so.13"]
            .map(|it| (format!("nvidia/cu13/lib/{it}"), ""));
        let (_, folder) = crate::platform::inventory::Root::with(&files);
        let roots = [Root::at(folder.path().into())];
        assert!(
            Cublas::among(&roots, 13)
                .unwrap()
                .library
                .ends_with("libcublas.so.13")
        );
        let miss = Cublas::among(&roots, 12).unwrap_err();
        assert!(miss.contains("pip install nvidia-cublas-cu12"), "{miss}");
    }
}
