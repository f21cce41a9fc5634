//! Transfers on the window. All go in order through one stream of our own.

use std::ffi::c_int;

use parking_lot::Mutex;

use super::start::{BOUNCE_BYTES, Starter};
use crate::cuda::{self, sys};
use crate::error::{Error, Result};
use crate::ids::{Memory, Pe};
use crate::transport::interface::{Atomic, Completion, Direction, Transfer, Window};

/// The largest pitch of the driver's 2D copy.
const LARGEST_PITCH: usize = i32::MAX as usize;

/// What the stream has been given since it was last waited for.
#[derive(Default)]
struct Pending {
    any: bool,
    /// Transfers that NVSHMEM completes only at a quiet.
    network: bool,
}

pub struct GpuWindow {
    started: Starter,
    base: usize,
    /// Where this GPU reaches each PE's window, or 0.
    peers: Vec<usize>,
    stream: usize,
    /// Its lock also keeps NVSHMEM's calls from overlapping.
    pending: Mutex<Pending>,
}

impl GpuWindow {
    /// Collective.
    pub fn new(started: Starter, n_pes: usize) -> Result<Self> {
        let (base, mut stream) = (started.take_block()?, std::ptr::null_mut());
        let peers = started.gpu.with_context(|| {
            // SAFETY: the context is current. The flag keeps the stream from waiting for the program's kernels.
            unsafe { cuda::call!(cuStreamCreate(&mut stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
            // SAFETY: the address is symmetric, and the PE exists.
            Ok((0..n_pes as c_int)
                .map(|pe| unsafe { (started.library.nvshmem_ptr)(base as *const _, pe) } as usize)
                .collect())
        })?;
        Ok(Self { started, base, peers, stream: stream as usize, pending: Mutex::default() })
    }

    fn stream(&self) -> sys::CUstream {
        self.stream as sys::CUstream
    }

    unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges. The driver tells host from device memory by the address.
        unsafe { cuda::call!(cuMemcpyAsync(to as u64, from as u64, bytes, self.stream())) }
    }

    /// A copy by the driver, as NVSHMEM itself would make, but with an error code where that would exit.
    unsafe fn between_peers(
        &self,
        peer: usize,
        Transfer { direction, offset, local, rows, .. }: Transfer,
    ) -> Result<()> {
        let (remote, local) = ((peer + offset, rows.remote_pitch), (local, rows.local_pitch));
        let (to, from) = if direction == Direction::Put { (remote, local) } else { (local, remote) };
        // SAFETY: the caller vouches for each row.
        let copy_row = |row| unsafe { self.copy(to.0 + row * to.1, from.0 + row * from.1, rows.bytes) };
        if rows.count == 1 || to.1.max(from.1) > LARGEST_PITCH {
            return (0..rows.count).try_for_each(copy_row);
        }
        let unified = sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED;
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: unified,
            srcHost: std::ptr::null(),
            srcDevice: from.0 as u64,
            srcArray: std::ptr::null_mut(),
            srcPitch: from.1,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: unified,
            dstHost: std::ptr::null_mut(),
            dstDevice: to.0 as u64,
            dstArray: std::ptr::null_mut(),
            dstPitch: to.1,
            WidthInBytes: rows.bytes,
            Height: rows.count,
        };
        // SAFETY: the caller vouches for the rows.
        match unsafe { cuda::status_of!(cuMemcpy2DAsync_v2(&copy, self.stream())) }? {
            // Within device memory, the driver may refuse any pitch that it didn't choose itself.
            cuda::Status::INVALID_VALUE => (0..rows.count).try_for_each(copy_row),
            result => cuda::check("cuMemcpy2DAsync_v2", result),
        }
    }

    /// The stream forms are the ones that work with every one of NVSHMEM's networks.
    unsafe fn over_network(&self, transfer: Transfer, pending: &mut Pending) -> Result<()> {
        let Transfer { direction, pe, offset, local, rows, .. } = transfer;
        self.check_usable()?;
        let (library, bounce) = (&self.started.library, self.base + self.started.bytes);
        let start = |remote: usize, local: usize, bytes, pending: &mut Pending| {
            let (function, to, from) = match direction {
                Direction::Put => (library.nvshmemx_putmem_nbi_on_stream, remote, local),
                Direction::Get => (library.nvshmemx_getmem_nbi_on_stream, local, remote),
            };
            // SAFETY: both sides lie in NVSHMEM's heap.
            unsafe { function(to as *mut _, from as *const _, bytes, pe.0 as c_int, self.stream().cast()) };
            pending.network = true;
        };
        for (remote_row, local_row) in rows.offsets() {
            let (remote, local) = (self.base + offset + remote_row, local + local_row);
            if (self.base..bounce).contains(&local) {
                start(remote, local, rows.bytes, pending);
                continue;
            }
            for done in (0..rows.bytes).step_by(BOUNCE_BYTES) {
                let bytes = (rows.bytes - done).min(BOUNCE_BYTES);
                if direction == Direction::Put {
                    // SAFETY: the caller vouches for the row, and the piece fits the bounce area.
                    unsafe { self.copy(bounce, local + done, bytes) }?;
                }
                start(remote + done, bounce, bytes, pending);
                self.queue_quiet(pending);
                if direction == Direction::Get {
                    // SAFETY: as above.
                    unsafe { self.copy(local + done, bounce, bytes) }?;
                }
            }
        }
        Ok(())
    }

    /// NVSHMEM exits where the program has finalized it, or has broken the context with a kernel. This gives an error.
    fn check_usable(&self) -> Result<()> {
        if !self.started.is_running() {
            return Err(Error::Library("NVSHMEM is finalized, and the heap with it. Finalize symmap first.".into()));
        }
        // SAFETY: the stream is ours.
        match unsafe { cuda::status_of!(cuStreamQuery(self.stream())) }? {
            cuda::Status::NOT_READY => Ok(()),
            result => cuda::check("cuStreamQuery", result),
        }
    }

    fn queue_quiet(&self, pending: &mut Pending) {
        // SAFETY: the library is started, and the context is current.
        unsafe { (self.started.library.nvshmemx_quiet_on_stream)(self.stream().cast()) };
        pending.network = false;
    }

    fn complete(&self, pending: &mut Pending) -> Result<()> {
        if pending.network {
            self.check_usable()?;
            self.queue_quiet(pending);
        }
        // SAFETY: the stream is ours.
        unsafe { cuda::call!(cuStreamSynchronize(self.stream())) }.map(|()| pending.any = false)
    }
}

fn no_words() -> Error {
    Error::Unsupported("NVSHMEM has no atomics for the host.".into())
}

impl Window for GpuWindow {
    fn memory(&self) -> Memory {
        Memory::Cuda(self.started.ordinal)
    }

