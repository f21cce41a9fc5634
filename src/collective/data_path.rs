//! What the algorithms for long vectors need of the memory that they work in, which is the host's or [a GPU's](super::on_gpus).

use std::ops::Range;

use crate::base::ids::Pe;
use crate::operator::Operator;
use crate::team::{CollectiveGuard, Members, PeerBuffer};
use crate::transport::copy::copy;

/// Each operation sees the results of the earlier ones.
///
/// # Safety
/// In every method, the addresses are live memory of the path's kind.
pub(super) trait DataPath {
    /// A vector is reduced in slices of this size, which bound the memory that the call needs.
    const SLICE_BYTES: usize;

    fn members(&self) -> &Members;

    /// Memory of up to twice [`SLICE_BYTES`](Self::SLICE_BYTES), for a reduction.
    fn scratch(&mut self, bytes: usize) -> usize;

    /// Sends to `peer` and receives from it, at the same time.
    unsafe fn swap(&mut self, peer: Pe, outgoing: Option<Range<usize>>, incoming: Option<Range<usize>>);

    unsafe fn copy(&mut self, to: usize, from: Range<usize>);

    /// As [`Operator::combine`].
    unsafe fn combine(&mut self, operator: Operator, result: usize, lower_and_upper: [usize; 2], bytes: usize);

    unsafe fn send(&mut self, peer: Pe, addresses: Range<usize>) {
        // SAFETY: as the caller promises.
        unsafe { self.swap(peer, Some(addresses), None) }
    }

    unsafe fn receive(&mut self, peer: Pe, addresses: Range<usize>) {
        // SAFETY: as the caller promises.
        unsafe { self.swap(peer, None, Some(addresses)) }
    }
}

/// Host memory, within a call that has begun.
pub(super) struct HostPath<'a, 'team>(pub &'a mut CollectiveGuard<'team>);

impl DataPath for HostPath<'_, '_> {
    const SLICE_BYTES: usize = 2 << 20;

    fn members(&self) -> &Members {
        &self.0.team.members
    }

    fn scratch(&mut self, bytes: usize) -> usize {
        self.0.coordinator.scratch(bytes)
    }

    unsafe fn swap(&mut self, peer: Pe, outgoing: Option<Range<usize>>, incoming: Option<Range<usize>>) {
        let with_peer = |addresses| PeerBuffer::new(peer, addresses);
        // SAFETY: as the caller promises.
        unsafe { self.0.sendrecv(outgoing.map(with_peer), incoming.map(with_peer)) };
    }

    unsafe fn copy(&mut self, to: usize, from: Range<usize>) {
        // SAFETY: as the caller promises.
        unsafe { copy(to, from.start, from.len()) }
    }

    unsafe fn combine(&mut self, operator: Operator, result: usize, [lower, upper]: [usize; 2], bytes: usize) {
        // SAFETY: as the caller promises.
        unsafe { operator.combine(result, lower, upper, bytes) }
    }
}
