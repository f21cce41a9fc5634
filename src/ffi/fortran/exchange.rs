//! Entry points that add Fortran arrays to an exchange.

use std::ffi::c_int;

use super::descriptor::{ArrayArgument, Descriptor};
use crate::base::error::Error;
use crate::collective::update::integer_at;
use crate::exchange::Shape;
use crate::ffi::exchange::{PairingArguments, add_piece, index_list};
use crate::ffi::handles::ExchangeHandle;
use crate::ffi::status;
use crate::team::Team;

#[inline(always)]
pub unsafe fn symmap_exchange_add_copy_f(
    handle: ExchangeHandle,
    side: c_int,
    pe: c_int,
    tag: c_int,
    section: *const Descriptor,
    copy: c_int,
) -> c_int {
    // SAFETY: the compiler makes the descriptor.
    let section = unsafe { ArrayArgument::new(section, copy) };
    let pairing = PairingArguments { side, pe, tag };
    // SAFETY: the module requires a handle, and a section that outlives the exchange's use.
    let result = unsafe { add_piece(handle, pairing, || section.address(), |_| section.shape("section")) };
    status::or_raise("symmap_exchange_add", result)
}

/// The indices count from 1, in the order of the array's elements.
#[inline(always)]
pub unsafe fn symmap_exchange_add_indexed_copy_f(
    handle: ExchangeHandle,
    side: c_int,
    pe: c_int,
    tag: c_int,
    array: *const Descriptor,
    indices: *const Descriptor,
    copy: c_int,
    indices_copy: c_int,
) -> c_int {
    // SAFETY: the compiler makes the descriptor.
    let array = unsafe { ArrayArgument::new(array, copy) };
    // SAFETY: the compiler makes the descriptor.
    let indices = unsafe { ArrayArgument::new(indices, indices_copy) };
    let shape = |team: &Team| {
        let array = array.contiguous_as_passed("array")?;
        let list = indices.contiguous("indices")?;
        list.check_integers()?;
        // SAFETY: the size is the list's own.
        let on_host = unsafe { index_list(team, list.address, list.bytes()) }?;
        // SAFETY: `on_host` holds the whole list.
        let indices =
            (0..list.count).map(|position| unsafe { integer_at(on_host.address, list.element_bytes, position) });
        if let Some(index) = indices.clone().find(|&index| index > array.count as i64) {
            return Err(Error::Argument(format!(
                "the list has the index {index}, but the array has {} elements.",
                array.count
            )));
        }
        Shape::list(array.element_bytes, indices, 1)
    };
    // SAFETY: the module requires a handle, and an array that outlives the exchange's use.
    let result = unsafe { add_piece(handle, PairingArguments { side, pe, tag }, || array.address(), shape) };
    status::or_raise("symmap_exchange_add_indexed", result)
}
