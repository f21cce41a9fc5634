//! The memory behind a PE's own window.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Release};

use rustix::fs::MemfdFlags;
use rustix::mm::{MapFlags, ProtFlags};

use super::mapping::{self, Mapping};
use crate::base::error::{Error, Result};
use crate::device::Gpu;
use crate::sys::locks::Mutex;

/// The window grows by multiples of this. Each chunk costs every peer some calls of the driver.
const STEP: usize = 8 << 20;

/// The size of the largest chunk. A chunk is freed only as a whole, so one small buffer may hold on to this much.
const LARGEST: usize = 256 << 20;

/// One allocation of the driver's, by its place in a window.
#[derive(Clone, Copy, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Chunk {
    pub offset: usize,
    pub bytes: usize,
    /// Tells this chunk from every other that the window has had, also at the same offset.
    pub serial: u64,
}

impl Chunk {
    pub fn end(&self) -> usize {
        self.offset + self.bytes
    }
}

/// The addresses of this PE's window, and the chunks that are committed there.
pub struct Chunks {
    pub gpu: Gpu,
    pub base: usize,
    /// The window's size, which is a multiple of [`STEP`].
    pub bytes: usize,
    /// The driver's unit of mapping.
    pub granule: usize,
    /// The chunks by their offsets. The chunk at 0 is always there, so that a peer can test whether it can map chunks.
    all: Mutex<BTreeMap<usize, (Chunk, Mapping)>>,
    /// Counts the changes to `all`. It lies in `changes_file`, which peers map, so that they see when their list of chunks is
    /// out of date.
    changes: &'static AtomicU64,
    pub changes_file: OwnedFd,
}

/// Maps the word that `file` holds, for the rest of the process's life.
pub fn shared_word(file: impl AsFd) -> std::io::Result<&'static AtomicU64> {
    let (access, bytes) = (ProtFlags::READ | ProtFlags::WRITE, size_of::<u64>());
    // SAFETY: this makes a new mapping.
    let page = unsafe { rustix::mm::mmap(std::ptr::null_mut(), bytes, access, MapFlags::SHARED, file, 0) }?;
    // SAFETY: the page is never unmapped, and all use the word atomically.
    Ok(unsafe { AtomicU64::from_ptr(page.cast()) })
}

/// The parts of `wanted` that no range of `taken` covers, cut to at most [`LARGEST`]. `taken` is in rising order.
fn gaps(wanted: Range<usize>, taken: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut gaps = Vec::new();
    let mut next = wanted.start;
    for range in taken.chain(std::iter::once(wanted.end..wanted.end)) {
        let end = range.start.min(wanted.end);
        gaps.extend((next..end).step_by(LARGEST).map(|start| start..end.min(start + LARGEST)));
        next = next.max(range.end);
    }
    gaps
}

impl Chunks {
    /// Reserves the addresses of a window of at least `bytes`, and commits its first chunk.
    pub fn new(gpu: Gpu, bytes: usize) -> Result<Self> {
        let granule = gpu.with_context(|| mapping::granule(gpu.ordinal))?;
        if !STEP.is_multiple_of(granule) {
            return Err(Error::Unsupported(format!(
                "the GPU maps memory in granules of {granule} bytes. Set SYMMAP_GPU_TRANSPORT=nvshmem."
            )));
        }
        let count_changes = || -> std::io::Result<_> {
            let file = rustix::fs::memfd_create("symmap", MemfdFlags::CLOEXEC)?;
            rustix::fs::ftruncate(&file, size_of::<u64>() as u64)?;
            Ok((shared_word(&file)?, file))
        };
        let (changes, changes_file) = count_changes()
            .map_err(|cause| Error::Library(format!("shared memory can't be made: {cause}. Raise ulimit -n.")))?;
        let bytes = bytes.next_multiple_of(STEP);
        let base = gpu.with_context(|| mapping::reserve(bytes, granule)).map_err(|error| {
            Error::OutOfMemory(format!("the heap's addresses can't be had: {error} Set a lower SYMMAP_HEAP_SIZE."))
        })?;
        let chunks = Self { gpu, base, bytes, granule, all: Mutex::default(), changes, changes_file };
        chunks.commit(0..1)?;
        Ok(chunks)
    }

    /// Puts memory behind `offsets`. After a failure, nothing has changed.
    pub fn commit(&self, offsets: Range<usize>) -> Result<()> {
        let wanted = offsets.start / STEP * STEP..offsets.end.next_multiple_of(STEP);
        let mut all = self.all.lock();
        let nearby = all.range(wanted.start.saturating_sub(LARGEST)..wanted.end);
        let gaps = gaps(wanted, nearby.map(|(_, (chunk, _))| chunk.offset..chunk.end()));
        if gaps.is_empty() {
            return Ok(());
        }
        // SAFETY: a gap is whole steps of the reservation.
        let create =
            |gap: &Range<usize>| unsafe { Mapping::create(self.gpu.ordinal, self.base + gap.start, gap.len()) };
        let mappings: Vec<_> = self.gpu.with_context(|| gaps.iter().map(create).collect())?;
        for (gap, mapping) in gaps.into_iter().zip(mappings) {
            let serial = self.changes.fetch_add(1, Release);
            all.insert(gap.start, (Chunk { offset: gap.start, bytes: gap.len(), serial }, mapping));
        }
        Ok(())
    }

    /// Frees the chunks that lie wholly within `offsets`, and says whether there were any. If so, it calls `before` first.
    pub fn decommit(&self, offsets: Range<usize>, before: impl FnOnce()) -> bool {
        let mut all = self.all.lock();
        let within = all.range(offsets.clone()).filter(|(_, (chunk, _))| chunk.end() <= offsets.end);
        let starts: Vec<_> = within.map(|(&start, _)| start).collect();
        if starts.is_empty() {
            return false;
        }
        before();
        self.changes.fetch_add(1, Release);
        // Dropping a mapping calls the driver, which needs the context. If that can't be had, the chunks stay.
        let _ = self.gpu.with_context(|| {
            for start in &starts {
                all.remove(start);
            }
            Ok(())
        });
        true
    }

    /// The chunks, in the order of their offsets.
    pub fn list(&self) -> Vec<Chunk> {
        self.all.lock().values().map(|(chunk, _)| *chunk).collect()
    }

    /// A file from which a peer can map the chunk at `offset`. There is none if the chunk with that `serial` is gone.
    pub fn export(&self, offset: usize, serial: u64) -> Result<Option<OwnedFd>> {
        let all = self.all.lock();
        let found = all.get(&offset).filter(|(chunk, _)| chunk.serial == serial);
        found.map(|(_, mapping)| self.gpu.with_context(|| mapping.export())).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_fill_what_is_not_taken_and_none_is_too_large() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut edges: Vec<_> = (0..2 * random.usize(..4)).map(|_| random.usize(..100) * STEP).collect();
            edges.sort_unstable();
            let taken: Vec<_> = edges.chunks(2).map(|pair| pair[0]..pair[1]).collect();
            let start = random.usize(..100) * STEP;
            let wanted = start..start + random.usize(1..100) * STEP;
            let gaps = gaps(wanted.clone(), taken.iter().cloned());
            assert!(gaps.iter().all(|gap| (1..=LARGEST).contains(&gap.len())));
            for offset in (0..200).map(|step| step * STEP) {
                let count = |ranges: &[Range<usize>]| ranges.iter().filter(|range| range.contains(&offset)).count();
                assert_eq!(count(&gaps), usize::from(wanted.contains(&offset) && count(&taken) == 0));
            }
        }
    }
}
