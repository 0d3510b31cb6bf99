//! The terminal's heatmap as an SVG image.

use std::io::Write;

use anyhow::Result;

use super::{Results, Subject, xml};
use crate::view::{
    heatmap::picture::{Picture, Swatch},
    say, summary, words,
};

/// Lengths are in pixels. A character's width is that of 12 px monospace, rounded up.
const CHARACTER: usize = 8;
const LINE: usize = 18;
const MARGIN: usize = 16;
const LEGEND_WIDTH: usize = 240;
const GRID_WIDTH: usize = 768;
const LARGEST_SQUARE: usize = 56;
const SQUARE_WITH_NUMBER: usize = 40;

/// Where the squares are.
#[derive(Clone, Copy)]
struct Grid {
    left: usize,
    top: usize,
    square: usize,
}

pub fn write(out: &mut dyn Write, subject: &Subject, results: &mut dyn Results) -> Result<()> {
    let spec = subject.telling_pair_spec(results)?;
    let rows = subject.planned(results);
    let rows = rows.filter(|row| !matches!(row, Ok(row) if row.spec as usize != spec));
    let picture = Picture::new(&subject.layout, &subject.layout.specs[spec], rows)?;
    picture.merging.iter().for_each(|merging| say(merging));
    let captions = captions(subject, spec, &picture);

    let widest = |texts: &[String]| {
        CHARACTER
            * texts
                .iter()
                .map(|text| text.chars().count())
                .max()
                .unwrap_or(0)
    };
    let side = picture.labels.len();
    let left = MARGIN + widest(&picture.labels);
    let grid = Grid {
        left,
        top: left + LINE * (captions.len() + 1),
        square: (GRID_WIDTH / side.max(1)).min(LARGEST_SQUARE),
    };
    let extent = side * grid.square;
    let width = (left + extent + MARGIN + LEGEND_WIDTH).max(2 * MARGIN + widest(&captions));
    let height = grid.top + extent.max(LINE * picture.legend.len()) + MARGIN;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="DejaVu Sans Mono, monospace" font-size="12">
<title>{}</title>
<rect width="100%" height="100%" fill="white"/>"#,
        xml(&captions[0])
    )?;
    for (line, caption) in captions.iter().enumerate() {
        let weight = if line == 0 { "bold" } else { "normal" };
        let (y, caption) = (MARGIN + 12 + LINE * line, xml(caption));
        writeln!(
            out,
            r#"<text x="{MARGIN}" y="{y}" font-weight="{weight}">{caption}</text>"#
        )?;
    }
    write_labels(out, grid, &picture.labels)?;
    write_squares(out, grid, &picture)?;
    write_legend(out, left + extent + MARGIN, grid.top, &picture.legend)?;
    Ok(writeln!(out, "</svg>")?)
}

fn captions(subject: &Subject, spec: usize, picture: &Picture) -> Vec<String> {
    let spec = &subject.specs[spec];
    let mut captions = vec![
        subject.mark() + &spec.name(),
        subject.heading(),
        format!("From row to column: {}.", summary::meaning(&spec.benchmark)),
    ];
    for (typical, reach) in picture
        .typicals
        .iter()
        .zip(["between nodes", "inside a node"])
    {
        let caption = |value| {
            format!(
                "Typical {reach}: {} {}.",
                words::figure(value, 3),
                spec.benchmark.unit
            )
        };
        captions.extend(typical.map(caption));
    }
    captions.extend(picture.merging.clone());
    captions
}

fn write_labels(out: &mut dyn Write, grid: Grid, labels: &[String]) -> Result<()> {
    for (index, label) in labels
        .iter()
        .enumerate()
        .step_by(14_usize.div_ceil(grid.square))
    {
        let (label, along) = (xml(label), index * grid.square + grid.square / 2 + 4);
        let (x, y) = (grid.left - 4, grid.top + along);
        writeln!(
            out,
            r#"<text x="{x}" y="{y}" text-anchor="end">{label}</text>"#
        )?;
        let (x, y) = (grid.left + along, grid.top - 4);
        writeln!(
            out,
            r#"<text transform="translate({x} {y}) rotate(-90)">{label}</text>"#
        )?;
    }
    Ok(())
}

fn write_squares(out: &mut dyn Write, grid: Grid, picture: &Picture) -> Result<()> {
    let (labels, size) = (&picture.labels, grid.square);
    let squares = picture.squares.iter().enumerate();
    for (index, &(swatch, value)) in squares.filter(|(_, square)| square.0.rgb.is_some()) {
        let (row, column) = (index / labels.len(), index % labels.len());
        let (x, y) = (grid.left + column * size, grid.top + row * size);
        let figure = value
            .filter(|_| !swatch.is_gap)
            .map(|value| words::figure(value, 3));
        let hint = format!(
            "{} to {}: {}",
            labels[row],
            labels[column],
            figure.as_deref().unwrap_or(swatch.label)
        );
        write_swatch(out, [x, y, size], swatch, &hint)?;
        if let Some(figure) = figure.filter(|_| size >= SQUARE_WITH_NUMBER) {
            let ink = if swatch.is_light { "black" } else { "white" };
            let (x, y) = (x + size / 2, y + size / 2 + 4);
            writeln!(
                out,
                r#"<text x="{x}" y="{y}" text-anchor="middle" fill="{ink}">{figure}</text>"#
            )?;
        }
    }
    Ok(())
}

fn write_legend(out: &mut dyn Write, left: usize, top: usize, legend: &[Swatch]) -> Result<()> {
    for (line, &swatch) in legend.iter().enumerate() {
        let y = top + LINE * line;
        write_swatch(out, [left, y, 14], swatch, swatch.label)?;
        writeln!(
            out,
            r#"<text x="{}" y="{}">{}</text>"#,
            left + 20,
            y + 11,
            swatch.label
        )?;
    }
    Ok(())
}

/// A gap is struck through, so that it differs from a value by more than its colour.
fn write_swatch(
    out: &mut dyn Write,
    [x, y, size]: [usize; 3],
    swatch: Swatch,
    hint: &str,
) -> Result<()> {
    let paint = match swatch.rgb {
        Some(rgb) => format!(r##"fill="#{}""##, hex::encode(rgb)),
        None => r#"fill="none" stroke="silver""#.to_owned(),
    };
    let hint = xml(hint);
    writeln!(
        out,
        r#"<rect x="{x}" y="{y}" width="{size}" height="{size}" {paint}><title>{hint}</title></rect>"#
    )?;
    if swatch.is_gap {
        writeln!(out, r#"<path d="M{x} {y}l{size} {size}" stroke="white"/>"#)?;
    }
    Ok(())
}
