//! Transfers and atomics on a block of OpenSHMEM's heap.

use std::ffi::c_int;

use shmem_sys as sys;

use super::active_message::ActiveMessages;
use crate::base::address::{DeviceAddress, Offset};
use crate::base::error::Result;
use crate::base::ids::{Memory, Pe};
use crate::compat::open_mpi;
use crate::transport::interface::{Atomic, Window};
use crate::transport::library_lock::LibraryLock;
use crate::transport::transfer::{Completion, Direction, LARGEST_CHUNK, Transfer};

/// A window that is one block of the library's symmetric heap.
pub struct ShmemWindow {
    pub library_lock: &'static LibraryLock,
    pub my_pe: Pe,
    pub base: usize,
    pub active_messages: Option<ActiveMessages>,
}

impl Window for ShmemWindow {
    fn memory(&self) -> Memory {
        Memory::Host
    }

    fn base(&self) -> DeviceAddress {
        DeviceAddress::new(self.base)
    }

    fn peer_base(&self, pe: Pe) -> Option<usize> {
        if pe == self.my_pe {
            return Some(self.base);
        }
        // SAFETY: the address is symmetric.
        Some(unsafe { sys::shmem_ptr(self.base as *const _, pe.0 as c_int) } as usize).filter(|&base| base != 0)
    }

    unsafe fn transfer(&self, transfer: Transfer) -> Result<()> {
        let Transfer { direction, pe, rows, completion, .. } = transfer;
        let _inside = self.library_lock.enter()?;
        if let Some(active_messages) = self.active_messages.filter(|_| ActiveMessages::pays_for(rows)) {
            // SAFETY: as the caller promises, and this thread is alone in the library.
            unsafe { active_messages.transfer(self.base, transfer) };
            return Ok(());
        }
        // A get of many rows waits once, for all of them.
        let waits_at_end = direction == Direction::Get && completion == Completion::Blocking && rows.count > 1;
        let function = match (direction, completion == Completion::Deferred || waits_at_end) {
            (Direction::Put, false) => sys::shmem_putmem,
            (Direction::Put, true) => sys::shmem_putmem_nbi,
            (Direction::Get, false) => sys::shmem_getmem,
            (Direction::Get, true) => sys::shmem_getmem_nbi,
        };
        for chunk in transfer.chunks(LARGEST_CHUNK) {
            let copy = chunk.as_copy(self.base);
            // SAFETY: as the caller promises.
            unsafe { function(copy.to.first as *mut _, copy.from.first as *const _, copy.bytes, pe.0 as c_int) };
        }
        if waits_at_end {
            // SAFETY: the library is started.
            unsafe { sys::shmem_quiet() };
        }
        Ok(())
    }

    fn post(&self, pe: Pe, offset: Offset, words: &[u64]) -> Result<()> {
        let _inside = self.library_lock.enter()?;
        let remote = (self.base + offset) as *mut u64;
        let pe = pe.0 as c_int;
        match *words {
            // SAFETY: the word lies in the window. Unlike `shmem_putmem`, this call may be paired with a wait.
            [word] => unsafe { sys::shmem_uint64_p(remote, word, pe) },
            // SAFETY: the words lie in the window.
            _ => unsafe { sys::shmem_putmem(remote.cast(), words.as_ptr().cast(), size_of_val(words), pe) },
        }
        Ok(())
    }

    fn stores_atomically(&self) -> bool {
        open_mpi::has_only_cpu_atomics()
    }

    fn atomic(&self, pe: Pe, offset: Offset, atomic: Atomic) -> Result<u64> {
        let _inside = self.library_lock.enter()?;
        // `unsigned long` has every operation in each library, which `uint64_t` hasn't in Open MPI 4.
        let word = (self.base + offset) as *mut std::ffi::c_ulong;
        let pe = pe.0 as c_int;
        let mut old = 0;
        // SAFETY: the word lies in the window, and is aligned.
        unsafe {
            match atomic {
                Atomic::Add(value) => sys::shmem_ulong_atomic_add(word, value, pe),
                Atomic::Xor(value) => sys::shmem_ulong_atomic_xor(word, value, pe),
                Atomic::Set(value) => sys::shmem_ulong_atomic_set(word, value, pe),
                Atomic::FetchAdd(value) => old = sys::shmem_ulong_atomic_fetch_add(word, value, pe),
                Atomic::Swap(value) => old = sys::shmem_ulong_atomic_swap(word, value, pe),
                Atomic::CompareSwap { expected, desired } => {
                    old = sys::shmem_ulong_atomic_compare_swap(word, expected, desired, pe)
                }
            }
        }
        Ok(old)
    }

    fn compare_swap_u32(&self, pe: Pe, offset: Offset, expected: u32, desired: u32) -> Result<u32> {
        // Open MPI's 32-bit call writes 8 bytes of result over its stack. So this swaps the whole word, keeping its other half.
        if open_mpi::library().is_some() {
            let shift = (offset - offset.align_down(8)) * 8;
            let mut word = 0;
            let with_half = |word: u64, half: u32| word & !(0xffff_ffff << shift) | u64::from(half) << shift;
            loop {
                let guess = with_half(word, expected);
                let desired = with_half(word, desired);
                word = self.atomic(pe, offset.align_down(8), Atomic::CompareSwap { expected: guess, desired })?;
                if word == guess || (word >> shift) as u32 != expected {
                    return Ok((word >> shift) as u32);
                }
            }
        }
        let _inside = self.library_lock.enter()?;
        // SAFETY: the word lies in the window, and is aligned.
        Ok(unsafe {
            sys::shmem_uint_atomic_compare_swap((self.base + offset) as *mut _, expected, desired, pe.0 as c_int)
        })
    }

    fn fence(&self) -> Result<()> {
        let _inside = self.library_lock.enter()?;
        // SAFETY: the library is started.
        unsafe { sys::shmem_fence() };
        Ok(())
    }

    fn quiet(&self) -> Result<()> {
        let _inside = self.library_lock.enter()?;
        // SAFETY: the library is started.
        unsafe { sys::shmem_quiet() };
        Ok(())
    }
}
