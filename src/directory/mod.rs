//! The directory: one record for each buffer of the heap or of an offload device, and the only answer to the question
//! what an address is.
//!
//! The OpenMP runtime has a table of its own, but that is too slow to ask, and is locked while it allocates.

mod growth;
mod meaning;
mod record;
mod tables;
mod users;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Acquire, Ordering::Relaxed, Ordering::Release};

pub use meaning::{Meaning, What};
pub use record::{Arena, Holder, Provenance, Record, Share};
pub use tables::Removal;
use tables::Tables;
pub use users::{Stage, Used, User};

use crate::agreement::{HeapBlock, Recent};
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::openmp;
use crate::sys::locks::{RwLock, RwLockReadGuard};

struct Directory {
    /// No call is made into the runtime while this is held: its allocator takes it.
    tables: RwLock<Tables>,
    generation: AtomicU64,
    /// Whether the tables have changed since the PEs last met. A barrier needs no lock if they haven't.
    has_changed: AtomicBool,
    /// Whether a container has grown since then.
    has_replacement: AtomicBool,
    /// Whether an exchange may have a piece in a block of a memory kind. Otherwise their frees need no lock.
    has_used_blocks: AtomicBool,
}

/// It outlives the job, since the runtime still frees while the process exits.
static DIRECTORY: Directory = Directory {
    tables: RwLock::new(Tables::new()),
    generation: AtomicU64::new(1),
    has_changed: AtomicBool::new(false),
    has_replacement: AtomicBool::new(false),
    has_used_blocks: AtomicBool::new(false),
};

/// Changes whenever an address may have changed its meaning. A remembered look-up holds for one generation.
#[inline(always)]
pub fn generation() -> u64 {
    DIRECTORY.generation.load(Acquire)
}

/// Changes the tables. If `change` says so, that ends the generation.
#[inline(always)]
fn write<T>(change: impl FnOnce(&mut Tables) -> (T, bool)) -> T {
    let mut tables = DIRECTORY.tables.write();
    let (result, is_new_generation) = change(&mut tables);
    DIRECTORY.has_changed.store(true, Relaxed);
    if is_new_generation {
        DIRECTORY.generation.store(DIRECTORY.generation.load(Relaxed) + 1, Release);
    }
    result
}

/// As [`write`], for a change that always ends the generation.
fn revise(change: impl FnOnce(&mut Tables)) {
    write(|tables| (change(tables), true))
}

#[inline]
pub fn read() -> RwLockReadGuard<'static, Tables> {
    DIRECTORY.tables.read()
}

/// The symmetric or asymmetric buffer that the device address is in.
pub fn record_at(address: usize) -> Option<Record> {
    read().in_window(address).map(|(_, record)| *record)
}

/// Has every thread look each address up again.
pub fn forget_look_ups() {
    revise(|_| {})
}

/// The same in a new child, which has no other thread, and in which the lock may be held for good.
pub fn forget_look_ups_in_child() {
    DIRECTORY.generation.fetch_add(1, Release);
}

/// Adds buffers that no host address stands for yet.
#[inline(always)]
pub fn insert(records: impl IntoIterator<Item = Record>) {
    write(|tables| (records.into_iter().for_each(|record| _ = tables.insert(record)), false))
}

/// Notes that a construct has given these buffers to the runtime. With `are_mapped`, their host addresses stand for them.
#[inline]
pub fn hand_over(records: &[Record], are_mapped: bool) {
    write(|tables| {
        for record in records {
            if let Some(id) = tables.hand_over(record).filter(|_| are_mapped) {
                tables.list(id);
            }
        }
        ((), are_mapped)
    })
}

/// As [`Tables::remove`].
#[inline(always)]
pub fn remove<T>(handle: usize, holder: Holder, last_look: impl FnOnce(&Record, Removal) -> T) -> Option<Result<T>> {
    write(
        #[inline(always)]
        |tables| {
            let mut had_meaning = false;
            let result = tables.remove(
                handle,
                holder,
                #[inline(always)]
                |record, removal| {
                    had_meaning = record.host != 0 || record.share.is_some();
                    last_look(record, removal)
                },
            );
            DIRECTORY.has_replacement.store(tables.recent.replaced.is_some(), Relaxed);
            (result, had_meaning)
        },
    )
}

/// Notes which parts of the buffer that is mapped at `host` are no mapped members of its struct. They are in order.
pub fn note_gaps(device: DeviceId, host: usize, gaps: Box<[Range<usize>]>) {
    revise(|tables| {
        if let Some((id, _)) = tables.mapped(device, host) {
            tables.gaps.insert(id, gaps);
        }
    })
}

