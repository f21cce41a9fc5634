//! Links: what carries an exchange's data between this PE and one neighbour, in both directions.
//!
//! | The neighbour is | Link |
//! |---|---|
//! | intra-node | [`StagedLink`](super::staged_link::StagedLink) |
//! | inter-node | [`MessageLink`](super::message_link::MessageLink) |
//! | inter-node, and the transport has no point-to-point messages | [`OneSidedLink`](super::one_sided_link::OneSidedLink) |
//!
//! What a PE sends to itself is copied by a [`SelfLink`](super::self_link::SelfLink).

use super::piece::Piece;
use crate::base::error::Result;
use crate::base::ids::Pe;

/// A link with one neighbour. In each step of the exchange it is started once, and then polled until it is complete.
/// Steps count from 1. Neither method waits for the neighbour.
pub trait Link {
    fn peer(&self) -> Pe;

    /// Packs the sends of `step`, and starts them.
    ///
    /// # Safety
    /// The commit has succeeded, and `pieces` are those that the link was made for. Their buffers are live, and the step
    /// before this one is complete.
    unsafe fn start(&mut self, pieces: &[Piece], step: u64) -> Result<()>;

    /// Unpacks what has arrived, and says whether `step` is complete in both directions.
    ///
    /// # Safety
    /// As for [`start`](Self::start), which was called for this step.
    unsafe fn poll(&mut self, pieces: &[Piece], step: u64) -> Result<bool>;
}

/// An exchange's links of one kind. Each kind has a list of its own, so that a poll involves no dynamic dispatch.
pub struct Links<L> {
    pub all: Vec<L>,
    /// How many links are complete in this step. They are at the front of the list.
    complete: usize,
}

impl<L> Default for Links<L> {
    fn default() -> Self {
        Self { all: Vec::new(), complete: 0 }
    }
}

impl<L: Link> Links<L> {
    /// # Safety
    /// As for [`Link::start`].
    #[inline(always)]
    pub unsafe fn start(&mut self, pieces: &[Piece], step: u64) -> Result<()> {
        self.complete = 0;
        // SAFETY: as the caller promises.
        self.all.iter_mut().try_for_each(|link| unsafe { link.start(pieces, step) })
    }

    /// Polls each link that is not yet complete. Gives the neighbour of one that still isn't.
    ///
    /// # Safety
    /// As for [`Link::poll`].
    #[inline(always)]
    pub unsafe fn poll(&mut self, pieces: &[Piece], step: u64) -> Result<Option<Pe>> {
        for index in self.complete..self.all.len() {
            // SAFETY: as the caller promises.
            if unsafe { self.all[index].poll(pieces, step) }? {
                if index != self.complete {
                    self.all.swap(index, self.complete);
                }
                self.complete += 1;
            }
        }
        Ok(self.all.get(self.complete).map(Link::peer))
    }

    pub fn are_complete(&self) -> bool {
        self.complete == self.all.len()
    }
}
