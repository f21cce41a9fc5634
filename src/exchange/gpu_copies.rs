//! Large contiguous pieces between two GPUs of a node, which cross in one copy and with no kernel.
//!
//! With its stamp, each PE *exports* where its large pieces are: the sends that it has not packed, and the receives that may land in
//! place. Once both have started, one of them claims a direction's copies, queues them, and has its stream say when they are done. Either
//! can, so a wait needs no more of the neighbour than its start. A send whose receive is not exported goes to the receiver's inbox.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::lane_layout::{LaneLayout, StagedGroup};
use super::link_block::GpuWords;
use super::piece::PieceSide;
use super::step::Step;
use crate::base::error::{Error, Result};
use crate::device::{Engine, ExportedMemory, Gpu, ImportedMemory, PageLock, Stream};
use crate::diag::report::{self, Topic};

/// A receiver leaves the copies to the sender for so long, so that the two directions of a link run on both GPUs at once.
const TIME_BEFORE_HELPING: Duration = Duration::from_micros(30);

/// An allocation of the neighbour's stays mapped until so many steps have not exported it. Memory that the neighbour
/// has freed is released only at that unmap.
/// One that comes back later raises the number, so that a program which cycles through many arrays stops mapping them.
const IDLE_STEPS: u64 = 8;

/// So many allocations are remembered after they have been unmapped.
const REMEMBERED: usize = 256;

/// One PE's exports for one direction of a step, in its buffer on the host. There is one for each large group in each array.
#[derive(Clone, Copy)]
pub struct Exports(Option<usize>);

impl Exports {
    pub const NONE: Self = Self(None);

    /// The exports of a PE's sends and of its receives, which lie at `address`. That PE has so many `large_sends` in the step.
    pub fn of_both_sides(address: usize, large_sends: usize) -> [Self; 2] {
        [0, large_sends].map(|earlier| Self(Some(address + earlier * size_of::<ExportedMemory>())))
    }

    fn view_of(self, group: &StagedGroup) -> Option<*mut ExportedMemory> {
        Some((self.0? as *mut ExportedMemory).wrapping_add(group.large_index?))
    }

    /// Exports `group` if it is large and contiguous, and `is_wanted`. Says whether it has.
    ///
    /// # Safety
    /// These are this PE's exports for the group's step, whose stamp is yet to be written. A group that is wanted is on `gpu`.
    pub unsafe fn write(self, group: &StagedGroup, gpu: Gpu, is_wanted: bool) -> bool {
        let Some(place) = self.view_of(group) else { return false };
        let exported = match group.pieces {
            [piece] if is_wanted && piece.shape.is_contiguous() => {
                ExportedMemory::of(gpu, group.array.start_of(piece)).ok().flatten()
            }
            _ => None,
        };
        // SAFETY: as the caller promises.
        unsafe { place.write(exported.unwrap_or(ExportedMemory::NONE)) };
        exported.is_some()
    }

    /// # Safety
    /// The exports of the group's step have been written.
    unsafe fn read(self, group: &StagedGroup) -> Option<ExportedMemory> {
        // SAFETY: as the caller promises.
        Some(unsafe { self.view_of(group)?.read() }).filter(|exported| !exported.is_none())
    }
}

/// One direction of a step that both PEs have started, on equally many arrays, and in which the sender has left some copies.
pub struct LaneCopies<'a> {
    /// This PE's side.
    pub side: PieceSide,
    pub layout: &'a LaneLayout,
    pub sends: Exports,
    pub receives: Exports,
    /// The address of the step's buffer in the receiver's inbox.
    pub inbox: usize,
    pub own_words: &'a GpuWords,
    pub their_words: &'a GpuWords,
}

/// How the copies of a step were done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// Each has gone to its receive, if that was exported.
    InPlace,
    /// All have gone to the inbox, because the sender could not map the receives.
    ToInbox,
}

