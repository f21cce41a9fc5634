//! A construct of the program, and the way back to it from the runtime's allocator.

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

pub struct Construct {
    pub runtime: &'static dyn OffloadRuntime,
    pub kind: ConstructKind,
    pub device: DeviceId,
    pub allocator: DeviceAllocator,
    pub plan: RefCell<MapPlan>,
    /// Whether the device's plugin has been given its kernel.
    pub has_launched: Cell<bool>,
    pub(super) memory: Memory,
    pub(super) origin: Origin,
    pub(super) nowait: bool,
    /// Why its buffers are local or asymmetric, or `None` if the heap would make them symmetric.
    pub(super) local_reason: Option<Provenance>,
    /// Whether its maps are expected to allocate nothing.
    pub(super) shares_host_memory: bool,
    pub(super) progress: RefCell<ConstructProgress>,
}

#[derive(Default)]
pub(super) struct ConstructProgress {
    /// The items that were present already, and whether only the runtime knew that of any.
    pub present: Vec<HostAddress>,
    pub has_unregistered_item: bool,
    /// The buffers that the runtime has been given for its items.
    pub made: Vec<Record>,
    /// Whether the PEs have met for it.
    pub is_symmetric: bool,
    /// One of its symmetric buffers, if any PE copies data into those.
    pub copied_in: Option<&'static Label>,
}

/// One allocation of the runtime, with the item that it is for.
pub struct RuntimeAllocation<'a> {
    pub(super) construct: &'a Construct,
    pub(super) item: Option<MapItem>,
    pub(super) bytes: usize,
    pub(super) provenance: Cell<Provenance>,
}

/// What the hook has seen of a trial block.
#[derive(Default)]
pub struct ProbeLog {
    pub(super) memory: Cell<Option<Memory>>,
    /// The addresses that the runtime has freed.
    pub(super) freed: RefCell<Vec<DeviceAddress>>,
}

/// What a thread is inside. The runtime calls its allocator with a size alone, so this is kept for each thread.
#[derive(Clone, Copy)]
pub enum Frame<'a> {
    /// Work whose allocations bypass the hook: host and shared kinds, unhooked devices, and symmap's own calls.
    Bypass,
    Probe(&'a ProbeLog),
    Construct(&'a Construct),
    /// An allocator of the program's. What that asks of the runtime bypasses the hook too.
    Allocator(&'a RuntimeAllocation<'a>),
}

thread_local! {
    static INNERMOST: Cell<*const Frame<'static>> = const { Cell::new(std::ptr::null()) };
}

/// Calls `with` on the innermost frame of this thread, if any.
#[inline]
pub fn with_frame<T>(with: impl FnOnce(Option<Frame>) -> T) -> T {
    // SAFETY: `Frame::run` keeps the frame alive for as long as it is named here.
    with(unsafe { INNERMOST.get().as_ref() }.copied())
}

/// Ends the job if a panic reaches it. The frame would dangle, and the runtime and the other PEs be left halfway.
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
        let (outer, no_unwinding) = (INNERMOST.replace((&raw const self).cast()), NoUnwinding);
        let result = body();
        std::mem::forget(no_unwinding);
        INNERMOST.set(outer);
        result
    }
}

