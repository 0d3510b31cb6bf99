//! Whole cells: all of them if they fit, and else the failed, the worst and a sample.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use fleetmark_proto::v1::Measurement;
use fleetmark_results::{Cell, Group, Trip};
use prost::Message;

/// What a cell's spec and endpoints take on the wire.
const KEY_BYTES: usize = 24;

/// A cell less its measurement: its spec, trip, group, sharing and turn.
type Key = (usize, Trip, Option<Arc<Group>>, bool, u32);

/// The page has only a group's name, but its members are held until that is written.
fn weight((key, bytes): &(Key, Vec<u8>)) -> usize {
    let members = key.2.as_ref().map_or(0, |group| group.planned().count());
    KEY_BYTES + 4 * members + bytes.len()
}

/// The cells of the highest priority that fit in so many bytes. Of equals, the earliest stay.
pub struct Pool {
    room: usize,
    used: usize,
    /// Each with its measurement encoded, which takes far less room.
    cells: BTreeMap<(u64, Reverse<u64>), (Key, Vec<u8>)>,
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

    pub fn offer(&mut self, priority: u64, cell: &Cell) {
        self.offered += 1;
        self.keep(priority, self.offered, cell);
    }

    fn keep(&mut self, priority: u64, serial: u64, cell: &Cell) {
        if Some(priority) <= self.floor {
            return;
        }
        let key = (
            cell.spec,
            cell.trip,
            cell.group.clone(),
            cell.shared,
            cell.retest,
        );
        let kept = (key, cell.measurement.encode_to_vec());
        self.used += weight(&kept);
        self.cells.insert((priority, Reverse(serial)), kept);
        self.shrink();
    }

    fn shrink(&mut self) {
        while self.used > self.room
            && let Some(((priority, _), kept)) = self.cells.pop_first()
        {
            self.used -= weight(&kept);
            self.floor = Some(priority);
        }
    }

    pub fn into_cells(self) -> impl Iterator<Item = Cell> {
        in_order_of_arrival([self])
    }
}

/// A cell that is in several pools comes once.
fn in_order_of_arrival(pools: impl IntoIterator<Item = Pool>) -> impl Iterator<Item = Cell> {
    let cells = pools.into_iter().flat_map(|pool| pool.cells);
    let cells: BTreeMap<_, _> = cells.map(|((_, serial), cell)| (serial.0, cell)).collect();
    let decode = |((spec, trip, group, shared, retest), bytes): (Key, Vec<u8>)| Cell {
        group,
        spec,
        trip,
        measurement: Measurement::decode(&*bytes).expect("a pool encoded it"),
        shared,
        retest,
    };
    cells.into_values().map(decode)
}

/// Why a cell is worth more than its chance in the sample.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    OnNamedLink,
    Unmeasured,
    Worst,
}

/// One spec's whole cells.
pub struct Details {
    sample: Pool,
    notable: BTreeMap<Priority, Pool>,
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

    pub fn add(&mut self, priority: Priority, severity: u16, cell: &Cell) {
        let chance = self.random.u32(..).into();
        self.sample.offer(chance, cell);
        let room = self.sample.room / 3;
        let pool = self
            .notable
            .entry(priority)
            .or_insert_with(|| Pool::new(room));
        pool.keep(
            u64::from(severity) << 32 | chance,
            self.sample.offered,
            cell,
        );
    }

    pub fn into_cells(mut self) -> impl Iterator<Item = Cell> {
        if self.sample.floor.is_some() {
            self.sample.room -= self.notable.values().map(|pool| pool.used).sum::<usize>();
            self.sample.shrink();
        }
        in_order_of_arrival(self.notable.into_values().chain([self.sample]))
    }
}
