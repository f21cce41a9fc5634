//! The types of numbers, and the operators on them.

use bytemuck::Pod;

use crate::error::{Error, Result};

/// How two numbers are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// Their sum. That of integers wraps around.
    Sum,
    /// The less of the two. A NaN loses against a number.
    Min,
    /// The greater of the two. A NaN loses against a number.
    Max,
    /// Bitwise, for integers.
    And,
    /// Bitwise, for integers.
    Or,
    /// Bitwise, for integers.
    Xor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Int32,
    Int64,
    Uint64,
    Float,
    Double,
}

mod sealed {
    pub trait Typed {
        const TYPE: super::Type;
    }
}

/// A type that an [`Op`] works on: `i32`, `i64`, `u64`, `f32` or `f64`.
pub trait Number: Pod + sealed::Typed {}

macro_rules! numbers {
    ($($rust:ty: $type:ident),*) => {$(
        impl Number for $rust {}
        impl sealed::Typed for $rust {
            const TYPE: Type = Type::$type;
        }
    )*};
}
numbers!(i32: Int32, i64: Int64, u64: Uint64, f32: Float, f64: Double);

/// An operator, with a type that has it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Operator {
    kind: Type,
    op: Op,
}

/// Work that is compiled once for each operator, so that its loop has no branch on that.
pub trait Work {
    /// # Safety
    /// As the implementer states.
    unsafe fn run<T: Pod>(self, combine: impl Fn(T, T) -> T);
}

impl std::fmt::Display for Operator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{:?} of {:?}", self.op, self.kind).to_lowercase())
    }
}

impl Operator {
    #[inline]
    pub fn new(kind: Type, op: Op) -> Result<Self> {
        match (kind, op) {
            (Type::Float | Type::Double, Op::And | Op::Or | Op::Xor) => Err(Error::Argument(format!(
                "there is no {}: bitwise operators are for integers. Use an integer type, or another operator.",
                Self { kind, op }
            ))),
            _ => Ok(Self { kind, op }),
        }
    }

    #[inline]
    pub fn on<T: Number>(op: Op) -> Result<Self> {
        Self::new(T::TYPE, op)
    }

    /// The size of one number.
    #[inline]
    pub fn bytes(self) -> usize {
        if matches!(self.kind, Type::Int32 | Type::Float) { 4 } else { 8 }
    }

    /// The same on every PE, and different for each operator.
    #[inline]
    pub(super) fn code(self) -> u64 {
        (self.kind as u64) << 8 | self.op as u64
    }

    /// The type and the operator, as `symmap_apply` in src/gpu/kernels.c numbers them.
    pub(super) fn numbers(self) -> [u64; 2] {
        [self.kind as u64, self.op as u64]
    }

    pub(super) fn is_on_reals(self) -> bool {
        matches!(self.kind, Type::Float | Type::Double)
    }

    pub(super) fn is_sum_of_words(self) -> bool {
        matches!(self, Self { kind: Type::Int64 | Type::Uint64, op: Op::Sum })
    }

    /// # Safety
    /// As for the work's [`run`](Work::run).
    #[inline]
    pub(super) unsafe fn run(self, work: impl Work) {
        macro_rules! on {
            ($type:ty, $sum:expr $(, $op:ident $symbol:tt)*) => {
                match self.op {
                    Op::Min => work.run(<$type>::min),
                    Op::Max => work.run(<$type>::max),
                    $(Op::$op => work.run(|a: $type, b| a $symbol b),)*
                    _ => work.run::<$type>($sum),
                }
            };
        }
        // SAFETY: as the caller promises.
        unsafe {
            match self.kind {
                Type::Int32 => on!(i32, i32::wrapping_add, And &, Or |, Xor ^),
                Type::Int64 => on!(i64, i64::wrapping_add, And &, Or |, Xor ^),
                Type::Uint64 => on!(u64, u64::wrapping_add, And &, Or |, Xor ^),
                Type::Float => on!(f32, |a, b| a + b),
                Type::Double => on!(f64, |a, b| a + b),
            }
        }
    }

    /// Combines each of `count` numbers at `ours` with the one at `theirs`.
    ///
    /// # Safety
    /// The first can be written and the second read for so many, and they don't overlap.
    #[inline]
    pub(super) unsafe fn combine(self, ours: usize, theirs: usize, count: usize) {
        struct Pairs(usize, usize, usize);

        impl Work for Pairs {
            #[inline]
            unsafe fn run<T: Pod>(self, combine: impl Fn(T, T) -> T) {
                for index in 0..self.2 {
                    let (ours, theirs) =
                        ((self.0 as *mut T).wrapping_add(index), (self.1 as *const T).wrapping_add(index));
                    // SAFETY: as the caller promises.
                    unsafe { ours.write_unaligned(combine(ours.read_unaligned(), theirs.read_unaligned())) };
                }
            }
        }

        // SAFETY: as the caller promises.
        unsafe { self.run(Pairs(ours, theirs, count)) }
    }
}
