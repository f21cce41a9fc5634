//! Another PE's window, as this one reaches it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Acquire};

use super::chunks::{Chunk, Chunks, shared_word};
use super::line::{Line, Message, kind};
use super::mapping::{self, Mapping};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::device::cuda::{self, Gpu};
use crate::device::{Location, Scratch, Stream};
use crate::diag::report::{self, Topic};
use crate::transport::interface::{Direction, Rows, Transfer};

/// The most that one message relays.
pub const RELAY_BYTES: usize = 1 << 20;

pub struct Peer {
    pe: Pe,
    gpu: Gpu,
    line: Line,
    /// Where its chunks are mapped, if this PE's GPU has access to them.
    pub base: Option<usize>,
    changes: &'static AtomicU64,
    /// The count of changes that `chunks` is known to follow.
    seen: u64,
    /// By their offsets, and with their mappings once they have been needed.
    chunks: BTreeMap<usize, (Chunk, Option<Mapping>)>,
}

fn lost(pe: Pe, cause: std::io::Error) -> Error {
    Error::Library(format!(
        "{pe} can't be asked for its GPU's memory: {cause}. If it is still running, run the PEs as one user and in one \
         network namespace, or set SYMMAP_GPU_TRANSPORT=nvshmem."
    ))
}

/// Sends a request, and gives the answer, whose bytes are still to be read.
fn ask(line: &Line, kind: u64, arguments: [u64; 4], bytes: &[u8]) -> std::io::Result<Result<Message>> {
    line.send(kind, arguments, bytes, None)?;
    let answer = line.receive()?;
    if answer.kind == kind::ANSWER {
        return Ok(Ok(answer));
    }
    let mut text = vec![0; answer.bytes];
    line.read(&mut text)?;
    Ok(Err(Error::Library(String::from_utf8_lossy(&text).into_owned())))
}

impl Peer {
    /// `own` is the window of `my_pe`, which is as large as that of `pe`.
    pub fn connect(job: u64, (my_pe, pe): (Pe, Pe), own: &Chunks) -> Result<Self> {
        let (gpu, lost) = (own.gpu, |cause| lost(pe, cause));
        let line = Line::connect(job, pe).map_err(lost)?;
        let Message { arguments: [high, low, ..], file, .. } =
            ask(&line, kind::HELLO, [my_pe.0 as u64, 0, 0, 0], &[]).map_err(lost)??;
        let changes = file.ok_or(std::io::ErrorKind::InvalidData.into()).and_then(shared_word).map_err(lost)?;
        let mut peer = Self { pe, gpu, line, base: None, changes, seen: 0, chunks: BTreeMap::new() };
        let access = cuda::has_access(gpu.ordinal, [high, low])?;
        if access == Some(false) {
            return Ok(peer);
        }
        // Of a GPU that this process doesn't see, only a trial tells.
        peer.base = Some(gpu.with_context(|| mapping::reserve(own.bytes, own.granule))?);
        if let Err(error) = peer.reach(0..1) {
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

    fn ask(&self, kind: u64, arguments: [u64; 4], bytes: &[u8]) -> Result<Message> {
        let answer = ask(&self.line, kind, arguments, bytes).map_err(|cause| lost(self.pe, cause))?;
        answer.map_err(|error| Error::Library(format!("on {}, {error}", self.pe)))
    }

    fn read(&self, bytes: &mut [u8]) -> Result<()> {
        self.line.read(bytes).map_err(|cause| lost(self.pe, cause))
    }

    /// Brings the list up to date, and unmaps the chunks that have gone. Nothing uses those, or their owner would have kept them.
    pub fn refresh(&mut self) -> Result<()> {
        let changes = self.changes.load(Acquire);
        if changes == self.seen {
            return Ok(());
        }
        let mut list =
            vec![bytemuck::Zeroable::zeroed(); self.ask(kind::LIST, [0; 4], &[])?.bytes / size_of::<Chunk>()];
        self.read(bytemuck::cast_slice_mut::<Chunk, _>(&mut list))?;
        self.gpu.with_context(|| {
            let mut earlier = std::mem::take(&mut self.chunks);
            let kept =
                |chunk: Chunk| earlier.remove(&chunk.offset).filter(|(old, _)| *old == chunk).unwrap_or((chunk, None));
            self.chunks = list.into_iter().map(kept).map(|entry| (entry.0.offset, entry)).collect();
            self.seen = changes;
            Ok(())
        })
    }

    /// Maps what memory there is behind `offsets`, and gives the window's address, if this PE's GPU has access.
    pub fn reach(&mut self, offsets: Range<usize>) -> Result<Option<usize>> {
        let Some(base) = self.base else { return Ok(None) };
        self.refresh()?;
        let overlapping =
            self.chunks.range(..offsets.end).rev().take_while(|(_, (chunk, _))| chunk.end() > offsets.start);
        let missing: Vec<_> =
            overlapping.filter_map(|(_, (chunk, mapping))| mapping.is_none().then_some(*chunk)).collect();
        for chunk in missing {
            let Some(file) = self.ask(kind::EXPORT, [chunk.offset as u64, chunk.serial, 0, 0], &[])?.file else {
                continue;
            };
            // SAFETY: the chunk lies within the reservation, and whatever lay there before is unmapped.
            let import = || unsafe { Mapping::import(file, self.gpu.ordinal, base + chunk.offset, chunk.bytes) };
            self.chunks.insert(chunk.offset, (chunk, Some(self.gpu.with_context(import)?)));
        }
        Ok(Some(base))
    }

    pub fn unmap_all(&mut self) -> Result<()> {
        self.gpu.with_context(|| {
            self.chunks.clear();
            Ok(())
        })
    }

    /// Does a transfer through the host, with the peer's thread at the other end. It is complete on return.
    ///
    /// # Safety
    /// As for [`Window::transfer`](crate::transport::Window::transfer). `finish` waits until `stream` is idle.
    pub unsafe fn relay(&self, transfer: Transfer, stream: &Stream, finish: impl Fn() -> Result<()>) -> Result<()> {
        let Transfer { direction, offset, local, rows, .. } = transfer;
        let passage = Scratch::new(self.gpu.ordinal, Location::Pinned, RELAY_BYTES)?;
        let pass = |remote: usize, at: usize, Rows { count, bytes, remote_pitch, local_pitch }| {
            let (ours, packed) = ((local + at, local_pitch), (passage.address, bytes));
            let arguments = [offset + remote, remote_pitch, bytes, count].map(|word| word as u64);
            let data = std::ptr::slice_from_raw_parts_mut(passage.address as *mut u8, count * bytes);
            // SAFETY: the caller vouches for the rows, and they fit the passage, which the stream is done with between copies.
            unsafe {
                if direction == Direction::Put {
                    stream.copy_rows(packed, ours, bytes, count).and(finish())?;
                    return self.ask(kind::PUT, arguments, &*data).map(drop);
                }
                self.ask(kind::GET, arguments, &[])?;
                self.read(&mut *data)?;
                stream.copy_rows(ours, packed, bytes, count).and(finish())
            }
        };
        if rows.bytes <= RELAY_BYTES {
            return rows.batches(RELAY_BYTES).try_for_each(|(remote, local, rows)| pass(remote, local, rows));
        }
        rows.pieces_of(RELAY_BYTES).try_for_each(|(remote, local, bytes)| pass(remote, local, Rows::one(bytes)))
    }
}
