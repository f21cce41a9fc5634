//! What the wrappers of OpenSHMEM's communication do with addresses in a heap on a GPU.
//!
//! The host's library can't reach those, so the wrappers route by address. They are put in place only when the heap
//! gets such a window: any other job calls the library directly.

use std::ffi::{CStr, c_int};
use std::ops::Range;
use std::sync::OnceLock;

pub use super::teams::pe_in_job;
use crate::base::error::{Error, Result};
use crate::diag::report;
use crate::heap;
pub use crate::lifecycle::on_gpu_window;
use crate::rma::by_address;
use crate::sys::loader::{self, Hook, Object, Reach};
use crate::transport::Completion::{self, Blocking};
use crate::transport::Direction::{self, Get, Put};
use crate::transport::{Rows, Segment};

/// The heap's addresses. Every call on host memory has to get past them, so they are not left to the heap to tell.
static WINDOW: OnceLock<Range<usize>> = OnceLock::new();

pub fn install(segment: &'static Segment, hooks: &[Hook]) -> Result<()> {
    WINDOW.get_or_init(|| segment.addresses());
    let Some(library) = Object::defining(c"shmem_putmem") else { return Ok(()) };
    loader::interpose(&library, hooks, Reach::AllButOurselves)
}

#[inline(always)]
pub fn is_on_gpu(address: usize) -> bool {
    WINDOW.get().is_some_and(|window| window.contains(&address))
}

/// OpenSHMEM's calls have no result through which an error could return.
fn demand(function: &CStr, result: Result<()>) {
    if let Err(error) = result {
        report::fatal_in(&function.to_string_lossy(), &error);
    }
}

/// `count` elements of `size` bytes, with strides in elements.
pub struct Call {
    pub function: &'static CStr,
    pub direction: Direction,
    pub completion: Completion,
    pub to: (usize, isize),
    pub from: (usize, isize),
    pub count: usize,
    pub size: usize,
    pub pe: c_int,
}

impl Call {
    /// Does a transfer that has a side on the GPU. `on_host` does it by the library, with these sides in place.
    ///
    /// # Safety
    /// The sides are as OpenSHMEM demands.
    #[cold]
    pub unsafe fn route(self, on_host: impl FnOnce(usize, usize)) {
        let Self { function, direction, completion, to, from, count, size, pe } = self;
        let (remote, local) = if direction == Put { (to, from) } else { (from, to) };
        let bytes = |elements: usize| elements.saturating_mul(size);
        let rows = |remote_stride: isize| match (remote_stride, local.1) {
            (1, 1) => Rows::one(bytes(count)),
            _ => Rows {
                count,
                bytes: size,
                remote_pitch: bytes(remote_stride as usize),
                local_pitch: bytes(local.1 as usize),
            },
        };
        let transfer = |direction, remote, local, rows, pe: i64, completion| {
            // SAFETY: OpenSHMEM demands that the local side be valid.
            demand(function, unsafe { by_address::transfer_as_is(direction, remote, local, rows, pe, completion) })
        };
        if is_on_gpu(remote.0) {
            return transfer(direction, remote.0, local.0, rows(remote.1), pe.into(), completion);
        }

        // The remote side is host memory of the library's, so the data has to pass through the host.
        let my_pe = heap::running().map_or(0, |heap| heap.my_pe.0 as i64);
        let mut passage =
            vec![0u8; if count == 0 { 0 } else { bytes((count - 1).saturating_mul(local.1 as usize) + 1) }];
        let passage = passage.as_mut_ptr() as usize;
        if direction == Put {
            transfer(Get, local.0, passage, rows(local.1), my_pe, Blocking);
            on_host(remote.0, passage);
        } else {
            on_host(passage, remote.0);
            transfer(Put, local.0, passage, rows(local.1), my_pe, Blocking);
        }
    }
}

/// Completes the transfers on the GPU's window, before a call of the library that orders or completes its own.
pub fn quiet_gpu(function: &CStr) {
    if let Ok(heap) = heap::running() {
        demand(function, heap.routes.quiet_gpu());
    }
}

/// One element of a `p` or a `g`, whose remote side is on the GPU.
///
/// # Safety
/// Any bytes are a `T`.
#[cold]
pub unsafe fn single<T>(function: &CStr, direction: Direction, remote: usize, mut value: T, pe: c_int) -> T {
    let (local, rows) = (&raw mut value as usize, Rows::one(size_of::<T>()));
    // SAFETY: the local side is `value`.
    demand(function, unsafe { by_address::transfer_as_is(direction, remote, local, rows, pe.into(), Blocking) });
    value
}

#[cold]
pub fn no_atomics(function: &CStr) {
    let advice = "the host has no atomics, signals or waits on GPU memory. Keep the word in memory from shmem_malloc, or \
                  have its owner apply the change with symmap_update().";
    demand(function, Err(Error::Unsupported(advice.into())));
}
