//! Entry points that allocate signals, set them after a put, and wait for them.

use std::ffi::c_int;

use super::pointers::{write_optional, write_result};
use super::{constants, status};
use crate::base::error::{Error, Result};
use crate::diag::label::Label;
use crate::heap::MemorySpace;
use crate::heap::registry::Owner;
use crate::job::PROCESS;
use crate::rma::by_address;
use crate::sys::loader::Caller;

fn bytes_of_signals(count: usize) -> Result<usize> {
    count.checked_mul(size_of::<u64>()).ok_or_else(|| Error::Overflow(format!("a count of {count} signals")))
}

// The two allocations are collective. A PE with a bad count still makes the call, so that every PE gets the error.

pub extern "C" fn symmap_signal_alloc(count: usize, caller: Caller) -> usize {
    let bytes = bytes_of_signals(count);
    let place = bytes.clone().map(|_| MemorySpace::Signals);
    let label = Label::at_address(caller.address());
    let block = PROCESS
        .running()
        .and_then(|job| crate::job::allocate_one(job, place, Owner::Program, bytes.unwrap_or(0), label));
    status::address_or_raise("symmap_signal_alloc", block.map(|block| block.address.get()))
}

pub extern "C" fn symmap_device_signal_alloc(count: usize, caller: Caller) -> usize {
    let label = Label::at_address(caller.address());
    let block =
        PROCESS.running().and_then(|job| crate::job::allocate_device_signals(job, bytes_of_signals(count), label));
    status::address_or_raise("symmap_device_signal_alloc", block.map(|block| block.address.get()))
}

#[inline(always)]
pub unsafe fn symmap_putmem_signal(
    dest: usize,
    source: usize,
    bytes: usize,
    signal: usize,
    value: u64,
    op: c_int,
    pe: c_int,
) -> c_int {
    let result = match constants::signal_op(op, value) {
        // SAFETY: the header requires that `source` can be read.
        Ok(op) => unsafe { by_address::put_signal(&PROCESS, dest, source, bytes, signal, op, pe.into()) },
        Err(error) => Err(error),
    };
    status::or_raise("symmap_putmem_signal", result)
}

#[inline(always)]
pub unsafe fn symmap_signal_wait_until(signal: usize, cmp: c_int, value: u64, observed: *mut u64) -> c_int {
    let seen = constants::comparison(cmp).and_then(|cmp| by_address::wait_until(&PROCESS, signal, cmp, value));
    // SAFETY: the header requires null or a place for the signal's value.
    status::or_raise("symmap_signal_wait_until", unsafe { write_optional(observed, seen) })
}

#[inline(always)]
pub unsafe fn symmap_signal_test(signal: usize, cmp: c_int, value: u64, holds: *mut c_int) -> c_int {
    let test = || by_address::test(&PROCESS, signal, constants::comparison(cmp)?, value).map(c_int::from);
    // SAFETY: the header requires a place for the answer.
    status::or_raise("symmap_signal_test", unsafe { write_result(holds, "holds", test) })
}

#[inline(always)]
pub unsafe fn symmap_signal_wait_any(signals: usize, count: usize, cmp: c_int, value: u64, which: *mut usize) -> c_int {
    let wait = || by_address::wait_any(&PROCESS, signals, count, constants::comparison(cmp)?, value);
    // SAFETY: the header requires a place for the index.
    status::or_raise("symmap_signal_wait_any", unsafe { write_result(which, "which", wait) })
}
