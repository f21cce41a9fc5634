//! Waiting for this PE's signals, and testing them.

use crate::base::error::{Error, Result};
use crate::base::ids::Memory;
use crate::diag::trace::Event;
use crate::diag::watchdog::Activity;
use crate::job::Job;
use crate::lookup::region::Word;
use std::sync::atomic::{AtomicU64, Ordering::Acquire};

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
