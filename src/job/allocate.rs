//! Allocating buffers in the heap.

use std::ops::Range;

use smallvec::SmallVec;

use super::free::free_in;
use super::state::Job;
use super::{sizing, sync};
use crate::base::address::{ByteRange, DeviceAddress};
use crate::base::digest;
use crate::base::error::Result;
use crate::base::ids::Memory;
use crate::base::size::Size;
use crate::diag::label::Label;
use crate::diag::trace::Event;
use crate::diag::watchdog::{Activity, Watch};
use crate::heap::registry::{Owner, Provenance, Record};
use crate::heap::symmetric::{MapFacts, SyncCall, SyncKind};
use crate::heap::{BufferRequest, DeviceMemory, MemorySpace, SymmetricAllocator};
use crate::team::checker::{CallKind, explain_mismatch};
use crate::team::{Coordinator, DataCall, Payload};
use crate::transport::capacity::{Capacity, Limit};
use crate::transport::{Completion, Direction, Rows, Segment, Transfer};

/// The new list items of a map's construct.
#[derive(Clone, Copy)]
pub struct MapList<'a> {
    /// Stands for which of the construct's items are new, and for the one that comes first in this allocation.
    pub digest: u64,
    pub names: &'a dyn Fn() -> String,
    pub facts: MapFacts,
}

/// What an allocation has done.
pub struct Allocated {
    /// How many of the requests have their addresses.
    pub count: usize,
    /// Whether any PE copies data into its buffers. All must then call [`wait_for_copies`], unless they have more to allocate first.
    pub copies_in: bool,
}

/// Allocates symmetric buffers for the first few of `requests`, and at least for one. Collective: an error in place of `space`
/// reaches every PE. When it returns, the buffers exist on every PE, and every PE's earlier puts are complete.
pub fn allocate(
    job: &Job,
    space: Result<MemorySpace>,
    owner: Owner,
    list: Option<MapList>,
    requests: &mut [BufferRequest],
) -> Result<Allocated> {
    let label = requests[0].label;
    let space = match space {
        Ok(MemorySpace::Heap(memory)) => job.heap.check_memory(memory, label).and(space),
        other => other,
    };
    let call = SyncCall {
        kind: match space {
            Ok(MemorySpace::Heap(DeviceMemory { memory: Memory::Host, .. })) => SyncKind::AllocateOnHost,
            Ok(MemorySpace::Heap(_)) => SyncKind::AllocateOnGpu,
            Ok(MemorySpace::Signals) => SyncKind::AllocateSignals,
            Err(_) => SyncKind::Refuse,
        },
        blocks: &requests.iter().map(|request| request.block).collect::<SmallVec<[_; 8]>>(),
        place: label.place_id,
        has_line: label.has_line,
        compiler: label.compiler as u64,
        list: list.map_or(0, |list| list.digest),
        map: list.map(|list| list.facts),
        describe: &|| describe(&space, list, &requests[0]),
        name: &|index| requests[index].label.to_string(),
        locate: &|| list.and_then(|_| label.code_place()),
    };

    let _watch = Watch::begin(Activity::Allocation(label));
    let began = job.trace().now();
    let coordinator = &mut *job.world.coordinator();
    let allocator = &mut SymmetricAllocator::new(job.heap, coordinator);
    sync::round(job, allocator, &call)?;
    let space = space?;
    let start = commit(job, allocator, space, requests).inspect_err(|_| allocator.abandon())?;
    job.trace().since(began, || Event::SyncRound { label, blocks: allocator.placed().len() });
    Ok(Allocated { count: allocator.register(start, space, owner, requests), copies_in: allocator.any_copies_in() })
}

/// Completes "PE 3 ...", for an allocation whose first request is `first`.
#[cold]
fn describe(space: &Result<MemorySpace>, list: Option<MapList>, first: &BufferRequest) -> String {
    let BufferRequest { label, block, .. } = first;
    match space {
        Err(error) => error.to_string(),
        Ok(MemorySpace::Signals) => format!("allocates {} signals at {}", block.bytes / 8, label.place),
        Ok(MemorySpace::Heap(DeviceMemory { memory, .. })) => {
            let verb = if list.is_some() { "maps" } else { "allocates" };
            let on_gpu = if *memory == Memory::Host { "" } else { " on a GPU" };
            let new_items = list.map(|list| (list.names)()).filter(|names| *names != label.name);
            let new_items = new_items.map(|names| format!("; new in this construct: {names}")).unwrap_or_default();
            format!("{verb} {label}, {}{on_gpu}{new_items}", Size(block.bytes))
        }
    }
}

/// Makes the blocks that have just been placed usable, and gives the address of the first. Collective.
#[inline]
fn commit(
    job: &Job,
    allocator: &mut SymmetricAllocator,
    space: MemorySpace,
    requests: &[BufferRequest],
) -> Result<DeviceAddress> {
    let MemorySpace::Heap(DeviceMemory { memory, device }) = space else {
        return allocator.commit_signals(requests[0].label);
    };
    let window = match job.heap.window() {
        Some(window) => window,
        None => first_window(job, allocator.coordinator, memory)?,
    };
    job.heap.bind(window, device);
    allocator.commit_buffers(window, requests)?;
    Ok(window.base() + allocator.placed()[0].block.offset)
}

