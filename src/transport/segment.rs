//! A window, with a short cut to the PEs whose part of it is mapped into this process.
//!
//! Such a PE is called *direct*: the CPU loads from and stores to its memory, and the library is not involved.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering, fence};

use super::copy;
use super::interface::{Atomic, Window};
use super::transfer::{Completion, Direction, Rows, Transfer};
use crate::base::address::{DeviceAddress, Offset};
use crate::base::error::Result;
use crate::base::ids::{Memory, Pe};
use crate::device::{Location, Scratch};
use crate::diag::watchdog::{Activity, Watch};

/// How data reaches a PE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Path {
    /// Loads and stores by the CPU.
    SharedMemory,
    /// OpenSHMEM or MPI.
    Network,
    /// Copies between GPUs, by the driver or by NVSHMEM.
    Gpu,
}

/// A [`Window`], which uses the CPU for direct PEs and the library for the others.
pub struct Segment {
    window: Box<dyn Window>,
    base: DeviceAddress,
    bytes: usize,
    memory: Memory,
    /// The address of each PE's window in this process, or 0 if the PE is not direct.
    direct: Box<[usize]>,
    stores_atomically: bool,
    /// A network's atomics need not be atomic with a CPU's. So either all PEs use the CPU's, or all use the library's.
    has_cpu_atomics: AtomicBool,
    /// How many non-fetching atomics the library was given for direct PEs. A later store by the CPU could overtake them.
    issued_atomics: AtomicU64,
    /// How many of the issued atomics are known to be complete.
    completed_atomics: AtomicU64,
    /// Whether some PE is direct in another window but not in this one, so that a store there could overtake a put here.
    can_be_overtaken: AtomicBool,
}

impl Segment {
    /// `direct` tells where the CPU finds the window of each PE, or is 0.
    pub fn new(window: Box<dyn Window>, bytes: usize, direct: Box<[usize]>) -> Self {
        Self {
            base: window.base(),
            memory: window.memory(),
            stores_atomically: window.stores_atomically(),
            window,
            bytes,
            direct,
            has_cpu_atomics: AtomicBool::new(false),
            issued_atomics: AtomicU64::new(0),
            completed_atomics: AtomicU64::new(0),
            can_be_overtaken: AtomicBool::new(false),
        }
    }

    #[inline(always)]
    pub fn base(&self) -> DeviceAddress {
        self.base
    }

    pub fn addresses(&self) -> std::ops::Range<DeviceAddress> {
        self.base..self.base + self.bytes
    }

    /// The offset just past its last byte.
    #[inline(always)]
    pub fn end(&self) -> Offset {
        Offset::new(self.bytes)
    }

    /// The offset of an address in this PE's window.
    #[inline(always)]
    pub fn offset_of(&self, address: DeviceAddress) -> Offset {
        Offset::new(address - self.base)
    }

    /// Where the CPU finds `offset` in this PE's window, if that is host memory.
    #[inline(always)]
    pub fn own_address(&self, offset: Offset) -> usize {
        (self.base + offset).get()
    }

