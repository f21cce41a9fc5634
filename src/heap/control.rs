//! The layout of the control window: host memory on every PE, whatever device the heap is on.

use super::mailboxes;
use crate::agreement::SizeSlot;

/// Each PE's own size of each block whose sizes differ.
pub const SIZES: usize = mailboxes::BYTES;
pub const SLOTS: SizeSlot = 1 << 20;

/// Where a PE leaves text for PE 0 to collect.
pub const OUTBOX: usize = SIZES + SLOTS as usize * size_of::<u64>();
pub const OUTBOX_BYTES: usize = 256 << 10;

pub const SIGNALS: usize = OUTBOX + OUTBOX_BYTES;
pub const SIGNAL_BYTES: usize = 8 << 20;

pub const BYTES: usize = SIGNALS + SIGNAL_BYTES;

pub fn size_offset(slot: SizeSlot) -> usize {
    SIZES + slot as usize * size_of::<u64>()
}
