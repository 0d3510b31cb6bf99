//! From a plan to ended cells: which nodes take part, who meets whom, and when.

pub mod engine;
pub mod estimate;
pub mod layout;
pub mod names;
pub mod rounds;
pub mod topology;