/// Notes that the symmetric buffers at these device addresses may be paired with the wrong ones, and why.
pub fn doubt(addresses: impl Iterator<Item = usize>, reason: &str) {
    let reason = Arc::<str>::from(reason);
    revise(|tables| {
        for address in addresses {
            tables.id_at(address).inspect(|&id| tables.doubt(id, reason.clone()));
        }
    })
}

/// Has `user` told when `buffer` ends.
pub fn add_user(buffer: Used, user: &Arc<User>) {
    let users = &mut DIRECTORY.tables.write().users;
    users.add(buffer, user);
    DIRECTORY.has_used_blocks.store(users.has_blocks(), Relaxed);
}

pub fn remove_user(buffers: impl Iterator<Item = Used>, user: &Arc<User>) {
    let users = &mut DIRECTORY.tables.write().users;
    buffers.for_each(|buffer| users.remove(buffer, user));
    DIRECTORY.has_used_blocks.store(users.has_blocks(), Relaxed);
}

#[inline(always)]
pub fn has_used_blocks() -> bool {
    DIRECTORY.has_used_blocks.load(Relaxed)
}

/// Refuses the free of a block of a memory kind that a neighbour may still write.
pub fn check_block_is_idle(address: usize) -> Result<()> {
    if !has_used_blocks() || read().users.stage_of(Used::Block(address)).is_none_or(|stage| stage == Stage::Idle) {
        return Ok(());
    }
    Err(Error::Argument("it is in an exchange that is under way. Call symmap_exchange_wait() first.".into()))
}

/// Tells the exchanges with pieces in a block of a memory kind that it has ended.
pub fn release_block(address: usize) {
    if has_used_blocks() {
        DIRECTORY.tables.write().users.release(Used::Block(address), &format_args!("the block at {address:#x}"));
    }
}

/// Calls `change` on the share of `record`, unless that has been freed. It can't be meanwhile.
pub fn with_share<T>(record: &Record, change: impl FnOnce(&mut Share) -> T) -> Option<T> {
    let generation = record.share?.generation;
    write(|tables| (tables.share_of(record.address, generation).map(change), false))
}

/// Notes the effect of `omp_target_associate_ptr`.
pub fn associate(record: Record) {
    revise(|tables| {
        if record.bytes > 0
            && tables.mapped(record.device, record.host).is_none_or(|(_, known)| known.address != record.address)
        {
            let id = tables.insert(record);
            tables.list(id);
        }
    })
}

/// Brings the directory in line with the runtime, which has said that the device copy of `host` is at `actual`.
pub fn reconcile(device: DeviceId, host: usize, actual: Option<usize>) {
    write(|tables| {
        let known = tables.mapped(device, host).map(|(id, record)| (id, record.address + (host - record.host)));
        let is_right = known.map(|(_, address)| address) == actual;
        let stale = known.filter(|_| !is_right).inspect(|&(id, _)| tables.unlist(id));
        let unseen = actual.filter(|_| !is_right && tables.globals.find(host).is_none());
        let shift = unseen.map(|address| address.wrapping_sub(host));
        let before = match shift {
            Some(shift) => tables.unseen.insert((device, host), shift),
            None => tables.unseen.remove(&(device, host)),
        };
        ((), stale.is_some() || before != shift)
    })
}

/// Notes that the runtime has a mapping, at an unknown address, that the hook didn't see made.
pub fn note_blind_spot() {
    write(|tables| ((), !std::mem::replace(&mut tables.is_blind, true)))
}

/// Notes the host ranges of an image's `declare target` globals or, as the image goes, forgets them.
pub fn note_globals(globals: impl Iterator<Item = Range<usize>>, are_live: bool) {
    revise(|tables| {
        for global in globals {
            tables.globals.remove(global.start);
            if are_live {
                tables.globals.insert(global, ());
            }
        }
    })
}

/// Notes that this PE is done with a symmetric block that has no record.
pub fn note_freed(block: HeapBlock) {
    write(|tables| (tables.recent.freed.push(block), false))
}

/// Notes that a list item of this key would have been symmetric, but had zero length.
pub fn note_empty_item(key: u64) {
    write(|tables| (*tables.recent.empty_items.entry(key).or_default() += 1, false))
}

/// Whether a container has grown since the PEs last met. Only their next meeting can tell if all have grown the same one.
#[inline(always)]
pub fn has_replacement() -> bool {
    DIRECTORY.has_replacement.load(Relaxed)
}

