//! Entry points that make, commit and run exchanges.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::handles::{self, ExchangeHandle, TeamHandle, WORLD, open_exchange, open_team};
use super::pointers::{host_list, write_result};
use super::status::Created;
use super::{constants, status};
use crate::base::error::{Error, Result};
use crate::exchange::{Base, Exchange, HaloArguments, HaloDimension, ReceiveOp};
use crate::job::PROCESS;
use crate::lookup::resolve::Resolver;
use crate::lookup::{ValidatedRanges, host_mark};
use crate::team::{Collective, Team};

/// Makes `call` on an exchange, and adds the exchange's name to its error.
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

/// Gives a handle to the exchange that the collective `function` has `made` on `team`, or raises its error.
fn handle_or_raise(team: &Team, function: &str, made: Result<Exchange>) -> Created {
    match made {
        Ok(exchange) => Created { status: 0, handle: handles::create_exchange(exchange) },
        Err(error) => Created::failure(status::or_raise_on(team, function, Err(error))),
    }
}

/// # Safety
/// As for [`open_team`].
pub(super) unsafe fn create_halo(team: TeamHandle, arguments: Result<HaloArguments>) -> Created {
    const FUNCTION: &str = "symmap_halo_create";
    HAS_OTHER_TEAMS.fetch_or(team != WORLD, Relaxed);
    // SAFETY: as the caller promises.
    match unsafe { open_team(team) } {
        Ok(team) => {
            let made = Exchange::halo(team.clone(), ValidatedRanges::new(&PROCESS.registry), arguments);
            handle_or_raise(team, FUNCTION, made)
        }
        Err(error) => Created::failure(status::or_raise(FUNCTION, Err(error))),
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
    // SAFETY: the header requires the same of both.
    unsafe { symmap_halo_create_partial(team, element_bytes, rank, extents, widths, widths, neighbours, corners) }
}

#[inline(always)]
pub unsafe fn symmap_halo_create_partial(
    team: TeamHandle,
    element_bytes: usize,
    rank: c_int,
    extents: *const usize,
    widths: *const usize,
    depths: *const usize,
    neighbours: *const c_int,
    corners: c_int,
) -> ExchangeHandle {
    let arguments = HaloArguments::check_rank(rank.into()).and_then(|rank| {
        // SAFETY: the header requires `rank` extents.
        let extents = unsafe { host_list(extents, rank, "extents") }?;
        // SAFETY: the header requires `rank` widths.
        let widths = unsafe { host_list(widths, rank, "widths") }?;
        // SAFETY: the header requires `rank` depths.
        let depths = unsafe { host_list(depths, rank, "depths") }?;
        // SAFETY: the header requires two neighbours for each dimension.
        let neighbours = unsafe { host_list(neighbours, 2 * rank, "neighbours") }?;
        let dimension = |index: usize| HaloDimension {
            extent: extents[index],
            width: widths[index],
            depth: depths[index],
            neighbours: [neighbours[2 * index].into(), neighbours[2 * index + 1].into()],
        };
        Ok(HaloArguments { element_bytes, dimensions: (0..rank).map(dimension).collect(), has_corners: corners != 0 })
    });
    // SAFETY: the header requires a team.
    unsafe { create_halo(team, arguments) }.handle
}

/// # Safety
/// As for [`open_exchange`], and the pieces that it sends can be written.
pub(super) unsafe fn reverse(handle: ExchangeHandle, receive_op: Result<ReceiveOp>) -> Created {
    const FUNCTION: &str = "symmap_exchange_reverse";
    // SAFETY: as the caller promises.
    match unsafe { open_exchange(handle) } {
        Ok(exchange) => {
            // SAFETY: as the caller promises.
            let made = unsafe { exchange.reverse(receive_op) };
            handle_or_raise(exchange.team(), FUNCTION, made.map_err(|error| exchange.name_in(error)))
        }
        Err(error) => Created::failure(refuse_commit(FUNCTION, error)),
    }
}

#[inline(always)]
pub unsafe fn symmap_exchange_reverse(handle: ExchangeHandle, type_code: c_int, op: c_int) -> ExchangeHandle {
    // SAFETY: the header requires a handle whose pieces can all be written.
    unsafe { reverse(handle, constants::receive_op(type_code, op)) }.handle
}

#[inline(always)]
pub unsafe fn symmap_exchange_set_base(handle: ExchangeHandle, base: usize) -> c_int {
    // SAFETY: the header requires a handle that no other thread is using.
    let result = unsafe { on_exchange(handle, |it| it.set_base(Base::new(host_mark::unmarked(base), None))) };
    status::or_raise("symmap_exchange_set_base", result)
}

#[inline(always)]
pub unsafe fn symmap_exchange_set_op(handle: ExchangeHandle, type_code: c_int, op: c_int) -> c_int {
    // SAFETY: the header requires a handle that no other thread is using.
    let result = unsafe { on_exchange(handle, |it| it.set_receive_op(constants::receive_op(type_code, op)?)) };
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

/// A bad handle names no team. If all exchanges so far were on the world team, this joins the call there, so that every PE gets an error.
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
