//! Patches of other libraries.

pub mod retained;
