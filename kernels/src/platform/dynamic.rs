//! Shared libraries that are loaded by path.

#![allow(unsafe_code)]

use std::{
    error::Error,
    path::{Path, PathBuf},
};

/// A library that stays loaded until the process ends, so its functions never dangle.
pub(crate) struct Library {
    path: PathBuf,
    handle: &'static libloading::Library,
}

impl Library {
    pub fn open(path: &Path) -> Result<Self, String> {
        // SAFETY: the node's own libraries are trusted, initialisers and all.
        let handle = unsafe { libloading::Library::new(path) }.map_err(|e| explain(path, &e))?;
        Ok(Self {
            path: path.to_owned(),
            handle: Box::leak(Box::new(handle)),
        })
    }

    pub fn has(&self, name: &str) -> bool {
        // SAFETY: the address is not used.
        unsafe { self.symbol::<*const ()>(name) }.is_ok()
    }

    /// # Safety
    /// `F` must be the function's type, or a pointer to the variable's.
    pub unsafe fn symbol<F: Copy>(&self, name: &str) -> Result<F, String> {
        // SAFETY: the caller vouches for the type.
        let symbol = unsafe { self.handle.get::<F>(name) };
        symbol
            .map(|symbol| *symbol)
            .map_err(|e| explain(&self.path, &e))
    }
}

fn explain(path: &Path, error: &libloading::Error) -> String {
    format!(
        "cannot load {}: {}",
        path.display(),
        error.source().unwrap_or(error)
    )
}

/// Declares a table of C functions, with a `load` that looks them all up in a [`Library`].
macro_rules! functions {
    (struct $table:ident { $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        #[allow(non_snake_case)]
        struct $table {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            fn load(path: &std::path::Path) -> Result<Self, String> {
                let library = $crate::platform::dynamic::Library::open(path)?;
                // SAFETY: the table is written from the library's header.
                unsafe { Ok(Self { $($name: library.symbol(stringify!($name))?,)* }) }
            }
        }
    };
}
pub(crate) use functions;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_is_named_with_the_loaders_reason() {
        let miss = Library::open(Path::new("/absent/libx.so")).err().unwrap();
        assert!(
            miss.contains("/absent/libx.so") && miss.contains("No such file"),
            "{miss}"
        );
    }
}
