//! What an allocator can learn of the allocation that it is called for.

use std::cell::Cell;

use super::construct::{Construct, Kind};
use super::device::Runtime;
use super::label::{Label, Name};
use super::mappings::Placement;
use super::plan::Item;
use super::scope::{self, Scope};
use crate::digest;
use crate::ids::DeviceId;

/// One allocation of the OpenMP runtime, while the registered allocator has it.
pub struct Request<'a> {
    pub(super) runtime: &'a dyn Runtime,
    pub(super) construct: &'a Construct,
    pub(super) item: Option<Item>,
    pub(super) bytes: usize,
    pub(super) placement: Cell<Placement>,
}

thread_local! {
    static CURRENT: Cell<*const Request<'static>> = const { Cell::new(std::ptr::null()) };
}

/// Calls `with` on the request that this thread is serving. `None` means that the program called the allocator.
pub fn with_request<T>(with: impl FnOnce(Option<&Request>) -> T) -> T {
    // SAFETY: `Request::serve` keeps the request alive for as long as it is named here.
    with(unsafe { CURRENT.get().as_ref() })
}

impl Request<'_> {
    pub(super) fn serve<T>(&self, allocator: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(std::ptr::from_ref(self).cast());
        let result = allocator();
        CURRENT.set(outer);
        result
    }

    pub fn device(&self) -> DeviceId {
        self.construct.device
    }

    /// Whether it is for a map. A null result is then fatal, where `omp_target_alloc` would pass it on.
    pub fn is_map(&self) -> bool {
        self.construct.kind != Kind::Alloc
    }

    /// Whether it is for data of the program's, and not for something that the runtime needs beside that.
    fn is_list_item(&self) -> bool {
        self.item.as_ref().is_some_and(|item| !item.is_pointer)
    }

    /// Why it should be local, or `None` if it should be symmetric.
    pub fn local_reason(&self) -> Option<Placement> {
        if self.construct.kind == Kind::Kernel {
            return Some(Placement::Kernel);
        }
        if self.construct.nowait {
            return Some(Placement::Nowait);
        }
        if !scope::is_attaching_thread() {
            return Some(Placement::OtherThread);
        }
        if !self.is_list_item() {
            return Some(Placement::Internal);
        }
        match scope::innermost() {
            Some(Scope::Symmetric) => None,
            Some(Scope::Local) => Some(Placement::LocalScope),
            None if self.runtime.parallel_level() > 0 => Some(Placement::ParallelRegion),
            None => scope::is_local_by_default().then_some(Placement::LocalByDefault),
        }
    }

    /// Serves the request from the runtime's own allocator. [`free_own`](super::free_own) frees the block.
    pub fn allocate_own(&self, bytes: usize, reason: Placement) -> usize {
        self.placement.set(reason);
        self.runtime.own_allocate(bytes, self.device())
    }

    pub fn label(&self) -> &'static Label {
        Label::of(self.construct.origin, self.item.as_ref().map_or(Name::Unknown, |item| item.name))
    }

    /// Stands for the construct's new list items, and for which of them this is.
    pub fn list_digest(&self) -> u64 {
        digest::mix(self.construct.plan.borrow().digest, self.item.as_ref().map_or(0, |item| item.position.into()))
    }

    /// The construct's new list items, for a message.
    pub fn describe_list(&self) -> String {
        self.construct.new_items().iter().map(Name::to_string).collect::<Vec<_>>().join(", ")
    }

    /// The item, unless the program's own allocator has changed the size on its way here to `bytes`.
    fn unchanged_item(&self, bytes: usize) -> Option<&Item> {
        self.item.as_ref().filter(|_| bytes == self.bytes)
    }

    /// How to lay a block out for an allocator call of `bytes`, so that the first mapped byte has the same offset
    /// on every PE.
    pub fn layout(&self, bytes: usize) -> Layout {
        self.unchanged_item(bytes).map_or(Layout::plain(bytes), Layout::of)
    }

    /// What to return for a block of that layout. The runtime pads a partly mapped struct by an amount that depends
    /// on its host address, and so differs between PEs.
    pub fn with_slack(&self, address: usize, bytes: usize) -> usize {
        address - self.unchanged_item(bytes).filter(|item| item.pads_in_front).map_or(0, |_| self.padding())
    }

    /// The items that the construct will ask for after this one, and that have no block yet.
    pub fn following(&self, bytes: usize) -> Vec<Following> {
        let plan = self.construct.plan.borrow();
        let later = plan.later_items().iter().filter(|item| !item.is_pointer && self.unchanged_item(bytes).is_some());
        if later.clone().any(|item| item.reserved != 0) {
            return Vec::new();
        }
        later
            .map(|item| Following {
                layout: Layout::of(item),
                label: Label::of(self.construct.origin, item.name),
                address: 0,
            })
            .collect()
    }

    /// Keeps the blocks of `following` for their items. `release` gets those that the runtime never asks for.
    pub fn reserve(&self, following: &[Following], release: fn(usize)) {
        self.construct.plan.borrow_mut().reserve(following.iter().map(|item| item.address), release);
    }

    /// What to return, if this item has a block already.
    pub fn take_reserved(&self, bytes: usize) -> Option<usize> {
        let address = self.unchanged_item(bytes).map(|item| item.reserved).filter(|&address| address != 0)?;
        self.construct.plan.borrow_mut().claim_latest().then(|| self.with_slack(address, bytes))
    }

    /// How far the first mapped byte will be from the address that the allocator returns, once that is aligned.
    fn padding(&self) -> usize {
        self.item.as_ref().map_or(0, |item| if item.pads_in_front { self.bytes - item.host.len() } else { item.lead })
    }

    /// The address of the first mapped byte, in the block that the allocator has returned.
    pub(super) fn first_byte(&self, block: usize) -> usize {
        block.next_multiple_of(self.item.as_ref().map_or(1, |item| item.alignment)) + self.padding()
    }
}

/// Put the `bytes` at `lead` from the start of a block. The block's address is `padding` before them, and the
/// runtime will be given one that is up to `slack` lower still.
#[derive(Clone, Copy)]
pub struct Layout {
    pub bytes: usize,
    pub lead: usize,
    pub padding: usize,
    pub slack: usize,
    /// Whether `lead` may become 0, where it differs between PEs.
    pub may_drop_lead: bool,
}

impl Layout {
    pub fn plain(bytes: usize) -> Self {
        Self { bytes, lead: 0, padding: 0, slack: 0, may_drop_lead: false }
    }

    fn of(item: &Item) -> Self {
        let (padding, slack) = if item.pads_in_front { (0, item.slack) } else { (item.lead, 0) };
        Self { bytes: item.host.len(), lead: item.lead, padding, slack, may_drop_lead: item.is_lone_member }
    }
}

/// A later item of the same construct.
pub struct Following {
    pub layout: Layout,
    pub label: &'static Label,
    /// For the allocator to fill in, or to leave at 0.
    pub address: usize,
}
