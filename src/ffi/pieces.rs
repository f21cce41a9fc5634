//! Entry points that add pieces to an exchange.

use super::addresses::address_in_copy;
use super::constants::NO_COPY;
use super::exchange::on_exchange;
use super::handles::ExchangeHandle;
use super::pointers::{check_list, host_list};
use super::{constants, status};
use crate::base::error::Result;
use crate::collective::arguments::{self, Caller};
use crate::collective::update::integer_at;
use crate::exchange::{Exchange, Pairing, Shape};
use crate::job::PROCESS;
use crate::lookup::on_host::OnHost;
use crate::lookup::resolve::Resolver;
use crate::lookup::{ValidatedRanges, host_mark};
use crate::team::Team;
use std::ffi::c_int;

/// The arguments by which a piece is matched with a piece of another PE.
pub(super) struct PairingArguments {
    /// `SYMMAP_SEND` or `SYMMAP_RECEIVE`.
    pub side: c_int,
    pub pe: c_int,
    pub tag: c_int,
}

/// Adds a piece to an exchange. The offsets of `shape` count from `origin`, in the `copy` that Fortran has named. Which copy is
/// meant makes no difference to an offset from a base.
///
/// `shape` is a closure because a piece for a negative PE is skipped, and its other arguments need not be valid.
///
/// # Safety
/// `handle` is as [`open_exchange`](super::handles::open_exchange) requires. A piece in plain memory is valid whenever the exchange is under way.
pub(super) unsafe fn add_piece(
    handle: ExchangeHandle,
    PairingArguments { side, pe, tag }: PairingArguments,
    (origin, copy): (usize, c_int),
    shape: impl FnOnce(&Team) -> Result<Shape>,
) -> Result<()> {
    let add = |exchange: &mut Exchange| {
        let pairing = Pairing { side: constants::side(side)?, pe: pe.into(), tag };
        if let Some(base) = exchange.base() {
            let offset = host_mark::unmarked(origin).wrapping_sub(base.address) as isize;
            return exchange.add_at_offset(pairing, shape, offset);
        }
        let locate = |ranges: &mut ValidatedRanges, extent| {
            ranges.add(&Resolver::new(PROCESS.view()), address_in_copy(origin, copy)?, extent)
        };
        // SAFETY: the caller vouches for plain memory.
        unsafe { exchange.add(pairing, shape, locate) }
    };
    // SAFETY: the caller vouches for the handle.
    unsafe { on_exchange(handle, add) }
}

/// Brings an index list for an exchange on `team` to the host.
///
/// # Safety
/// If `address` is a host address, `bytes` can be read there.
pub(super) unsafe fn index_list(team: &Team, address: usize, bytes: usize) -> Result<OnHost> {
    // SAFETY: as the caller promises.
    unsafe { arguments::index_list(Caller { process: PROCESS.view(), team }, address, bytes) }
}

#[inline(always)]
pub unsafe fn symmap_exchange_add(
    handle: ExchangeHandle,
    side: c_int,
    pe: c_int,
    tag: c_int,
    first: usize,
    bytes: usize,
) -> c_int {
    // SAFETY: the header requires a handle and a valid piece.
    let result = unsafe {
        add_piece(handle, PairingArguments { side, pe, tag }, (first, NO_COPY), |_| Shape::contiguous(bytes))
    };
    status::or_raise("symmap_exchange_add", result)
}

#[inline(always)]
pub unsafe fn symmap_exchange_add_block(
    handle: ExchangeHandle,
    side: c_int,
    pe: c_int,
    tag: c_int,
    first: usize,
    element_bytes: usize,
    rank: c_int,
    counts: *const usize,
    strides: *const isize,
) -> c_int {
    let shape = |_: &Team| {
        let rank = Shape::check_rank(rank.into())?;
        // SAFETY: the header requires `rank` counts.
        let counts = unsafe { host_list(counts, rank, "counts") }?;
        // SAFETY: the header requires `rank` strides.
        let strides = unsafe { host_list(strides, rank, "strides") }?;
        let dimensions: Vec<_> = counts.iter().copied().zip(strides.iter().copied()).collect();
        Shape::block(element_bytes, &dimensions, element_bytes)
    };
    // SAFETY: the header requires a handle and a valid piece.
    let result = unsafe { add_piece(handle, PairingArguments { side, pe, tag }, (first, NO_COPY), shape) };
    status::or_raise("symmap_exchange_add_block", result)
}

#[inline(always)]
pub unsafe fn symmap_exchange_add_indexed(
    handle: ExchangeHandle,
    side: c_int,
    pe: c_int,
    tag: c_int,
    base: usize,
    element_bytes: usize,
    indices: *const i64,
    count: usize,
) -> c_int {
    let shape = |team: &Team| {
        check_list(indices, count, "indices")?;
        // SAFETY: the header requires `count` indices.
        let on_host = unsafe { index_list(team, indices as usize, count * size_of::<i64>()) }?;
        // SAFETY: `on_host` holds `count` indices.
        let indices = (0..count).map(|position| unsafe { integer_at(on_host.address, size_of::<i64>(), position) });
        Shape::list(element_bytes, indices, 0)
    };
    // SAFETY: the header requires a handle and a valid piece.
    let result = unsafe { add_piece(handle, PairingArguments { side, pe, tag }, (base, NO_COPY), shape) };
    status::or_raise("symmap_exchange_add_indexed", result)
}
