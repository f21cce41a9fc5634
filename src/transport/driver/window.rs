//! Transfers on the window. All go in order through one stream.

use std::ops::Range;
use std::sync::Arc;

use super::chunks::Chunks;
use super::peer::Peer;
use super::server::Server;
use crate::base::error::{Error, Result};
use crate::base::ids::{Memory, Pe};
use crate::base::size::Size;
use crate::device::Stream;
use crate::device::cuda::Gpu;
use crate::sys::locks::Mutex;
use crate::transport::interface::{Completion, Transfer, Window};
use crate::transport::wait::Waiter;

pub struct DriverWindow {
    server: Arc<Server>,
    bytes: usize,
    stream: Stream,
    waiter: Waiter,
    /// Whether the stream has been given work since it was last waited for.
    is_pending: Mutex<bool>,
}

impl DriverWindow {
    /// It involves no other PE. `job` is a number that all PEs share with each other alone.
    pub fn new(ordinal: u32, bytes: usize, job: u64, waiter: Waiter) -> Result<Self> {
        let (gpu, pes) = (Gpu::get(ordinal)?, (waiter.transport.my_pe(), waiter.transport.n_pes()));
        let stream = Stream::new(gpu)?;
        let own = Chunks::new(gpu, bytes)?;
        Ok(Self { server: Server::start(job, pes, own)?, bytes, stream, waiter, is_pending: false.into() })
    }

    fn with_peer<T>(&self, pe: Pe, body: impl FnOnce(&mut Peer) -> Result<T>) -> Result<T> {
        let Server { job, my_pe, own, peers, .. } = &*self.server;
        match &mut *peers[pe.0].lock() {
            Some(peer) => body(peer),
            vacant => body(vacant.insert(Peer::connect(*job, (*my_pe, pe), own)?)),
        }
    }

    fn finish(&self) -> Result<()> {
        self.waiter.for_stream(&self.stream)
    }
}

impl Window for DriverWindow {
    fn memory(&self) -> Memory {
        Memory::Gpu(self.stream.gpu.ordinal)
    }

    fn base(&self) -> usize {
        self.server.own.base
    }

    fn peer_base(&self, pe: Pe) -> Option<usize> {
        if pe == self.server.my_pe { Some(self.base()) } else { self.with_peer(pe, |peer| Ok(peer.base)).ok()? }
    }

    fn back(&self, offsets: Range<usize>) -> Result<()> {
        let Server { own, .. } = &*self.server;
        match own.back(offsets.clone()) {
            Err(Error::OutOfMemory(_)) if self.server.wait_for_guests() => self.back(offsets),
            Err(Error::OutOfMemory(_)) => Err(Error::OutOfMemory(format!(
                "CUDA device {} has {} free, and {} is needed. Map less, or give each PE a GPU of its own: see symmap_node_pe().",
                own.gpu.ordinal,
                Size(own.gpu.free_bytes()? as u64),
                Size(offsets.len() as u64)
            ))),
            result => result,
        }
    }

    fn reach(&self, pe: Pe, offsets: Range<usize>) -> Result<Option<usize>> {
        if pe == self.server.my_pe { Ok(Some(self.base())) } else { self.with_peer(pe, |peer| peer.reach(offsets)) }
    }

    unsafe fn vacate(&self, offsets: Range<usize>) {
        // The first chunk stays, and the last may end beyond the window.
        let end = if offsets.end >= self.bytes { usize::MAX } else { offsets.end.max(1) };
        // A transfer may still read a source that the program has unmapped too soon, and a fault would end the context.
        if self.server.own.vacate(offsets.start.max(1)..end, || _ = self.stream.block()) {
            self.server.tell_guests();
        }
    }

    fn settle(&self) {
        self.server.wait_for_guests();
    }

    unsafe fn transfer(&self, transfer: Transfer) -> Result<()> {
        let Transfer { pe, offset, rows, completion, .. } = transfer;
        if rows.count == 0 || rows.bytes == 0 {
            return Ok(());
        }
        let Some(base) = self.reach(pe, offset..offset + (rows.count - 1) * rows.remote_pitch + rows.bytes)? else {
            // SAFETY: as the caller promises.
            return self.with_peer(pe, |peer| unsafe { peer.relay(transfer, &self.stream, || self.finish()) });
        };
        let ((to, from), mut is_pending) = (transfer.sides(base), self.is_pending.lock());
        // SAFETY: as the caller promises.
        let started = unsafe { self.stream.copy_rows(to, from, rows.bytes, rows.count) };
        // After a failure, the rows that were started must not outlive the caller's memory.
        *is_pending = completion == Completion::Deferred && started.is_ok();
        if *is_pending { Ok(()) } else { started.and(self.finish()) }
    }

    /// A signal travels on the host's transport, which nothing but completion orders against this one.
    fn fence(&self) -> Result<()> {
        self.quiet()
    }

    fn quiet(&self) -> Result<()> {
        let mut is_pending = self.is_pending.lock();
        if *is_pending { self.finish().map(|()| *is_pending = false) } else { Ok(()) }
    }

    fn release(&self, has_buffers: bool) -> Result<()> {
        if !has_buffers {
            self.server.own.vacate(0..usize::MAX, || ());
        }
        self.server.stop()
    }
}
