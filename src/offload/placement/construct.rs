//! An OpenMP construct that is running, and the thread's [`Frame`], by which the allocator's hook finds that construct.

use std::cell::{Cell, RefCell};

use super::allocator::{self, DeviceAllocator};
use super::plan::{MapItem, MapPlan};
use super::{observer, scope, threads};
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::digest;
use crate::base::ids::{DeviceId, Memory};
use crate::base::map_scope::MapScope;
use crate::diag::label::{Label, Origin};
use crate::diag::report;
use crate::heap::registry::{Provenance, Record};
use crate::job::PROCESS;
use crate::openmp::{self, OffloadRuntime};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConstructKind {
    /// `target data` or `target enter data`.
    Data,
    /// `omp_target_alloc` and its like.
    Alloc,
    /// A `target` construct, or anything inside one.
    Kernel,
}

/// One execution of a construct, or one call of `omp_target_alloc`, on an offload device.
pub struct Construct {
    pub runtime: &'static dyn OffloadRuntime,
    pub kind: ConstructKind,
    pub device: DeviceId,
    pub allocator: DeviceAllocator,
    pub plan: RefCell<MapPlan>,
    /// Whether the device's plugin has been given its kernel.
    pub has_launched: Cell<bool>,
    /// Where the device keeps its copies.
    pub(super) memory: Memory,
    /// Where in the program it is.
    pub(super) origin: Origin,
    pub(super) nowait: bool,
    /// Why its buffers are local or asymmetric. `None` means that they are symmetric, if the heap is the allocator.
    pub(super) local_reason: Option<Provenance>,
    /// Whether its maps are expected to allocate nothing, as under `requires unified_shared_memory`.
    pub(super) shares_host_memory: bool,
    pub(super) progress: RefCell<ConstructProgress>,
}

/// What a construct has found and done so far.
#[derive(Default)]
pub(super) struct ConstructProgress {
    /// The items that were mapped already.
    pub present: Vec<HostAddress>,
    /// Whether the runtime had to be asked about any of `present`, as the registry couldn't tell.
    pub has_unregistered_item: bool,
    /// The buffers that the runtime has been given for its items.
    pub made: Vec<Record>,
    /// Whether the PEs have synchronized to allocate its buffers.
    pub is_symmetric: bool,
    /// The label of one of its symmetric buffers, if any PE copies data into them.
    pub copied_in: Option<&'static Label>,
}

/// One call of the runtime to its allocator.
pub struct RuntimeAllocation<'a> {
    pub(super) construct: &'a Construct,
    /// The item that it is for, unless none in the plan has a size that fits.
    pub(super) item: Option<MapItem>,
    pub(super) bytes: usize,
    /// What to record as the block's source, if an allocator of the program's serves the call.
    pub(super) provenance: Cell<Provenance>,
}

/// What the hook has seen during a *probe*: a trial allocation, which shows whether a device is hooked.
#[derive(Default)]
pub struct ProbeLog {
    /// Which memory the runtime has allocated in.
    pub(super) memory: Cell<Option<Memory>>,
    /// The addresses that the runtime has freed.
    pub(super) freed: RefCell<Vec<DeviceAddress>>,
}

