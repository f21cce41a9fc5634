//! The registry as threads share it: its tables behind a lock, and the flags that spare the hot paths that lock.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Acquire, Ordering::Relaxed, Ordering::Release};

use super::exchanges::BufferId;
use super::record::{HeapEntry, Owner, Record};
use super::remove::Removal;
use super::tables::Tables;
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::heap::symmetric::{HeapBlock, LocalChanges};
use crate::sys::locks::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use crate::team::{ExchangeStage, ExchangeStatus};

pub struct Registry {
    /// No call is made into the OpenMP runtime while this is locked, as the runtime's allocator locks it too.
    tables: RwLock<Tables>,
    version: AtomicU64,
    /// Whether the tables have changed since the last sync round. A barrier needs no lock if they haven't.
    has_changed: AtomicBool,
    /// Whether a container has grown since then.
    has_replacement: AtomicBool,
    /// Whether an exchange may have a piece in a block of a memory kind. Otherwise the frees of those need no lock.
    has_exchanges_on_blocks: AtomicBool,
}

impl Registry {
    pub const fn new() -> Self {
        Self {
            tables: RwLock::new(Tables::new()),
            version: AtomicU64::new(1),
            has_changed: AtomicBool::new(false),
            has_replacement: AtomicBool::new(false),
            has_exchanges_on_blocks: AtomicBool::new(false),
        }
    }

