//! An in-memory file that one process makes, and that others of its node map through `/proc`.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt};

use super::calls::{self, READ_WRITE, new_mapping};
use super::limits::soft_limit;

/// Makes an in-memory file of `bytes` of zeros, which no folder holds.
pub(super) fn new_file(bytes: u64) -> io::Result<File> {
    // Beyond this limit, the system would end the process by a signal.
    if bytes > soft_limit(libc::RLIMIT_FSIZE) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"symmap".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and has no other owner.
    let file = unsafe { File::from_raw_fd(descriptor) };
    file.set_len(bytes)?;
    Ok(file)
}

/// Opens the file that `process` has as `descriptor`, provided that it has this `inode`, and at least `bytes`. In another PID
/// namespace, the same numbers mean some other file.
pub(super) fn open_file_of(process: u32, descriptor: RawFd, inode: u64, bytes: u64) -> io::Result<File> {
    let path = format!("/proc/{process}/fd/{descriptor}");
    let metadata = std::fs::metadata(&path)?;
    if metadata.ino() != inode || metadata.len() < bytes {
        return Err(io::Error::other(format!("{path} is another file")));
    }
    File::options().read(true).write(true).open(&path)
}

/// Tells another process where to find a [`SharedFile`]. With the default, it finds none.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct FileHandle {
    inode: u64,
    /// A random number that the file ends with. Two machines may have the same host name, and the same other numbers.
    nonce: u64,
    process: u32,
    descriptor: RawFd,
}

/// This process's mapping of the file. A drop unmaps it.
pub struct SharedFile {
    addresses: Range<usize>,
    handle: FileHandle,
    /// While the maker keeps the file open, others can open it too.
    file: Option<File>,
}

impl SharedFile {
    fn map(file: &File, handle: FileHandle, bytes: usize) -> io::Result<Self> {
        let start = new_mapping(0, bytes, READ_WRITE, libc::MAP_SHARED, file.as_raw_fd(), 0)?;
        Ok(Self { addresses: start..start + bytes, handle, file: None })
    }

    /// Makes a file with `bytes` of zeros, and maps those.
    pub fn create(bytes: usize) -> io::Result<Self> {
        let nonce = RandomState::new().hash_one(bytes);
        let file = new_file((bytes as u64).saturating_add(size_of_val(&nonce) as u64))?;
        file.write_all_at(&nonce.to_ne_bytes(), bytes as u64)?;
        let inode = file.metadata()?.ino();
        let handle = FileHandle { inode, nonce, process: std::process::id(), descriptor: file.as_raw_fd() };
        let mut shared = Self::map(&file, handle, bytes)?;
        shared.file = Some(file);
        Ok(shared)
    }

    /// Maps a file that another process has made with as many `bytes`.
    pub fn open(handle: FileHandle, bytes: usize) -> io::Result<Self> {
        let file = open_file_of(handle.process, handle.descriptor, handle.inode, bytes as u64)?;
        let mut nonce = [0; size_of::<u64>()];
        file.read_exact_at(&mut nonce, bytes as u64)?;
        if u64::from_ne_bytes(nonce) != handle.nonce {
            return Err(io::Error::other("the file is another machine's"));
        }
        Self::map(&file, handle, bytes)
    }

    pub fn handle(&self) -> FileHandle {
        self.handle
    }

    pub fn start(&self) -> usize {
        self.addresses.start
    }

    /// Gives up the maker's descriptor. Once that is closed, no further process can open the file.
    pub fn take_descriptor(&mut self) -> Option<File> {
        self.file.take()
    }
}

impl Drop for SharedFile {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours. If it can't be removed, only addresses are lost.
        let _ = unsafe { calls::unmap(&self.addresses) };
    }
}
