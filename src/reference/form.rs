//! The encoding of a reference as the four words that programs pass around. They are valid only within the job that made them.
//!
//! The first word holds the PE (32 bits), the window (2 bits) and the handle's slot (30 bits). The offset and the size follow. The last
//! word is the generation, XORed with a checksum of the other three. A damaged word thus decodes to a wrong generation, and the one
//! comparison with the owner's slot checks all four.

#![forbid(unsafe_code)]

use crate::base::address::Offset;
use crate::base::ids::Pe;

pub type Words = [u64; 4];

// The values of `Reference::window`.
/// The heap's window in host memory.
pub const HOST: u32 = 0;
/// The window that the symmetric buffers are in, where that is neither `HOST` nor `GPU`.
pub const HEAP: u32 = 1;
/// The control window, which holds the signals.
pub const CONTROL: u32 = 2;
/// The heap's window on a GPU.
pub const GPU: u32 = 3;

const SLOT_BITS: u32 = 30;

/// A reference, decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference {
    pub pe: Pe,
    /// Which of that PE's windows the buffer is in.
    pub window: u32,
    /// The buffer's slot in that PE's handle table.
    pub slot: u32,
    pub offset: Offset,
    pub bytes: usize,
    /// What the owner's slot shows while the buffer lives.
    pub generation: u64,
}

#[inline(always)]
fn checksum([a, b, c]: [u64; 3]) -> u64 {
    a.wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .wrapping_add(b.wrapping_mul(0xd6e8_feb8_6659_fd93))
        .wrapping_add(c.wrapping_mul(0xca5a_8263_9512_1157))
}

impl Reference {
    #[inline(always)]
    pub fn read(&[location, offset, bytes, masked_generation]: &Words) -> Self {
        Self {
            pe: Pe((location >> 32) as usize),
            window: location as u32 >> SLOT_BITS,
            slot: location as u32 & ((1 << SLOT_BITS) - 1),
            offset: Offset::from_word(offset),
            bytes: bytes as usize,
            generation: masked_generation ^ checksum([location, offset, bytes]),
        }
    }

    pub fn words(self) -> Words {
        let location = (self.pe.0 as u64) << 32 | u64::from(self.window << SLOT_BITS | self.slot);
        let offset = self.offset.to_word();
        let bytes = self.bytes as u64;
        [location, offset, bytes, self.generation ^ checksum([location, offset, bytes])]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_changes_the_generation() {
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
