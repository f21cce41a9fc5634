//! Tests that build real programs against an installed symmap, and launch them.

mod harness;
mod poc;
