//! The GPUs that the CUDA driver shows this process. No context is made on any of them.
#![allow(unsafe_code)]

use std::{env, ffi::CStr};

use cudarc::driver::{
    DriverError,
    result::{self, device},
    sys::{self, CUresult},
};

use super::gpus::Device;

/// The first version with `cuDeviceGetUuid_v2`. cudarc panics on a missing symbol.
const OLDEST_VERSION: i32 = 11040;

/// Proof that the driver's library is present and recent enough to call.
pub(crate) struct Driver {
    version: i32,
}

/// What a GPU can do.
#[derive(Clone, Copy)]
pub(crate) struct Abilities {
    /// 90 for `sm_90`.
    pub architecture: u32,
    pub dma_buf: bool,
}

impl Driver {
    pub fn load() -> Result<Self, String> {
        // SAFETY: this loads NVIDIA's driver library, whose initialisers need nothing of us.
        if !unsafe { sys::is_culib_present() } {
            return Err("no NVIDIA driver (libcuda.so.1 was not found): \
                 if this node has a GPU, install its driver or pass it into the container"
                .into());
        }
        let mut version = 0;
        // SAFETY: the library is present, and the pointer is to a live integer.
        let status = unsafe { sys::cuDriverGetVersion(&mut version) };
        status.result().map_err(explain)?;
        let driver = Self { version };
        if version < OLDEST_VERSION {
            let version = driver.version();
            return Err(format!(
                "the NVIDIA driver is too old (CUDA {version}): upgrade it"
            ));
        }
        Ok(driver)
    }

    /// The newest CUDA that the driver supports, such as `12.4`.
    pub fn version(&self) -> String {
        format!("{}.{}", self.version / 1000, self.version % 1000 / 10)
    }

    pub fn is_at_least(&self, major: i32, minor: i32) -> bool {
        self.version >= major * 1000 + minor * 10
    }

    pub fn major_version(&self) -> u32 {
        self.version.unsigned_abs() / 1000
    }

    /// At least one device, or the reason that there is none.
    pub(super) fn devices(&self) -> Result<Vec<Device>, String> {
        let count = result::init().and_then(|()| device::get_count());
        let mut devices = Vec::new();
        let mut failure = DriverError(CUresult::CUDA_ERROR_NO_DEVICE);
        for ordinal in 0..count.map_err(explain)? {
            // One broken GPU shows as missing, and does not hide the rest.
            match self.device(ordinal) {
                Ok(device) => devices.push(device),
                Err(error) => failure = error,
            }
        }
        if devices.is_empty() {
            return Err(explain(failure));
        }
        Ok(devices)
    }

    /// Of each device that answers.
    pub fn abilities(&self) -> Vec<Abilities> {
        use sys::CUdevice_attribute::*;
        let ask = |ordinal| {
            let handle = device::get(ordinal).ok()?;
            // SAFETY: the handle is the driver's own.
            let attribute = |which| unsafe { device::get_attribute(handle, which) }.ok();
            let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            Some(Abilities {
                architecture: (major * 10 + minor).unsigned_abs(),
                dma_buf: attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) == Some(1),
            })
        };
        let count = result::init().and_then(|()| device::get_count());
        (0..count.unwrap_or(0)).filter_map(ask).collect()
    }

    fn device(&self, ordinal: i32) -> Result<Device, DriverError> {
        let handle = device::get(ordinal)?;

        let mut bus = [0_u8; 32];
        // SAFETY: the handle is the driver's own, and the buffer has the size that the call is told.
        let memory = unsafe {
            sys::cuDeviceGetPCIBusId(bus.as_mut_ptr().cast(), bus.len() as i32, handle).result()?;
            device::total_mem(handle)?
        };
        let bus = CStr::from_bytes_until_nul(&bus).unwrap_or_default();
        Ok(Device {
            uuid: uuid_of(ordinal)?,
            pci_address: bus.to_string_lossy().into_owned(),
            model: device::get_name(handle)?,
            memory_bytes: memory as u64,
        })
    }
}

pub(crate) fn uuid_of(ordinal: i32) -> Result<[u8; 16], DriverError> {
    let mut uuid = sys::CUuuid { bytes: [0; 16] };
    // The call's first version would give a MIG slice the UUID of its whole GPU.
    // SAFETY: the handle is the driver's own, and `uuid` outlives the call.
    unsafe { sys::cuDeviceGetUuid_v2(&raw mut uuid, device::get(ordinal)?) }.result()?;
    Ok(uuid.bytes.map(|byte| byte.to_ne_bytes()[0]))
}

pub(crate) fn explain(DriverError(code): DriverError) -> String {
    why_none(code, env::var("CUDA_VISIBLE_DEVICES").ok().as_deref())
}

fn why_none(code: CUresult, visible: Option<&str>) -> String {
    use CUresult::{CUDA_ERROR_INVALID_DEVICE, CUDA_ERROR_NO_DEVICE, CUDA_ERROR_STUB_LIBRARY};
    match (code, visible) {
        (CUDA_ERROR_NO_DEVICE | CUDA_ERROR_INVALID_DEVICE, Some(visible)) => format!(
            "no GPU is visible with CUDA_VISIBLE_DEVICES={visible:?}: \
             unset it, or name GPUs that `nvidia-smi -L` lists"
        ),
        (CUDA_ERROR_NO_DEVICE, None) => "the NVIDIA driver finds no GPU: see `nvidia-smi`".into(),
        (CUDA_ERROR_STUB_LIBRARY, _) => {
            "libcuda is the toolkit's stub: take its stubs folder out of LD_LIBRARY_PATH".into()
        }
        (CUresult::CUDA_ERROR_SYSTEM_NOT_READY, _) => {
            "CUDA is waiting for NVIDIA's Fabric Manager (error 802, SYSTEM_NOT_READY): see \
             `systemctl status nvidia-fabricmanager`"
                .into()
        }
        _ => format!("the NVIDIA driver failed with {code:?}: see `nvidia-smi` and `dmesg`"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_cuda_visible_devices_is_named_as_the_cause() {
        let hidden = why_none(CUresult::CUDA_ERROR_NO_DEVICE, Some(""));
        assert!(hidden.contains("CUDA_VISIBLE_DEVICES=\"\""), "{hidden}");
        let broken = why_none(CUresult::CUDA_ERROR_SYSTEM_NOT_READY, Some("0"));
        assert!(broken.contains("Fabric Manager"), "{broken}");
    }
}
