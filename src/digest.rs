//! A hash that is the same in every process, for values that PEs compare.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

/// Folds `word` into `state`. For a given state, different words give different results.
#[inline]
pub const fn mix(state: u64, word: u64) -> u64 {
    let mixed = (state ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15).wrapping_mul(0xd6e8_feb8_6659_fd93);
    mixed ^ (mixed >> 32)
}

pub fn of_text(text: &str) -> u64 {
    text.bytes().fold(0, |state, byte| mix(state, byte.into()))
}

/// Hashes keys that are a few words, such as addresses.
#[derive(Default)]
pub struct WordHasher(u64);

impl Hasher for WordHasher {
    fn finish(&self) -> u64 {
        mix(0, self.0)
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_usize(byte.into()));
    }

    fn write_u32(&mut self, word: u32) {
        self.write_usize(word as usize);
    }

    fn write_usize(&mut self, word: usize) {
        self.0 = self.0.rotate_left(23) ^ word as u64;
    }
}

pub type Map<K, V> = HashMap<K, V, BuildHasherDefault<WordHasher>>;

pub const fn map<K, V>() -> Map<K, V> {
    HashMap::with_hasher(BuildHasherDefault::new())
}
