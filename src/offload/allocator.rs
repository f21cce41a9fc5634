//! The registered allocators, and the way of each block to and from them.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Acquire, Ordering::Relaxed, Ordering::Release};

use parking_lot::Mutex;
use spin::Yield;
use spin::mutex::SpinMutex;

use super::construct::{self, Construct, Kind};
use super::device::{self, MAX_DEVICES, Runtime};
use super::mappings::{self, Mapping, Placement};
use super::plan::Made;
use super::request::Request;
use super::{scope, startup};
use crate::error::{Error, Result};
use crate::ids::DeviceId;
use crate::size::Size;
use crate::{digest, report};

/// Takes a size and an OpenMP device number.
pub type AllocateFn = unsafe extern "C" fn(usize, c_int) -> *mut c_void;
/// Takes an address and an OpenMP device number.
pub type FreeFn = unsafe extern "C" fn(*mut c_void, c_int);

struct Pair {
    allocate: AllocateFn,
    free: FreeFn,
}

/// A block that the runtime holds.
struct Block {
    /// The allocator that made it. `None` is the runtime's own.
    pair: Option<&'static Pair>,
    /// The host address that it is the copy of, or 0.
    host: usize,
    device: DeviceId,
    /// Whether its allocator passed the request on to the runtime's own.
    is_own: bool,
    /// From the block's address to its first mapped byte.
    padding: u16,
}

thread_local! {
    /// Whether the block that this thread is handing to a deallocator is of the runtime's own memory.
    static FREEING_OWN: Cell<bool> = const { Cell::new(false) };
}

static CURRENT: [AtomicPtr<Pair>; MAX_DEVICES] = [const { AtomicPtr::new(std::ptr::null_mut()) }; MAX_DEVICES];
/// Every pair that was ever set. Blocks refer to them, so they are never freed.
static PAIRS: Mutex<Vec<&'static Pair>> = Mutex::new(Vec::new());
static BLOCKS: SpinMutex<digest::Map<usize, Block>, Yield> = SpinMutex::new(digest::map());

/// Sends the device's allocations to `allocate` from now on, and makes the first caller the attaching thread.
///
/// # Safety
/// The two functions behave as `malloc` and `free` for the device's memory, for as long as their blocks live.
pub unsafe fn set_allocator(device_number: i64, allocate: AllocateFn, free: FreeFn) -> Result<()> {
    startup::find_runtime()?;
    let device = device::check_device(device_number)?;
    device::memory_of(device)?;
    set_unchecked(device.0 as usize..device.0 as usize + 1, allocate, free);
    Ok(())
}

pub(super) fn set_unchecked(devices: std::ops::Range<usize>, allocate: AllocateFn, free: FreeFn) {
    let mut pairs = PAIRS.lock();
    let is_same = |pair: &&Pair| std::ptr::fn_addr_eq(pair.allocate, allocate) && std::ptr::fn_addr_eq(pair.free, free);
    let pair = pairs.iter().copied().find(is_same).unwrap_or_else(|| {
        pairs.push(Box::leak(Box::new(Pair { allocate, free })));
        pairs[pairs.len() - 1]
    });
    scope::attach_this_thread_if_first();
    for slot in &CURRENT[devices] {
        slot.store(std::ptr::from_ref(pair).cast_mut(), Release);
    }
}

/// Gives the device its own allocator back. Live blocks still return to the allocators that made them.
pub fn reset_allocator(device_number: i64) -> Result<()> {
    startup::find_runtime()?;
    CURRENT[device::check_device(device_number)?.0 as usize].store(std::ptr::null_mut(), Release);
    Ok(())
}

fn current(device: DeviceId) -> Option<&'static Pair> {
    // SAFETY: only leaked pairs are stored.
    unsafe { CURRENT[device.0 as usize].load(Acquire).as_ref() }
}

pub fn has_allocator() -> bool {
    CURRENT.iter().any(|pair| !pair.load(Relaxed).is_null())
}

pub(super) fn is_set(device: DeviceId) -> bool {
    current(device).is_some()
}

/// Serves a device allocation of the runtime. `None` leaves it to the runtime's own allocator; 0 is failure.
pub(super) fn route_allocation(runtime: &dyn Runtime, bytes: usize) -> Option<usize> {
    construct::with_innermost(|construct| {
        let Some(construct) = construct else {
            warn_of_stray(bytes);
            return None;
        };
        let pair = current(construct.device).filter(|_| construct.kind != Kind::Probe);
        if construct.kind == Kind::Own || (construct.kind == Kind::Kernel && pair.is_none() && !construct.wants_plan())
        {
            return None;
        }
        Some(serve(runtime, construct, pair, bytes))
    })
}

