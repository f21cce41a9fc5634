//! Statistics as C structures.

use std::ffi::c_int;

use symmap::ffi::constants::bad_constant;
use symmap::ffi::job;
use symmap::ffi::status::{answer, c_text, status};

use crate::status::out;

const TEXT_BYTES: usize = 124;

#[repr(C)]
pub struct BufferStats {
    bytes: u64,
    name: [u8; TEXT_BYTES],
    place: [u8; TEXT_BYTES],
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_get_stats(place: *mut u64, size: usize) -> c_int {
    status(out(place, "stats").and_then(|place| {
        let stats = job::stats()?;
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
        // The members of a later release's larger structure read as 0.
        for index in 0..size / size_of::<u64>() {
            // SAFETY: the header demands a structure of `size` bytes.
            unsafe { place.add(index).write(members.get(index).copied().unwrap_or(0)) };
        }
        Ok(())
    }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_get_buffers(which: c_int, buffers: *mut BufferStats, capacity: usize) -> c_int {
    answer(job::stats().and_then(|stats| {
        let list = match which {
            1 => stats.largest,
            2 => stats.live,
            _ => return Err(bad_constant("a list of buffers", which, "SYMMAP_BUFFERS_")),
        };
        for (index, buffer) in list.iter().take(capacity).enumerate() {
            let entry = BufferStats { bytes: buffer.bytes, name: c_text(buffer.name), place: c_text(buffer.place) };
            // SAFETY: the header demands room for `capacity` entries.
            unsafe { out(buffers, "buffers")?.add(index).write(entry) };
        }
        Ok(list.len().try_into().unwrap_or(c_int::MAX))
    }))
}
