//! The link with an intra-node neighbour, through shared memory.
//!
//! A start packs into one of the sender's two buffers, and stamps it with the step. The receiver unpacks from there, so its wait
//! needs nothing more of the sender. A wait ends only once the neighbour has started too, and so has finished with the other
//! buffer. That is all the flow control there is.
//!
//! Large pieces that lie in shared memory on both sides need not be packed. They are copied straight across once both PEs have
//! started, by whichever of the two claims these *direct copies* first. The sender is quicker at that, so the receiver steps in only
//! after a while. A sender can't know at its start whether the receiver's arrays will lie in shared memory. Where they don't, it
//! packs after all, once it has made the claim.
//!
//! For data on a GPU, the link gets [a further part](super::gpu_link).

mod lane;
mod link;
mod packing;
mod with_gpus;

pub use link::StagedLink;