/// What a thread is doing inside the runtime. The allocator's hook is told only a size, and learns the rest from this.
#[derive(Clone, Copy)]
pub enum Frame<'a> {
    /// Work whose allocations are left to the runtime: host and shared memory, unhooked devices, and symmap's own calls.
    Bypass,
    Probe(&'a ProbeLog),
    Construct(&'a Construct),
    /// A call of an allocator of the program's. Whatever that allocator asks of the runtime is left to the runtime too.
    Allocator(&'a RuntimeAllocation<'a>),
}

thread_local! {
    static INNERMOST: Cell<*const Frame<'static>> = const { Cell::new(std::ptr::null()) };
}

/// Calls `with` on the innermost frame of this thread, if any.
#[inline]
pub fn with_frame<T>(with: impl FnOnce(Option<Frame>) -> T) -> T {
    // SAFETY: `Frame::run` keeps the frame alive for as long as `INNERMOST` points to it.
    with(unsafe { INNERMOST.get().as_ref() }.copied())
}

/// Ends the job if a panic unwinds past it, which would leave `INNERMOST` dangling, and the runtime and the other PEs halfway.
struct NoUnwinding;

impl Drop for NoUnwinding {
    #[cold]
    fn drop(&mut self) {
        report::say("error: the panic above came inside an OpenMP construct, which can't be left halfway.");
        report::end_job()
    }
}

impl Frame<'_> {
    /// Runs `body` with this as the innermost frame of the thread.
    #[inline]
    pub fn run<T>(self, body: impl FnOnce() -> T) -> T {
        let outer = INNERMOST.replace((&raw const self).cast());
        let no_unwinding = NoUnwinding;
        let result = body();
        std::mem::forget(no_unwinding);
        INNERMOST.set(outer);
        result
    }
}

/// Has every lookup ask the runtimes from now on, for a device whose maps the hook can't see.
pub fn expect_untracked_maps() {
    openmp::note_unhooked_device();
    PROCESS.registry.note_unknown_mapping();
}

impl Construct {
    /// Begins a construct on this thread. `None` means that the hook has no part in it, and that it is to run as [`Frame::Bypass`].
    #[inline]
    pub fn begin(
        runtime: &'static dyn OffloadRuntime,
        kind: ConstructKind,
        device_number: i64,
        origin: Origin,
        nowait: bool,
    ) -> Option<Self> {
        crate::job::fork::check_child();
        if kind != ConstructKind::Alloc {
            threads::note_construct(nowait);
        }
        let device = openmp::device_of_construct(runtime, device_number)?;
        let allocator = allocator::of(device);
        let memory = match openmp::probed(runtime, device) {
            Ok(memory) => *memory,
            Err(error) if allocator.is_set() && openmp::why_unhookable(device).is_none() => report::fatal(error),
            Err(error) => {
                if openmp::why_unhookable(device).is_some() {
                    expect_untracked_maps();
                }
                if kind == ConstructKind::Alloc {
                    return None;
                }
                PROCESS.registry.note_unknown_mapping();
                observer::tell(|observer| observer.missed(error));
                return None;
            }
        };
        // A construct inside another one inherits from it. One inside any other frame is not the program's.
        let (kind, nowait) = with_frame(|outer| match outer {
            None => Some((kind, nowait)),
            Some(Frame::Construct(outer)) if outer.kind == ConstructKind::Kernel => {
                Some((ConstructKind::Kernel, nowait))
            }
            Some(Frame::Construct(outer)) => Some((kind, nowait || outer.nowait)),
            Some(_) => None,
        })?;
        // `load_images` is needed for its effect before `omp_target_alloc` too.
        let has_shared_memory = kind != ConstructKind::Kernel && openmp::load_images(runtime, device);
        let local_reason = local_reason(runtime, kind, nowait);
        Some(Self {
            runtime,
            kind,
            device,
            allocator,
            plan: RefCell::default(),
            has_launched: Cell::new(false),
            memory,
            origin,
            nowait,
            local_reason,
            shares_host_memory: has_shared_memory && kind == ConstructKind::Data,
            progress: RefCell::default(),
        })
    }

    /// Whether its items should be listed in the plan. A kernel's buffers are temporary, and matter only to an observer.
    #[inline]
    pub fn wants_plan(&self) -> bool {
        self.kind == ConstructKind::Data || (self.kind == ConstructKind::Kernel && observer::get().is_some())
    }

    /// Whether an item that it finds present could be unmapped by another thread, and would then have to become asymmetric.
    pub fn may_lose_present_items(&self) -> bool {
        self.local_reason == Some(Provenance::Asymmetric) && threads::are_concurrent()
    }

    /// Adds `item` to the plan, if the runtime will allocate for it. Says whether it did.
    #[inline(always)]
    pub fn expect(&self, item: MapItem) -> bool {
        let is_new = !self.plan.borrow().covers(item.host.start) && self.is_new(&item);
        if is_new {
            self.plan.borrow_mut().push(item);
        }
        is_new
    }