impl LaneCopies<'_> {
    /// How the copies of `step` were done, once they are.
    pub fn delivery(&self, step: u64) -> Option<Delivery> {
        let words = [&self.own_words.done[self.side as usize], &self.their_words.done[self.side.opposite() as usize]];
        let deliveries = [Delivery::InPlace, Delivery::ToInbox];
        deliveries.into_iter().find(|&it| words.iter().any(|word| word.load(Acquire) == done_word(step, it)))
    }

    /// Whether a copy with this `delivery` brings `group` to its receive, so that nothing is left to unpack.
    pub fn lands_in_place(&self, group: &StagedGroup, delivery: Delivery) -> bool {
        // SAFETY: both PEs have started the step.
        delivery == Delivery::InPlace
            && unsafe { self.sends.read(group).is_some() && self.receives.read(group).is_some() }
    }

    fn claimed(&self) -> &std::sync::atomic::AtomicU64 {
        if self.side == PieceSide::Send { &self.own_words.claimed } else { &self.their_words.claimed }
    }

    /// The groups that the sender has left, each with the neighbour's export, if that has one.
    fn deferred_groups<'b>(
        &'b self,
        step: &'b Step,
    ) -> impl Iterator<Item = (StagedGroup<'b>, Option<ExportedMemory>)> {
        let theirs = if self.side == PieceSide::Send { self.receives } else { self.sends };
        // SAFETY: both PEs have started the step.
        self.layout.staged_groups(step).filter_map(move |group| unsafe {
            self.sends.read(&group)?;
            let exported = theirs.read(&group);
            Some((group, exported))
        })
    }
}

fn done_word(step: u64, delivery: Delivery) -> u32 {
    (step as u32) << 1 | delivery as u32
}

/// When one of the neighbour's allocations was last exported.
#[derive(Clone, Copy)]
struct LastUse {
    allocation_id: u64,
    step: u64,
}

/// The neighbour's allocations that are mapped.
#[derive(Default)]
struct Imports {
    mapped: Vec<(ImportedMemory, LastUse)>,
    unmapped: VecDeque<LastUse>,
    /// The most steps after which one of those has come back.
    longest_absence: u64,
}

impl Imports {
    fn unmap_idle(&mut self, step: u64) {
        let idle_steps = IDLE_STEPS.max(self.longest_absence);
        for (_, last_use) in self.mapped.extract_if(.., |(_, last_use)| step > last_use.step + idle_steps) {
            self.unmapped.truncate(REMEMBERED - 1);
            self.unmapped.push_front(last_use);
        }
    }

    /// Where `exported` is in this process, if it is mapped. It then stays so for the next steps.
    fn find(&mut self, exported: &ExportedMemory, step: u64) -> Option<usize> {
        let (imported, last_use) =
            self.mapped.iter_mut().find(|(_, it)| it.allocation_id == exported.allocation_id())?;
        last_use.step = step;
        Some(imported.address_of(exported))
    }

    /// Maps `exported` if it isn't yet. Only a claim on the copies keeps the neighbour from freeing it meanwhile.
    fn map(&mut self, gpu: Gpu, exported: &ExportedMemory, step: u64) -> Result<()> {
        if self.find(exported, step).is_none() {
            let allocation_id = exported.allocation_id();
            if let Some(earlier) = self.unmapped.iter().find(|it| it.allocation_id == allocation_id) {
                self.longest_absence = self.longest_absence.max(step - earlier.step);
            }
            self.mapped.push((ImportedMemory::open(gpu, exported)?, LastUse { allocation_id, step }));
        }
        Ok(())
    }
}

/// Makes the copies that this PE claims.
#[derive(Default)]
pub struct Copier {
    imports: Imports,
    /// The last step in which this PE has found its receives unclaimed, and when it first has.
    unclaimed_since: Option<(u64, Instant)>,
    /// Whether it has once failed to map the neighbour's memory. It then leaves the copies to the sender, and asks it to pack instead.
    pub cannot_map: bool,
    /// Why copies that this PE has claimed will never be done.
    failure: Option<Error>,
}

