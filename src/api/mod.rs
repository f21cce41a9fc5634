//! The safe Rust interface.

mod atomics;
mod buffer;
mod mapped;
mod nonblocking;
mod runtime;
mod side;
mod signal;
mod signals;

pub use atomics::Atomics;
pub use buffer::{Buffer, Strided};
pub use mapped::Mapped;
pub use nonblocking::Transfers;
pub use runtime::{Device, Runtime};
pub use side::{Destination, Section, Source};
pub use signal::Signal;
pub use signals::Signals;
