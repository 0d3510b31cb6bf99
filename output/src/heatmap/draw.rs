//! Drawing a heatmap in as much detail as fits: numbers, tiles, or half a character for a square.

use std::io::{self, Write};

use anstyle::Style;
use fleetmark_results::{baseline::Typicals, words};

use super::{
    DIGITS, Heatmap, Square,
    axis::{MARGIN, widest},
    shade::{Shade, abbreviation},
};

/// More rows than these are easier to take in as a picture.
const MAX_NUMBER_ROWS: usize = 24;
const MAX_TILE_ROWS: usize = 40;

/// A stretch of a line.
type Span = (Style, String);

impl Heatmap<'_> {
    pub fn write(&self, out: &mut dyn Write, typicals: &Typicals) -> io::Result<()> {
        let squares = self.squares(typicals);
        let numbers: Vec<_> = squares.iter().map(|&s| self.number(s)).collect();
        let side = self.axis.len();
        let room = (self.screen.width).saturating_sub(MARGIN + widest(&self.axis.labels));
        let width = |titles: &[String]| (widest(&numbers) + 1).max(widest(titles) + 2);
        let titles = [self.axis.labels.clone(), self.axis.short_labels()]
            .into_iter()
            .find(|titles| side * width(titles) <= room)
            .filter(|_| side <= MAX_NUMBER_ROWS && self.axis.block_size == 1);
        match &titles {
            Some(titles) => self.write_numbers(out, &squares, &numbers, titles, width(titles))?,
            None if side <= MAX_TILE_ROWS && 2 * side <= room => {
                let width = if 4 * side <= room { 4 } else { 2 };
                self.write_tiles(out, &squares, width)?;
            }
            None if self.screen.colour => self.write_halves(out, &squares)?,
            None => self.write_tiles(out, &squares, 1)?,
        }
        self.write_legend(out, &squares, typicals, titles.is_some())
    }

    /// A square's text, which ends with its mark or a space.
    fn number(&self, square: Square) -> String {
        let mark = match square.value {
            Some(_) if square.gap.is_some() => '!',
            Some(_) if square.shade().is_slow() && !self.screen.colour => '*',
            _ => ' ',
        };
        match (square.value, square.gap) {
            (Some((value, _)), _) => format!("{}{mark}", words::figure(value, DIGITS)),
            (None, Some(gap)) => format!("{} ", abbreviation(gap)),
            (None, None) => "- ".into(),
        }
    }

    fn write_numbers(
        &self,
        out: &mut dyn Write,
        squares: &[Square],
        numbers: &[String],
        titles: &[String],
        width: usize,
    ) -> io::Result<()> {
        let title = |title: &String| (Style::new(), format!("{title:>0$} ", width - 1));
        self.write_line(out, "", titles.iter().map(title))?;
        let span = |index: usize| {
            let style = squares[index].shade().style();
            (style, format!("{:>width$}", numbers[index]))
        };
        let side = self.axis.len();
        for (row, label) in self.axis.labels.iter().enumerate() {
            self.write_line(out, label, (row * side..(row + 1) * side).map(span))?;
        }
        Ok(())
    }

    fn write_tiles(&self, out: &mut dyn Write, squares: &[Square], width: usize) -> io::Result<()> {
        self.write_ruler(out, width)?;
        let tile = |square: &Square| {
            let symbol = square.shade().symbol(self.screen.colour);
            (square.shade().style(), format!("{symbol:^width$}"))
        };
        let mut rows = squares.chunks(self.axis.len()).zip(&self.axis.labels);
        rows.try_for_each(|(row, label)| self.write_line(out, label, row.iter().map(tile)))
    }

    fn write_halves(&self, out: &mut dyn Write, squares: &[Square]) -> io::Result<()> {
        self.write_ruler(out, 1)?;
        let side = self.axis.len();
        let labels = self.axis.labels.iter().step_by(2);
        for (rows, label) in squares.chunks(2 * side).zip(labels) {
            let shade = |index| rows.get(index).map_or(Shade::Empty, |s: &Square| s.shade());
            let spans = (0..side).map(|column| halves(shade(column), shade(side + column)));
            self.write_line(out, label, spans)?;
        }
        Ok(())
    }

    /// Names as many columns as there is room for, each name starting over its column.
    fn write_ruler(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        let labels = self.axis.short_labels();
        let step = (widest(&labels) + 1).div_ceil(width).next_power_of_two();
        let marks = labels.iter().enumerate().step_by(step);
        let marks = marks.filter(|(column, label)| {
            *column == 0 || label.chars().count() <= (labels.len() - column) * width
        });
        let span = |text: &str| (Style::new(), format!("{text:<0$}", step * width));
        self.write_line(out, "", marks.clone().map(|(_, label)| span(label)))?;
        if step > 1 {
            self.write_line(out, "", marks.map(|_| span("|")))?;
        }
        Ok(())
    }

    fn write_line(
        &self,
        out: &mut dyn Write,
        label: &str,
        spans: impl Iterator<Item = Span>,
    ) -> io::Result<()> {
        let mut line = format!("  {label:<0$} ", widest(&self.axis.labels));
        let spans: Vec<_> = spans.collect();
        for alike in spans.chunk_by(|a, b| a.0 == b.0) {
            let text: String = alike.iter().map(|span| span.1.as_str()).collect();
            line += &self.screen.paint(alike[0].0, &text);
        }
        writeln!(out, "{}", line.trim_end())
    }

    fn write_legend(
        &self,
        out: &mut dyn Write,
        squares: &[Square],
        typicals: &Typicals,
        numbers: bool,
    ) -> io::Result<()> {
        let colour = self.screen.colour;
        if colour || !numbers {
            writeln!(out)?;
            self.write_keys(out, Shade::scale())?;
        }
        let is_drawn = |shade: &Shade| squares.iter().any(|square| square.shade() == *shade);
        if !numbers {
            let gaps = [Shade::Fault, Shade::Skipped].into_iter();
            self.write_keys(out, gaps.filter(is_drawn))?;
        }
        let mut sentences = vec![self.describe_axes()];
        sentences.extend(self.describe_noise(typicals));
        sentences.extend(self.describe_typicals(typicals));
        if numbers && !colour && squares.iter().any(|square| square.shade().is_slow()) {
            sentences.push("* is at least 1.15x worse than typical.".into());
        }
        if numbers && squares.iter().any(|s| s.value.is_some() && s.gap.is_some()) {
            sentences.push("! marks a pair where another cell failed.".into());
        }
        if self.hides_faults() {
            sentences.push("Parameters that work on no pair are not drawn.".into());
        }
        self.screen.paragraph(out, 2, &sentences.join(" "))
    }

    fn write_keys(
        &self,
        out: &mut dyn Write,
        shades: impl Iterator<Item = Shade>,
    ) -> io::Result<()> {
        let key = |shade: Shade| {
            let swatch = match shade.symbol(self.screen.colour) {
                symbol if self.screen.colour => format!("{symbol} "),
                symbol => symbol.into(),
            };
            let swatch = self.screen.paint(shade.style(), &swatch);
            format!("{swatch} {}", shade.label())
        };
        match shades.map(key).collect::<Vec<_>>().join("  ") {
            keys if keys.is_empty() => Ok(()),
            keys => writeln!(out, "  {keys}"),
        }
    }
}

/// Two squares in one character. A fault takes all of it, since its X must not rest on colour.
fn halves(top: Shade, bottom: Shade) -> Span {
    if top == bottom || top.max(bottom) == Shade::Fault {
        let shade = top.max(bottom);
        return (shade.style(), shade.symbol(true).into());
    }
    match top.colour() {
        None => (Style::new().fg_color(bottom.colour()), "▄".into()),
        top => {
            let style = Style::new().fg_color(top).bg_color(bottom.colour());
            (style, "▀".into())
        }
    }
}
