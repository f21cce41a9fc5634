//! What a caller asks of the heap.

use super::registry::{HeapEntry, Owner, Provenance, Record};
use super::symmetric::BlockRequest;
use crate::base::address::{DeviceAddress, NonNullHost};
use crate::base::error::Result;
use crate::base::ids::{DeviceId, Memory};
use crate::diag::label::Label;
use crate::openmp;

/// The memory that a buffer is wanted in, and the offload device whose buffer it is to be, if any.
#[derive(Clone, Copy)]
pub struct DeviceMemory {
    pub memory: Memory,
    pub device: Option<DeviceId>,
}

impl DeviceMemory {
    /// The memory of an offload device.
    pub fn of(device: DeviceId) -> Result<Self> {
        Ok(Self { memory: openmp::memory_of(device)?, device: Some(device) })
    }

    /// For a buffer that OpenMP has no part in.
    pub fn plain(memory: Memory) -> Self {
        Self { memory, device: None }
    }
}

/// Where a symmetric buffer is wanted.
#[derive(Clone, Copy)]
pub enum MemorySpace {
    Heap(DeviceMemory),
    /// The arena for signals, which is host memory wherever the heap is.
    Signals,
}

/// One PE's request for a buffer in the heap.
pub struct BufferRequest {
    pub label: &'static Label,
    pub block: BlockRequest,
    /// The host address that the buffer is to be the copy of, if it is a map.
    pub host: Option<NonNullHost>,
    /// The distance from the address that the buffer is freed by to its first byte.
    pub padding: usize,
    /// The result: the address of its first byte.
    pub address: DeviceAddress,
}

impl BufferRequest {
    /// A request for a buffer that is no map.
    pub fn plain(bytes: usize, label: &'static Label) -> Self {
        Self { label, block: BlockRequest::of(bytes as u64), host: None, padding: 0, address: DeviceAddress::ZERO }
    }

    /// The buffer's record, once the request has its address.
    #[inline(always)]
    pub(super) fn record(&self, device: Option<DeviceId>, owner: Owner, entry: HeapEntry) -> Record {
        Record {
            label: self.label,
            address: self.address,
            bytes: self.block.bytes as usize,
            host: self.host,
            device: device.unwrap_or(DeviceId(0)),
            provenance: Provenance::Heap,
            owner,
            allocation: self.address - self.padding,
            deallocator: None,
            in_heap: Some(entry),
        }
    }
}
