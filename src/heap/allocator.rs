//! The heap's side of a sync round. `commit` has what follows a round that has placed new blocks.

use rustc_hash::FxHashSet;

use super::registry::{Arena, Record};
use super::state::{Heap, SymmetricPart};
use super::symmetric::{Growth, SyncCall, SyncKind};
use crate::base::error::{Error, Result};
use crate::base::range::KEPT_BYTES;
use crate::diag::report;
use crate::sys::locks::SpinMutexGuard;
use crate::team::Coordinator;
use crate::transport::capacity::Limit;

/// The symmetric part of the heap, together with the coordinator of a team whose members all have that heap. It lasts for one
/// collective call.
pub struct SymmetricAllocator<'a> {
    pub coordinator: &'a mut Coordinator,
    pub(super) heap: &'a Heap,
    pub(super) part: SpinMutexGuard<'a, SymmetricPart>,
}

impl<'a> SymmetricAllocator<'a> {
    #[inline]
    pub fn new(heap: &'a Heap, coordinator: &'a mut Coordinator) -> Self {
        Self { coordinator, heap, part: heap.symmetric.lock() }
    }

    /// Collects the blocks that this PE has freed since the last round. Its puts into them must complete before the next.
    #[inline]
    pub fn collect_local_changes(&mut self) {
        self.heap.registry.take_local_changes(&mut self.part.arena.changes);
    }

    /// Has the next round tell all PEs that this one has freed a buffer which some of them may still hold a lease on.
    pub fn announce_leased_frees(&mut self) {
        self.part.arena.changes.has_leased_frees = true;
    }

    /// Whether a round has shown that some PE has freed a leased buffer. It is the same on every PE, and true only once.
    #[inline]
    pub fn take_any_leased_frees(&mut self) -> bool {
        std::mem::take(&mut self.part.arena.any_has_leased_frees)
    }

    /// A sync round. It places the blocks that `call` asks for, if any. Collective.
    #[inline]
    pub fn sync(&mut self, call: &SyncCall) -> Result<()> {
        let arena = &mut self.part.arena;
        let size_table = self.heap.size_table;
        let result = if call.blocks.is_empty() {
            arena.sync(self.coordinator, call)
        } else {
            arena.allocate(self.coordinator, call, |slot, bytes| size_table.publish(slot, bytes))
        };
        if let Some(warning) = arena.checker.take_warning() {
            report::say_for_all(format_args!("warning: {warning}"));
        }
        result.map_err(|error| self.with_cure(error, self.heap.capacity.limit))
    }

    /// In place of [`sync`](Self::sync), for a PE whose earlier puts could not be completed: has the round fail on every PE.
    /// The blocks that this PE has freed are kept back, as those puts may yet land. Gives `error` back.
    #[cold]
    pub fn refuse(&mut self, error: Error) -> Error {
        let describe = || format!("earlier transfers could not be completed: {error}");
        let arena = &mut self.part.arena;
        let kept_back = std::mem::take(&mut arena.changes);
        let _ = arena.sync(self.coordinator, &SyncCall::plain(SyncKind::Refuse, &describe));
        arena.changes = kept_back;
        error
    }

    /// If the round has found that containers have grown out of step, marks their buffers as doubtful, and gives those.
    #[inline]
    pub fn doubt_grown_containers(&mut self) -> Vec<Record> {
        self.part.arena.growth.take().map_or_else(Vec::new, |growth| self.doubt(growth))
    }

    #[cold]
    fn doubt(&self, Growth { offsets, doubt }: Growth) -> Vec<Record> {
        let offsets = FxHashSet::from_iter(offsets);
        let has_grown = |record: &Record| {
            record
                .in_heap
                .is_some_and(|entry| entry.arena != Arena::Asymmetric && offsets.contains(&entry.block.offset))
        };
        let grown: Vec<_> =
            self.heap.registry.read().in_windows().map(|(_, record)| *record).filter(has_grown).collect();
        self.heap.registry.doubt(grown.iter().map(|record| record.address), &doubt);
        grown
    }

    /// Ends a round: decommits the free ranges and lowers the watermark, where either is due.
    #[inline]
    pub fn finish_round(&mut self) {
        if !std::mem::take(&mut self.part.arena.has_released) {
            return;
        }
        let SymmetricPart { arena, watermark } = &mut *self.part;
        let lower_offset = watermark.lower_offset(|| arena.blocks_end());
        // One small block may have kept a large part of the memory, which would then lie in neither part of the heap.
        let falls_far = lower_offset.is_some_and(|offset| watermark.offset() - offset > KEPT_BYTES);
        if arena.idle.take_due() || falls_far {
            self.heap.decommit_symmetric(&self.part);
        }
        if let Some(offset) = lower_offset {
            self.part.watermark.move_to(offset, &self.heap.asymmetric);
        }
    }

    /// Completes an error for a full heap with what the arena doesn't know: the asymmetric buffers, and the `limit`. Collective.
    #[cold]
    pub(super) fn with_cure(&mut self, mut error: Error, limit: Limit) -> Error {
        if let Error::HeapFull { needed, cure, .. } = &mut error {
            *needed = needed.saturating_add(self.coordinator.max_of(self.heap.asymmetric.high_water() as u64));
            *cure = Some(limit.cure());
        }
        error
    }
}
