//! Start, stop, scopes, and who this PE is.

use std::ffi::c_int;

use symmap::Scope;
use symmap::raw::offload::scope;
use symmap::raw::{heap, job};

use crate::status::{answer, bad_constant, checked};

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
    answer(heap::running().map(|heap| heap.my_pe.0 as c_int))
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_n_pes() -> c_int {
    answer(heap::running().map(|heap| heap.n_pes as c_int))
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_node_pe() -> c_int {
    answer(heap::running().map(|heap| heap.node_pe() as c_int))
}

// A scope decides whether later maps are collective, so an ignored failure would hang a peer.
#[unsafe(no_mangle)]
pub extern "C" fn symmap_scope_begin(which: c_int) -> c_int {
    let which = match which {
        1 => Ok(Scope::Local),
        2 => Ok(Scope::Symmetric),
        _ => Err(bad_constant("a scope", which, "SYMMAP_SCOPE_")),
    };
    checked("symmap_scope_begin", which.and_then(scope::begin))
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_scope_end() -> c_int {
    checked("symmap_scope_end", scope::end())
}
