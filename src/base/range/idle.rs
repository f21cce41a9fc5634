//! When the pages of freed blocks are worth giving back to the system.

/// So much stays, since a page that has gone back costs a fault when it is next used.
pub const KEPT_BYTES: usize = 64 << 20;

/// Shorter free ranges are not worth a system call each.
pub const MIN_DECOMMIT_BYTES: usize = 64 << 10;

/// An estimate of what has been freed and not used again.
#[derive(Default)]
pub struct IdleBytes {
    bytes: usize,
    /// A later block may not fit where a large one was, so that one is never taken for reused.
    has_large: bool,
}

impl IdleBytes {
    #[inline]
    pub fn freed(&mut self, bytes: usize) {
        (self.bytes, self.has_large) = (self.bytes + bytes, self.has_large || bytes > KEPT_BYTES);
    }

    #[inline]
    pub fn allocated(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_sub(bytes);
    }

    /// Whether the free ranges are to be emptied now.
    #[inline]
    pub fn take_due(&mut self) -> bool {
        let is_due = self.has_large || self.bytes > KEPT_BYTES;
        if is_due {
            *self = Self::default();
        }
        is_due
    }
}
