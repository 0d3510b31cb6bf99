//! An install of NCCL.

use std::{env, path::PathBuf};

use super::{
    majors_for,
    roots::{self, Root},
};
use crate::contract::Site;

/// Finds the first library that a driver for CUDA `driver_major` runs, or says how to get one.
pub(crate) fn find_nccl(site: &Site, driver_major: u32) -> Result<PathBuf, String> {
    let home = env::var_os("NCCL_HOME").filter(|it| !it.is_empty());
    let roots = match home {
        Some(home) => vec![Root::at(home.into())],
        // Few toolkits hold NCCL, so naming one does not end the search.
        None => (site.cuda_home.clone().map(Root::at).into_iter())
            .chain(roots::usual())
            .collect(),
    };
    among(&roots, driver_major)
}

fn among(roots: &[Root], driver_major: u32) -> Result<PathBuf, String> {
    let majors = majors_for(driver_major);
    let best = (majors.first()).ok_or("NCCL needs a driver for CUDA 12 or later: upgrade it")?;
    // The wheels for all versions of CUDA install the same file. Only their records differ.
    let suits = |library: &PathBuf| {
        let records = roots::wheel_records(library, "nvidia_nccl_cu");
        let is_for = |major| (records.iter()).any(|it| it.starts_with(&format!("{major}-")));
        records.is_empty() || majors.iter().any(is_for)
    };
    let mut libraries = roots.iter().flat_map(|root| root.libraries("libnccl.so.2"));
    libraries.find(suits).ok_or_else(|| {
        format!(
            "no NCCL that works with this driver was found in {}. Run `pip install \
             nvidia-nccl-cu{best}`, \
             or set NCCL_HOME",
            roots::list(roots)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wheel_that_is_too_new_for_the_driver_is_passed_over() {
        let (_, folder) = crate::platform::inventory::Root::with(&[
            ("wheels/nvidia/nccl/lib/libnccl.so.2", ""),
            ("wheels/nvidia_nccl_cu13-2.28.9.dist-info/RECORD", ""),
            ("usr/lib/x86_64-linux-gnu/libnccl.so.2", ""),
        ]);
        let roots = ["wheels", "usr"].map(|it| Root::at(folder.path().join(it)));
        assert!(among(&roots, 13).unwrap().starts_with(&roots[0].path));
        assert!(among(&roots, 12).unwrap().starts_with(&roots[1].path));
        let miss = among(&roots[..1], 12).unwrap_err();
        assert!(miss.contains("pip install nvidia-nccl-cu12"), "{miss}");
    }
}
