//! Entry points that describe an exchange by Fortran arrays.

use std::ffi::c_int;

use super::descriptor::ArrayArgument;
use super::layout::Descriptor;
use crate::base::error::{Error, Result};
use crate::collective::update::integer_at;
use crate::exchange::{ArrayModel, Base, Exchange, HaloArguments, HaloDimension, Shape};
use crate::ffi::constants::{self, NO_COPY};
use crate::ffi::exchange::{create_halo, on_exchange, reverse};
use crate::ffi::handles::{ExchangeHandle, TeamHandle};
use crate::ffi::pieces::{PairingArguments, add_piece, index_list};
use crate::ffi::status;
use crate::ffi::status::Created;
use crate::team::Team;

#[inline(always)]
pub unsafe fn symmap_exchange_add_copy_f(
    handle: ExchangeHandle,
    side: c_int,
    pe: c_int,
    tag: c_int,
    section: *const Descriptor,
    copy: c_int,
) -> c_int {
    // SAFETY: the compiler makes the descriptor.
    let section = unsafe { ArrayArgument::new(section, copy) };
    let pairing = PairingArguments { side, pe, tag };
    let shape = |_: &Team| Ok(section.shape("section")?.of_type(section.element_type()));
    // SAFETY: the module requires a handle, and a section that outlives the exchange's use.
    let result = unsafe { add_piece(handle, pairing, (section.header().address, copy), shape) };
    status::or_raise("symmap_exchange_add", result)
}

/// The indices count from 1, in the order of the array's elements.
#[inline(always)]
pub unsafe fn symmap_exchange_add_indexed_copy_f(
    handle: ExchangeHandle,
    side: c_int,
    pe: c_int,
    tag: c_int,
    array: *const Descriptor,
    indices: *const Descriptor,
    copy: c_int,
    indices_copy: c_int,
) -> c_int {
    // SAFETY: the compiler makes the descriptor.
    let array = unsafe { ArrayArgument::new(array, copy) };
    // SAFETY: the compiler makes the descriptor.
    let indices = unsafe { ArrayArgument::new(indices, indices_copy) };
    let element_type = array.element_type();
    let shape = |team: &Team| {
        let array = array.contiguous_as_passed("array")?;
        let list = indices.contiguous("indices")?;
        list.check_integers()?;
        // SAFETY: the size is the list's own.
        let on_host = unsafe { index_list(team, list.address, list.bytes()) }?;
        // SAFETY: `on_host` holds the whole list.
        let indices =
            (0..list.count).map(|position| unsafe { integer_at(on_host.address, list.element_bytes, position) });
        Ok(Shape::list_within(array.count, array.element_bytes, indices, 1)?.of_type(element_type))
    };
    // SAFETY: the module requires a handle, and an array that outlives the exchange's use.
    let result =
        unsafe { add_piece(handle, PairingArguments { side, pe, tag }, (array.header().address, copy), shape) };
    status::or_raise("symmap_exchange_add_indexed", result)
}

/// The shape of `array`, which must be contiguous.
fn model_of(array: ArrayArgument, name: &'static str) -> Result<ArrayModel> {
    let element_bytes = array.contiguous_as_passed(name)?.element_bytes;
    let extents = array.dimensions(name)?.iter().map(|dimension| dimension.extent.max(0) as usize).collect();
    Ok(ArrayModel { element_bytes, extents })
}

#[inline(always)]
pub unsafe fn symmap_exchange_set_base_f(handle: ExchangeHandle, base: *const Descriptor) -> c_int {
    // SAFETY: the compiler makes the descriptor.
    let base = unsafe { ArrayArgument::new(base, NO_COPY) };
    let set_base = |exchange: &mut Exchange| {
        let model = model_of(base, "base")?;
        if model.extents.is_empty() {
            return Err(Error::Argument(
                "`base` is a scalar. Pass the whole array that the pieces are sections of.".into(),
            ));
        }
        exchange.set_base(Base::new(base.header().address, Some(model)))
    };
    // SAFETY: the module requires a handle.
    let result = unsafe { on_exchange(handle, set_base) };
    status::or_raise("symmap_exchange_set_base", result)
}

/// Reads the argument `name`, which must be `count` integers of either kind.
fn integers(list: ArrayArgument, name: &'static str, count: usize) -> Result<Vec<i64>> {
    let list = list.contiguous_as_passed(name)?;
    list.check_may_be_integers()?;
    list.check_count(count)?;
    // SAFETY: the list has so many.
    Ok((0..count).map(|index| unsafe { integer_at(list.address, list.element_bytes, index) }).collect())
}

fn halo_arguments([model, widths, depths, neighbours]: [ArrayArgument; 4], has_corners: bool) -> Result<HaloArguments> {
    let ArrayModel { element_bytes, extents } = model_of(model, "model")?;
    let rank = HaloArguments::check_rank(extents.len() as i64)?;
    let widths = integers(widths, "widths", rank)?;
    let depths = integers(depths, "depths", rank)?;
    let neighbours = integers(neighbours, "neighbours", 2 * rank)?;
    let layers = |name, count: i64| {
        usize::try_from(count).map_err(|_| Error::Argument(format!("a {name} can't be {count}. Give 0 or more.")))
    };
    let dimension = |index: usize| {
        Ok(HaloDimension {
            extent: extents[index],
            width: layers("width", widths[index])?,
            depth: layers("depth", depths[index])?,
            neighbours: [neighbours[2 * index], neighbours[2 * index + 1]],
        })
    };
    Ok(HaloArguments { element_bytes, dimensions: (0..rank).map(dimension).collect::<Result<_>>()?, has_corners })
}

#[inline(always)]
pub unsafe fn symmap_halo_create_f(
    team: TeamHandle,
    model: *const Descriptor,
    widths: *const Descriptor,
    depths: *const Descriptor,
    neighbours: *const Descriptor,
    corners: c_int,
    halo: &mut ExchangeHandle,
) -> c_int {
    // SAFETY: the compiler makes the descriptors.
    let arrays =
        [model, widths, depths, neighbours].map(|descriptor| unsafe { ArrayArgument::new(descriptor, NO_COPY) });
    // SAFETY: the module requires a team.
    let Created { status, handle } = unsafe { create_halo(team, halo_arguments(arrays, corners != 0)) };
    *halo = handle;
    status
}

#[inline(always)]
pub unsafe fn symmap_exchange_reverse_f(
    handle: ExchangeHandle,
    kind: c_int,
    op: c_int,
    made: &mut ExchangeHandle,
) -> c_int {
    // SAFETY: the module requires a handle, all of whose pieces are variables.
    let Created { status, handle } = unsafe { reverse(handle, constants::receive_op(kind, op)) };
    *made = handle;
    status
}
