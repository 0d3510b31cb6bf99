//! NVRTC: source in, machine code out.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    ptr,
};

use super::{c_string, log_text};
use crate::platform::{
    dynamic::{Library, functions},
    installs::Toolchain,
};

type Handle = *mut c_void;
type Texts = *const *const c_char;

functions! {
    struct Api {
        fn nvrtcCreateProgram(*mut Handle, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int;
        fn nvrtcAddNameExpression(Handle, *const c_char) -> c_int;
        fn nvrtcGetLoweredName(Handle, *const c_char, *mut *const c_char) -> c_int;
        fn nvrtcCompileProgram(Handle, c_int, Texts) -> c_int;
        fn nvrtcGetProgramLogSize(Handle, *mut usize) -> c_int;
        fn nvrtcGetProgramLog(Handle, *mut u8) -> c_int;
        fn nvrtcGetCUBINSize(Handle, *mut usize) -> c_int;
        fn nvrtcGetCUBIN(Handle, *mut u8) -> c_int;
        fn nvrtcGetNumSupportedArchs(*mut c_int) -> c_int;
        fn nvrtcGetSupportedArchs(*mut c_int) -> c_int;
        fn nvrtcDestroyProgram(*mut Handle) -> c_int;
    }
}

/// The GPUs that it compiles for: 90 stands for `sm_90`.
pub(crate) fn architectures(toolchain: &Toolchain) -> Result<Vec<u32>, String> {
    let api = Api::load(&toolchain.nvrtc.path)?;
    let mut count = 0;
    // SAFETY: the list is as long as NVRTC says that it must be.
    let known = unsafe {
        (api.nvrtcGetNumSupportedArchs)(&raw mut count);
        let mut known = vec![0; count.unsigned_abs() as usize];
        (api.nvrtcGetSupportedArchs)(known.as_mut_ptr());
        known
    };
    Ok(known.into_iter().map(c_int::unsigned_abs).collect())
}

/// Gives the machine code and, if `kernel` names one as C++ does, that kernel's symbol. The
/// toolchain's headers are searched last.
pub(super) fn compile(
    toolchain: &Toolchain,
    source: &str,
    options: &[&str],
    kernel: Option<&str>,
) -> Result<(Vec<u8>, Option<String>), String> {
    if let Some(builtins) = toolchain.nvrtc_builtins() {
        Library::open(&builtins)?;
    }
    let api = Api::load(&toolchain.nvrtc.path)?;
    let (source, kernel) = (c_string(source)?, kernel.map(c_string).transpose()?);
    let headers = toolchain.headers.folders.iter();
    let headers = headers.map(|folder| c_string(format!("-I{}", folder.display())));
    let options = options.iter().map(|&it| c_string(it)).chain(headers);
    let options = options.collect::<Result<Vec<_>, _>>()?;
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let failed = |log: &[u8]| {
        let nvrtc = toolchain.nvrtc.path.display();
        format!("{nvrtc} could not compile the kernels: {}", log_text(log))
    };

    let (mut program, name, none) = (ptr::null_mut(), c"kernels.cu".as_ptr(), ptr::null());
    // SAFETY: the strings outlive the calls, and the program is used only between its creation and
    // its destruction, with getters that belong together.
    unsafe {
        if (api.nvrtcCreateProgram)(&raw mut program, source.as_ptr(), name, 0, none, none) != 0 {
            return Err(failed(b"it did not start"));
        }
        if let Some(kernel) = &kernel {
            (api.nvrtcAddNameExpression)(program, kernel.as_ptr());
        }
        let status = (api.nvrtcCompileProgram)(program, options.len() as c_int, options.as_ptr());
        let log = output(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
        let object = output(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
        let symbol = kernel.filter(|_| status == 0).and_then(|kernel| {
            let mut symbol = ptr::null();
            let found = (api.nvrtcGetLoweredName)(program, kernel.as_ptr(), &raw mut symbol) == 0;
            found.then(|| CStr::from_ptr(symbol).to_string_lossy().into_owned())
        });
        (api.nvrtcDestroyProgram)(&raw mut program);
        object
            .filter(|_| status == 0)
            .map(|object| (object, symbol))
            .ok_or_else(|| failed(&log.unwrap_or_default()))
    }
}

/// Fetches an output in the way that NVRTC and nvJitLink share: first its size, then its bytes.
///
/// # Safety
/// `handle` must be live, and `bytes` must write no more than `size` reports, plus a final zero.
pub(super) unsafe fn output(
    handle: Handle,
    size: unsafe extern "C" fn(Handle, *mut usize) -> c_int,
    bytes: unsafe extern "C" fn(Handle, *mut u8) -> c_int,
) -> Option<Vec<u8>> {
    let mut length = 0;
    // SAFETY: the caller vouches for the handle, and the buffer is as long as was asked for.
    unsafe {
        if size(handle, &raw mut length) != 0 {
            return None;
        }
        let mut buffer = vec![0; length + 1];
        let status = bytes(handle, buffer.as_mut_ptr());
        buffer.truncate(length);
        (status == 0).then_some(buffer)
    }
}
