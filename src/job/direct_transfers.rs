//! Finds out whether the program may reach a peer's buffer without symmap's check for a doubtful pair.
//!
//! That check is normally made when a buffer is first used on another PE. Two kinds of program bypass it, so for them a doubtful pair
//! must be an error at the allocation. One calls OpenSHMEM or NVSHMEM itself, with device addresses. The other is written in Rust, where
//! a buffer is looked up only once, when it is allocated.

use std::ffi::CStr;

use crate::diag::report;
use crate::sys::loader::{self, Object};

/// How the names of OpenSHMEM's and NVSHMEM's functions start.
const PREFIXES: [&str; 5] = ["shmem_", "shmemx_", "pshmem_", "nvshmem_", "nvshmemx_"];

/// How the names of the functions that move no data continue after the prefix. Any other function may move data. `ds_reset` is an
/// internal one, which Open MPI's components call.
const HARMLESS: &str = "init finalize global_exit my_pe n_pes query info barrier sync quiet fence malloc calloc realloc align \
    free partition team ctx_create ctx_destroy ctx_quiet ctx_fence pe_accessible addr_accessible ds_reset";

fn may_move_data(symbol: &CStr) -> bool {
    let call = symbol.to_str().ok().and_then(|name| PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)));
    call.is_some_and(|call| !HARMLESS.split_whitespace().any(|harmless| call.starts_with(harmless)))
}

/// Whether this is a Rust program, or any loaded object but symmap imports a function that may move data.
pub fn bypasses_lookup() -> bool {
    // An object that defines such functions is one of the libraries, or a profiler of theirs, and not the program.
    let is_library = |object: &Object| object.symbol(c"shmem_putmem").or(object.symbol(c"nvshmem_putmem")).is_some();
    let is_own = |object: &Object| Object::own().is_some_and(|own| own.is(object));
    let callers = loader::objects_where(|object| !is_library(object) && object.refers_to(may_move_data));
    report::is_rust_program() || !callers.iter().all(is_own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_libraries_calls_on_data_count() {
        let moving =
            [c"shmem_putmem", c"shmem_long_p", c"shmem_int_fadd", c"shmem_broadcast64", c"nvshmemx_putmem_on_stream"];
        assert!(moving.into_iter().all(may_move_data));
        let others =
            [c"shmem_barrier_all", c"shmem_info_get_name", c"shmem_partition_malloc", c"oshmem_output", c"puts"];
        assert!(!others.into_iter().any(may_move_data));
    }
}
