//! The allreduce. The order of its operations depends only on the count and on the number of PEs.

use std::ops::Range;

use super::collectives::{ALLREDUCE, check_apart, words_for};
use crate::base::digest::mix;
use crate::base::error::{Error, Result};
use crate::lookup::Region;
use crate::lookup::on_host::{OnHost, host_buffer};
use crate::operator::Operator;
use crate::team::{CollectiveGuard, InlinePayload, MAX_INLINE_BYTES, PeerBuffer, Signature, Team};
use crate::transport::copy::copy;

/// A long vector is reduced in slices that stay in the cache.
const SLICE_BYTES: usize = 512 << 10;

/// The arguments are the destination, the source, the count and the operator.
///
/// # Safety
/// The regions were checked for so many numbers. Where they are plain memory, the first can be written and the second read.
#[inline(always)]
pub unsafe fn allreduce(team: &Team, arguments: Result<(Region, Region, usize, Operator)>) -> Result<()> {
    // A sum of a few numbers is as short as one trip between two cores, so it goes past all that it doesn't need.
    if let Ok((dest, source, count, operator)) = arguments
        && !(dest.is_on_gpu() || source.is_on_gpu())
        && (dest.address() == source.address() || dest.address().abs_diff(source.address()) >= count * operator.bytes())
    {
        // SAFETY: as the caller promises.
        return unsafe { on_host(team, dest.address(), source.address(), count, operator) };
    }
    // SAFETY: as above.
    unsafe { by_way_of_host(team, arguments) }
}

/// As [`allreduce`] in place, for data that other threads may be writing. The arithmetic must not race with them, so a long
/// vector is reduced in a copy. A short one always is.
///
/// # Safety
/// The region was checked for so many numbers.
pub unsafe fn allreduce_shared(team: &Team, arguments: Result<(Region, usize, Operator)>) -> Result<()> {
    let (data, count, operator) = match arguments {
        Ok(arguments @ (data, count, operator)) if !data.is_on_gpu() && count * operator.bytes() > MAX_INLINE_BYTES => {
            arguments
        }
        // SAFETY: as the caller promises.
        _ => return unsafe { allreduce(team, arguments.map(|(data, count, operator)| (data, data, count, operator))) },
    };
    let mut result = host_buffer(count * operator.bytes()).or_else(|error| refuse(team, error))?;
    // SAFETY: both sides are that long.
    unsafe { on_host(team, result.as_mut_ptr() as usize, data.address(), count, operator) }?;
    // SAFETY: as above.
    unsafe { copy(data.address(), result.as_ptr() as usize, result.len()) };
    Ok(())
}

fn refuse<T>(team: &Team, error: Error) -> Result<T> {
    CollectiveGuard::run(team, NAME, 0, |guard| Err(guard.refuse(error)))
}

const NAME: &str = "symmap_allreduce";

#[cold]
unsafe fn by_way_of_host(team: &Team, arguments: Result<(Region, Region, usize, Operator)>) -> Result<()> {
    let arguments = arguments.and_then(|(dest, source, count, operator)| {
        let bytes = count * operator.bytes();
        check_apart((dest, bytes), (source, bytes), 0)?;
        // SAFETY: as the caller promises.
        unsafe { Ok((OnHost::blank(dest, bytes)?, OnHost::new(&team.waiter, source, bytes)?, count, operator)) }
    });
    let (dest, source, count, operator) = arguments.or_else(|error| refuse(team, error))?;
    // SAFETY: as the caller promises.
    unsafe { on_host(team, dest.address, source.address, count, operator) }?;
    dest.write_back(&team.waiter)
}

unsafe fn on_host(team: &Team, dest: usize, source: usize, count: usize, operator: Operator) -> Result<()> {
    let bytes = count * operator.bytes();
    let describe_arguments = &|| format!(", with {count} for a {operator}");
    let signature = Signature { digest: mix(mix(ALLREDUCE, count as u64), operator.code()), describe_arguments };
    // SAFETY: the words hold `bytes`, as do the two sides.
    CollectiveGuard::run(team, NAME, bytes, |guard| unsafe {
        if bytes <= MAX_INLINE_BYTES {
            let fill = |words: &mut [u64]| copy(words.as_mut_ptr() as usize, source, bytes);
            let merge = |ours: &mut [u64], theirs: &[u64]| {
                operator.combine(ours.as_mut_ptr() as usize, theirs.as_ptr() as usize, count)
            };
            let result = guard.begin(signature, InlinePayload { words: words_for(bytes), fill, merge })?;
            copy(dest, result.as_ptr() as usize, bytes);
            guard.count_inline_payload(bytes);
            return Ok(());
        }
        guard.begin(signature, InlinePayload::none())?;
        let mut scratch = Vec::<u8>::with_capacity(bytes.min(SLICE_BYTES));
        for start in (0..bytes).step_by(SLICE_BYTES) {
            let slice = dest + start..dest + bytes.min(start + SLICE_BYTES);
            copy(slice.start, source + start, slice.len());
            in_place(guard, operator, slice, scratch.as_mut_ptr() as usize);
        }
        Ok(())
    })
}

/// Each round halves the part that a PE is left to reduce, and the way back gathers the results. So each number is
/// worked out by one PE, and a PE sends about twice the vector, however many there are.
///
/// # Safety
/// `all` can be read and written, and so can as many bytes at `scratch`.
unsafe fn in_place(guard: &mut CollectiveGuard, operator: Operator, all: Range<usize>, scratch: usize) {
    let (hypercube, size) = (guard.coordinator.hypercube, operator.bytes());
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
            let ((kept, given), peer) = (halves(dimension), hypercube.pe_at(corner ^ 1 << dimension));
            guard.sendrecv(
                Some(PeerBuffer::new(peer, given)),
                Some(PeerBuffer::new(peer, scratch..scratch + kept.len())),
            );
            operator.combine(kept.start, scratch, kept.len() / size);
        }
        for dimension in (0..hypercube.dimensions).rev() {
            let ((kept, given), peer) = (halves(dimension), hypercube.pe_at(corner ^ 1 << dimension));
            guard.sendrecv(Some(PeerBuffer::new(peer, kept)), Some(PeerBuffer::new(peer, given)));
        }
        guard.sendrecv(with_paired_pe(all), None);
    }
}