    /// A number that changes whenever an address may have come to mean something else. A cached lookup holds for one version.
    #[inline(always)]
    pub fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    #[inline]
    pub fn read(&self) -> RwLockReadGuard<'_, Tables> {
        self.tables.read()
    }

    /// Locks the tables for a change that leaves every cached lookup true, or after which the caller begins a new version itself.
    #[inline(always)]
    pub(super) fn write(&self) -> RwLockWriteGuard<'_, Tables> {
        let tables = self.tables.write();
        self.has_changed.store(true, Relaxed);
        tables
    }

    /// Begins a new version. The tables stay locked meanwhile, so no thread reads the old tables under the new number.
    #[inline(always)]
    pub(super) fn begin_version(&self, _locked: &mut Tables) {
        self.version.store(self.version.load(Relaxed) + 1, Release);
    }

    /// Makes a change that may give an address another meaning.
    fn revise(&self, change: impl FnOnce(&mut Tables)) {
        let tables = &mut *self.write();
        change(tables);
        self.begin_version(tables);
    }

    /// Has every thread look each address up again.
    pub fn invalidate_lookups(&self) {
        self.revise(|_| {})
    }

    /// The same in a new child process, which has no other thread, and in which the lock may be held for good.
    pub fn invalidate_lookups_in_child(&self) {
        self.version.fetch_add(1, Release);
    }

    /// The symmetric or asymmetric buffer that the device address is in.
    pub fn record_at(&self, address: DeviceAddress) -> Option<Record> {
        self.read().in_window(address).map(|(_, record)| *record)
    }

    /// The buffer whose block a free of `allocation` would end, whoever holds it.
    pub fn record_of_allocation(&self, allocation: DeviceAddress) -> Option<Record> {
        let tables = self.read();
        tables.id_of_allocation(allocation, Owner::Runtime).and_then(|id| tables.record(id).copied())
    }

    /// Adds buffers that no host address stands for yet.
    #[inline(always)]
    pub fn insert(&self, records: impl IntoIterator<Item = Record>) {
        let tables = &mut *self.write();
        for record in records {
            tables.insert(record);
        }
    }

    /// Notes that a construct has given these buffers to the runtime. If they `are_mapped`, their host addresses now stand for them.
    #[inline]
    pub fn give_to_runtime(&self, records: &[Record], are_mapped: bool) {
        let tables = &mut *self.write();
        for record in records {
            if let Some(id) = tables.give_to_runtime(record).filter(|_| are_mapped) {
                tables.add_mapping(id);
            }
        }
        if are_mapped {
            self.begin_version(tables);
        }
    }

    /// As [`Tables::remove`].
    #[inline(always)]
    pub fn remove(
        &self,
        allocation: DeviceAddress,
        owner: Owner,
        before_removal: impl FnOnce(&Record, Removal),
    ) -> Option<Result<()>> {
        let tables = &mut *self.write();
        let mut may_be_cached = false;
        let result = tables.remove(
            allocation,
            owner,
            #[inline(always)]
            |record, removal| {
                may_be_cached = record.host.is_some() || record.in_heap.is_some();
                before_removal(record, removal)
            },
        );
        self.has_replacement.store(tables.changes.replaced.is_some(), Relaxed);
        if may_be_cached {
            self.begin_version(tables);
        }
        result
    }

    /// Notes which parts of the struct that is mapped at `host` are no mapped members. The `gaps` are in order.
    pub fn note_gaps(&self, device: DeviceId, host: HostAddress, gaps: Box<[Range<HostAddress>]>) {
        self.revise(|tables| {
            if let Some((id, _)) = tables.mapped(device, host) {
                tables.gaps.insert(id, gaps);
            }
        })
    }

    /// Notes that the symmetric buffers at these device addresses may be paired with the wrong ones, and why.
    pub fn doubt(&self, addresses: impl Iterator<Item = DeviceAddress>, reason: &str) {
        let reason = Arc::<str>::from(reason);
        self.revise(|tables| {
            for address in addresses {
                if let Some(id) = tables.id_at(address) {
                    tables.doubt(id, reason.clone());
                }
            }
        })
    }

    /// Calls `change` on the heap entry of `record`, unless the buffer has been freed. It can't be freed meanwhile.
    pub fn with_heap_entry<T>(&self, record: &Record, change: impl FnOnce(&mut HeapEntry) -> T) -> Option<T> {
        self.write().heap_entry_of(record.address, record.in_heap?.serial).map(change)
    }

    /// Notes the effect of `omp_target_associate_ptr`.
    pub fn associate(&self, record: Record) {
        self.revise(|tables| {
            let is_new = tables
                .mapped(record.device, record.host_range().start)
                .is_none_or(|(_, known)| known.address != record.address);
            if record.bytes > 0 && is_new {
                let id = tables.insert(record);
                tables.add_mapping(id);
            }
        })
    }

    /// Notes the host ranges of an image's `declare target` globals or, as the image is unloaded, forgets them.
    pub fn note_globals(&self, globals: impl Iterator<Item = Range<HostAddress>>, are_live: bool) {
        self.revise(|tables| {
            for global in globals {
                tables.globals.remove(global.start);
                if are_live {
                    tables.globals.insert(global, ());
                }
            }
        })
    }

    /// Has `exchange` told when `buffer` is unmapped or freed.
    pub fn add_exchange(&self, buffer: BufferId, exchange: &Arc<ExchangeStatus>) {
        let exchanges = &mut self.tables.write().exchanges;
        exchanges.add(buffer, exchange);
        self.has_exchanges_on_blocks.store(exchanges.has_blocks(), Relaxed);
    }

    /// Undoes [`add_exchange`](Self::add_exchange) for each of `buffers`.
    pub fn remove_exchange(&self, buffers: impl Iterator<Item = BufferId>, exchange: &Arc<ExchangeStatus>) {
        let exchanges = &mut self.tables.write().exchanges;
        buffers.for_each(|buffer| exchanges.remove(buffer, exchange));
        self.has_exchanges_on_blocks.store(exchanges.has_blocks(), Relaxed);
    }

    /// Whether any exchange may have a piece in a block of a memory kind.
    #[inline(always)]
    pub fn has_exchanges_on_blocks(&self) -> bool {
        self.has_exchanges_on_blocks.load(Relaxed)
    }

    /// Refuses the free of a block of a memory kind that a neighbour may still write.
    pub fn check_block_is_idle(&self, block: Range<DeviceAddress>) -> Result<()> {
        let is_idle = || {
            let stage = self.read().exchanges.stage_of(BufferId::Block(block.start.get()), block);
            stage.is_none_or(|stage| stage == ExchangeStage::Idle)
        };
        if !self.has_exchanges_on_blocks() || is_idle() {
            return Ok(());
        }
        Err(Error::Argument("it is in an exchange that is under way. Call symmap_exchange_wait() first.".into()))
    }

    /// Tells the exchanges that have pieces in a block of a memory kind that the block has been freed.
    pub fn release_block(&self, block: Range<DeviceAddress>) {
        if self.has_exchanges_on_blocks() {
            let address = block.start.get();
            self.tables.write().exchanges.release(
                BufferId::Block(address),
                block,
                &format_args!("the block at {address:#x}"),
            );
        }
    }

    /// Notes that this PE is done with a symmetric block that has no record.
    pub fn note_freed(&self, block: HeapBlock) {
        self.write().changes.freed.push(block);
    }

    /// Notes that the list item with this key would have been symmetric, but had zero length.
    pub fn note_empty_item(&self, key: u64) {
        *self.write().changes.empty_items.entry(key).or_default() += 1;
    }

    /// Whether a container has grown since the last sync round. Only the next can tell if all PEs have grown the same one.
    #[inline(always)]
    pub fn has_replacement(&self) -> bool {
        self.has_replacement.load(Relaxed)
    }

    /// Moves what this PE has done since the last sync round into `changes`. The frees that are there already stay.
    #[inline]
    pub fn take_local_changes(&self, changes: &mut LocalChanges) {
        if !self.has_changed.load(Relaxed) {
            changes.replaced = None;
            changes.empty_items.clear();
            return;
        }
        let tables = &mut *self.tables.write();
        self.has_changed.store(false, Relaxed);
        self.has_replacement.store(false, Relaxed);
        changes.freed.append(&mut tables.changes.freed);
        changes.empty_items = std::mem::take(&mut tables.changes.empty_items);
        changes.replaced = tables.changes.replaced.take();
        tables.growth.note_sync_round();
    }
}
