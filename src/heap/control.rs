//! The layout of the control window: host memory on every PE, whatever device the heap is on.

use super::mailboxes;
use crate::agreement::{ALIGNMENT, Limits, SizeSlot};

/// Where a PE leaves text for PE 0 to collect.
pub const OUTBOX: usize = mailboxes::BYTES;
pub const OUTBOX_BYTES: usize = 64 << 10;

/// Each PE's own size of each block whose sizes differ. The signals follow.
const SIZES: usize = OUTBOX + OUTBOX_BYTES;
const MOST_SLOTS: u64 = 1 << 20;

pub const SIGNAL_BYTES: u64 = 8 << 20;
/// For a node that is short of shared memory.
pub const FEWER_SIGNAL_BYTES: u64 = 256 << 10;

/// There is a slot for every block that could be live, so a small heap has a small control window.
pub fn limits(heap_bytes: u64, signal_bytes: u64) -> Limits {
    let blocks = (heap_bytes + signal_bytes) / ALIGNMENT + 1;
    Limits { heap_bytes, signal_bytes, slots: blocks.min(MOST_SLOTS) as SizeSlot }
}

pub fn size_offset(slot: SizeSlot) -> usize {
    SIZES + slot as usize * size_of::<u64>()
}

pub fn signals_offset(limits: &Limits) -> usize {
    size_offset(limits.slots).next_multiple_of(ALIGNMENT as usize)
}

pub fn bytes(limits: &Limits) -> usize {
    signals_offset(limits) + limits.signal_bytes as usize
}
