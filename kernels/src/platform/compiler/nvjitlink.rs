//! nvJitLink: machine code and a device library in, a loadable image out.

#![allow(unsafe_code)]

use std::{
    ffi::{c_char, c_int, c_void},
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr,
};

use super::{c_string, log_text, nvrtc::output};
use crate::platform::{dynamic::functions, installs::Toolchain};

type Handle = *mut c_void;

const INPUT_CUBIN: c_int = 1;
const INPUT_LIBRARY: c_int = 6;

functions! {
    struct Api {
        fn nvJitLinkCreate(*mut Handle, u32, *const *const c_char) -> c_int;
        fn nvJitLinkAddData(Handle, c_int, *const u8, usize, *const c_char) -> c_int;
        fn nvJitLinkAddFile(Handle, c_int, *const c_char) -> c_int;
        fn nvJitLinkComplete(Handle) -> c_int;
        fn nvJitLinkGetErrorLogSize(Handle, *mut usize) -> c_int;
        fn nvJitLinkGetErrorLog(Handle, *mut u8) -> c_int;
        fn nvJitLinkGetLinkedCubinSize(Handle, *mut usize) -> c_int;
        fn nvJitLinkGetLinkedCubin(Handle, *mut u8) -> c_int;
        fn nvJitLinkDestroy(*mut Handle) -> c_int;
    }
}

pub(super) fn link(
    toolchain: &Toolchain,
    architecture: &str,
    object: &[u8],
    library: &Path,
) -> Result<Vec<u8>, String> {
    let api = Api::load(&toolchain.nvjitlink.path)?;
    let option = c_string(architecture)?;
    let library_path = c_string(library.as_os_str().as_bytes())?;
    let failed = |log: &[u8]| {
        format!(
            "{} could not link the kernels with {} ({architecture}): {}. The library must hold code \
             for this GPU, and nvJitLink must be as new as the CUDA that built it",
            toolchain.nvjitlink.path.display(),
            library.display(),
            log_text(log)
        )
    };

    let (mut linker, name) = (ptr::null_mut(), c"kernels".as_ptr());
    // SAFETY: the inputs outlive the calls, and the linker is used only between its creation and
    // its destruction, with getters that belong together.
    unsafe {
        if (api.nvJitLinkCreate)(&raw mut linker, 1, [option.as_ptr()].as_ptr()) != 0 {
            return Err(failed(b"it does not know the architecture"));
        }
        let linked =
            (api.nvJitLinkAddData)(linker, INPUT_CUBIN, object.as_ptr(), object.len(), name) == 0
                && (api.nvJitLinkAddFile)(linker, INPUT_LIBRARY, library_path.as_ptr()) == 0
                && (api.nvJitLinkComplete)(linker) == 0;
        let image = linked
            .then(|| {
                output(
                    linker,
                    api.nvJitLinkGetLinkedCubinSize,
                    api.nvJitLinkGetLinkedCubin,
                )
            })
            .flatten();
        let log = output(
            linker,
            api.nvJitLinkGetErrorLogSize,
            api.nvJitLinkGetErrorLog,
        );
        (api.nvJitLinkDestroy)(&raw mut linker);
        image.ok_or_else(|| failed(&log.unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{contract::Site, platform::installs::find_toolchain};

    /// `.ci/nvshmem-wheels` runs this for each supported release.
    #[test]
    #[ignore = "needs CUDA's wheels"]
    fn every_ptx_file_assembles() {
        const INPUT_PTX: c_int = 2;
        let toolchain = find_toolchain(&Site::default(), u32::MAX).unwrap();
        let api = Api::load(&toolchain.nvjitlink.path).unwrap();
        let files = glob::glob("**/*.ptx").unwrap();
        let files: Vec<_> = files.map(Result::unwrap).collect();
        assert!(files.iter().any(|file| file.ends_with("gate.ptx")));
        for file in files {
            let (mut linker, options) = (ptr::null_mut(), [c"-arch=sm_90".as_ptr()]);
            let path = c_string(file.as_os_str().as_bytes()).unwrap();
            // SAFETY: as in `link`.
            unsafe {
                assert_eq!(
                    (api.nvJitLinkCreate)(&raw mut linker, 1, options.as_ptr()),
                    0
                );
                let assembled = (api.nvJitLinkAddFile)(linker, INPUT_PTX, path.as_ptr()) == 0
                    && (api.nvJitLinkComplete)(linker) == 0;
                let log = output(
                    linker,
                    api.nvJitLinkGetErrorLogSize,
                    api.nvJitLinkGetErrorLog,
                );
                assert!(
                    assembled,
                    "{file:?}: {}",
                    log_text(&log.unwrap_or_default())
                );
                (api.nvJitLinkDestroy)(&raw mut linker);
            }
        }
    }
}
