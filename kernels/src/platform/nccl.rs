//! Which NCCL a node has. Only the library itself knows its version.

#![allow(unsafe_code)]

use std::{ffi::c_int, fmt, path::PathBuf};

use super::{dynamic::functions, installs::find_nccl};
use crate::contract::Site;

/// The oldest release whose calls and log have been compared with ours.
const OLDEST: Version = Version(21_800);

functions! {
    struct Functions {
        fn ncclGetVersion(*mut c_int) -> c_int;
    }
}

/// As NCCL numbers it: 2.28.9 is 22809.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub i32);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(code) = self;
        write!(f, "{}.{}.{}", code / 10_000, code / 100 % 100, code % 100)
    }
}

pub(crate) struct Install {
    pub path: PathBuf,
    pub version: Version,
}

impl Install {
    /// Finds and loads the library, which needs no GPU, or says what to do.
    pub fn find(site: &Site, driver_major: u32) -> Result<Self, String> {
        let path = find_nccl(site, driver_major)?;
        let wheel = format!("nvidia-nccl-cu{}", driver_major.min(13));
        let unfit = |why| format!("{why}. Run `pip install --upgrade {wheel}`, or set NCCL_HOME");
        let functions = Functions::load(&path).map_err(unfit)?;
        let mut version = Version(0);
        // SAFETY: it writes one number.
        unsafe { (functions.ncclGetVersion)(&mut version.0) };
        if version < OLDEST {
            let path = path.display();
            return Err(unfit(format!(
                "{path} is NCCL {version}, and {OLDEST} is the oldest that works"
            )));
        }
        Ok(Self { path, version })
    }
}
