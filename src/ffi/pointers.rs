//! Checks of the pointers that entry points read or write themselves: places for results, and short lists.

use std::ptr::NonNull;

use crate::base::error::{Error, Result};
use crate::lookup::host_mark;

/// Checks that the result argument `name` is not null.
pub fn result_place<T>(pointer: *mut T, name: &str) -> Result<NonNull<T>> {
    NonNull::new(pointer.map_addr(host_mark::unmarked))
        .ok_or_else(|| Error::Argument(format!("`{name}` is null. Pass a place for the result.")))
}

/// Makes `call` and writes its result to the argument `name`. If `place` is null, the call is not made.
///
/// # Safety
/// `place` is null, or valid for a write.
pub unsafe fn write_result<T>(place: *mut T, name: &str, call: impl FnOnce() -> Result<T>) -> Result<()> {
    let place = result_place(place, name)?;
    let result = call()?;
    // SAFETY: as the caller promises.
    unsafe { place.write(result) };
    Ok(())
}

/// Writes a successful result to `place`, unless the program has passed null because it doesn't want it.
///
/// # Safety
/// `place` is null, or valid for a write.
#[inline(always)]
pub unsafe fn write_optional<T>(place: *mut T, result: Result<T>) -> Result<()> {
    let result = result?;
    if !place.is_null() {
        // SAFETY: as the caller promises.
        unsafe { place.map_addr(host_mark::unmarked).write(result) };
    }
    Ok(())
}

/// Checks the list argument `name`, of `count` elements. An empty list may be null.
pub fn check_list<T>(first: *const T, count: usize, name: &str) -> Result<()> {
    if count > 0 && first.is_null() {
        return Err(Error::Argument(format!("`{name}` is null. Pass an array of {count}.")));
    }
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(Error::Overflow(format!("a list of {count}")));
    }
    Ok(())
}

/// Checks and borrows a list argument in host memory.
///
/// # Safety
/// `first` is null, or points to `count` elements that outlive the result.
#[inline(always)]
pub unsafe fn host_list<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    check_list(first, count, name)?;
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: as the caller promises.
    Ok(unsafe { std::slice::from_raw_parts(first.map_addr(host_mark::unmarked), count) })
}
