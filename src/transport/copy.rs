//! The copy behind a put or get on one node.

use super::interface::Direction;

/// Copies between this PE's `local` and a peer's `remote`.
///
/// # Safety
/// The one can be read and the other written for `bytes`, as `direction` says.
#[inline(always)]
pub unsafe fn between(direction: Direction, remote: usize, local: usize, bytes: usize) {
    // SAFETY: as the caller promises.
    unsafe {
        match direction {
            Direction::Put => copy_out(remote, local, bytes),
            Direction::Get => copy(local, remote, bytes),
        }
    }
    // Other PEs and threads may write either side at any time. This keeps the compiler from taking the two for equal
    // afterwards, and so from reading a value twice that the caller reads once.
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {} {} */", in(reg) remote, in(reg) local, options(nostack, preserves_flags)) };
}

/// Copies as `memmove` does, without a call for the smallest sizes.
///
/// # Safety
/// `from` can be read and `to` written for `bytes`.
#[inline(always)]
unsafe fn copy(to: usize, from: usize, bytes: usize) {
    /// Two words that may overlap cover any length from one word to two.
    #[inline(always)]
    unsafe fn both_ends<T>(to: usize, from: usize, bytes: usize) {
        let tail = bytes - size_of::<T>();
        // SAFETY: both words lie within `bytes`.
        let read = |offset| unsafe { ((from + offset) as *const T).read_unaligned() };
        for (offset, word) in [(0, read(0)), (tail, read(tail))] {
            // SAFETY: as above.
            unsafe { ((to + offset) as *mut T).write_unaligned(word) };
        }
    }

    // SAFETY: each arm copies exactly `bytes`, which the caller vouches for.
    unsafe {
        match bytes {
            8 => (to as *mut u64).write_unaligned((from as *const u64).read_unaligned()),
            9..=16 => both_ends::<u64>(to, from, bytes),
            17..=32 => both_ends::<u128>(to, from, bytes),
            _ => std::ptr::copy(from as *const u8, to as *mut u8, bytes),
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

/// From this size on, two buffers no longer stay in a core's share of the cache.
#[cfg(any(target_arch = "x86_64", test))]
const STREAMED_BYTES: usize = 4 << 20;

/// As [`copy`], for bytes that another core will read.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
unsafe fn copy_out(to: usize, from: usize, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    if bytes >= STREAMED_BYTES && to.abs_diff(from) >= bytes {
        // SAFETY: as the caller promises.
        return unsafe { stream(to, from, bytes) };
    }
    // SAFETY: as the caller promises.
    unsafe { copy(to, from, bytes) }
}

/// Stores whole lines past the cache. An ordinary store first fetches the line that it is about to overwrite.
#[cfg(target_arch = "x86_64")]
#[inline(never)]
unsafe fn stream(to: usize, from: usize, bytes: usize) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    const LINE: usize = 64;

    let head = to.next_multiple_of(LINE) - to;
    let tail = head + (bytes - head) / LINE * LINE;
    // SAFETY: the three parts make up `bytes`, and the streamed stores are aligned. The fence orders them before
    // any later store, such as a signal's.
    unsafe {
        copy(to, from, head);
        for line in (head..tail).step_by(LINE) {
            for offset in [0, 16, 32, 48].map(|part| line + part) {
                _mm_stream_si128((to + offset) as *mut __m128i, _mm_loadu_si128((from + offset) as *const __m128i));
            }
        }
        _mm_sfence();
        copy(to + tail, from + tail, bytes - tail);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_copies_are_exact_at_any_alignment_and_overlap() {
        let bytes = STREAMED_BYTES + 77;
        for (from, to) in [(0, bytes + 64), (3, bytes + 3), (bytes + 50, 9), (0, 4000), (4000, 0)] {
            let mut actual = vec![0u8; 2 * bytes + 200];
            fastrand::Rng::with_seed(1).fill(&mut actual);
            let mut expected = actual.clone();
            expected.copy_within(from..from + bytes, to);
            let base = actual.as_mut_ptr() as usize;
            // SAFETY: both ranges lie in the vector.
            unsafe { copy_out(base + to, base + from, bytes) };
            assert!(actual == expected, "from {from} to {to}");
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
