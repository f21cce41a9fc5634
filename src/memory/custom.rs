//! The kinds that the program has registered.

use std::ffi::{c_int, c_void};

use super::kind::{CustomKind, Kind};
use crate::base::error::{Error, Result};
use crate::openmp::{AllocateFn, FreeFn};
use crate::sys::locks::RwLock;

/// The program's two functions for one kind.
#[derive(Clone, Copy)]
pub(super) struct CustomFunctions {
    pub allocate: AllocateFn,
    pub free: FreeFn,
}

/// Indexed by the number in a [`CustomKind`].
static REGISTERED: RwLock<Vec<CustomFunctions>> = RwLock::new(Vec::new());

/// Makes a kind of an allocator and its deallocator. The same pair always gives the same kind.
///
/// Both get the block's device, or -1 for the default. They may use blocks of the built-in kinds.
///
/// # Errors
/// There are 65,536 such kinds already.
///
/// # Safety
/// The two behave as `malloc` and `free`, on any thread, for the rest of the process's life.
pub unsafe fn register(
    allocate: unsafe extern "C" fn(bytes: usize, device: c_int) -> *mut c_void,
    free: unsafe extern "C" fn(address: *mut c_void, device: c_int),
) -> Result<Kind> {
    let mut registered = REGISTERED.write();
    let known = registered
        .iter()
        .position(|kind| std::ptr::fn_addr_eq(kind.allocate, allocate) && std::ptr::fn_addr_eq(kind.free, free));
    let index = u16::try_from(known.unwrap_or(registered.len()))
        .map_err(|_| Error::Unsupported("65536 kinds are registered, which is the most. Reuse one.".into()))?;
    if known.is_none() {
        registered.push(CustomFunctions { allocate, free });
    }
    Ok(Kind::Custom(CustomKind(index)))
}

/// The kind that was registered as number `index`, from 0.
pub fn nth(index: usize) -> Option<Kind> {
    (index < REGISTERED.read().len()).then_some(Kind::Custom(CustomKind(index as u16)))
}

pub(super) fn functions_of(kind: CustomKind) -> CustomFunctions {
    REGISTERED.read()[usize::from(kind.0)]
}
