//! A transport for tests, on which each PE of a job is a thread of this process.
//!
//! It takes every liberty that the traits leave to a real library. Between nodes, [puts and atomics](network) land late, in chunks
//! and out of order, and [messages](messages) take their time. [Windows](memory) start with garbage. Any call can be
//! [made to fail](faults).
//!
//! The PEs [take turns](turns), and a seed decides whose turn it is and what lands when. So the same seed gives the same run,
//! however busy the machine is. Only the store tuner's choices, which follow from timings, can make two runs differ.

mod cluster;
mod endpoint;
mod fabric;
mod faults;
mod launch;
mod memory;
mod messages;
mod network;
mod tests;
mod transport;
mod turns;
mod window;

pub use cluster::{Cluster, LibraryKind, Pace};
pub use faults::{Faults, LibraryCall};
pub use launch::run;
pub use transport::ThreadTransport;
