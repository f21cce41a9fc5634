//! Decides when to decommit free memory: to give the pages of freed blocks back to the system.

/// This much free memory may stay committed, since a decommitted page costs a fault when it is next used.
pub const KEPT_BYTES: usize = 64 << 20;

/// A free range that is shorter than this is not worth the system call that would decommit it.
pub const MIN_DECOMMIT_BYTES: usize = 64 << 10;

/// An estimate of the committed memory that has been freed and not used again.
#[derive(Default)]
pub struct IdleBytes {
    bytes: usize,
    /// Whether a single block of more than [`KEPT_BYTES`] has been freed. Later allocations don't offset that, as they may not fit
    /// where the block was.
    has_large: bool,
}

impl IdleBytes {
    #[inline]
    pub fn freed(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.has_large |= bytes > KEPT_BYTES;
    }

    #[inline]
    pub fn allocated(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_sub(bytes);
    }

    /// Whether the caller should decommit its free ranges now. If so, the estimate starts again from zero.
    #[inline]
    pub fn take_due(&mut self) -> bool {
        let is_due = self.has_large || self.bytes > KEPT_BYTES;
        if is_due {
            *self = Self::default();
        }
        is_due
    }
}
