//! The terminal's heatmap as an SVG image.

use std::io::Write;

use anyhow::Result;
use fleetmark_output::{
    RunData, Screen,
    heatmap::{Heatmap, Shade, Square},
    summary,
};
use fleetmark_results::words;

use super::{choice, xml};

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

pub fn write(out: &mut dyn Write, data: &RunData) -> Result<()> {
    let spec = choice::pair_spec(data)?;
    let roomy = Screen {
        width: usize::MAX,
        terminal: false,
        colour: true,
    };
    let mut heatmap = Heatmap::new(roomy, data, vec![spec]);
    let typicals = data.typicals(|cell| {
        if cell.spec == spec {
            heatmap.add(0, cell);
        }
    })?;
    let (labels, spec) = (heatmap.labels(), &data.specs[spec]);
    let mut captions = vec![
        data.mark() + &spec.name(),
        data.heading(),
        format!("Values: {}.", summary::meaning(&spec.benchmark)),
        heatmap.describe_axes(),
    ];
    captions.extend(heatmap.describe_noise(&typicals));
    captions.extend(heatmap.describe_typicals(&typicals));
    let gaps = [Shade::Fault, Shade::Skipped, Shade::Empty];
    let legend: Vec<_> = Shade::scale().chain(gaps).collect();

    let widest = |texts: &[String]| {
        CHARACTER
            * texts
                .iter()
                .map(|text| text.chars().count())
                .max()
                .unwrap_or(0)
    };
    let side = labels.len();
    let left = MARGIN + widest(labels);
    let grid = Grid {
        left,
        top: left + LINE * (captions.len() + 1),
        square: (GRID_WIDTH / side.max(1)).min(LARGEST_SQUARE),
    };
    let extent = side * grid.square;
    let width = (left + extent + MARGIN + LEGEND_WIDTH).max(2 * MARGIN + widest(&captions));
    let height = grid.top + extent.max(LINE * legend.len()) + MARGIN;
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
    write_labels(out, grid, labels)?;
    write_squares(out, grid, labels, &heatmap.squares(&typicals))?;
    write_legend(out, left + extent + MARGIN, grid.top, &legend)?;
    Ok(writeln!(out, "</svg>")?)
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

fn write_squares(
    out: &mut dyn Write,
    grid: Grid,
    labels: &[String],
    squares: &[Square],
) -> Result<()> {
    let (size, squares) = (grid.square, squares.iter().enumerate());
    for (index, square) in squares.filter(|(_, square)| square.shade() != Shade::Empty) {
        let (row, column) = (index / labels.len(), index % labels.len());
        let (x, y) = (grid.left + column * size, grid.top + row * size);
        let (shade, value) = (
            square.shade(),
            square.value.filter(|_| square.gap.is_none()),
        );
        let figure = value.map(|(value, _)| words::figure(value, 3));
        let text = figure.as_deref().unwrap_or(shade.label());
        let hint = format!("{} to {}: {text}", labels[row], labels[column]);
        write_swatch(out, [x, y, size], shade, &hint)?;
        if let Some(figure) = figure.filter(|_| size >= SQUARE_WITH_NUMBER) {
            let ink = if shade.is_slow() { "black" } else { "white" };
            let (x, y) = (x + size / 2, y + size / 2 + 4);
            writeln!(
                out,
                r#"<text x="{x}" y="{y}" text-anchor="middle" fill="{ink}">{figure}</text>"#
            )?;
        }
    }
    Ok(())
}

fn write_legend(out: &mut dyn Write, left: usize, top: usize, legend: &[Shade]) -> Result<()> {
    for (line, &shade) in legend.iter().enumerate() {
        let y = top + LINE * line;
        write_swatch(out, [left, y, 14], shade, shade.label())?;
        writeln!(
            out,
            r#"<text x="{}" y="{}">{}</text>"#,
            left + 20,
            y + 11,
            shade.label()
        )?;
    }
    Ok(())
}

/// A gap is struck through, so that it differs from a value by more than its colour.
fn write_swatch(
    out: &mut dyn Write,
    [x, y, size]: [usize; 3],
    shade: Shade,
    hint: &str,
) -> Result<()> {
    let paint = match shade.rgb() {
        Some(rgb) => format!(r##"fill="#{}""##, hex::encode(rgb)),
        None => r#"fill="none" stroke="silver""#.to_owned(),
    };
    let hint = xml(hint);
    writeln!(
        out,
        r#"<rect x="{x}" y="{y}" width="{size}" height="{size}" {paint}><title>{hint}</title></rect>"#
    )?;
    if matches!(shade, Shade::Skipped | Shade::Fault) {
        writeln!(out, r#"<path d="M{x} {y}l{size} {size}" stroke="white"/>"#)?;
    }
    Ok(())
}
