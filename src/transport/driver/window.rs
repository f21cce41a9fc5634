//! Transfers on the window. All go in order through one stream.

use std::ops::Range;
use std::sync::Arc;

use super::chunks::Chunks;
use super::peer::Peer;
use super::server::Server;
use crate::base::address::{ByteRange, DeviceAddress, Offset};
use crate::base::error::{Error, Result};
use crate::base::ids::{Memory, Pe};
use crate::base::size::Size;
use crate::device::{GpuName, Stream};
use crate::sys::locks::Mutex;
use crate::transport::interface::Window;
use crate::transport::transfer::{Completion, Transfer};
use crate::transport::wait::Waiter;

/// This PE's window in GPU memory, and its access to the windows of the node's other PEs.
pub struct DriverWindow {
    server: Arc<Server>,
    bytes: usize,
    stream: Stream,
    waiter: Waiter,
    /// Whether the stream has been given work since it was last waited for.
    is_pending: Mutex<bool>,
}

impl DriverWindow {
    /// Makes a window of `bytes` on the GPU `ordinal`. This involves no other PE.
    ///
    /// `job` is a number that is the same on every PE, and that no other job has.
    pub fn new(ordinal: u32, bytes: usize, job: u64, my_pe: Pe, n_pes: usize, waiter: Waiter) -> Result<Self> {
        let stream = Stream::on(ordinal)?;
        let own = Chunks::new(stream.gpu, bytes)?;
        let server = Server::start(job, my_pe, n_pes, own)?;
        Ok(Self { server, bytes, stream, waiter, is_pending: false.into() })
    }

    /// Runs `body` on the connection to `pe`, which is made on first use.
    fn with_peer<T>(&self, pe: Pe, body: impl FnOnce(&mut Peer) -> Result<T>) -> Result<T> {
        let Server { job, my_pe, own, peers, .. } = &*self.server;
        match &mut *peers[pe.0].lock() {
            Some(peer) => body(peer),
            vacant => body(vacant.insert(Peer::connect(*job, *my_pe, pe, own)?)),
        }
    }

    /// Waits until the stream is idle.
    fn finish(&self) -> Result<()> {
        self.waiter.for_stream(&self.stream)
    }
}

impl Window for DriverWindow {
    fn memory(&self) -> Memory {
        Memory::Gpu(self.stream.gpu.ordinal)
    }

    fn base(&self) -> DeviceAddress {
        DeviceAddress::new(self.server.own.base)
    }

    fn peer_base(&self, pe: Pe) -> Option<usize> {
        if pe == self.server.my_pe { Some(self.base().get()) } else { self.with_peer(pe, |peer| Ok(peer.base)).ok()? }
    }

    fn commit_memory(&self, offsets: Range<Offset>) -> Result<()> {
        let Server { own, .. } = &*self.server;
        match own.commit(offsets.get()) {
            // Chunks that this PE has decommitted take up memory until its peers have unmapped them.
            Err(Error::OutOfMemory(_)) if self.server.wait_for_importers() => self.commit_memory(offsets),
            Err(Error::OutOfMemory(_)) => Err(Error::OutOfMemory(format!(
                "{} has {} free, and {} is needed. Map less, or give each PE a GPU of its own: see symmap_node_pe().",
                GpuName(own.gpu.ordinal),
                Size(own.gpu.free_bytes()? as u64),
                Size(offsets.len() as u64)
            ))),
            result => result,
        }
    }

    fn map_peer(&self, pe: Pe, offsets: Range<Offset>) -> Result<Option<usize>> {
        if pe == self.server.my_pe {
            Ok(Some(self.base().get()))
        } else {
            self.with_peer(pe, |peer| peer.map_chunks(offsets.get()))
        }
    }

    unsafe fn decommit(&self, offsets: Range<Offset>) {
        // The chunk at offset 0 always stays. The last chunk may end beyond the window, whose size was rounded up.
        let offsets = offsets.get();
        let end = if offsets.end >= self.bytes { usize::MAX } else { offsets.end.max(1) };
        // A transfer may still read a source that the program has unmapped too soon, and a fault would break the
        // GPU's context. So the stream is drained first.
        if self.server.own.decommit(offsets.start.max(1)..end, || _ = self.stream.block()) {
            self.server.notify_importers();
        }
    }

    fn wait_for_decommits(&self) {
        self.server.wait_for_importers();
    }

    unsafe fn transfer(&self, transfer: Transfer) -> Result<()> {
        let Transfer { pe, offset, rows, completion, .. } = transfer;
        if rows.count == 0 || rows.bytes == 0 {
            return Ok(());
        }
        let Some(base) = self.map_peer(pe, offset..offset + (rows.count - 1) * rows.remote_pitch + rows.bytes)? else {
            // SAFETY: as the caller promises.
            return self.with_peer(pe, |peer| unsafe { peer.relay(transfer, &self.stream, || self.finish()) });
        };
        let mut is_pending = self.is_pending.lock();
        // SAFETY: as the caller promises.
        let started = unsafe { self.stream.copy_rows(transfer.as_copy(base)) };
        // After a failure, the rows that were started must not outlive the caller's memory.
        *is_pending = completion == Completion::Deferred && started.is_ok();
        if *is_pending { Ok(()) } else { started.and(self.finish()) }
    }

    /// Signals travel on the host's transport. Only completing the puts orders them before a later signal.
    fn fence(&self) -> Result<()> {
        self.quiet()
    }

    fn quiet(&self) -> Result<()> {
        let mut is_pending = self.is_pending.lock();
        if *is_pending {
            self.finish()?;
            *is_pending = false;
        }
        Ok(())
    }

    fn release(&self, has_buffers: bool) -> Result<()> {
        if !has_buffers {
            self.server.own.decommit(0..usize::MAX, || ());
        }
        self.server.stop()
    }
}
