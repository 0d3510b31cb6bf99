//! What the cells of every NVSHMEM benchmark have in common.

use super::{atomic, pairing::Pairing, pingpong, transfer};
use crate::{
    job::{Cell, Stop},
    measurement::{Miss, Outcome},
};

/// One cell. The "from" end measures it while the other serves it.
pub(super) trait Request {
    fn room(&self) -> Room;

    /// Why this pair cannot do it. Both ends must come to the same answer.
    fn obstacle(&self, _pairing: &Pairing) -> Option<&'static str> {
        None
    }

    /// A value comes out only once the operations are known to have had their effect.
    fn measure(&self, pairing: &mut Pairing) -> Result<Outcome, Stop>;

    fn serve(&self, pairing: &mut Pairing) -> Result<(), Stop>;
}

pub(super) fn read(cell: &Cell) -> Result<Box<dyn Request>, Miss> {
    Ok(match cell.benchmark.as_str() {
        name if name == transfer::PUT.name => Box::new(transfer::Transfers::puts(cell)?),
        name if name == transfer::GET.name => Box::new(transfer::Transfers::gets(cell)?),
        name if name == pingpong::PINGPONG.name => Box::new(pingpong::Rally::read(cell)?),
        _ => Box::new(atomic::Atomics::read(cell)?),
    })
}

/// GPU memory, which a pairing allocates once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Room {
    pub heap_words: usize,
    pub scratch_words: usize,
}

impl Room {
    /// Enough to ask for the route.
    const LEAST: Self = Self {
        heap_words: 1,
        scratch_words: 2,
    };

    /// Enough for any one of the cells.
    pub fn for_cells(cells: &[Cell]) -> Self {
        let needs = cells
            .iter()
            .filter_map(|cell| Some(read(cell).ok()?.room()));
        needs.fold(Self::LEAST, |most, need| Self {
            heap_words: most.heap_words.max(need.heap_words),
            scratch_words: most.scratch_words.max(need.scratch_words),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heap_bytes(cells: &[(&str, &str, &str)]) -> usize {
        let cell = |&(benchmark, name, value): &(&str, &str, &str)| Cell {
            id: 0,
            benchmark: format!("nvshmem.{benchmark}"),
            params: [(name.into(), value.into())].into(),
            from_rank: 0,
        };
        Room::for_cells(&Vec::from_iter(cells.iter().map(cell))).heap_words * 8
    }

    #[test]
    fn the_heap_is_as_large_as_the_hungriest_cell_that_can_run() {
        let atomic = ("atomic", "op", "add");
        let (put, get) = (("put", "size", "1048576"), ("get", "size", "16777216"));
        assert_eq!(heap_bytes(&[atomic]), 256 << 10);
        assert_eq!(heap_bytes(&[("pingpong", "warmup", "1")]), 256 << 10);
        assert_eq!(heap_bytes(&[atomic, get, put]), (16 << 20) + 4096);
        let refused = ("put", "size", "99999999999");
        assert_eq!(heap_bytes(&[atomic, refused]), 256 << 10);
        assert!(heap_bytes(&[refused]) > 0);
    }
}
