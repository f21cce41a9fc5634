//! Memory that the members of a node share, with no heap and no library: an in-memory file, with a part for each member.
//!
//! The system frees the file when the last member has unmapped it. So no member needs to know when the others are done.

use super::block::{Layout, TeamBlock};
use super::coordinator::Coordinator;
use super::staging::StagingMemory;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::base::size::Size;
use crate::sys::pages::shared_file::{FileHandle, SharedFile};
use crate::sys::pages::{self, limits, page_bytes};

/// A file that the members of a node are mapping.
pub(super) struct NodeFile {
    file: SharedFile,
    stride: usize,
}

impl NodeFile {
    /// Maps a new file of zeros, with `bytes` for each of `sharers`, who all make this call. The first of them makes the file.
    /// All must then synchronize before any calls [`into_block`](Self::into_block) or drops the result.
    pub fn map(coordinator: &Coordinator, sharers: &[Pe], bytes: usize) -> std::io::Result<Self> {
        let position = sharers.iter().position(|&pe| pe == coordinator.my_pe()).expect("this PE is one of them");
        let stride = bytes.checked_next_multiple_of(page_bytes()).unwrap_or(usize::MAX);
        let total = stride.saturating_mul(sharers.len());
        let file = if position == 0 {
            let file = SharedFile::create(total);
            let handle = file.as_ref().map(SharedFile::handle).unwrap_or_default();
            for &pe in &sharers[1..] {
                coordinator.channel.sendrecv_slices(pe, Some(&[handle]), None);
            }
            file?
        } else {
            let mut handle = [FileHandle::default()];
            coordinator.channel.sendrecv_slices(sharers[0], None, Some(&mut handle));
            SharedFile::open(handle[0], total)?
        };
        let own_part = file.start() + position * stride;
        if limits::is_commit_strict() && !pages::commit(own_part..own_part + stride) {
            return Err(std::io::ErrorKind::OutOfMemory.into());
        }
        Ok(Self { file, stride })
    }

    /// `members` are the sharers, in the same order, by their numbers in the team that the block is for.
    pub fn into_block(mut self, members: Box<[Pe]>) -> TeamBlock {
        drop(self.file.take_descriptor());
        TeamBlock::new(Layout::OnNode { start: self.file.start(), stride: self.stride, members }, self.file)
    }
}

/// Staging memory with a file for each commit.
pub(super) struct NodeStaging {
    /// The members that share memory with this one, in rising order. It is empty if no other does.
    pub sharers: Box<[Pe]>,
}

impl StagingMemory for NodeStaging {
    fn is_direct(&self, pe: Pe) -> bool {
        self.sharers.binary_search(&pe).is_ok()
    }

    fn allocate(&self, coordinator: &mut Coordinator, bytes: usize, _: &[Pe]) -> Result<TeamBlock> {
        let bytes = coordinator.max_of(bytes as u64);
        let file = (!self.sharers.is_empty()).then(|| NodeFile::map(coordinator, &self.sharers, bytes as usize));
        let file = coordinator.all_succeed(file.transpose().map_err(|cause| {
            Error::OutOfMemory(format!(
                "there is no shared memory for an exchange of {}: {cause}. Free some exchanges, send less at once, or raise the \
                 process's limits (ulimit -v, -f and -n).",
                Size(bytes)
            ))
        }))?;
        Ok(file.map_or_else(TeamBlock::none, |file| file.into_block(self.sharers.clone())))
    }
}
