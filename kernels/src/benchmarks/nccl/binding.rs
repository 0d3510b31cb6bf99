//! NCCL's calls, behind safe owners.
//!
//! Its results are taken as plain numbers, since each release may add one that an enum lacks.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    ptr,
};

use crate::platform::{
    cuda::{Buffer, Gpu},
    dynamic::functions,
    nccl::{Install, Version},
};

const UINT32: c_int = 3;
const FLOAT32: c_int = 7;
const SUM: c_int = 0;
const MIN: c_int = 3;
/// Of both types.
pub(super) const ELEMENT_BYTES: usize = 4;

type Handle = *mut c_void;

/// What the members of one communicator find each other by.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct UniqueId(pub [u8; 128]);

functions! {
    struct Functions {
        fn ncclGetErrorString(c_int) -> *const c_char;
        fn ncclGetLastError(Handle) -> *const c_char;
        fn ncclGetUniqueId(*mut UniqueId) -> c_int;
        fn ncclCommInitRank(*mut Handle, c_int, UniqueId, c_int) -> c_int;
        fn ncclCommGetAsyncError(Handle, *mut c_int) -> c_int;
        fn ncclCommDestroy(Handle) -> c_int;
        fn ncclAllReduce(u64, u64, usize, c_int, c_int, Handle, Handle) -> c_int;
        fn ncclReduceScatter(u64, u64, usize, c_int, c_int, Handle, Handle) -> c_int;
        fn ncclAllGather(u64, u64, usize, c_int, Handle, Handle) -> c_int;
        fn ncclBroadcast(u64, u64, usize, c_int, c_int, Handle, Handle) -> c_int;
        fn ncclSend(u64, usize, c_int, c_int, Handle, Handle) -> c_int;
        fn ncclRecv(u64, usize, c_int, c_int, Handle, Handle) -> c_int;
        fn ncclGroupStart() -> c_int;
        fn ncclGroupEnd() -> c_int;
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub(super) struct Error {
    pub code: c_int,
    /// The code in words, and NCCL's last warning.
    pub text: String,
}

impl Error {
    pub const INVALID_USAGE: c_int = 5;
    pub const REMOTE: c_int = 6;
}

pub(super) struct Nccl {
    functions: Functions,
    pub version: Version,
}

impl Nccl {
    /// It starts nothing yet.
    pub fn load(Install { path, version }: Install) -> Result<Self, String> {
        let functions = Functions::load(&path)?;
        Ok(Self { functions, version })
    }

    /// Also starts the thread that listens for the members.
    pub fn unique_id(&self) -> Result<UniqueId, Error> {
        let mut id = UniqueId([0; _]);
        // SAFETY: it writes one id.
        self.check(unsafe { (self.functions.ncclGetUniqueId)(&mut id) })?;
        Ok(id)
    }

    /// Blocks until all members have joined. `gpu` must be the one that this thread opened last.
    pub fn join<'a>(
        &'a self,
        gpu: &'a Gpu,
        id: UniqueId,
        rank: usize,
        ranks: usize,
    ) -> Result<Communicator<'a>, Error> {
        let (mut handle, init) = (ptr::null_mut(), self.functions.ncclCommInitRank);
        // SAFETY: it writes one handle, and checks the numbers.
        self.check(unsafe { init(&mut handle, ranks as c_int, id, rank as c_int) })?;
        Ok(Communicator {
            nccl: self,
            gpu,
            handle,
            ranks,
        })
    }

    fn check(&self, code: c_int) -> Result<(), Error> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: both give a string in static memory, and the second ignores its argument.
        let [name, warning] = unsafe {
            [
                (self.functions.ncclGetErrorString)(code),
                (self.functions.ncclGetLastError)(ptr::null_mut()),
            ]
            .map(|text| CStr::from_ptr(text).to_string_lossy())
        };
        // The rest advises turning on a log that is on already.
        let name = name.split(" (run with").next().unwrap_or_default();
        let text = match warning.trim() {
            "" => name.to_owned(),
            warning => format!("{name} ({warning})"),
        };
        Err(Error { code, text })
    }
}

