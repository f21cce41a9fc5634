//! Transfers on the window. All go in order through one stream of symmap's own.

use std::collections::BTreeMap;
use std::ffi::c_int;

use super::start::{BOUNCE_BYTES, NvshmemLibrary};
use crate::base::address::DeviceAddress;
use crate::base::error::{Error, Result};
use crate::base::ids::{Memory, Pe};
use crate::device::Stream;
use crate::sys::locks::Mutex;
use crate::transport::interface::Window;
use crate::transport::transfer::{Completion, Direction, Transfer};
use crate::transport::wait::Waiter;

/// What the stream has been given since it was last waited for.
#[derive(Default)]
struct Pending {
    /// Whether it has been given any work.
    any: bool,
    /// Whether it has been given transfers over the network, which NVSHMEM completes only at a quiet.
    network: bool,
    /// The offset of the last byte that was put to each PE, if the window has [`NvshmemWindow::quiet_is_early`].
    unconfirmed: BTreeMap<Pe, usize>,
}

/// A block of NVSHMEM's symmetric heap, as a window.
pub struct NvshmemWindow {
    started: NvshmemLibrary,
    base: usize,
    /// The address at which this GPU can load from and store to each PE's window, or 0 if it can't.
    peers: Vec<usize>,
    stream: Stream,
    waiter: Waiter,
    /// See [`NvshmemLibrary::quiet_is_early`].
    quiet_is_early: bool,
    /// Its lock also keeps NVSHMEM's calls from overlapping.
    pending: Mutex<Pending>,
}

impl NvshmemWindow {
    /// Takes the window from the heap of the started library. Collective.
    pub fn new(started: NvshmemLibrary, n_pes: usize, waiter: Waiter) -> Result<Self> {
        let base = started.take_block()?;
        let stream = Stream::on(started.gpu.ordinal)?;
        // SAFETY: the context is current, the address is symmetric, and the PE exists.
        let peer = |pe| unsafe { (started.library.nvshmem_ptr)(base as *const _, pe as c_int) } as usize;
        let peers = started.gpu.with_context(|| Ok((0..n_pes).map(peer).collect()))?;
        Ok(Self {
            quiet_is_early: started.quiet_is_early(),
            started,
            base,
            peers,
            stream,
            waiter,
            pending: Mutex::default(),
        })
    }

    /// Queues a transfer with NVSHMEM's calls on a stream, which unlike its others work on all of its networks.
    ///
    /// # Safety
    /// As for [`Window::transfer`], and the GPU's context is current.
    unsafe fn over_network(&self, transfer: Transfer, pending: &mut Pending) -> Result<()> {
        let Transfer { direction, pe, rows, .. } = transfer;
        self.check_usable()?;
        let library = &self.started.library;
        let bounce = self.bounce_buffer();
        let start = |remote: usize, local: usize, bytes, pending: &mut Pending| {
            let (function, to, from) = match direction {
                Direction::Put => (library.nvshmemx_putmem_nbi_on_stream, remote, local),
                Direction::Get => (library.nvshmemx_getmem_nbi_on_stream, local, remote),
            };
            // SAFETY: both sides lie in NVSHMEM's heap.
            unsafe { function(to as *mut _, from as *const _, bytes, pe.0 as c_int, self.stream.as_raw().cast()) };
            pending.network = true;
            if self.quiet_is_early && direction == Direction::Put && bytes > 0 {
                pending.unconfirmed.insert(pe, remote - self.base + bytes - 1);
            }
        };
        for Transfer { offset, local, .. } in transfer.each_row() {
            let remote = self.base + offset;
            if (self.base..bounce).contains(&local) {
                start(remote, local, rows.bytes, pending);
                continue;
            }
            for done in (0..rows.bytes).step_by(BOUNCE_BYTES) {
                let bytes = (rows.bytes - done).min(BOUNCE_BYTES);
                if direction == Direction::Put {
                    // SAFETY: the caller vouches for the row, and the chunk fits the bounce buffer.
                    unsafe { self.stream.copy(bounce, local + done, bytes) }?;
                }
                start(remote + done, bounce, bytes, pending);
                self.queue_quiet(pending);
                if direction == Direction::Get {
                    // SAFETY: as above.
                    unsafe { self.stream.copy(local + done, bounce, bytes) }?;
                }
            }
        }
        Ok(())
    }

