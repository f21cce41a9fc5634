//! The kernel monitor: tells kernels which buffers there are, and tells the program of its kernels' calls that have failed.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::device_error;
use super::status::StatusBlock;
use super::table::{PeerEntry, Row, TranslationTable};
use crate::base::address::{DeviceAddress, Offset};
use crate::base::error::{Error, Result};
use crate::base::ids::{Memory, Pe};
use crate::device::{Location, Scratch};
use crate::diag::report;
use crate::heap::Heap;
use crate::heap::registry::{Arena, Record};
use crate::heap::symmetric::NO_SLOT;
use crate::sys::locks::Mutex;
use crate::team::Members;
use crate::transport::word_at;

/// What a kernel needs to communicate: C's `symmap_peers`. It is plain data, for this PE's kernels alone.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Peers {
    /// The address of the translation table and of the status block, the latest buffer's serial number, this PE, and the number of PEs.
    opaque: [u64; 8],
}

/// Tells whether the atomics of this PE's kernels hold on the memory of a PE.
pub type HasAtomics<'a> = &'a dyn Fn(Pe) -> bool;

pub struct KernelMonitor {
    heap: &'static Heap,
    members: Members,
    /// Where each PE has its *alarm* in the control window. That word is not 0 after a signal has failed in one of the PE's kernels, and
    /// the program has yet to be told. A neighbour's kernel may be waiting for that signal.
    alarm_offset: Offset,
    /// Set at the finalize and in a forked child, after which the windows may be gone.
    is_stopped: AtomicBool,
    /// Made when the program first prepares for communication inside a kernel.
    shared: OnceLock<Shared>,
}

/// What is shared with kernels.
pub(super) struct Shared {
    /// The memory of the device that they run on.
    memory: Memory,
    pub status: &'static StatusBlock,
    /// Whoever holds this lock may then take those of the heap's usage and of the registry.
    pub state: Mutex<State>,
    /// Whether `state` has an unreported error. It spares a quiet the lock.
    has_unreported: AtomicBool,
    /// The PE whose alarm has last made a wait give up.
    pub culprit: AtomicUsize,
}

pub(super) struct State {
    table: TranslationTable,
    /// The table has every live symmetric buffer up to this serial number.
    latest_serial: u64,
    /// The error of a failed call, until the program is told.
    pub unreported: Option<Error>,
}

impl KernelMonitor {
    /// What the alarm takes of the control window.
    pub const ALARM_BYTES: usize = 64;

    /// Every PE's alarm must be 0 at first.
    pub fn new(heap: &'static Heap, members: Members, alarm_offset: Offset) -> Self {
        Self { heap, members, alarm_offset, is_stopped: AtomicBool::new(false), shared: OnceLock::new() }
    }

    /// Enters the new symmetric buffers in the table, and gives what a kernel needs to use them. It involves no other PE.
    pub fn peers(&self, has_atomics: HasAtomics) -> Result<Peers> {
        let shared = self.shared_for(self.heap.default_memory()?.memory)?;
        let state = &mut *shared.state.lock();
        let latest_serial = self.heap.latest_serial();
        let new_serials = state.latest_serial + 1..=latest_serial;
        if !new_serials.is_empty() {
            let is_new = |record: &Record| {
                record
                    .in_heap
                    .is_some_and(|entry| entry.arena == Arena::Symmetric && new_serials.contains(&entry.serial))
            };
            let records: Vec<_> =
                self.heap.registry.read().in_heap().map(|(_, record)| *record).filter(is_new).collect();
            self.add_rows(&mut state.table, &records, false, has_atomics)?;
            state.latest_serial = latest_serial;
        }
        let status = std::ptr::from_ref(shared.status) as u64;
        let Members { my_pe, n_pes, .. } = self.members;
        Ok(Peers { opaque: [state.table.address as u64, status, latest_serial, my_pe.0 as u64, n_pes as u64, 0, 0, 0] })
    }

    /// Enters a buffer of signals in `memory`. It holds for every [`Peers`], even one that is older than it.
    pub fn add_signals(&self, memory: Memory, record: Record, has_atomics: HasAtomics) -> Result<()> {
        self.add_rows(&mut self.shared_for(memory)?.state.lock().table, &[record], true, has_atomics)
    }

    /// Tells kernels that they may no longer use the symmetric buffer at `address`.
    #[inline(always)]
    pub fn remove_buffer(&self, address: DeviceAddress, serial: u64) {
        if let Some(shared) = self.running() {
            // A GPU that fails here runs no further kernel.
            let _ = shared.state.lock().table.remove(address, serial);
        }
    }

    /// Explains a failed call, if the status block has one, and keeps the error for [`check`](Self::check). That must be done while
    /// the buffer which the call meant is still known, and so before every free.
    #[inline(always)]
    pub fn note_device_error(&self) {
        if let Some(shared) = self.running().filter(|shared| shared.status.has_error()) {
            self.explain_device_error(shared, &mut shared.state.lock());
        }
    }

