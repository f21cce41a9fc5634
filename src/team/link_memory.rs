//! Memory that a PE allocates alone, for one neighbour to read. An exchange's start may need some, and can't wait for other PEs.
//!
//! It is a block of the job's window or, where there is none that the neighbour reaches, an in-memory file. The owner tells the
//! neighbour a [`LinkMemoryHandle`], and may drop the memory before the neighbour has seen that. So the memory starts with a word
//! that the neighbour sets once it no longer depends on the owner: when it has dropped a block, or has opened a file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Release;

use super::state::Team;
use super::window_memory::{SingleReaderBlock, WindowMemory};
use crate::base::address::Offset;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::base::size::Size;
use crate::sys::locks::Mutex;
use crate::sys::pages::shared_file::{FileHandle, SharedFile};
use crate::sys::pages::{self, limits};
use crate::transport::word_at;

/// The word at the start, with the padding that keeps the rest aligned.
const HEAD_BYTES: usize = 256;

/// The `offset` in the handle of a file.
const IN_FILE: u64 = u64::MAX;

/// The files that this process keeps open, because their readers may not have opened them yet.
static OFFERED_FILES: Mutex<Vec<File>> = Mutex::new(Vec::new());

fn close_opened_files() {
    OFFERED_FILES.lock().retain(|file| {
        let mut word = [0; size_of::<u64>()];
        file.read_exact_at(&mut word, 0).is_ok() && u64::from_ne_bytes(word) == 0
    });
}

/// Tells the neighbour where the memory is.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct LinkMemoryHandle {
    /// Its offset in the window, or [`IN_FILE`].
    offset: u64,
    bytes: u64,
    file: FileHandle,
}

enum Backing {
    Window(SingleReaderBlock),
    File(SharedFile),
}

/// The memory, as its owner holds it. Dropping it never waits.
pub struct OwnLinkMemory {
    backing: Backing,
    /// Its size, with the head.
    bytes: usize,
}

fn no_shared_memory(bytes: usize, cause: std::io::Error) -> Error {
    Error::OutOfMemory(format!(
        "there is no shared memory for an exchange of {}: {cause}. Start it on fewer arrays, free some exchanges, or raise the \
         process's limits (ulimit -v, -f and -n).",
        Size(bytes as u64)
    ))
}

fn create_file(bytes: usize) -> std::io::Result<SharedFile> {
    close_opened_files();
    let file = SharedFile::create(bytes)?;
    if limits::is_commit_strict() && !pages::commit(file.start()..file.start() + bytes) {
        return Err(std::io::ErrorKind::OutOfMemory.into());
    }
    Ok(file)
}

impl OwnLinkMemory {
    /// Allocates `bytes` for `reader`, whose link with this PE goes through staging memory.
    pub fn allocate(team: &Team, reader: Pe, bytes: usize) -> Result<Self> {
        let bytes = bytes.saturating_add(HEAD_BYTES);
        let is_intra_node = team.staging_memory().is_direct(reader);
        let is_reached = |memory: &&WindowMemory| !is_intra_node || memory.is_direct(team.members.rank_of(reader));
        let in_window = team.context.window_memory.get().filter(is_reached).map(|it| it.allocate_for_one_reader(bytes));
        let backing = match in_window {
            Some(Ok(block)) => Backing::Window(block),
            _ if is_intra_node => Backing::File(create_file(bytes).map_err(|cause| no_shared_memory(bytes, cause))?),
            Some(Err(error)) => return Err(error),
            None => return Err(no_shared_memory(bytes, std::io::ErrorKind::OutOfMemory.into())),
        };
        Ok(Self { backing, bytes })
    }

    /// The address of the bytes that were asked for.
    pub fn address(&self) -> usize {
        HEAD_BYTES
            + match &self.backing {
                Backing::Window(block) => block.address(),
                Backing::File(file) => file.start(),
            }
    }

    /// The addresses of the bytes that were asked for.
    pub fn addresses(&self) -> std::ops::Range<usize> {
        self.address()..self.address() + self.bytes - HEAD_BYTES
    }

    /// Gives the handle, which the reader must then open.
    pub fn offer(&mut self) -> LinkMemoryHandle {
        let bytes = self.bytes as u64;
        match &mut self.backing {
            Backing::Window(block) => {
                LinkMemoryHandle { offset: block.offer().to_word(), bytes, file: FileHandle::default() }
            }
            Backing::File(file) => {
                OFFERED_FILES.lock().extend(file.take_descriptor());
                LinkMemoryHandle { offset: IN_FILE, bytes, file: file.handle() }
            }
        }
    }
}

impl Drop for OwnLinkMemory {
    fn drop(&mut self) {
        if matches!(self.backing, Backing::File(_)) {
            close_opened_files();
        }
    }
}

/// The memory, as its reader holds it.
pub enum PeerLinkMemory {
    Window { memory: WindowMemory, rank: Pe, offset: Offset },
    File(SharedFile),
}

impl PeerLinkMemory {
    /// Opens the memory that `owner` has offered.
    pub fn open(team: &Team, owner: Pe, LinkMemoryHandle { offset, bytes, file }: LinkMemoryHandle) -> Result<Self> {
        if offset != IN_FILE {
            let memory = team.context.window_memory.get().expect("every PE has such memory, or none").clone();
            return Ok(Self::Window { memory, rank: team.members.rank_of(owner), offset: Offset::from_word(offset) });
        }
        let file = SharedFile::open(file, bytes as usize).map_err(|cause| {
            Error::OutOfMemory(format!(
                "the memory that {owner} has taken for more arrays can't be shared: {cause}. Raise the process's limits (ulimit -v \
                 and -n), and run a node's PEs as one user in one PID namespace, or else raise SYMMAP_HEAP_SIZE."
            ))
        })?;
        // SAFETY: the word is the first of the file.
        unsafe { word_at(file.start()) }.store(1, Release);
        Ok(Self::File(file))
    }

    /// Where the bytes start that the owner has asked for: at this address if the CPU reaches them, and else at this offset in
    /// the owner's window.
    pub fn start(&self) -> usize {
        HEAD_BYTES
            + match self {
                Self::Window { memory, rank, offset } => memory.direct_address(*rank, *offset).unwrap_or(offset.get()),
                Self::File(file) => file.start(),
            }
    }
}

impl Drop for PeerLinkMemory {
    fn drop(&mut self) {
        if let Self::Window { memory, rank, offset } = self {
            memory.finish_reading(*rank, *offset);
        }
    }
}
