//! The index of which exchanges have pieces in which buffer.
//!
//! When a buffer is unmapped or freed, its exchanges are told, so the start of an exchange need not check its pieces again. In turn,
//! the free learns from the exchanges whether a neighbour may still write to the buffer.
//!
//! An exchange whose starts name their arrays is listed under [`BufferId::Any`], since to list it by buffer would take a lock at each
//! start. Every free checks those exchanges.

#![forbid(unsafe_code)]

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::address::DeviceAddress;
use crate::team::{ExchangeStage, ExchangeStatus};

/// Names a buffer that an exchange has pieces in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum BufferId {
    /// A buffer of the registry's, by its record's id.
    Record(usize),
    /// A block of pinned, managed or unified memory, by its address. Such a block has no record.
    Block(usize),
    /// Whichever buffers the exchange is started on.
    Any,
}

/// The exchanges that use one buffer. The key is the address of the status, which identifies its exchange.
type Exchanges = FxHashMap<usize, Arc<ExchangeStatus>>;

pub struct ExchangeIndex {
    /// Indexed by the record's id. It is a vector because every unmap looks here.
    of_records: Vec<Exchanges>,
    /// By the block's address. A block that no exchange uses has no entry.
    of_blocks: FxHashMap<usize, Exchanges>,
    of_any: Exchanges,
}

impl ExchangeIndex {
    pub const fn new() -> Self {
        Self {
            of_records: Vec::new(),
            of_blocks: FxHashMap::with_hasher(FxBuildHasher),
            of_any: FxHashMap::with_hasher(FxBuildHasher),
        }
    }

    /// Removes the exchanges of `buffer` from the index, and returns them.
    fn take(&mut self, buffer: BufferId) -> Exchanges {
        match buffer {
            BufferId::Record(id) => self.of_records.get_mut(id).map(std::mem::take),
            BufferId::Block(address) => self.of_blocks.remove(&address),
            BufferId::Any => Some(std::mem::take(&mut self.of_any)),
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
            BufferId::Any => self.of_any = exchanges,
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

    /// Whether any exchange may have a piece in a [`BufferId::Block`].
    pub fn has_blocks(&self) -> bool {
        !self.of_blocks.is_empty() || !self.of_any.is_empty()
    }

    /// The stage of the busiest exchange of `buffer`, which has these `addresses`, if it has any.
    #[inline(always)]
    pub fn stage_of(&self, buffer: BufferId, addresses: Range<DeviceAddress>) -> Option<ExchangeStage> {
        let listed = match buffer {
            BufferId::Record(id) => self.of_records.get(id),
            BufferId::Block(address) => self.of_blocks.get(&address),
            BufferId::Any => None,
        };
        let listed = listed.filter(|exchanges| !exchanges.is_empty());
        if listed.is_none() && self.of_any.is_empty() {
            return None;
        }
        let started_on_it = self.of_any.values().filter(|exchange| exchange.is_using(&addresses));
        listed.into_iter().flat_map(Exchanges::values).chain(started_on_it).map(|exchange| exchange.stage()).max()
    }

    /// Tells the exchanges of `buffer`, which has these `addresses`, that it has been unmapped or freed, and forgets them. `name` is
    /// for their errors.
    pub fn release(&mut self, buffer: BufferId, addresses: Range<DeviceAddress>, name: &dyn Display) {
        let listed = self.take(buffer);
        for exchange in listed.values().chain(self.of_any.values().filter(|exchange| exchange.is_using(&addresses))) {
            exchange.note_lost_buffer(name);
        }
    }
}
