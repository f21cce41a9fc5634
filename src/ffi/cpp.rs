//! Entry points for `symmap.hpp`, which knows the lengths of its arrays, and takes index lists of any integer type.

use std::ffi::{CStr, c_char, c_int};

use super::constants::NO_COPY;
use super::exchange::{on_exchange, reverse, start_on};
use super::handles::{ExchangeHandle, TeamHandle, open_team};
use super::pieces::{PairingArguments, add_piece, index_list};
use super::pointers::host_list;
use super::status;
use crate::base::error::{Error, Result};
use crate::exchange::{Exchange, Shape};
use crate::team::{Collective, Team};

/// The integer in `bytes`, of which there are 1, 2, 4 or 8. It saturates.
fn integer_in(bytes: &[u8], is_signed: bool) -> i64 {
    use bytemuck::pod_read_unaligned as read;
    match (bytes.len(), is_signed) {
        (1, true) => read::<i8>(bytes).into(),
        (1, false) => read::<u8>(bytes).into(),
        (2, true) => read::<i16>(bytes).into(),
        (2, false) => read::<u16>(bytes).into(),
        (4, true) => read::<i32>(bytes).into(),
        (4, false) => read::<u32>(bytes).into(),
        (_, true) => read(bytes),
        (_, false) => read::<u64>(bytes).try_into().unwrap_or(i64::MAX),
    }
}

#[inline(always)]
pub unsafe fn symmap_impl_exchange_add_indexed(
    handle: ExchangeHandle,
    side: c_int,
    pe: c_int,
    tag: c_int,
    base: usize,
    element_bytes: usize,
    elements: usize,
    indices: usize,
    index_bytes: usize,
    is_signed: c_int,
    count: usize,
) -> c_int {
    let shape = |team: &Team| {
        let bytes = count.saturating_mul(index_bytes);
        // SAFETY: the header passes the list's own size.
        let on_host = unsafe { index_list(team, indices, bytes) }?;
        // SAFETY: `on_host` holds the whole list.
        let list = unsafe { host_list(on_host.address as *const u8, bytes, "indices") }?;
        let indices = list.chunks_exact(index_bytes).map(|index| integer_in(index, is_signed != 0));
        Shape::list_within(elements, element_bytes, indices, 0)
    };
    // SAFETY: the header requires a handle, and an array that outlives the exchange's use.
    let result = unsafe { add_piece(handle, PairingArguments { side, pe, tag }, (base, NO_COPY), shape) };
    status::or_raise("symmap_exchange_add_indexed", result)
}

/// Checks that arrays of these `sizes` hold the pieces. With no base, the start has the better error.
fn check_sizes(exchange: &Exchange, sizes: &[usize]) -> Result<()> {
    let Some(base) = exchange.base() else { return Ok(()) };
    let check = |(index, &bytes)| base.check_size(format_args!("array {index} of the start, counted from 0,"), bytes);
    sizes.iter().enumerate().try_for_each(check)
}

#[inline(always)]
pub unsafe fn symmap_impl_exchange_start_on(
    handle: ExchangeHandle,
    count: usize,
    arrays: *const usize,
    sizes: *const usize,
) -> c_int {
    // SAFETY: the header requires a handle, and passes `count` arrays with their sizes.
    let result = unsafe {
        on_exchange(handle, |exchange| {
            check_sizes(exchange, host_list(sizes, count, "sizes")?)?;
            let arrays = host_list(arrays, count, "arrays")?;
            start_on(exchange, count, |index| Ok(arrays[index]))
        })
    };
    status::or_raise("symmap_exchange_start_on", result)
}

fn call_named(function: &str) -> Collective {
    match function {
        "symmap_team_allreduce" => Collective::Allreduce,
        "symmap_team_reduce" => Collective::Reduce,
        "symmap_team_allgather" => Collective::Allgather,
        "symmap_team_allgatherv" => Collective::Allgatherv,
        "symmap_team_alltoall" => Collective::Alltoall,
        "symmap_team_alltoallv" => Collective::Alltoallv,
        "symmap_halo_create" => Collective::Halo,
        _ => unreachable!("the header checks no other call"),
    }
}

/// Joins the collective call that is named `function` only to make it fail on every PE, with the `text` of the header's own check.
#[inline(always)]
pub unsafe fn symmap_impl_refuse_call(team: TeamHandle, function: *const c_char, text: *const c_char) -> c_int {
    // SAFETY: the header passes two C strings.
    let [function, text] = [function, text].map(|string| unsafe { CStr::from_ptr(string) }.to_string_lossy());
    let error = Error::Argument(text.into_owned());
    // SAFETY: the header passes its team.
    match unsafe { open_team(team) } {
        Ok(team) => status::or_raise_on(team, &function, Err(call_named(&function).refuse(team, error))),
        Err(error) => status::or_raise(&function, Err(error)),
    }
}

/// The same for `symmap_exchange_reverse`.
#[inline(always)]
pub unsafe fn symmap_impl_refuse_reverse(handle: ExchangeHandle, text: *const c_char) -> c_int {
    // SAFETY: the header passes a C string.
    let error = Error::Argument(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned());
    // SAFETY: the header passes its exchange. No reverse is made, so nothing is written.
    unsafe { reverse(handle, Err(error)) }.status
}
