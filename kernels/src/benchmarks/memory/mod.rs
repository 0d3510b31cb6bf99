//! How fast memory is allocated and copied: on the host, on a GPU, and between them.
//!
//! ```
//! use fleetmark_kernels::memory::{Bench, Host, Operation};
//!
//! let mut bench = Bench::on_host();
//! let copies = bench.measure(Operation::H2h(Host::Heap), 1 << 20)?;
//! println!("{:.1} GB/s", copies.gigabytes_per_second(copies.time()));
//! # Ok::<(), fleetmark_kernels::measurement::Miss>(())
//! ```
//!
//! [`Bench::on_gpu`] measures the rest; `examples/memory.rs` shows it.

mod bench;
mod cells;
mod device;
mod entries;
mod host;

mod headroom;
mod on_gpu;
mod on_host;
mod pattern;
mod store;
#[cfg(test)]
mod tests;
mod timings;
mod transfer;

pub(crate) use self::entries::BENCHMARKS;
pub use self::{bench::Bench, timings::Timings};

/// A kind of host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Host {
    /// From the plain allocator.
    Heap,
    /// Page-aligned, with huge pages where the kernel offers them.
    Pageable,
    /// Page-locked by the CUDA driver.
    Pinned,
    /// From a stream-ordered pool of pinned memory, which keeps what is freed.
    PinnedPool,
}

impl Host {
    const ALL: [Self; 4] = [Self::Heap, Self::Pageable, Self::Pinned, Self::PinnedPool];

    /// The value of the `host` parameter.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Heap => "heap",
            Self::Pageable => "pageable",
            Self::Pinned => "pinned",
            Self::PinnedPool => "pinned-pool",
        }
    }

    fn is_pinned(self) -> bool {
        matches!(self, Self::Pinned | Self::PinnedPool)
    }
}

/// What [`Bench::measure`] times. `H` is the host, and `D` the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Allocating, without touching the pages.
    Alloc(Host),
    /// Freeing memory whose pages have been touched.
    Free(Host),
    H2h(Host),
    H2d(Host, Method),
    D2h(Host, Method),
    /// Allocating host memory, and copying into its untouched pages.
    D2hAlloc(Host),
    /// Inside one GPU. Each byte counts once, though it is both read and written.
    D2d,
}

/// How a copy between the host and a GPU is made. All but `Engine` need pinned memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// By the driver, with a copy engine.
    Engine,
    /// As `Engine`, while copies run the other way. Their bytes are not counted.
    TwoWay,
    /// By a kernel's loads and stores.
    Kernel,
}
