//! Compiles CUDA source at run time with the node's own toolchain. It needs no GPU.

mod cache;
mod nvjitlink;
mod nvrtc;
pub(crate) mod user;

use std::{
    ffi::CString,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use sha2::{Digest, Sha256};

pub(crate) use self::{nvrtc::architectures, user::compile_user_kernel};
use crate::{contract::Site, platform::installs::Toolchain};

const OPTIONS: [&str; 3] = ["-rdc=true", "-std=c++17", "-default-device"];

/// A whole image for one GPU architecture, as the linker wrote it.
pub(crate) struct Cubin(Vec<u8>);

impl Cubin {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// CUDA source that calls into a device library.
pub(crate) struct Program<'a> {
    pub source: &'a str,
    /// Such as `sm_90`.
    pub architecture: &'a str,
    pub include: &'a Path,
    pub device_library: &'a Path,
    pub library_version: String,
    pub toolchain: &'a Toolchain,
}

impl Program<'_> {
    /// Takes the image from the site's cache, or compiles it and leaves it there. It waits up to
    /// `patience` for another process that is compiling the same thing.
    pub fn cached(&self, site: &Site, patience: Duration) -> Result<Cubin, String> {
        let usual = || Some(dirs::cache_dir()?.join("fleetmark"));
        match site.cache_dir.clone().or_else(usual) {
            Some(folder) => cache::get_or_make(&self.entry_in(&folder), patience, || self.build()),
            None => self.build(),
        }
        .map(Cubin)
    }

    /// A GPU also runs the code of its family's first member, which an older library may have.
    fn build(&self) -> Result<Vec<u8>, String> {
        self.build_for(self.architecture).or_else(|why| {
            let mut base = self.architecture.to_owned();
            match base.pop() {
                Some('1'..='9') => self.build_for(&(base + "0")).map_err(|_| why),
                _ => Err(why),
            }
        })
    }

    fn build_for(&self, architecture: &str) -> Result<Vec<u8>, String> {
        let architecture = format!("-arch={architecture}");
        let include = format!("-I{}", self.include.display());
        let options = [&OPTIONS[..], &[&architecture, &include]].concat();
        let (object, _) = nvrtc::compile(self.toolchain, self.source, &options, None)?;
        nvjitlink::link(self.toolchain, &architecture, &object, self.device_library)
    }

    /// Paths stay out of the key, so that like nodes with a shared home share an entry. Sizes are
    /// in it, to tell apart builds with the same version number.
    fn entry_in(&self, folder: &Path) -> PathBuf {
        let Toolchain {
            nvrtc,
            nvjitlink,
            headers,
            ..
        } = self.toolchain;
        let files = [self.device_library, &nvrtc.path, &nvjitlink.path];
        let sizes = files.map(|file| fs::metadata(file).map(|it| it.len()).ok());
        let versions = (
            &self.library_version,
            &nvrtc.version,
            &nvjitlink.version,
            headers.version,
        );
        let key = Sha256::digest(format!("{:?}", (self.source, OPTIONS, versions, sizes)));
        folder.join(format!(
            "{}-{}.kernels",
            self.architecture,
            hex::encode(&key[..16])
        ))
    }
}

fn c_string(text: impl Into<Vec<u8>>) -> Result<CString, String> {
    CString::new(text).map_err(|error| format!("cannot pass text to the compiler: {error}"))
}

/// A log as the compiler or the linker wrote it.
fn log_text(log: &[u8]) -> String {
    String::from_utf8_lossy(log)
        .trim_end_matches(['\0', '\n'])
        .to_owned()
}
