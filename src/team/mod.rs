//! Teams: groups of PEs that make collective calls together.
//!
//! A [`Team`] owns its [`Members`], a [`Channel`] between them, the [`StagingMemory`] of its exchanges, and the check that all
//! members make the same call. It knows nothing of the heap. The heap's allocator borrows a team's [`Coordinator`], and
//! collective calls on data hold a [`CollectiveGuard`].

mod channel;
pub mod checker;
mod coordinator;
mod exchanges;
mod guard;
mod hypercube;
mod mailboxes;
mod members;
mod sendrecv;
#[cfg(test)]
pub mod simulation;
mod staging;
mod state;
pub mod window;

pub use channel::{Channel, RoundChannel};
pub use coordinator::{Comparison, Coordinator, DataCall, InlinePayload, MAX_INLINE_BYTES, Spread};
pub use exchanges::{ExchangeStage, ExchangeStatus};
pub use guard::{Collective, CollectiveGuard, Signature};
pub use members::Members;
pub use sendrecv::{CHUNK_BYTES, PeerBuffer};
pub use staging::{Staging, StagingMemory};
pub use state::{Closed, Instruments, SyncClient, Team};