/// The window for the first symmetric buffer, now that all PEs are known to want the same kind of `memory`. Collective.
#[cold]
fn first_window(job: &Job, coordinator: &mut Coordinator, memory: Memory) -> Result<&'static Segment> {
    match (memory, job.segments.host) {
        (Memory::Gpu(ordinal), _) => {
            job.gpu.for_symmetric_buffers(coordinator, ordinal).inspect(|_| job.world.gpus.set_possible(true))
        }
        (Memory::Host, Some(window)) => Ok(window),
        // Every offload device is a GPU, so the start has taken no window in host memory.
        (Memory::Host, None) => {
            let bytes = sizing::fixed_bytes(job.heap.capacity);
            let proposal = sizing::Proposal {
                capacity: Capacity { bytes, limit: Limit::Setting },
                on_host: true,
                folder: sizing::folder(job.transport, job.segments.control),
                pes_on_node: job.world.members.on_this_node().count(),
            };
            sizing::fit(coordinator, proposal)?;
            let window = job.window_opener().open(coordinator, bytes as usize)?;
            job.segments.control.order_with(window);
            Ok(window)
        }
    }
}

/// [`allocate`] for one buffer that is no map.
pub fn allocate_one(
    job: &Job,
    space: Result<MemorySpace>,
    owner: Owner,
    bytes: usize,
    label: &'static Label,
) -> Result<Record> {
    let mut requests = [BufferRequest::plain(bytes, label)];
    if allocate(job, space, owner, None, &mut requests)?.copies_in {
        wait_for_copies(job, label)?;
    }
    Ok(job.heap.registry.record_at(requests[0].address).expect("the buffer was just allocated"))
}

/// Returns once every PE has copied its data into the new buffers of a map, of which `label` names one. Collective.
pub fn wait_for_copies(job: &Job, label: &'static Label) -> Result<()> {
    const DIGEST: u64 = digest::mix(1, 0);
    let _watch = job.world.waiter.needs_progress.then(|| Watch::begin(Activity::Allocation(label)));
    let coordinator = &mut *job.world.coordinator();
    coordinator.channel.activity = Some(Activity::Allocation(label));
    match coordinator.begin_data_call(Some(DIGEST), false, &Payload::none()) {
        DataCall::Matched { .. } => Ok(()),
        DataCall::Mismatched => {
            Err(explain_mismatch(coordinator, CallKind::Data { digest: DIGEST }, &|| format!("has copied {label} in")))
        }
    }
}

/// Fails on every PE if `local` has failed on any, as the last step of allocating `label`. Collective.
pub fn all_succeed<T>(job: &Job, local: Result<T>, label: &'static Label) -> Result<T> {
    let _watch = Watch::begin(Activity::Allocation(label));
    job.world.coordinator().all_succeed(local)
}

/// Allocates zeroed signals in the heap, which kernels reach. Collective: an error in place of `bytes` reaches every PE.
pub fn allocate_device_signals(job: &Job, bytes: Result<usize>, label: &'static Label) -> Result<Record> {
    let memory = bytes.clone().and_then(|_| job.heap.default_memory());
    let record = allocate_one(job, memory.clone().map(MemorySpace::Heap), Owner::Program, bytes.unwrap_or(0), label)?;
    let prepare = || {
        zero(job, record.device_range())?;
        job.kernels.add_signals(memory?.memory, record, &|pe| job.gpu.has_atomics_on(pe))
    };
    // No PE returns, and so sends a signal, before all have zeroed theirs.
    if let Err(error) = all_succeed(job, prepare(), label) {
        free_in(job.heap.registry, Some(job), record.allocation, Owner::Program)?;
        return Err(error);
    }
    Ok(record)
}

/// Fills a buffer of this PE's with zeros, in whatever window it is.
pub fn zero(job: &Job, addresses: Range<DeviceAddress>) -> Result<()> {
    const CHUNK_BYTES: usize = 1 << 20;
    let window = job.segments.segment_of(addresses.start).expect("the buffer is in a window");
    let zeros = vec![0u8; addresses.len().min(CHUNK_BYTES)];
    for start in addresses.get().step_by(CHUNK_BYTES).map(DeviceAddress::new) {
        let put = Transfer {
            direction: Direction::Put,
            pe: job.my_pe(),
            offset: window.offset_of(start),
            local: zeros.as_ptr() as usize,
            rows: Rows::one(CHUNK_BYTES.min(addresses.end - start)),
            completion: Completion::Blocking,
        };
        // SAFETY: the chunk lies in the buffer, and in `zeros`.
        unsafe { window.transfer(put) }?;
    }
    Ok(())
}

/// As [`Heap::allocate_asymmetric`](crate::heap::Heap::allocate_asymmetric). It involves no other PE, and works on any thread.
#[inline(always)]
pub fn allocate_asymmetric<T>(
    job: &Job,
    DeviceMemory { memory, device }: DeviceMemory,
    owner: Owner,
    requests: impl IntoIterator<Item = (BufferRequest, T)>,
    placed: impl FnMut(&BufferRequest, T),
) -> std::result::Result<(), Provenance> {
    let window = match memory {
        Memory::Host => job.segments.on_host(),
        Memory::Gpu(ordinal) => job.gpu.on(ordinal).unwrap_or(None),
    };
    job.heap.allocate_asymmetric(window.ok_or(Provenance::NoWindow)?, device, owner, requests, placed)
}

/// [`allocate_asymmetric`] for one buffer.
pub fn allocate_one_asymmetric(
    job: &Job,
    memory: DeviceMemory,
    owner: Owner,
    request: BufferRequest,
) -> std::result::Result<Record, Provenance> {
    let mut address = DeviceAddress::ZERO;
    allocate_asymmetric(job, memory, owner, [(request, ())], |request, ()| address = request.address)?;
    Ok(job.heap.registry.record_at(address).expect("the buffer was just allocated"))
}
