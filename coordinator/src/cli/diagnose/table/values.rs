//! A table's values: numbers with either decimal mark, and the words that stand in for them.

use anyhow::bail;
use fleetmark_plan::spelling::quoted;

const BLANK: &str = "- nan na n/a #n/a null none skipped cancelled lost";
pub const FAILED: &str = "fail failed error timeout inf infinity";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    Value(f32),
    Failed,
}

impl Reading {
    pub fn value(self) -> Option<f32> {
        match self {
            Self::Value(value) => Some(value),
            Self::Failed => None,
        }
    }
}

pub fn is_among(words: &str, text: &str) -> bool {
    words.split(' ').any(|word| word.eq_ignore_ascii_case(text))
}

pub fn is_value(text: &str) -> bool {
    Values::default().read(text, 0).is_ok()
}

/// How the file writes numbers. A comma is taken for a decimal one unless a point follows it.
#[derive(Default)]
pub struct Values {
    /// A number such as 1,234, with its line.
    doubtful: Option<(String, u64)>,
    /// Whether some number shows for sure that commas, or that points, are decimal.
    comma_is_decimal: bool,
    point_is_decimal: bool,
}

impl Values {
    /// None if it was not measured.
    pub fn read(&mut self, text: &str, line: u64) -> anyhow::Result<Option<Reading>> {
        let bare = text.replace(|c: char| c.is_whitespace() || c == '\'', "");
        let plain = match (bare.rfind(','), bare.rfind('.')) {
            (None, point) => {
                self.point_is_decimal |= point.is_some_and(|point| bare.len() - point != 4);
                bare
            }
            (Some(comma), Some(point)) if comma < point => {
                self.point_is_decimal = true;
                bare.replace(',', "")
            }
            (Some(comma), point) => {
                let may_be_thousands = point.is_none() && bare.len() - comma == 4 && comma <= 3;
                if may_be_thousands && !bare.starts_with('0') {
                    self.doubtful.get_or_insert((text.to_owned(), line));
                } else {
                    self.comma_is_decimal = true;
                }
                bare.replace('.', "").replace(',', ".")
            }
        };
        match plain.parse::<f32>() {
            Ok(value) if value > 0.0 && value.is_finite() => Ok(Some(Reading::Value(value))),
            // No link takes no time, and one that carries nothing is not just slow.
            number if number == Ok(0.0) || is_among(FAILED, text) => Ok(Some(Reading::Failed)),
            _ if text.is_empty() || is_among(BLANK, text) => Ok(None),
            _ => bail!("{} is not a positive number with no unit", quoted(text)),
        }
    }

    pub fn check(&self) -> anyhow::Result<()> {
        match &self.doubtful {
            Some((text, line)) if !self.comma_is_decimal || self.point_is_decimal => bail!(
                "line {line}: the comma in {} may mark decimals or thousands: write it with a point, or with no comma",
                quoted(text)
            ),
            _ => Ok(()),
        }
    }
}
