//! Loads and stores between the PEs of a node, where the library gives no pointer for them.
//!
//! A window can't be moved to other pages, since the library may have registered those with the network. So a PE tells
//! its neighbours which file is behind its window. They find that among their own mappings, where the library has shared
//! it without saying so, or else open it through `/proc`.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;

use procfs_core::FromRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps};

use crate::sys::locks::Mutex;

/// The file that symmap has put behind the latest window, or the library's heap.
static HEAP_FILE: Mutex<Option<File>> = Mutex::new(None);

/// Where a PE's window is, in terms that another process can use. All zeros say that it is private.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Whereabouts {
    inode: u64,
    offset: u64,
    /// What the window's last word holds. Two machines may have the same name, and the same numbers for all the rest.
    token: u64,
    /// These are 0 unless the file can be opened.
    process: u32,
    descriptor: RawFd,
}

/// This process's shared, writable mappings.
pub struct Mappings(Vec<MemoryMap>);

impl Mappings {
    pub fn current() -> Self {
        let all = MemoryMaps::from_file("/proc/self/maps").map_or_else(|_| Vec::new(), |maps| maps.0);
        let wanted = MMPermissions::READ | MMPermissions::WRITE | MMPermissions::SHARED;
        Self(all.into_iter().filter(|map| map.perms.contains(wanted)).collect())
    }

    pub(super) fn holding(&self, range: &Range<usize>) -> Option<&MemoryMap> {
        self.0.iter().find(|map| map.address.0 <= range.start as u64 && range.end as u64 <= map.address.1)
    }

    /// Closes the System V segment that holds `window`, if one does, to other users. UCX opens its segments to the group.
    pub fn keep_to_this_user(&self, window: &Range<usize>) {
        let Some(map) = self.holding(window).filter(|map| matches!(map.pathname, MMapPath::Vsys(_))) else { return };
        // SAFETY: zeros are a value of this structure.
        let (segment, mut facts) = (map.inode as libc::c_int, unsafe { std::mem::zeroed::<libc::shmid_ds>() });
        // SAFETY: the call writes one structure.
        if unsafe { libc::shmctl(segment, libc::IPC_STAT, &mut facts) } == 0 {
            facts.shm_perm.mode &= !0o077;
            // SAFETY: the call reads that structure.
            unsafe { libc::shmctl(segment, libc::IPC_SET, &mut facts) };
        }
    }

    /// Marks those of at least `bytes`. To write a core dump, the kernel would take every page of them.
    pub fn keep_out_of_core_dumps(&self, bytes: u64) {
        for (start, end) in self.0.iter().map(|map| map.address).filter(|(start, end)| end - start >= bytes) {
            // SAFETY: this advice changes no contents.
            unsafe { libc::madvise(start as *mut _, (end - start) as usize, libc::MADV_DONTDUMP) };
        }
    }

    /// # Safety
    /// `window` is whole pages in host memory, and is not yet in use.
    pub unsafe fn whereabouts(&self, window: &Range<usize>) -> Whereabouts {
        let Some(map) = self.holding(window) else { return Whereabouts::default() };
        let token = RandomState::new().hash_one(window.start) | 1;
        // SAFETY: as the caller promises.
        unsafe { last_word(window.start, window.len()).write_volatile(token) };
        let is_behind = |file: &&File| file.metadata().is_ok_and(|facts| facts.ino() == map.inode);
        let open = HEAP_FILE.lock().as_ref().filter(is_behind).map(|file| (std::process::id(), file.as_raw_fd()));
        let (process, descriptor) = open.unwrap_or_default();
        Whereabouts {
            inode: map.inode,
            offset: map.offset + window.start as u64 - map.address.0,
            token,
            process,
            descriptor,
        }
    }

    /// The address here of a neighbour's window of `bytes`. `None` means that it is not on offer.
    pub fn reach(&self, window: Whereabouts, bytes: usize) -> std::io::Result<Option<usize>> {
        // SAFETY: each candidate is a mapping of that length.
        let is_it =
            |&start: &usize| window.token != 0 && unsafe { last_word(start, bytes).read_volatile() } == window.token;
        let start_in = |map: &MemoryMap| {
            let start = map.address.0 + window.offset.checked_sub(map.offset)?;
            (map.inode == window.inode && start + bytes as u64 <= map.address.1).then_some(start as usize)
        };
        let known = self.0.iter().filter_map(start_in).find(is_it);
        if known.is_some() || window.process == 0 {
            return Ok(known);
        }
        let path = format!("/proc/{}/fd/{}", window.process, window.descriptor);
        let is_another = || std::io::Error::other(format!("{path} is another file"));
        let facts = std::fs::metadata(&path)?;
        if facts.ino() != window.inode || facts.len() < window.offset + bytes as u64 {
            return Err(is_another());
        }
        let file = File::options().read(true).write(true).open(&path)?;
        let (access, offset) = (libc::PROT_READ | libc::PROT_WRITE, window.offset as i64);
        // SAFETY: this makes a new mapping.
        match unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, libc::MAP_SHARED, file.as_raw_fd(), offset) } {
            libc::MAP_FAILED => Err(std::io::Error::last_os_error()),
            start => Some(start as usize).filter(is_it).map(Some).ok_or_else(is_another),
        }
    }
}

fn last_word(start: usize, bytes: usize) -> *mut u64 {
    (start + bytes - size_of::<u64>()) as *mut u64
}

/// Gives a file of `bytes` in memory, to be mapped as a window or as the library's heap, and keeps it open for the neighbours.
#[cfg(any(feature = "openshmem", feature = "mpi"))]
pub(super) fn new_heap_file(bytes: usize) -> Option<RawFd> {
    use std::os::fd::FromRawFd;

    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"symmap".as_ptr(), libc::MFD_CLOEXEC) };
    // SAFETY: the descriptor is new.
    let file = (descriptor >= 0).then(|| unsafe { File::from_raw_fd(descriptor) })?;
    file.set_len(bytes as u64).ok()?;
    Some(HEAP_FILE.lock().insert(file).as_raw_fd())
}

/// Maps a [new file](new_heap_file), and gives its address.
#[cfg(feature = "mpi")]
pub(super) fn map_new_file(bytes: usize) -> Option<usize> {
    let (file, access) = (new_heap_file(bytes)?, libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: this makes a new mapping.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, libc::MAP_SHARED, file, 0) };
    (start != libc::MAP_FAILED).then_some(start as usize)
}

/// Its mappings stay.
#[cfg(feature = "mpi")]
pub(super) fn close_heap_file() {
    HEAP_FILE.lock().take();
}
