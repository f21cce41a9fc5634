//! Exchanges by handle, with pieces by address or by a Fortran descriptor.
//!
//! Every function that takes a handle needs null or a result of [`create`], which no other thread is using. A piece in plain
//! memory must be valid whenever its exchange is under way.

#![allow(clippy::missing_safety_doc, reason = "the module's documentation has it")]

use std::collections::VecDeque;
use std::ffi::c_int;

use super::constants;
use super::descriptor::Descriptor;
use crate::access::Anchor;
use crate::error::{Error, Result};
use crate::heap;
use crate::locks::Mutex;
use crate::patterns::Shape;
use crate::patterns::exchange::Exchange;
use crate::patterns::update::integer_at;

/// It is never given back to the C library, so that a use after its free finds it empty.
pub struct Handle(Option<Exchange>);

/// The addresses of the freed handles, the oldest first. So many of them wait before one is used again.
static SPARE: Mutex<VecDeque<usize>> = Mutex::new(VecDeque::new());
const QUARANTINED: usize = 64;

/// A piece's side, PE and tag.
pub type Address = (c_int, c_int, c_int);

pub fn create() -> Result<*mut Handle> {
    heap::running()?;
    let mut spare = SPARE.lock();
    let old = (spare.len() > QUARANTINED).then(|| spare.pop_front()).flatten();
    let handle = old.map_or_else(|| Box::into_raw(Box::new(Handle(None))), |old| old as *mut Handle);
    // SAFETY: the handle is new, or nobody's.
    unsafe { (*handle).0 = Some(Exchange::default()) };
    Ok(handle)
}

#[cold]
fn no_exchange(handle: *mut Handle) -> Error {
    match handle.is_null() {
        true => Error::Argument("the exchange is null. Pass a result of symmap_exchange_create().".into()),
        false => Error::Freed("the exchange is already freed. Create a new one.".into()),
    }
}

#[inline(always)]
unsafe fn open<'a>(handle: *mut Handle) -> Result<&'a mut Exchange> {
    // SAFETY: as the module demands.
    unsafe { handle.as_mut() }.and_then(|handle| handle.0.as_mut()).ok_or_else(|| no_exchange(handle))
}

unsafe fn add_shape(
    handle: *mut Handle,
    (side, pe, tag): Address,
    origin: usize,
    shape: impl FnOnce() -> Result<Shape>,
) -> Result<()> {
    let locate = |reach| Anchor::new(origin, reach).map(|(anchor, region)| (Some(anchor), region));
    // SAFETY: as the module demands.
    unsafe { open(handle)?.add((constants::side(side)?, pe.into(), tag), shape, locate) }
}

/// The `count` elements at `first`, which may be null if there are none.
unsafe fn list<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if first.is_null() => Err(Error::Argument(format!("`{name}` is null. Pass an array of {count}."))),
        _ if count > isize::MAX as usize / size_of::<T>() => Err(Error::Overflow(format!("a list of {count}"))),
        // SAFETY: the header demands so many.
        _ => Ok(unsafe { std::slice::from_raw_parts(first, count) }),
    }
}

pub unsafe fn add(handle: *mut Handle, address: Address, first: usize, bytes: usize) -> Result<()> {
    // SAFETY: as the module demands.
    unsafe { add_shape(handle, address, first, || Shape::contiguous(bytes)) }
}

pub unsafe fn add_block(
    handle: *mut Handle,
    address: Address,
    (first, element_bytes): (usize, usize),
    (rank, counts, strides): (c_int, *const usize, *const isize),
) -> Result<()> {
    let shape = || {
        let rank = Shape::check_rank(rank.into())?;
        // SAFETY: the header demands so many of each.
        let (counts, strides) = unsafe { (list(counts, rank, "counts")?, list(strides, rank, "strides")?) };
        Shape::block(
            element_bytes,
            &counts.iter().copied().zip(strides.iter().copied()).collect::<Vec<_>>(),
            element_bytes,
        )
    };
    // SAFETY: as the module demands.
    unsafe { add_shape(handle, address, first, shape) }
}

pub unsafe fn add_indexed(
    handle: *mut Handle,
    address: Address,
    (base, element_bytes): (usize, usize),
    (indices, count): (*const i64, usize),
) -> Result<()> {
    // SAFETY: the header demands so many.
    let shape = || Shape::list(element_bytes, unsafe { list(indices, count, "indices") }?.iter().copied(), 0);
    // SAFETY: as the module demands.
    unsafe { add_shape(handle, address, base, shape) }
}

pub unsafe fn add_section(handle: *mut Handle, address: Address, section: *const Descriptor) -> Result<()> {
    // SAFETY: the compiler makes whole descriptors.
    unsafe { add_shape(handle, address, (*section).address, || Descriptor::shape(section, "section")) }
}

/// The indices count from 1, in the order of the array's elements.
pub unsafe fn add_elements(
    handle: *mut Handle,
    address: Address,
    array: *const Descriptor,
    indices: *const Descriptor,
) -> Result<()> {
    let shape = || {
        // SAFETY: the compiler makes whole descriptors.
        let (array, list) =
            unsafe { (Descriptor::flat(array, "array")?, Descriptor::flat(indices, "indices")?.integers()?) };
        // SAFETY: the list has so many.
        let indices = (0..list.count).map(|place| unsafe { integer_at(list.address, list.element_bytes, place) });
        match indices.clone().find(|&index| index > array.count as i64) {
            Some(index) => Err(Error::Argument(format!(
                "the list has the index {index}, but the array has {} elements.",
                array.count
            ))),
            None => Shape::list(array.element_bytes, indices, 1),
        }
    };
    // SAFETY: as above.
    unsafe { add_shape(handle, address, (*array).address, shape) }
}

pub unsafe fn commit(handle: *mut Handle) -> Result<()> {
    // SAFETY: as the module demands.
    Exchange::commit(unsafe { open(handle) })
}

#[inline]
pub unsafe fn start(handle: *mut Handle) -> Result<()> {
    // SAFETY: as the module demands.
    unsafe { open(handle) }?.start()
}

pub unsafe fn test(handle: *mut Handle) -> Result<bool> {
    // SAFETY: as the module demands.
    unsafe { open(handle) }?.test()
}

#[inline]
pub unsafe fn wait(handle: *mut Handle) -> Result<()> {
    // SAFETY: as the module demands.
    unsafe { open(handle) }?.wait()
}

/// It also works after the finalize.
pub unsafe fn free(handle: *mut Handle) -> Result<()> {
    if handle.is_null() {
        return Ok(());
    }
    // SAFETY: as the module demands.
    if unsafe { open(handle) }?.can_be_waited_for() && heap::running().is_ok() {
        return Err(Error::Argument("the exchange is started, and can't be freed yet. Wait for it first.".into()));
    }
    // SAFETY: as above.
    unsafe { (*handle).0 = None };
    SPARE.lock().push_back(handle as usize);
    Ok(())
}
