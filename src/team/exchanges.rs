//! What a context knows of the exchanges of its teams: which of them are under way.

#![forbid(unsafe_code)]

use std::fmt::Display;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use slab::Slab;

use crate::base::address::DeviceAddress;
use crate::base::error::{Error, Result};
use crate::diag::exchange_name::ExchangeName;
use crate::sys::locks::SpinMutex;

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

/// A job has one, and all teams on communicators share another.
#[derive(Default)]
pub struct LiveExchanges {
    committed: Slab<Committed>,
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
}
