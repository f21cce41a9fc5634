//! The host's part of communication inside kernels.

use std::ffi::c_int;

use symmap::Peers;
use symmap::ffi::status::checked;
use symmap::ffi::{Caller, job, memory};

use crate::status::{address_or_null, fill};

#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_get_peers(peers: *mut Peers) -> c_int {
    // SAFETY: the header demands a place for the result.
    checked("symmap_get_peers", unsafe { fill(peers, "peers", job::peers) })
}

symmap::with_caller!(#[unsafe(no_mangle)] pub fn symmap_device_signal_alloc => device_signal_alloc);

extern "C" fn device_signal_alloc(count: usize, caller: Caller) -> usize {
    address_or_null("symmap_device_signal_alloc", memory::allocate_device_signals(count, caller))
}
