//! The errors and warnings of address lookup. All of this is off the hot path.

use super::host_mark;
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::error::Error;
use crate::base::ids::{DeviceId, Pe};
use crate::diag::report::{self, Topic};
use crate::heap::registry::{Provenance, Registry};
use crate::openmp;

#[cold]
pub fn null() -> Error {
    Error::Argument("an address is null. Inside use_device_ptr, that means that the buffer is not mapped.".into())
}

#[cold]
pub fn mpi_in_place() -> Error {
    Error::Argument(
        "MPI_IN_PLACE means nothing to symmap. To work in place, pass `dest` as `source` too, or in an allgather this PE's part \
         of it."
            .into(),
    )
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
pub fn outside_the_heap(address: usize) -> Error {
    Error::NotSymmetric(format!("{address:#x} is outside the heap, so no peer reaches it. Use a symmetric buffer."))
}

#[cold]
pub fn partly_mapped(address: usize, bytes: usize) -> Error {
    Error::NotMapped(format!(
        "the {bytes} bytes at {address:#x} start in plain host memory and run into a mapped buffer. \
         Pass the mapped section alone, or map the whole range."
    ))
}

fn local(address: usize, provenance: Provenance) -> Error {
    let what = if provenance == Provenance::Asymmetric { "" } else { "local, " };
    Error::NotSymmetric(format!("the buffer at {address:#x} is {what}not symmetric: {}", provenance.explain()))
}

#[cold]
pub fn asymmetric(address: usize) -> Error {
    local(address, Provenance::Asymmetric)
}

/// For a remote use of the symmetric buffer at `address`, which may be paired with the wrong buffers on other PEs.
#[cold]
pub fn doubtful(registry: &Registry, address: DeviceAddress) -> Error {
    let tables = registry.read();
    tables
        .buffer_at(address)
        .and_then(|record| tables.doubtful_pair_error(record))
        .unwrap_or_else(|| freed_block(address.get()))
}

#[cold]
pub fn several_copies(address: usize, [one, another]: [DeviceId; 2]) -> Error {
    Error::Argument(format!(
        "{address:#x} has copies on {one} and on {another}, and none on the default device. Choose one by \
         omp_set_default_device(), or pass its device address. For the host's bytes, pass symmap_host_copy(address)."
    ))
}

#[cold]
pub fn hidden_copy(address: usize, device: DeviceId) -> Error {
    Error::Unsupported(format!(
        "{address:#x} is mapped on {device}, but this OpenMP runtime has no omp_get_mapped_ptr, by which symmap would find the copy. \
         Pass the device address, from use_device_addr, or for the host's bytes symmap_host_copy(address)."
    ))
}

#[cold]
pub fn unknown_openacc_device(address: usize) -> Error {
    Error::Unsupported(format!(
        "OpenACC has mapped {address:#x} to a device that symmap doesn't know. Build the program with OpenMP offloading too."
    ))
}

/// For an address that should be symmetric, and isn't. If it names a device copy, `provenance` says where that came from.
#[cold]
pub fn not_symmetric(registry: &Registry, address: usize, provenance: Option<Provenance>) -> Error {
    provenance.map_or_else(|| not_mapped(registry, address), |provenance| local(address, provenance))
}

/// For an address that should be symmetric, but isn't even the host address of a map. It looks for the likeliest cause.
#[cold]
pub fn not_mapped(registry: &Registry, address: usize) -> Error {
    if host_mark::is_marked(address) {
        return Error::NotSymmetric(
            "a result of symmap_host_copy() can only be the local side: no peer reaches a host's copy.".into(),
        );
    }
    let tables = registry.read();
    if let Some(record) = tables.buffer_at(DeviceAddress::new(address)) {
        return local(address, record.provenance);
    }
    if tables.recently_unmapped.iter().any(|range| range.contains(&HostAddress::new(address))) {
        return Error::Freed(format!("the buffer at {address:#x} has been unmapped. Communicate before its map ends."));
    }
    let why = if openmp::has_ignored_maps() {
        openmp::SHARED_MEMORY_ADVICE
    } else if openmp::runtime().is_none() {
        "the program has no OpenMP offload runtime. Build it with -fopenmp and an offload target."
    } else {
        "the remote side must be a symmetric buffer. Map it with target data or target enter data. A host address \
         reaches only as far as this PE's section: to go further into a larger peer, use symmap_at()."
    };
    Error::NotMapped(format!("{address:#x} is not mapped: {why}"))
}

/// A range that ends beyond its buffer on `pe`.
pub struct Overrun {
    pub offset: usize,
    pub bytes: usize,
    pub pe: Pe,
    pub size_on_pe: usize,
    pub own_size: usize,
}

/// For an overrun of the buffer at `start`.
#[cold]
pub fn out_of_bounds(registry: &Registry, start: DeviceAddress, overrun: Overrun) -> Error {
    let Overrun { offset, bytes, pe, size_on_pe: size, own_size } = overrun;
    if offset.checked_add(bytes).is_none_or(|end| end > isize::MAX as usize) {
        return if bytes > offset { overflow(bytes) } else { Error::Overflow(format!("an offset of {offset} bytes")) };
    }
    let label = registry.read().buffer_at(start).map(|record| record.label);
    let buffer = label.map_or_else(|| "a local map or a declare target global".into(), ToString::to_string);
    let hint = if size == own_size { "" } else { " Its size differs between PEs: symmap_size_on() tells each." };
    Error::OutOfBounds { buffer, offset, bytes, size, pe, hint }
}

/// For a piece of an exchange whose lowest byte, at the negative `offset` from its origin, lies before the buffer at `start`.
#[cold]
pub fn before_start(registry: &Registry, start: DeviceAddress, offset: isize) -> Error {
    let buffer =
        registry.read().buffer_at(start).map_or_else(|| "its buffer".into(), |record| record.label.to_string());
    let bytes = offset.unsigned_abs();
    Error::Argument(format!(
        "the piece reaches {bytes} bytes back, which is before the start of {buffer}. Check its strides."
    ))
}

/// For an atomic on `bytes` that is on a GPU, or else misaligned.
#[cold]
pub fn not_a_word(is_on_gpu: bool, bytes: usize) -> Error {
    if !is_on_gpu {
        return Error::Argument(format!(
            "the address of an atomic or a signal is not a multiple of {bytes}. Use an aligned variable of its type."
        ));
    }
    Error::Unsupported(
        "the host has no atomics on GPU memory, and can set a signal there but not add to it. Use words from \
         symmap_signal_alloc(), or have the owner apply the change with symmap_update()."
            .into(),
    )
}

#[cold]
pub fn gpu_to_host_window() -> Error {
    Error::Unsupported(
        "the local side is in GPU memory, or in that of a device with no hook, but the remote side is in host memory. Copy it to the host first.".into(),
    )
}

/// For `SYMMAP_STRICT`: warns once that on a GPU, this use of the buffer at `address` would fail with `error`.
#[cold]
pub fn warn_as_if_on_gpu(registry: &Registry, topic: Topic, address: DeviceAddress, error: &Error) {
    if report::claim_warning(topic) {
        let label = registry.read().buffer_at(address).map(|record| record.label);
        let buffer = label.map_or_else(|| "a declare target global".into(), ToString::to_string);
        report::warn(format_args!("this use of {buffer} works on a CPU device, but a GPU would refuse it: {error}"));
    }
}
