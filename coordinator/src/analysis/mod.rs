//! What stored results mean: the parts at fault in one run, whether a repair has cleared them,
//! what changed between two runs, and the state of each part over many.

pub mod compare;
pub mod diagnosis;
pub mod history;
pub mod retest;
