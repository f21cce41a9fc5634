//! How many bytes a PE has moved by each path, for `SYMMAP_STATS`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::segment::Path;

pub struct Traffic {
    is_on: bool,
    /// One count for each [`Path`].
    bytes: [AtomicU64; 3],
}

impl Traffic {
    pub fn new(is_on: bool) -> Self {
        Self { is_on, bytes: Default::default() }
    }

    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    /// Counts `bytes`, if counting is on. Only then is `path` called.
    #[inline(always)]
    pub fn count(&self, path: impl FnOnce() -> Path, bytes: usize) {
        if self.is_on {
            self.bytes[path() as usize].fetch_add(bytes as u64, Relaxed);
        }
    }

    pub fn bytes_on(&self, path: Path) -> u64 {
        self.bytes[path as usize].load(Relaxed)
    }
}
