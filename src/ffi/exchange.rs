//! Exchanges by handle, with pieces by address or by a Fortran descriptor.
//!
//! Every function that takes a handle needs null or a result of [`create`], which no other thread is using. A piece in plain
//! memory must be valid whenever its exchange is under way.

#![allow(clippy::missing_safety_doc, reason = "the module's documentation has it")]

use std::collections::VecDeque;
use std::ffi::c_int;

use super::constants;
use super::descriptor::{Array, Descriptor, address_in_copy};
use crate::base::error::{Error, Result};
use crate::collective::arguments;
use crate::collective::update::integer_at;
use crate::exchange::{Exchange, Shape};
use crate::heap;
use crate::lookup::{Anchors, host_mark};
use crate::sys::locks::Mutex;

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

/// `copy` is as in an [`Array`].
unsafe fn add_shape(
    handle: *mut Handle,
    (side, pe, tag): Address,
    (origin, copy): (usize, c_int),
    shape: impl FnOnce() -> Result<Shape>,
) -> Result<()> {
    let locate = |anchors: &mut Anchors, reach| anchors.add(address_in_copy(origin, copy)?, reach);
    // SAFETY: as the module demands.
    unsafe { open(handle)?.add((constants::side(side)?, pe.into(), tag), shape, locate) }
}

/// Checks a list of `count` elements, which may be null if there are none.
fn check_list<T>(first: *const T, count: usize, name: &str) -> Result<()> {
    match count {
        1.. if first.is_null() => Err(Error::Argument(format!("`{name}` is null. Pass an array of {count}."))),
        _ if count > isize::MAX as usize / size_of::<T>() => Err(Error::Overflow(format!("a list of {count}"))),
        _ => Ok(()),
    }
}

/// Such a list in host memory.
unsafe fn list<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    check_list(first, count, name)?;
    // SAFETY: the header demands so many.
    Ok(if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first.map_addr(host_mark::unmarked), count) } })
}

pub unsafe fn add(handle: *mut Handle, address: Address, first: usize, bytes: usize) -> Result<()> {
    // SAFETY: as the module demands.
    unsafe { add_shape(handle, address, (first, 0), || Shape::contiguous(bytes)) }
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
    unsafe { add_shape(handle, address, (first, 0), shape) }
}

pub unsafe fn add_indexed(
    handle: *mut Handle,
    address: Address,
    (base, element_bytes): (usize, usize),
    (indices, count): (*const i64, usize),
) -> Result<()> {
    let shape = || {
        check_list(indices, count, "indices")?;
        // SAFETY: the header demands so many.
        let list = unsafe { arguments::index_list(heap::running()?, indices as usize, count * size_of::<i64>()) }?;
        // SAFETY: as above.
        Shape::list(
            element_bytes,
            (0..count).map(|place| unsafe { integer_at(list.address, size_of::<i64>(), place) }),
            0,
        )
    };
    // SAFETY: as the module demands.
    unsafe { add_shape(handle, address, (base, 0), shape) }
}

pub unsafe fn add_section(handle: *mut Handle, address: Address, Array(section, copy): Array) -> Result<()> {
    // SAFETY: the compiler makes whole descriptors.
    unsafe { add_shape(handle, address, ((*section).address, copy), || Descriptor::shape(section, "section")) }
}

/// The indices count from 1, in the order of the array's elements.
pub unsafe fn add_elements(
    handle: *mut Handle,
    address: Address,
    Array(array, copy): Array,
    indices: Array,
) -> Result<()> {
    let shape = || {
        // SAFETY: the compiler makes whole descriptors.
        let (array, list) = unsafe { (Descriptor::flat(array, "array")?, indices.flat("indices")?.integers()?) };
        // SAFETY: the list has so many.
        let on_host = unsafe { arguments::index_list(heap::running()?, list.address, list.bytes()) }?;
        // SAFETY: as above.
        let indices = (0..list.count).map(|place| unsafe { integer_at(on_host.address, list.element_bytes, place) });
        match indices.clone().find(|&index| index > array.count as i64) {
            Some(index) => Err(Error::Argument(format!(
                "the list has the index {index}, but the array has {} elements.",
                array.count
            ))),
            None => Shape::list(array.element_bytes, indices, 1),
        }
    };
    // SAFETY: as above.
    unsafe { add_shape(handle, address, ((*array).address, copy), shape) }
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
