//! Communication.

use std::ffi::{c_int, c_void};

use symmap::raw::heap::{self, Place, Wanted};
use symmap::raw::loader::Caller;
use symmap::raw::offload::Label;
use symmap::raw::rma::{by_address, quick};
use symmap::raw::transport::Completion::{Blocking, Deferred};
use symmap::raw::transport::Direction::{Get, Put};
use symmap::raw::transport::{Atomic, Rows};
use symmap::{Cmp, Error, Result, SignalOp};

use crate::status::{answer, bad_constant, checked, out, status};

/// Keeps the general path of a call out of the way of its quick one.
#[inline(never)]
fn generally(function: &'static str, call: impl FnOnce() -> Result<()>) -> c_int {
    checked(function, call())
}

macro_rules! contiguous {
    ($($name:ident: $direction:ident, $completion:ident;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(dest: *mut c_void, source: *const c_void, bytes: usize, pe: c_int) -> c_int {
            let (dest, source) = (dest as usize, source as usize);
            let (remote, local) = if $direction == Put { (dest, source) } else { (source, dest) };
            // SAFETY: the header demands that the local side be valid until completion.
            unsafe {
                if quick::transfer($direction, remote, local, bytes, pe.into()).is_some() {
                    return 0;
                }
                generally(stringify!($name), move || by_address::transfer($direction, remote, local, Rows::one(bytes), pe.into(), $completion))
            }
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
            checked(stringify!($name), unsafe { by_address::transfer($direction, remote.0, local.0, rows, pe.into(), Blocking) })
        }
    )*};
}

strided! {
    symmap_put2d: Put;
    symmap_get2d: Get;
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_fence() -> c_int {
    checked("symmap_fence", heap::running().and_then(|heap| heap.fence()))
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_quiet() -> c_int {
    checked("symmap_quiet", heap::running().and_then(|heap| heap.quiet()))
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_barrier_all() -> c_int {
    checked("symmap_barrier_all", heap::running().and_then(|heap| heap.barrier()))
}

symmap::with_caller!(#[unsafe(no_mangle)] pub fn symmap_signal_alloc => signal_alloc);

extern "C" fn signal_alloc(count: usize, caller: Caller) -> usize {
    let bytes = count.checked_mul(size_of::<u64>());
    let place = bytes.map(|_| Place::Signals).ok_or_else(|| Error::Overflow(format!("a count of {count} signals")));
    let wanted = Wanted::direct(place, bytes.unwrap_or(0), Label::at_address(caller.address()));
    let mut address = 0;
    checked(
        "symmap_signal_alloc",
        heap::running().and_then(|heap| heap.allocate(wanted)).map(|new| address = new.address),
    );
    address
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
    // SAFETY: the header demands that the source be valid.
    if op == 1 && unsafe { quick::put_and_set(dest, source, bytes, signal, value, pe.into()) }.is_some() {
        return 0;
    }
    generally("symmap_putmem_signal", move || {
        let op = match op {
            1 => SignalOp::Set(value),
            2 => SignalOp::Add(value),
            _ => return Err(bad_constant("a signal operation", op, "SYMMAP_SIGNAL_")),
        };
        // SAFETY: as above.
        unsafe { by_address::put_signal(dest, source, bytes, signal, op, pe.into()) }
    })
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
    let known = [Cmp::Eq, Cmp::Ne, Cmp::Gt, Cmp::Ge, Cmp::Lt, Cmp::Le].get(cmp.wrapping_sub(1) as usize).copied();
    // SAFETY: as the header demands.
    let deliver = move |result| unsafe { deliver(result, observed) };
    match known.and_then(|cmp| quick::wait_until(signal as usize, cmp, value)) {
        Some(seen) => checked("symmap_signal_wait_until", deliver(Ok(seen))),
        None => generally("symmap_signal_wait_until", move || {
            let cmp = known.ok_or_else(|| bad_constant("a comparison", cmp, "SYMMAP_CMP_"))?;
            deliver(by_address::wait_until(signal as usize, cmp, value))
        }),
    }
}

macro_rules! atomics {
    ($($name:ident($($operand:ident),*) $(-> $old:ident)? = $atomic:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(dest: *mut u64, $($operand: u64,)* pe: c_int $(, $old: *mut u64)?) -> c_int {
            let place = [$($old,)? std::ptr::null_mut()][0];
            // SAFETY: as the header demands.
            let deliver = move |result| unsafe { deliver(result, place) };
            match quick::atomic(dest as usize, $atomic, pe.into()) {
                Some(old) => checked(stringify!($name), deliver(Ok(old))),
                None => generally(stringify!($name), move || deliver(by_address::atomic(dest as usize, $atomic, pe.into()))),
            }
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
    let unreachable =
        || Error::Unsupported(format!("kernels can't reach PE {pe} by loads and stores. Use a put or a get."));
    let mut peer = 0;
    status(
        by_address::peer_address(address as usize, pe.into())
            .and_then(|found| found.ok_or_else(unreachable))
            .map(|found| peer = found),
    );
    peer as *mut c_void
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_is_symmetric(address: *const c_void) -> c_int {
    by_address::is_symmetric(address as usize).into()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_size_on(buffer: *const c_void, pe: c_int, bytes: *mut usize) -> c_int {
    answer(out(bytes, "bytes").and_then(|place| {
        let size = by_address::size_on(buffer as usize, pe.into())?;
        // SAFETY: the header demands a place for the size.
        unsafe { place.write(size) };
        Ok(0)
    }))
}
