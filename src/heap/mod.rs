//! The heap: memory that peers can reach, and nothing else.
//!
//! It is one window on every PE, in host memory or on a GPU. Below a [watermark] lie the symmetric blocks, whose offsets
//! the PEs agree on in [sync rounds](symmetric). Above it, each PE has an [asymmetric arena](asymmetric) to itself. The
//! [`registry`] has a record for every buffer in either part, and for the device copies outside the heap too.

mod allocator;
pub mod asymmetric;
mod backing;
mod commit;
pub mod registry;
mod request;
mod size_table;
mod state;
pub mod symmetric;
mod usage;
mod watermark;

pub use allocator::SymmetricAllocator;
pub use backing::Backing;
pub use request::{BufferRequest, DeviceMemory, MemorySpace};
pub use size_table::SizeTable;
pub use state::{Heap, HeapParts};
