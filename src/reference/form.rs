//! A reference as the four words that programs pass around. They mean nothing after the job.

#![forbid(unsafe_code)]

use crate::base::address::Offset;
use crate::base::ids::Pe;

pub type Words = [u64; 4];

/// Which of a PE's windows the buffer is in.
pub const HOST: u32 = 0;
pub const HEAP: u32 = 1;
pub const CONTROL: u32 = 2;
pub const GPU: u32 = 3;

const SLOT_BITS: u32 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference {
    pub pe: Pe,
    pub window: u32,
    pub slot: u32,
    pub offset: Offset,
    pub bytes: usize,
    /// What the owner's slot shows while the buffer lives.
    pub generation: u64,
}

/// The last word is the generation under this, so the one comparison with the slot checks all four.
#[inline(always)]
fn seal([a, b, c]: [u64; 3]) -> u64 {
    a.wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .wrapping_add(b.wrapping_mul(0xd6e8_feb8_6659_fd93))
        .wrapping_add(c.wrapping_mul(0xca5a_8263_9512_1157))
}

impl Reference {
    #[inline(always)]
    pub fn read(&[names, offset, bytes, sealed]: &Words) -> Self {
        Self {
            pe: Pe((names >> 32) as usize),
            window: names as u32 >> SLOT_BITS,
            slot: names as u32 & ((1 << SLOT_BITS) - 1),
            offset: Offset::from_word(offset),
            bytes: bytes as usize,
            generation: sealed ^ seal([names, offset, bytes]),
        }
    }

    pub fn words(self) -> Words {
        let names = (self.pe.0 as u64) << 32 | u64::from(self.window << SLOT_BITS | self.slot);
        let (offset, bytes) = (self.offset.to_word(), self.bytes as u64);
        [names, offset, bytes, self.generation ^ seal([names, offset, bytes])]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_changes_the_token() {
        let reference = Reference {
            pe: Pe(70_000),
            window: CONTROL,
            slot: 131_071,
            offset: Offset::new(5 << 32),
            bytes: 9,
            generation: 77,
        };
        assert_eq!(Reference::read(&reference.words()), reference);
        for bit in 0..256 {
            let mut words = reference.words();
            words[bit / 64] ^= 1 << (bit % 64);
            assert_ne!(Reference::read(&words).generation, reference.generation);
        }
    }
}
