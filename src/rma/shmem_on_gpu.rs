//! OpenSHMEM's puts and gets, where the program passes an address in a heap on a GPU.
//!
//! The host's OpenSHMEM library can't access GPU memory. So symmap wraps its calls, and does such transfers itself.

use std::ops::Range;
use std::sync::OnceLock;

use super::{by_address, operations};
use crate::base::address::DeviceAddress;
use crate::base::error::{Error, Result};
use crate::job::Process;
use crate::lookup::on_host::host_buffer;
use crate::lookup::remote::JobResolver;
use crate::lookup::{Extents, Region};
use crate::transport::Completion::{self, Blocking};
use crate::transport::Direction::{self, Get, Put};
use crate::transport::{Rows, Segment};

/// The addresses of the heap's window on the GPU. Every wrapped call on host memory tests them too, so they are kept
/// here, where the test needs no look-up of the heap.
static WINDOW: OnceLock<Range<DeviceAddress>> = OnceLock::new();

pub fn set_window(segment: &Segment) {
    WINDOW.get_or_init(|| segment.addresses());
}

#[inline(always)]
pub fn is_on_gpu(address: usize) -> bool {
    WINDOW.get().is_some_and(|window| window.contains(&DeviceAddress::new(address)))
}

/// The destination or the source of a [`ShmemTransfer`].
#[derive(Clone, Copy)]
pub struct StridedAddress {
    pub address: usize,
    /// The distance from one element to the next, in elements.
    pub stride: isize,
}

impl StridedAddress {
    pub fn contiguous(address: usize) -> Self {
        Self { address, stride: 1 }
    }
}

/// The arguments of one of OpenSHMEM's puts or gets.
pub struct ShmemTransfer {
    pub direction: Direction,
    pub completion: Completion,
    pub dest: StridedAddress,
    pub source: StridedAddress,
    pub count: usize,
    pub element_bytes: usize,
    /// The other PE's number in the job.
    pub pe: i64,
}

impl ShmemTransfer {
    /// Does a transfer that has at least one side on the GPU.
    ///
    /// If the remote side is host memory, only the library can access it. The data is then staged in a host buffer, and
    /// `by_library` is called with the destination and the source to use. It must complete its transfer before it
    /// returns.
    ///
    /// # Safety
    /// Both sides are valid, as OpenSHMEM requires.
    #[cold]
    pub unsafe fn execute(self, process: &Process, by_library: impl FnOnce(usize, usize)) -> Result<()> {
        let (remote, local) = match self.direction {
            Put => (self.dest, self.source),
            Get => (self.source, self.dest),
        };
        if is_on_gpu(remote.address) {
            let rows = self.rows(remote.stride, local.stride);
            // SAFETY: the caller vouches for the local side.
            return unsafe {
                by_address::transfer_as_is(
                    process,
                    self.direction,
                    remote.address,
                    local.address,
                    rows,
                    self.pe,
                    self.completion,
                )
            };
        }

        // The staging buffer has the local side's stride, because the library is called with the program's strides.
        let rows = self.rows(local.stride, local.stride);
        let bytes = Extents::of(rows)?.local_bytes;
        if bytes == 0 {
            by_library(self.dest.address, self.source.address);
            return Ok(());
        }
        let resolver = JobResolver::new(process.running()?);
        let on_gpu = resolver.local(local.address, bytes)?;
        let mut buffer = host_buffer(bytes)?;
        let staging = buffer.as_mut_ptr() as usize;
        // SAFETY: the side on the GPU is checked, and the staging buffer spans the rows.
        let copy_with_own_gpu = |direction| unsafe {
            operations::transfer(resolver.job, direction, on_gpu, Region::on_host(staging), rows, Blocking)
        };
        match self.direction {
            Put => {
                copy_with_own_gpu(Get)?;
                by_library(remote.address, staging);
                Ok(())
            }
            Get => {
                by_library(staging, remote.address);
                copy_with_own_gpu(Put)
            }
        }
    }

    fn bytes(&self, elements: usize) -> usize {
        elements.saturating_mul(self.element_bytes)
    }

    fn rows(&self, remote_stride: isize, local_stride: isize) -> Rows {
        if remote_stride == 1 && local_stride == 1 {
            return Rows::one(self.bytes(self.count));
        }
        Rows {
            count: self.count,
            bytes: self.element_bytes,
            remote_pitch: self.bytes(remote_stride as usize),
            local_pitch: self.bytes(local_stride as usize),
        }
    }
}

/// Puts or gets one element, as `shmem_TYPE_p` and `shmem_TYPE_g` do. Returns `value`, which a get has overwritten.
///
/// # Safety
/// Any bytes are a valid `T`.
#[cold]
pub unsafe fn transfer_element<T>(
    process: &Process,
    direction: Direction,
    remote: usize,
    mut value: T,
    pe: i64,
) -> Result<T> {
    let local = &raw mut value as usize;
    // SAFETY: the local side is `value`.
    unsafe { by_address::transfer_as_is(process, direction, remote, local, Rows::one(size_of::<T>()), pe, Blocking) }?;
    Ok(value)
}

/// Completes the transfers on the GPU's window, which the library's own fences and barriers know nothing of.
pub fn quiet(process: &Process) -> Result<()> {
    process.running().map_or(Ok(()), |job| job.segments.quiet_gpu())
}

/// The error for an atomic, a signal or a wait on a word in GPU memory.
#[cold]
pub fn no_atomics() -> Error {
    let advice = "the host has no atomics, signals or waits on GPU memory. Keep the word in memory from shmem_malloc, or \
                  have its owner apply the change with symmap_update().";
    Error::Unsupported(advice.into())
}
