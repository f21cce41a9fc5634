//! Communication.

use std::ffi::{c_int, c_void};

use symmap::ffi::Completion::{Blocking, Deferred};
use symmap::ffi::Direction::{Get, Put};
use symmap::ffi::constants::{bad_constant, comparison};
use symmap::ffi::status::{answer, checked, pointer};
use symmap::ffi::{self, Atomic, Caller, Rows, job, memory};
use symmap::{Result, SignalOp};

use crate::status::{address_or_null, fill, out};

macro_rules! contiguous {
    ($($name:ident: $direction:ident, $completion:ident;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(dest: *mut c_void, source: *const c_void, bytes: usize, pe: c_int) -> c_int {
            let (dest, source) = (dest as usize, source as usize);
            let (remote, local) = if $direction == Put { (dest, source) } else { (source, dest) };
            // SAFETY: the header demands that the local side be valid until completion.
            checked(stringify!($name), unsafe { ffi::transfer($direction, remote, local, Rows::one(bytes), pe.into(), $completion) })
        }
    )*};
}

contiguous! {
    symmap_putmem: Put, Blocking;
    symmap_getmem: Get, Blocking;
    symmap_putmem_nbi: Put, Deferred;
    symmap_getmem_nbi: Get, Deferred;
}

macro_rules! strided {
    ($($name:ident: $direction:ident;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(
            dest: *mut c_void, dest_pitch: usize, source: *const c_void, source_pitch: usize,
            bytes: usize, count: usize, pe: c_int,
        ) -> c_int {
            let (dest, source) = ((dest as usize, dest_pitch), (source as usize, source_pitch));
            let (remote, local) = if $direction == Put { (dest, source) } else { (source, dest) };
            let rows = Rows { count, bytes, remote_pitch: remote.1, local_pitch: local.1 };
            // SAFETY: the header demands that the local side be valid.
            checked(stringify!($name), unsafe { ffi::transfer($direction, remote.0, local.0, rows, pe.into(), Blocking) })
        }
    )*};
}

strided! {
    symmap_put2d: Put;
    symmap_get2d: Get;
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_fence() -> c_int {
    checked("symmap_fence", job::fence())
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_quiet() -> c_int {
    checked("symmap_quiet", job::quiet())
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_barrier_all() -> c_int {
    checked("symmap_barrier_all", job::barrier())
}

symmap::with_caller!(#[unsafe(no_mangle)] pub fn symmap_signal_alloc => signal_alloc);

extern "C" fn signal_alloc(count: usize, caller: Caller) -> usize {
    address_or_null("symmap_signal_alloc", memory::allocate_signals(count, caller))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_putmem_signal(
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    signal: *mut u64,
    value: u64,
    op: c_int,
    pe: c_int,
) -> c_int {
    let (dest, source, signal) = (dest as usize, source as usize, signal as usize);
    let op = match op {
        1 => SignalOp::Set(value),
        2 => SignalOp::Add(value),
        _ => return checked("symmap_putmem_signal", Err(bad_constant("a signal operation", op, "SYMMAP_SIGNAL_"))),
    };
    // SAFETY: the header demands that the source be valid.
    checked("symmap_putmem_signal", unsafe { ffi::put_signal(dest, source, bytes, signal, op, pe.into()) })
}

/// Passes a word on through a pointer that may be null.
#[inline(always)]
unsafe fn deliver(result: Result<u64>, place: *mut u64) -> Result<()> {
    result.map(|word| {
        if !place.is_null() {
            // SAFETY: the header demands null or a place for one word.
            unsafe { place.write(word) }
        }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_signal_wait_until(
    signal: *mut u64,
    cmp: c_int,
    value: u64,
    observed: *mut u64,
) -> c_int {
    let seen = comparison(cmp).and_then(|cmp| ffi::wait_until(signal as usize, cmp, value));
    // SAFETY: as the header demands.
    checked("symmap_signal_wait_until", unsafe { deliver(seen, observed) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_signal_test(signal: *mut u64, cmp: c_int, value: u64, holds: *mut c_int) -> c_int {
    let test = || ffi::test(signal as usize, comparison(cmp)?, value).map(c_int::from);
    // SAFETY: the header demands a place for the answer.
    checked("symmap_signal_test", unsafe { fill(holds, "holds", test) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_signal_wait_any(
    signals: *mut u64,
    count: usize,
    cmp: c_int,
    value: u64,
    which: *mut usize,
) -> c_int {
    let wait = || ffi::wait_any(signals as usize, count, comparison(cmp)?, value);
    // SAFETY: the header demands a place for the answer.
    checked("symmap_signal_wait_any", unsafe { fill(which, "which", wait) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_atomic(
    dest: usize,
    kind: c_int,
    op: c_int,
    value: *const u8,
    pe: c_int,
    old: *mut u8,
) -> c_int {
    // SAFETY: as the header demands.
    checked("symmap_atomic", unsafe { ffi::collectives::atomic(dest, (kind, op), value, pe, old) })
}

macro_rules! atomics {
    ($($name:ident($($operand:ident),*) $(-> $old:ident)? = $atomic:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(dest: *mut u64, $($operand: u64,)* pe: c_int $(, $old: *mut u64)?) -> c_int {
            let place = [$($old,)? std::ptr::null_mut()][0];
            let old = ffi::atomic(dest as usize, $atomic, pe.into());
            // SAFETY: as the header demands.
            checked(stringify!($name), unsafe { deliver(old, place) })
        }
    )*};
}

atomics! {
    symmap_uint64_atomic_add(value) = Atomic::Add(value);
    symmap_uint64_atomic_xor(value) = Atomic::Xor(value);
    symmap_uint64_atomic_fetch_add(value) -> old = Atomic::FetchAdd(value);
    symmap_uint64_atomic_swap(value) -> old = Atomic::Swap(value);
    symmap_uint64_atomic_compare_swap(expected, desired) -> old = Atomic::CompareSwap { expected, desired };
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_ptr(address: *const c_void, pe: c_int) -> *mut c_void {
    pointer(ffi::peer_address(address as usize, pe.into()))
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_at(buffer: *const c_void, offset: usize) -> *mut c_void {
    pointer(ffi::at(buffer as usize, offset))
}

// These two are arguments of other calls, so their failure ends the job by default, with its own cause.
#[unsafe(no_mangle)]
pub extern "C" fn symmap_host_copy(address: usize) -> usize {
    address_or_null("symmap_host_copy", ffi::host_copy(address))
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_device_copy(address: usize) -> usize {
    address_or_null("symmap_device_copy", ffi::device_copy(address))
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_is_symmetric(address: *const c_void) -> c_int {
    ffi::is_symmetric(address as usize).into()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_size_on(buffer: *const c_void, pe: c_int, bytes: *mut usize) -> c_int {
    answer(out(bytes, "bytes").and_then(|place| {
        let size = ffi::size_on(buffer as usize, pe.into())?;
        // SAFETY: the header demands a place for the size.
        unsafe { place.write(size) };
        Ok(0)
    }))
}