    /// As [`expect`](Self::expect), for a part that a user-defined mapper has pushed.
    pub fn expect_part(&self, part: MapItem) {
        if !self.plan.borrow().covers_part(part.host.start) && self.is_new(&part) {
            self.plan.borrow_mut().push_part(part);
        }
    }

    /// Whether the runtime will allocate for `item`. If the item is empty or is mapped already, that is noted.
    #[inline(always)]
    fn is_new(&self, item: &MapItem) -> bool {
        if item.host.is_empty() {
            self.note_empty(item);
            return false;
        }
        if self.kind == ConstructKind::Alloc {
            return true;
        }
        let host = item.host.start;
        // The registry is much cheaper to ask than the runtime, but lags behind other threads' constructs.
        let registered = if threads::are_concurrent() { None } else { PROCESS.registry.is_mapped(self.device, host) };
        let is_present = registered.unwrap_or_else(|| self.runtime.device_address(host, self.device).is_some());
        if is_present && self.kind == ConstructKind::Data {
            let mut progress = self.progress.borrow_mut();
            progress.present.push(host);
            progress.has_unregistered_item |= registered.is_none();
        }
        !is_present
    }

    /// Notes an item of zero length for the next sync round, since another PE may allocate for it.
    /// An empty item that points into mapped data is only a pointer's look-up, and doesn't count.
    #[inline(never)]
    fn note_empty(&self, item: &MapItem) {
        let would_synchronize = self.allocator.is_set() && self.local_reason.is_none() && !item.is_pointer;
        if would_synchronize && PROCESS.registry.is_mapped(self.device, item.host.start) != Some(true) {
            PROCESS.registry.note_empty_item(key(self.label(item), item));
        }
    }

    #[inline]
    pub(super) fn label(&self, item: &MapItem) -> &'static Label {
        Label::of(self.origin, item.name)
    }

    /// The address that the runtime was given for this construct's latest buffer.
    pub fn latest_allocation(&self) -> Option<DeviceAddress> {
        self.progress.borrow().made.last().map(|record| record.allocation)
    }
}

/// Identifies a list item by its place in the program's text, and so is the same on every PE.
#[inline]
pub(super) fn key(label: &Label, item: &MapItem) -> u64 {
    digest::mix(label.place_id, item.position.into())
}

/// Why a construct that this thread begins now can't have symmetric buffers, if it can't.
#[inline]
fn local_reason(runtime: &dyn OffloadRuntime, kind: ConstructKind, nowait: bool) -> Option<Provenance> {
    if kind == ConstructKind::Kernel {
        return Some(Provenance::Kernel);
    }
    let scope = scope::innermost();
    let default = scope::default();
    // Which thread runs a `single` is chance, so a symmetric scope that it opens there holds on any thread.
    let is_symmetric_in_single = || scope == Some(MapScope::Symmetric) && scope::is_in_single();
    if scope.unwrap_or(default) == MapScope::Asymmetric {
        return Some(Provenance::Asymmetric);
    }
    if nowait {
        return Some(Provenance::Nowait);
    }
    if !threads::is_attaching() && !is_symmetric_in_single() {
        return Some(Provenance::OtherThread);
    }
    match scope {
        Some(MapScope::Local) => Some(Provenance::LocalScope),
        None if runtime.parallel_level() > 0 => Some(Provenance::ParallelRegion),
        None if default == MapScope::Local => Some(Provenance::LocalByDefault),
        // A destructor or a forked child may still map, and symmap can no longer communicate.
        _ => PROCESS.started().is_some_and(|job| !job.is_running()).then_some(Provenance::Finalized),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_inside_a_construct_ends_the_process() {
        if std::env::var_os("TEST_PANICS").is_some() {
            return drop(std::panic::catch_unwind(|| Frame::Bypass.run(|| panic!("on purpose"))));
        }
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again.arg("a_panic_inside_a_construct").env("TEST_PANICS", "1").output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("came inside an OpenMP construct"));
    }
}
