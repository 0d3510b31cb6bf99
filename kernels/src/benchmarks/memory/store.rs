//! Host memory for measurements. Pinning is slow, so what has been pinned is kept for the next.

use std::{path::Path, rc::Rc};

use super::{
    Host, headroom,
    host::{HostBuffer, Pool, Source},
};
use crate::{contract::Miss, platform::cuda::Gpu};

pub(super) struct Store<'g> {
    gpu: Option<&'g Gpu>,
    pool: Option<Rc<Pool>>,
    pinned: Vec<HostBuffer>,
}

impl<'g> Store<'g> {
    pub fn new(gpu: Option<&'g Gpu>) -> Self {
        Self {
            gpu,
            pool: None,
            pinned: Vec::new(),
        }
    }

    /// A source that has room for `count` buffers of `bytes`.
    pub fn source(&mut self, host: Host, bytes: usize, count: usize) -> Result<Source, Miss> {
        let fits = || headroom::require(Path::new("/"), bytes.saturating_mul(count) as u64);
        if fits().is_err() {
            *self = Self::new(self.gpu);
            fits()?;
        }
        match (host, self.gpu) {
            (Host::Heap, _) => Ok(Source::Heap),
            (Host::Pageable, _) => Ok(Source::Pages),
            (Host::Pinned, Some(gpu)) => Ok(Source::Pinned(gpu.context.clone())),
            (Host::PinnedPool, Some(gpu)) => {
                let pool = self.pool.take();
                let pool = pool.map_or_else(|| Pool::new(gpu).map(Rc::new), Ok)?;
                Ok(Source::Pool(self.pool.insert(pool).clone()))
            }
            (_, None) => Err(Miss::Skipped(format!("{} memory needs a GPU", host.name()))),
        }
    }

    /// Gives `work` buffers of at least `bytes`.
    pub fn lend<const COUNT: usize, T>(
        &mut self,
        host: Host,
        bytes: usize,
        work: impl FnOnce([&mut HostBuffer; COUNT]) -> Result<T, Miss>,
    ) -> Result<T, Miss> {
        let source = self.source(host, bytes, COUNT)?;
        let buffers = match host {
            Host::Pinned => &mut self.pinned,
            _ => &mut Vec::new(),
        };
        buffers.retain(|buffer| buffer.len() >= bytes);
        while buffers.len() < COUNT {
            buffers.push(source.allocate(bytes)?);
        }
        work(
            buffers
                .first_chunk_mut()
                .expect("there are enough")
                .each_mut(),
        )
    }
}
