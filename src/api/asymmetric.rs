//! Buffers and maps that one PE makes alone.

use std::marker::PhantomData;
use std::ops::Range;
use std::panic::Location;

use bytemuck::Pod;

use super::buffer::Buffer;
use super::mapped::{AllocatedCopy, Mapped, check_device, heap_or_default_device};
use super::runtime::Runtime;
use crate::base::address::{ByteRange, HostAddress};
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::base::size::Size;
use crate::diag::label::Label;
use crate::heap::registry::{Owner, Record};
use crate::heap::{BufferRequest, MemorySpace};
use crate::job::{self, PROCESS};
use crate::offload::MapType;

/// Makes buffers that involve no other PE. Peers reach them by a [`Ref`](crate::Ref), or in an [`Exchange`](crate::Exchange).
///
/// Unlike the [`Runtime`], any thread may use it:
///
/// ```standalone_crate
/// let runtime = symmap::Runtime::init()?;
/// let (alone, length) = (runtime.asymmetric(), 100 + runtime.my_pe().0);
/// let buffer = std::thread::scope(|threads| threads.spawn(|| alone.alloc::<f64>(length)).join().unwrap())?;
/// assert_eq!(buffer.len(), length);
/// # Ok::<(), symmap::Error>(())
/// ```
///
/// Its buffers borrow the runtime:
///
/// ```compile_fail,E0505
/// let runtime = symmap::Runtime::init().unwrap();
/// let buffer = runtime.asymmetric().alloc::<u8>(1).unwrap();
/// runtime.finalize().unwrap();
/// buffer.write(0, &[1]).unwrap();
/// ```
///
/// # Errors
/// If the heap is full, its calls fail on this PE alone.
#[derive(Clone, Copy, Debug)]
pub struct Asymmetric<'a>(PhantomData<&'a ()>);

impl Runtime {
    /// Returns the maker of asymmetric buffers, which involve no other PE.
    pub fn asymmetric(&self) -> Asymmetric<'_> {
        Asymmetric(PhantomData)
    }
}

fn allocate(space: Result<MemorySpace>, owner: Owner, request: BufferRequest) -> Result<Record> {
    let MemorySpace::Heap(memory) = space? else { unreachable!("signals are symmetric") };
    let label = request.label;
    let size = Size(request.block.bytes);
    job::allocate_one_asymmetric(PROCESS.running()?, memory, owner, request)
        .map_err(|why| Error::OutOfMemory(format!("can't allocate {label}, {size}: {}", why.explain())))
}

fn allocate_asymmetric_copy(
    space: Result<MemorySpace>,
    host: &Range<HostAddress>,
    _: MapType,
    label: &'static Label,
) -> Result<AllocatedCopy> {
    let request = BufferRequest { host: host.start.non_null(), ..BufferRequest::plain(host.len(), label) };
    Ok(AllocatedCopy { record: allocate(space, Owner::Construct, request)?, must_wait: false })
}

impl<'a> Asymmetric<'a> {
    /// Allocates `len` zeroed elements, in the same memory as [`Runtime::alloc`] would.
    #[track_caller]
    pub fn alloc<T: Pod>(self, len: usize) -> Result<Buffer<'a, T>> {
        let job = PROCESS.running()?;
        let request = BufferRequest::plain(Buffer::<T>::bytes_for(len)?, Label::at_location(Location::caller()));
        let space = job.heap.default_memory().map(MemorySpace::Heap);
        let buffer = Buffer::of(job, &allocate(space, Owner::Program, request)?);
        buffer.clear()?;
        Ok(buffer)
    }

    /// Maps `host`, on the same device as [`Runtime::map`] would.
    #[track_caller]
    pub fn map<T: Pod>(self, host: &'a mut [T], map_type: MapType) -> Result<Mapped<'a, T>> {
        Mapped::new(PROCESS.running().and_then(heap_or_default_device), host, map_type, allocate_asymmetric_copy)
    }

    /// As [`map`](Self::map), on `device`.
    #[track_caller]
    pub fn map_on<T: Pod>(self, device: DeviceId, host: &'a mut [T], map_type: MapType) -> Result<Mapped<'a, T>> {
        Mapped::new(check_device(device), host, map_type, allocate_asymmetric_copy)
    }
}
