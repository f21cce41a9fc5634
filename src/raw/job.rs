//! The job, for callers that hold no [`Runtime`](crate::Runtime).

use crate::error::{Error, Result};
use crate::heap::stats::Stats;
use crate::heap::{self, Heap, Peers};
use crate::ids::Pe;
#[cfg(feature = "mpi")]
pub use crate::job::init_comm;
pub use crate::job::{init, init_fortran_comm};
pub use crate::placement::scope::{begin as begin_scope, end as end_scope, set_default as set_default_scope};
use crate::{job, report};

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

/// A collective call that reports what kernels have had refused. Where that ends the job, it comes first, as a peer may be
/// waiting for what was never sent. Otherwise this PE must do its part of the call.
#[inline(always)]
fn after_kernels(call: impl FnOnce() -> Result<()>) -> Result<()> {
    match heap::started().map_or(Ok(()), Heap::check_kernels) {
        Err(error) if !report::errors_return() => Err(error),
        checked => call().and(checked),
    }
}

pub fn barrier() -> Result<()> {
    after_kernels(|| heap::running()?.barrier())
}

pub fn finalize() -> Result<()> {
    after_kernels(job::finalize)
}

pub fn peers() -> Result<Peers> {
    heap::running()?.peers()
}

/// This also works after the finalize.
pub fn stats() -> Result<Stats> {
    heap::started().map(Heap::stats).ok_or(Error::NotStarted)
}
