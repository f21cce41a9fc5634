//! A window in GPU memory from the CUDA driver alone, for the PEs of one node. It has run on a stand-in, and not yet on a GPU.
//!
//! The window is a range of addresses, and gets *chunks* of memory as it is used. A PE does that alone. Its peers find out
//! when they need to, from a thread that answers for it on a socket, and map the chunks too. Where a peer's GPU can't, that
//! thread also makes the copies.

mod chunks;
mod line;
mod mapping;
mod peer;
mod server;
mod window;

pub use mapping::is_supported;
pub use window::DriverWindow;
