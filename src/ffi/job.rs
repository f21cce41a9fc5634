//! The job, for callers that hold no [`Runtime`](crate::Runtime).

use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::heap::stats::Stats;
use crate::heap::{self, Heap, Peers};
#[cfg(feature = "mpi")]
pub use crate::lifecycle::init_comm;
pub use crate::lifecycle::{finalize, init, init_fortran_comm};
pub use crate::offload::placement::scope::{begin as begin_scope, end as end_scope, set_default as set_default_scope};

pub fn my_pe() -> Result<Pe> {
    heap::running().map(|heap| heap.my_pe)
}

pub fn n_pes() -> Result<usize> {
    heap::running().map(|heap| heap.n_pes)
}

pub fn node_pe() -> Result<usize> {
    heap::running().map(Heap::node_pe)
}

#[inline(always)]
pub fn fence() -> Result<()> {
    heap::running()?.routes.fence()
}

#[inline(always)]
pub fn quiet() -> Result<()> {
    heap::running()?.quiet()
}

pub fn barrier() -> Result<()> {
    heap::after_kernels(|| heap::running()?.barrier())
}

pub fn peers() -> Result<Peers> {
    heap::running()?.peers()
}

/// This also works after the finalize.
pub fn stats() -> Result<Stats> {
    heap::started().map(Heap::stats).ok_or(Error::NotStarted)
}
