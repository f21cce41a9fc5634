//! Slices of the host's that are mapped to an offload device.

use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::panic::Location;

use bytemuck::Pod;

use super::atomics::Atomics;
use super::buffer::Buffer;
use super::runtime::Runtime;
use super::side::whole_as_side;
use crate::base::address::{ByteRange, HostAddress};
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::diag::label::Label;
use crate::heap::registry::{Owner, Record};
use crate::heap::symmetric::MapFacts;
use crate::heap::{BufferRequest, DeviceMemory, MemorySpace};
use crate::job::{self, Job, MapList, PROCESS};
use crate::offload::placement::scope;
use crate::offload::{self, MapType};
use crate::openmp;

/// A slice that is mapped, as by `target data`, for as long as this guard lives.
///
/// The map is in libomptarget's own table, so C or Fortran kernels that are given [`host_ptr`](Self::host_ptr)
/// find it present. The guard dereferences to the device copy, which is a [`Buffer`]. Dropping it copies
/// back if the map type says so, and waits for no PE: synchronise first.
///
/// ```standalone_crate
/// # use symmap::{MapType, Pe, Runtime};
/// # let runtime = Runtime::init()?;
/// # let (Pe(me), pes) = (runtime.my_pe(), runtime.n_pes());
/// # let (left, right) = (Pe((me + pes - 1) % pes), Pe((me + 1) % pes));
/// let mut data = [me, 0];
/// let mapped = runtime.map(&mut data, MapType::TOFROM)?;
/// // From this PE's device copy into its neighbour's.
/// mapped.put(right, 1, mapped.slice(..1))?;
/// runtime.barrier()?;
/// drop(mapped);
/// assert_eq!(data, [me, left.0]);
/// # Ok::<(), symmap::Error>(())
/// ```
///
/// The slice stays borrowed meanwhile:
///
/// ```compile_fail,E0506
/// let runtime = symmap::Runtime::init().unwrap();
/// let mut data = [0u8; 4];
/// let mapped = runtime.map(&mut data, symmap::MapType::TOFROM).unwrap();
/// data[0] = 1;
/// ```
///
/// So it can't be freed under the guard:
///
/// ```compile_fail,E0505
/// let runtime = symmap::Runtime::init().unwrap();
/// let mut data = vec![0u8; 4];
/// let mapped = runtime.map(&mut data, symmap::MapType::FROM).unwrap();
/// drop(data);
/// ```
///
/// And no view of it can be held while the device's data is copied over it:
///
/// ```compile_fail,E0502
/// let runtime = symmap::Runtime::init().unwrap();
/// let mut data = [0u8; 4];
/// let mut mapped = runtime.map(&mut data, symmap::MapType::TO).unwrap();
/// let view = mapped.host();
/// mapped.update_from_device();
/// assert_eq!(view[0], 0);
/// ```
#[derive(Debug)]
pub struct Mapped<'a, T> {
    buffer: Buffer<'a, T>,
    host: *mut [T],
    map_type: MapType,
    device: DeviceId,
    borrows: PhantomData<&'a mut [T]>,
}

whole_as_side!(Mapped);

impl Runtime {
    /// Maps `host` on the heap's offload device, or if it has none yet, on the default one. A program that links
    /// no libomptarget opens it here. Collective; the length may differ between PEs.
    ///
    /// When it returns, the data that it copies to the device is there on every PE.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc); also if there is no offload device, or the slice is empty or mapped already. PEs that
    /// map from different lines get an error too, unless all are in an explicit symmetric [`scope`](Self::scope).
    #[track_caller]
    pub fn map<'a, T: Pod>(&'a self, host: &'a mut [T], map_type: MapType) -> Result<Mapped<'a, T>> {
        Mapped::new(heap_or_default_device(self.job), host, map_type, allocate_symmetric_copy)
    }

    /// As [`map`](Self::map), on `device`.
    #[track_caller]
    pub fn map_on<'a, T: Pod>(
        &'a self,
        device: DeviceId,
        host: &'a mut [T],
        map_type: MapType,
    ) -> Result<Mapped<'a, T>> {
        Mapped::new(check_device(device), host, map_type, allocate_symmetric_copy)
    }
}

/// The device for a map that names none: the heap's, or if the heap is on none yet, OpenMP's default device.
pub(super) fn heap_or_default_device(job: &Job) -> Result<DeviceId> {
    offload::open_libomptarget()?;
    job.heap.device().map_or_else(openmp::default_device, Ok)
}

pub(super) fn check_device(device: DeviceId) -> Result<DeviceId> {
    offload::open_libomptarget()?;
    openmp::check_device(device.0.into())
}

/// The device copy for a map, before libomptarget is told of it.
pub(super) struct AllocatedCopy {
    pub record: Record,
    /// Whether the PEs must wait for each other to copy their data in.
    pub must_wait: bool,
}

