//! The heatmap's scale: fixed ratios to the median, so that a colour means the same in every run,
//! a 1% spread is one colour, and an outlier changes no colour but its own.

use crate::v1::{Better, Status};
use anstyle::{Ansi256Color, Color, Style};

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
    pub fn of(better: Better, value: f32, typical: f32) -> Self {
        let worse = match better {
            Better::Higher => typical / value,
            Better::Lower | Better::Unspecified => value / typical,
        };
        let step = STEPS.iter().rposition(|step| worse >= step.from);
        Self::Value(step.unwrap_or(TYPICAL))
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

    pub fn colour(self) -> Option<Color> {
        let index = match self {
            Self::Empty => return None,
            Self::Skipped => 237,
            Self::Value(step) => STEPS[step].colour,
            Self::Fault => 160,
        };
        Some(Ansi256Color(index).into())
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
