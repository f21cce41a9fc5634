//! What a context knows of the exchanges of its teams: which of them are under way, and which message tags are in use.

#![forbid(unsafe_code)]

use std::fmt::Display;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use slab::Slab;

use crate::base::address::DeviceAddress;
use crate::base::error::{Error, Result};
use crate::base::id_allocator::IdAllocator;
use crate::diag::exchange_name::ExchangeName;
use crate::sys::locks::{Mutex, SpinMutex};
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
    /// An address in each array of the latest start, for an exchange whose starts name their arrays.
    pub arrays: SpinMutex<Vec<DeviceAddress>>,
}

impl ExchangeStatus {
    #[inline(always)]
    pub fn set_stage(&self, stage: ExchangeStage) {
        self.stage.store(stage as u8, Relaxed);
    }

    pub fn stage(&self) -> ExchangeStage {
        [ExchangeStage::Idle, ExchangeStage::Abandoned, ExchangeStage::Started][usize::from(self.stage.load(Relaxed))]
    }

    /// Whether it may be reading or writing one of its [`arrays`](Self::arrays) that lies in `buffer`.
    pub fn is_using(&self, buffer: &Range<DeviceAddress>) -> bool {
        self.stage() != ExchangeStage::Idle && self.arrays.lock().iter().any(|address| buffer.contains(address))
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

struct Committed {
    name: ExchangeName,
    status: Arc<ExchangeStatus>,
}

/// A job has one, and all teams on communicators share another. Teams take their message tags from it too.
pub struct LiveExchanges {
    committed: Slab<Committed>,
    /// The tags under which this PE receives.
    tags: IdAllocator,
    latest_tag: u16,
}

impl Default for LiveExchanges {
    fn default() -> Self {
        let mut tags = IdAllocator::new(u32::from(LAST_TAG) + 1);
        assert_eq!(tags.take_lowest(), Some(COLLECTIVE_TAG.into()));
        Self { committed: Slab::new(), tags, latest_tag: COLLECTIVE_TAG }
    }
}

impl LiveExchanges {
    /// Adds an exchange that has just been committed, and gives the key by which to remove it.
    pub fn add(&mut self, name: ExchangeName, status: Arc<ExchangeStatus>) -> usize {
        self.committed.insert(Committed { name, status })
    }

    pub fn rename(&mut self, key: usize, name: ExchangeName) {
        self.committed[key].name = name;
    }

    pub fn remove(&mut self, key: usize) {
        self.committed.remove(key);
    }

    /// For the finalize, after which no exchange can be completed.
    pub fn check_none_is_started(&self) -> Result<()> {
        let started = self.committed.iter().map(|(_, it)| it).filter(|it| it.status.stage() == ExchangeStage::Started);
        let Some(Committed { name, .. }) = started.min_by_key(|it| it.name.number) else { return Ok(()) };
        Err(Error::Argument(format!(
            "{name} is under way at the finalize, so its data may not have arrived. Call \
             symmap_exchange_wait() after each start."
        )))
    }

    /// Takes a tag that no live team or exchange has. Tags are used in turn, so a message that a faulty program has left behind is unlikely
    /// to find a new receiver.
    fn take_tag(&mut self) -> Result<u16> {
        let tag = self.tags.take_after(self.latest_tag.into()).ok_or_else(|| {
            Error::Unsupported(format!(
                "{LAST_TAG} teams and exchanges between nodes are live, which is the limit. Free some."
            ))
        })?;
        self.latest_tag = tag as u16;
        Ok(self.latest_tag)
    }

    fn release_tag(&mut self, tag: u16) {
        self.tags.release(tag.into());
    }
}

/// A message tag under which this PE receives, for one team or one exchange. A drop gives it back.
pub struct ReservedTag {
    exchanges: Arc<Mutex<LiveExchanges>>,
    pub tag: u16,
}

impl ReservedTag {
    pub fn take(exchanges: &Arc<Mutex<LiveExchanges>>) -> Result<Self> {
        Ok(Self { tag: exchanges.lock().take_tag()?, exchanges: exchanges.clone() })
    }
}

impl Drop for ReservedTag {
    fn drop(&mut self) {
        self.exchanges.lock().release_tag(self.tag);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_live_tag_is_never_given_out_again() {
        let mut exchanges = LiveExchanges::default();
        assert!((1..=LAST_TAG).all(|tag| exchanges.take_tag() == Ok(tag)));
        assert!(exchanges.take_tag().is_err());
        exchanges.release_tag(7);
        assert_eq!([exchanges.take_tag().ok(), exchanges.take_tag().ok()], [Some(7), None]);
    }
}
