//! The layout of the control window: host memory on every PE, whatever device the heap is on.

use super::{mailboxes, pipes};
use crate::agreement::{ALIGNMENT, Limits, SizeSlot};

pub const PIPES: usize = mailboxes::BYTES;

/// Not 0 while a kernel of this PE has had a signal refused, and the program has yet to be told. A neighbour's kernel may be
/// waiting for that signal.
pub const ALARM: usize = PIPES + pipes::BYTES;

/// A count of the hazards that have ever been used, and then those, each in a cache line of its own.
pub const HAZARDS: usize = ALARM + HAZARD_BYTES;
pub const HAZARD_BYTES: usize = 64;
pub const MOST_HAZARDS: usize = 256;

pub const TICKET_BYTES: usize = 16;

/// Each PE's own size of each block whose sizes differ. The tickets follow, and then the signals.
const SIZES: usize = HAZARDS + (1 + MOST_HAZARDS) * HAZARD_BYTES;
const MOST_SLOTS: u64 = 1 << 20;
const MOST_TICKETS: u32 = 1 << 17;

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

/// The offset of the tickets, and their number.
pub fn tickets(limits: &Limits) -> (usize, u32) {
    // A CPU holds a load back behind a store to the same place in another page, as that of the first hazard would be.
    (size_offset(limits.slots).next_multiple_of(4096) + (HAZARDS + 2048) % 4096, limits.slots.min(MOST_TICKETS))
}

pub fn signals_offset(limits: &Limits) -> usize {
    let (start, count) = tickets(limits);
    (start + (count as usize + 1) * TICKET_BYTES).next_multiple_of(ALIGNMENT as usize)
}

pub fn bytes(limits: &Limits) -> usize {
    signals_offset(limits) + limits.signal_bytes as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transports_leave_room_for_the_other_windows() {
        let most = mailboxes::BYTES + bytes(&limits(1 << 50, SIGNAL_BYTES, true));
        assert!((most as u64) < crate::transport::capacity::OVERHEAD_BYTES, "{most}");
    }
}