/// All but the last two are on floats. Rank 0 is the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Collective {
    AllReduce,
    AllGather,
    ReduceScatter,
    Broadcast,
    AllToAll,
    SumOfWords,
    LeastOfWords,
}

impl Collective {
    /// How many times NCCL's `count` a member sends, and receives.
    pub fn parts(self, ranks: usize) -> (usize, usize) {
        match self {
            Self::AllGather => (1, ranks),
            Self::ReduceScatter => (ranks, 1),
            Self::AllToAll => (ranks, ranks),
            _ => (1, 1),
        }
    }
}

/// Dropping it frees nothing, since that can wait for ever on a member that has gone.
pub(super) struct Communicator<'a> {
    nccl: &'a Nccl,
    gpu: &'a Gpu,
    handle: Handle,
    ranks: usize,
}

impl Communicator<'_> {
    /// Queues a call on the GPU's stream. It blocks while it connects to other members.
    pub fn queue(
        &self,
        collective: Collective,
        count: usize,
        [from, to]: &[Buffer; 2],
    ) -> Result<(), Error> {
        let (sent, received) = collective.parts(self.ranks);
        let bytes = count * ELEMENT_BYTES;
        assert!(sent * bytes <= from.len() && received * bytes <= to.len());
        let (from, to) = (from.address(), to.address());
        let (nccl, it, stream) = (&self.nccl.functions, self.handle, self.gpu.raw_stream());
        // SAFETY: the buffers are long enough, and freeing one waits for the stream.
        self.nccl.check(unsafe {
            let reduce = |type_, op| (nccl.ncclAllReduce)(from, to, count, type_, op, it, stream);
            match collective {
                Collective::AllReduce => reduce(FLOAT32, SUM),
                Collective::SumOfWords => reduce(UINT32, SUM),
                Collective::LeastOfWords => reduce(UINT32, MIN),
                Collective::AllGather => (nccl.ncclAllGather)(from, to, count, FLOAT32, it, stream),
                Collective::ReduceScatter => {
                    (nccl.ncclReduceScatter)(from, to, count, FLOAT32, SUM, it, stream)
                }
                Collective::Broadcast => {
                    (nccl.ncclBroadcast)(from, to, count, FLOAT32, 0, it, stream)
                }
                // Releases before 2.28 have no call for it.
                Collective::AllToAll => {
                    (nccl.ncclGroupStart)();
                    for peer in 0..self.ranks {
                        let (offset, peer) = ((peer * bytes) as u64, peer as c_int);
                        (nccl.ncclSend)(from + offset, count, FLOAT32, peer, it, stream);
                        (nccl.ncclRecv)(to + offset, count, FLOAT32, peer, it, stream);
                    }
                    // It gives the error of any call in the group.
                    (nccl.ncclGroupEnd)()
                }
            }
        })
    }

    /// What has gone wrong with calls that are already queued.
    pub fn check(&self) -> Result<(), Error> {
        let (mut code, ask) = (0, self.nccl.functions.ncclCommGetAsyncError);
        // SAFETY: the handle is live, and it writes one number.
        self.nccl.check(unsafe { ask(self.handle, &mut code) })?;
        self.nccl.check(code)
    }

    /// It may block until the other members do the same.
    pub fn destroy(self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { (self.nccl.functions.ncclCommDestroy)(self.handle) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::Site;

    #[test]
    #[ignore = "needs NCCL, but no GPU"]
    fn the_real_library_has_every_function_and_numbers_its_errors_as_we_do() {
        let nccl = Nccl::load(Install::find(&Site::default(), 13).unwrap()).unwrap();
        assert!(nccl.version.to_string().starts_with("2."));
        for (code, name) in [
            (Error::INVALID_USAGE, "invalid usage"),
            (Error::REMOTE, "remote process"),
        ] {
            let text = nccl.check(code).unwrap_err().text;
            assert!(
                text.starts_with(name) && !text.contains("NCCL_DEBUG"),
                "{text}"
            );
        }
    }
}
