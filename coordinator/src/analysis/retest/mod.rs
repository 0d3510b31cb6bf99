//! A run that takes over an earlier one's cells, and measures only the rest.
//!
//! A part that has been repaired must not keep any of its old cells, or the diagnosis would see it
//! both slow and fast. So [`earlier`] lays the run out and says which findings are open, [`scope`]
//! says which cells those touch, and [`kept`] hands on the others. The history says what has cleared.

mod earlier;
mod kept;
mod nodes;
mod scope;

pub use self::{earlier::Earlier, kept::Kept};
