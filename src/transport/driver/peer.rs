//! Another PE's window, as this PE accesses it: through mappings of its chunks, or else by relay.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Acquire};

use super::chunks::{Chunk, Chunks, shared_word};
use super::mapping::{self, Mapping};
use super::socket::{Header, Socket, opcode};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::device::{self, Gpu, Location, Scratch, Stream};
use crate::diag::report::{self, Topic};
use crate::transport::transfer::{Direction, Rows, Transfer};

/// The most that one message relays.
pub const RELAY_BYTES: usize = 1 << 20;

/// The connection to another PE's server, and this PE's view of that PE's window.
pub struct Peer {
    pe: Pe,
    /// This PE's own GPU.
    gpu: Gpu,
    socket: Socket,
    /// Where the peer's window starts in this process, if this PE's GPU can map its chunks.
    pub base: Option<usize>,
    /// The peer's counter of changes to its chunks.
    changes: &'static AtomicU64,
    /// The value of `changes` just before `chunks` was last listed.
    listed_changes: u64,
    /// The peer's chunks by their offsets. Each is mapped when it is first needed.
    chunks: BTreeMap<usize, (Chunk, Option<Mapping>)>,
}

fn unreachable_peer(pe: Pe, cause: std::io::Error) -> Error {
    Error::Library(format!(
        "{pe} can't be asked for its GPU's memory: {cause}. If it is still running, run the PEs as one user and in one \
         network namespace, or set SYMMAP_GPU_TRANSPORT=nvshmem."
    ))
}

/// Sends a request, and gives the answer, whose payload is still to be read.
///
/// The outer error is the socket's, and the inner error is the peer's.
fn ask(socket: &Socket, opcode: u64, arguments: [u64; 4], bytes: &[u8]) -> std::io::Result<Result<Header>> {
    socket.send(opcode, arguments, bytes, None)?;
    let answer = socket.receive()?;
    if answer.opcode == opcode::ANSWER {
        return Ok(Ok(answer));
    }
    let mut text = vec![0; answer.bytes];
    socket.read(&mut text)?;
    Ok(Err(Error::Library(String::from_utf8_lossy(&text).into_owned())))
}

impl Peer {
    /// Connects to the server of `pe`, and finds out whether this PE's GPU can map its chunks.
    ///
    /// `own` is this PE's window, which has the size of every other PE's.
    pub fn connect(job: u64, my_pe: Pe, pe: Pe, own: &Chunks) -> Result<Self> {
        let gpu = own.gpu;
        let explain = |cause| unreachable_peer(pe, cause);
        let socket = Socket::connect(job, pe).map_err(explain)?;
        let Header { arguments: [high, low, ..], file, .. } =
            ask(&socket, opcode::HELLO, [my_pe.0 as u64, 0, 0, 0], &[]).map_err(explain)??;
        let changes = file.ok_or(std::io::ErrorKind::InvalidData.into()).and_then(shared_word).map_err(explain)?;
        let mut peer = Self { pe, gpu, socket, base: None, changes, listed_changes: 0, chunks: BTreeMap::new() };
        let access = device::has_access(gpu.ordinal, [high, low])?;
        if access == Some(false) {
            return Ok(peer);
        }
        // If this process doesn't see the peer's GPU, only an attempt tells whether its memory can be mapped.
        peer.base = Some(gpu.with_context(|| mapping::reserve(own.bytes, own.granule))?);
        if let Err(error) = peer.map_chunks(0..1) {
            peer.base = None;
            let cure = match access {
                None => " Let each PE see all of the node's GPUs (in Slurm: --gpus-per-node and --gpu-bind=none).",
                Some(_) => "",
            };
            report::warn_once(
                Topic::PeerGpu,
                format_args!(
                    "the GPU memory of {pe} can't be mapped here, so data goes through the host, which is slower: {error}{cure}"
                ),
            );
        }
        Ok(peer)
    }

    fn ask(&self, opcode: u64, arguments: [u64; 4], bytes: &[u8]) -> Result<Header> {
        let answer = ask(&self.socket, opcode, arguments, bytes).map_err(|cause| unreachable_peer(self.pe, cause))?;
        answer.map_err(|error| Error::Library(format!("on {}, {error}", self.pe)))
    }

    fn read(&self, bytes: &mut [u8]) -> Result<()> {
        self.socket.read(bytes).map_err(|cause| unreachable_peer(self.pe, cause))
    }

