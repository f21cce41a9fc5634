//! The plan of a committed exchange: its links and its packer, and the order in which a step runs them.

use super::link::Links;
use super::message_link::MessageLink;
use super::one_sided_link::OneSidedLink;
use super::packer::Packer;
use super::piece::Piece;
use super::self_link::SelfLink;
use super::staged_link::StagedLink;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::team::{GpuStaging, ReservedTag, Team, TeamBlock};
use crate::transport::Path;

/// What each step sends to one neighbour, for the statistics.
pub struct SentBytes {
    pub path: Path,
    pub bytes: usize,
}

#[derive(Default)]
pub struct ExchangePlan {
    /// Which of the team's commits made it, counted from 1.
    pub number: u64,
    /// Its key among the context's live exchanges.
    pub key: Option<usize>,
    pub self_link: Option<SelfLink>,
    pub message_links: Links<MessageLink>,
    pub one_sided_links: Links<OneSidedLink>,
    pub staged_links: Links<StagedLink>,
    pub sent: Vec<SentBytes>,
    pub packer: Option<Box<dyn Packer>>,
    // The links and the packer use the next three. These come last, so that they are dropped last.
    pub tag: Option<ReservedTag>,
    pub staging: Option<TeamBlock>,
    pub gpu_staging: Option<GpuStaging>,
}

impl ExchangePlan {
    /// Fails if the links need the library, and this thread may not use it.
    #[inline(always)]
    pub fn check_thread(&self) -> Result<()> {
        self.message_links.all.first().map_or(Ok(()), MessageLink::check_thread)
    }

    /// Starts `step` on every link. The data that has the longest way to go is sent first.
    ///
    /// # Safety
    /// As for [`Link::start`](super::link::Link::start).
    #[inline(always)]
    pub unsafe fn start(&mut self, team: &Team, pieces: &[Piece], step: u64) -> Result<()> {
        self.message_links.all.iter_mut().try_for_each(MessageLink::start_receives)?;
        // SAFETY: the caller's promise is what each of these calls needs.
        unsafe {
            if let Some(packer) = &self.packer {
                packer.pack(&team.waiter, step)?;
            }
            self.message_links.start(pieces, step)?;
            self.one_sided_links.start(pieces, step)?;
            self.staged_links.start(pieces, step)?;
            if let Some(link) = &mut self.self_link {
                link.copy(pieces);
            }
        }
        Ok(())
    }

    /// Polls the links, and gives a neighbour whose link is still incomplete.
    ///
    /// # Safety
    /// As for [`Link::poll`](super::link::Link::poll).
    #[inline(always)]
    pub unsafe fn poll(&mut self, pieces: &[Piece], step: u64) -> Result<Option<Pe>> {
        // SAFETY: the caller's promise is what each of these calls needs.
        unsafe {
            let staged = self.staged_links.poll(pieces, step)?;
            let one_sided = self.one_sided_links.poll(pieces, step)?;
            let by_message = self.message_links.poll(pieces, step)?;
            Ok(by_message.or(one_sided).or(staged))
        }
    }
}
