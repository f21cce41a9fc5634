//! What the host shares with running kernels, so that they can communicate by the calls of symmap_device.h.
//!
//! Kernels look buffers up in a [translation table](table), and report to the host in a [status block](status). The
//! [`KernelMonitor`] keeps the one up to date and reads the other. Users' binaries hold the layouts of both, so those are fixed.

mod device_error;
mod monitor;
mod status;
mod table;
mod timer;

pub use monitor::{KernelMonitor, Peers};
pub use timer::KernelTimer;
