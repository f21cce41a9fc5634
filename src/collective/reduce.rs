//! The allreduce. The order of its operations depends only on the count and on the number of PEs.

use std::ops::Range;

use super::overlap::{addresses, check_disjoint};
use crate::base::digest::mix;
use crate::base::error::Result;
use crate::lookup::Region;
use crate::lookup::on_host::{OnHost, host_buffer};
use crate::operator::Operator;
use crate::team::{Collective, CollectiveGuard, InlinePayload, MAX_INLINE_BYTES, PeerBuffer, Signature, Team};
use crate::transport::copy::copy;

/// A long vector is reduced in slices that stay in the cache.
const SLICE_BYTES: usize = 512 << 10;

/// The arguments of an allreduce. Both regions were checked for `count` numbers.
#[derive(Clone, Copy)]
pub struct CheckedReduction {
    pub dest: Region,
    pub source: Region,
    pub count: usize,
    pub operator: Operator,
}

impl CheckedReduction {
    #[inline(always)]
    fn bytes(&self) -> usize {
        self.count * self.operator.bytes()
    }
}

/// Combines the sources of all PEs element by element, and writes the result to every PE's destination. Collective.
///
/// # Safety
/// If they are plain memory, the destination can be written and the source read.
#[inline(always)]
pub unsafe fn allreduce(team: &Team, arguments: Result<CheckedReduction>) -> Result<()> {
    // A sum of a few numbers takes only one trip between two cores, so the common case skips all that it doesn't need.
    if let Ok(reduction @ CheckedReduction { dest, source, count, operator }) = arguments
        && !(dest.is_on_gpu() || source.is_on_gpu())
        && (dest.address() == source.address() || dest.address().abs_diff(source.address()) >= reduction.bytes())
    {
        // SAFETY: as the caller promises.
        return unsafe { on_host(team, dest.address(), source.address(), count, operator) };
    }
    // SAFETY: as the caller promises.
    unsafe { through_host_copies(team, arguments) }
}

/// An [`allreduce`] in place, of data that other threads may be writing. The arithmetic must not race with them, so a long
/// vector is reduced in a private copy. A short one is anyway, in the inline payload.
///
/// # Safety
/// As for [`allreduce`], and the destination is the source.
pub unsafe fn allreduce_shared(team: &Team, arguments: Result<CheckedReduction>) -> Result<()> {
    let reduction = match arguments {
        Ok(reduction) if !reduction.dest.is_on_gpu() && reduction.bytes() > MAX_INLINE_BYTES => reduction,
        // SAFETY: as the caller promises.
        _ => return unsafe { allreduce(team, arguments) },
    };
    let CheckedReduction { dest, source, count, operator } = reduction;
    let mut result = host_buffer(reduction.bytes()).map_err(|error| Collective::Allreduce.refuse(team, error))?;
    // SAFETY: the result and the source both hold `count` numbers.
    unsafe { on_host(team, result.as_mut_ptr() as usize, source.address(), count, operator) }?;
    // SAFETY: the destination is as long as the result.
    unsafe { copy(dest.address(), result.as_ptr() as usize, result.len()) };
    Ok(())
}

/// The general case of [`allreduce`]: a side may be on a GPU, and the arguments may be bad.
#[cold]
unsafe fn through_host_copies(team: &Team, arguments: Result<CheckedReduction>) -> Result<()> {
    let reduction = arguments.map_err(|error| Collective::Allreduce.refuse(team, error))?;
    let bytes = reduction.bytes();
    let bring_to_host = || {
        check_disjoint(addresses(reduction.dest, bytes), addresses(reduction.source, bytes), 0)?;
        // SAFETY: as the caller promises.
        let dest = unsafe { OnHost::blank(reduction.dest, bytes) }?;
        // SAFETY: as the caller promises.
        let source = unsafe { OnHost::new(&team.waiter, reduction.source, bytes) }?;
        Ok((dest, source))
    };
    let (dest, source) = bring_to_host().map_err(|error| Collective::Allreduce.refuse(team, error))?;
    // SAFETY: both sides are now host memory.
    unsafe { on_host(team, dest.address, source.address, reduction.count, reduction.operator) }?;
    dest.write_back(&team.waiter)
}