    /// Whether the window of `pe` is mapped into this process.
    #[inline(always)]
    pub fn is_direct(&self, pe: Pe) -> bool {
        self.direct_address(pe, Offset::ZERO).is_some()
    }

    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline(always)]
    pub fn memory(&self) -> Memory {
        self.memory
    }

    /// Whether every PE is direct for this one.
    pub fn is_all_direct(&self) -> bool {
        !self.direct.contains(&0)
    }

    /// Switches to the CPU's atomics. Call it only if every PE is direct for every other.
    pub fn use_cpu_atomics(&self) {
        self.has_cpu_atomics.store(true, Ordering::Relaxed);
    }

    /// Makes fences order operations across two windows in host memory, even for a PE that is direct in only one of them.
    pub fn order_with(&self, other: &Self) {
        for (one, another) in [(self, other), (other, self)] {
            if one.direct.iter().zip(&another.direct).any(|(&ours, &theirs)| ours == 0 && theirs != 0) {
                one.can_be_overtaken.store(true, Ordering::Relaxed);
            }
        }
    }

    pub fn path_to(&self, pe: Pe) -> Path {
        match self.memory {
            Memory::Host if self.direct[pe.0] != 0 => Path::SharedMemory,
            Memory::Host => Path::Network,
            Memory::Gpu(_) => Path::Gpu,
        }
    }

    /// The addresses of each direct PE's window.
    pub fn direct_windows(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.direct.iter().filter(|&&base| base != 0).map(|&base| base..base + self.bytes)
    }

    /// Where a kernel finds `offset` on `pe`.
    pub fn peer_address(&self, pe: Pe, offset: Offset) -> Option<usize> {
        self.direct_address(pe, offset).or_else(|| Some(self.window.peer_base(pe)? + offset))
    }

    /// Where the CPU finds `offset` on `pe`.
    #[inline(always)]
    pub fn direct_address(&self, pe: Pe, offset: Offset) -> Option<usize> {
        self.direct.get(pe.0).filter(|&&base| base != 0).map(|&base| base + offset)
    }

    /// Starts a put or a get. For a direct PE it is complete on return.
    ///
    /// # Safety
    /// As for [`Window::transfer`].
    #[inline(always)]
    pub unsafe fn transfer(&self, transfer: Transfer) -> Result<()> {
        let Some(base) = self.direct_address(transfer.pe, Offset::ZERO) else {
            // SAFETY: as the caller promises.
            return self.watched(Some(transfer.pe), |window| unsafe { window.transfer(transfer) });
        };
        for row in transfer.each_row() {
            // SAFETY: as the caller promises.
            unsafe { copy::between(row.direction, base + row.offset, row.local, row.rows.bytes) };
        }
        Ok(())
    }

    /// Gets a word from the window of `pe`. Over a network this is a round trip.
    pub fn fetch_word(&self, pe: Pe, offset: Offset) -> Result<u64> {
        let mut word = [0];
        self.fetch_words(pe, offset, &mut word)?;
        Ok(word[0])
    }

    pub fn fetch_words(&self, pe: Pe, offset: Offset, words: &mut [u64]) -> Result<()> {
        self.copy_words(Direction::Get, pe, offset, words)
    }

    /// Puts one word, blocking. It is not atomic.
    pub fn put_word(&self, pe: Pe, offset: Offset, word: u64) -> Result<()> {
        self.copy_words(Direction::Put, pe, offset, &mut [word])
    }

    #[inline]
    fn copy_words(&self, direction: Direction, pe: Pe, offset: Offset, words: &mut [u64]) -> Result<()> {
        assert!(offset + size_of_val(words) <= self.end());
        let rows = Rows::one(size_of_val(words));
        let completion = Completion::Blocking;
        // SAFETY: the range was checked against the window, and the local side is as long as `words`.
        let transfer = |local| unsafe { self.transfer(Transfer { direction, pe, offset, local, rows, completion }) };
        let Memory::Gpu(ordinal) = self.memory else { return transfer(words.as_mut_ptr() as usize) };
        // A copy of pageable memory may queue behind another thread's, which waits for the end of a kernel.
        let block = Scratch::new(ordinal, Location::Pinned, rows.bytes)?;
        let pinned = std::ptr::slice_from_raw_parts_mut(block.address as *mut u64, words.len());
        // SAFETY: the block is host memory that is large enough, and the driver uses it only during the transfer.
        unsafe { (*pinned).copy_from_slice(words) };
        transfer(block.address)?;
        // SAFETY: the transfer is complete, so the driver is done with the block.
        words.copy_from_slice(unsafe { &*pinned });
        Ok(())
    }

    /// Writes `words` on `pe`, after this thread's earlier stores. They arrive with no further call.
    #[inline(always)]
    pub fn post(&self, pe: Pe, offset: Offset, words: &[u64]) -> Result<()> {
        assert!(offset + size_of_val(words) <= self.end());
        let Some(remote) = self.direct_address(pe, offset) else {
            return self.watched(Some(pe), |window| window.post(pe, offset, words));
        };
        for (index, &word) in words.iter().enumerate() {
            // SAFETY: the range was checked against the window.
            unsafe { word_at(remote + index * size_of::<u64>()) }.store(word, Ordering::Release);
        }
        Ok(())
    }

    /// A word of this PE's own window, which must be host memory.
    #[inline(always)]
    pub fn word(&self, offset: Offset) -> &AtomicU64 {
        assert!(offset < self.end() && self.memory == Memory::Host);
        // SAFETY: the offset was checked against the window.
        unsafe { word_at(self.own_address(offset)) }
    }

    #[inline(always)]
    pub fn atomic(&self, pe: Pe, offset: Offset, atomic: Atomic) -> Result<u64> {
        assert!(offset < self.end());
        let direct = self.direct_address(pe, offset);
        if let Some(remote) = direct.filter(|_| self.has_cpu_atomics()) {
            // SAFETY: the offset was checked against the window.
            return Ok(atomic.apply(unsafe { word_at(remote) }));
        }
        if let Atomic::Set(value) = atomic
            && self.stores_atomically
        {
            return self.post(pe, offset, &[value]).map(|()| 0);
        }
        let old = self.watched(Some(pe), |window| window.atomic(pe, offset, atomic));
        if direct.is_some() && matches!(atomic, Atomic::Add(_) | Atomic::Xor(_) | Atomic::Set(_)) {
            self.issued_atomics.fetch_add(1, Ordering::Release);
        }
        old
    }

    /// A compare-and-swap on 32 bits, which gives the old value.
    pub fn compare_swap_u32(&self, pe: Pe, offset: Offset, expected: u32, desired: u32) -> Result<u32> {
        assert!(offset < self.end());
        let Some(remote) = self.direct_address(pe, offset).filter(|_| self.has_cpu_atomics()) else {
            return self.watched(Some(pe), |window| window.compare_swap_u32(pe, offset, expected, desired));
        };
        // SAFETY: the offset was checked against the window, and the caller has aligned it.
        let half = unsafe { AtomicU32::from_ptr(remote as *mut u32) };
        Ok(half.compare_exchange(expected, desired, Ordering::AcqRel, Ordering::Acquire).unwrap_or_else(|old| old))
    }

    /// Orders the library's earlier work on this window before all later work, the CPU's stores included.
    #[inline(always)]
    pub(super) fn fence(&self) -> Result<()> {
        if self.has_cpu_atomics() {
            return Ok(());
        }
        // The library's fence orders only its own operations. A store would overtake one that is still on its way.
        if self.can_be_overtaken.load(Ordering::Relaxed)
            || self.issued_atomics.load(Ordering::Relaxed) > self.completed_atomics.load(Ordering::Acquire)
        {
            return self.quiet();
        }
        self.watched(None, |window| window.fence())
    }

    /// Completes the library's work on this window.
    #[inline(always)]
    pub(super) fn quiet(&self) -> Result<()> {
        if self.has_cpu_atomics() {
            return Ok(());
        }
        let issued = self.issued_atomics.load(Ordering::Acquire);
        self.watched(None, |window| window.quiet())?;
        self.completed_atomics.fetch_max(issued, Ordering::Release);
        Ok(())
    }

    /// The library's window, to commit or map its memory. Transfers go through the segment.
    pub fn window(&self) -> &dyn Window {
        &*self.window
    }

    /// Whether every PE is direct for every other, so that the library never has work on this window.
    #[inline(always)]
    pub fn has_cpu_atomics(&self) -> bool {
        self.has_cpu_atomics.load(Ordering::Relaxed)
    }

    /// Calls the library under the watchdog, since the call may block until the peer makes progress.
    #[inline(never)]
    fn watched<T>(&self, pe: Option<Pe>, call: impl FnOnce(&dyn Window) -> Result<T>) -> Result<T> {
        let _watch = Watch::begin(Activity::Library(pe));
        // The library doesn't know of the CPU's earlier stores, which on AArch64 could otherwise land after its own.
        fence(Ordering::Release);
        call(&*self.window)
    }
}

/// The atomic word at `address`.
///
/// # Safety
/// `address` lies in a window in host memory, and is a multiple of 8.
#[inline(always)]
pub unsafe fn word_at<'a>(address: usize) -> &'a AtomicU64 {
    debug_assert!(address.is_multiple_of(size_of::<u64>()));
    // SAFETY: as the caller promises. Windows live until finalize.
    unsafe { AtomicU64::from_ptr(address as *mut u64) }
}