    fn base(&self) -> usize {
        self.base
    }

    fn peer_base(&self, pe: Pe) -> Option<usize> {
        Some(self.peers[pe.0]).filter(|&peer| peer != 0)
    }

    unsafe fn transfer(&self, transfer: Transfer) -> Result<()> {
        let mut pending = self.pending.lock();
        pending.any = true;
        self.started.gpu.with_context(|| {
            let started = match self.peer_base(transfer.pe) {
                // SAFETY: as the caller promises.
                Some(peer) => unsafe { self.between_peers(peer, transfer) },
                // SAFETY: as the caller promises.
                None => unsafe { self.over_network(transfer, &mut pending) },
            };
            // After a failure, the rows that were started must not outlive the caller's memory.
            let waits = transfer.completion == Completion::Blocking || started.is_err();
            started.and(if waits { self.complete(&mut pending) } else { Ok(()) })
        })
    }

    fn post(&self, _: Pe, _: usize, _: &[u64]) -> Result<()> {
        Err(no_words())
    }

    fn atomic(&self, _: Pe, _: usize, _: Atomic) -> Result<u64> {
        Err(no_words())
    }

    fn compare_swap_half(&self, _: Pe, _: usize, _: u32, _: u32) -> Result<u32> {
        Err(no_words())
    }

    /// A signal travels on the host's transport, which nothing but completion orders against this one.
    fn fence(&self) -> Result<()> {
        self.quiet()
    }

    fn quiet(&self) -> Result<()> {
        let mut pending = self.pending.lock();
        if pending.any { self.started.gpu.with_context(|| self.complete(&mut pending)) } else { Ok(()) }
    }

    fn release(&self) -> Result<()> {
        let Starter { library, gpu, is_ours, .. } = &self.started;
        // A program that started the library may have ended it, which frees the window.
        if !self.started.is_running() {
            return Ok(());
        }
        gpu.with_context(|| {
            self.check_usable()?;
            // SAFETY: the context is current, and the stream is idle.
            unsafe { cuda::call!(cuStreamDestroy_v2(self.stream())) }?;
            // SAFETY: the window isn't used again.
            unsafe { (library.nvshmem_free)(self.base as *mut _) };
            if *is_ours {
                // SAFETY: symmap started the library, and makes no further call.
                unsafe { (library.nvshmemx_hostlib_finalize)() };
            }
            Ok(())
        })
    }
}
