//! The registry's record of one buffer.

use std::num::NonZeroU32;
use std::ops::Range;

use crate::base::address::{DeviceAddress, HostAddress, NonNullHost};
use crate::base::ids::DeviceId;
use crate::diag::label::Label;
use crate::diag::trace::TracedBuffer;
use crate::heap::symmetric::HeapBlock;
use crate::openmp::FreeFn;

/// Where a device copy's memory came from. For a copy that isn't symmetric, this is the reason, which errors
/// [explain](Self::explain).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// It is in one of the heap's arenas, which [`HeapEntry::arena`] names.
    Heap,
    /// Its scope asks for the asymmetric arena. Once it is there, its record has [`Heap`](Self::Heap).
    Asymmetric,
    /// It was to be asymmetric, but the heap was full.
    NoRoom,
    /// It was to be asymmetric, but the system had no shared memory left.
    NoSystemMemory,
    /// It was mapped after the finalize.
    Finalized,
    /// It was to be asymmetric, but the heap was not on its device.
    NoWindow,
    ProgramAllocator,
    NoAllocator,
    Kernel,
    Nowait,
    OtherThread,
    ParallelRegion,
    LocalScope,
    LocalByDefault,
    /// The runtime allocated it for itself: for a pointer or a descriptor, say.
    Internal,
    DeclareTarget,
    Associated,
    /// The hook can't see the allocations of its device.
    Unhooked,
    OpenAcc,
}

impl Provenance {
    /// Completes "it is not symmetric, because ...", with the cure.
    pub fn explain(self) -> &'static str {
        match self {
            Self::Heap => "it is in the symmetric heap.",
            Self::Asymmetric => {
                "it was mapped in the asymmetric scope. Reach it by a reference (symmap_ref_of) or in an exchange."
            }
            Self::NoRoom => {
                "the heap had no room when it was mapped. Unmap other buffers first, or give the heap more: see \
                 SYMMAP_HEAP_SIZE, and what symmap doctor says of it."
            }
            Self::NoSystemMemory => {
                "the system had no shared memory left when it was mapped. Map less, or run fewer PEs on a node."
            }
            Self::Finalized => "it was mapped after symmap_finalize(). Map it before that.",
            Self::NoWindow => {
                "the heap was not on its device when it was mapped. A PE has the heap on one GPU. With NVSHMEM, as between \
                 nodes, make one symmetric buffer there first, and beside asymmetric buffers on a CPU device also set \
                 SYMMAP_HEAP_SIZE."
            }
            Self::ProgramAllocator => "the program's own allocator made it. Register shmem_partition_malloc instead.",
            Self::NoAllocator => "no allocator was set when it was mapped. Map it after symmap_init().",
            Self::Kernel => "a target construct mapped it. Map it first with target data or target enter data.",
            Self::Nowait => {
                "a nowait construct mapped it. Map it without nowait. For a reference, the asymmetric scope will do."
            }
            Self::OtherThread => {
                "a thread other than the one that attached mapped it. Map it on the one that did. For a reference, the asymmetric scope will do."
            }
            Self::ParallelRegion => {
                "it was mapped inside a parallel region. Map it outside, or in symmap_scope_begin(SYMMAP_SCOPE_SYMMETRIC)."
            }
            Self::LocalScope => "it was mapped in a local scope. Map it outside that scope.",
            Self::LocalByDefault => {
                "SYMMAP_DEFAULT_SCOPE is local, or the program has made that the default. Map it in symmap_scope_begin(SYMMAP_SCOPE_SYMMETRIC)."
            }
            Self::Unhooked => {
                "symmap can't hook its OpenMP runtime or its device, or SYMMAP_DISABLE has turned the hook off. Send it by an \
                 exchange or a collective call, which need no hook."
            }
            Self::OpenAcc => {
                "OpenACC has mapped it. Send it by an exchange or a collective call, or map it with OpenMP."
            }
            Self::Internal => "it is a pointer or a descriptor, not data. Pass the address of the data.",
            Self::DeclareTarget => {
                "it is a declare target global, which lives in the device image. Map an ordinary buffer instead."
            }
            Self::Associated => "omp_target_associate_ptr gave it its device copy. Map it with target enter data.",
        }
    }
}

