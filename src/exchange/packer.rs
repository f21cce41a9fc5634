//! Packers: what packs and unpacks the pieces that the CPU can't access.
//!
//! The links copy with the CPU. So each piece on a device is given a place for its packed data, and the links
//! work with that. In each step, the packer fills those places before the links start, and empties them once they are complete.

use super::arrays::StepArray;
use super::piece::Piece;
use super::step::Step;
use crate::base::error::{Error, Result};
use crate::device::Device;
use crate::operator::Operator;
use crate::transport::wait::Waiter;

/// The arrays that a start has named.
pub struct StartedArrays<'a> {
    pub pieces: &'a [Piece],
    pub arrays: &'a mut [StepArray],
    /// The most arrays that any start has had, this one included.
    pub capacity: usize,
}

/// Packs and unpacks those pieces of one exchange that are on the devices that it serves.
pub trait Packer: Send + Sync {
    fn serves(&self, device: Device) -> bool;

    /// Makes those of the arrays that are on its devices the arrays of the next step, and gives each its place in a buffer. It is
    /// called only in an exchange whose starts name their arrays.
    fn take_arrays(&mut self, waiter: &Waiter, started: &mut StartedArrays) -> Result<()>;

    /// Packs the sends of `step`, and waits until that is done.
    ///
    /// # Safety
    /// The pieces' buffers are live, and the step before this one is complete.
    unsafe fn pack(&self, waiter: &Waiter, step: &Step) -> Result<()>;

    /// Starts to unpack the receives of `step`, unless an earlier call has. Gives the outcome once that is done.
    ///
    /// # Safety
    /// Every link has completed this step, and the pieces' buffers stay live until there is an outcome.
    unsafe fn poll_unpack(&mut self, step: &Step) -> Option<Result<()>>;
}

/// The error for numbers that a device can't combine, since `what` is not aligned.
pub fn misaligned(what: impl std::fmt::Display, operator: Operator) -> Error {
    Error::Argument(format!(
        "{what} is on a device, at an address that is not a multiple of {}. Use an aligned array of the operator's type.",
        operator.on_parts().bytes()
    ))
}
