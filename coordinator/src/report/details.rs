//! Whole cells: all of them if they fit, and else the failed, the worst and a sample.

use std::{cmp::Reverse, collections::BTreeMap};

use fleetmark_proto::v1::CellResult;
use prost::Message;

use super::fleet::Reach;

/// The cells of the highest priority that fit in so many bytes. Of equals, the earliest stay.
pub struct Pool {
    room: usize,
    used: usize,
    cells: BTreeMap<(u64, Reverse<u64>), Vec<u8>>,
    /// The highest priority that has been turned out. Nothing at or below it is worth encoding.
    floor: Option<u64>,
    pub offered: u64,
}

impl Pool {
    pub fn new(room: usize) -> Self {
        Self {
            room,
            used: 0,
            cells: BTreeMap::new(),
            floor: None,
            offered: 0,
        }
    }

    pub fn offer(&mut self, priority: u64, cell: &CellResult) {
        self.offered += 1;
        self.keep(priority, self.offered, cell);
    }

    fn keep(&mut self, priority: u64, serial: u64, cell: &CellResult) {
        if Some(priority) <= self.floor {
            return;
        }
        let bytes = cell.encode_to_vec();
        self.used += bytes.len();
        self.cells.insert((priority, Reverse(serial)), bytes);
        self.shrink();
    }

    fn shrink(&mut self) {
        while self.used > self.room
            && let Some(((priority, _), bytes)) = self.cells.pop_first()
        {
            self.used -= bytes.len();
            self.floor = Some(priority);
        }
    }

    pub fn into_cells(self) -> impl Iterator<Item = CellResult> {
        in_order_of_arrival([self])
    }
}

/// A cell that is in several pools comes once.
fn in_order_of_arrival(pools: impl IntoIterator<Item = Pool>) -> impl Iterator<Item = CellResult> {
    let cells = pools.into_iter().flat_map(|pool| pool.cells);
    let cells: BTreeMap<_, _> = cells.map(|((_, serial), cell)| (serial.0, cell)).collect();
    let decode = |bytes: Vec<u8>| CellResult::decode(&*bytes).expect("a pool encoded it");
    cells.into_values().map(decode)
}

/// Why a cell is worth more than its chance in the sample.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Merit {
    OnNamedLink,
    Unmeasured,
    /// Apart for each reach, or no link inside a node would ever be among the worst.
    Worst(Reach),
}

/// One spec's whole cells.
pub struct Details {
    sample: Pool,
    notable: BTreeMap<Merit, Pool>,
    random: fastrand::Rng,
}

impl Details {
    pub fn new(room: usize) -> Self {
        Self {
            sample: Pool::new(room),
            notable: BTreeMap::new(),
            random: fastrand::Rng::with_seed(0),
        }
    }

    pub fn add(&mut self, merit: Merit, badness: u16, cell: &CellResult) {
        let chance = self.random.u32(..).into();
        self.sample.offer(chance, cell);
        let room = self.sample.room / 7;
        let pool = self.notable.entry(merit).or_insert_with(|| Pool::new(room));
        pool.keep(u64::from(badness) << 32 | chance, self.sample.offered, cell);
    }

    pub fn into_cells(mut self) -> impl Iterator<Item = CellResult> {
        if self.sample.floor.is_some() {
            self.sample.room -= self.notable.values().map(|pool| pool.used).sum::<usize>();
            self.sample.shrink();
        }
        in_order_of_arrival(self.notable.into_values().chain([self.sample]))
    }
}
