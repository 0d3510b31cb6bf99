//! The calls that a pairing makes. The `mpi` crate has no windows, and ignores error codes, which
//! leaves MPI to abort the whole job for one bad pair.
//!
//! Freeing is collective, so nothing here is freed on drop: after an error the partner may never
//! make the matching call. Leaking also keeps stray messages from a later communicator.
#![allow(unsafe_code)]

use std::{
    ffi::{c_int, c_void},
    marker::PhantomData,
    mem::MaybeUninit,
    ptr,
    sync::atomic::{AtomicU64, Ordering},
};

use mpi::{Rank, ffi, topology::SimpleCommunicator, traits::*};

use crate::contract::Stop;

/// At least `MPI_MAX_ERROR_STRING` of every MPI.
const ERROR_BYTES: usize = 1024;

/// Makes a call, and turns its code into a result.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        check(stringify!($function), ffi::$function($($argument),*))
    };
}

fn check(function: &str, code: c_int) -> Result<(), Stop> {
    if code == ffi::MPI_SUCCESS as c_int {
        return Ok(());
    }
    let (mut text, mut length) = (vec![0_u8; ERROR_BYTES], 0);
    // SAFETY: the buffer has room for the longest text.
    unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut length) };
    text.truncate(length as usize);
    let text = String::from_utf8_lossy(&text);
    Err(Stop::Error(format!("{function} failed: {text}")))
}

/// A communicator of two ranks, whose errors are returned.
pub struct Comm<'w> {
    raw: ffi::MPI_Comm,
    /// In this communicator: 0 or 1.
    partner: Rank,
    /// MPI is initialized, and this stays on its thread.
    _world: PhantomData<(&'w SimpleCommunicator, *const ())>,
}

impl<'w> Comm<'w> {
    /// Only the two ranks call this (MPI 3.1, 6.4.2), so other pairs come and go meanwhile.
    pub fn with(world: &'w SimpleCommunicator, partner: Rank) -> Result<Self, Stop> {
        let own = world.rank();
        let group = world.group().include(&[own.min(partner), own.max(partner)]);
        let (parent, mut raw) = (world.as_raw(), MaybeUninit::uninit());
        // SAFETY: the handles are live, and `raw` is read only after the call has filled it. The
        // new communicator inherits its parent's handler, which is fatal again afterwards.
        let raw = unsafe {
            call!(MPI_Comm_set_errhandler(parent, ffi::RSMPI_ERRORS_RETURN))?;
            let made = call!(MPI_Comm_create_group(
                parent,
                group.as_raw(),
                0,
                raw.as_mut_ptr()
            ));
            call!(MPI_Comm_set_errhandler(parent, ffi::RSMPI_ERRORS_ARE_FATAL))?;
            made?;
            raw.assume_init()
        };
        // SAFETY: the handle is live. Not every MPI passes the handler on.
        unsafe { call!(MPI_Comm_set_errhandler(raw, ffi::RSMPI_ERRORS_RETURN))? };
        Ok(Self {
            raw,
            partner: Rank::from(own < partner),
            _world: PhantomData,
        })
    }

    /// True at exactly one of the two ends.
    pub fn is_first(&self) -> bool {
        self.partner == 1
    }

    pub fn send(&self, bytes: &[u8]) -> Result<(), Stop> {
        let (start, count) = (bytes.as_ptr().cast(), bytes.count());
        // SAFETY: the call reads `count` bytes, and is done with them when it returns.
        unsafe {
            call!(MPI_Send(
                start,
                count,
                ffi::RSMPI_UINT8_T,
                self.partner,
                0,
                self.raw
            ))
        }
    }

    /// Returns the message's length. One that is too long for `bytes` is an error.
    pub fn receive(&self, bytes: &mut [u8]) -> Result<usize, Stop> {
        let (start, room) = (bytes.as_mut_ptr().cast(), bytes.count());
        let (mut status, mut count) = (MaybeUninit::uninit(), 0);
        // SAFETY: the first call writes at most `room` bytes, and fills `status` for the second.
        unsafe {
            let (byte, status) = (ffi::RSMPI_UINT8_T, status.as_mut_ptr());
            call!(MPI_Recv(
                start,
                room,
                byte,
                self.partner,
                0,
                self.raw,
                status
            ))?;
            call!(MPI_Get_count(status, byte, &mut count))?;
        }
        Ok(count as usize)
    }

