//! The status block, through which kernels tell the host of a device error (a call of theirs that has failed) and of a long wait. It
//! is host memory that kernels can reach.
//!
//! It is `symmap_impl_status` in symmap_device.h. Programs that were built with that header hold its layout and its numbers, so neither
//! may change.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Relaxed, Ordering::Release};

use crate::base::error::Result;
use crate::base::ids::Memory;
use crate::device::{Location, Scratch};

/// A function of symmap_device.h, as errors name it.
#[derive(Clone, Copy)]
pub struct DeviceCall {
    pub name: &'static str,
    /// A sentence that names the function, to append to an error whose text is otherwise fixed.
    pub hint: &'static str,
}

macro_rules! calls {
    ($($name:literal),*) => {[$(DeviceCall {
        name: concat!("a kernel's symmap_device_", $name),
        hint: concat!(" That was a kernel's symmap_device_", $name, ", which has done nothing."),
    }),*]};
}

/// In the order of the header's constants, from `SYMMAP_IMPL_PUT` on.
const CALLS: [DeviceCall; 5] =
    calls!("putmem", "getmem", "putmem_signal", "signal_wait_until", "uint64_atomic_fetch_add");

/// What a kernel knows of why its call has failed. The order is that of the header's constants, from `SYMMAP_IMPL_DATA` on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeviceErrorKind {
    /// The translation table has no entry for the data of a put or a get.
    Data,
    /// The table has none for a word that was to be stored or loaded, or the word is misaligned.
    Word,
    /// As `Word`, for an atomic addition. That also fails where the route to the PE has no atomics.
    Atomic,
    /// The call was given an unknown `SYMMAP_SIGNAL_` or `SYMMAP_CMP_` constant. The error's `address` holds it.
    Constant,
    /// The host has told the wait to give up.
    GivenUp,
}

/// A failed call, as the kernel has reported it.
pub struct DeviceError {
    pub call: DeviceCall,
    pub kind: DeviceErrorKind,
    pub address: usize,
    pub bytes: usize,
    pub pe: i64,
    /// The serial number of the newest buffer that the kernel's `symmap_peers` is valid for.
    pub serial: u64,
}

#[derive(Default)]
#[repr(C)]
pub struct StatusBlock {
    /// A kernel sets this once it has written `error`.
    has_error: AtomicU64,
    /// Whether any failed call was to change a word, for which some other kernel may be waiting.
    pub has_lost_signal: AtomicU64,
    /// The fields of a [`DeviceError`], in order.
    error: [AtomicU64; 6],
    /// The number of the oldest long wait, or 0 if there is none. Kernels number their long waits from 1.
    wait: AtomicU64,
    /// That wait's arguments, and the value that it last saw in the signal.
    signal: AtomicU64,
    cmp: AtomicU64,
    value: AtomicU64,
    seen: AtomicU64,
    /// The host writes a wait's number here to make the wait return.
    give_up: AtomicU64,
}

impl StatusBlock {
    /// Allocates a status block for kernels that run on `memory`. It is never freed, as the program may keep a `symmap_peers` that has
    /// its address.
    pub fn new(memory: Memory) -> Result<&'static Self> {
        let Memory::Gpu(ordinal) = memory else { return Ok(Box::leak(Box::default())) };
        let pinned = Box::leak(Box::new(Scratch::new(ordinal, Location::Pinned, size_of::<Self>())?));
        let block = pinned.address as *mut Self;
        // SAFETY: the block is host memory, large enough and aligned.
        unsafe { block.write(Self::default()) };
        // SAFETY: it was just initialized, and is never freed.
        Ok(unsafe { &*block })
    }

    #[inline(always)]
    pub fn has_error(&self) -> bool {
        self.has_error.load(Acquire) != 0
    }

    /// Takes the error out, if there is one. Kernels report no further error until the translation table's count of errors is cleared.
    pub fn take_error(&self) -> Option<DeviceError> {
        use DeviceErrorKind::{Atomic, Constant, Data, GivenUp, Word};
        if !self.has_error() {
            return None;
        }
        let [call, kind, address, bytes, pe, serial] = self.error.each_ref().map(|word| word.load(Relaxed));
        self.has_error.store(0, Release);
        Some(DeviceError {
            call: CALLS[call as usize],
            kind: [Data, Word, Atomic, Constant, GivenUp][kind as usize],
            address: address as usize,
            bytes: bytes as usize,
            pe: pe as i64,
            serial,
        })
    }

    pub fn oldest_wait(&self) -> Option<u64> {
        Some(self.wait.load(Acquire)).filter(|&number| number != 0)
    }

    /// Makes the wait with this number return without its signal, and report [`DeviceErrorKind::GivenUp`].
    pub fn give_up(&self, wait: u64) {
        self.give_up.store(wait, Release);
    }
}

/// Completes "a kernel waits for ...", for the oldest wait.
impl fmt::Display for StatusBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [signal, cmp, value, seen] = [&self.signal, &self.cmp, &self.value, &self.seen].map(|it| it.load(Relaxed));
        let sign = ["==", "!=", ">", ">=", "<", "<="][(cmp as usize).clamp(1, 6) - 1];
        write!(f, "the signal at {signal:#x} to be {sign} {value}, and it is {seen}")
    }
}
