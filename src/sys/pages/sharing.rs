//! Mapping the window of another process on this node, where the communication library gives no pointer to it.
//!
//! A window can't be moved to other pages, since the library may have registered its pages with the network. So its owner
//! sends a [`SharedMemoryHandle`], which names the file behind the window. The receiver looks for that file among its own
//! mappings, since the library may have shared it without saying so. Failing that, it opens the file through `/proc`.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;

use procfs_core::process::MemoryMap;

use super::calls::{READ_WRITE, new_mapping, unmap};
use super::mappings::SharedMappings;
use super::shared_file::{new_file, open_file_of};
use crate::sys::locks::Mutex;

/// The latest file from [`new_heap_file`]. It stays open so that other processes can open it through `/proc`.
static HEAP_FILE: Mutex<Option<File>> = Mutex::new(None);

/// Tells another process of this node where to find a window. All zeros mean that the window is private memory.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct SharedMemoryHandle {
    /// The file behind the window, and the window's offset in it.
    inode: u64,
    offset: u64,
    /// A random number that the owner has written to the window's last word. It proves that the right memory was found:
    /// two machines may have the same host name, and the same numbers in all other fields.
    nonce: u64,
    /// The owner's process id and its descriptor of the file. Both are 0 if the owner doesn't have the file open.
    process: u32,
    descriptor: RawFd,
}

impl SharedMemoryHandle {
    /// Makes the handle of this process's `window`, and overwrites the window's last word.
    ///
    /// # Safety
    /// `window` is whole pages in host memory, and is not yet in use.
    pub unsafe fn export(mappings: &SharedMappings, window: &Range<usize>) -> Self {
        let Some(map) = mappings.holding(window) else { return Self::default() };
        let nonce = RandomState::new().hash_one(window.start) | 1;
        // SAFETY: as the caller promises.
        unsafe { last_word(window.start, window.len()).write_volatile(nonce) };

        let offset = map.offset + window.start as u64 - map.address.0;
        let mut handle = Self { inode: map.inode, offset, nonce, process: 0, descriptor: 0 };
        if let Some(file) = &*HEAP_FILE.lock()
            && file.metadata().is_ok_and(|metadata| metadata.ino() == map.inode)
        {
            handle.process = std::process::id();
            handle.descriptor = file.as_raw_fd();
        }
        handle
    }

    /// Finds or maps the window, whose length is `bytes`, and gives its address in this process. `None` means that it
    /// is not mapped here, and that its owner has no file to offer.
    pub fn import(self, mappings: &SharedMappings, bytes: usize) -> io::Result<Option<usize>> {
        // SAFETY: each candidate is the start of `bytes` of mapped memory.
        let has_nonce = |start| self.nonce != 0 && unsafe { last_word(start, bytes).read_volatile() } == self.nonce;
        let mapped = mappings.0.iter().filter_map(|map| self.start_in(map, bytes)).find(|&start| has_nonce(start));
        if mapped.is_some() || self.process == 0 {
            return Ok(mapped);
        }

        let file = open_file_of(self.process, self.descriptor, self.inode, self.offset + bytes as u64)?;
        let start = new_mapping(0, bytes, READ_WRITE, libc::MAP_SHARED, file.as_raw_fd(), self.offset)?;
        if !has_nonce(start) {
            // SAFETY: the mapping is new. A failure only leaves its addresses taken.
            let _ = unsafe { unmap(&(start..start + bytes)) };
            return Err(io::Error::other("the file is another machine's"));
        }
        Ok(Some(start))
    }

    /// Where the window starts in `map`, if that maps the right inode and covers all `bytes`.
    fn start_in(self, map: &MemoryMap, bytes: usize) -> Option<usize> {
        let start = map.address.0 + self.offset.checked_sub(map.offset)?;
        (map.inode == self.inode && start + bytes as u64 <= map.address.1).then_some(start as usize)
    }
}

fn last_word(start: usize, bytes: usize) -> *mut u64 {
    (start + bytes - size_of::<u64>()) as *mut u64
}

/// Makes an in-memory file of `bytes`, to back a window or the library's heap, and keeps it open for other processes.
pub fn new_heap_file(bytes: usize) -> Option<RawFd> {
    let file = new_file(bytes as u64).ok()?;
    let descriptor = file.as_raw_fd();
    *HEAP_FILE.lock() = Some(file);
    Some(descriptor)
}

/// Maps a [new file](new_heap_file), and gives its address.
pub fn map_new_heap_file(bytes: usize) -> Option<usize> {
    new_mapping(0, bytes, READ_WRITE, libc::MAP_SHARED, new_heap_file(bytes)?, 0).ok()
}

/// Closes the latest heap file, so that no further process can open it. Its mappings stay.
pub fn close_heap_file() {
    *HEAP_FILE.lock() = None;
}
