//! Translates the integer constants of `symmap.h` to the core's types.

use std::ffi::c_int;

use crate::base::error::{Error, Result};
use crate::base::map_scope::MapScope;
use crate::exchange::{PieceSide, ReceiveOp};
use crate::memory::{Kind, custom};
use crate::operator::{Op, Operator, Type};
use crate::rma::{Cmp, SignalOp};

/// `SYMMAP_KIND_SYMMETRIC`. It has no [`Kind`], because the symmetric heap allocates such blocks.
pub const SYMMETRIC_KIND: c_int = 6;
/// The number of the first kind that `symmap_register_kind` makes.
const FIRST_CUSTOM_KIND: c_int = 64;

#[cold]
pub fn bad_constant(what: &str, value: c_int, family: &str) -> Error {
    Error::Argument(format!("{value} is not {what}. Use one of the {family} constants."))
}

/// Looks `value` up in a family of constants that are numbered consecutively from `first`.
#[inline(always)]
fn one_of<T: Copy>(all: &[T], first: c_int, value: c_int, what: &str, family: &str) -> Result<T> {
    all.get(value.wrapping_sub(first) as usize).copied().ok_or_else(|| bad_constant(what, value, family))
}

/// Whether the error mode is `SYMMAP_ERRORS_RETURN`.
pub fn errors_return(mode: c_int) -> Result<bool> {
    one_of(&[false, true], 0, mode, "an error mode", "SYMMAP_ERRORS_")
}

#[inline(always)]
pub fn comparison(value: c_int) -> Result<Cmp> {
    one_of(&[Cmp::Eq, Cmp::Ne, Cmp::Gt, Cmp::Ge, Cmp::Lt, Cmp::Le], 1, value, "a comparison", "SYMMAP_CMP_")
}

#[inline(always)]
pub fn signal_op(op: c_int, operand: u64) -> Result<SignalOp> {
    match op {
        1 => Ok(SignalOp::Set(operand)),
        2 => Ok(SignalOp::Add(operand)),
        _ => Err(bad_constant("a signal operation", op, "SYMMAP_SIGNAL_")),
    }
}

pub fn scope(value: c_int) -> Result<MapScope> {
    one_of(&MapScope::ALL, 1, value, "a scope", "SYMMAP_SCOPE_")
}

pub fn side(value: c_int) -> Result<PieceSide> {
    one_of(&[PieceSide::Send, PieceSide::Receive], 1, value, "a side", "SYMMAP_SEND and SYMMAP_RECEIVE")
}

/// Types and operators have different numbers, so a call that swaps the two arguments gets an error.
#[inline]
fn number_type(value: c_int) -> Result<Type> {
    use Type::*;
    one_of(&[Int32, Int64, Uint64, Float, Double, ComplexFloat, ComplexDouble], 11, value, "a type", "SYMMAP_TYPE_")
}

#[inline]
pub fn op(value: c_int) -> Result<Op> {
    one_of(&[Op::Sum, Op::Min, Op::Max, Op::And, Op::Or, Op::Xor, Op::Replace], 21, value, "an operator", "SYMMAP_OP_")
}

/// Combines a `SYMMAP_TYPE_` constant and a `SYMMAP_OP_` constant.
#[inline(always)]
pub fn operator(type_value: c_int, op_value: c_int) -> Result<Operator> {
    Operator::new(number_type(type_value)?, op(op_value)?)
}

/// As [`operator`], for the receives of an exchange. The type of `SYMMAP_OP_REPLACE` is ignored.
pub fn receive_op(type_value: c_int, op_value: c_int) -> Result<ReceiveOp> {
    ReceiveOp::of(op(op_value)?, || number_type(type_value))
}

/// One of the two copies of mapped data.
#[derive(Clone, Copy)]
pub enum WhichCopy {
    Host,
    Device,
}

/// What the Fortran module passes when its caller gives no `copy=`.
pub const NO_COPY: c_int = 0;

pub fn copy(value: c_int) -> Result<Option<WhichCopy>> {
    match value {
        NO_COPY => Ok(None),
        31 => Ok(Some(WhichCopy::Host)),
        32 => Ok(Some(WhichCopy::Device)),
        _ => Err(bad_constant("a copy", value, "SYMMAP_COPY_")),
    }
}

/// The `SYMMAP_KIND_` constant of a memory kind.
pub fn number_of_kind(kind: Kind) -> c_int {
    match kind {
        Kind::Host => 1,
        Kind::Pinned => 2,
        Kind::Device => 3,
        Kind::Managed => 4,
        Kind::Unified => 5,
        Kind::Custom(kind) => FIRST_CUSTOM_KIND + c_int::from(kind.0),
    }
}

/// The memory kind that `symmap_alloc` is asked for.
#[inline(always)]
pub fn kind(value: c_int) -> Result<Kind> {
    match value {
        1 => Ok(Kind::Host),
        2 => Ok(Kind::Pinned),
        3 => Ok(Kind::Device),
        4 => Ok(Kind::Managed),
        5 => Ok(Kind::Unified),
        _ => custom_kind(value),
    }
}

fn custom_kind(value: c_int) -> Result<Kind> {
    let index = usize::try_from(value.saturating_sub(FIRST_CUSTOM_KIND)).ok();
    index.and_then(custom::nth).ok_or_else(|| {
        Error::Argument(if value == SYMMETRIC_KIND {
            "a symmetric block takes a collective call. Use shmem_partition_malloc or symmap_signal_alloc.".into()
        } else {
            format!("{value} is not a kind. Use a SYMMAP_KIND_ constant, or a result of symmap_register_kind.")
        })
    })
}
