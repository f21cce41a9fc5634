//! One PE's part in a collective call on data.

use std::ops::Range;

use super::control;
use super::mailboxes::Mailboxes;
use super::state::Heap;
use super::trace::Event;
use crate::agreement::{Agreement, Call, Cube, Extent, Group, HeapBlock, Operation, Recent, SIGNALS_START};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::base::size::Size;
use crate::diag::watchdog::{Activity, Watch};
use crate::directory;
use crate::sys::locks::MutexGuard;
use crate::transport::Segment;

const STAGING: &str = "an exchange's staging memory";

/// While it lives, this PE makes no other collective call.
pub struct Gathering {
    heap: &'static Heap,
    /// That of the C function.
    name: &'static str,
    state: MutexGuard<'static, (Agreement<Mailboxes>, Recent)>,
}

/// A block at one offset on every PE, for data on its way. It is reused once every PE has dropped it.
pub struct HeldBlock(HeapBlock);

impl Drop for HeldBlock {
    fn drop(&mut self) {
        directory::note_freed(self.0);
    }
}

/// Such a block in host memory.
pub struct Staging {
    pub segment: &'static Segment,
    pub offset: usize,
    _block: HeldBlock,
}

impl Heap {
    /// Counts `bytes` that go to `pe` from host memory.
    #[inline]
    pub fn count(&self, pe: Pe, bytes: usize) {
        if self.settings.stats {
            self.traffic.count(self.routes.control.path_to(pe), bytes);
        }
    }

    /// Runs `body` as the collective call `name`, which moves `bytes`. It must [begin](Gathering::begin) or refuse first.
    #[inline]
    pub fn gather<T>(
        &'static self,
        name: &'static str,
        bytes: usize,
        body: impl FnOnce(&mut Gathering) -> Result<T>,
    ) -> Result<T> {
        let began = self.trace.now();
        let mut gathering = Gathering { heap: self, name, state: self.agreement.lock() };
        gathering.group().mesh.pipes.activity = Some(Activity::Collective(name));
        let result = body(&mut gathering);
        self.trace.since(began, || Event::Collective { name, bytes });
        result
    }
}

impl Gathering {
    #[inline]
    pub fn group(&mut self) -> &mut Group<Mailboxes> {
        &mut self.state.0.group
    }

    /// As [`Pipes::swap`](super::pipes::Pipes::swap).
    ///
    /// # Safety
    /// As for that function.
    pub unsafe fn swap(&mut self, outgoing: Option<(Pe, Range<usize>)>, incoming: Option<(Pe, Range<usize>)>) -> usize {
        outgoing.iter().for_each(|(pe, addresses)| self.heap.count(*pe, addresses.len()));
        // SAFETY: as the caller promises.
        unsafe { self.group().mesh.pipes.swap(outgoing, incoming) }
    }

    pub fn cube(&self) -> Cube {
        Cube::new(self.heap.my_pe, self.heap.n_pes)
    }

    /// Counts `bytes` that have ridden along with each message of [`begin`](Self::begin).
    #[inline]
    pub fn count_cargo(&self, bytes: usize) {
        if self.heap.settings.stats {
            self.cube().partners().for_each(|pe| self.heap.count(pe, bytes));
        }
    }

    /// Meets the other PEs, and fails on all unless their `identity` is the same. `arguments` says what that stands for.
    /// Meanwhile it merges the words of `cargo`, as [`Group::call`] does, and passes them to `finish`.
    #[inline]
    pub fn begin<T>(
        &mut self,
        (identity, arguments): (u64, &dyn Fn() -> String),
        cargo: (usize, impl FnOnce(&mut [u64])),
        merge: impl Fn(&mut [u64], &[u64]),
        finish: impl FnOnce(&[u64]) -> T,
    ) -> Result<T> {
        let (name, (agreement, recent)) = (self.name, &mut *self.state);
        if let Some(is_meeting_due) = agreement.group.call(Some(identity), self.heap.wants_meeting(), cargo, merge)? {
            if is_meeting_due {
                let _watch = Watch::begin(Activity::Collective(name));
                self.heap.meet_with(agreement, recent, Operation::Barrier, "is in a collective call")?;
            }
            return Ok(finish(agreement.group.cargo()));
        }
        let describe = || format!("is in {name}{}", arguments());
        Err(agreement.dispute(&Call { list: identity, ..Call::plain(Operation::Data, &describe) }, recent))
    }

    /// In place of [`begin`](Self::begin): has the call fail on every PE, as it has on this one.
    #[cold]
    pub fn refuse(&mut self, error: Error) -> Error {
        let (name, (agreement, recent)) = (self.name, &mut *self.state);
        if agreement.group.call(None, false, (0, |_| ()), |_, _| ()).is_ok() {
            agreement.dispute(&Call::plain(Operation::Refuse, &|| format!("{name} has failed: {error}")), recent);
        }
        error
    }

    fn agree_on_staging(&mut self, operation: Operation, bytes: usize) -> Result<HeapBlock> {
        let (heap, (agreement, recent)) = (self.heap, &mut *self.state);
        let (items, name) = ([Extent { bytes: bytes as u64, ..Extent::default() }], |_| STAGING.into());
        let call = Call { items: &items, name: &name, ..Call::plain(operation, &String::new) };
        let publish = |_, _| Ok(());
        heap.with_recent(agreement, recent, |agreement, recent| agreement.allocate(&call, recent, publish))?;
        Ok(agreement.placed[0].block)
    }

    /// Collective. Gives its offset in the window on a GPU, which a PE that asks for no `bytes` need not have.
    pub fn allocate_gpu_staging(&mut self, bytes: usize) -> Result<(usize, HeldBlock)> {
        let (heap, _watch) = (self.heap, Watch::begin(Activity::Collective(self.name)));
        let block = HeldBlock(self.agree_on_staging(Operation::AllocateOnGpu, bytes)?);
        let (window, offset) = (heap.routes.gpu.get(), block.0.offset as usize);
        heap.claim_offsets(&mut self.state.0, window.map_or(u64::MAX, |window| window.bytes() as u64), &STAGING)?;
        heap.usage.lock().count_block(block.0);
        let part = (block.0.offset..block.0.offset + bytes as u64, &STAGING as _);
        heap.back_everywhere(&mut self.state.0, std::iter::once(part)).map(|()| (offset, block))
    }

    /// Collective. It comes from the heap's window in host memory, without putting the heap there. Where all devices are GPUs
    /// there is no such window, and the signals have room for it.
    pub fn allocate_staging(&mut self, bytes: usize) -> Result<Staging> {
        let (heap, _watch) = (self.heap, Watch::begin(Activity::Collective(self.name)));
        let operation = if heap.routes.host.is_some() { Operation::AllocateOnHost } else { Operation::AllocateSignals };
        let block = self.agree_on_staging(operation, bytes).map_err(|error| match error {
            Error::Collective(_) if heap.routes.host.is_none() => Error::Collective(format!(
                "the exchanges need more than the {} of staging memory that there is beside a GPU. Free some, or send less at once.",
                Size(control::STAGING_BYTES)
            )),
            error => error,
        })?;
        let _block = HeldBlock(block);
        let Some(segment) = heap.routes.host else {
            let offset = heap.signals - heap.routes.control.base() + (block.offset - SIGNALS_START) as usize;
            return Ok(Staging { segment: heap.routes.control, offset, _block });
        };
        heap.claim(&mut self.state.0, segment, &STAGING)?;
        heap.usage.lock().count_block(block);
        Ok(Staging { segment, offset: block.offset as usize, _block })
    }
}
