//! Puts, gets, signals, atomics and waits, on ranges that have passed the bounds check.

use std::sync::atomic::{AtomicU64, Ordering::Acquire};

use crate::base::error::{Error, Result};
use crate::base::ids::Memory;
use crate::diag::report::Topic;
use crate::diag::trace::Event;
use crate::diag::watchdog::Activity;
use crate::job::Job;
use crate::lookup::explain;
use crate::lookup::region::{Region, Residence, Word};
use crate::transport::{Atomic, Completion, Direction, Rows, Transfer, copy};

/// What a signal does to its word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalOp {
    /// Stores the value, atomically.
    Set(u64),
    /// Adds the value, atomically.
    Add(u64),
}

impl SignalOp {
    /// Checks that this operation can be done on `signal`. An addition needs atomics, which a word on a GPU lacks.
    #[inline(always)]
    pub(crate) fn word(self, job: &Job, signal: Region) -> Result<Word> {
        if matches!(self, Self::Add(_)) { signal.word(job) } else { signal.signal() }
    }
}

/// How a wait compares a signal's word, on the left, with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cmp {
    /// `==`
    Eq,
    /// `!=`
    Ne,
    /// `>`
    Gt,
    /// `>=`
    Ge,
    /// `<`
    Lt,
    /// `<=`
    Le,
}

impl Cmp {
    fn sign(self) -> &'static str {
        ["==", "!=", ">", ">=", "<", "<="][self as usize]
    }

    #[inline(always)]
    fn with(self, value: u64) -> Condition {
        match self {
            Self::Eq | Self::Ne => Condition { first: value, width: 0, is_negated: self == Self::Ne },
            Self::Le | Self::Gt => Condition { first: 0, width: value, is_negated: self == Self::Gt },
            Self::Ge | Self::Lt => Condition { first: value, width: u64::MAX - value, is_negated: self == Self::Lt },
        }
    }
}

/// A comparison with a value, as the test whether a word lies in `first..=first + width`, or outside it.
/// In this form a poll needs no branch on the kind of comparison.
#[derive(Clone, Copy)]
struct Condition {
    first: u64,
    width: u64,
    is_negated: bool,
}

impl Condition {
    #[inline(always)]
    fn holds(self, word: u64) -> bool {
        (word.wrapping_sub(self.first) <= self.width) != self.is_negated
    }
}

/// A put or a get.
///
/// # Safety
/// `remote` and `local` were checked for the extents of `rows`. Where `local` is plain memory, it can be read (put)
/// or written (get) until completion.
#[inline(always)]
pub unsafe fn transfer(
    job: &Job,
    direction: Direction,
    remote: Region,
    local: Region,
    rows: Rows,
    completion: Completion,
) -> Result<()> {
    let (segment, offset) = remote.in_window()?;
    let pe = remote.pe;
    if local.is_on_device() && remote.residence != local.residence {
        return Err(explain::gpu_to_host_window());
    }
    if job.settings.strict && local.residence == Residence::CpuDevice && remote.residence == Residence::Host {
        explain::warn_as_if_on_gpu(
            job.heap.registry,
            Topic::DeviceCopyToSignals,
            local.device_address(),
            &explain::gpu_to_host_window(),
        );
    }
    job.traffic().count(|| segment.path_to(pe), rows.count * rows.bytes);
    // SAFETY: as the caller promises.
    unsafe { segment.transfer(Transfer { direction, pe, offset, local: local.address(), rows, completion }) }
}

/// Puts `bytes`, and then signals the same PE.
///
/// # Safety
/// As for [`transfer`].
#[inline(always)]
pub unsafe fn transfer_and_signal(
    job: &Job,
    remote: Region,
    local: Region,
    bytes: usize,
    word: Word,
    op: SignalOp,
) -> Result<()> {
    // Taking the signal's cache line from the PE that polls it is slow, so it starts before the copy.
    if let Some(line) = word.segment.direct_address(word.pe, word.offset) {
        copy::prepare_to_write(line);
    }
    // SAFETY: as the caller promises.
    unsafe { transfer(job, Direction::Put, remote, local, Rows::one(bytes), Completion::Blocking) }?;
    job.routes.fence_before_signal(word.pe, remote.segment)?;
    deliver(word, op)
}

/// Signals a PE, after this PE's earlier puts to it.
#[inline(always)]
pub fn signal(job: &Job, word: Word, op: SignalOp) -> Result<()> {
    job.routes.fence_before_signal(word.pe, None)?;
    deliver(word, op)
}