    /// Updates the list of chunks, and unmaps the chunks that have gone. No transfer uses those, or the peer would have kept
    /// them.
    pub fn refresh(&mut self) -> Result<()> {
        let changes = self.changes.load(Acquire);
        if changes == self.listed_changes {
            return Ok(());
        }
        let answer = self.ask(opcode::LIST, [0; 4], &[])?;
        let mut list = vec![bytemuck::Zeroable::zeroed(); answer.bytes / size_of::<Chunk>()];
        self.read(bytemuck::cast_slice_mut::<Chunk, _>(&mut list))?;
        self.gpu.with_context(|| {
            let mut earlier = std::mem::take(&mut self.chunks);
            for chunk in list {
                let unchanged = earlier.remove(&chunk.offset).filter(|(old, _)| *old == chunk);
                self.chunks.insert(chunk.offset, unchanged.unwrap_or((chunk, None)));
            }
            // What is left in `earlier` is unmapped as it is dropped, with the context still current.
            self.listed_changes = changes;
            Ok(())
        })
    }

    /// Maps the peer's chunks that overlap `offsets`, and gives the address of its window. That is `None` if this PE's GPU
    /// can't map them.
    pub fn map_chunks(&mut self, offsets: Range<usize>) -> Result<Option<usize>> {
        let Some(base) = self.base else { return Ok(None) };
        self.refresh()?;
        let overlapping =
            self.chunks.range(..offsets.end).rev().take_while(|(_, (chunk, _))| chunk.end() > offsets.start);
        let missing: Vec<_> =
            overlapping.filter_map(|(_, (chunk, mapping))| mapping.is_none().then_some(*chunk)).collect();
        for chunk in missing {
            let Some(file) = self.ask(opcode::EXPORT, [chunk.offset as u64, chunk.serial, 0, 0], &[])?.file else {
                continue;
            };
            // SAFETY: the chunk lies within the reservation, and whatever lay there before is unmapped.
            let import = || unsafe { Mapping::import(file, self.gpu.ordinal, base + chunk.offset, chunk.bytes) };
            self.chunks.insert(chunk.offset, (chunk, Some(self.gpu.with_context(import)?)));
        }
        Ok(Some(base))
    }

    /// Unmaps all of the peer's chunks.
    pub fn unmap_all(&mut self) -> Result<()> {
        self.gpu.with_context(|| {
            self.chunks.clear();
            Ok(())
        })
    }

    /// Does a transfer through the host, with the peer's server at the other end. It is complete on return.
    ///
    /// # Safety
    /// As for [`Window::transfer`](crate::transport::Window::transfer). `finish` waits until `stream` is idle.
    pub unsafe fn relay(&self, transfer: Transfer, stream: &Stream, finish: impl Fn() -> Result<()>) -> Result<()> {
        let staging = Scratch::new(self.gpu.ordinal, Location::Pinned, RELAY_BYTES)?;
        let pass = |part: Transfer| {
            let Rows { count, bytes, remote_pitch, .. } = part.rows;
            let arguments = [part.offset.get(), remote_pitch, bytes, count].map(|word| word as u64);
            let packed = std::ptr::slice_from_raw_parts_mut(staging.address as *mut u8, count * bytes);
            let pack = part.packing(staging.address);
            let copy_and_wait = |copy| {
                // SAFETY: the caller vouches for the local rows, and packed they fit the staging buffer.
                let queued = unsafe { stream.copy_rows(copy) };
                // Some rows may be queued even after a failure.
                let finished = finish();
                queued.and(finished)
            };
            if part.direction == Direction::Put {
                copy_and_wait(pack)?;
                // SAFETY: the staging buffer is host memory, and the stream is done with it.
                self.ask(opcode::PUT, arguments, unsafe { &*packed })?;
                Ok(())
            } else {
                self.ask(opcode::GET, arguments, &[])?;
                // SAFETY: the staging buffer is host memory, and the stream is done with it.
                self.read(unsafe { &mut *packed })?;
                copy_and_wait(pack.reversed())
            }
        };
        if transfer.rows.bytes <= RELAY_BYTES {
            return transfer.batches(RELAY_BYTES).try_for_each(pass);
        }
        transfer.chunks(RELAY_BYTES).try_for_each(pass)
    }
}