    /// Gives the error of the first call that has failed in a kernel since the last check.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        match self.shared.get() {
            Some(shared) if shared.status.has_error() || shared.has_unreported.load(Acquire) => self.take_error(shared),
            _ => Ok(()),
        }
    }

    /// Makes `call`, which is a barrier or a finalize, and then a [`check`](Self::check). Where errors end the job, it also checks
    /// first, as a peer may be waiting for what was never sent.
    #[inline(always)]
    pub fn check_around(&self, call: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.shared.get().is_some() && report::errors_end_job() {
            self.check()?;
        }
        call()?;
        self.check()
    }

    /// For the finalize: makes every later call of a kernel fail, and the waits that are under way return.
    pub fn close(&self) {
        self.note_device_error();
        self.stop();
        if let Some(shared) = self.shared.get() {
            // A GPU that fails here runs no further kernel.
            let _ = shared.state.lock().table.close();
        }
    }

    /// Keeps the monitor from touching the windows again. It takes no lock, so a new child process may call it.
    pub fn stop(&self) {
        self.is_stopped.store(true, Release);
    }

    /// What is shared with kernels, while the job runs.
    #[inline(always)]
    pub(super) fn running(&self) -> Option<&Shared> {
        self.shared.get().filter(|_| !self.is_stopped.load(Acquire))
    }

    pub(super) fn set_alarm(&self, value: u64) {
        self.heap.segments.control.word(self.alarm_offset).store(value, Release);
    }

    /// A PE of this node whose alarm is set.
    pub(super) fn alarmed_neighbour(&self) -> Option<Pe> {
        // SAFETY: the word lies in a control window.
        let is_set = |address| unsafe { word_at(address) }.load(Acquire) != 0;
        self.members
            .on_this_node()
            .find(|&pe| self.heap.segments.control.direct_address(pe, self.alarm_offset).is_some_and(is_set))
    }

    #[cold]
    pub(super) fn explain_device_error(&self, shared: &Shared, state: &mut State) {
        if !shared.status.has_error() {
            return;
        }
        // This comes first, so that a check on another thread sees one of the two flags.
        shared.has_unreported.store(true, Release);
        let culprit = Pe(shared.culprit.load(Relaxed));
        state.unreported =
            shared.status.take_error().map(|error| device_error::explain(&error, self.heap, &state.table, culprit));
        if let Some(error) = state.unreported.as_ref().filter(|_| report::errors_end_job()) {
            report::warn(format_args!("this will end the job: {error}"));
        }
    }

    #[cold]
    fn take_error(&self, shared: &Shared) -> Result<()> {
        self.note_device_error();
        let state = &mut *shared.state.lock();
        shared.has_unreported.store(false, Release);
        let Some(error) = state.unreported.take() else { return Ok(()) };
        if self.running().is_some() {
            shared.status.has_lost_signal.store(0, Release);
            self.set_alarm(0);
            // A GPU that has failed since must not hide the kernel's own error, and the next call on it tells of that.
            let _ = state.table.clear_errors();
        }
        Err(error)
    }

    fn shared_for(&self, memory: Memory) -> Result<&Shared> {
        let shared = match self.shared.get() {
            Some(shared) => shared,
            None => {
                let new = Shared::new(memory, self.members.n_pes)?;
                self.shared.get_or_init(|| new)
            }
        };
        if shared.memory == memory {
            return Ok(shared);
        }
        Err(Error::Offload(format!(
            "symmap_get_peers() was first called with {} as the default device, and now it would be for {memory}. Call \
             omp_set_default_device() before it, or make the maps first.",
            shared.memory
        )))
    }

    /// Adds symmetric buffers to `table`. Their `records` come by rising address.
    fn add_rows(
        &self,
        table: &mut TranslationTable,
        records: &[Record],
        is_for_all: bool,
        has_atomics: HasAtomics,
    ) -> Result<()> {
        let Some(window) = self.heap.window() else { return Ok(()) };
        let my_pe = self.members.my_pe;
        if table.routes[my_pe.0].is_none() {
            let route_to = |pe| {
                let shift = window.peer_address(pe, Offset::ZERO)?.wrapping_sub(window.base().get());
                Some(PeerEntry { shift, has_atomics: has_atomics(pe) })
            };
            table.begin(self.members.all().map(route_to).collect())?;
        }
        let reachable: Vec<_> = self.members.all().filter(|pe| table.routes[pe.0].is_some()).collect();
        let row = |&Record { address, bytes, in_heap, .. }: &Record| {
            let entry = in_heap.expect("the buffer is symmetric");
            let size_on = |&pe| match entry.block.slot {
                _ if entry.is_doubtful && pe != my_pe => Ok(0),
                NO_SLOT => Ok(bytes as u64),
                slot => self.heap.size_table.size_on(slot, pe).map(|size| size as u64),
            };
            let end = window.base() + entry.block.offsets().end;
            let sizes = reachable.iter().map(size_on).collect::<Result<_>>()?;
            Ok(Row { address, end, serial: entry.serial, is_for_all, sizes })
        };
        table.add(records.iter().map(row).collect::<Result<_>>()?)
    }
}

impl Shared {
    fn new(memory: Memory, n_pes: usize) -> Result<Self> {
        let state = State { table: TranslationTable::new(memory, n_pes)?, latest_serial: 0, unreported: None };
        let status = StatusBlock::new(memory)?;
        if let Memory::Gpu(ordinal) = memory {
            // Leave one pinned block idle in the pool, for the host's signals. To allocate it later could wait for a running kernel,
            // which may itself be waiting for that signal.
            drop(Scratch::new(ordinal, Location::Pinned, size_of::<u64>())?);
        }
        Ok(Self {
            memory,
            status,
            state: Mutex::new(state),
            has_unreported: AtomicBool::new(false),
            culprit: AtomicUsize::new(0),
        })
    }
}