    /// Both ends call it.
    pub fn free(mut self) -> Result<(), Stop> {
        // SAFETY: the handle is live, and goes with `self`.
        unsafe { call!(MPI_Comm_free(&mut self.raw)) }
    }

    /// Both ends call it.
    pub fn counters(&self) -> Result<Counters<'w>, Stop> {
        const BYTES: usize = size_of::<u64>();
        let (mut base, mut raw) = (ptr::null_mut::<c_void>(), MaybeUninit::uninit());
        // SAFETY: both outputs are valid, and `raw` is read only after the call has filled it.
        let raw = unsafe {
            let (info, base) = (ffi::RSMPI_INFO_NULL, (&raw mut base).cast());
            call!(MPI_Win_allocate(
                BYTES as _,
                BYTES as _,
                info,
                self.raw,
                base,
                raw.as_mut_ptr()
            ))?;
            call!(MPI_Win_set_errhandler(
                raw.assume_init(),
                ffi::RSMPI_ERRORS_RETURN
            ))?;
            raw.assume_init()
        };
        Ok(Counters {
            raw,
            base: base.cast(),
            partner: self.partner,
            _world: PhantomData,
        })
    }
}

/// A window with one `u64` at each end. MPI allocates it, so that it can be memory that the NIC or
/// the partner reaches directly.
pub struct Counters<'w> {
    raw: ffi::MPI_Win,
    base: *mut u64,
    partner: Rank,
    _world: PhantomData<&'w SimpleCommunicator>,
}

impl Counters<'_> {
    /// Runs `work` in a passive-target epoch on `rank`'s counter. A rank's lock on its own also
    /// makes the window's public and private copies agree (MPI 3.1, 11.7).
    fn locked<T>(&self, kind: u32, rank: Rank, work: impl FnOnce() -> T) -> Result<T, Stop> {
        // SAFETY: the handle is live.
        unsafe { call!(MPI_Win_lock(kind as c_int, rank, 0, self.raw))? };
        let result = work();
        // SAFETY: the same.
        unsafe { call!(MPI_Win_unlock(rank, self.raw))? };
        Ok(result)
    }

    pub fn set_own(&self, value: u64) -> Result<(), Stop> {
        // SAFETY: `base` has eight bytes while the window lives, and the lock keeps the partner out.
        let write = || unsafe { self.base.write_unaligned(value) };
        self.locked(ffi::MPI_LOCK_EXCLUSIVE, 1 - self.partner, write)
    }

    /// Call it after [`set_own`](Self::set_own), for a value that means something.
    pub fn own(&self) -> Result<u64, Stop> {
        // SAFETY: as in `set_own`.
        let read = || unsafe { self.base.read_unaligned() };
        self.locked(ffi::MPI_LOCK_EXCLUSIVE, 1 - self.partner, read)
    }

    pub fn with_partners<T>(&self, work: impl FnOnce() -> T) -> Result<T, Stop> {
        self.locked(ffi::MPI_LOCK_SHARED, self.partner, work)
    }

    /// Adds one to the partner's counter, and returns what it held, once that is complete at both
    /// ends. Outside [`with_partners`](Self::with_partners) it is an error.
    pub fn fetch_and_add(&self) -> Result<u64, Stop> {
        static ONE: u64 = 1;
        static FETCHED: AtomicU64 = AtomicU64::new(0);
        let (one, into) = (ptr::from_ref(&ONE).cast(), FETCHED.as_ptr().cast());
        // SAFETY: both buffers are static, so they outlive even an operation whose flush fails,
        // and only MPI's one thread comes here.
        unsafe {
            let (word, sum) = (ffi::RSMPI_UINT64_T, ffi::RSMPI_SUM);
            call!(MPI_Fetch_and_op(
                one,
                into,
                word,
                self.partner,
                0,
                sum,
                self.raw
            ))?;
            call!(MPI_Win_flush(self.partner, self.raw))?;
        }
        Ok(FETCHED.load(Ordering::Relaxed))
    }

    /// Both ends call it.
    pub fn free(mut self) -> Result<(), Stop> {
        // SAFETY: the handle is live, and goes with `self`.
        unsafe { call!(MPI_Win_free(&mut self.raw)) }
    }
}
