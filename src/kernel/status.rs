//! The status block, on which kernels tell the host of a refused call and of a long wait. It is host memory that they can reach.
//!
//! Programs that were built with symmap_device.h hold its layout and its numbers, so neither may change.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Relaxed, Ordering::Release};

use crate::base::error::Result;
use crate::base::ids::Memory;
use crate::device::{Location, Scratch};

/// A function that a [`DeviceError`] may be of.
#[derive(Clone, Copy)]
pub struct DeviceCall {
    pub name: &'static str,
    /// For an error that has no other room for the name.
    pub hint: &'static str,
}

macro_rules! calls {
    ($($name:literal),*) => {[$(DeviceCall {
        name: concat!("a kernel's symmap_device_", $name),
        hint: concat!(" That was a kernel's symmap_device_", $name, ", which has done nothing."),
    }),*]};
}

const CALLS: [DeviceCall; 5] =
    calls!("putmem", "getmem", "putmem_signal", "signal_wait_until", "uint64_atomic_fetch_add");

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeviceErrorKind {
    /// The table lacks the range, which is for data, for a signal's store or load, or for an addition.
    Data,
    Word,
    Atomic,
    /// The call has an unknown constant, which stands in place of the address.
    Constant,
    /// The host has told the wait to give up.
    GivenUp,
}

pub struct DeviceError {
    pub call: DeviceCall,
    pub cause: DeviceErrorKind,
    pub address: usize,
    pub bytes: usize,
    pub pe: i64,
    /// That of the latest buffer that the kernel's `symmap_peers` holds for.
    pub serial: u64,
}

#[derive(Default)]
#[repr(C)]
pub struct StatusBlock {
    has_error: AtomicU64,
    /// Whether any refused call was to change a word, for which some other kernel may be waiting.
    pub has_lost_signal: AtomicU64,
    /// The fields of a [`DeviceError`].
    error: [AtomicU64; 6],
    /// The number, from 1, of the oldest long wait, or 0.
    wait: AtomicU64,
    signal: AtomicU64,
    cmp: AtomicU64,
    value: AtomicU64,
    seen: AtomicU64,
    /// The number of a wait that is to return.
    give_up: AtomicU64,
}

impl StatusBlock {
    /// For kernels whose buffers are in `memory`. It stays to the end of the process, as a copy of its address may.
    pub fn new(memory: Memory) -> Result<&'static Self> {
        let Memory::Gpu(ordinal) = memory else { return Ok(Box::leak(Box::default())) };
        let place =
            Box::leak(Box::new(Scratch::new(ordinal, Location::Pinned, size_of::<Self>())?)).address as *mut Self;
        // SAFETY: the block is host memory, large enough, aligned, and never freed.
        Ok(unsafe { (place.write(Self::default()), &*place).1 })
    }

    #[inline(always)]
    pub fn has_error(&self) -> bool {
        self.has_error.load(Acquire) != 0
    }

    /// Kernels write no other until the table's count of refusals is cleared.
    pub fn take_error(&self) -> Option<DeviceError> {
        self.has_error().then(|| {
            let [call, cause, address, bytes, pe, serial] = self.error.each_ref().map(|word| word.load(Relaxed));
            self.has_error.store(0, Release);
            let causes = [
                DeviceErrorKind::Data,
                DeviceErrorKind::Word,
                DeviceErrorKind::Atomic,
                DeviceErrorKind::Constant,
                DeviceErrorKind::GivenUp,
            ];
            let (call, cause) = (CALLS[call as usize], causes[cause as usize]);
            DeviceError { call, cause, address: address as usize, bytes: bytes as usize, pe: pe as i64, serial }
        })
    }

    pub fn oldest_wait(&self) -> Option<u64> {
        Some(self.wait.load(Acquire)).filter(|&number| number != 0)
    }

    pub fn give_up(&self, wait: u64) {
        self.give_up.store(wait, Release);
    }
}

/// What the oldest wait is for.
impl fmt::Display for StatusBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [signal, cmp, value, seen] = [&self.signal, &self.cmp, &self.value, &self.seen].map(|it| it.load(Relaxed));
        let sign = ["==", "!=", ">", ">=", "<", "<="][(cmp as usize).clamp(1, 6) - 1];
        write!(f, "the signal at {signal:#x} to be {sign} {value}, and it is {seen}")
    }
}
