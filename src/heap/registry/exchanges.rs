//! Which exchanges have pieces in which buffer.
//!
//! The end of a buffer tells its exchanges, so a start has no piece to check again. And it learns from them whether a neighbour
//! may still write there.

#![forbid(unsafe_code)]

use std::fmt::Display;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::team::{ExchangeStage, ExchangeStatus};

/// A buffer that pieces lie in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum BufferId {
    /// One that has a record, by the record's number.
    Record(usize),
    /// A block of a memory kind, by its address.
    Block(usize),
}

/// The exchanges of one buffer, by their addresses.
type Exchanges = FxHashMap<usize, Arc<ExchangeStatus>>;

pub struct ExchangeIndex {
    /// By the record's number, as every unmap looks here.
    of_records: Vec<Exchanges>,
    /// A block with none has no entry.
    of_blocks: FxHashMap<usize, Exchanges>,
}

impl ExchangeIndex {
    pub const fn new() -> Self {
        Self { of_records: Vec::new(), of_blocks: FxHashMap::with_hasher(FxBuildHasher) }
    }

    /// Takes the exchanges of `buffer` out.
    fn take(&mut self, buffer: BufferId) -> Exchanges {
        match buffer {
            BufferId::Record(id) => self.of_records.get_mut(id).map(std::mem::take),
            BufferId::Block(address) => self.of_blocks.remove(&address),
        }
        .unwrap_or_default()
    }

    fn put_back(&mut self, buffer: BufferId, exchanges: Exchanges) {
        match buffer {
            _ if exchanges.is_empty() => {}
            BufferId::Record(id) => {
                self.of_records.resize_with(self.of_records.len().max(id + 1), Exchanges::default);
                self.of_records[id] = exchanges;
            }
            BufferId::Block(address) => _ = self.of_blocks.insert(address, exchanges),
        }
    }

    pub fn add(&mut self, buffer: BufferId, exchange: &Arc<ExchangeStatus>) {
        let mut exchanges = self.take(buffer);
        exchanges.insert(Arc::as_ptr(exchange) as usize, exchange.clone());
        self.put_back(buffer, exchanges);
    }

    pub fn remove(&mut self, buffer: BufferId, exchange: &Arc<ExchangeStatus>) {
        let mut exchanges = self.take(buffer);
        exchanges.remove(&(Arc::as_ptr(exchange) as usize));
        self.put_back(buffer, exchanges);
    }

    pub fn has_blocks(&self) -> bool {
        !self.of_blocks.is_empty()
    }

    /// The stage of the busiest exchange of `buffer`, if it has any.
    #[inline(always)]
    pub fn stage_of(&self, buffer: BufferId) -> Option<ExchangeStage> {
        let exchanges = match buffer {
            BufferId::Record(id) => self.of_records.get(id),
            BufferId::Block(address) => self.of_blocks.get(&address),
        };
        exchanges.filter(|exchanges| !exchanges.is_empty())?.values().map(|exchange| exchange.stage()).max()
    }

    /// Tells the exchanges of `buffer` that it has ended.
    pub fn release(&mut self, buffer: BufferId, name: &dyn Display) {
        for exchange in self.take(buffer).values() {
            exchange.note_lost_buffer(name);
        }
    }
}
