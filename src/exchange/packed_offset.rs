//! Where the packed copy of a piece on a device is, in the [layout](super::packed_layout) of its packer's buffer.

/// Where the links find a packer's buffer.
#[derive(Clone, Copy, Default)]
pub struct PackedBuffer {
    pub address: usize,
    /// Whether only MPI can access it.
    pub is_on_device: bool,
}

/// The place of a piece in each lane's slots.
#[derive(Clone, Copy, Default)]
pub struct PackedOffset {
    /// In an exchange with a base it is unset, as each start's arrays have their own.
    pub buffer: PackedBuffer,
    /// Where the lane would start if it had one slot.
    pub lane: usize,
    pub slot_bytes: usize,
    /// Where the piece starts in a slot.
    pub offset: usize,
    /// How many of the packer's pieces on the same side come before it.
    pub position: usize,
}

/// Which slot of how many an array has.
#[derive(Clone, Copy)]
pub struct Slot {
    pub index: usize,
    pub count: usize,
}

impl Slot {
    pub const ONLY: Self = Self { index: 0, count: 1 };
}

impl PackedOffset {
    /// Where the piece starts in the buffer.
    #[inline(always)]
    pub fn offset_in(self, slot: Slot) -> usize {
        self.lane * slot.count + self.slot_bytes * slot.index + self.offset
    }
}
