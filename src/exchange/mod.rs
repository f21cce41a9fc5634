//! Exchanges: pieces of arrays that are described once, and then sent and received any number of times.
//!
//! A program adds *pieces*, each a [`Shape`] with a neighbour and a tag. A piece is at an address, or else at an offset from a *base*,
//! and each start then names the arrays that take the base's place. A [halo] is such an exchange, whose pieces symmap works out.
//!
//! The collective *commit* matches the pieces with the neighbours', and makes a *plan*: a [link] for each neighbour, and a [packer]
//! for what is on a device. From then on, each *step* is a start and a wait, and involves only the neighbours.
//!
//! | Files | Are about |
//! |---|---|
//! | `state`, `building`, `running` | the calls on an exchange, and which of them fit its state |
//! | `shape`, `host_view`, `piece`, `arrays`, `step` | where the data is, and how the CPU copies and combines it |
//! | `commit`, `receipt`, `overlaps`, `sorted_rows`, `handshake`, `matching` | from the pieces to the plan |
//! | `plan`, `link`, `self_link` | the order of a step |
//! | `staged_link`, `one_sided_link`, `lane_layout`, `link_block`, `link_buffers`, `method_tuner` | links through staging memory |
//! | `inter_node`, `message_link`, `message_lane` | links between nodes, and their progress |
//! | `packer`, `packed_layout`, `packed_offset`, `device_lists` | pieces on devices |
//! | `gpu_step`, `gpu_packer`, `gpu_table` | GPUs on which symmap's own kernels pack |
//! | `gpu_link`, `gpu_inbox`, `gpu_copies` | what a staged link adds for those |
//! | `openmp_packer`, `program_launcher`, `run_table` | other devices, on which the program's kernel does |

mod arrays;
mod building;
mod commit;
mod device_lists;
mod gpu_copies;
mod gpu_inbox;
mod gpu_link;
mod gpu_packer;
mod gpu_step;
mod gpu_table;
mod halo;
mod handshake;
mod host_view;
mod inter_node;
mod lane_layout;
mod link;
mod link_block;
mod link_buffers;
mod matching;
mod message_lane;
mod message_link;
mod method_tuner;
mod observer;
mod one_sided_link;
mod openmp_packer;
mod overlaps;
mod packed_layout;
mod packed_offset;
mod packer;
mod piece;
mod plan;
mod program_launcher;
mod receipt;
mod run_table;
mod running;
#[cfg(test)]
mod scaling;
mod self_link;
mod shape;
mod sorted_rows;
mod staged_link;
mod state;
mod step;

pub use arrays::{ArrayModel, Base};
pub use building::Pairing;
pub use halo::{HaloArguments, HaloDimension};
pub use piece::PieceSide;
pub use receipt::ReceiveOp;
pub use shape::Shape;
pub use state::Exchange;
