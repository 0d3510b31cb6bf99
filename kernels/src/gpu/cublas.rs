//! The little of cuBLAS that a matrix product needs, loaded by path.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    ptr,
};

use super::{Precision, numbers::Numbers};
use crate::{
    cuda::{Buffer, Gpu},
    dynamic::{Library, functions},
    installs::Cublas,
    measurement::Miss,
};

/// What NVIDIA recommends for Hopper and later, whose fastest kernels need it.
const WORKSPACE_BYTES: usize = 32 << 20;

// From cublas_api.h and library_types.h.
const STATUS_ALLOC_FAILED: c_int = 3;
const STATUS_ARCH_MISMATCH: c_int = 8;
const STATUS_NOT_SUPPORTED: c_int = 15;
const OP_N: c_int = 0;
const OP_T: c_int = 1;
const R_32F: c_int = 0;
const R_16F: c_int = 2;
const R_16BF: c_int = 14;
const COMPUTE_32F: c_int = 68;
const COMPUTE_32F_FAST_TF32: c_int = 77;
const GEMM_DEFAULT: c_int = -1;

type RawHandle = *mut c_void;

functions! {
    struct Api {
        fn cublasCreate_v2(*mut RawHandle) -> c_int;
        fn cublasDestroy_v2(RawHandle) -> c_int;
        fn cublasSetStream_v2(RawHandle, *mut c_void) -> c_int;
        fn cublasSetWorkspace_v2(RawHandle, u64, usize) -> c_int;
        fn cublasGetStatusString(c_int) -> *const c_char;
        fn cublasGemmEx(
            RawHandle, c_int, c_int, c_int, c_int, c_int,
            *const f32, u64, c_int, c_int, u64, c_int, c_int,
            *const f32, u64, c_int, c_int, c_int, c_int
        ) -> c_int;
    }
}

/// cuBLAS, queueing on one GPU's stream.
pub(super) struct Handle<'a> {
    api: Api,
    raw: RawHandle,
    workspace: Buffer,
    gpu: &'a Gpu,
}

impl<'a> Handle<'a> {
    pub fn new(gpu: &'a Gpu, install: &Cublas) -> Result<Self, Miss> {
        // cuBLAS asks for this by name, and would not find it outside the loader's path.
        Library::open(&install.lt_library).map_err(Miss::Skipped)?;
        let api = Api::load(&install.library).map_err(Miss::Skipped)?;
        // This also makes the GPU's context current, which is how cuBLAS picks its GPU.
        let workspace = gpu.allocate(WORKSPACE_BYTES)?;
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is to a live handle.
        api.check("start", unsafe { (api.cublasCreate_v2)(&raw mut raw) })?;
        let handle = Self {
            api,
            raw,
            workspace,
            gpu,
        };
        let (api, workspace) = (&handle.api, handle.workspace.address());
        // SAFETY: the stream and the workspace outlive the handle. Setting a stream forgets the
        // workspace, so it comes first.
        unsafe {
            api.check(
                "use a stream",
                (api.cublasSetStream_v2)(raw, gpu.raw_stream()),
            )?;
            api.check(
                "use a workspace",
                (api.cublasSetWorkspace_v2)(raw, workspace, WORKSPACE_BYTES),
            )?;
        }
        Ok(handle)
    }

    /// Queues `c[j][i] = a[i] · b[j]`, for square matrices of `size` rows.
    pub fn multiply(
        &self,
        precision: Precision,
        size: u16,
        matrices: [&Numbers; 3],
    ) -> Result<(), Miss> {
        let bytes = usize::from(size).pow(2) * precision.format().bytes();
        assert!(
            matrices.iter().all(|it| it.buffer.len() >= bytes),
            "a matrix is too small"
        );
        let [a, b, c] = matrices.map(|it| it.buffer.address());
        let (data, compute) = match precision {
            Precision::Fp32 => (R_32F, COMPUTE_32F),
            Precision::Tf32 => (R_32F, COMPUTE_32F_FAST_TF32),
            Precision::Fp16 => (R_16F, COMPUTE_32F),
            Precision::Bf16 => (R_16BF, COMPUTE_32F),
        };
        let (n, gemm) = (c_int::from(size), self.api.cublasGemmEx);
        // SAFETY: the sizes were just checked, and a buffer waits for the stream before it is freed.
        #[rustfmt::skip]
        let status = unsafe {
            gemm(self.raw, OP_T, OP_N, n, n, n, &1.0, a, data, n, b, data, n, &0.0, c, data, n, compute, GEMM_DEFAULT)
        };
        self.api.check("multiply", status)
    }
}

impl Drop for Handle<'_> {
    fn drop(&mut self) {
        let _ = self.gpu.wait();
        // SAFETY: the handle came from `cublasCreate_v2`, and its work is over.
        unsafe { (self.api.cublasDestroy_v2)(self.raw) };
    }
}

impl Api {
    fn check(&self, action: &str, status: c_int) -> Result<(), Miss> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it returns a static string for any status.
        let cause = unsafe { CStr::from_ptr((self.cublasGetStatusString)(status)) };
        let reason = format!("cuBLAS could not {action}: {}", cause.to_string_lossy());
        Err(match status {
            STATUS_ALLOC_FAILED | STATUS_ARCH_MISMATCH | STATUS_NOT_SUPPORTED => {
                Miss::Skipped(reason)
            }
            _ => Miss::Error(reason),
        })
    }
}
