//! Teams: groups of PEs that make collective calls together.
//!
//! A [`Team`] owns its [`Members`], a [`Channel`] between them, the [`StagingMemory`] of its exchanges, and the check that all
//! members make the same call. It knows nothing of the heap. The heap's allocator borrows a team's [`Coordinator`], and
//! collective calls on data hold a [`CollectiveGuard`].
//!
//! The first team on a set of processes is the job's world team, or one on an MPI communicator. All others come from it by
//! [`split`], and share its [`TeamContext`].

mod block;
mod call_record;
mod channel;
pub mod checker;
mod context;
mod coordinator;
mod exchanges;
mod gpu_peers;
mod group_buffers;
mod groups;
mod guard;
mod hypercube;
mod instruments;
mod link_memory;
mod mailboxes;
mod members;
mod message;
mod node_memory;
mod sendrecv;
#[cfg(test)]
pub mod simulation;
mod split;
mod staging;
mod state;
pub mod statistics;
mod status;
mod tags;
pub mod window;
mod window_memory;

pub use block::TeamBlock;
pub use call_record::EndedCall;
pub use channel::{Channel, ChannelConfig};
pub use context::TeamContext;
pub use coordinator::{Comparison, Coordinator, DataCall, Payload, Spread};
pub use exchanges::{ExchangeStage, ExchangeStatus, LiveExchanges};
pub use gpu_peers::GpuPeers;
pub use group_buffers::GROUP_STEP_BYTES;
pub use groups::Groups;
pub use guard::{Collective, CollectiveGuard, Signature};
pub use hypercube::{Hypercube, ReductionTree, pairwise_partners};
pub use instruments::Instruments;
pub use link_memory::{LinkMemoryHandle, OwnLinkMemory, PeerLinkMemory};
pub use members::Members;
pub use message::{MessageBuffer, MessageReader, Part, concatenate, padded};
pub use sendrecv::{CHUNK_BYTES, PeerBuffer};
pub use split::split;
#[cfg(feature = "mpi")]
pub use split::{LocalMember, from_messages};
pub use staging::StagingMemory;
pub use state::{SyncClient, Team};
pub use status::{Closed, ContextStatus};
pub use tags::ReservedTag;
#[cfg(feature = "mpi")]
pub use tags::Tags;
pub use window_memory::{WindowAllocator, WindowMemory};
