use std::marker::PhantomData;
use std::ops::Range;
use std::panic::Location;

use bytemuck::Pod;

use super::buffer::Buffer;
use super::mapped::{Mapped, check_device, usual_device};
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
/// ```no_run
/// let runtime = symmap::Runtime::init().unwrap();
/// let alone = runtime.asymmetric();
/// std::thread::scope(|threads| drop(threads.spawn(|| alone.alloc::<f64>(100))));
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
/// Where the heap has no room, its calls fail on this PE alone.
#[derive(Clone, Copy, Debug)]
pub struct Asymmetric<'a>(PhantomData<&'a ()>);

impl Runtime {
    /// The way to buffers that this PE makes alone.
    pub fn asymmetric(&self) -> Asymmetric<'_> {
        Asymmetric(PhantomData)
    }
}

fn allocate(place: Result<MemorySpace>, owner: Owner, wanted: BufferRequest) -> Result<Record> {
    let MemorySpace::Heap(memory) = place? else { unreachable!("signals are symmetric") };
    let (label, size) = (wanted.label, Size(wanted.block.bytes));
    job::allocate_one_asymmetric(PROCESS.running()?, memory, owner, wanted)
        .map_err(|why| Error::OutOfMemory(format!("can't allocate {label}, {size}: {}", why.explain())))
}

fn device_copy(
    place: Result<MemorySpace>,
    host: &Range<HostAddress>,
    _: MapType,
    label: &'static Label,
) -> Result<(Record, bool)> {
    let wanted = BufferRequest { host: host.start.non_null(), ..BufferRequest::plain(host.len(), label) };
    allocate(place, Owner::Construct, wanted).map(|record| (record, false))
}

impl<'a> Asymmetric<'a> {
    /// Allocates `len` zeros, where [`Runtime::alloc`] would.
    #[track_caller]
    pub fn alloc<T: Pod>(self, len: usize) -> Result<Buffer<'a, T>> {
        let (job, wanted) = (
            PROCESS.running()?,
            BufferRequest::plain(Buffer::<T>::bytes_for(len)?, Label::at_location(Location::caller())),
        );
        let buffer =
            Buffer::of(job, &allocate(job.heap.default_memory().map(MemorySpace::Heap), Owner::Program, wanted)?);
        buffer.clear().map(|()| buffer)
    }

    /// Maps `host`, where [`Runtime::map`] would.
    #[track_caller]
    pub fn map<T: Pod>(self, host: &'a mut [T], map_type: MapType) -> Result<Mapped<'a, T>> {
        Mapped::new(PROCESS.running().and_then(usual_device), host, map_type, device_copy)
    }

    /// As [`map`](Self::map), on `device`.
    #[track_caller]
    pub fn map_on<T: Pod>(self, device: DeviceId, host: &'a mut [T], map_type: MapType) -> Result<Mapped<'a, T>> {
        Mapped::new(check_device(device), host, map_type, device_copy)
    }
}
