//! Borderless tables.

use std::io::{self, Write};

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, presets};
use serde::Serialize;

use super::screen::{BOLD, Screen};

/// A table that is built a column at a time, from text that is already clean.
#[derive(Clone, Default, Serialize)]
pub struct Table(Vec<Column>);

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Column {
    title: String,
    cells: Vec<String>,
    is_number: bool,
}

impl Table {
    /// Adds a column of words, unless they are all empty.
    pub fn words(&mut self, title: &str, cells: impl IntoIterator<Item = String>) {
        self.push(title, cells.into_iter().collect(), false);
    }

    /// Adds a column of numbers, unless they are all empty.
    pub fn numbers(&mut self, title: &str, cells: impl IntoIterator<Item = String>) {
        self.push(title, cells.into_iter().collect(), true);
    }

    fn push(&mut self, title: &str, cells: Vec<String>, is_number: bool) {
        if cells.iter().any(|cell| !cell.is_empty()) {
            self.0.push(Column {
                title: title.to_owned(),
                cells,
                is_number,
            });
        }
    }

    /// The width that it needs to show each row on one line.
    pub fn width(&self, indent: usize) -> usize {
        let widths = self.arrange().column_max_content_widths();
        let padded: usize = widths.iter().map(|&width| usize::from(width) + 2).sum();
        (indent + padded).saturating_sub(2)
    }

    /// Writes it. In a terminal that is too narrow, cells wrap between their words.
    pub fn write(&self, out: &mut dyn Write, screen: Screen, indent: usize) -> io::Result<()> {
        let mut table = self.arrange();
        if screen.terminal && self.width(indent) > screen.width {
            let width = (screen.width + 2).saturating_sub(indent);
            table.set_width(width.try_into().unwrap_or(u16::MAX));
            table.set_content_arrangement(ContentArrangement::Dynamic);
        }
        for (index, line) in table.lines().enumerate() {
            let line = match index {
                0 => screen.paint(BOLD, line.trim_end()),
                _ => line.trim_end().to_owned(),
            };
            writeln!(out, "{:indent$}{line}", "")?;
        }
        Ok(())
    }

    fn arrange(&self) -> comfy_table::Table {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(self.0.iter().map(|column| &column.title));
        for row in 0..self.0.first().map_or(0, |column| column.cells.len()) {
            table.add_row(self.0.iter().map(|column| &column.cells[row]));
        }
        for (arranged, column) in table.column_iter_mut().zip(&self.0) {
            arranged.set_padding((0, 2));
            if column.is_number {
                arranged.set_cell_alignment(CellAlignment::Right);
            }
            if column.is_number || !column.cells.iter().any(|cell| cell.contains(' ')) {
                arranged.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        table
    }
}