/// Who may free a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    /// The OpenMP construct that is under way. It has allocated the buffer, and will hand it to the runtime.
    Construct,
    /// The OpenMP runtime, which frees it at the unmap.
    Runtime,
    /// The program, which has allocated it by a call.
    Program,
    /// Nobody. The record is of an association (`omp_target_associate_ptr`), whose memory belongs to another buffer.
    Nobody,
}

/// One buffer, in the heap or elsewhere in a device's memory.
#[derive(Clone, Copy)]
pub struct Record {
    /// Its name and source line, for messages.
    pub label: &'static Label,
    /// The device address of its first byte.
    pub address: DeviceAddress,
    /// Its size on this PE.
    pub bytes: usize,
    /// The host address that it is the copy of, if it is a map.
    pub host: Option<NonNullHost>,
    pub device: DeviceId,
    pub provenance: Provenance,
    pub owner: Owner,
    /// The address that its allocator returned, by which its owner frees it. That may be below `address`, as the runtime pads a
    /// partly mapped struct.
    pub allocation: DeviceAddress,
    /// The function that frees it, if an allocator of the program's own made it.
    pub deallocator: Option<FreeFn>,
    /// `None` for a local buffer, which is in no window, and which peers therefore can't reach.
    pub in_heap: Option<HeapEntry>,
}

/// The part of a window that a block lies in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arena {
    Symmetric,
    Signals,
    Asymmetric,
}

/// The part of a [`Record`] that only a buffer in a window has.
#[derive(Clone, Copy)]
pub struct HeapEntry {
    pub block: HeapBlock,
    /// Its size on the PE where it is smallest.
    pub least_bytes: usize,
    /// Its size on the PE where it is largest.
    pub most_bytes: usize,
    /// Its serial number. Unlike an address or a record's id, this is never reused for another buffer.
    pub serial: u64,
    /// How many of the runtime's buffers lie inside it, because an allocator of the program's has carved them out of it.
    pub nested_blocks: u32,
    /// One more than the index of its slot in the handle table. It has a slot once a reference to it has been made.
    pub handle_slot: Option<NonZeroU32>,
    pub arena: Arena,
    /// Whether it is in a doubtful pair: other PEs may have a different array of the program's in this block. Its address then can't
    /// be used to reach another PE.
    pub is_doubtful: bool,
}

impl Record {
    /// A buffer outside the heap that is no map, and is freed by its own address.
    pub fn local(
        label: &'static Label,
        address: DeviceAddress,
        bytes: usize,
        device: DeviceId,
        provenance: Provenance,
        owner: Owner,
    ) -> Self {
        Self {
            label,
            address,
            bytes,
            host: None,
            device,
            provenance,
            owner,
            allocation: address,
            deallocator: None,
            in_heap: None,
        }
    }

    /// The buffer as the trace shows it.
    pub fn traced(&self) -> TracedBuffer {
        let heap_bytes =
            self.in_heap.filter(|entry| entry.arena != Arena::Signals).map_or(0, |entry| entry.block.length as u64);
        TracedBuffer { label: self.label, address: self.address.get(), bytes: self.bytes, heap_bytes }
    }

    pub fn is_asymmetric(&self) -> bool {
        self.in_heap.is_some_and(|entry| entry.arena == Arena::Asymmetric)
    }

    pub fn is_signals(&self) -> bool {
        self.in_heap.is_some_and(|entry| entry.arena == Arena::Signals)
    }

    /// The host addresses that it is the copy of. They start at null if it is no map.
    #[inline]
    pub fn host_range(&self) -> Range<HostAddress> {
        self.host.map_or(HostAddress::ZERO, NonNullHost::address).spanning(self.bytes)
    }

    pub fn device_range(&self) -> Range<DeviceAddress> {
        self.address.spanning(self.bytes)
    }
}
