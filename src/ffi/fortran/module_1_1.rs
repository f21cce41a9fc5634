//! Entry points that programs built with the Fortran module of release 1.1 call. That module had no `copy=`.

use std::ffi::c_int;
use std::ptr::null;

use super::layout::Descriptor;
use super::{collectives, exchange, rma};
use crate::ffi::constants::NO_COPY;
use crate::ffi::handles::ExchangeHandle;
use crate::rma::reference::Words;

/// Defines entry points that call another with their own arguments, between the given ones.
macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) => $module:ident::$target:ident($([$first:expr],)? .., $($extra:expr),*);)*) => {$(
        #[inline(always)]
        pub unsafe fn $name($($argument: $type),*) -> c_int {
            // SAFETY: the two functions have one contract.
            unsafe { $module::$target($($first,)? $($argument,)* $($extra),*) }
        }
    )*};
}

forward! {
    symmap_exchange_add_f(handle: ExchangeHandle, side: c_int, pe: c_int, tag: c_int, section: *const Descriptor)
        => exchange::symmap_exchange_add_copy_f(.., NO_COPY);
    symmap_exchange_add_indexed_f(
        handle: ExchangeHandle, side: c_int, pe: c_int, tag: c_int,
        array: *const Descriptor, indices: *const Descriptor
    ) => exchange::symmap_exchange_add_indexed_copy_f(.., NO_COPY, NO_COPY);
    symmap_allreduce_f(dest: *const Descriptor, source: *const Descriptor, op: c_int)
        => collectives::symmap_team_allreduce_f([null()], .., NO_COPY, NO_COPY);
    symmap_broadcast_f(data: *const Descriptor, root: c_int)
        => collectives::broadcast([null()], .., NO_COPY);
    symmap_allgather_f(dest: *const Descriptor, source: *const Descriptor)
        => collectives::symmap_team_allgather_f([null()], .., NO_COPY, NO_COPY);
    symmap_alltoall_f(dest: *const Descriptor, source: *const Descriptor)
        => collectives::symmap_team_alltoall_f([null()], .., NO_COPY, NO_COPY);
    symmap_update_f(
        table: *const Descriptor, op: c_int,
        pes: *const Descriptor, indices: *const Descriptor, values: *const Descriptor
    ) => collectives::symmap_update_copy_f(.., NO_COPY, NO_COPY, NO_COPY);
    symmap_ref_put_f(words: *const Words, offset: usize, source: *const Descriptor)
        => rma::symmap_ref_put_copy_f(.., NO_COPY);
    symmap_ref_get_f(dest: *const Descriptor, words: *const Words, offset: usize)
        => rma::symmap_ref_get_copy_f(.., NO_COPY);
}
