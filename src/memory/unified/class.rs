//! The sizes that small blocks are rounded up to.

/// Every block is a multiple of this, and aligned to it.
pub const GRAIN: usize = 64;
/// Slabs and large blocks are multiples of this.
pub const UNIT: usize = 4096;
/// The largest block that comes from a slab.
pub const LARGEST: usize = 256 << 10;
/// The number of classes.
pub const COUNT: usize = of(LARGEST) + 1;

/// The class of 1 to [`LARGEST`] bytes: steps of 64 up to 512, and then four steps to each doubling.
#[inline(always)]
pub const fn of(bytes: usize) -> usize {
    let grains = (bytes - 1) / GRAIN;
    let shift = (grains | 4).ilog2() as usize - 2;
    4 * shift + (grains >> shift)
}

/// The size of the blocks of `class`.
pub const fn bytes(class: usize) -> usize {
    let shift = (class / 4).saturating_sub(1);
    ((class - 4 * shift + 1) << shift) * GRAIN
}

/// How many blocks a slab has. It is at most 64, so that one word has a bit for each.
pub const fn blocks_per_slab(class: usize) -> usize {
    if bytes(class) <= 16 << 10 { 64 } else { 16 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_gets_the_smallest_class_that_holds_it() {
        for size in 1..=LARGEST {
            assert!(size <= bytes(of(size)) && (of(size) == 0 || bytes(of(size) - 1) < size), "{size}");
        }
        assert!((0..COUNT).all(|class| (bytes(class) * blocks_per_slab(class)).is_multiple_of(UNIT)));
    }
}
