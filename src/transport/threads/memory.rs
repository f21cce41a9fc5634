//! The memory of windows, which starts with garbage.
//!
//! Each PE's part is a private mapping of one file of garbage, so only the pages that a test writes cost anything.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

use fastrand::Rng;

use crate::base::address::Offset;
use crate::base::ids::Pe;
use crate::sys::pages::{self, page_bytes};

const LARGEST_WINDOW: usize = 12 << 20;

/// The garbage repeats after so many bytes.
const PERIOD: usize = 256 << 10;

/// Half of its words are small numbers, which could pass for a count, a step or a flag.
static GARBAGE: LazyLock<File> = LazyLock::new(|| {
    let mut rng = Rng::with_seed(0);
    let word = |_| if rng.bool() { rng.u64(1..8) } else { rng.u64(..) };
    let words: Vec<u64> = (0..PERIOD / size_of::<u64>()).map(word).collect();
    let mut file = tempfile::tempfile().unwrap();
    for _ in 0..LARGEST_WINDOW / PERIOD + 2 {
        file.write_all(bytemuck::cast_slice(&words)).unwrap();
    }
    file
});

/// Every PE's part of one window.
pub struct WindowMemory {
    pub bytes: usize,
    /// Each ends with a page that can't be accessed.
    mappings: Vec<Range<usize>>,
}

fn map_garbage(bytes: usize, rng: &mut Rng) -> Range<usize> {
    let length = bytes.next_multiple_of(page_bytes()) + page_bytes();
    let file_offset = (rng.usize(..PERIOD / page_bytes()) * page_bytes()) as i64;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let file = GARBAGE.as_raw_fd();
    // SAFETY: without `MAP_FIXED`, nothing that exists is replaced.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), length, access, libc::MAP_PRIVATE, file, file_offset) };
    assert_ne!(start, libc::MAP_FAILED, "{}", std::io::Error::last_os_error());
    let end = start as usize + length;
    // SAFETY: the last page is no part of the window.
    unsafe { pages::forbid_access(end - page_bytes()..end) };
    start as usize..end
}

impl WindowMemory {
    pub fn new(n_pes: usize, bytes: usize, rng: &mut Rng) -> Self {
        assert!(bytes <= LARGEST_WINDOW, "a window of {bytes} bytes is too large for a job of threads");
        Self { bytes, mappings: (0..n_pes).map(|_| map_garbage(bytes, rng)).collect() }
    }

    pub fn base(&self, pe: Pe) -> usize {
        self.mappings[pe.0].start
    }

    /// The address of `bytes` at `offset` on `pe`. It panics unless they lie in the window.
    pub fn checked_address(&self, pe: Pe, offset: Offset, bytes: usize) -> usize {
        let is_inside = offset.checked_add(bytes).is_some_and(|end| end.get() <= self.bytes);
        assert!(is_inside, "{bytes} bytes at {offset:?} on {pe} lie outside a window of {} bytes", self.bytes);
        self.base(pe) + offset.get()
    }

    /// # Safety
    /// No PE uses the window again.
    pub unsafe fn unmap(&self) {
        for mapping in &self.mappings {
            // SAFETY: as the caller promises.
            unsafe { pages::unmap(mapping) }.unwrap();
        }
    }
}
