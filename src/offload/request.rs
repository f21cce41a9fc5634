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
    pub fn is_list_item(&self) -> bool {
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
        let (position, lead) = self.item.as_ref().map_or((0, 0), |item| (item.position, item.lead));
        digest::mix(self.construct.plan.borrow().digest, u64::from(position) << 8 | lead as u64)
    }

    /// The construct's new list items, for a message.
    pub fn describe_list(&self) -> String {
        self.construct.new_items().iter().map(Name::to_string).collect::<Vec<_>>().join(", ")
    }

    /// How to lay a block out for an allocator call of `bytes`, so that the first mapped byte has the same offset
    /// on every PE. The runtime pads a partly mapped struct by an amount that depends on its host address.
    pub fn layout(&self, bytes: usize) -> Layout {
        match &self.item {
            Some(item) if bytes == self.bytes => {
                Layout { bytes: item.host.len(), lead: item.lead, padding: self.padding() }
            }
            // The program's own allocator has changed the size on its way here, so the bytes are its own business.
            _ => Layout { bytes, lead: 0, padding: 0 },
        }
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

/// Put the `bytes` at `lead` from the start of a block, and return the address `padding` before them.
#[derive(Clone, Copy)]
pub struct Layout {
    pub bytes: usize,
    pub lead: usize,
    pub padding: usize,
}
