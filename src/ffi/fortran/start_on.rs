//! The entry point that starts an exchange on Fortran arrays, whose descriptors let it check their shapes and types.

use std::ffi::c_int;

use arrayvec::ArrayVec;

use super::descriptor::{ASSUMED_SIZE, ArrayArgument, Dimension};
use super::layout::Descriptor;
use crate::base::error::{Error, Result};
use crate::base::strided::Strided;
use crate::exchange::{ArrayModel, Base, Exchange};
use crate::ffi::addresses::address_in_copy;
use crate::ffi::constants::NO_COPY;
use crate::ffi::exchange::{on_exchange, start_on};
use crate::ffi::handles::ExchangeHandle;
use crate::ffi::pointers::host_list;
use crate::ffi::status;
use crate::operator::Operator;

/// The names of the module's arguments.
const NAMES: [&str; 12] = ["a1", "a2", "a3", "a4", "a5", "a6", "a7", "a8", "a9", "a10", "a11", "a12"];

/// The arrays that one argument stands for: itself, or its slices along a dimension that the model lacks.
struct ArraySlices {
    addresses: Strided,
    count: usize,
}

/// The size of an array, which must be contiguous.
fn contiguous_bytes(name: &str, element_bytes: usize, dimensions: &[Dimension]) -> Result<usize> {
    let mut bytes = element_bytes;
    for &Dimension { extent, stride } in dimensions {
        if extent > 1 && stride != bytes as isize {
            return Err(Error::Argument(format!(
                "`{name}` is not contiguous. Pass a whole array, or a contiguous section."
            )));
        }
        bytes *= extent.max(0) as usize;
    }
    Ok(bytes)
}

/// Checks that an array has the elements of `model`, and has each where the model has it. A vector may stand for any shape.
fn check_shape(
    name: &str,
    header: &Descriptor,
    dimensions: &[Dimension],
    model: &ArrayModel,
    is_whole: bool,
) -> Result<()> {
    if header.element_bytes != model.element_bytes {
        return Err(Error::Argument(format!(
            "`{name}` has elements of {} bytes, but the exchange was made for {}. Make another for that type.",
            header.element_bytes, model.element_bytes
        )));
    }
    let rank = model.extents.len();
    let fits = |(index, (dimension, &extent)): (usize, (&Dimension, &usize))| {
        dimension.extent == extent as isize || (index == rank - 1 && !is_whole)
    };
    if (dimensions.len() == 1 && rank > 1)
        || (dimensions.len() == rank && dimensions.iter().zip(&model.extents).enumerate().all(fits))
    {
        return Ok(());
    }
    let extents: Vec<_> = dimensions.iter().map(|dimension| dimension.extent).collect();
    Err(Error::Argument(format!(
        "`{name}` has the shape {extents:?}, but the exchange was made for {:?}. Pass the whole array, with its ghosts, or make \
         another exchange for that shape.",
        model.extents
    )))
}

fn check(name: &str, array: ArrayArgument, base: &Base, operator: Option<Operator>) -> Result<ArraySlices> {
    let header = array.header();
    let dimensions = array.dimensions(name)?;
    let mut dimensions = &dimensions[..];
    if dimensions.last().is_some_and(|last| last.extent == ASSUMED_SIZE) {
        return Err(header.assumed_size_error(name));
    }
    let mut slices = ArraySlices { addresses: Strided { first: header.address, stride: 0 }, count: 1 };
    if let Some(model) = &base.model {
        if let Some((last, others)) = dimensions.split_last().filter(|(_, others)| others.len() == model.extents.len())
        {
            slices.addresses.stride = last.stride;
            slices.count = last.extent.max(0) as usize;
            dimensions = others;
        }
        check_shape(name, header, dimensions, model, base.is_whole_model)?;
    }
    base.check_size(format_args!("`{name}`"), contiguous_bytes(name, header.element_bytes, dimensions)?)?;
    if let Some(operator) = operator.filter(|operator| !operator.suits(array.element_type())) {
        return Err(Error::Argument(format!(
            "`{name}` is of another type than the exchange's {operator}. Give the operator the array's type."
        )));
    }
    Ok(slices)
}

/// # Safety
/// Each of `arrays` is null or a descriptor. They, and the arrays at `addresses`, stay valid until the wait.
unsafe fn start(
    exchange: &mut Exchange,
    arrays: [*const Descriptor; NAMES.len()],
    addresses: &[usize],
    copy: c_int,
) -> Result<()> {
    let mut all_slices = ArrayVec::<ArraySlices, { NAMES.len() }>::new();
    // With no base, the start has the better error.
    if let Some(base) = exchange.base() {
        for (name, descriptor) in NAMES.into_iter().zip(arrays).filter(|(_, descriptor)| !descriptor.is_null()) {
            // SAFETY: as the caller promises.
            all_slices.push(check(
                name,
                unsafe { ArrayArgument::new(descriptor, NO_COPY) },
                base,
                exchange.operator(),
            )?);
        }
    }
    let address_of = |mut index: usize| {
        for slices in &all_slices {
            if index < slices.count {
                return address_in_copy(slices.addresses.at(index), copy);
            }
            index -= slices.count;
        }
        address_in_copy(addresses[index], copy)
    };
    let count = all_slices.iter().map(|slices| slices.count).fold(addresses.len(), usize::saturating_add);
    // SAFETY: as the caller promises.
    unsafe { start_on(exchange, count, address_of) }
}

/// An argument that the program has left out is null.
#[inline(always)]
pub unsafe fn symmap_exchange_start_on_f(
    handle: ExchangeHandle,
    a1: *const Descriptor,
    a2: *const Descriptor,
    a3: *const Descriptor,
    a4: *const Descriptor,
    a5: *const Descriptor,
    a6: *const Descriptor,
    a7: *const Descriptor,
    a8: *const Descriptor,
    a9: *const Descriptor,
    a10: *const Descriptor,
    a11: *const Descriptor,
    a12: *const Descriptor,
    addresses: *const usize,
    count: usize,
    copy: c_int,
) -> c_int {
    let arrays = [a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12];
    // SAFETY: the module passes so many addresses, and requires a handle, and arrays that outlive the step.
    let result =
        unsafe { on_exchange(handle, |it| start(it, arrays, host_list(addresses, count, "addresses")?, copy)) };
    status::or_raise("symmap_exchange_start_on", result)
}
