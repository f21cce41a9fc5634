//! The safe Rust interface.

mod array;
mod asymmetric;
mod atomics;
mod buffer;
mod collectives;
mod exchange;
mod mapped;
mod nonblocking;
mod pattern;
mod piece;
mod reference;
mod runtime;
mod side;
mod signal;
mod signals;
mod team;

pub use array::Array;
pub use asymmetric::Asymmetric;
pub use atomics::Atomics;
pub use buffer::{Buffer, Strided};
pub use collectives::Parts;
pub use exchange::{Exchange, Started};
pub use mapped::Mapped;
pub use nonblocking::Transfers;
pub use pattern::{Axis, Pattern};
pub use piece::Piece;
pub use reference::Ref;
pub use runtime::{Device, Runtime};
pub use side::{Destination, Section, Source};
pub use signal::Signal;
pub use signals::Signals;
pub use team::Team;
