//! The memory behind the window on a GPU.

use std::fmt::Display;
use std::ops::Range;

use super::mailboxes::Mailboxes;
use super::state::Heap;
use crate::agreement::Agreement;
use crate::base::error::{Error, Result};
use crate::base::ids::{Memory, Pe};

impl Heap {
    /// Puts memory behind this PE's `parts` of the blocks just placed, each of which has a name. Collective.
    pub(super) fn back_everywhere<'a>(
        &self,
        agreement: &mut Agreement<Mailboxes>,
        mut parts: impl Iterator<Item = (Range<u64>, &'a dyn Display)>,
    ) -> Result<()> {
        let backed = parts.try_for_each(|(offsets, name)| {
            let Some(segment) = self.routes.gpu.get().filter(|_| !offsets.is_empty()) else { return Ok(()) };
            let back = || segment.window().back(offsets.start as usize..offsets.end as usize);
            let backed = back().or_else(|_| (self.give_back(Some(agreement)), back()).1);
            backed.map_err(|error| Error::OutOfMemory(format!("can't allocate {name}: {error}")))
        });
        agreement.group.all_succeed(backed)
    }

    /// Has this PE's GPU reach the others' parts of the blocks just placed, for kernels. Collective.
    pub(super) fn reach_everyone(&self, agreement: &mut Agreement<Mailboxes>) -> Result<()> {
        let (first, last) = (agreement.placed[0].block, agreement.placed[agreement.placed.len() - 1].block);
        let offsets = first.offset as usize..(last.offset + last.length) as usize;
        let reach =
            |pe| self.routes.gpu.get().map_or(Ok(None), |segment| segment.window().reach(Pe(pe), offsets.clone()));
        agreement.group.all_succeed((0..self.n_pes).try_for_each(|pe| reach(pe).map(drop)))
    }

    /// For a GPU that is full: frees all of the window's memory that no buffer needs. Says whether it is worth trying again.
    #[cfg(feature = "cuda")]
    pub fn give_back_gpu_memory(&self) -> bool {
        let has_window = self.routes.gpu.get().is_some() && self.is_running();
        if has_window {
            self.give_back(self.agreement.try_lock().as_deref().map(|(agreement, _)| agreement));
        }
        has_window
    }

    #[cold]
    fn give_back(&self, agreement: Option<&Agreement<Mailboxes>>) {
        agreement.inspect(|agreement| self.empty_symmetric_part(agreement));
        self.upper.lock().loft.empty_all(|free| self.empty(free));
        self.routes.gpu.get().inspect(|segment| segment.window().settle());
    }

    /// Ends a meeting, which `may_have_freed` memory on every PE. PEs that share a GPU may each need what the others had. Collective.
    #[inline]
    pub(super) fn settle(&self, agreement: &mut Agreement<Mailboxes>, may_have_freed: bool) -> Result<()> {
        self.routes.gpu.get().inspect(|segment| segment.window().settle());
        // A PE may have a window on a GPU that the others know nothing of.
        let all_use_gpus =
            || self.routes.host.is_none() || self.bound().is_some_and(|heap| heap.memory() != Memory::Host);
        if may_have_freed && all_use_gpus() { agreement.group.any(false).map(drop) } else { Ok(()) }
    }
}
