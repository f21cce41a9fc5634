//! Packers: what packs and unpacks the pieces that the CPU can't access.
//!
//! Each piece on a device has a packed copy, which is what the links send and receive. In each step, the packer fills those copies
//! before the links start, and empties them once they are complete. A link may have a GPU pack straight into its own buffer instead.
//! There is one kind for [GPUs](super::gpu_packer), and one for [other devices](super::openmp_packer).

use super::arrays::StepArray;
use super::piece::Piece;
use crate::base::error::Error;
use crate::operator::{Op, Operator};

/// The arrays that a start has named.
pub struct StartedArrays<'a> {
    pub pieces: &'a [Piece],
    pub arrays: &'a mut [StepArray],
    /// The most arrays that any start has had, this one included.
    pub capacity: usize,
}

/// The error for numbers that a device can't combine, since `what` is not aligned.
pub fn misaligned(what: impl std::fmt::Display, operator: Operator) -> Error {
    Error::Argument(format!(
        "{what} is on a device, at an address that is not a multiple of {}. Use an aligned array of the operator's type.",
        operator.on_components().bytes()
    ))
}

/// The type and the operator, as both kinds of kernel take them. With none, a receive replaces.
pub fn operator_codes(operator: Option<Operator>) -> [u64; 2] {
    operator.map_or([0, Op::Replace as u64], |operator| operator.on_components().kernel_codes())
}
