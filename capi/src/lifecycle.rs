//! Start, stop, scopes, and who this PE is.

use std::ffi::c_int;

use symmap::ffi::constants::scope;
use symmap::ffi::job;
use symmap::ffi::status::{answer, checked};

#[unsafe(no_mangle)]
pub extern "C" fn symmap_init() -> c_int {
    checked("symmap_init", job::init(true).map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_finalize() -> c_int {
    checked("symmap_finalize", job::finalize())
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_my_pe() -> c_int {
    answer(job::my_pe().map(|pe| pe.0 as c_int))
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_n_pes() -> c_int {
    answer(job::n_pes().map(|count| count as c_int))
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_node_pe() -> c_int {
    answer(job::node_pe().map(|pe| pe as c_int))
}

// A scope decides whether later maps are collective, so an ignored failure would hang a peer.
#[unsafe(no_mangle)]
pub extern "C" fn symmap_scope_begin(which: c_int) -> c_int {
    checked("symmap_scope_begin", scope(which).and_then(job::begin_scope))
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_set_default_scope(which: c_int) -> c_int {
    checked("symmap_set_default_scope", scope(which).map(job::set_default_scope))
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_scope_end() -> c_int {
    checked("symmap_scope_end", job::end_scope())
}
