//! What stored results mean: the parts at fault in one run, and what changed between two.

pub mod compare;
pub mod diagnosis;
