//! Why an address or a range won't do. All of this is off the hot path.

use super::resolve::device_of;
use super::span::{Remote, Span};
use crate::error::Error;
use crate::heap::Heap;
use crate::ids::{Memory, Pe};
use crate::offload::{self, mappings};

#[cold]
pub fn null() -> Error {
    Error::Argument("an address is null. Inside use_device_ptr, that means that the buffer is not mapped.".into())
}

#[cold]
pub fn overflow(bytes: usize) -> Error {
    Error::Overflow(format!("a size of {bytes} bytes"))
}

#[cold]
pub fn freed_block(address: usize) -> Error {
    Error::Freed(format!(
        "{address:#x} is in the symmetric heap, but in no live buffer: it was freed or unmapped, or lies past a \
         buffer's end. Communicate before the buffer is released."
    ))
}

#[cold]
pub fn partly_mapped(address: usize, bytes: usize) -> Error {
    Error::NotMapped(format!(
        "the {bytes} bytes at {address:#x} start in plain host memory and run into a mapped buffer. \
         Pass the mapped section alone, or map the whole range."
    ))
}

#[cold]
pub fn not_symmetric(heap: &Heap, address: usize) -> Error {
    let mapping = mappings::find(device_of(heap), address).mapping;
    let placement = mapping.map(|mapping| mapping.placement).or_else(|| mappings::placement_of_device_address(address));
    if let Some(placement) = placement {
        return Error::NotSymmetric(format!(
            "the buffer at {address:#x} is local, not symmetric: {}",
            placement.explain()
        ));
    }
    if mappings::was_recently_unmapped(address) {
        return Error::Freed(format!("the buffer at {address:#x} has been unmapped. Communicate before its map ends."));
    }
    let why = if mappings::is_shared_memory() {
        mappings::SHARED_MEMORY_ADVICE
    } else if offload::runtime_name().is_none() {
        "the program has no OpenMP offload runtime. Build it with -fopenmp and an offload target."
    } else {
        "the remote side must be a symmetric buffer. Map it with target data or target enter data. A host address \
         reaches only as far as this PE's section: to go further into a larger peer, index from the device address."
    };
    Error::NotMapped(format!("{address:#x} is not mapped: {why}"))
}

#[cold]
pub fn out_of_bounds(heap: &Heap, span: Span, offset: usize, bytes: usize, pe: Pe) -> Error {
    if offset.checked_add(bytes).is_none_or(|end| end > isize::MAX as usize) {
        return if bytes > offset { overflow(bytes) } else { Error::Overflow(format!("an offset of {offset} bytes")) };
    }
    let size = match span.size_on(heap, pe) {
        Ok(size) => size,
        Err(error) => return error,
    };
    let buffer =
        heap.buffer_at(span.address).map_or_else(|| "a local buffer".into(), |(_, buffer)| buffer.label.to_string());
    let hint = if size == span.bytes { "" } else { " Its size differs between PEs: symmap_size_on() tells each." };
    Error::OutOfBounds { buffer, offset, bytes, size, pe, hint }
}

#[cold]
pub fn not_a_word(remote: Remote) -> Error {
    if remote.segment.memory() == Memory::Host {
        return Error::Argument("the address of an atomic or a signal is not a multiple of 8. Use a uint64_t.".into());
    }
    Error::Unsupported(
        "atomics and signals don't work on GPU memory, as NVSHMEM has no atomics for the host. \
         Use words from symmap_signal_alloc(), or do the atomic in a kernel through symmap_ptr()."
            .into(),
    )
}

#[cold]
pub fn gpu_to_host_window() -> Error {
    Error::Unsupported(
        "the local side is in GPU memory, but the remote side is in host memory. Copy it to the host first.".into(),
    )
}
