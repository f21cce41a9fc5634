//! Adding events to a trace's file, from processes that don't wait for each other.
//!
//! A lock on the file keeps their parts apart. After each part, the file is a whole JSON document.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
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

/// Whether the last thing that was written to the file is a part. The finalize of a job ends the file in another way.
pub(super) fn ends_in_part(path: &Path) -> bool {
    let mut last = [0; TAIL.len()];
    let read = |file: File| file.read_exact_at(&mut last, file.metadata()?.len().saturating_sub(TAIL.len() as u64));
    File::open(path).and_then(read).is_ok() && last == TAIL.as_bytes()
}

/// Adds `events`, which are one or more JSON objects.
pub(super) fn append(path: &Path, events: impl Iterator<Item = String>) -> io::Result<()> {
    let mut file = open_locked(path)?;
    let mut separator = HEAD;
    if let Some(start) = file.metadata()?.len().checked_sub(LONGEST_TAIL) {
        let mut last = [0; LONGEST_TAIL as usize];
        file.read_exact_at(&mut last, start)?;
        let tail = last.iter().rposition(|&byte| byte == b']').ok_or_else(|| io::Error::other("its end is missing"))?;
        file.seek(SeekFrom::Start(start + tail as u64))?;
        separator = ",";
    }
    let mut writer = BufWriter::new(file);
    for event in events {
        write!(writer, "{separator}{event}")?;
        separator = ",";
    }
    writer.write_all(TAIL.as_bytes())?;
    writer.flush()
}
