//! symmap

#[cfg(feature = "cuda")]
mod cuda;
mod digest;
mod error;
mod heap;
mod ids;
mod job;
mod loader;
mod offload;
mod range;
#[doc(hidden)]
pub mod raw;
mod report;
mod rma;
mod settings;
mod size;
mod transport;

pub use error::{Error, Result};
pub use heap::stats::{BufferStats, Stats};
pub use ids::{DeviceId, Pe};
pub use offload::MapType;
pub use offload::scope::Scope;
pub use rma::{Cmp, SignalOp};
