//! The safe Rust interface.

mod array;
mod atomics;
mod buffer;
mod collectives;
mod exchange;
mod mapped;
mod nonblocking;
mod piece;
mod runtime;
mod side;
mod signal;
mod signals;

pub use array::Array;
pub use atomics::Atomics;
pub use buffer::{Buffer, Strided};
pub use exchange::{Exchange, Started};
pub use mapped::Mapped;
pub use nonblocking::Transfers;
pub use piece::Piece;
pub use runtime::{Device, Runtime};
pub use side::{Destination, Section, Source};
pub use signal::Signal;
pub use signals::Signals;
