//! The opaque pointer by which C and Fortran hold an exchange.
//!
//! A handle's memory is never deallocated. So a program that uses an exchange after freeing it gets an error in place
//! of a crash, at least until the handle is reused, which [`QUARANTINED`] puts off.

use std::collections::VecDeque;

use crate::base::error::{Error, Result};
use crate::exchange::Exchange;
use crate::sys::locks::Mutex;

/// What a `symmap_exchange *` points to. It holds `None` once the exchange is freed.
pub struct ExchangeHandle(Option<Exchange>);

/// The addresses of the freed handles, the oldest first.
static FREED: Mutex<VecDeque<usize>> = Mutex::new(VecDeque::new());

/// How many freed handles are kept out of use, so that a stale pointer doesn't soon name a new exchange.
const QUARANTINED: usize = 64;

/// Makes a handle that holds `exchange`.
pub fn create(exchange: Exchange) -> *mut ExchangeHandle {
    let mut freed = FREED.lock();
    let reusable = if freed.len() > QUARANTINED { freed.pop_front() } else { None };
    let handle = match reusable {
        Some(address) => address as *mut ExchangeHandle,
        None => Box::into_raw(Box::new(ExchangeHandle(None))),
    };
    // SAFETY: the handle is new or freed, so nothing else uses it.
    unsafe { (*handle).0 = Some(exchange) };
    handle
}

/// Borrows the exchange that a handle holds.
///
/// # Safety
/// `handle` is null or a result of [`create`], and no other thread is using it.
#[inline(always)]
pub unsafe fn open<'a>(handle: *mut ExchangeHandle) -> Result<&'a mut Exchange> {
    // SAFETY: as the caller promises.
    unsafe { handle.as_mut() }.and_then(|handle| handle.0.as_mut()).ok_or_else(|| no_exchange(handle))
}

#[cold]
fn no_exchange(handle: *mut ExchangeHandle) -> Error {
    if handle.is_null() {
        Error::Argument("the exchange is null. Pass a result of symmap_exchange_create().".into())
    } else {
        Error::Freed("the exchange is already freed. Create a new one.".into())
    }
}

/// Drops a handle's exchange, and keeps the handle for reuse.
///
/// # Safety
/// [`open`] has just succeeded on `handle`, and its result is no longer used.
pub unsafe fn release(handle: *mut ExchangeHandle) {
    // SAFETY: as the caller promises.
    unsafe { (*handle).0 = None };
    FREED.lock().push_back(handle as usize);
}
