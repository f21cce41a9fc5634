//! One PE's handle of a window. It checks each operation, and hands it to the [network](super::network).

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::cluster::LibraryKind;
use super::endpoint::Endpoint;
use super::faults::LibraryCall;
use super::memory::WindowMemory;
use super::network::{ByteCopy, Delivery, Effect, Way};
use crate::base::address::{DeviceAddress, Offset};
use crate::base::error::Result;
use crate::base::ids::{Memory, Pe};
use crate::transport::interface::{Atomic, Window};
use crate::transport::segment::word_at;
use crate::transport::transfer::{Completion, Direction, Transfer};

pub struct ThreadWindow {
    pub endpoint: &'static Endpoint,
    pub memory: &'static WindowMemory,
    /// Its position among the job's windows.
    pub index: usize,
}

impl ThreadWindow {
    fn way_to(&self, target: Pe) -> Way {
        Way { origin: self.endpoint.pe, target, window: self.index }
    }

    /// The address of the `T` at `offset` on `pe`. It panics unless that is aligned, and lies in the window.
    fn address_of<T>(&self, pe: Pe, offset: Offset) -> usize {
        assert!(offset.is_aligned_to(size_of::<T>()), "an atomic at {offset:?} is misaligned");
        self.memory.checked_address(pe, offset, size_of::<T>())
    }
}

impl Window for ThreadWindow {
    fn memory(&self) -> Memory {
        Memory::Host
    }

    fn base(&self) -> DeviceAddress {
        DeviceAddress::new(self.memory.base(self.endpoint.pe))
    }

    fn peer_base(&self, pe: Pe) -> Option<usize> {
        self.endpoint.fabric.cluster.share_a_node(self.endpoint.pe, pe).then(|| self.memory.base(pe))
    }

    unsafe fn transfer(&self, transfer: Transfer) -> Result<()> {
        self.endpoint.enter(LibraryCall::Transfer)?;
        let mut network = self.endpoint.fabric.network.lock();
        for Transfer { direction, pe, offset, local, rows, completion } in transfer.each_row() {
            let remote = self.memory.checked_address(pe, offset, rows.bytes);
            let row = match direction {
                Direction::Put => ByteCopy { to: remote, from: local, bytes: rows.bytes },
                Direction::Get => ByteCopy { to: local, from: remote, bytes: rows.bytes },
            };
            for chunk in network.cut(row, 1) {
                let effect = match (direction, completion) {
                    (Direction::Put, Completion::Deferred) => Effect::LatePut(chunk),
                    (Direction::Get, Completion::Deferred) => Effect::LateGet(chunk),
                    // SAFETY: the caller vouches for the local side.
                    (Direction::Put, Completion::Blocking) => unsafe { chunk.buffered() },
                    (Direction::Get, Completion::Blocking) => {
                        // SAFETY: the remote side is checked, and the caller vouches for the local one.
                        unsafe { chunk.run() };
                        continue;
                    }
                };
                // SAFETY: as above.
                unsafe { network.issue(self.way_to(pe), effect, Delivery::MayNeedQuiet) };
            }
        }
        Ok(())
    }

    fn post(&self, pe: Pe, offset: Offset, words: &[u64]) -> Result<()> {
        assert_ne!(self.endpoint.fabric.cluster.library, LibraryKind::Mpi, "a library with messages is asked to post");
        self.endpoint.enter(LibraryCall::Post)?;
        let bytes = size_of_val(words);
        let put = ByteCopy { to: self.memory.checked_address(pe, offset, bytes), from: words.as_ptr() as usize, bytes };
        let mut network = self.endpoint.fabric.network.lock();
        for chunk in network.cut(put, size_of::<u64>()) {
            // SAFETY: the source is `words`, and the target is checked.
            unsafe { network.issue(self.way_to(pe), chunk.buffered(), Delivery::Unaided) };
        }
        Ok(())
    }

    /// Some OpenSHMEM libraries do, so half of the seeds have that.
    fn stores_atomically(&self) -> bool {
        let cluster = &self.endpoint.fabric.cluster;
        cluster.library == LibraryKind::OpenShmem && cluster.seed.is_multiple_of(2)
    }

    fn atomic(&self, pe: Pe, offset: Offset, atomic: Atomic) -> Result<u64> {
        self.endpoint.enter(LibraryCall::Atomic)?;
        let address = self.address_of::<u64>(pe, offset);
        let mut network = self.endpoint.fabric.network.lock();
        let delivery = match atomic {
            Atomic::Add(_) | Atomic::Xor(_) => Delivery::MayNeedQuiet,
            Atomic::Set(_) => Delivery::Unaided,
            Atomic::FetchAdd(_) | Atomic::Swap(_) | Atomic::CompareSwap { .. } => {
                network.land_fenced(self.way_to(pe));
                // SAFETY: the word is checked.
                return Ok(atomic.apply(unsafe { word_at(address) }));
            }
        };
        // SAFETY: the word is checked.
        unsafe { network.issue(self.way_to(pe), Effect::Atomic { address, atomic }, delivery) };
        Ok(0)
    }

    fn compare_swap_u32(&self, pe: Pe, offset: Offset, expected: u32, desired: u32) -> Result<u32> {
        self.endpoint.enter(LibraryCall::Atomic)?;
        let address = self.address_of::<u32>(pe, offset);
        self.endpoint.fabric.network.lock().land_fenced(self.way_to(pe));
        // SAFETY: the address is checked.
        let half = unsafe { AtomicU32::from_ptr(address as *mut u32) };
        Ok(half.compare_exchange(expected, desired, SeqCst, SeqCst).unwrap_or_else(|old| old))
    }

    fn fence(&self) -> Result<()> {
        self.endpoint.enter(LibraryCall::Fence)?;
        self.endpoint.fabric.network.lock().fence(self.endpoint.pe, self.index);
        Ok(())
    }

    fn quiet(&self) -> Result<()> {
        self.endpoint.enter(LibraryCall::Quiet)?;
        self.endpoint.fabric.network.lock().quiet(|way| way.origin == self.endpoint.pe && way.window == self.index);
        Ok(())
    }
}
