//! What a team knows of its exchanges: their numbers, their message tags, and which of them are under way.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::base::error::{Error, Result};
use crate::base::id_allocator::IdAllocator;
use crate::transport::point_to_point::{COLLECTIVE_TAG, LAST_TAG};

/// Whether an exchange may be reading or writing its pieces.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExchangeStage {
    Idle,
    /// An error has left it halfway through a step, and the program has been told.
    Abandoned,
    /// It is started, and has yet to be waited for.
    Started,
}

/// The part of an exchange that others see: its team at the finalize, and a thread that unmaps one of its buffers.
#[derive(Default)]
pub struct ExchangeStatus {
    stage: AtomicU8,
    lost_buffer: OnceLock<String>,
}

impl ExchangeStatus {
    #[inline(always)]
    pub fn set_stage(&self, stage: ExchangeStage) {
        self.stage.store(stage as u8, Relaxed);
    }

    pub fn stage(&self) -> ExchangeStage {
        [ExchangeStage::Idle, ExchangeStage::Abandoned, ExchangeStage::Started][usize::from(self.stage.load(Relaxed))]
    }

    /// Notes that a buffer with one of the exchange's pieces has been unmapped or freed.
    pub fn note_lost_buffer(&self, name: &dyn Display) {
        self.lost_buffer.get_or_init(|| name.to_string());
    }

    /// The name of the first such buffer.
    #[inline(always)]
    pub fn lost_buffer(&self) -> Option<&str> {
        self.lost_buffer.get().map(String::as_str)
    }
}

pub struct LiveExchanges {
    /// How many exchanges the team has committed. It is the same on every member.
    commits: u64,
    by_number: BTreeMap<u64, Arc<ExchangeStatus>>,
    /// The tags under which this PE receives.
    tags: IdAllocator,
    latest_tag: u16,
}

impl LiveExchanges {
    pub(super) fn new() -> Self {
        let mut tags = IdAllocator::new(u32::from(LAST_TAG) + 1);
        assert_eq!(tags.take_lowest(), Some(COLLECTIVE_TAG.into()));
        Self { commits: 0, by_number: BTreeMap::new(), tags, latest_tag: COLLECTIVE_TAG }
    }

    /// Adds an exchange that has just been committed, and gives its number, which counts from 1.
    pub fn add(&mut self, status: Arc<ExchangeStatus>) -> u64 {
        self.commits += 1;
        self.by_number.insert(self.commits, status);
        self.commits
    }

    pub fn remove(&mut self, number: u64) {
        self.by_number.remove(&number);
    }

    /// For the finalize, after which no exchange can be completed.
    pub fn check_none_is_started(&self) -> Result<()> {
        match self.by_number.iter().find(|(_, status)| status.stage() == ExchangeStage::Started) {
            None => Ok(()),
            Some((number, _)) => Err(Error::Argument(format!(
                "exchange {number} is under way at the finalize, so its data may not have arrived. Call symmap_exchange_wait() after \
                 each start."
            ))),
        }
    }

    /// Takes a tag that no live exchange has. Tags are used in turn, so a message that a faulty program has left behind is unlikely
    /// to find a new receiver.
    pub fn take_tag(&mut self) -> Result<u16> {
        let tag = self.tags.take_after(self.latest_tag.into()).ok_or_else(|| {
            Error::Unsupported(format!("{LAST_TAG} exchanges between nodes are live, which is the limit. Free some."))
        })?;
        self.latest_tag = tag as u16;
        Ok(self.latest_tag)
    }

    pub fn release_tag(&mut self, tag: u16) {
        self.tags.release(tag.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_live_tag_is_never_given_out_again() {
        let mut exchanges = LiveExchanges::new();
        assert!((1..=LAST_TAG).all(|tag| exchanges.take_tag() == Ok(tag)));
        assert!(exchanges.take_tag().is_err());
        exchanges.release_tag(7);
        assert_eq!([exchanges.take_tag().ok(), exchanges.take_tag().ok()], [Some(7), None]);
    }
}
