//! Entry points that build and run exchanges.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::addresses::address_in_copy;
use super::constants::NO_COPY;
use super::handles::{self, ExchangeHandle, TeamHandle, WORLD, open_exchange, open_team};
use super::pointers::{check_list, host_list, write_result};
use super::{constants, status};
use crate::base::error::{Error, Result};
use crate::collective::arguments::{self, Caller};
use crate::collective::update::integer_at;
use crate::exchange::{Base, Exchange, HaloArguments, HaloDimension, Pairing, Shape};
use crate::job::PROCESS;
use crate::lookup::on_host::OnHost;
use crate::lookup::resolve::Resolver;
use crate::lookup::{ValidatedRanges, host_mark};
use crate::team::{Collective, Team};

/// The arguments by which a piece is matched with a piece of another PE.
pub(super) struct PairingArguments {
    /// `SYMMAP_SEND` or `SYMMAP_RECEIVE`.
    pub side: c_int,
    pub pe: c_int,
    pub tag: c_int,
}

/// Makes `call` on an exchange, and has its error name that.
///
/// # Safety
/// As for [`open_exchange`].
#[inline(always)]
pub(super) unsafe fn on_exchange<T>(
    handle: ExchangeHandle,
    call: impl FnOnce(&mut Exchange) -> Result<T>,
) -> Result<T> {
    // SAFETY: as the caller promises.
    let exchange = unsafe { open_exchange(handle) }?;
    match call(exchange) {
        Ok(value) => Ok(value),
        Err(error) => Err(exchange.name_in(error)),
    }
}

/// Adds a piece to an exchange. The offsets of `shape` count from `origin`, in the `copy` that Fortran has named. Which copy is
/// meant makes no difference to an offset from a base.
///
/// `shape` is a closure because a piece for a negative PE is skipped, and its other arguments need not be valid.
///
/// # Safety
/// `handle` is as [`open_exchange`] requires. A piece in plain memory is valid whenever the exchange is under way.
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

/// Gives the status of the collective `function` on `team`, and the handle of the exchange that it has `made`, or 0.
fn handle_or_raise(team: &Team, function: &str, made: Result<Exchange>) -> (c_int, ExchangeHandle) {
    match made {
        Ok(exchange) => (0, handles::create_exchange(exchange)),
        Err(error) => (status::or_raise_on(team, function, Err(error)), 0),
    }
}

/// Gives the status, and the halo's handle or 0.
///
/// # Safety
/// As for [`open_team`].
pub(super) unsafe fn create_halo(team: TeamHandle, arguments: Result<HaloArguments>) -> (c_int, ExchangeHandle) {
    const FUNCTION: &str = "symmap_halo_create";
    HAS_OTHER_TEAMS.fetch_or(team != WORLD, Relaxed);
    // SAFETY: as the caller promises.
    match unsafe { open_team(team) } {
        Ok(team) => {
            let made = Exchange::halo(team.clone(), ValidatedRanges::new(&PROCESS.registry), arguments);
            handle_or_raise(team, FUNCTION, made)
        }
        Err(error) => (status::or_raise(FUNCTION, Err(error)), 0),
    }
}

#[inline(always)]
pub unsafe fn symmap_halo_create(
    team: TeamHandle,
    element_bytes: usize,
    rank: c_int,
    extents: *const usize,
    widths: *const usize,
    neighbours: *const c_int,
    corners: c_int,
) -> ExchangeHandle {
    let arguments = HaloArguments::check_rank(rank.into()).and_then(|rank| {
        // SAFETY: the header requires `rank` extents.
        let extents = unsafe { host_list(extents, rank, "extents") }?;
        // SAFETY: the header requires `rank` widths.
        let widths = unsafe { host_list(widths, rank, "widths") }?;
        // SAFETY: the header requires two neighbours for each dimension.
        let neighbours = unsafe { host_list(neighbours, 2 * rank, "neighbours") }?;
        let dimension = |index: usize| HaloDimension {
            extent: extents[index],
            width: widths[index],
            neighbours: [neighbours[2 * index].into(), neighbours[2 * index + 1].into()],
        };
        Ok(HaloArguments { element_bytes, dimensions: (0..rank).map(dimension).collect(), has_corners: corners != 0 })
    });
    // SAFETY: the header requires a team.
    let (_, halo) = unsafe { create_halo(team, arguments) };
    halo
}

/// Gives the status, and the new exchange's handle or 0.
///
/// # Safety
/// As for [`open_exchange`], and the pieces that it sends can be written.
pub(super) unsafe fn reverse(handle: ExchangeHandle, kind: c_int, op: c_int) -> (c_int, ExchangeHandle) {
    const FUNCTION: &str = "symmap_exchange_reverse";
    // SAFETY: as the caller promises.
    match unsafe { open_exchange(handle) } {
        Ok(exchange) => {
            // SAFETY: as the caller promises.
            let made = unsafe { exchange.reverse(constants::on_receipt(kind, op)) };
            handle_or_raise(exchange.team(), FUNCTION, made.map_err(|error| exchange.name_in(error)))
        }
        Err(error) => (refuse_commit(FUNCTION, error), 0),
    }
}

