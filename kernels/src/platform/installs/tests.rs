use std::{os::unix::fs::symlink, path::PathBuf};

use tempfile::TempDir;

use super::*;

/// A made-up file system.
struct Tree(TempDir);

impl Tree {
    fn new() -> Self {
        Self(
            tempfile::Builder::new()
                .prefix("odd [name]")
                .tempdir()
                .unwrap(),
        )
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(path)
    }

    fn file(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    fn nvshmem(&self, libraries: &str, include: &str, minor: u32) {
        self.file(&format!("{libraries}/libnvshmem_host.so.3"), "");
        self.file(&format!("{libraries}/libnvshmem_device.a"), "");
        self.file(&format!("{include}/nvshmem.h"), "");
        let version = [("MAJOR", 3), ("MINOR", minor), ("PATCH", 5)]
            .map(|(part, number)| format!("#define NVSHMEM_VENDOR_{part}_VERSION {number}\n"));
        self.file(
            &format!("{include}/non_abi/nvshmem_version.h"),
            &version.concat(),
        );
    }

    fn headers(&self, [runtime, crt, cccl]: [&str; 3], major: u32) {
        let version = format!("#define CUDART_VERSION  {major}010\n");
        self.file(&format!("{runtime}/cuda_runtime_api.h"), &version);
        self.file(&format!("{crt}/crt/host_defines.h"), "");
        self.file(&format!("{cccl}/cuda/std/type_traits"), "");
    }

    fn toolkit(&self, prefix: &str, major: u32) {
        let target = format!("{prefix}/targets/x86_64-linux");
        for name in ["nvrtc", "nvJitLink"] {
            let link = format!("{target}/lib/lib{name}.so.{major}");
            self.file(&format!("{link}.1.80"), "");
            symlink(self.path(&format!("{link}.1.80")), self.path(&link)).unwrap();
        }
        let include = format!("{target}/include");
        self.headers([&include, &include, &format!("{include}/cccl")], major);
    }

    fn wheels(&self, packages: &str, major: u32) {
        let at = |own: &str, rest: &str| {
            let shared = major == 13 && own != "nvshmem";
            format!(
                "{packages}/nvidia/{}/{rest}",
                if shared { "cu13" } else { own }
            )
        };
        self.nvshmem(&at("nvshmem", "lib"), &at("nvshmem", "include"), 4);
        self.file(&at("cuda_nvrtc", &format!("lib/libnvrtc.so.{major}")), "");
        self.file(
            &at("nvjitlink", &format!("lib/libnvJitLink.so.{major}")),
            "",
        );
        self.file(
            &at("cuda_runtime", &format!("lib/libcudart.so.{major}")),
            "",
        );
        let cccl = at(
            "cuda_cccl",
            if major == 13 {
                "include/cccl"
            } else {
                "include"
            },
        );
        self.headers(
            [
                &at("cuda_runtime", "include"),
                &at("cuda_nvcc", "include"),
                &cccl,
            ],
            major,
        );
        let suffix = if major == 13 { "" } else { "_cu12" };
        for record in [
            format!("nvidia_nvshmem_cu{major}-3.4.5"),
            format!("nvidia_cuda_nvrtc{suffix}-{major}.0.88"),
        ] {
            self.file(&format!("{packages}/{record}.dist-info/RECORD"), "");
        }
    }

    fn find(
        &self,
        site: &Site,
        variables: &[(&str, &str)],
        driver: u32,
    ) -> Result<NvshmemKit, String> {
        let paths = roots::from_environment(|name| {
            let (_, path) = variables.iter().find(|(key, _)| *key == name)?;
            Some(self.path(path).into())
        });
        NvshmemKit::among(site, &roots::distinct(paths), driver)
    }

    fn search(&self, variables: &[(&str, &str)]) -> Result<NvshmemKit, String> {
        self.find(&Site::default(), variables, 13)
    }
}

const PACKAGES: &str = "me/.local/lib/python3.12/site-packages";

#[test]
fn wheels_are_found_by_every_usual_route() {
    for major in CUDA_MAJORS {
        let tree = Tree::new();
        tree.wheels(PACKAGES, major);
        tree.file("me/.local/bin/python3", "");
        let libraries = format!("{PACKAGES}/nvidia/nvshmem/lib");
        for route in [
            ("VIRTUAL_ENV", "me/.local"),
            ("CONDA_PREFIX", "me/.local"),
            ("PATH", "me/.local/bin"),
            ("HOME", "me"),
            ("PYTHONPATH", PACKAGES),
            ("LD_LIBRARY_PATH", &libraries),
        ] {
            let kit = tree.search(&[route]).unwrap();
            assert_eq!(kit.nvshmem.cuda_major, Some(major), "{route:?}");
            assert_eq!(kit.versions()["nvshmem"], "3.4.5");
            assert_eq!(kit.versions()["nvrtc"], format!("{major}.0.88"));
            assert_eq!(
                kit.toolchain.headers.folders.len(),
                if major == 13 { 2 } else { 3 }
            );
        }
    }
}

#[test]
fn a_conda_environment_uses_its_own_toolchain() {
    let tree = Tree::new();
    tree.nvshmem("conda/lib", "conda/include", 5);
    tree.toolkit("conda", 12);
    tree.toolkit("cuda", 13);
    let kit = tree
        .search(&[("CUDA_HOME", "cuda"), ("CONDA_PREFIX", "conda")])
        .unwrap();
    assert_eq!(kit.versions()["nvjitlink"], "12.1.80");
}

#[test]
fn of_two_system_packages_the_one_with_a_toolchain_is_taken() {
    let tree = Tree::new();
    for major in CUDA_MAJORS {
        let libraries = format!("usr/lib/x86_64-linux-gnu/nvshmem/{major}");
        tree.nvshmem(&libraries, &format!("usr/include/nvshmem_{major}"), 4);
    }
    tree.toolkit("cuda", 12);
    tree.file("cuda/bin/nvcc", "");
    let kit = tree
        .search(&[("NVSHMEM_HOME", "usr"), ("PATH", "cuda/bin")])
        .unwrap();
    assert_eq!(kit.nvshmem.include, tree.path("usr/include/nvshmem_12"));
}

#[test]
fn wheels_without_cccl_borrow_headers_of_their_own_major_version_only() {
    let tree = Tree::new();
    tree.wheels("torch", 13);
    fs::remove_dir_all(tree.path("torch/nvidia/cu13/include/cccl")).unwrap();
    tree.toolkit("cuda12", 12);
    let miss = tree
        .search(&[("PYTHONPATH", "torch"), ("CUDA_HOME", "cuda12")])
        .unwrap_err();
    assert!(
        miss.contains("CCCL headers of CUDA 13") && miss.contains("cuda12"),
        "{miss}"
    );

    tree.toolkit("cuda13", 13);
    let kit = tree
        .search(&[("PYTHONPATH", "torch"), ("CUDA_HOME", "cuda13")])
        .unwrap();
    assert!(kit.toolchain.headers.folders[0].starts_with(tree.path("cuda13")));
}

#[test]
fn a_build_that_the_driver_cannot_run_is_passed_over() {
    let tree = Tree::new();
    tree.wheels("new", 13);
    tree.wheels("old", 12);
    let both = [("VIRTUAL_ENV", "new"), ("PYTHONPATH", "old")];
    assert_eq!(
        tree.find(&Site::default(), &both, 12)
            .unwrap()
            .toolchain
            .cuda_major,
        12
    );
    let miss = tree.find(&Site::default(), &both[..1], 12).unwrap_err();
    assert!(
        miss.contains("built for CUDA 13") && miss.contains("nvidia-nvshmem-cu12"),
        "{miss}"
    );
}

#[test]
fn an_override_replaces_the_search_even_when_it_is_wrong() {
    let tree = Tree::new();
    tree.wheels("wheels", 13);
    tree.nvshmem("own/lib", "own/include", 8);
    let find = |nvshmem: &str, cuda: Option<&str>| {
        let site = Site {
            nvshmem_home: Some(tree.path(nvshmem)),
            cuda_home: cuda.map(|it| tree.path(it)),
            ..Site::default()
        };
        tree.find(&site, &[("PYTHONPATH", "wheels")], 13)
    };
    assert_eq!(find("own", None).unwrap().versions()["nvshmem"], "3.8.5");
    assert!(find("typo", None).unwrap_err().contains("typo"));
    assert!(find("own", Some("typo")).unwrap_err().contains("NVRTC"));
}

#[test]
fn a_miss_says_where_it_looked_and_what_to_install() {
    let tree = Tree::new();
    tree.toolkit("cuda", 13);
    let miss = tree.search(&[("CUDA_HOME", "cuda")]).unwrap_err();
    assert!(miss.contains(tree.path("cuda").to_str().unwrap()), "{miss}");
    assert!(miss.contains("pip install nvidia-nvshmem-cu13"), "{miss}");
}

#[test]
fn an_old_or_partial_install_is_named_as_that() {
    let tree = Tree::new();
    let miss = || tree.search(&[("NVSHMEM_HOME", "own")]).unwrap_err();
    tree.nvshmem("own/lib", "own/include", 3);
    assert!(
        miss().contains("is 3.3.5, and 3.4.5 or later"),
        "{}",
        miss()
    );
    fs::remove_file(tree.path("own/include/nvshmem.h")).unwrap();
    assert!(miss().contains("no headers"), "{}", miss());
    fs::remove_file(tree.path("own/lib/libnvshmem_device.a")).unwrap();
    assert!(miss().contains("no libnvshmem_device.a"), "{}", miss());
}
