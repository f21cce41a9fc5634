//! Where the time goes: a row for each exchange and for each place in the program that makes a collective call.
//!
//! Each PE adds up its own calls by name. At the end, the PEs merge their rows into a [`Summary`], which one of them prints.

#![forbid(unsafe_code)]

mod summary;
mod totals;

pub use summary::Summary;
pub use totals::{CallStatistics, Measurement, Routes};
