//! Transfers and atomics on a block of OpenSHMEM's heap.

use std::ffi::c_int;

use shmem_sys as sys;

use super::depot::Depot;
use super::open_mpi;
use crate::base::error::Result;
use crate::base::ids::{Memory, Pe};
use crate::transport::interface::{Atomic, Completion, Direction, Transfer, Window};
use crate::transport::serial::Serial;

pub struct ShmemWindow {
    pub serial: &'static Serial,
    pub my_pe: Pe,
    pub base: usize,
    pub depot: Option<Depot>,
}

impl Window for ShmemWindow {
    fn memory(&self) -> Memory {
        Memory::Host
    }

    fn base(&self) -> usize {
        self.base
    }

    fn peer_base(&self, pe: Pe) -> Option<usize> {
        if pe == self.my_pe {
            return Some(self.base);
        }
        // SAFETY: the address is symmetric.
        Some(unsafe { sys::shmem_ptr(self.base as *const _, pe.0 as c_int) } as usize).filter(|&base| base != 0)
    }

    unsafe fn transfer(&self, transfer: Transfer) -> Result<()> {
        let Transfer { direction, pe, offset, local, rows, completion } = transfer;
        let _inside = self.serial.enter()?;
        if let Some(depot) = self.depot.filter(|_| Depot::is_worth(rows)) {
            // SAFETY: as the caller promises, and this thread is alone in the library.
            unsafe { depot.transfer(self.base + offset, transfer) };
            return Ok(());
        }
        // A get of many rows waits once, for all of them.
        let gathers = direction == Direction::Get && completion == Completion::Blocking && rows.count > 1;
        let function = match (direction, completion == Completion::Deferred || gathers) {
            (Direction::Put, false) => sys::shmem_putmem,
            (Direction::Put, true) => sys::shmem_putmem_nbi,
            (Direction::Get, false) => sys::shmem_getmem,
            (Direction::Get, true) => sys::shmem_getmem_nbi,
        };
        for (remote_piece, local_piece, bytes) in rows.pieces() {
            let (remote, local) = (self.base + offset + remote_piece, local + local_piece);
            let (to, from) = if direction == Direction::Put { (remote, local) } else { (local, remote) };
            // SAFETY: as the caller promises.
            unsafe { function(to as *mut _, from as *const _, bytes, pe.0 as c_int) };
        }
        if gathers {
            // SAFETY: the library is started.
            unsafe { sys::shmem_quiet() };
        }
        Ok(())
    }

    fn post(&self, pe: Pe, offset: usize, words: &[u64]) -> Result<()> {
        let _inside = self.serial.enter()?;
        let (remote, pe) = ((self.base + offset) as *mut u64, pe.0 as c_int);
        match *words {
            // SAFETY: the word lies in the window. This call is the one that may pair with a wait.
            [word] => unsafe { sys::shmem_uint64_p(remote, word, pe) },
            // SAFETY: the words lie in the window.
            _ => unsafe { sys::shmem_putmem(remote.cast(), words.as_ptr().cast(), size_of_val(words), pe) },
        }
        Ok(())
    }

    fn stores_atomically(&self) -> bool {
        open_mpi::has_only_cpu_atomics()
    }

    fn atomic(&self, pe: Pe, offset: usize, atomic: Atomic) -> Result<u64> {
        let _inside = self.serial.enter()?;
        // `unsigned long` has every operation in each library, which `uint64_t` hasn't in Open MPI 4.
        let (word, pe) = ((self.base + offset) as *mut std::ffi::c_ulong, pe.0 as c_int);
        // SAFETY: the word lies in the window, and is aligned.
        Ok(unsafe {
            match atomic {
                Atomic::Add(value) => (sys::shmem_ulong_atomic_add(word, value, pe), 0).1,
                Atomic::Xor(value) => (sys::shmem_ulong_atomic_xor(word, value, pe), 0).1,
                Atomic::Set(value) => (sys::shmem_ulong_atomic_set(word, value, pe), 0).1,
                Atomic::FetchAdd(value) => sys::shmem_ulong_atomic_fetch_add(word, value, pe),
                Atomic::Swap(value) => sys::shmem_ulong_atomic_swap(word, value, pe),
                Atomic::CompareSwap { expected, desired } => {
                    sys::shmem_ulong_atomic_compare_swap(word, expected, desired, pe)
                }
            }
        })
    }

    fn compare_swap_half(&self, pe: Pe, offset: usize, expected: u32, desired: u32) -> Result<u32> {
        // Open MPI's own writes 8 bytes of result over its stack. So this takes the whole word, and keeps the other half.
        if open_mpi::library().is_some() {
            let (shift, mut word) = (offset % 8 * 8, 0);
            let with = |word: u64, half: u32| word & !(0xffff_ffff << shift) | u64::from(half) << shift;
            loop {
                let (guess, desired) = (with(word, expected), with(word, desired));
                word = self.atomic(pe, offset / 8 * 8, Atomic::CompareSwap { expected: guess, desired })?;
                if word == guess || (word >> shift) as u32 != expected {
                    return Ok((word >> shift) as u32);
                }
            }
        }
        let _inside = self.serial.enter()?;
        // SAFETY: the word lies in the window, and is aligned.
        Ok(unsafe {
            sys::shmem_uint_atomic_compare_swap((self.base + offset) as *mut _, expected, desired, pe.0 as c_int)
        })
    }

    fn fence(&self) -> Result<()> {
        let _inside = self.serial.enter()?;
        // SAFETY: the library is started.
        unsafe { sys::shmem_fence() };
        Ok(())
    }

    fn quiet(&self) -> Result<()> {
        let _inside = self.serial.enter()?;
        // SAFETY: the library is started.
        unsafe { sys::shmem_quiet() };
        Ok(())
    }
}