#[inline(always)]
fn deliver(Word { segment, offset, pe }: Word, op: SignalOp) -> Result<()> {
    match op {
        SignalOp::Set(value) if segment.memory() != Memory::Host => segment.put_word(pe, offset, value),
        SignalOp::Set(value) => segment.atomic(pe, offset, Atomic::Set(value)).map(drop),
        // A library may hold back an addition that fetches nothing until some later call.
        SignalOp::Add(value) => segment.atomic(pe, offset, Atomic::FetchAdd(value)).map(drop),
    }
}

#[inline(always)]
pub fn atomic(job: &Job, Word { segment, offset, pe }: Word, atomic: Atomic) -> Result<u64> {
    job.traffic().count(|| segment.path_to(pe), size_of::<u64>());
    segment.atomic(pe, offset, atomic)
}

/// A compare-and-swap on a word of 32 bits.
pub fn compare_swap_half(job: &Job, Word { segment, offset, pe }: Word, expected: u32, desired: u32) -> Result<u32> {
    job.traffic().count(|| segment.path_to(pe), size_of::<u32>());
    segment.compare_swap_half(pe, offset, expected, desired)
}

/// The index and the value of the first of `count` words of this PE that compares as asked, if any does.
#[inline]
fn first_that_holds(first: Word, count: usize, cmp: Cmp, value: u64) -> Option<Result<(usize, u64)>> {
    let Word { segment, offset, pe } = first;
    let condition = cmp.with(value);
    let holds = |&(_, word): &(usize, u64)| condition.holds(word);
    if segment.memory() == Memory::Host {
        let word = |index: usize| segment.word(offset + index * size_of::<u64>()).load(Acquire);
        return (0..count).map(word).enumerate().find(holds).map(Ok);
    }
    let mut words = vec![0; count];
    segment.fetch_words(pe, offset, &mut words).map(|()| words.into_iter().enumerate().find(holds)).transpose()
}

/// Whether a word of this PE compares as asked. If it doesn't at first, this lets the network make progress, and looks again.
pub fn test(job: &Job, word: Word, cmp: Cmp, value: u64) -> Result<bool> {
    job.world.waiter.once(|| first_that_holds(word, 1, cmp, value)).transpose().map(|found| found.is_some())
}

/// Waits until one of the `count` words from `first` on compares as asked, and gives the lowest index of one that does.
pub fn wait_any(job: &Job, first: Word, count: usize, cmp: Cmp, value: u64) -> Result<usize> {
    if count == 0 {
        return Err(Error::Argument("a wait for any of 0 signals would never end. Pass at least one.".into()));
    }
    let began = job.trace().now();
    let activity = || Some(Activity::AnySignal { count, sign: cmp.sign(), value });
    let (index, _) = job.world.waiter.until(activity, || first_that_holds(first, count, cmp, value))?;
    job.trace().since(began, || Event::SignalWait);
    Ok(index)
}

/// Waits until a word of this PE compares as asked, and gives the value that did.
#[inline(always)]
pub fn wait_until(job: &Job, word @ Word { segment, offset, .. }: Word, cmp: Cmp, value: u64) -> Result<u64> {
    match segment.memory() {
        Memory::Host => Ok(wait_on(job, segment.word(offset), cmp, value)),
        Memory::Gpu(_) => wait_on_gpu(job, word, cmp, value),
    }
}

#[inline(never)]
fn wait_on_gpu(job: &Job, word: Word, cmp: Cmp, value: u64) -> Result<u64> {
    let began = job.trace().now();
    let activity =
        || Some(Activity::GpuSignal { address: (word.segment.base() + word.offset).get(), sign: cmp.sign(), value });
    let (_, seen) = job.world.waiter.until(activity, || first_that_holds(word, 1, cmp, value))?;
    job.trace().since(began, || Event::SignalWait);
    Ok(seen)
}

/// [`wait_until`] for a word in host memory.
#[inline(always)]
pub(super) fn wait_on(job: &Job, word: &'static AtomicU64, cmp: Cmp, value: u64) -> u64 {
    let condition = cmp.with(value);
    let began = job.trace().now();
    let seen = job.world.waiter.until(
        move || Some(Activity::Signal { word, sign: cmp.sign(), value }),
        move || Some(word.load(Acquire)).filter(|&word| condition.holds(word)),
    );
    job.trace().since(began, || Event::SignalWait);
    seen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_agree_with_the_comparisons() {
        let edges = [0, 1, 7, 8, u64::MAX - 1, u64::MAX];
        for (word, value) in edges.into_iter().flat_map(|word| edges.map(|value| (word, value))) {
            let actual = [Cmp::Eq, Cmp::Ne, Cmp::Gt, Cmp::Ge, Cmp::Lt, Cmp::Le].map(|cmp| cmp.with(value).holds(word));
            assert_eq!(
                actual,
                [word == value, word != value, word > value, word >= value, word < value, word <= value]
            );
        }
    }
}
