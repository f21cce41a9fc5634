//! A block of memory on each member of a team, and how the other members reach it.

use std::sync::atomic::Ordering::Release;

use crate::base::address::Offset;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::transport::{Completion, Direction, Rows, Segment, Transfer, word_at};

/// Where a member's block is in a window of the job.
#[derive(Clone, Copy)]
pub struct RemoteAddress {
    pub rank: Pe,
    pub offset: Offset,
}

pub(super) enum Layout {
    /// At one offset in a window, for a team whose PE numbers are the window's.
    Symmetric { window: &'static Segment, offset: Offset },
    /// At a place of its own for each member.
    PerMember { window: &'static Segment, places: Box<[RemoteAddress]> },
    /// Side by side from the address `start`, for the members of this node, which are in rising order. No other can be reached.
    OnNode { start: usize, stride: usize, members: Box<[Pe]> },
}

/// Dropping it never waits. A block stays valid for each member that may reach it, until that member too has dropped it.
pub struct TeamBlock {
    layout: Layout,
    _owner: Box<dyn Send + Sync>,
}

impl TeamBlock {
    /// Dropping `owner` gives the memory back.
    pub(super) fn new(layout: Layout, owner: impl Send + Sync + 'static) -> Self {
        Self { layout, _owner: Box::new(owner) }
    }

    /// A block at `offset` on every PE of `window`.
    pub fn symmetric(window: &'static Segment, offset: Offset, owner: impl Send + Sync + 'static) -> Self {
        Self::new(Layout::Symmetric { window, offset }, owner)
    }

    /// No memory at all, for a PE that reaches the others only by messages.
    pub fn none() -> Self {
        Self::new(Layout::OnNode { start: 0, stride: 0, members: Box::default() }, ())
    }

    /// Where the CPU finds the block of `pe`, if it can.
    #[inline]
    pub fn direct_address(&self, pe: Pe) -> Option<usize> {
        match &self.layout {
            Layout::OnNode { start, stride, members } => Some(start + members.binary_search(&pe).ok()? * stride),
            _ => {
                let (window, place) = self.in_window(pe);
                window.direct_address(place.rank, place.offset)
            }
        }
    }

    #[inline]
    pub fn is_direct(&self, pe: Pe) -> bool {
        self.direct_address(pe).is_some()
    }

    /// The window that the block of `pe` is in, and its place there.
    ///
    /// # Panics
    /// The block is in no window. Only a team that has messages for the other nodes has such blocks.
    #[inline]
    pub fn in_window(&self, pe: Pe) -> (&'static Segment, RemoteAddress) {
        match &self.layout {
            Layout::Symmetric { window, offset } => (window, RemoteAddress { rank: pe, offset: *offset }),
            Layout::PerMember { window, places } => (window, places[pe.0]),
            Layout::OnNode { .. } => panic!("a block that only a node shares is in no window"),
        }
    }

    /// As [`Segment::post`], to `offset` in the block of `pe`, which is direct or [in a window](Self::in_window).
    pub fn post(&self, pe: Pe, offset: usize, words: &[u64]) -> Result<()> {
        if let Layout::OnNode { stride, .. } = self.layout {
            assert!(offset + size_of_val(words) <= stride);
            let start = self.direct_address(pe).expect("a team with no messages reaches all its members") + offset;
            for (index, &word) in words.iter().enumerate() {
                // SAFETY: the words lie within the block.
                unsafe { word_at(start + index * size_of::<u64>()) }.store(word, Release);
            }
            return Ok(());
        }
        let (window, place) = self.in_window(pe);
        window.post(place.rank, place.offset + offset, words)
    }

    /// Gets `bytes` from `offset` in the block of `pe`, which is [in a window](Self::in_window), to the address `local`.
    ///
    /// # Safety
    /// The bytes lie within the block, and as many can be written at `local`.
    pub unsafe fn get(&self, local: usize, pe: Pe, offset: usize, bytes: usize) -> Result<()> {
        let (window, place) = self.in_window(pe);
        let get = Transfer {
            direction: Direction::Get,
            pe: place.rank,
            offset: place.offset + offset,
            local,
            rows: Rows::one(bytes),
            completion: Completion::Blocking,
        };
        // SAFETY: as the caller promises.
        unsafe { window.transfer(get) }
    }
}
