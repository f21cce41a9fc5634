//! Entry points for atomic operations on another PE's memory.

use std::ffi::c_int;

use super::pointers::write_optional;
use super::{constants, status};
use crate::base::error::{Error, Result};
use crate::job::PROCESS;
use crate::lookup::host_mark;
use crate::rma::{by_address, typed_atomic};
use crate::transport::Atomic;

/// `value` and `old` point to numbers of the type `type_code` in host memory. `old` may be null.
#[inline(always)]
pub unsafe fn symmap_atomic(
    dest: usize,
    type_code: c_int,
    op: c_int,
    value: *const u8,
    pe: c_int,
    old: *mut u8,
) -> c_int {
    let value = value.map_addr(host_mark::unmarked);
    let old = old.map_addr(host_mark::unmarked);
    let apply = || -> Result<()> {
        let operator = constants::operator(type_code, op)?.check_not_complex()?;
        let dest = by_address::remote(&PROCESS, dest, operator.bytes(), pe.into())?;
        if value.is_null() {
            return Err(Error::Argument("`value` is null. Pass the address of a number of the type.".into()));
        }
        let mut operand = [0; 8];
        // SAFETY: the header requires that `value` points to a number of the type, which has at most 8 bytes.
        unsafe { value.copy_to(operand.as_mut_ptr(), operator.bytes()) };
        let wants_old = !old.is_null();
        let previous = typed_atomic::apply(PROCESS.running()?, dest, operator, u64::from_le_bytes(operand), wants_old)?;
        if wants_old {
            // SAFETY: the header requires that `old` is a place for a number of the type.
            unsafe { old.copy_from(previous.to_le_bytes().as_ptr(), operator.bytes()) };
        }
        Ok(())
    };
    status::or_raise("symmap_atomic", apply())
}

#[inline(always)]
pub fn symmap_uint64_atomic_add(dest: usize, value: u64, pe: c_int) -> c_int {
    let previous = by_address::atomic(&PROCESS, dest, Atomic::Add(value), pe.into());
    status::or_raise("symmap_uint64_atomic_add", previous.map(|_| ()))
}

#[inline(always)]
pub fn symmap_uint64_atomic_xor(dest: usize, value: u64, pe: c_int) -> c_int {
    let previous = by_address::atomic(&PROCESS, dest, Atomic::Xor(value), pe.into());
    status::or_raise("symmap_uint64_atomic_xor", previous.map(|_| ()))
}

#[inline(always)]
pub unsafe fn symmap_uint64_atomic_fetch_add(dest: usize, value: u64, pe: c_int, old: *mut u64) -> c_int {
    let previous = by_address::atomic(&PROCESS, dest, Atomic::FetchAdd(value), pe.into());
    // SAFETY: the header requires null or a place for the old value.
    status::or_raise("symmap_uint64_atomic_fetch_add", unsafe { write_optional(old, previous) })
}

#[inline(always)]
pub unsafe fn symmap_uint64_atomic_swap(dest: usize, value: u64, pe: c_int, old: *mut u64) -> c_int {
    let previous = by_address::atomic(&PROCESS, dest, Atomic::Swap(value), pe.into());
    // SAFETY: the header requires null or a place for the old value.
    status::or_raise("symmap_uint64_atomic_swap", unsafe { write_optional(old, previous) })
}

#[inline(always)]
pub unsafe fn symmap_uint64_atomic_compare_swap(
    dest: usize,
    expected: u64,
    desired: u64,
    pe: c_int,
    old: *mut u64,
) -> c_int {
    let previous = by_address::atomic(&PROCESS, dest, Atomic::CompareSwap { expected, desired }, pe.into());
    // SAFETY: the header requires null or a place for the old value.
    status::or_raise("symmap_uint64_atomic_compare_swap", unsafe { write_optional(old, previous) })
}
