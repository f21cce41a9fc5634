//! The layout of the control window, which is host memory on every PE, whatever device the heap is on.
//!
//! In order, it holds the world team's channel, the kernel monitor's alarm, the IPC handle of the heap on a GPU, the hazards, the size table, the handle table, and the
//! arena for signals.

use crate::base::address::Offset;
use crate::device::ExportedMemory;
use crate::heap::SizeTable;
use crate::heap::symmetric::{ALIGNMENT, ArenaSizes, SizeSlot};
use crate::kernel::KernelMonitor;
use crate::reference::{HandleTable, Hazards};
use crate::team::Channel;

pub const ALARM: Offset = Offset::new(Channel::BYTES);
pub const GPU_WINDOW: Offset = ALARM.spanning(KernelMonitor::ALARM_BYTES).end;
pub const HAZARDS: Offset = GPU_WINDOW.spanning(size_of::<ExportedMemory>().next_multiple_of(128)).end;
pub const SIZE_TABLE: Offset = HAZARDS.spanning(Hazards::BYTES).end;

const MOST_SIZE_SLOTS: u64 = 1 << 20;
const MOST_HANDLE_SLOTS: u32 = 1 << 17;

/// The size of the arena for signals.
pub const SIGNAL_BYTES: u64 = 8 << 20;

/// Its size on a node that is short of shared memory.
pub const FEWER_SIGNAL_BYTES: u64 = 256 << 10;

/// Extra bytes in that arena, for exchanges' staging memory, where the heap has no window in host memory.
const STAGING_BYTES: u64 = 128 << 20;

/// Further extra bytes in that case, for exchanges that grow, and for teams that are split where the library has no messages.
pub const TEAM_BYTES: u64 = 64 << 20;

/// There is a slot for every block that could be live, so a small heap has a small control window.
pub fn arena_sizes(heap_bytes: u64, signal_bytes: u64, on_host: bool) -> ArenaSizes {
    let is_short_of_memory = signal_bytes < SIGNAL_BYTES;
    let signal_bytes = signal_bytes + if on_host || is_short_of_memory { 0 } else { STAGING_BYTES + TEAM_BYTES };
    let blocks = (heap_bytes + signal_bytes) / ALIGNMENT as u64 + 1;
    ArenaSizes {
        heap_bytes: heap_bytes as usize,
        signal_bytes: signal_bytes as usize,
        slots: blocks.min(MOST_SIZE_SLOTS) as SizeSlot,
    }
}

pub fn handle_slots(sizes: &ArenaSizes) -> u32 {
    sizes.slots.min(MOST_HANDLE_SLOTS)
}

pub fn handle_table_offset(sizes: &ArenaSizes) -> Offset {
    // A CPU holds a load back behind a store to the same place in another 4 KiB page. A transfer stores to a hazard and then loads a
    // handle slot, so the first of each lie half a page apart.
    let size_table_end = SIZE_TABLE + sizes.slots as usize * SizeTable::SLOT_BYTES;
    size_table_end.align_up(4096) + (HAZARDS.get() + 2048) % 4096
}

pub fn signals_offset(sizes: &ArenaSizes) -> Offset {
    (handle_table_offset(sizes) + HandleTable::bytes(handle_slots(sizes))).align_up(ALIGNMENT)
}

/// The size of the whole window.
pub fn bytes(sizes: &ArenaSizes) -> usize {
    (signals_offset(sizes) + sizes.signal_bytes).get()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transports_leave_room_for_the_other_windows() {
        let most = Channel::BOOTSTRAP_BYTES + bytes(&arena_sizes(1 << 50, SIGNAL_BYTES, true));
        assert!((most as u64) < crate::transport::capacity::OVERHEAD_BYTES, "{most}");
    }
}
