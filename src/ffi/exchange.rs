//! Entry points that build and run exchanges.

use std::ffi::c_int;

use super::exchange_handle::{self, ExchangeHandle, open};
use super::pointers::{check_list, host_list, write_result};
use super::{constants, status};
use crate::base::error::{Error, Result};
use crate::collective::arguments;
use crate::collective::update::integer_at;
use crate::exchange::{Exchange, Pairing, Shape};
use crate::job::{Job, PROCESS};
use crate::lookup::ValidatedRanges;
use crate::lookup::resolve::Resolver;

/// The arguments by which a piece is matched with a piece of another PE.
pub(super) struct PairingArguments {
    /// `SYMMAP_SEND` or `SYMMAP_RECEIVE`.
    pub side: c_int,
    pub pe: c_int,
    pub tag: c_int,
}

/// Adds a piece to an exchange. `origin` gives the address from which the offsets of `shape` count.
///
/// Both are closures because a piece for a negative PE is skipped, and its other arguments need not be valid.
///
/// # Safety
/// `handle` is as [`open`] requires. A piece in plain memory is valid whenever the exchange is under way.
pub(super) unsafe fn add_piece(
    handle: *mut ExchangeHandle,
    pairing: PairingArguments,
    origin: impl Fn() -> Result<usize>,
    shape: impl FnOnce() -> Result<Shape>,
) -> Result<()> {
    // SAFETY: the caller vouches for the handle.
    let exchange = unsafe { open(handle) }?;
    let side = constants::side(pairing.side)?;
    let locate =
        |ranges: &mut ValidatedRanges, extent| ranges.add(&Resolver::new(PROCESS.running()?), origin()?, extent);
    // SAFETY: the caller vouches for plain memory.
    unsafe { exchange.add(Pairing { side, pe: pairing.pe.into(), tag: pairing.tag }, shape, locate) }
}

#[inline(always)]
pub fn symmap_exchange_create() -> *mut ExchangeHandle {
    let handle = PROCESS.running().map(|job| {
        exchange_handle::create(Exchange::new(&job.world, ValidatedRanges::new(job.heap.registry))) as usize
    });
    status::address_or_raise("symmap_exchange_create", handle) as *mut ExchangeHandle
}

#[inline(always)]
pub unsafe fn symmap_exchange_add(
    handle: *mut ExchangeHandle,
    side: c_int,
    pe: c_int,
    tag: c_int,
    first: usize,
    bytes: usize,
) -> c_int {
    // SAFETY: the header requires a handle and a valid piece.
    let result =
        unsafe { add_piece(handle, PairingArguments { side, pe, tag }, || Ok(first), || Shape::contiguous(bytes)) };
    status::or_raise("symmap_exchange_add", result)
}

#[inline(always)]
pub unsafe fn symmap_exchange_add_block(
    handle: *mut ExchangeHandle,
    side: c_int,
    pe: c_int,
    tag: c_int,
    first: usize,
    element_bytes: usize,
    rank: c_int,
    counts: *const usize,
    strides: *const isize,
) -> c_int {
    let shape = || {
        let rank = Shape::check_rank(rank.into())?;
        // SAFETY: the header requires `rank` counts.
        let counts = unsafe { host_list(counts, rank, "counts") }?;
        // SAFETY: the header requires `rank` strides.
        let strides = unsafe { host_list(strides, rank, "strides") }?;
        let dimensions: Vec<_> = counts.iter().copied().zip(strides.iter().copied()).collect();
        Shape::block(element_bytes, &dimensions, element_bytes)
    };
    // SAFETY: the header requires a handle and a valid piece.
    let result = unsafe { add_piece(handle, PairingArguments { side, pe, tag }, || Ok(first), shape) };
    status::or_raise("symmap_exchange_add_block", result)
}

#[inline(always)]
pub unsafe fn symmap_exchange_add_indexed(
    handle: *mut ExchangeHandle,
    side: c_int,
    pe: c_int,
    tag: c_int,
    base: usize,
    element_bytes: usize,
    indices: *const i64,
    count: usize,
) -> c_int {
    let shape = || {
        check_list(indices, count, "indices")?;
        // SAFETY: the header requires `count` indices.
        let on_host = unsafe { arguments::index_list(PROCESS.running()?, indices as usize, count * size_of::<i64>()) }?;
        // SAFETY: `on_host` holds `count` indices.
        let indices = (0..count).map(|position| unsafe { integer_at(on_host.address, size_of::<i64>(), position) });
        Shape::list(element_bytes, indices, 0)
    };
    // SAFETY: the header requires a handle and a valid piece.
    let result = unsafe { add_piece(handle, PairingArguments { side, pe, tag }, || Ok(base), shape) };
    status::or_raise("symmap_exchange_add_indexed", result)
}

/// A PE with a bad handle still joins this collective call, so that every PE gets an error.
#[inline(always)]
pub unsafe fn symmap_exchange_commit(handle: *mut ExchangeHandle) -> c_int {
    // SAFETY: the header requires a handle that no other thread is using.
    let commit = |job: &'static Job| Exchange::commit(&job.world, unsafe { open(handle) });
    status::or_raise("symmap_exchange_commit", PROCESS.running().and_then(commit))
}

#[inline(always)]
pub unsafe fn symmap_exchange_start(handle: *mut ExchangeHandle) -> c_int {
    // SAFETY: the header requires a handle that no other thread is using.
    status::or_raise("symmap_exchange_start", unsafe { open(handle) }.and_then(Exchange::start))
}

#[inline(always)]
pub unsafe fn symmap_exchange_test(handle: *mut ExchangeHandle, done: *mut c_int) -> c_int {
    // SAFETY: the header requires a handle that no other thread is using.
    let test = || unsafe { open(handle) }?.test().map(c_int::from);
    // SAFETY: the header requires a place for the answer.
    status::or_raise("symmap_exchange_test", unsafe { write_result(done, "done", test) })
}

#[inline(always)]
pub unsafe fn symmap_exchange_wait(handle: *mut ExchangeHandle) -> c_int {
    // SAFETY: the header requires a handle that no other thread is using.
    status::or_raise("symmap_exchange_wait", unsafe { open(handle) }.and_then(Exchange::wait))
}

/// It also works after `symmap_finalize`. Null is ignored.
#[inline(always)]
pub unsafe fn symmap_exchange_free(handle: *mut ExchangeHandle) -> c_int {
    if handle.is_null() {
        return 0;
    }
    // SAFETY: the header requires a handle that no other thread is using.
    let result = unsafe { open(handle) }.and_then(|exchange| {
        if exchange.can_be_waited_for() && PROCESS.running().is_ok() {
            return Err(Error::Argument("the exchange is started, and can't be freed yet. Wait for it first.".into()));
        }
        Ok(())
    });
    if result.is_ok() {
        // SAFETY: the handle was just opened.
        unsafe { exchange_handle::release(handle) };
    }
    status::or_raise("symmap_exchange_free", result)
}