/// Allocates the device copy of a host range, symmetric or asymmetric. It takes a failed choice of memory too, as a symmetric
/// allocation has to tell the other PEs of that.
type Allocate = fn(Result<MemorySpace>, &Range<HostAddress>, MapType, &'static Label) -> Result<AllocatedCopy>;

fn allocate_symmetric_copy(
    space: Result<MemorySpace>,
    host: &Range<HostAddress>,
    map_type: MapType,
    label: &'static Label,
) -> Result<AllocatedCopy> {
    let map = MapFacts {
        variable: label.variable,
        items: 1,
        copies_in: map_type.contains(MapType::TO),
        is_in_single: false,
        is_in_explicit_scope: scope::is_explicitly_symmetric(),
    };
    let list = MapList { digest: 0, names: &|| label.name.clone(), facts: map };
    let mut requests = [BufferRequest::plain(host.len(), label)];
    let allocated = job::allocate(PROCESS.running()?, space, Owner::Construct, Some(list), &mut requests)?;
    let record = PROCESS.registry.record_at(requests[0].address).expect("the buffer was just allocated");
    Ok(AllocatedCopy { record, must_wait: allocated.copies_in })
}

fn addresses<T>(slice: *mut [T]) -> Range<HostAddress> {
    HostAddress::new(slice.cast::<T>() as usize).spanning(slice.len() * size_of::<T>())
}

impl<'a, T: Pod> Mapped<'a, T> {
    #[track_caller]
    pub(super) fn new(
        device: Result<DeviceId>,
        host: &'a mut [T],
        map_type: MapType,
        allocate: Allocate,
    ) -> Result<Self> {
        // This rejects an unfit element type at compile time.
        Buffer::<T>::bytes_for(host.len())?;
        let host: *mut [T] = host;
        let range = addresses(host);
        let map_type = map_type & MapType::TOFROM;
        let device = device.and_then(|device| {
            if range.is_empty() {
                return Err(Error::Argument(
                    "an empty slice can't be mapped. Map at least one element on every PE.".into(),
                ));
            }
            offload::check_unmapped(&range, device)?;
            Ok(device)
        });
        let job = PROCESS.running()?;
        let label = Label::at_location(Location::caller());
        // The copy is allocated before the map, so that a failure is an error here, and not fatal inside libomptarget.
        let AllocatedCopy { record, must_wait } =
            allocate(device.and_then(DeviceMemory::of).map(MemorySpace::Heap), &range, map_type, label)?;
        // SAFETY: the guard borrows the slice until it unmaps it. If the guard is leaked, nothing copies again.
        let mapped = unsafe { offload::map(&range, map_type, Location::caller(), &record) }.map(|()| Self {
            buffer: Buffer::of(job, &record),
            host,
            map_type,
            device: record.device,
            borrows: PhantomData,
        });
        // The wait is collective, so this PE takes part even if its own map has failed.
        let waited = if must_wait { job::wait_for_copies(job, label) } else { Ok(()) };
        let mapped = mapped?;
        waited?;
        Ok(mapped)
    }

    /// The address to pass to C or Fortran code whose kernels are to use the device copy.
    pub fn host_ptr(&self) -> *mut T {
        self.host.cast()
    }

    /// The host's copy, which peers and kernels don't write.
    pub fn host(&self) -> &[T] {
        // SAFETY: the guard has the slice to itself, and writes it only through `&mut self`.
        unsafe { &*self.host }
    }

    /// The host's copy, to change before [`update_to_device`](Self::update_to_device).
    pub fn host_mut(&mut self) -> &mut [T] {
        // SAFETY: the guard has the slice to itself.
        unsafe { &mut *self.host }
    }

    /// Copies the host's data to the device, as `target update to` does.
    pub fn update_to_device(&self) {
        // SAFETY: the slice is mapped, and only read.
        unsafe { offload::update(&addresses(self.host), MapType::TO, self.device) }
    }

    /// Copies the device's data to the host, as `target update from` does.
    pub fn update_from_device(&mut self) {
        // SAFETY: the slice is mapped, and nothing borrows it.
        unsafe { offload::update(&addresses(self.host), MapType::FROM, self.device) }
    }
}

impl Mapped<'_, u64> {
    /// As [`Buffer::atomics`].
    pub fn atomics(&mut self) -> Atomics<'_> {
        self.buffer.atomics()
    }
}

impl<'a, T> Deref for Mapped<'a, T> {
    type Target = Buffer<'a, T>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.buffer
    }
}

impl<T> Drop for Mapped<'_, T> {
    fn drop(&mut self) {
        // SAFETY: the slice is mapped, and still borrowed.
        unsafe { offload::unmap(&addresses(self.host), self.map_type, self.device) }
    }
}
