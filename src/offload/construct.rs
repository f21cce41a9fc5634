//! The stack of constructs that the calling thread is inside.

use std::cell::{Cell, RefCell};

use super::device::{self, Runtime};
use super::label::{Name, Origin};
use super::plan::{Item, Plan};
use super::{allocator, mappings, settle};
use crate::ids::DeviceId;
use crate::report;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// `target data` or `target enter data`.
    Data,
    /// `omp_target_alloc` and its like.
    Alloc,
    /// A `target` construct, or anything inside one.
    Kernel,
    /// Its allocations come from the runtime's own allocator: host and shared kinds, and symmap's own calls.
    Own,
    /// As `Own`, but the blocks are recorded, so that a probe can see that they arrive and leave.
    Probe,
}

pub(super) struct Construct {
    pub kind: Kind,
    pub device: DeviceId,
    pub origin: Origin,
    pub nowait: bool,
    pub plan: RefCell<Plan>,
}

thread_local! {
    static INNERMOST: Cell<*const Construct> = const { Cell::new(std::ptr::null()) };
}

/// Calls `with` on the innermost construct of this thread, if any.
#[inline]
pub(super) fn with_innermost<T>(with: impl FnOnce(Option<&Construct>) -> T) -> T {
    // SAFETY: `Construct::run` keeps the construct alive for as long as it is named here.
    with(unsafe { INNERMOST.get().as_ref() })
}

/// Runs `body` so that whatever the runtime allocates in it bypasses the registered allocator.
pub(super) fn on_own_allocator<T>(body: impl FnOnce() -> T) -> T {
    Construct::unnamed(Kind::Own, DeviceId(0)).run(body)
}

impl Construct {
    pub fn unnamed(kind: Kind, device: DeviceId) -> Self {
        Self { kind, device, origin: Origin::Call { source: 0, caller: 0 }, nowait: false, plan: RefCell::default() }
    }

    /// A construct of the program. One that is not for a hooked device is of the kind `Own`.
    #[inline]
    pub fn new(runtime: &dyn Runtime, kind: Kind, device_number: i64, origin: Origin, nowait: bool) -> Self {
        if kind != Kind::Alloc {
            settle::note_construct(nowait);
        }
        let Some(device) = device::of_construct(runtime, device_number) else {
            return Self::unnamed(Kind::Own, DeviceId(0));
        };
        if let Err(error) = device::probed(runtime, device) {
            if allocator::is_set(device) {
                report::fatal(error);
            }
            if kind != Kind::Alloc {
                mappings::note_unhooked(error);
            }
            return Self::unnamed(Kind::Own, device);
        }
        let (kind, nowait) = with_innermost(|outer| match outer {
            Some(outer) if matches!(outer.kind, Kind::Kernel | Kind::Own) => (outer.kind, nowait),
            Some(outer) => (kind, nowait || outer.nowait),
            None => (kind, nowait),
        });
        Self { kind, device, origin, nowait, plan: RefCell::default() }
    }

    /// Whether its list items should be planned. A kernel's are temporary, and only observers care.
    #[inline]
    pub fn wants_plan(&self) -> bool {
        self.kind == Kind::Data || (self.kind == Kind::Kernel && mappings::is_observed())
    }

    /// Whether mapping `item` will allocate, given that no earlier item of the construct covers it.
    #[inline(always)]
    pub fn is_new(&self, runtime: &dyn Runtime, item: &Item) -> bool {
        !item.host.is_empty() && self.is_absent(runtime, item.host.start)
    }

    fn is_absent(&self, runtime: &dyn Runtime, host: usize) -> bool {
        // Asking the runtime costs as much as all the rest.
        let known = if settle::is_concurrent() { None } else { mappings::knows(self.device, host) };
        let is_present =
            known.unwrap_or_else(|| on_own_allocator(|| runtime.device_address(host, self.device)).is_some());
        if is_present && self.kind == Kind::Data {
            let mut plan = self.plan.borrow_mut();
            plan.present.push(host);
            plan.has_unknown_item |= known.is_none() && !mappings::is_image(host);
        }
        !is_present
    }

    /// Adds `item` to the plan, if it will allocate. Says whether it will.
    #[inline(always)]
    pub fn expect(&self, runtime: &dyn Runtime, item: Item) -> bool {
        let is_new = !self.plan.borrow().covers(item.host.start) && self.is_new(runtime, &item);
        if is_new {
            self.plan.borrow_mut().push(item);
        }
        is_new
    }

    /// The names of the list items that are new.
    pub fn new_items(&self) -> Vec<Name> {
        self.plan.borrow().items().iter().filter(|item| !item.is_pointer).map(|item| item.name).collect()
    }

    /// Runs `body` as the innermost construct of this thread.
    #[inline]
    pub fn run<T>(&self, body: impl FnOnce() -> T) -> T {
        let outer = INNERMOST.replace(self);
        let result = body();
        INNERMOST.set(outer);
        result
    }
}