fn serve(runtime: &dyn Runtime, construct: &Construct, pair: Option<&'static Pair>, bytes: usize) -> usize {
    let device = construct.device;
    let item = construct.plan.borrow_mut().take(bytes);
    let request = Request { runtime, construct, item, bytes, placement: Cell::new(Placement::ByAllocator) };
    let address = match pair {
        // An allocator that calls the runtime must not be called again.
        Some(pair) => construct::on_own_allocator(|| {
            // SAFETY: `set_allocator` was promised that this is an allocator.
            request.serve(|| unsafe { (pair.allocate)(bytes, device.0 as c_int) } as usize)
        }),
        None => request.allocate_own(bytes, Placement::NoAllocator),
    };
    if address == 0 {
        // The runtime would add its padding to the null and go on.
        if pair.is_some() && request.is_map() {
            report::fatal(&Error::OutOfMemory(format!(
                "can't map {} on {device}: the allocator gave NULL for {}. Give it more memory, or map less.",
                request.label(),
                Size(bytes as u64)
            )));
        }
        return 0;
    }

    let (placement, first_byte) = (request.placement.get(), request.first_byte(address));
    let host = match request.item.as_ref().filter(|_| request.is_map()) {
        Some(item) => {
            mappings::tell_mapped(device, item.host.clone());
            let mapping = Mapping { device_address: first_byte, placement };
            construct.plan.borrow_mut().record(Made { host: item.host.clone(), mapping, block: address });
            item.host.start
        }
        None if construct.kind == Kind::Data => {
            mappings::note_foreign(0);
            0
        }
        None => 0,
    };
    let (is_own, padding) = (placement != Placement::ByAllocator, (first_byte - address) as u16);
    BLOCKS.lock().insert(address, Block { pair, host, device, is_own, padding });
    address
}

/// Serves a free of the runtime. `false` leaves it to the runtime's own deallocator.
pub(super) fn route_free(address: usize) -> bool {
    let Some(block) = BLOCKS.lock().remove(&address) else { return false };
    if block.host != 0 {
        mappings::tell_unmapped(block.device, block.host);
        mappings::remove(block.device, block.host, address + usize::from(block.padding));
    }
    let Some(pair) = block.pair else { return false };
    let outer = FREEING_OWN.replace(block.is_own);
    // SAFETY: the block came from this pair's allocator, and the runtime has given it up.
    unsafe { (pair.free)(address as *mut c_void, block.device.0 as c_int) };
    FREEING_OWN.set(outer);
    true
}

/// Whether the runtime holds a block at `address` that came through the hook.
pub fn holds(address: usize) -> bool {
    BLOCKS.lock().contains_key(&address)
}

fn warn_of_stray(bytes: usize) {
    static WARNED: AtomicBool = AtomicBool::new(false);
    mappings::note_foreign(0);
    if has_allocator() && !WARNED.swap(true, Relaxed) {
        report::warn(format_args!(
            "the OpenMP runtime allocated {} of device memory outside any construct that symmap knows. \
             The block is local. If it is one of your buffers, map it with target data or target enter data.",
            Size(bytes as u64)
        ));
    }
}

/// Whether the deallocator that is running was called for a block of [`Request::allocate_own`].
pub fn is_freeing_own() -> bool {
    FREEING_OWN.get()
}

/// Frees a block of [`Request::allocate_own`].
///
/// # Safety
/// `address` is such a block, on `device`, and is no longer used.
pub unsafe fn free_own(address: usize, device: DeviceId) {
    if let Some(runtime) = device::runtime() {
        // SAFETY: the caller's promise is what `own_free` asks.
        unsafe { runtime.own_free(address, device) };
    }
}

/// Allocates memory of an offload device that involves no other PE, whichever allocator is set.
pub fn allocate_local(bytes: usize, device_number: i64) -> Result<usize> {
    let runtime = startup::find_runtime()?;
    let device = device::check_device(device_number)?;
    match construct::on_own_allocator(|| runtime.target_alloc(bytes, device)) {
        0 => Err(Error::OutOfMemory(format!("{device} has no free block of {}.", Size(bytes as u64)))),
        address => Ok(address),
    }
}

/// # Safety
/// `address` is a block of [`allocate_local`] on `device`, and is no longer used.
pub unsafe fn free_local(address: usize, device: DeviceId) {
    if let Some(runtime) = device::runtime() {
        // SAFETY: the caller's promise is what `target_free` asks.
        unsafe { runtime.target_free(address, device) };
    }
}