#[inline(always)]
pub unsafe fn symmap_exchange_reverse(handle: ExchangeHandle, kind: c_int, op: c_int) -> ExchangeHandle {
    // SAFETY: the header requires a handle whose pieces can all be written.
    let (_, reverse) = unsafe { reverse(handle, kind, op) };
    reverse
}

#[inline(always)]
pub unsafe fn symmap_exchange_set_base(handle: ExchangeHandle, base: usize) -> c_int {
    // SAFETY: the header requires a handle that no other thread is using.
    let result = unsafe { on_exchange(handle, |it| it.set_base(Base::new(host_mark::unmarked(base), None))) };
    status::or_raise("symmap_exchange_set_base", result)
}

#[inline(always)]
pub unsafe fn symmap_exchange_set_op(handle: ExchangeHandle, kind: c_int, op: c_int) -> c_int {
    // SAFETY: the header requires a handle that no other thread is using.
    let result = unsafe { on_exchange(handle, |it| it.set_on_receipt(constants::on_receipt(kind, op)?)) };
    status::or_raise("symmap_exchange_set_op", result)
}

#[inline(always)]
pub unsafe fn symmap_exchange_set_name(handle: ExchangeHandle, name: *const c_char) -> c_int {
    // SAFETY: the header requires a C string, or null.
    let name = if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } };
    // SAFETY: the header requires a handle that no other thread is using.
    status::or_raise("symmap_exchange_set_name", unsafe {
        on_exchange(handle, |it| it.set_name(&name.to_string_lossy()))
    })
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

/// A PE with a bad handle still joins the collective call, so that every PE gets an error, unless the team is in doubt.
fn refuse_commit(function: &str, error: Error) -> c_int {
    if HAS_OTHER_TEAMS.load(Relaxed) {
        return status::or_raise(function, Err(error));
    }
    status::or_raise(function, PROCESS.running().and_then(|job| Err(Collective::Commit.refuse(&job.world, error))))
}

#[inline(always)]
pub unsafe fn symmap_exchange_commit(handle: ExchangeHandle) -> c_int {
    const FUNCTION: &str = "symmap_exchange_commit";
    // SAFETY: the header requires a handle that no other thread is using.
    match unsafe { open_exchange(handle) } {
        Ok(exchange) => {
            let result = exchange.commit().map_err(|error| exchange.name_in(error));
            status::or_raise_on(exchange.team(), FUNCTION, result)
        }
        Err(error) => refuse_commit(FUNCTION, error),
    }
}

#[inline(always)]
pub unsafe fn symmap_exchange_start(handle: ExchangeHandle) -> c_int {
    // SAFETY: the header requires a handle that no other thread is using.
    status::or_raise("symmap_exchange_start", unsafe { on_exchange(handle, Exchange::start) })
}

/// Starts `exchange` on `count` arrays, whose addresses `address_of` gives.
///
/// # Safety
/// Those in plain memory hold the pieces, and stay valid until the wait.
#[inline(always)]
pub(super) unsafe fn start_on(
    exchange: &mut Exchange,
    count: usize,
    address_of: impl Fn(usize) -> Result<usize>,
) -> Result<()> {
    let resolver = Resolver::new(PROCESS.view());
    // SAFETY: as the caller promises.
    unsafe { exchange.start_on(count, |index, extent| resolver.locate_array(address_of(index)?, extent)) }
}

#[inline(always)]
pub unsafe fn symmap_exchange_start_on(handle: ExchangeHandle, count: usize, arrays: *const usize) -> c_int {
    // SAFETY: the header requires a handle that no other thread is using, and `count` valid arrays.
    let result = unsafe {
        on_exchange(handle, |exchange| {
            let arrays = host_list(arrays, count, "arrays")?;
            start_on(exchange, count, |index| Ok(arrays[index]))
        })
    };
    status::or_raise("symmap_exchange_start_on", result)
}

#[inline(always)]
pub unsafe fn symmap_exchange_test(handle: ExchangeHandle, done: *mut c_int) -> c_int {
    // SAFETY: the header requires a handle that no other thread is using.
    let test = || unsafe { on_exchange(handle, Exchange::test) }.map(c_int::from);
    // SAFETY: the header requires a place for the answer.
    status::or_raise("symmap_exchange_test", unsafe { write_result(done, "done", test) })
}

#[inline(always)]
pub unsafe fn symmap_exchange_wait(handle: ExchangeHandle) -> c_int {
    // SAFETY: the header requires a handle that no other thread is using.
    status::or_raise("symmap_exchange_wait", unsafe { on_exchange(handle, Exchange::wait) })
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
