//! An install of CUPTI, NVIDIA's tracing library.

use std::path::{Path, PathBuf};

use super::{cuda_roots, majors_for, roots};

/// The newest CUPTI that a driver for CUDA `driver_major` runs, or how to get one.
pub(crate) fn find_cupti(cuda_home: Option<&Path>, driver_major: u32) -> Result<PathBuf, String> {
    let roots = cuda_roots(cuda_home);
    let found = majors_for(driver_major).into_iter().find_map(|major| {
        let file = format!("libcupti.so.{major}");
        roots.iter().find_map(|root| {
            let extra = root.path.join("extras/CUPTI/lib64").join(&file);
            root.libraries(&file).chain([extra]).find(|it| it.is_file())
        })
    });
    found.ok_or_else(|| {
        let suffix = if driver_major < 13 { "-cu12" } else { "" };
        format!(
            "no CUPTI for this driver was found in {}: run `pip install nvidia-cuda-cupti{suffix}`",
            roots::list(&roots)
        )
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_newest_cupti_that_the_driver_runs_is_taken() {
        let home = tempfile::tempdir().unwrap();
        let paths = [
            "nvidia/cu13/lib/libcupti.so.13",
            "extras/CUPTI/lib64/libcupti.so.12",
        ];
        let [new, old] = paths.map(|path| home.path().join(path));
        for path in [&new, &old] {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        let find = |driver| find_cupti(Some(home.path()), driver);
        assert_eq!((find(13), find(12)), (Ok(new), Ok(old.clone())));
        fs::remove_file(old).unwrap();
        assert!(
            find(12)
                .unwrap_err()
                .contains("pip install nvidia-cuda-cupti-cu12")
        );
    }
}
