//! The types of numbers, and the operators on them.

use bytemuck::Pod;
use num_complex::Complex;

use crate::base::error::{Error, Result};

/// How two numbers are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum Op {
    /// Their sum. A sum of integers wraps around.
    Sum,
    /// The smaller of the two. If one is a NaN, the result is the other.
    Min,
    /// The greater of the two. If one is a NaN, the result is the other.
    Max,
    /// Bitwise, for integers.
    And,
    /// Bitwise, for integers.
    Or,
    /// Bitwise, for integers.
    Xor,
    /// The later of the two. Only an exchange takes it, whose pieces may then overlap.
    Replace,
}

/// What a caller has told of an array's elements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ElementType {
    Unknown,
    Number(Type),
    /// A type that has no operators.
    Other,
}

/// The type of the numbers that an operator works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Type {
    Int32,
    Int64,
    Uint64,
    Float,
    Double,
    ComplexFloat,
    ComplexDouble,
}

impl Type {
    pub fn of<T: Number>() -> Self {
        T::TYPE
    }
}

mod sealed {
    pub trait Typed {
        const TYPE: crate::operator::Type;
    }
}

/// A type that an [`Op`] works on: `i32`, `i64`, `u64`, `f32` or `f64`. A reduction can also sum [`Complex`] numbers of the last two.
pub trait Number: Pod + sealed::Typed {}

macro_rules! numbers {
    ($($rust:ty: $type:ident),*) => {$(
        impl Number for $rust {}
        impl sealed::Typed for $rust {
            const TYPE: Type = Type::$type;
        }
    )*};
}
numbers!(i32: Int32, i64: Int64, u64: Uint64, f32: Float, f64: Double, Complex<f32>: ComplexFloat, Complex<f64>: ComplexDouble);

/// The minimum and the maximum, as [`Op::Min`] and [`Op::Max`] define them.
trait Extremes {
    fn least(self, other: Self) -> Self;
    fn greatest(self, other: Self) -> Self;
}

macro_rules! extremes {
    (integers $($integer:ty),*; reals $($real:ty as $bits:ty),*) => {
        $(impl Extremes for $integer {
            #[inline(always)]
            fn least(self, other: Self) -> Self {
                self.min(other)
            }

            #[inline(always)]
            fn greatest(self, other: Self) -> Self {
                self.max(other)
            }
        })*
        // The CPU's minimum and its ordered comparisons raise the invalid exception for a NaN, which the program may trap. So
        // these functions compare the bits as integers. Of two equal numbers they keep the first, as the GPU's kernel does.
        $(impl Extremes for $real {
            #[inline(always)]
            fn least(self, other: Self) -> Self {
                let [ours, theirs] = [self, other].map(|real| real.to_bits() as $bits);
                // Turns sign and magnitude into an integer that is ordered as the numbers are.
                let rank = |bits: $bits| if bits < 0 { -(bits & <$bits>::MAX) } else { bits };
                let is_nan = |bits: $bits| bits & <$bits>::MAX > Self::INFINITY.to_bits() as $bits;
                if is_nan(ours) | (!is_nan(theirs) & (rank(theirs) < rank(ours))) { other } else { self }
            }

            #[inline(always)]
            fn greatest(self, other: Self) -> Self {
                -(-self).least(-other)
            }
        })*
    };
}
extremes!(integers i32, i64, u64; reals f32 as i32, f64 as i64);

/// An [`Op`] together with a [`Type`] that it is defined for. The two fill one word, so a copy of it is one move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Operator {
    kind: Type,
    op: Op,
}

/// A loop over numbers that is compiled once for each operator, so that it doesn't branch on the operator for every number.
pub trait CombiningLoop {
    /// Runs the loop on numbers of type `T`, with `combine` as the operator.
    ///
    /// # Safety
    /// As the implementer states.
    unsafe fn run<T: Pod>(self, combine: impl Fn(T, T) -> T);
}

impl std::fmt::Display for Operator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{:?} of {:?}", self.op, self.kind).to_lowercase().replace("complex", "complex "))
    }
}

impl Operator {
    /// Fails for a bitwise operator on floating-point numbers, and for any but a sum of complex ones.
    #[inline]
    pub fn new(kind: Type, op: Op) -> Result<Self> {
        match (kind, op) {
            (_, Op::Replace) => {
                Err(Error::Argument("only an exchange can replace numbers. Use an operator that combines them.".into()))
            }
            (Type::Float | Type::Double, Op::And | Op::Or | Op::Xor) => Err(Error::Argument(format!(
                "there is no {}: bitwise operators are for integers. Use an integer type, or another operator.",
                Self { kind, op }
            ))),
            (Type::ComplexFloat | Type::ComplexDouble, _) if op != Op::Sum => Err(Error::Argument(format!(
                "there is no {}: complex numbers have only sums. Use another type, or a sum.",
                Self { kind, op }
            ))),
            _ => Ok(Self { kind, op }),
        }
    }

    /// The operator `op` on the Rust type `T`.
    #[inline]
    pub fn on<T: Number>(op: Op) -> Result<Self> {
        Self::new(T::TYPE, op)
    }

    /// The size of one number.
    #[inline]
    pub fn bytes(self) -> usize {
        match self.kind {
            Type::Int32 | Type::Float => 4,
            Type::Int64 | Type::Uint64 | Type::Double | Type::ComplexFloat => 8,
            Type::ComplexDouble => 16,
        }
    }

