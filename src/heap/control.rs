//! The layout of the control window: host memory on every PE, whatever device the heap is on.

use super::{mailboxes, pipes};
use crate::agreement::{ALIGNMENT, Limits, SizeSlot};

pub const PIPES: usize = mailboxes::BYTES;

/// Where a PE leaves text for PE 0 to collect.
pub const OUTBOX: usize = PIPES + pipes::BYTES;
pub const OUTBOX_BYTES: usize = 64 << 10;

/// Each PE's own size of each block whose sizes differ. The signals follow.
const SIZES: usize = OUTBOX + OUTBOX_BYTES;
const MOST_SLOTS: u64 = 1 << 20;

pub const SIGNAL_BYTES: u64 = 8 << 20;
/// For a node that is short of shared memory.
pub const FEWER_SIGNAL_BYTES: u64 = 256 << 10;

/// What the signals' arena has besides, for exchanges, where the heap has no window in host memory.
pub const STAGING_BYTES: u64 = 128 << 20;

/// There is a slot for every block that could be live, so a small heap has a small control window.
pub fn limits(heap_bytes: u64, signal_bytes: u64, on_host: bool) -> Limits {
    let signal_bytes = signal_bytes + if on_host || signal_bytes < SIGNAL_BYTES { 0 } else { STAGING_BYTES };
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
