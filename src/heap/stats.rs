//! Figures on the heap and on traffic, as plain data.

use super::state::Heap;
use crate::diag::label::Label;
use crate::directory;
use crate::transport::Path;

/// One PE's figures, from [`Runtime::stats`](crate::Runtime::stats).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The size that the heap may reach.
    pub heap_bytes: u64,
    /// What the blocks that are live on this PE take.
    pub used_bytes: u64,
    /// The highest offset that a symmetric block has reached, gaps included. It is the same on every PE.
    pub high_water_bytes: u64,
    /// A `SYMMAP_HEAP_SIZE` that would do for this PE's run so far, with an eighth to spare.
    pub suggested_heap_bytes: u64,
    /// How many symmetric buffers have been allocated.
    pub allocations: u64,
    /// Bytes put and got by loads and stores. The three counts are 0 unless `SYMMAP_STATS` is on.
    pub shared_memory_bytes: u64,
    /// Bytes put and got through OpenSHMEM or MPI.
    pub network_bytes: u64,
    /// Bytes put and got on a heap in GPU memory.
    pub gpu_bytes: u64,
    /// The largest few symmetric buffers so far, largest first, each with its size on the PE where that is largest.
    pub largest: Vec<BufferStats>,
    /// The buffers that are live on this PE, each with its size here.
    pub live: Vec<BufferStats>,
}

/// A buffer in [`Stats`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BufferStats {
    /// Its variable, as far as that is known.
    pub name: &'static str,
    /// Its source line, or its module and offset.
    pub place: &'static str,
    /// Its size.
    pub bytes: u64,
}

impl Heap {
    /// The size that it may reach.
    pub fn bytes(&self) -> u64 {
        self.bound().map_or(u64::MAX, |window| window.bytes() as u64).min(self.room.bytes)
    }

    pub fn stats(&self) -> Stats {
        let asymmetric = self.upper.lock().loft.high_water;
        let usage = self.usage.lock();
        let tables = directory::read();
        let describe = |bytes: usize, label: &'static Label| BufferStats {
            name: &label.name,
            place: &label.place,
            bytes: bytes as u64,
        };
        let (high_water_bytes, needed) = (usage.high_water, usage.high_water + asymmetric);
        Stats {
            heap_bytes: self.bytes(),
            used_bytes: tables.in_heap().map(|(block, _)| block.len() as u64).sum(),
            high_water_bytes,
            suggested_heap_bytes: (needed + needed / 8).max(1).next_multiple_of(1 << 20),
            allocations: usage.allocations,
            shared_memory_bytes: self.traffic.on(Path::SharedMemory),
            network_bytes: self.traffic.on(Path::Network),
            gpu_bytes: self.traffic.on(Path::Gpu),
            largest: usage.largest.iter().map(|&(bytes, label)| describe(bytes, label)).collect(),
            live: tables.in_heap().map(|(_, buffer)| describe(buffer.bytes, buffer.label)).collect(),
        }
    }
}
