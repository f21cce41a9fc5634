//! The link between a buffer's record and its handle, from the first reference to the buffer until its free.
//!
//! A record holds the handle's slot plus 1, so that its `Option` takes no room.

use std::num::NonZeroU32;

use super::state::Job;
use crate::base::error::{Error, Result};
use crate::heap::registry::{Arena, HeapEntry, Record};
use crate::heap::symmetric::HeapBlock;
use crate::reference::{Handle, Reclaiming};

/// The handle of a buffer in the heap. A buffer gets one when it is first asked for.
pub fn handle_of(job: &Job, record: &Record) -> Result<Handle> {
    let issue = |entry: &mut HeapEntry| {
        entry.handle_slot = entry.handle_slot.or_else(|| NonZeroU32::new(job.handles.issue()? + 1));
        entry.handle_slot.map(|slot| job.handles.handle_in(slot.get() - 1))
    };
    let attempt = || {
        let gone =
            || Error::Freed(format!("{} has been unmapped or freed. Take a reference before that.", record.label));
        job.heap.registry.with_heap_entry(record, issue).ok_or_else(gone)
    };
    if let Some(handle) = attempt()? {
        return Ok(handle);
    }
    job.heap.asymmetric.release(job.handles.reclaim(Reclaiming::Blocking));
    attempt()?.ok_or_else(|| {
        Error::Unsupported(format!(
            "{} buffers of this PE have references, which is the limit. Unmap some, or map them as one.",
            job.handles.slots
        ))
    })
}

/// Ends the handle of a buffer that has been freed, and has its `block` reused once no peer can be using it.
pub(super) fn end_handle(job: &Job, slot: NonZeroU32, block: Option<HeapBlock>, arena: Arena) {
    let is_asymmetric = arena == Arena::Asymmetric;
    let is_reclaim_due = job.handles.end(slot.get() - 1, block.filter(|_| is_asymmetric).map(HeapBlock::offsets));
    // In this order, a sync round that learns of the block learns of the ended handle too.
    if let Some(block) = block.filter(|_| !is_asymmetric) {
        job.heap.registry.note_freed(block);
    }
    if is_reclaim_due {
        job.heap.asymmetric.release(job.handles.reclaim(Reclaiming::NonBlocking));
    }
}
