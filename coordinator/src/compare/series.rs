//! Explains the shifts of one series: by the fleet, then by endpoints, then cell by cell.

use std::collections::BTreeMap;

use super::{
    noise,
    outcome::Change,
    pairing::{Cell, Ends, Pairing, Reach},
};

/// With more noise than this, seeing no change does not show that there is none.
const BLIND: f32 = 0.2;

/// What holds for every series of a comparison.
#[derive(Clone, Copy)]
pub struct Rules {
    tolerance: f32,
    /// In standard deviations. They grow with the number of things that are tested.
    fleet: f32,
    endpoint: f32,
    cell: f32,
}

impl Rules {
    pub fn new(pairing: &Pairing, tolerance_percent: f32) -> Self {
        let series = pairing.series.len();
        let cells = pairing.series.values().map(|series| series.cells.len());
        Self {
            tolerance: (tolerance_percent / 100.0).ln_1p(),
            fleet: noise::deviations(series),
            endpoint: noise::deviations(series * 2 * pairing.endpoints.len()),
            cell: noise::deviations(cells.sum()),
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
}

/// A shift, and how far noise alone could have taken it.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub shift: f32,
    pub margin: f32,
    tolerance: f32,
}

impl Estimate {
    fn limit(self) -> f32 {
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

pub struct Explained {
    /// Over the cells that no endpoint explains.
    pub fleet: Estimate,
    /// For each endpoint, what it sends and what it receives.
    pub endpoints: Vec<(u32, Estimate)>,
    /// Those that stand out, taken before the others.
    pub culprits: Vec<(u32, Estimate)>,
    /// The cells that still stand out.
    pub outliers: Vec<(Ends, Estimate)>,
    pub centre: f32,
}

/// An endpoint as the sender (0) or the receiver (1).
type Role = (u32, usize);

/// `shift` is None for a cell that is left out.
pub fn explain(
    cells: &[Cell],
    reach: Reach,
    shift: &dyn Fn(&Cell) -> Option<f32>,
    noise: Noise,
    rules: Rules,
) -> Option<Explained> {
    let estimate = |shift, deviations: f32, error: f32| Estimate {
        shift,
        margin: deviations * error.max(noise.drift),
        tolerance: rules.tolerance,
    };
    let error_of_median = |count: usize| noise.cell * (1.57 / count as f32).sqrt().min(1.0);
    let centre = noise::centre(
        &mut Vec::from_iter(cells.iter().filter_map(shift)),
        noise.cell,
    );
    let roles = roles(cells, reach, shift);
    let mut explained = vec![false; cells.len()];
    let median = |members: &[u32], explained: &[bool]| {
        let open = members
            .iter()
            .map(|&cell| cell as usize)
            .filter(|&cell| !explained[cell]);
        let mut shifts: Vec<_> = open.filter_map(|cell| shift(&cells[cell])).collect();
        Some((noise::median_near(&mut shifts, centre)?, shifts.len()))
    };
    let medians = roles
        .iter()
        .filter_map(|(role, members)| Some((role.0, members, median(members, &explained)?.0)));
    let mut medians: Vec<_> = medians.collect();
    // A whole endpoint may move between runs, as when its worker lands on another core.
    let wander = noise::scale(&Vec::from_iter(medians.iter().map(|role| role.2))).min(noise.cell);
    medians.sort_by(|a, b| (b.2 - centre).abs().total_cmp(&(a.2 - centre).abs()));

    let (mut endpoints, mut culprits) = (Vec::new(), Vec::new());
    for (endpoint, members, _) in medians {
        let Some((shift, count)) = median(members, &explained) else {
            continue;
        };
        let estimate = estimate(shift, rules.endpoint, error_of_median(count).max(wander));
        if count > 1 && estimate.stands_out(centre) {
            members
                .iter()
                .for_each(|&cell| explained[cell as usize] = true);
            culprits.push((endpoint, estimate));
        } else {
            endpoints.push((endpoint, estimate));
        }
    }
    // The cells of one endpoint move together, so it is endpoints that count.
    let senders = roles.keys().filter(|role| role.1 == 0).count();
    drop(roles);
    let rest = || {
        let open = cells
            .iter()
            .zip(&explained)
            .filter(|(_, explained)| !**explained);
        open.filter_map(|(cell, _)| Some((cell.ends, shift(cell)?)))
    };
    let outliers = rest().map(|(ends, shift)| (ends, estimate(shift, rules.cell, noise.cell)));
    let fleet = noise::median_near(&mut Vec::from_iter(rest().map(|cell| cell.1)), centre);
    (senders > 0).then(|| Explained {
        fleet: estimate(
            fleet.unwrap_or(centre),
            rules.fleet,
            error_of_median(senders),
        ),
        outliers: outliers
            .filter(|(_, estimate)| estimate.stands_out(centre))
            .collect(),
        endpoints,
        culprits,
        centre,
    })
}

fn roles(
    cells: &[Cell],
    reach: Reach,
    shift: &dyn Fn(&Cell) -> Option<f32>,
) -> BTreeMap<Role, Vec<u32>> {
    let directions = if reach == Reach::Local { 1 } else { 2 };
    let mut roles: BTreeMap<Role, Vec<u32>> = BTreeMap::new();
    for (cell, index) in cells
        .iter()
        .zip(0..)
        .filter(|(cell, _)| shift(cell).is_some())
    {
        for direction in 0..directions {
            roles
                .entry((cell.ends[direction], direction))
                .or_default()
                .push(index);
        }
    }
    roles
}