impl Construct {
    /// `None` means that the hook has no part in it, and that it is to run as [`Frame::Bypass`].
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
            Err(error) if allocator.is_set() => report::fatal(error),
            Err(_) if kind == ConstructKind::Alloc => return None,
            Err(error) => {
                observer::tell(|observer| observer.missed(error));
                return None;
            }
        };
        let (kind, nowait) = with_frame(|outer| match outer {
            None => Some((kind, nowait)),
            Some(Frame::Construct(outer)) if outer.kind == ConstructKind::Kernel => {
                Some((ConstructKind::Kernel, nowait))
            }
            Some(Frame::Construct(outer)) => Some((kind, nowait || outer.nowait)),
            Some(_) => None,
        })?;
        let shares_host_memory =
            kind != ConstructKind::Kernel && openmp::load_images(runtime, device) && kind == ConstructKind::Data;
        let local_reason = local_reason(runtime, kind, nowait);
        let (plan, has_launched, progress) = Default::default();
        Some(Self {
            runtime,
            kind,
            device,
            allocator,
            plan,
            has_launched,
            memory,
            origin,
            nowait,
            local_reason,
            shares_host_memory,
            progress,
        })
    }

    /// Whether its list items should be planned. A kernel's are temporary, and only an observer cares.
    #[inline]
    pub fn wants_plan(&self) -> bool {
        self.kind == ConstructKind::Data || (self.kind == ConstructKind::Kernel && observer::get().is_some())
    }

    /// Whether an item that it finds present could be unmapped by another thread, and would then have to become asymmetric.
    pub fn may_lose_present_items(&self) -> bool {
        self.local_reason == Some(Provenance::Asymmetric) && threads::are_concurrent()
    }

    /// Adds `item` to the plan, if it will allocate. Says whether it will.
    #[inline(always)]
    pub fn expect(&self, item: MapItem) -> bool {
        let is_new = !self.plan.borrow().covers(item.host.start) && self.is_new(&item);
        if is_new {
            self.plan.borrow_mut().push(item);
        }
        is_new
    }

    /// The same for a part that a user-defined mapper has pushed.
    pub fn expect_part(&self, part: MapItem) {
        if !self.plan.borrow().covers_part(part.host.start) && self.is_new(&part) {
            self.plan.borrow_mut().push_part(part);
        }
    }

    #[inline(always)]
    fn is_new(&self, item: &MapItem) -> bool {
        if self.kind == ConstructKind::Alloc || item.host.is_empty() {
            return !item.host.is_empty() || self.note_empty(item);
        }
        let host = item.host.start;
        // Asking the runtime costs as much as all the rest, but the directory lags behind other threads' constructs.
        let known = if threads::are_concurrent() { None } else { PROCESS.registry.is_mapped(self.device, host) };
        let is_present = known.unwrap_or_else(|| self.runtime.device_address(host, self.device).is_some());
        if is_present && self.kind == ConstructKind::Data {
            let mut progress = self.progress.borrow_mut();
            progress.present.push(host);
            progress.has_unregistered_item |= known.is_none();
        }
        !is_present
    }

    /// Another PE may allocate for an item that is empty here, unless it is a look-up of a pointer into present data.
    #[inline(never)]
    fn note_empty(&self, item: &MapItem) -> bool {
        let would_synchronize = self.allocator.is_set() && self.local_reason.is_none() && !item.is_pointer;
        if would_synchronize && PROCESS.registry.is_mapped(self.device, item.host.start) != Some(true) {
            PROCESS.registry.note_empty_item(key(self.label(item), item));
        }
        false
    }

    #[inline]
    pub(super) fn label(&self, item: &MapItem) -> &'static Label {
        Label::of(self.origin, item.name)
    }

    /// The handle of the buffer that it made last.
    pub fn latest_allocation(&self) -> Option<DeviceAddress> {
        self.progress.borrow().made.last().map(|record| record.allocation)
    }
}

/// Stands for a list item in the program's text, alike on every PE.
#[inline]
pub(super) fn key(label: &Label, item: &MapItem) -> u64 {
    digest::mix(label.place_id, item.position.into())
}

#[inline]
fn local_reason(runtime: &dyn OffloadRuntime, kind: ConstructKind, nowait: bool) -> Option<Provenance> {
    if kind == ConstructKind::Kernel {
        return Some(Provenance::Kernel);
    }
    let (scope, default) = (scope::innermost(), scope::default());
    // Which thread runs a `single` is chance, so a symmetric scope that it opens there holds on any thread.
    let is_for_team = || scope == Some(MapScope::Symmetric) && scope::is_in_single();
    match scope {
        _ if scope.unwrap_or(default) == MapScope::Asymmetric => Some(Provenance::Asymmetric),
        _ if nowait => Some(Provenance::Nowait),
        _ if !threads::is_attaching() && !is_for_team() => Some(Provenance::OtherThread),
        Some(MapScope::Local) => Some(Provenance::LocalScope),
        None if runtime.parallel_level() > 0 => Some(Provenance::ParallelRegion),
        None if default == MapScope::Local => Some(Provenance::LocalByDefault),
        // A destructor or a forked child may still map, and symmap can no longer communicate.
        _ => PROCESS.started().is_some_and(|job| !job.is_running()).then_some(Provenance::NoAllocator),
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
