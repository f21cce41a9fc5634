//! The header's constants for scopes, exchanges, types and operators.

use std::ffi::c_int;

use crate::base::error::{Error, Result};
use crate::base::map_scope::MapScope;
use crate::collective::{Op, Type};
use crate::exchange::Side;
use crate::rma::Cmp;

#[cold]
pub fn bad_constant(what: &str, value: c_int, family: &str) -> Error {
    Error::Argument(format!("{value} is not {what}. Use one of the {family} constants."))
}

#[inline(always)]
fn one_of<T: Copy>(all: &[T], first: c_int, value: c_int, what: &str, family: &str) -> Result<T> {
    all.get(value.wrapping_sub(first) as usize).copied().ok_or_else(|| bad_constant(what, value, family))
}

#[inline(always)]
pub fn comparison(value: c_int) -> Result<Cmp> {
    one_of(&[Cmp::Eq, Cmp::Ne, Cmp::Gt, Cmp::Ge, Cmp::Lt, Cmp::Le], 1, value, "a comparison", "SYMMAP_CMP_")
}

pub fn scope(value: c_int) -> Result<MapScope> {
    one_of(&MapScope::ALL, 1, value, "a scope", "SYMMAP_SCOPE_")
}

pub fn side(value: c_int) -> Result<Side> {
    one_of(&[Side::Send, Side::Receive], 1, value, "a side", "SYMMAP_SEND and SYMMAP_RECEIVE")
}

/// No type has the number of an operator, so that the two can't be swapped unnoticed.
#[inline]
pub fn number_type(value: c_int) -> Result<Type> {
    one_of(&[Type::Int32, Type::Int64, Type::Uint64, Type::Float, Type::Double], 11, value, "a type", "SYMMAP_TYPE_")
}

#[inline]
pub fn op(value: c_int) -> Result<Op> {
    one_of(&[Op::Sum, Op::Min, Op::Max, Op::And, Op::Or, Op::Xor], 21, value, "an operator", "SYMMAP_OP_")
}

#[derive(Clone, Copy)]
pub(super) enum WhichCopy {
    Host,
    Device,
}

/// The Fortran module passes 0 where its caller names no copy.
pub(super) fn copy(number: c_int) -> Result<Option<WhichCopy>> {
    match number {
        0 => Ok(None),
        31 => Ok(Some(WhichCopy::Host)),
        32 => Ok(Some(WhichCopy::Device)),
        _ => Err(bad_constant("a copy", number, "SYMMAP_COPY_")),
    }
}