    /// The address of the [`BOUNCE_BYTES`] that follow the window.
    fn bounce_buffer(&self) -> usize {
        self.base + self.started.bytes
    }

    /// Fails if the program has finalized NVSHMEM, or has broken the context with a kernel. A call of NVSHMEM's would then
    /// end the process.
    fn check_usable(&self) -> Result<()> {
        if !self.started.is_running() {
            return Err(Error::Library("NVSHMEM is finalized, and the heap with it. Finalize symmap first.".into()));
        }
        self.stream.poll().unwrap_or(Ok(()))
    }

    fn queue_quiet(&self, pending: &mut Pending) {
        // SAFETY: the library is started, and the context is current.
        unsafe { (self.started.library.nvshmemx_quiet_on_stream)(self.stream.as_raw().cast()) };
        pending.network = false;
    }

    /// Waits until every pending transfer is complete at its target.
    fn complete(&self, pending: &mut Pending) -> Result<()> {
        if pending.network || !pending.unconfirmed.is_empty() {
            self.check_usable()?;
        }
        if pending.network {
            self.queue_quiet(pending);
        }
        // A network card answers a read only after the writes that it has accepted, so reading a byte back confirms them.
        if !pending.unconfirmed.is_empty() {
            let get = self.started.library.nvshmemx_getmem_nbi_on_stream;
            let bounce = self.bounce_buffer();
            for (Pe(pe), offset) in std::mem::take(&mut pending.unconfirmed) {
                // SAFETY: both sides lie in NVSHMEM's heap, and the stream is done with the bounce buffer by then.
                unsafe {
                    get(bounce as *mut _, (self.base + offset) as *const _, 1, pe as c_int, self.stream.as_raw().cast())
                };
            }
            self.queue_quiet(pending);
        }
        self.waiter.for_stream(&self.stream)?;
        pending.any = false;
        Ok(())
    }
}

impl Window for NvshmemWindow {
    fn memory(&self) -> Memory {
        Memory::Gpu(self.started.gpu.ordinal)
    }

    fn base(&self) -> DeviceAddress {
        DeviceAddress::new(self.base)
    }

    fn peer_base(&self, pe: Pe) -> Option<usize> {
        Some(self.peers[pe.0]).filter(|&peer| peer != 0)
    }

    unsafe fn transfer(&self, transfer: Transfer) -> Result<()> {
        let mut pending = self.pending.lock();
        pending.any = true;
        self.started.gpu.with_context(|| {
            let started = match self.peer_base(transfer.pe) {
                // SAFETY: as the caller promises. NVSHMEM would make the same copy, but exit where the driver fails.
                Some(base) => unsafe { self.stream.copy_rows(transfer.as_copy(base)) },
                // SAFETY: as the caller promises.
                None => unsafe { self.over_network(transfer, &mut pending) },
            };
            // After a failure, the rows that were started must not outlive the caller's memory.
            let waits = transfer.completion == Completion::Blocking || started.is_err();
            started.and(if waits { self.complete(&mut pending) } else { Ok(()) })
        })
    }

    /// Signals travel on the host's transport. Only completing the puts orders them before a later signal.
    fn fence(&self) -> Result<()> {
        self.quiet()
    }

    fn quiet(&self) -> Result<()> {
        let mut pending = self.pending.lock();
        if pending.any { self.started.gpu.with_context(|| self.complete(&mut pending)) } else { Ok(()) }
    }

    fn release(&self, has_buffers: bool) -> Result<()> {
        let NvshmemLibrary { library, gpu, is_ours, .. } = &self.started;
        // A program that started the library may have ended it, which frees the window.
        if has_buffers || !self.started.is_running() {
            return Ok(());
        }
        gpu.with_context(|| {
            self.check_usable()?;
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