/// Moves what this PE has done since the PEs last met into `recent`, beside any frees that no meeting has taken yet.
#[inline]
pub fn take_recent(recent: &mut Recent) {
    if !DIRECTORY.has_changed.load(Relaxed) {
        recent.replaced = None;
        return recent.empty_items.clear();
    }
    let tables = &mut *DIRECTORY.tables.write();
    DIRECTORY.has_changed.store(false, Relaxed);
    DIRECTORY.has_replacement.store(false, Relaxed);
    recent.freed.append(&mut tables.recent.freed);
    recent.empty_items = std::mem::take(&mut tables.recent.empty_items);
    (recent.replaced, tables.growth.latest) = (tables.recent.replaced.take(), None);
}

/// Whether `host` is mapped on `device`. `None` means that only the runtime can tell.
#[inline]
pub fn is_mapped(device: DeviceId, host: usize) -> Option<bool> {
    let tables = read();
    let is_mapped = tables.mapped(device, host).is_some();
    (is_mapped || (!tables.is_blind && tables.unseen.is_empty() && tables.globals.find(host).is_none()))
        .then_some(is_mapped)
}

/// What `address` stands for, for a caller that will use `bytes` from there on. Of several device copies, that of the device
/// which `default` gives counts.
///
/// A copy that only a kernel holds doesn't count, as it could be freed while the caller is using it.
pub fn meaning(address: usize, bytes: usize, default: &dyn Fn() -> Option<DeviceId>) -> Meaning {
    let (known, may_be_unseen) = {
        let tables = read();
        (tables.meaning(None, address), tables.is_blind || !tables.unseen.is_empty())
    };
    match known.what {
        What::Ambiguous(_) => {
            let default = default();
            read().meaning(default, address)
        }
        What::Local(Provenance::DeclareTarget, _) => meaning_of_global(known, default),
        What::Plain if may_be_unseen => {
            let (has_unseen, default) = (has_unseen(), default());
            let mut devices = default.into_iter().chain(openmp::devices_in_use()).filter(|_| has_unseen);
            devices.find_map(|device| meaning_of_unseen(device, address, bytes)).unwrap_or_else(|| {
                // The thread that made the mapping may have listed it since.
                let now = read().meaning(default, address);
                Meaning { stable: now.stable.clone().filter(|_| !has_unseen), ..now }
            })
        }
        _ => known,
    }
}

/// Completes `known`, the meaning of a `declare target` global, which has a copy on every device.
fn meaning_of_global(known: Meaning, default: &dyn Fn() -> Option<DeviceId>) -> Meaning {
    let (device, stable) = match openmp::device_count() {
        0 | 1 => (Some(DeviceId(0)), known.stable.clone()),
        _ => (default(), None),
    };
    let Some(device) = device else {
        return Meaning { what: What::Ambiguous([DeviceId(0), DeviceId(1)]), stable, ..known };
    };
    match openmp::runtime().and_then(|runtime| runtime.device_address(known.range.start, device)) {
        Some(address) => Meaning { address, what: What::Local(Provenance::DeclareTarget, device), stable, ..known },
        None => Meaning { what: What::Plain, stable, ..known },
    }
}

/// Asks the runtime whether `address` is in a mapping on `device` that the hook didn't see made.
fn meaning_of_unseen(device: DeviceId, address: usize, bytes: usize) -> Option<Meaning> {
    let ask = |host| openmp::runtime()?.device_address(host, device);
    let start = ask(address).filter(|start| read().is_unseen(device, address, start.wrapping_sub(address)))?;
    // The runtime takes a struct's gaps for mapped.
    if read().mapped(device, address).is_some() {
        return None;
    }
    // It doesn't tell sizes, but it can be asked for the last byte too.
    let last = bytes.saturating_sub(1);
    let fits = ask(address.wrapping_add(last)) == Some(start.wrapping_add(last));
    let range = address..address.saturating_add(if fits { last + 1 } else { 1 });
    let what = record_at(start).map_or(What::Local(Provenance::Kernel, device), What::InHeap);
    Some(Meaning { range, address: start, what, stable: None, map: None })
}

/// Whether the runtime still has a mapping that the directory lacks. It forgets those that have ended.
fn has_unseen() -> bool {
    loop {
        let (is_blind, first) = {
            let tables = read();
            (tables.is_blind, tables.unseen.keys().next().copied())
        };
        let Some((device, host)) = first.filter(|_| !is_blind) else { return is_blind };
        reconcile(device, host, openmp::runtime().and_then(|runtime| runtime.device_address(host, device)));
        if read().unseen.contains_key(&(device, host)) {
            return true;
        }
    }
}
