//! The opaque pointers by which C and Fortran hold teams and exchanges.
//!
//! A handle is the address of a slot, with the slot's generation in the top bits. A slot's memory is never deallocated, and a free
//! begins its next generation. So a program that uses a freed handle gets an error, and neither a crash nor some other object.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use crate::base::error::{Error, Result};
use crate::diag::team_name::TeamName;
use crate::exchange::Exchange;
use crate::job::PROCESS;
use crate::sys::locks::Mutex;
use crate::team::Team;

/// A `symmap_exchange *`.
pub type ExchangeHandle = usize;
/// A `symmap_team *`.
pub type TeamHandle = usize;

/// The handle of the world team, which has no slot.
pub const WORLD: TeamHandle = align_of::<usize>();

/// No address of a process has a bit above these.
const ADDRESS_BITS: u32 = usize::BITS - u16::BITS;

/// How many freed slots are kept out of use. An error about one of those can still name its team.
const QUARANTINED: usize = 64;

struct Slot<T> {
    generation: AtomicU16,
    object: Option<T>,
    /// The name of the team that it has held last.
    name: Option<TeamName>,
}

/// The addresses of the slots for one kind of object.
struct Slots {
    /// A leak checker takes no handle for a pointer, and finds the slots here.
    all: Vec<usize>,
    /// The oldest first.
    freed: VecDeque<usize>,
}

static EXCHANGES: Mutex<Slots> = Mutex::new(Slots { all: Vec::new(), freed: VecDeque::new() });
static TEAMS: Mutex<Slots> = Mutex::new(Slots { all: Vec::new(), freed: VecDeque::new() });

#[inline(always)]
fn slot_of<T>(handle: usize) -> *mut Slot<T> {
    (handle & ((1 << ADDRESS_BITS) - 1)) as *mut Slot<T>
}

/// # Safety
/// `slots` are all for `T`.
unsafe fn create<T>(slots: &Mutex<Slots>, object: T, name: Option<TeamName>) -> usize {
    let slots = &mut *slots.lock();
    let reusable = if slots.freed.len() > QUARANTINED { slots.freed.pop_front() } else { None };
    let address = reusable.unwrap_or_else(|| {
        let address = Box::into_raw(Box::new(Slot::<T> { generation: AtomicU16::new(0), object: None, name })) as usize;
        slots.all.push(address);
        address
    });
    // SAFETY: the slot is new or freed, so nothing else uses it.
    let slot = unsafe { &mut *slot_of::<T>(address) };
    slot.object = Some(object);
    slot.name = name;
    address | usize::from(slot.generation.load(Relaxed)) << ADDRESS_BITS
}

/// The slot of `handle`, unless the handle is null or freed.
///
/// # Safety
/// `handle` is null, or a result of [`create`] for `T`.
#[inline(always)]
unsafe fn live_slot<T>(handle: usize) -> Option<*mut Slot<T>> {
    let slot = slot_of::<T>(handle);
    // SAFETY: as the caller promises.
    let is_live =
        !slot.is_null() && usize::from(unsafe { &(*slot).generation }.load(Relaxed)) == handle >> ADDRESS_BITS;
    is_live.then_some(slot)
}

/// # Safety
/// `handle` is a live one of `slots`, which are for `T`, and nothing borrows its object.
unsafe fn release<T>(slots: &Mutex<Slots>, handle: usize) {
    // SAFETY: as the caller promises.
    let slot = unsafe { &mut *slot_of::<T>(handle) };
    slot.generation.fetch_add(1, Relaxed);
    slot.object = None;
    slots.lock().freed.push_back(std::ptr::from_mut(slot) as usize);
}

pub fn create_exchange(exchange: Exchange) -> ExchangeHandle {
    // SAFETY: these slots are for exchanges.
    unsafe { create(&EXCHANGES, exchange, None) }
}

/// Borrows the exchange that a handle holds.
///
/// # Safety
/// `handle` is null or a result of [`create_exchange`], and no other thread is using it.
#[inline(always)]
pub unsafe fn open_exchange<'a>(handle: ExchangeHandle) -> Result<&'a mut Exchange> {
    // SAFETY: as the caller promises.
    unsafe { live_slot::<Exchange>(handle).and_then(|slot| (*slot).object.as_mut()) }.ok_or_else(|| no_exchange(handle))
}

#[cold]
fn no_exchange(handle: ExchangeHandle) -> Error {
    if handle == 0 {
        Error::Argument("the exchange is null: it was never made, or has been moved. Make one with symmap_halo_create() or symmap_exchange_create_on().".into())
    } else {
        Error::Freed("the exchange is already freed. Create a new one.".into())
    }
}

/// # Safety
/// [`open_exchange`] has just succeeded on `handle`, and its result is no longer used.
pub unsafe fn release_exchange(handle: ExchangeHandle) {
    // SAFETY: as the caller promises.
    unsafe { release::<Exchange>(&EXCHANGES, handle) }
}

pub fn create_team(team: Arc<Team>) -> TeamHandle {
    let name = team.members.name;
    // SAFETY: these slots are for teams.
    unsafe { create(&TEAMS, team, name) }
}

/// Borrows the team that a handle holds.
///
/// # Safety
/// `handle` is null, [`WORLD`] or a result of [`create_team`], and no other thread is freeing it.
#[inline(always)]
pub unsafe fn open_team<'a>(handle: TeamHandle) -> Result<&'a Arc<Team>> {
    if handle == WORLD {
        return Ok(&PROCESS.running()?.world);
    }
    // SAFETY: as the caller promises.
    unsafe { live_slot::<Arc<Team>>(handle).and_then(|slot| (*slot).object.as_ref()).ok_or_else(|| no_team(handle)) }
}

/// # Safety
/// As for [`open_team`].
#[cold]
unsafe fn no_team(handle: TeamHandle) -> Error {
    let _no_reuse = TEAMS.lock();
    // SAFETY: as the caller promises.
    let Some(slot) = (unsafe { slot_of::<Arc<Team>>(handle).as_ref() }) else {
        return Error::Argument(
            "the team is null. Pass a result of symmap_team_from_comm(), symmap_team_world() or symmap_team_split(). A PE \
             whose color is negative gets none."
                .into(),
        );
    };
    let is_latest =
        slot.object.is_none() && slot.generation.load(Relaxed).wrapping_sub(1) == (handle >> ADDRESS_BITS) as u16;
    let team = slot.name.filter(|_| is_latest).map_or_else(|| "the team".into(), |name| name.to_string());
    Error::Freed(format!("{team} is already freed. Free a team after its last call."))
}

/// # Safety
/// [`open_team`] has just succeeded on `handle`, which is not [`WORLD`], and no thread is using the result.
pub unsafe fn release_team(handle: TeamHandle) {
    // SAFETY: as the caller promises.
    unsafe { release::<Arc<Team>>(&TEAMS, handle) }
}
