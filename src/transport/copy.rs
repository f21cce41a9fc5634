//! The copy behind a put or get on one node.

/// Copies as `memmove` does, without a call for the smallest sizes.
///
/// # Safety
/// `from` can be read and `to` written for `bytes`.
#[inline(always)]
pub unsafe fn copy(to: usize, from: usize, bytes: usize) {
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

#[cfg(test)]
mod tests {
    use super::*;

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
