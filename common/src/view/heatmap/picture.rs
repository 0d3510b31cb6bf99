//! A heatmap of one spec as plain data, for drawing outside a terminal.

use anstyle::Color;
use anyhow::Result;

use super::{Heatmap, shade::Shade};
use crate::{
    v1::{CellResult, Layout, Spec},
    view::{
        Screen, specs,
        summary::{Cell, node_places},
    },
};

pub struct Picture {
    /// Of the rows, and equally of the columns.
    pub labels: Vec<String>,
    /// Row by row, each with its worst value.
    pub squares: Vec<(Swatch, Option<f32>)>,
    pub legend: Vec<Swatch>,
    /// Between nodes, and inside one.
    pub typicals: [Option<f32>; 2],
    /// What a square stands for, if that is more than one cell.
    pub merging: Option<String>,
}

/// How a square looks.
#[derive(Clone, Copy)]
pub struct Swatch {
    pub label: &'static str,
    /// None where there is no cell.
    pub rgb: Option<[u8; 3]>,
    /// There are cells, and not all have a value.
    pub is_gap: bool,
    pub is_light: bool,
}

impl From<Shade> for Swatch {
    fn from(shade: Shade) -> Self {
        Self {
            label: shade.label(),
            rgb: shade.colour().and_then(rgb),
            is_gap: matches!(shade, Shade::Skipped | Shade::Fault),
            is_light: shade.is_slow(),
        }
    }
}

/// The colour cube and the greys of xterm's palette.
fn rgb(colour: Color) -> Option<[u8; 3]> {
    let Color::Ansi256(colour) = colour else {
        return None;
    };
    let level = |step: u8| [0, 95, 135, 175, 215, 255][usize::from(step % 6)];
    Some(match colour.index().checked_sub(16)? {
        cube @ ..216 => [cube / 36, cube / 6, cube].map(level),
        grey => [8 + 10 * (grey - 216); 3],
    })
}

impl Picture {
    /// `results` are those of `spec`.
    pub fn new(
        layout: &Layout,
        spec: &Spec,
        results: impl Iterator<Item = Result<CellResult>>,
    ) -> Result<Self> {
        let roomy = Screen {
            width: usize::MAX,
            terminal: false,
            colour: true,
        };
        let benchmark = specs::describe(layout, &spec.benchmark);
        let mut heatmap = Heatmap::new(roomy, layout, &benchmark, &[spec]);
        heatmap
            .blocks
            .resize(heatmap.axis.len().pow(2), Default::default());
        let nodes = node_places(layout);
        for result in results {
            heatmap.add(0, &Cell::new(result?, &nodes));
        }
        let squares = heatmap.squares().into_iter();
        let gaps = [Shade::Fault, Shade::Skipped, Shade::Empty];
        Ok(Self {
            squares: squares
                .map(|square| (square.shade().into(), square.value.map(|value| value.0)))
                .collect(),
            legend: Shade::scale().chain(gaps).map(Swatch::from).collect(),
            typicals: heatmap.typicals(),
            merging: merging(&heatmap),
            labels: heatmap.axis.labels,
        })
    }
}

fn merging(Heatmap { axis, .. }: &Heatmap) -> Option<String> {
    let what = match axis.block_size {
        _ if axis.merges_nodes => "that pair of GPUs in any node".to_owned(),
        1 if axis.merges_gpus => "the GPU pairs of two nodes".to_owned(),
        1 => return None,
        size => format!("{size} by {size} nodes, named for the first"),
    };
    Some(format!("A square shows the worst cell of {what}."))
}
