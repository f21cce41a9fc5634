//! Entry points that give the heap's statistics as C structures. They also work after `symmap_finalize`.

use std::ffi::c_int;

use super::constants::bad_constant;
use super::pointers::result_place;
use super::status;
use crate::base::error::{Error, Result};
use crate::diag::report::c_text;
use crate::job::PROCESS;
use crate::job::stats::Stats;

const TEXT_BYTES: usize = 124;

/// An entry of the list that `symmap_get_buffers` writes.
#[repr(C)]
pub struct BufferEntry {
    bytes: u64,
    name: [u8; TEXT_BYTES],
    place: [u8; TEXT_BYTES],
}

fn current_stats() -> Result<Stats> {
    PROCESS.started().map(crate::job::stats::of).ok_or(Error::NotStarted)
}

/// `size` is that of the structure in the header that the program was built with.
#[inline(always)]
pub unsafe fn symmap_get_stats(place: *mut u64, size: usize) -> c_int {
    status::or_record(result_place(place, "stats").and_then(|place| {
        let stats = current_stats()?;
        let members = [
            stats.heap_bytes,
            stats.used_bytes,
            stats.high_water_bytes,
            stats.suggested_heap_bytes,
            stats.allocations,
            stats.shared_memory_bytes,
            stats.network_bytes,
            stats.gpu_bytes,
        ];
        // A later release's structure may have more members. They read as 0.
        for index in 0..size / size_of::<u64>() {
            // SAFETY: the header requires a structure of `size` bytes.
            unsafe { place.add(index).write(members.get(index).copied().unwrap_or(0)) };
        }
        Ok(())
    }))
}

#[inline(always)]
pub unsafe fn symmap_get_buffers(which: c_int, buffers: *mut BufferEntry, capacity: usize) -> c_int {
    status::value_or_record(current_stats().and_then(|stats| {
        let list = match which {
            1 => stats.largest,
            2 => stats.live,
            _ => return Err(bad_constant("a list of buffers", which, "SYMMAP_BUFFERS_")),
        };
        for (index, buffer) in list.iter().take(capacity).enumerate() {
            let entry = BufferEntry { bytes: buffer.bytes, name: c_text(buffer.name), place: c_text(buffer.place) };
            let first = result_place(buffers, "buffers")?;
            // SAFETY: the header requires an array of `capacity` entries.
            unsafe { first.add(index).write(entry) };
        }
        Ok(list.len().try_into().unwrap_or(c_int::MAX))
    }))
}
