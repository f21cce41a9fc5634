//! Packers: what packs and unpacks the pieces that the CPU can't access.
//!
//! The links copy with the CPU. So each piece on a device is given a place for its packed data, and the links
//! work with that. In each step, the packer fills those places before the links start, and empties them once they are complete.

use super::arrays::StepArray;
use super::piece::Piece;
use crate::base::error::Result;
use crate::transport::wait::Waiter;

/// Packs and unpacks all the pieces of one exchange that are on devices.
pub trait Packer: Send + Sync {
    /// Makes those of `arrays` that are on devices the arrays of the next step, and gives each its copy on the host. It is called
    /// only in an exchange whose starts name their arrays.
    fn take_arrays(&mut self, waiter: &Waiter, pieces: &[Piece], arrays: &mut [StepArray]) -> Result<()>;

    /// Packs the sends of `step`, and waits until that is done.
    ///
    /// # Safety
    /// The pieces' buffers are live, and the step before this one is complete.
    unsafe fn pack(&self, waiter: &Waiter, step: u64) -> Result<()>;

    /// Starts to unpack the receives of `step`, unless an earlier call has. Gives the outcome once that is done, and never waits.
    ///
    /// # Safety
    /// Every link has completed this step, and the pieces' buffers stay live until there is an outcome.
    unsafe fn poll_unpack(&mut self, step: u64) -> Option<Result<()>>;
}
