//! The heatmap's scale: fixed ratios to the typical value, so that a colour means the same in every run,
//! and an outlier changes no colour but its own. The baseline has taken noise out of a ratio.

use anstyle::{Ansi256Color, Color, Style};
use fleetmark_proto::v1::Status;

const WHITE: u8 = 231;
const BLACK: u8 = 16;

struct Step {
    /// How many times worse than is typical a value has to be.
    from: f32,
    colour: u8,
    symbol: char,
    label: &'static str,
}

const fn step(from: f32, colour: u8, symbol: char, label: &'static str) -> Step {
    Step {
        from,
        colour,
        symbol,
        label,
    }
}

/// From blue to yellow, each lighter than the last, so the order does not rest on hue.
const STEPS: [Step; 7] = [
    step(0.0, 18, '-', "better"),
    step(1.0 / 1.15, 24, '.', "typical"),
    step(1.05, 31, '1', "1.05x"),
    step(1.15, 138, '2', "1.15x"),
    step(1.4, 179, '3', "1.4x"),
    step(2.0, 220, '4', "2x"),
    step(4.0, 228, '5', "4x worse"),
];
const TYPICAL: usize = 1;
/// The first step that stands out.
const SLOW: usize = 3;

/// How a square looks. The greater is the worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shade {
    /// No cell: the diagonal, or a pair that the run leaves out or has not reached.
    Empty,
    Skipped,
    /// An index into `STEPS`.
    Value(usize),
    Fault,
}

impl Shade {
    /// For a value that is so many times worse than typical.
    pub fn of(factor: f32) -> Self {
        let step = STEPS.iter().rposition(|step| factor >= step.from);
        Self::Value(step.unwrap_or(TYPICAL))
    }

    /// The factor at which each shade of the scale starts.
    pub fn thresholds() -> Vec<f32> {
        STEPS.iter().map(|step| step.from).collect()
    }

    /// The values' shades, from the best to the worst.
    pub fn scale() -> impl Iterator<Item = Self> {
        (0..STEPS.len()).map(Self::Value)
    }

    pub fn is_slow(self) -> bool {
        matches!(self, Self::Value(SLOW..))
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Empty => "no cell",
            Self::Skipped => "skipped or cancelled",
            Self::Value(step) => STEPS[step].label,
            Self::Fault => "failed, timed out or lost",
        }
    }

    /// Its character. A value needs one only where there is no colour.
    pub fn symbol(self, colour: bool) -> char {
        match self {
            Self::Value(step) if !colour => STEPS[step].symbol,
            Self::Empty | Self::Value(_) => ' ',
            Self::Skipped => '/',
            Self::Fault => 'X',
        }
    }

    /// In xterm's palette.
    fn index(self) -> Option<u8> {
        match self {
            Self::Empty => None,
            Self::Skipped => Some(237),
            Self::Value(step) => Some(STEPS[step].colour),
            Self::Fault => Some(160),
        }
    }

    pub fn colour(self) -> Option<Color> {
        self.index().map(|index| Ansi256Color(index).into())
    }

    /// After its first 16 colours, the palette has a cube and then greys.
    pub fn rgb(self) -> Option<[u8; 3]> {
        let level = |step: u8| [0, 95, 135, 175, 215, 255][usize::from(step % 6)];
        Some(match self.index()? - 16 {
            cube @ ..216 => [cube / 36, cube / 6, cube].map(level),
            grey => [8 + 10 * (grey - 216); 3],
        })
    }

    /// Its colour as a background, under text that can be read.
    pub fn style(self) -> Style {
        let ink = match self {
            Self::Empty => return Style::new(),
            Self::Skipped => 248,
            _ if self.is_slow() => BLACK,
            _ => WHITE,
        };
        let ink = Some(Ansi256Color(ink).into());
        Style::new().fg_color(ink).bg_color(self.colour())
    }
}

/// What stands in place of a number.
pub fn abbreviation(status: Status) -> &'static str {
    match status {
        Status::Skipped => "skip",
        Status::Cancelled => "canc",
        Status::Timeout => "TIME",
        Status::Lost => "LOST",
        Status::Failed | Status::Ok | Status::Unspecified => "FAIL",
    }
}
