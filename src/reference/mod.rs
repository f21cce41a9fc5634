//! What keeps a reference safe: the owner of a buffer reuses its memory only when no peer can still be using it.
//!
//! A reference is a generational handle. It names a slot in the owner's [`HandleTable`], and the generation that the slot shows for
//! as long as the buffer lives. A peer holds the owner off while it transfers, in one of two ways: by a [hazard](hazards) where the
//! transfer is a plain copy, and by a [lease](leases) elsewhere.

pub mod form;
pub mod handles;
pub mod hazards;
mod leases;

pub use handles::{Handle, HandleTable, Reclaiming};
pub use hazards::Hazards;
pub use leases::LeaseClient;
