//! The host ranges that have device copies. This mirrors the runtime's own table, which is too slow to ask.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Acquire, Ordering::Relaxed, Ordering::Release};

use parking_lot::RwLock;

use super::{construct, device};
use crate::error::{Error, Result};
use crate::ids::DeviceId;
use crate::loader::Object;
use crate::range::IntervalMap;
use crate::report;

/// Who made a device copy, and so why it isn't symmetric where it isn't.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// The registered allocator's own memory, which for symmap's is the symmetric heap.
    ByAllocator,
    NoAllocator,
    Kernel,
    Nowait,
    OtherThread,
    ParallelRegion,
    LocalScope,
    LocalByDefault,
    /// A pointer, a descriptor, or something else of the runtime's.
    Internal,
    DeclareTarget,
    /// The runtime has it, but the hook saw no allocation for it.
    Foreign,
}

impl Placement {
    /// Whether the hook saw the mapping made, and so knows its size.
    pub fn is_tracked(self) -> bool {
        !matches!(self, Self::DeclareTarget | Self::Foreign)
    }

    /// Completes "it is not symmetric, because ...", with the cure.
    pub fn explain(self) -> &'static str {
        match self {
            Self::ByAllocator => "the program's own allocator made it. Register shmem_partition_malloc instead.",
            Self::NoAllocator => "no allocator was set when it was mapped. Map it after symmap_init().",
            Self::Kernel => "a target construct mapped it. Map it first with target data or target enter data.",
            Self::Nowait => "a nowait construct mapped it. Map it without nowait.",
            Self::OtherThread => "a thread other than the one that attached mapped it. Map it on that thread.",
            Self::ParallelRegion => {
                "it was mapped inside a parallel region. Map it outside, or in symmap_scope_begin(SYMMAP_SCOPE_SYMMETRIC)."
            }
            Self::LocalScope => "it was mapped in a local scope. Map it outside that scope.",
            Self::LocalByDefault => {
                "SYMMAP_DEFAULT_SCOPE is local. Map it in symmap_scope_begin(SYMMAP_SCOPE_SYMMETRIC)."
            }
            Self::Internal => "it is a pointer or a descriptor, not data. Pass the address of the data.",
            Self::DeclareTarget => {
                "it is a declare target global, which lives in the device image. Map an ordinary buffer instead."
            }
            Self::Foreign => {
                "a target construct or omp_target_associate_ptr gave it its device copy. Map it with target enter data."
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Mapping {
    /// The device address of the first mapped byte.
    pub device_address: usize,
    pub placement: Placement,
}

/// Told when a host range gets a device copy and when it loses it, possibly under the runtime's lock.
/// An error ends the job.
pub trait Observer: Sync {
    fn mapped(&self, host: Range<usize>, device: DeviceId) -> Result<()>;
    /// Comes once for each call of `mapped`.
    fn unmapped(&self, host_start: usize, device: DeviceId) -> Result<()>;
    /// A construct is for a device whose maps can't be seen, for this reason.
    fn missed(&self, reason: &Error) -> Result<()>;
}

/// Gives the observer, if there is to be one.
pub type ChooseObserver = fn() -> Option<&'static dyn Observer>;

/// What is known of a host address, and of all others in `range`.
pub struct Found {
    pub range: Range<usize>,
    pub device: DeviceId,
    /// `None` is plain host memory.
    pub mapping: Option<Mapping>,
    /// Whether the answer holds until [`generation`] changes.
    pub is_stable: bool,
}

struct Table {
    by_device: Vec<IntervalMap<Mapping>>,
    /// The objects that brought device images, and so may hold `declare target` globals.
    images: IntervalMap<()>,
    /// The last few ranges that were unmapped, for messages.
    unmapped: [Range<usize>; REMEMBERED_UNMAPS],
    unmaps: usize,
}

const REMEMBERED_UNMAPS: usize = 64;

static TABLE: RwLock<Table> = RwLock::new(Table {
    by_device: Vec::new(),
    images: IntervalMap::new(),
    unmapped: [const { 0..0 }; REMEMBERED_UNMAPS],
    unmaps: 0,
});
static GENERATION: AtomicU64 = AtomicU64::new(1);
/// The runtime has a mapping outside the images that this table lacks, so a miss here proves nothing.
static INCOMPLETE: AtomicBool = AtomicBool::new(false);
static SHARED_MEMORY: AtomicBool = AtomicBool::new(false);
static CHOOSE_OBSERVER: OnceLock<ChooseObserver> = OnceLock::new();
static OBSERVER: OnceLock<Option<&'static dyn Observer>> = OnceLock::new();

pub const SHARED_MEMORY_ADVICE: &str = "the program requires unified_shared_memory, under which maps allocate \
    nothing, so no mapped buffer is symmetric. Drop that requirement, or use omp_target_alloc.";

/// Changes whenever an address may have changed its meaning. Caches of look-ups check it.
#[inline(always)]
pub fn generation() -> u64 {
    GENERATION.load(Acquire)
}

pub fn invalidate_caches() {
    GENERATION.fetch_add(1, Release);
}

/// Has `choose` called at the first construct that may map. Constructors, which call this, can't read the environment.
pub fn observe(choose: ChooseObserver) {
    CHOOSE_OBSERVER.get_or_init(|| choose);
}

#[inline]
fn observer() -> Option<&'static dyn Observer> {
    *OBSERVER.get_or_init(|| CHOOSE_OBSERVER.get().and_then(|choose| choose()))
}

#[inline]
pub(super) fn is_observed() -> bool {
    observer().is_some()
}

fn tell(event: impl FnOnce(&dyn Observer) -> Result<()>) {
    if let Some(Err(error)) = observer().map(event) {
        report::fatal(&error);
    }
}

pub(super) fn note_unhooked(reason: &Error) {
    tell(|observer| observer.missed(reason));
}

pub(super) fn tell_mapped(device: DeviceId, host: Range<usize>) {
    tell(|observer| observer.mapped(host, device));
}

pub(super) fn tell_unmapped(device: DeviceId, host_start: usize) {
    tell(|observer| observer.unmapped(host_start, device));
}

pub(super) fn insert(device: DeviceId, new: impl ExactSizeIterator<Item = (Range<usize>, Mapping)>) {
    if new.len() == 0 {
        return;
    }
    let mut table = TABLE.write();
    let index = device.0 as usize;
    if table.by_device.len() <= index {
        table.by_device.resize_with(index + 1, IntervalMap::new);
    }
    let mappings = &mut table.by_device[index];
    for (host, mapping) in new {
        // The runtime frees a block just after it drops the entry, so another thread's stale one may still be here.
        while !mappings.insert(host.clone(), mapping) {
            let Some((stale, _)) = mappings.last_overlapping(host.clone()) else { break };
            mappings.remove(stale.start);
        }
    }
    invalidate_caches();
}

/// Removes the mapping of `host_start`, unless a newer one has taken its place.
pub(super) fn remove(device: DeviceId, host_start: usize, device_address: usize) {
    let mut table = TABLE.write();
    let is_it = |mapping: &Mapping| mapping.device_address == device_address;
    let removed = table.by_device.get_mut(device.0 as usize).and_then(|mappings| mappings.remove_if(host_start, is_it));
    let Some((host, _)) = removed else { return };
    let place = table.unmaps % REMEMBERED_UNMAPS;
    (table.unmapped[place], table.unmaps) = (host, table.unmaps + 1);
    invalidate_caches();
}

/// Brings the table in line with the runtime, which has said that the device copy of `host` is at `actual`.
pub(super) fn reconcile(device: DeviceId, host: usize, actual: Option<usize>) {
    let known = tracked(device, host);
    if known.as_ref().map(|(range, mapping)| mapping.device_address + (host - range.start)) == actual {
        return;
    }
    note_foreign(host);
    if let Some((range, stale)) = known {
        remove(device, range.start, stale.device_address);
    }
}

/// The mapping that the hook saw made for `host`.
pub(super) fn tracked(device: DeviceId, host: usize) -> Option<(Range<usize>, Mapping)> {
    TABLE.read().by_device.get(device.0 as usize)?.find(host).map(|(range, mapping)| (range, *mapping))
}

pub(super) fn is_mapped(device: DeviceId, host: usize) -> bool {
    tracked(device, host).is_some()
}

/// Whether `host` is mapped, as far as maps that the hook saw go. `None` where that may not be all.
pub(super) fn knows(device: DeviceId, host: usize) -> Option<bool> {
    let table = TABLE.read();
    let is_mapped = table.by_device.get(device.0 as usize).is_some_and(|mappings| mappings.find(host).is_some());
    (is_mapped || (!INCOMPLETE.load(Relaxed) && table.images.find(host).is_none())).then_some(is_mapped)
}

/// Whether any part of `host` is mapped on any device.
pub fn overlaps(host: &Range<usize>) -> bool {
    TABLE.read().by_device.iter().any(|mappings| mappings.last_overlapping(host.clone()).is_some())
}

pub(super) fn is_image(host: usize) -> bool {
    TABLE.read().images.find(host).is_some()
}

/// Looks `host` up as a kernel on `device` would see it, or where that has no copy, as one on another device would.
pub fn find(device: DeviceId, host: usize) -> Found {
    let table = TABLE.read();
    let devices = table.by_device.iter().zip((0..).map(DeviceId));
    let mut gap = 0..usize::MAX;
    for (mappings, holder) in devices.clone().filter(|&(_, other)| other == device).chain(devices) {
        let Some((range, mapping)) = mappings.find(host) else {
            let around = mappings.gap_around(host);
            gap = gap.start.max(around.start)..gap.end.min(around.end);
            continue;
        };
        // A range that reaches into an earlier device's doesn't mean the same throughout.
        let is_stable = gap.start <= range.start && range.end <= gap.end;
        return Found { range, device: holder, mapping: Some(*mapping), is_stable };
    }
    let is_static = table.images.find(host).is_some();
    let is_complete = !INCOMPLETE.load(Relaxed);
    if !is_static && is_complete {
        let between_images = table.images.gap_around(host);
        gap = gap.start.max(between_images.start)..gap.end.min(between_images.end);
        return Found { range: gap, device, mapping: None, is_stable: true };
    }
    drop(table);

    let ask = |runtime: &dyn device::Runtime| construct::on_own_allocator(|| runtime.device_address(host, device));
    let placement = if is_static { Placement::DeclareTarget } else { Placement::Foreign };
    let mapping = device::runtime().and_then(ask).map(|device_address| Mapping { device_address, placement });
    Found { range: host..host.saturating_add(1), device, mapping, is_stable: is_complete }
}

/// Who made the device copy that holds `address`. This searches the whole table, so it is for messages.
pub fn placement_of_device_address(address: usize) -> Option<Placement> {
    let holds = |(host, mapping): &(Range<usize>, &Mapping)| address.wrapping_sub(mapping.device_address) < host.len();
    TABLE.read().by_device.iter().flat_map(IntervalMap::iter).find(holds).map(|(_, mapping)| mapping.placement)
}

pub fn was_recently_unmapped(host: usize) -> bool {
    TABLE.read().unmapped.iter().any(|range| range.contains(&host))
}

/// Notes that the object at `address` brought a device image.
pub(super) fn note_image(address: usize) {
    let Some(extent) = Object::containing(address).map(|object| object.extent()) else { return };
    let mut table = TABLE.write();
    while let Some((unloaded, ())) = table.images.last_overlapping(extent.clone()) {
        table.images.remove(unloaded.start);
    }
    table.images.insert(extent, ());
    invalidate_caches();
}

/// Notes that the runtime has a mapping, at `host` or at an unknown address (0), that the hook didn't see made.
pub(super) fn note_foreign(host: usize) {
    if !INCOMPLETE.load(Relaxed) && !is_image(host) {
        INCOMPLETE.store(true, Relaxed);
        invalidate_caches();
    }
}

pub(super) fn note_shared_memory(is_attached: bool) {
    if is_attached && !SHARED_MEMORY.swap(true, Relaxed) {
        report::say_for_all(format_args!("warning: {SHARED_MEMORY_ADVICE}"));
    }
}

/// Whether maps were seen to allocate nothing.
pub fn is_shared_memory() -> bool {
    SHARED_MEMORY.load(Relaxed)
}