/// Makes the collective call.
///
/// # Safety
/// The CPU can write `count` numbers at `dest`, and read as many at `source`. The two are equal or disjoint.
unsafe fn on_host(team: &Team, dest: usize, source: usize, count: usize, operator: Operator) -> Result<()> {
    let bytes = count * operator.bytes();
    let describe_arguments = &|| format!(", with {count} for a {operator}");
    let signature = Signature { digest: mix(mix(0, count as u64), operator.code()), describe_arguments };
    // SAFETY: the inline payload holds `bytes`, as do the two sides, and the scratch memory holds a slice.
    CollectiveGuard::run(team, Collective::Allreduce, bytes, |guard| unsafe {
        if bytes <= MAX_INLINE_BYTES {
            let fill = |words: &mut [u64]| copy(words.as_mut_ptr() as usize, source, bytes);
            let merge = |ours: &mut [u64], theirs: &[u64]| {
                operator.combine(ours.as_mut_ptr() as usize, theirs.as_ptr() as usize, count)
            };
            let result =
                guard.begin(signature, InlinePayload { words: bytes.div_ceil(size_of::<u64>()), fill, merge })?;
            copy(dest, result.as_ptr() as usize, bytes);
            guard.count_inline_payload(bytes);
            return Ok(());
        }
        guard.begin(signature, InlinePayload::none())?;
        let mut scratch = Vec::<u8>::with_capacity(bytes.min(SLICE_BYTES));
        for start in (0..bytes).step_by(SLICE_BYTES) {
            let slice = dest + start..dest + bytes.min(start + SLICE_BYTES);
            copy(slice.start, source + start, slice.len());
            by_halving(guard, operator, slice, scratch.as_mut_ptr() as usize);
        }
        Ok(())
    })
}

/// Reduces `all` in place, by recursive halving and then recursive doubling.
///
/// Each round halves the part that a PE is left to reduce, and the way back gathers the results. So each number is worked out
/// by one PE, and a PE sends about twice the vector, however many PEs there are. An extra rank (see `team/hypercube.rs`) leaves
/// the work to its paired PE.
///
/// # Safety
/// `all` can be read and written, and so can as many bytes at `scratch`.
unsafe fn by_halving(guard: &mut CollectiveGuard, operator: Operator, all: Range<usize>, scratch: usize) {
    let hypercube = guard.coordinator.hypercube;
    let size = operator.bytes();
    let with_paired_pe = |addresses: Range<usize>| hypercube.paired_pe().map(|pe| PeerBuffer::new(pe, addresses));
    // SAFETY: every range below is a part of `all`, or the start of the scratch memory.
    unsafe {
        let Some(corner) = hypercube.corner() else {
            guard.sendrecv(with_paired_pe(all.clone()), None);
            guard.sendrecv(None, with_paired_pe(all));
            return;
        };
        let received = guard.sendrecv(None, with_paired_pe(scratch..scratch + all.len()));
        operator.combine(all.start, scratch, received / size);

        // The half that this PE keeps in a round, and the half that it gives away.
        let halves = |dimension: usize| {
            (0..=dimension).fold((all.clone(), 0..0), |(kept, _), dimension| {
                let middle = kept.start + kept.len() / size / 2 * size;
                let (lower, upper) = (kept.start..middle, middle..kept.end);
                if corner >> dimension & 1 == 0 { (lower, upper) } else { (upper, lower) }
            })
        };
        for dimension in 0..hypercube.dimensions {
            let (kept, given) = halves(dimension);
            let peer = hypercube.pe_at(corner ^ 1 << dimension);
            guard.sendrecv(
                Some(PeerBuffer::new(peer, given)),
                Some(PeerBuffer::new(peer, scratch..scratch + kept.len())),
            );
            operator.combine(kept.start, scratch, kept.len() / size);
        }
        for dimension in (0..hypercube.dimensions).rev() {
            let (kept, given) = halves(dimension);
            let peer = hypercube.pe_at(corner ^ 1 << dimension);
            guard.sendrecv(Some(PeerBuffer::new(peer, kept)), Some(PeerBuffer::new(peer, given)));
        }
        guard.sendrecv(with_paired_pe(all), None);
    }
}
