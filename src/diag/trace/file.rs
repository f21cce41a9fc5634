//! Adding events to a trace's file, from processes that don't wait for each other.
//!
//! A lock on the file keeps their parts apart. After each part, the file is a whole JSON document.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// The text before and after the events. Each part overwrites the tail, and ends with a new one.
const HEAD: &str = "{\"traceEvents\": [\n";
const TAIL: &str = "]}\n";

/// With any spacing that symmap writes, the tail is shorter than this.
const LONGEST_TAIL: u64 = 16;

/// Waits for an exclusive lock, which lasts until `file` is closed. Says whether the file system has given one.
pub(super) fn lock(file: &File) -> bool {
    // SAFETY: the descriptor is open.
    unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX) == 0 }
}

pub(super) fn open_locked(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    if lock(&file) { Ok(file) } else { Err(io::Error::last_os_error()) }
}

/// Adds `events`, which are JSON objects with commas between them.
pub(super) fn append(path: &Path, events: &str) -> io::Result<()> {
    let file = open_locked(path)?;
    let Some(start) = file.metadata()?.len().checked_sub(LONGEST_TAIL) else {
        return file.write_all_at([HEAD, events, TAIL].concat().as_bytes(), 0);
    };
    let mut last = [0; LONGEST_TAIL as usize];
    file.read_exact_at(&mut last, start)?;
    let tail = last.iter().rposition(|&byte| byte == b']').ok_or_else(|| io::Error::other("its end is missing"))?;
    file.write_all_at([",", events, TAIL].concat().as_bytes(), start + tail as u64)
}
