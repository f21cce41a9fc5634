//! Plain data and arithmetic that every other layer uses: errors, typed numbers, and ranges. Nothing here calls the system.

#![forbid(unsafe_code)]

pub mod address;
pub mod digest;
pub mod error;
pub mod id_allocator;
pub mod ids;
pub mod map_scope;
pub mod range;
pub mod size;
pub mod strided;
