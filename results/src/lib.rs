//! What a result is, and what is normal for it.
//!
//! A [`Cell`] has one or two [`Place`]s of a [`Site`], or a [`Group`]. Cells go into [`matrix`] form, from which
//! the [`baseline`] follows.
#![doc(hidden)]

pub mod baseline;
mod cell;
mod group;
mod grouping;
pub mod matrix;
pub mod outcome;
pub mod parts;
pub mod peak;
mod place;
pub mod rails;
mod site;
pub mod specs;
pub mod spread;
pub mod stats;
pub mod words;

pub use self::{
    cell::{Batch, Cell, Entry, Path},
    group::{Group, LeftOut, MAX_MEMBERS},
    grouping::Grouping,
    place::{MAX_GPUS, Place, Reach, Trip, pair, trip_code},
    site::Site,
};
