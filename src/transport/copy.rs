//! Copies by the CPU, for intra-node puts and gets and for packing. Another thread may be using either side meanwhile.

use bytemuck::Pod;

use super::racy;
use super::transfer::Direction;
use crate::base::strided::StridedCopy;

/// Copies between this PE's `local` and a peer's `remote`.
///
/// # Safety
/// For `bytes`, the source can be read and the target written. `direction` tells which is which.
#[inline(always)]
pub unsafe fn between(direction: Direction, remote: usize, local: usize, bytes: usize) {
    // SAFETY: as the caller promises.
    unsafe {
        match direction {
            Direction::Put => copy_for_put(remote, local, bytes),
            Direction::Get => copy(local, remote, bytes),
        }
    }
}

/// Copies as `memmove` does, without a call for the smallest sizes.
///
/// # Safety
/// `from` can be read and `to` written for `bytes`.
#[inline(always)]
pub unsafe fn copy(to: usize, from: usize, bytes: usize) {
    // SAFETY: each arm copies exactly `bytes`, which the caller vouches for.
    unsafe {
        match bytes {
            8 => racy::store::<u64>(to, racy::load(from)),
            // The words may overlap, so a fixed number of them covers a range of lengths.
            9..=16 => copy_words(to, from, [0, bytes - 8]),
            17..=32 => copy_words(to, from, [0, 8, bytes - 16, bytes - 8]),
            _ => racy::memmove(to, from, bytes),
        }
    }
}

/// Copies the 8 bytes at each of `offsets`. All are read before any is written.
///
/// # Safety
/// Those bytes can be read at `from` and written at `to`.
#[inline(always)]
unsafe fn copy_words<const N: usize>(to: usize, from: usize, offsets: [usize; N]) {
    let mut words = [0u64; N];
    for (word, offset) in words.iter_mut().zip(offsets) {
        // SAFETY: as the caller promises.
        *word = unsafe { racy::load(from + offset) };
    }
    for (word, offset) in words.into_iter().zip(offsets) {
        // SAFETY: as the caller promises.
        unsafe { racy::store(to + offset, word) };
    }
}

/// Copies strided data.
///
/// # Safety
/// Each row can be read at its source and written at its target.
#[inline(always)]
pub unsafe fn copy_strided(StridedCopy { to, from, count, bytes }: StridedCopy) {
    // SAFETY: as the caller promises.
    unsafe { copy_rows(move |index| to.at(index), move |index| from.at(index), count, bytes) }
}

/// Copies `count` rows of `bytes` each, whose addresses `to` and `from` give. The common sizes of numbers have loops of their own.
///
/// # Safety
/// As for [`copy_strided`].
#[inline(always)]
pub unsafe fn copy_rows(to: impl Fn(usize) -> usize, from: impl Fn(usize) -> usize, count: usize, bytes: usize) {
    #[inline(always)]
    unsafe fn each<T: Pod>(to: impl Fn(usize) -> usize, from: impl Fn(usize) -> usize, count: usize) {
        // The compiler doesn't unroll a loop that holds assembly.
        const UNROLLED: usize = 4;
        // SAFETY: as the caller promises.
        let copy_one = move |index| unsafe { racy::store::<T>(to(index), racy::load(from(index))) };
        for round in 0..count / UNROLLED {
            (0..UNROLLED).for_each(|index| copy_one(round * UNROLLED + index));
        }
        (count / UNROLLED * UNROLLED..count).for_each(copy_one);
    }

    // SAFETY: as the caller promises.
    unsafe {
        match bytes {
            4 => each::<u32>(to, from, count),
            8 => each::<u64>(to, from, count),
            16 => (0..count).for_each(|index| copy_words(to(index), from(index), [0, 8])),
            _ => (0..count).for_each(|index| copy(to(index), from(index), bytes)),
        }
    }
}

/// Starts to fetch the cache line of `address` for writing.
#[inline(always)]
pub fn prepare_to_write(address: usize) {
    // SAFETY: a prefetch changes nothing, and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, preserves_flags));
    }
}

/// Copies bytes that another core is already waiting to read. Streaming stores pay sooner here than for a put.
///
/// # Safety
/// As for [`stream`].
#[inline]
pub unsafe fn copy_awaited(to: usize, from: usize, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    if bytes >= super::store_tuner::LEAST_AWAITED_BYTES {
        // SAFETY: as the caller promises.
        return unsafe { super::streaming::copy_tuned(to, from, bytes) };
    }
    // SAFETY: as the caller promises.
    unsafe { copy(to, from, bytes) }
}

/// Takes the cache lines of a buffer back from the core that last read it, just before this core overwrites the buffer.
///
/// It writes one byte in each line, so that many lines are fetched at once, where dense stores would fetch a few at a time.
/// That pays only for sizes that stay in the cache.
///
/// # Safety
/// `to` can be written for `bytes`, and its contents don't matter.
#[inline(always)]
pub unsafe fn own_cache_lines(to: usize, bytes: usize) {
    if (8 << 10..=256 << 10).contains(&bytes) {
        // SAFETY: as the caller promises.
        (to..to + bytes).step_by(64).for_each(|line| unsafe { (line as *mut u8).write_volatile(0) });
    }
}

/// Copies by streaming stores, which bypass the cache, if the CPU has them.
///
/// # Safety
/// As for [`copy`], and the two sides don't overlap.
#[inline]
pub unsafe fn stream(to: usize, from: usize, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    if bytes >= 256 {
        // SAFETY: as the caller promises.
        return unsafe { super::streaming::stream(to, from, bytes) };
    }
    // SAFETY: as the caller promises.
    unsafe { copy(to, from, bytes) }
}

/// Copies the data of a put, which another core will read. A large one may use streaming stores.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
unsafe fn copy_for_put(to: usize, from: usize, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    if bytes >= super::store_tuner::LEAST_PUT_BYTES && to.abs_diff(from) >= bytes {
        // SAFETY: as the caller promises, and the two don't overlap.
        return unsafe { super::streaming::copy_tuned(to, from, bytes) };
    }
    // SAFETY: as the caller promises.
    unsafe { copy(to, from, bytes) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_copies_are_exact_at_any_alignment_and_overlap() {
        // There are enough of the smaller ones for both kinds of store to have their turn.
        for bytes in [(4 << 20) + 77, 20_001, 16_384, 30_000, 16_447] {
            for (from, to) in [(0, bytes + 64), (3, bytes + 3), (bytes + 50, 9), (0, 4000), (4000, 0)] {
                let mut actual = vec![0u8; 2 * bytes + 200];
                fastrand::Rng::with_seed(1).fill(&mut actual);
                let mut expected = actual.clone();
                expected.copy_within(from..from + bytes, to);
                let base = actual.as_mut_ptr() as usize;
                // SAFETY: both ranges lie in the vector.
                unsafe { copy_for_put(base + to, base + from, bytes) };
                assert!(actual == expected, "{bytes} bytes from {from} to {to}");
            }
        }
    }

    #[test]
    fn every_small_size_and_overlap_copies_as_memmove() {
        for (bytes, from, to) in (0..70).flat_map(|bytes| [(bytes, 0, 100), (bytes, 3, 7), (bytes, 9, 2)]) {
            let mut actual: Vec<u8> = (0..200).collect();
            let mut expected = actual.clone();
            expected.copy_within(from..from + bytes, to);
            let base = actual.as_mut_ptr() as usize;
            // SAFETY: both ranges lie in the vector.
            unsafe { copy(base + to, base + from, bytes) };
            assert_eq!(actual, expected, "{bytes} bytes from {from} to {to}");
        }
    }
}
