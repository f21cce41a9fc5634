//! The memory behind a PE's own window.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Release};

use rustix::fs::MemfdFlags;
use rustix::mm::{MapFlags, ProtFlags};

use super::mapping::{self, Mapping};
use crate::base::error::{Error, Result};
use crate::device::cuda::Gpu;
use crate::sys::locks::Mutex;

/// The window grows by multiples of this. Each chunk costs every peer some calls of the driver.
const STEP: usize = 8 << 20;

/// A chunk goes back only as a whole, so one small buffer may hold on to this much.
const LARGEST: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Chunk {
    pub offset: usize,
    pub bytes: usize,
    /// No other chunk of the window ever has it.
    pub serial: u64,
}

impl Chunk {
    pub fn end(&self) -> usize {
        self.offset + self.bytes
    }
}

pub struct Chunks {
    pub gpu: Gpu,
    pub base: usize,
    /// Whole steps.
    pub bytes: usize,
    pub granule: usize,
    /// By their offsets. The one at 0 stays, so that a peer has something to try its access on.
    all: Mutex<BTreeMap<usize, (Chunk, Mapping)>>,
    /// It rises whenever a chunk comes or goes. Peers map its file, and so know when their list is out of date.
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

/// The parts of `wanted` that none of `taken` covers, which are in rising order.
fn gaps(wanted: Range<usize>, taken: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let (mut next, mut gaps) = (wanted.start, Vec::new());
    for range in taken.chain(std::iter::once(wanted.end..wanted.end)) {
        let end = range.start.min(wanted.end);
        gaps.extend((next..end).step_by(LARGEST).map(|start| start..end.min(start + LARGEST)));
        next = next.max(range.end);
    }
    gaps
}

impl Chunks {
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
        chunks.back(0..1).map(|()| chunks)
    }

    /// Puts memory behind `offsets`. After a failure, nothing has changed.
    pub fn back(&self, offsets: Range<usize>) -> Result<()> {
        let (wanted, mut all) = (offsets.start / STEP * STEP..offsets.end.next_multiple_of(STEP), self.all.lock());
        let near = all.range(wanted.start.saturating_sub(LARGEST)..wanted.end);
        let gaps = gaps(wanted, near.map(|(_, (chunk, _))| chunk.offset..chunk.end()));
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

    /// Gives up the chunks that lie within `offsets`, after calling `before`. Says whether there were any.
    pub fn vacate(&self, offsets: Range<usize>, before: impl FnOnce()) -> bool {
        let mut all = self.all.lock();
        let within = all.range(offsets.clone()).filter(|(_, (chunk, _))| chunk.end() <= offsets.end);
        let starts: Vec<_> = within.map(|(&start, _)| start).collect();
        if !starts.is_empty() {
            before();
            self.changes.fetch_add(1, Release);
            let _ = self.gpu.with_context(|| Ok(starts.iter().filter_map(|start| all.remove(start)).count()));
        }
        !starts.is_empty()
    }

    pub fn list(&self) -> Vec<Chunk> {
        self.all.lock().values().map(|(chunk, _)| *chunk).collect()
    }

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
