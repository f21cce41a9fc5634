//! Applying the updates that have reached their PE, by the CPU or by a kernel.

use super::batch::{Entry, INDEX_MASK};
use crate::base::error::Result;
use crate::device::{self, Engine, Kernel, Location, Scratch};
use crate::operator::{CombiningLoop, Operator};
use crate::team::Team;
use crate::transport::copy::prepare_to_write;
use crate::transport::racy;
use bytemuck::Pod;

/// The loop that applies `entries` to the host memory at `table`. All their indices lie within the table.
pub struct ApplyOnHost<'a> {
    pub table: usize,
    pub entries: &'a [Entry],
}

impl CombiningLoop for ApplyOnHost<'_> {
    unsafe fn run<T: Pod>(self, combine: impl Fn(T, T) -> T) {
        // The indices are scattered, so nearly every one misses the cache. The loop prefetches this many entries ahead.
        const AHEAD: usize = 24;
        for (position, [key, value]) in self.entries.iter().enumerate() {
            if let Some([later, _]) = self.entries.get(position + AHEAD) {
                prepare_to_write(self.table + (later & INDEX_MASK) as usize * size_of::<T>());
            }
            let element = self.table + (key & INDEX_MASK) as usize * size_of::<T>();
            let value = bytemuck::pod_read_unaligned(&value.to_le_bytes()[..size_of::<T>()]);
            // SAFETY: the index lies within the table.
            unsafe { racy::store(element, combine(racy::load(element), value)) };
        }
    }
}

/// Applies `entries` to a table in GPU memory, by a kernel.
///
/// # Safety
/// The table is aligned, and every index lies within it.
pub unsafe fn apply_on_gpu(team: &Team, table: usize, mut entries: Vec<Entry>, operator: Operator) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    for [key, _] in &mut entries {
        *key &= INDEX_MASK;
    }
    // Rounding depends on the order of an element's updates. The kernel keeps that order if they are adjacent.
    if operator.is_on_reals() {
        entries.sort_by_key(|[index, _]| *index);
    }
    let ordinal = device::ordinal_of(table)?;
    let engine = Engine::of(ordinal)?;
    let bytes = size_of_val(&entries[..]);
    let on_gpu = Scratch::new(ordinal, Location::Device, bytes)?;
    let [kind, op] = operator.kernel_codes();
    let arguments = [table as u64, on_gpu.address as u64, entries.len() as u64, kind, op];
    let blocks = entries.len().div_ceil(device::THREADS);
    // SAFETY: the entries and their copy stay until the wait has ended.
    let copied = unsafe { engine.stream.copy(on_gpu.address, entries.as_ptr() as usize, bytes) };
    // SAFETY: as the caller promises.
    let queued = copied.and_then(|()| unsafe { engine.launch(Kernel::Apply, blocks, arguments) });
    let finished = team.waiter.for_stream(&engine.stream);
    queued.and(finished)
}
