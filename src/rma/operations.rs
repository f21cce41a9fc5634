//! Puts, gets, signals and atomics, on ranges that have passed the bounds check.

use crate::base::error::Result;
use crate::base::ids::Memory;
use crate::diag::report::Topic;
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
    job.segments.fence_before_signal(word.pe, remote.segment)?;
    deliver(word, op)
}

/// Signals a PE, after this PE's earlier puts to it.
#[inline(always)]
pub fn signal(job: &Job, word: Word, op: SignalOp) -> Result<()> {
    job.segments.fence_before_signal(word.pe, None)?;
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
pub fn compare_swap_u32(job: &Job, Word { segment, offset, pe }: Word, expected: u32, desired: u32) -> Result<u32> {
    job.traffic().count(|| segment.path_to(pe), size_of::<u32>());
    segment.compare_swap_u32(pe, offset, expected, desired)
}
