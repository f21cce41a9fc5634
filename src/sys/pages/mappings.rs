//! This process's mappings, as `/proc/self/maps` lists them.

use std::ffi::CString;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use procfs_core::FromRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps};

const MAPS: &str = "/proc/self/maps";

/// The addresses with which a line of `/proc/self/maps` starts.
pub fn parse_maps_line(line: &str) -> Option<Range<usize>> {
    let (addresses, _) = line.split_once(' ')?;
    let (start, end) = addresses.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

/// The addresses of every mapping, in order.
pub(super) fn all_ranges() -> io::Result<Vec<Range<usize>>> {
    // The name of a mapped file need not be UTF-8.
    let text = std::fs::read(MAPS)?;
    Ok(String::from_utf8_lossy(&text).lines().filter_map(parse_maps_line).collect())
}

/// The folder that holds the file behind a mapping, such as `/dev/shm`.
pub struct BackingFolder {
    pub path: PathBuf,
    pub free_bytes: u64,
}

/// This process's shared, writable mappings, at one moment.
pub struct SharedMappings(pub(super) Vec<MemoryMap>);

impl SharedMappings {
    /// Reads them. Without `/proc`, the list is empty.
    pub fn current() -> Self {
        let all = MemoryMaps::from_file(MAPS).map_or_else(|_| Vec::new(), |maps| maps.0);
        let wanted = MMPermissions::READ | MMPermissions::WRITE | MMPermissions::SHARED;
        Self(all.into_iter().filter(|map| map.perms.contains(wanted)).collect())
    }

    /// The mapping that holds all of `range`.
    pub(super) fn holding(&self, range: &Range<usize>) -> Option<&MemoryMap> {
        self.0.iter().find(|map| map.address.0 <= range.start as u64 && range.end as u64 <= map.address.1)
    }

    /// The folder of the file that is mapped at `range`. Anonymous and System V memory have none.
    pub fn backing_folder(&self, range: &Range<usize>) -> Option<BackingFolder> {
        let map = self.holding(range)?;
        let MMapPath::Path(file) = &map.pathname else { return None };
        let folder = file.parent()?;
        // Anonymous shared memory has a name that looks like a path too, but it is on another device.
        if folder.metadata().ok()?.dev() != libc::makedev(map.dev.0 as u32, map.dev.1 as u32) {
            return None;
        }
        Some(BackingFolder { path: folder.into(), free_bytes: free_bytes(folder)? })
    }

    /// Closes the System V segment that holds `range`, if one does, to other users. UCX opens its segments to the group.
    pub fn keep_to_this_user(&self, range: &Range<usize>) {
        let Some(map) = self.holding(range).filter(|map| matches!(map.pathname, MMapPath::Vsys(_))) else { return };
        // For a System V segment, the inode column has its id.
        let segment = map.inode as libc::c_int;
        // SAFETY: zeros are a valid value of this structure.
        let mut status = unsafe { std::mem::zeroed::<libc::shmid_ds>() };
        // SAFETY: the call writes one structure.
        if unsafe { libc::shmctl(segment, libc::IPC_STAT, &mut status) } == 0 {
            status.shm_perm.mode &= !0o077;
            // SAFETY: the call reads that structure.
            unsafe { libc::shmctl(segment, libc::IPC_SET, &mut status) };
        }
    }

    /// Leaves the mappings of at least `bytes` out of core dumps. To dump one, the kernel would commit every page of it.
    pub fn keep_out_of_core_dumps(&self, bytes: u64) {
        for (start, end) in self.0.iter().map(|map| map.address).filter(|(start, end)| end - start >= bytes) {
            // SAFETY: this advice changes no contents.
            unsafe { libc::madvise(start as *mut _, (end - start) as usize, libc::MADV_DONTDUMP) };
        }
    }
}

/// The free space in the file system of `folder`, if that has a size.
fn free_bytes(folder: &Path) -> Option<u64> {
    let name = CString::new(folder.as_os_str().as_bytes()).ok()?;
    // SAFETY: zeros are a valid value of this structure.
    let mut status = unsafe { std::mem::zeroed::<libc::statvfs>() };
    // SAFETY: the call writes one structure, or fails and leaves the zeros.
    unsafe { libc::statvfs(name.as_ptr(), &mut status) };
    (status.f_blocks != 0).then(|| status.f_bavail * status.f_frsize)
}
