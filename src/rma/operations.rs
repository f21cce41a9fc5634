//! The operations, on ranges that have been checked.

use std::sync::atomic::{AtomicU64, Ordering::Acquire};

use super::explain;
use super::span::{Local, Remote, Word};
use crate::error::Result;
use crate::heap::{Heap, trace};
use crate::ids::Memory;
use crate::transport::wait::Activity;
use crate::transport::{Atomic, Completion, Direction, Rows, Transfer, copy};

/// What a signal does to its word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalOp {
    /// Stores the value.
    Set(u64),
    /// Adds the value, atomically with other additions.
    Add(u64),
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
    /// The words that satisfy the comparison are those whose distance from the first of these is at most the
    /// second, or with the third set, the others. So a poll doesn't branch on the kind of comparison.
    #[inline(always)]
    fn as_range(self, value: u64) -> (u64, u64, bool) {
        match self {
            Self::Eq | Self::Ne => (value, 0, self == Self::Ne),
            Self::Le | Self::Gt => (0, value, self == Self::Gt),
            Self::Ge | Self::Lt => (value, !value, self == Self::Lt),
        }
    }
}

/// # Safety
/// `remote` and `local` were checked for the extents of `rows`. Where `local` is plain memory, it can be read (put)
/// or written (get) until completion.
#[inline(always)]
pub unsafe fn transfer(
    heap: &Heap,
    direction: Direction,
    remote: Remote,
    local: Local,
    rows: Rows,
    completion: Completion,
) -> Result<()> {
    let Remote { segment, offset, pe } = remote;
    if local.is_on_gpu && segment.memory() == Memory::Host {
        return Err(explain::gpu_to_host_window());
    }
    if heap.settings.stats {
        heap.traffic.count(segment.path_to(pe), rows.count * rows.bytes);
    }
    // SAFETY: as the caller promises.
    unsafe { segment.transfer(Transfer { direction, pe, offset, local: local.address, rows, completion }) }
}

/// Puts `bytes`, and then signals the same PE.
///
/// # Safety
/// As for [`transfer`].
#[inline(always)]
pub unsafe fn transfer_and_signal(
    heap: &Heap,
    remote: Remote,
    local: Local,
    bytes: usize,
    word: Word,
    op: SignalOp,
) -> Result<()> {
    if let Some(line) = word.0.segment.direct_address(word.0.pe, word.0.offset) {
        copy::prepare_to_write(line);
    }
    // SAFETY: as the caller promises.
    unsafe { transfer(heap, Direction::Put, remote, local, Rows::one(bytes), Completion::Blocking) }?;
    if remote.segment.direct_address(remote.pe, 0).is_none() {
        remote.segment.fence()?;
    }
    deliver(word, op)
}

/// Signals a PE, after this PE's earlier puts to it.
#[inline(always)]
pub fn signal(heap: &Heap, word: Word, op: SignalOp) -> Result<()> {
    if let Some(segment) = heap.bound().filter(|segment| segment.direct_address(word.0.pe, 0).is_none()) {
        segment.fence()?;
    }
    deliver(word, op)
}

#[inline(always)]
fn deliver(Word(Remote { segment, offset, pe }): Word, op: SignalOp) -> Result<()> {
    match op {
        SignalOp::Set(value) => segment.post(pe, offset, &[value]),
        // The fetching form needs no later call to push it out.
        SignalOp::Add(value) => segment.atomic(pe, offset, Atomic::FetchAdd(value)).map(drop),
    }
}

#[inline(always)]
pub fn atomic(heap: &Heap, Word(Remote { segment, offset, pe }): Word, atomic: Atomic) -> Result<u64> {
    if heap.settings.stats {
        heap.traffic.count(segment.path_to(pe), size_of::<u64>());
    }
    segment.atomic(pe, offset, atomic)
}

/// Waits until a word of this PE compares as asked, and gives the value that did.
#[inline(always)]
pub fn wait_until(heap: &Heap, Word(Remote { segment, offset, .. }): Word, cmp: Cmp, value: u64) -> u64 {
    wait_on(heap, segment.word(offset), cmp, value)
}

#[inline(always)]
pub(super) fn wait_on(heap: &Heap, word: &AtomicU64, cmp: Cmp, value: u64) -> u64 {
    let (start, length, is_negated) = cmp.as_range(value);
    let span = trace::Span::begin();
    let seen = heap.waiter.until(Some(Activity::Signal(word.as_ptr() as usize)), move || {
        Some(word.load(Acquire)).filter(|word| (word.wrapping_sub(start) <= length) != is_negated)
    });
    span.end(|| trace::Event::SignalWait);
    seen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_agree_with_the_comparisons() {
        let edges = [0, 1, 7, 8, u64::MAX - 1, u64::MAX];
        for (word, value) in edges.into_iter().flat_map(|word| edges.map(|value| (word, value))) {
            let actual = [Cmp::Eq, Cmp::Ne, Cmp::Gt, Cmp::Ge, Cmp::Lt, Cmp::Le].map(|cmp| {
                let (start, length, is_negated) = cmp.as_range(value);
                (word.wrapping_sub(start) <= length) != is_negated
            });
            assert_eq!(
                actual,
                [word == value, word != value, word > value, word >= value, word < value, word <= value]
            );
        }
    }
}
