//! A window, with the short cut to PEs whose part of it the CPU can reach.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering, fence};

use super::copy;
use super::interface::{Atomic, Completion, Direction, Rows, Transfer, Window};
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

pub struct Segment {
    window: Box<dyn Window>,
    base: DeviceAddress,
    bytes: usize,
    memory: Memory,
    /// Where the CPU finds each PE's window, or 0.
    direct: Box<[usize]>,
    stores_atomically: bool,
    /// A network's atomics need not be atomic with a CPU's, so all PEs use the one or all the other.
    has_cpu_atomics: AtomicBool,
    /// How many atomics that return before they are complete have gone by the library to PEs that the CPU reaches
    /// too, and how many of them are known to be complete.
    near_atomics: AtomicU64,
    complete_near_atomics: AtomicU64,
    /// Whether the library carries this window's data to a PE whose part of another window the CPU reaches.
    can_be_overtaken: AtomicBool,
}

impl Segment {
    /// `direct` tells where the CPU finds the window of each PE, or is 0.
    pub fn new(window: Box<dyn Window>, bytes: usize, direct: Box<[usize]>) -> Self {
        let memory = window.memory();
        let (has_cpu_atomics, near_atomics, complete_near_atomics, can_be_overtaken) = Default::default();
        let (base, stores_atomically) = (window.base(), window.stores_atomically());
        Self {
            base,
            window,
            bytes,
            memory,
            direct,
            stores_atomically,
            has_cpu_atomics,
            near_atomics,
            complete_near_atomics,
            can_be_overtaken,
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

    /// Whether the CPU reaches the window of `pe` by loads and stores.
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

    /// Whether this PE reaches every other by loads and stores.
    pub fn is_all_direct(&self) -> bool {
        !self.direct.contains(&0)
    }

    /// To be called once it is known that every PE is all direct.
    pub fn use_cpu_atomics(&self) {
        self.has_cpu_atomics.store(true, Ordering::Relaxed);
    }

    /// Has the fences of two windows in host memory hold between them, also where the CPU reaches a PE in only one.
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

    /// Where the CPU finds the window of each PE that it reaches.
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

    /// # Safety
    /// As for [`Window::transfer`].
    #[inline(always)]
    pub unsafe fn transfer(&self, transfer: Transfer) -> Result<()> {
        let Some(remote) = self.direct_address(transfer.pe, transfer.offset) else {
            // SAFETY: as the caller promises.
            return self.watched(Some(transfer.pe), |window| unsafe { window.transfer(transfer) });
        };
        for (remote_row, local_row) in transfer.rows.offsets() {
            let (remote, local) = (remote + remote_row, transfer.local + local_row);
            // SAFETY: as the caller promises.
            unsafe { copy::between(transfer.direction, remote, local, transfer.rows.bytes) };
        }
        Ok(())
    }

    /// A word of the window of `pe`. Over a network this is a round trip.
    pub fn fetch_word(&self, pe: Pe, offset: Offset) -> Result<u64> {
        let mut word = [0];
        self.fetch_words(pe, offset, &mut word).map(|()| word[0])
    }

    pub fn fetch_words(&self, pe: Pe, offset: Offset, words: &mut [u64]) -> Result<()> {
        self.copy_words(Direction::Get, pe, offset, words)
    }

    /// A blocking put, which is no atomic.
    pub fn put_word(&self, pe: Pe, offset: Offset, word: u64) -> Result<()> {
        self.copy_words(Direction::Put, pe, offset, &mut [word])
    }

    #[inline]
    fn copy_words(&self, direction: Direction, pe: Pe, offset: Offset, words: &mut [u64]) -> Result<()> {
        assert!(offset + size_of_val(words) <= self.end());
        let (rows, completion) = (Rows::one(size_of_val(words)), Completion::Blocking);
        // SAFETY: the range was checked against the window, and the local side is as long as `words`.
        let transfer = |local| unsafe { self.transfer(Transfer { direction, pe, offset, local, rows, completion }) };
        let Memory::Gpu(ordinal) = self.memory else { return transfer(words.as_mut_ptr() as usize) };
        // A copy of pageable memory may queue behind another thread's, which waits for the end of a kernel.
        let block = Scratch::new(ordinal, Location::Pinned, rows.bytes)?;
        let pinned = std::ptr::slice_from_raw_parts_mut(block.address as *mut u64, words.len());
        // SAFETY: the block is host memory that is large enough, and the driver uses it only during the transfer.
        unsafe { (*pinned).copy_from_slice(words) };
        // SAFETY: as above.
        transfer(block.address).map(|()| words.copy_from_slice(unsafe { &*pinned }))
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
        let near = self.direct_address(pe, offset);
        if let Some(remote) = near.filter(|_| self.has_cpu_atomics()) {
            // SAFETY: the offset was checked against the window.
            return Ok(atomic.apply(unsafe { word_at(remote) }));
        }
        if let (Atomic::Set(value), true) = (atomic, self.stores_atomically) {
            return self.post(pe, offset, &[value]).map(|()| 0);
        }
        let old = self.watched(Some(pe), |window| window.atomic(pe, offset, atomic));
        if near.is_some() && matches!(atomic, Atomic::Add(_) | Atomic::Xor(_) | Atomic::Set(_)) {
            self.near_atomics.fetch_add(1, Ordering::Release);
        }
        old
    }

    /// A compare-and-swap on 32 bits, which gives the old value.
    pub fn compare_swap_half(&self, pe: Pe, offset: Offset, expected: u32, desired: u32) -> Result<u32> {
        assert!(offset < self.end());
        let Some(remote) = self.direct_address(pe, offset).filter(|_| self.has_cpu_atomics()) else {
            return self.watched(Some(pe), |window| window.compare_swap_half(pe, offset, expected, desired));
        };
        // SAFETY: the offset was checked against the window, and the caller has aligned it.
        let half = unsafe { AtomicU32::from_ptr(remote as *mut u32) };
        Ok(half.compare_exchange(expected, desired, Ordering::AcqRel, Ordering::Acquire).unwrap_or_else(|old| old))
    }

    /// Puts the library's earlier work on this window before all later work, the CPU's stores included.
    #[inline(always)]
    pub(super) fn fence(&self) -> Result<()> {
        if self.has_cpu_atomics() {
            return Ok(());
        }
        // The library's fence orders only its own operations. A store would overtake one that is still on its way.
        if self.can_be_overtaken.load(Ordering::Relaxed)
            || self.near_atomics.load(Ordering::Relaxed) > self.complete_near_atomics.load(Ordering::Acquire)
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
        let issued = self.near_atomics.load(Ordering::Acquire);
        self.watched(None, |window| window.quiet())?;
        self.complete_near_atomics.fetch_max(issued, Ordering::Release);
        Ok(())
    }

    /// For what concerns the window's memory, and no transfer.
    pub fn window(&self) -> &dyn Window {
        &*self.window
    }

    /// Whether every PE is all direct. Then nothing is ever left to the library.
    #[inline(always)]
    pub fn has_cpu_atomics(&self) -> bool {
        self.has_cpu_atomics.load(Ordering::Relaxed)
    }

    /// A call into the library may block for as long as the peer makes none.
    #[inline(never)]
    fn watched<T>(&self, pe: Option<Pe>, call: impl FnOnce(&dyn Window) -> Result<T>) -> Result<T> {
        let _watch = Watch::begin(Activity::Library(pe));
        // The library doesn't know of the CPU's earlier stores, which on AArch64 could otherwise land after its own.
        fence(Ordering::Release);
        call(&*self.window)
    }
}

/// # Safety
/// `address` lies in a window in host memory, and is a multiple of 8.
#[inline(always)]
pub unsafe fn word_at<'a>(address: usize) -> &'a AtomicU64 {
    debug_assert!(address.is_multiple_of(size_of::<u64>()));
    // SAFETY: as the caller promises. Windows live until finalize.
    unsafe { AtomicU64::from_ptr(address as *mut u64) }
}