impl Copier {
    /// `words` are this PE's.
    pub fn begin_step(&mut self, words: &GpuWords, step: u64) {
        self.imports.unmap_idle(step);
        // The words hold only the low bits of a step, so an old one would come to pass for new. The neighbour may still need the last.
        for word in
            words.done.iter().filter(|word| word.load(Relaxed) >> 1 != done_word(step - 1, Delivery::InPlace) >> 1)
        {
            word.store(done_word(step.wrapping_sub(2), Delivery::InPlace), Relaxed);
        }
    }

    fn has_waited_for_sender(&mut self, step: u64) -> bool {
        self.unclaimed_since.take_if(|(earlier, _)| *earlier != step);
        self.unclaimed_since.get_or_insert_with(|| (step, Instant::now())).1.elapsed() >= TIME_BEFORE_HELPING
    }

    /// Claims and queues the copies of a `direction`, if that is for this PE to do. `lock` is that of its own block.
    ///
    /// # Safety
    /// The step's arrays are live until the copies are done.
    pub unsafe fn advance(
        &mut self,
        engine: &Engine,
        lock: &PageLock,
        direction: &LaneCopies,
        step: &Step,
    ) -> Result<()> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        let is_sender = direction.side == PieceSide::Send;
        let their_exports = || direction.deferred_groups(step).filter_map(|(_, exported)| exported);
        // To map is slow, so a PE that makes the copies only now and then keeps its mappings too.
        for exported in their_exports() {
            // The search marks a mapping as used in this step.
            self.imports.find(&exported, step.number);
        }
        let wants_claim = direction.claimed().load(Relaxed) < step.number
            && (is_sender || !self.cannot_map && self.has_waited_for_sender(step.number));
        if !wants_claim || direction.claimed().fetch_max(step.number, Acquire) >= step.number {
            return Ok(());
        }
        if !self.cannot_map
            && let Err(error) =
                their_exports().try_for_each(|exported| self.imports.map(engine.stream.gpu, &exported, step.number))
        {
            report::warn_once(
                Topic::PeerGpu,
                format_args!(
                    "large pieces are packed, which is slower, as a neighbour's array can't be mapped: {error}"
                ),
            );
            self.cannot_map = true;
        }
        if self.cannot_map && !is_sender {
            direction.claimed().store(step.number - 1, Release);
            return Ok(());
        }
        // SAFETY: as the caller promises.
        unsafe { self.queue(&engine.stream, lock, direction, step) }
            .inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Queues the copies that this PE has claimed, and then the store that tells of their end.
    ///
    /// # Safety
    /// As for [`advance`](Self::advance).
    unsafe fn queue(&mut self, stream: &Stream, lock: &PageLock, direction: &LaneCopies, step: &Step) -> Result<()> {
        let is_sender = direction.side == PieceSide::Send;
        let delivery = if self.cannot_map { Delivery::ToInbox } else { Delivery::InPlace };
        for (group, exported) in direction.deferred_groups(step) {
            let theirs =
                exported.filter(|_| !self.cannot_map).and_then(|exported| self.imports.find(&exported, step.number));
            let ours = || group.array.start_of(&group.pieces[0]);
            let in_inbox = direction.inbox + group.offsets.start;
            let (to, from) = match theirs {
                _ if is_sender => (theirs.unwrap_or(in_inbox), ours()),
                Some(theirs) => (if direction.lands_in_place(&group, delivery) { ours() } else { in_inbox }, theirs),
                None => unreachable!("a receiver keeps its claim only if it has mapped all"),
            };
            // SAFETY: neither PE's wait ends, and gives the pieces back to its program, before the word below is stored.
            unsafe { stream.copy(to, from, group.offsets.len()) }?;
        }
        let done = direction.own_words.done[direction.side as usize].as_ptr() as usize;
        // SAFETY: the word is in this PE's block, which is page-locked.
        unsafe { stream.store(lock.on_gpu(done), done_word(step.number, delivery)) }
    }
}
