//! A hash that is the same in every process, for values that PEs compare.

/// Folds `word` into `state`. For a given state, different words give different results.
#[inline]
pub const fn mix(state: u64, word: u64) -> u64 {
    let mixed = (state ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15).wrapping_mul(0xd6e8_feb8_6659_fd93);
    mixed ^ (mixed >> 32)
}

pub fn of_text(text: &str) -> u64 {
    text.bytes().fold(0, |state, byte| mix(state, byte.into()))
}
