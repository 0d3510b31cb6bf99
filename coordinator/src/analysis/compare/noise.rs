//! How far chance alone takes a shift.

use fleetmark_results::stats;

use super::{outcome::Change, pairing::Pairing};

/// With more noise than this, seeing no change does not show that there is none.
const BLIND: f32 = 0.2;

/// What holds for every series of a comparison.
#[derive(Clone, Copy)]
pub struct Rules {
    pub tolerance: f32,
    /// In standard deviations. They grow with the number of things that are tested.
    pub fleet: f32,
    pub endpoint: f32,
    pub cell: f32,
    /// How many hops are tested.
    pub hops: usize,
}

impl Rules {
    pub fn new(pairing: &Pairing, tolerance_percent: f32) -> Self {
        let series = pairing.series.len();
        let cells = pairing.series.values().map(|series| series.cells.len());
        let hops = series * 2 * pairing.endpoints.len();
        Self {
            hops,
            tolerance: (tolerance_percent / 100.0).ln_1p(),
            fleet: stats::deviations(series),
            endpoint: stats::deviations(hops),
            cell: stats::deviations(cells.sum()),
        }
    }
}

/// Standard deviations of a shift.
#[derive(Clone, Copy, Default)]
pub struct Noise {
    /// Of one cell against the others.
    pub cell: f32,
    /// What no number of cells averages away. Two runs cannot show how far a whole run drifts, so
    /// the scatter inside a cell stands for it.
    pub drift: f32,
    /// Chance may move single cells by far more.
    pub has_strays: bool,
}

/// A shift, and how far noise alone could have taken it.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub shift: f32,
    pub margin: f32,
    pub tolerance: f32,
}

impl Estimate {
    pub fn limit(self) -> f32 {
        self.tolerance.hypot(self.margin)
    }

    pub fn change(self) -> Change {
        match self.shift {
            shift if shift > self.limit() => Change::Slower,
            shift if shift < -self.limit() => Change::Faster,
            shift if shift.abs() <= self.tolerance && self.margin <= BLIND.max(self.tolerance) => {
                Change::Same
            }
            _ => Change::CannotTell,
        }
    }

    /// It differs from the fleet by no more than its noise, which is small enough to tell.
    pub fn is_near(self, fleet: Self) -> bool {
        self.margin <= BLIND && (self.shift - fleet.shift).abs() <= self.margin
    }

    /// It has changed, and by more than the fleet has.
    pub fn stands_out(self, centre: f32) -> bool {
        let beyond = (self.shift - centre) * self.shift.signum();
        self.shift.abs().min(beyond) > self.limit()
    }
}

/// The highest rate that could well give `seen` of `tries`. With none seen, it is taken as none.
pub fn rate(seen: usize, tries: usize) -> f64 {
    (seen as f64 + 2.0 * (seen as f64).sqrt()) / tries.max(1) as f64
}

/// Chance has no direction: whether more went one way than tossing a coin would give.
pub fn outnumbers(these: usize, those: usize) -> bool {
    these.saturating_sub(those) as f32 > stats::deviations(10) * ((these + those) as f32).sqrt()
}
