//! A window in GPU memory for the PEs of one node, which needs nothing but the GPUs' driver.
//!
//! The window starts as a range of addresses with no memory behind it. A PE commits memory to its own window in
//! *chunks*, as that is needed, and involves no other PE in this. A peer that wants to access a chunk asks the owner's
//! server thread for it over a socket, and maps it too. If the peer's GPU can't map it, the data is *relayed*: it goes
//! through the socket, and the server thread makes the copy at the owner's end.
//!
//! This code has run on a stand-in for the driver, and not yet on a GPU.

mod chunks;
mod mapping;
mod peer;
mod server;
mod socket;
mod window;

pub use mapping::is_supported;
pub use window::DriverWindow;
