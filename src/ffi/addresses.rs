//! Entry points that answer questions about an address, or turn it into another.

use std::ffi::c_int;

use super::constants::{self, WhichCopy};
use super::pointers::write_result;
use super::status;
use crate::base::error::Result;
use crate::job::PROCESS;
use crate::kernel::Peers;
use crate::lookup::copies;
use crate::rma::by_address;

#[inline(always)]
pub fn symmap_ptr(address: usize, pe: c_int) -> usize {
    status::address_or_record(by_address::peer_address(&PROCESS, address, pe.into()))
}

#[inline(always)]
pub fn symmap_at(buffer: usize, offset: usize) -> usize {
    status::address_or_record(by_address::at(&PROCESS, buffer, offset))
}

// The results of the next two go straight into other calls. They raise their errors, so that the program is told the
// real cause, and not that a later argument is null.

#[inline(always)]
pub fn symmap_host_copy(address: usize) -> usize {
    status::address_or_raise("symmap_host_copy", copies::host_copy(&PROCESS.registry, address))
}

#[inline(always)]
pub fn symmap_device_copy(address: usize) -> usize {
    status::address_or_raise("symmap_device_copy", copies::device_copy(PROCESS.view(), address))
}

#[inline(always)]
pub fn symmap_is_symmetric(address: usize) -> c_int {
    by_address::is_symmetric(&PROCESS, address).into()
}

#[inline(always)]
pub unsafe fn symmap_size_on(buffer: usize, pe: c_int, bytes: *mut usize) -> c_int {
    // SAFETY: the header requires a place for the size.
    status::or_record(unsafe { write_result(bytes, "bytes", || by_address::size_on(&PROCESS, buffer, pe.into())) })
}

#[inline(always)]
pub unsafe fn symmap_get_peers(peers: *mut Peers) -> c_int {
    // SAFETY: the header requires a place for the result.
    status::or_raise("symmap_get_peers", unsafe { write_result(peers, "peers", || PROCESS.running()?.peers()) })
}

/// The address of one copy of mapped data. `copy` is a `SYMMAP_COPY_` constant, or `NO_COPY` to leave `address` as it
/// is.
pub(super) fn address_in_copy(address: usize, copy: c_int) -> Result<usize> {
    match constants::copy(copy)? {
        None => Ok(address),
        Some(WhichCopy::Host) => copies::host_copy(&PROCESS.registry, address),
        Some(WhichCopy::Device) => copies::device_copy(PROCESS.view(), address),
    }
}
