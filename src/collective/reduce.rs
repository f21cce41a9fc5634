//! The allreduce. The order of its operations depends only on the count and on the number of PEs.

use std::ops::Range;

use super::collectives::{ALLREDUCE, CARGO_BYTES, check_apart, words_for};
use super::on_host::{OnHost, host_buffer};
use super::operator::Operator;
use crate::base::digest::mix;
use crate::base::error::{Error, Result};
use crate::heap::{Gathering, Heap};
use crate::lookup::Region;
use crate::transport::copy::copy;

/// A long vector is reduced in slices that stay in the cache.
const SLICE_BYTES: usize = 512 << 10;

/// The arguments are the destination, the source, the count and the operator.
///
/// # Safety
/// The regions were checked for so many numbers. Where they are plain memory, the first can be written and the second read.
#[inline(always)]
pub unsafe fn allreduce(heap: &'static Heap, arguments: Result<(Region, Region, usize, Operator)>) -> Result<()> {
    // A sum of a few numbers is as short as one trip between two cores, so it goes past all that it doesn't need.
    if let Ok((dest, source, count, operator)) = arguments
        && !(dest.is_on_gpu() || source.is_on_gpu())
        && (dest.address() == source.address() || dest.address().abs_diff(source.address()) >= count * operator.bytes())
    {
        // SAFETY: as the caller promises.
        return unsafe { on_host(heap, dest.address(), source.address(), count, operator) };
    }
    // SAFETY: as above.
    unsafe { by_way_of_host(heap, arguments) }
}

/// As [`allreduce`] in place, for data that other threads may be writing. The arithmetic must not race with them, so a long
/// vector is reduced in a copy. A short one always is.
///
/// # Safety
/// The region was checked for so many numbers.
pub unsafe fn allreduce_shared(heap: &'static Heap, arguments: Result<(Region, usize, Operator)>) -> Result<()> {
    let (data, count, operator) = match arguments {
        Ok(arguments @ (data, count, operator)) if !data.is_on_gpu() && count * operator.bytes() > CARGO_BYTES => {
            arguments
        }
        // SAFETY: as the caller promises.
        _ => return unsafe { allreduce(heap, arguments.map(|(data, count, operator)| (data, data, count, operator))) },
    };
    let mut result = host_buffer(count * operator.bytes()).or_else(|error| refuse(heap, error))?;
    // SAFETY: both sides are that long.
    unsafe { on_host(heap, result.as_mut_ptr() as usize, data.address(), count, operator) }?;
    // SAFETY: as above.
    unsafe { copy(data.address(), result.as_ptr() as usize, result.len()) };
    Ok(())
}

fn refuse<T>(heap: &'static Heap, error: Error) -> Result<T> {
    heap.gather(NAME, 0, |gathering| Err(gathering.refuse(error)))
}

const NAME: &str = "symmap_allreduce";

#[cold]
unsafe fn by_way_of_host(heap: &'static Heap, arguments: Result<(Region, Region, usize, Operator)>) -> Result<()> {
    let arguments = arguments.and_then(|(dest, source, count, operator)| {
        let bytes = count * operator.bytes();
        check_apart((dest, bytes), (source, bytes), 0)?;
        // SAFETY: as the caller promises.
        unsafe { Ok((OnHost::blank(dest, bytes)?, OnHost::new(heap, source, bytes)?, count, operator)) }
    });
    let (dest, source, count, operator) = arguments.or_else(|error| refuse(heap, error))?;
    // SAFETY: as the caller promises.
    unsafe { on_host(heap, dest.address, source.address, count, operator) }?;
    dest.write_back(heap)
}

unsafe fn on_host(heap: &'static Heap, dest: usize, source: usize, count: usize, operator: Operator) -> Result<()> {
    let (bytes, describe) = (count * operator.bytes(), || format!(", with {count} for a {operator}"));
    let call = (mix(mix(ALLREDUCE, count as u64), operator.code()), &describe as _);
    // SAFETY: the words hold `bytes`, as do the two sides.
    heap.gather(NAME, bytes, |gathering| unsafe {
        if bytes <= CARGO_BYTES {
            let fill = |words: &mut [u64]| copy(words.as_mut_ptr() as usize, source, bytes);
            let merge = |ours: &mut [u64], theirs: &[u64]| {
                operator.combine(ours.as_mut_ptr() as usize, theirs.as_ptr() as usize, count)
            };
            gathering
                .begin(call, (words_for(bytes), fill), merge, |words| copy(dest, words.as_ptr() as usize, bytes))?;
            gathering.count_cargo(bytes);
            return Ok(());
        }
        gathering.begin(call, (0, |_| ()), |_, _| (), |_| ())?;
        let mut scratch = Vec::<u8>::with_capacity(bytes.min(SLICE_BYTES));
        for start in (0..bytes).step_by(SLICE_BYTES) {
            let slice = dest + start..dest + bytes.min(start + SLICE_BYTES);
            copy(slice.start, source + start, slice.len());
            in_place(gathering, operator, slice, scratch.as_mut_ptr() as usize);
        }
        Ok(())
    })
}

/// Each round halves the part that a PE is left to reduce, and the way back gathers the results. So each number is
/// worked out by one PE, and a PE sends about twice the vector, however many there are.
///
/// # Safety
/// `all` can be read and written, and so can as many bytes at `scratch`.
unsafe fn in_place(gathering: &mut Gathering, operator: Operator, all: Range<usize>, scratch: usize) {
    let (cube, size) = (gathering.cube(), operator.bytes());
    let with_twin = |addresses: Range<usize>| cube.twin().map(|twin| (twin, addresses));
    // SAFETY: every range below is a part of `all`, or the start of the scratch memory.
    unsafe {
        let Some(corner) = cube.corner() else {
            gathering.swap(with_twin(all.clone()), None);
            gathering.swap(None, with_twin(all));
            return;
        };
        let received = gathering.swap(None, with_twin(scratch..scratch + all.len()));
        operator.combine(all.start, scratch, received / size);

        // The half that this PE keeps in a round, and the half that it gives away.
        let halves = |dimension: usize| {
            (0..=dimension).fold((all.clone(), 0..0), |(kept, _), dimension| {
                let middle = kept.start + kept.len() / size / 2 * size;
                let (lower, upper) = (kept.start..middle, middle..kept.end);
                if corner >> dimension & 1 == 0 { (lower, upper) } else { (upper, lower) }
            })
        };
        for dimension in 0..cube.dimensions {
            let ((kept, given), peer) = (halves(dimension), cube.pe_at(corner ^ 1 << dimension));
            gathering.swap(Some((peer, given)), Some((peer, scratch..scratch + kept.len())));
            operator.combine(kept.start, scratch, kept.len() / size);
        }
        for dimension in (0..cube.dimensions).rev() {
            let ((kept, given), peer) = (halves(dimension), cube.pe_at(corner ^ 1 << dimension));
            gathering.swap(Some((peer, kept)), Some((peer, given)));
        }
        gathering.swap(with_twin(all), None);
    }
}