    /// Fails for complex numbers, which atomics and updates don't take.
    #[inline]
    pub(crate) fn check_not_complex(self) -> Result<Self> {
        if matches!(self.kind, Type::ComplexFloat | Type::ComplexDouble) {
            return Err(Error::Argument(
                "only reductions take complex numbers. Add the real and the imaginary part as two real numbers.".into(),
            ));
        }
        Ok(self)
    }

    /// A number that identifies the operator, by which the PEs check that they use the same one.
    #[inline]
    pub(crate) fn code(self) -> u64 {
        (self.kind as u64) << 8 | self.op as u64
    }

    /// The type and the operator, as src/device/kernels.c numbers them.
    pub(crate) fn kernel_codes(self) -> [u64; 2] {
        [self.kind as u64, self.op as u64]
    }

    /// The same operator on the real and the imaginary part of a complex number. Any other stays as it is.
    pub(crate) fn on_components(self) -> Self {
        match self.kind {
            Type::ComplexFloat => Self { kind: Type::Float, ..self },
            Type::ComplexDouble => Self { kind: Type::Double, ..self },
            _ => self,
        }
    }

    /// Whether it gives meaningful results on such `elements`.
    pub(crate) fn suits(self, elements: ElementType) -> bool {
        let ElementType::Number(kind) = elements else { return elements == ElementType::Unknown };
        let signed = |kind| if kind == Type::Uint64 { Type::Int64 } else { kind };
        signed(self.on_components().kind) == signed(Self { kind, ..self }.on_components().kind)
    }

    pub(crate) fn is_on_reals(self) -> bool {
        matches!(self.kind, Type::Float | Type::Double)
    }

    /// Whether this is the sum of 64-bit integers.
    pub(crate) fn is_sum_of_words(self) -> bool {
        matches!(self, Self { kind: Type::Int64 | Type::Uint64, op: Op::Sum })
    }

    /// Runs `work` with this operator's type and function. Complex numbers count as pairs of real ones.
    ///
    /// # Safety
    /// As for the loop's [`run`](CombiningLoop::run).
    #[inline]
    pub(crate) unsafe fn run(self, work: impl CombiningLoop) {
        macro_rules! on {
            ($type:ty, $sum:expr $(, $op:ident $symbol:tt)*) => {
                match self.op {
                    Op::Min => work.run(<$type>::least),
                    Op::Max => work.run(<$type>::greatest),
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
                Type::Float | Type::ComplexFloat => on!(f32, |a, b| a + b),
                Type::Double | Type::ComplexDouble => on!(f64, |a, b| a + b),
            }
        }
    }

    /// Combines each number in the `bytes` at `lower` with the matching one at `upper`, and stores the results at `result`.
    ///
    /// # Safety
    /// So many bytes can be read at the two sources, and written at `result`, which is one of them or overlaps neither.
    #[inline]
    pub(crate) unsafe fn combine(self, result: usize, lower: usize, upper: usize, bytes: usize) {
        // SAFETY: as the caller promises.
        unsafe { self.run(Pairs { result, lower, upper, bytes }) }
    }
}

/// The loop of [`Operator::combine`].
pub(crate) struct Pairs {
    pub result: usize,
    pub lower: usize,
    pub upper: usize,
    pub bytes: usize,
}

impl Pairs {
    /// Combines the `N` numbers at `offset`. All are read before any is written, so the compiler needs no test for an overlap before
    /// it uses vector instructions.
    ///
    /// # Safety
    /// They lie within the bytes.
    #[inline(always)]
    unsafe fn combine_at<T: Pod, const N: usize>(&self, offset: usize, combine: &impl Fn(T, T) -> T) {
        // SAFETY: as the caller promises.
        let mut numbers = unsafe { ((self.lower + offset) as *const [T; N]).read_unaligned() };
        // SAFETY: as the caller promises.
        let upper = unsafe { ((self.upper + offset) as *const [T; N]).read_unaligned() };
        for index in 0..N {
            numbers[index] = combine(numbers[index], upper[index]);
        }
        // SAFETY: as the caller promises.
        unsafe { ((self.result + offset) as *mut [T; N]).write_unaligned(numbers) };
    }
}

impl CombiningLoop for Pairs {
    #[inline(always)]
    unsafe fn run<T: Pod>(self, combine: impl Fn(T, T) -> T) {
        const AT_ONCE: usize = 8;
        let mut offset = 0;
        while offset + AT_ONCE * size_of::<T>() <= self.bytes {
            // SAFETY: the numbers lie within the bytes.
            unsafe { self.combine_at::<T, AT_ONCE>(offset, &combine) };
            offset += AT_ONCE * size_of::<T>();
        }
        while offset < self.bytes {
            // SAFETY: the number lies within the bytes.
            unsafe { self.combine_at::<T, 1>(offset, &combine) };
            offset += size_of::<T>();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extremes_of_reals_are_the_usual_ones_and_a_nan_loses() {
        let reals = [f64::NEG_INFINITY, -2.5, -1e-310, -0.0, 0.0, 1e-310, 7.0, f64::INFINITY, f64::NAN, -f64::NAN];
        for (a, b) in reals.into_iter().flat_map(|a| reals.map(|b| (a, b))) {
            let is_same = |ours: f64, usual: f64| ours == usual || (ours.is_nan() && usual.is_nan());
            assert!(is_same(a.least(b), a.min(b)) && is_same(a.greatest(b), a.max(b)), "{a} and {b}");
            let (a, b) = (a as f32, b as f32);
            assert!(is_same(a.least(b).into(), a.min(b).into()) && is_same(a.greatest(b).into(), a.max(b).into()));
        }
    }
}
