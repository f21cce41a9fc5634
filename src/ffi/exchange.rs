//! Entry points that build and run exchanges.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::handles::{self, ExchangeHandle, TeamHandle, WORLD, open_exchange, open_team};
use super::pointers::{check_list, host_list, write_result};
use super::{constants, status};
use crate::base::error::{Error, Result};
use crate::collective::arguments::{self, Caller};
use crate::collective::update::integer_at;
use crate::exchange::{Exchange, Pairing, Shape};
use crate::job::PROCESS;
use crate::lookup::ValidatedRanges;
use crate::lookup::on_host::OnHost;
use crate::lookup::resolve::Resolver;
use crate::team::{Collective, Team};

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
/// `handle` is as [`open_exchange`] requires. A piece in plain memory is valid whenever the exchange is under way.
pub(super) unsafe fn add_piece(
    handle: ExchangeHandle,
    pairing: PairingArguments,
    origin: impl Fn() -> Result<usize>,
    shape: impl FnOnce(&Team) -> Result<Shape>,
) -> Result<()> {
    // SAFETY: the caller vouches for the handle.
    let exchange = unsafe { open_exchange(handle) }?;
    let side = constants::side(pairing.side)?;
    let locate = |ranges: &mut ValidatedRanges, extent| ranges.add(&Resolver::new(PROCESS.view()), origin()?, extent);
    // SAFETY: the caller vouches for plain memory.
    unsafe { exchange.add(Pairing { side, pe: pairing.pe.into(), tag: pairing.tag }, shape, locate) }
}

/// Brings an index list for an exchange on `team` to the host.
///
/// # Safety
/// If `address` is a host address, `bytes` can be read there.
pub(super) unsafe fn index_list(team: &Team, address: usize, bytes: usize) -> Result<OnHost> {
    // SAFETY: as the caller promises.
    unsafe { arguments::index_list(Caller { process: PROCESS.view(), team }, address, bytes) }
}

/// Whether the program has created an exchange on any team but the world team.
static HAS_OTHER_TEAMS: AtomicBool = AtomicBool::new(false);

/// # Safety
/// As for [`open_team`].
unsafe fn create_on(function: &str, team: TeamHandle) -> ExchangeHandle {
    // SAFETY: as the caller promises.
    let handle = unsafe { open_team(team) }.and_then(|team| {
        team.check_open()?;
        Ok(handles::create_exchange(Exchange::new(team.clone(), ValidatedRanges::new(&PROCESS.registry))))
    });
    status::address_or_raise(function, handle)
}

#[inline(always)]
pub fn symmap_exchange_create() -> ExchangeHandle {
    // SAFETY: that is a team's handle.
    unsafe { create_on("symmap_exchange_create", WORLD) }
}

#[inline(always)]
pub unsafe fn symmap_exchange_create_on(team: TeamHandle) -> ExchangeHandle {
    HAS_OTHER_TEAMS.fetch_or(team != WORLD, Relaxed);
    // SAFETY: the header requires a team.
    unsafe { create_on("symmap_exchange_create_on", team) }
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
    let result =
        unsafe { add_piece(handle, PairingArguments { side, pe, tag }, || Ok(first), |_| Shape::contiguous(bytes)) };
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
    let result = unsafe { add_piece(handle, PairingArguments { side, pe, tag }, || Ok(first), shape) };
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
    let result = unsafe { add_piece(handle, PairingArguments { side, pe, tag }, || Ok(base), shape) };
    status::or_raise("symmap_exchange_add_indexed", result)
}

/// A PE with a bad handle still joins this collective call, so that every PE gets an error, unless the team is in doubt.
#[inline(always)]
pub unsafe fn symmap_exchange_commit(handle: ExchangeHandle) -> c_int {
    const FUNCTION: &str = "symmap_exchange_commit";
    // SAFETY: the header requires a handle that no other thread is using.
    match unsafe { open_exchange(handle) } {
        Ok(exchange) => {
            let result = exchange.commit();
            status::or_raise_on(exchange.team(), FUNCTION, result)
        }
        Err(error) if HAS_OTHER_TEAMS.load(Relaxed) => status::or_raise(FUNCTION, Err(error)),
        Err(error) => status::or_raise(
            FUNCTION,
            PROCESS.running().and_then(|job| Err(Collective::Commit.refuse(&job.world, error))),
        ),
    }
}

#[inline(always)]
pub unsafe fn symmap_exchange_start(handle: ExchangeHandle) -> c_int {
    // SAFETY: the header requires a handle that no other thread is using.
    status::or_raise("symmap_exchange_start", unsafe { open_exchange(handle) }.and_then(Exchange::start))
}

#[inline(always)]
pub unsafe fn symmap_exchange_test(handle: ExchangeHandle, done: *mut c_int) -> c_int {
    // SAFETY: the header requires a handle that no other thread is using.
    let test = || unsafe { open_exchange(handle) }?.test().map(c_int::from);
    // SAFETY: the header requires a place for the answer.
    status::or_raise("symmap_exchange_test", unsafe { write_result(done, "done", test) })
}

#[inline(always)]
pub unsafe fn symmap_exchange_wait(handle: ExchangeHandle) -> c_int {
    // SAFETY: the header requires a handle that no other thread is using.
    status::or_raise("symmap_exchange_wait", unsafe { open_exchange(handle) }.and_then(Exchange::wait))
}

/// It also works after `symmap_finalize`. Null is ignored.
#[inline(always)]
pub unsafe fn symmap_exchange_free(handle: ExchangeHandle) -> c_int {
    if handle == 0 {
        return 0;
    }
    // SAFETY: the header requires a handle that no other thread is using.
    let result = unsafe { open_exchange(handle) }.and_then(|exchange| {
        if exchange.can_be_waited_for() && exchange.team().is_open() {
            return Err(Error::Argument("the exchange is started, and can't be freed yet. Wait for it first.".into()));
        }
        Ok(())
    });
    if result.is_ok() {
        // SAFETY: the handle was just opened.
        unsafe { handles::release_exchange(handle) };
    }
    status::or_raise("symmap_exchange_free", result)
}
