//! The allgather of parts that have one size.

use std::ops::Range;

use super::data_path::{DataPath, HostPath};
use super::on_gpus::{self, GpuCall};
use super::overlap::{addresses, check_disjoint};
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::lookup::Region;
use crate::lookup::on_host::OnHost;
use crate::team::{
    Collective, CollectiveGuard, GROUP_STEP_BYTES, Hypercube, MessageBuffer, MessageReader, Payload, Signature, Team,
    concatenate, padded,
};
use crate::transport::copy::copy;

/// The arguments of an allgather or an all-to-all. `dest` was checked for one part from each PE. `source` was checked for one
/// part (allgather), or for one part for each PE (all-to-all).
#[derive(Clone, Copy)]
pub struct CheckedDistribution {
    pub dest: Region,
    pub source: Region,
    /// How many bytes each PE sends to each PE.
    pub part_bytes: usize,
}

/// Fills every PE's destination with the sources of all PEs, in their order. Collective.
///
/// # Safety
/// If they are plain memory, the destination can be written and the source read.
pub unsafe fn allgather(team: &Team, arguments: Result<CheckedDistribution>) -> Result<()> {
    let Pe(me) = team.members.my_pe;
    let n_pes = team.members.n_pes;
    let refuse = |error| Collective::Allgather.refuse(team, error);
    let CheckedDistribution { dest, source, part_bytes: bytes } = arguments.map_err(refuse)?;
    check_disjoint(addresses(dest, bytes * n_pes), addresses(source, bytes), bytes * me).map_err(refuse)?;
    let describe_arguments = &|| format!(", with {bytes} bytes from each PE");
    let signature = Signature { digest: bytes as u64, describe_arguments };
    if on_gpus::is_worth_a_vote(team, bytes * n_pes) {
        let call = GpuCall { call: Collective::Allgather, signature, bytes, buffers: &[dest, source], operator: None };
        let own_part = source.address()..source.address() + bytes;
        // SAFETY: both sides are checked, and the algorithm runs only if they are on the path's GPU.
        if call.try_with(team, |path| unsafe { by_doubling(path, dest.address(), own_part) })? {
            return Ok(());
        }
    }
    // SAFETY: as the caller promises.
    let dest = unsafe { OnHost::blank(dest, bytes * n_pes) }.map_err(refuse)?;
    // SAFETY: as the caller promises.
    let source = unsafe { OnHost::new(team, source, bytes) }.map_err(refuse)?;
    // SAFETY: every copy and message below is of the source, or of parts of the destination.
    CollectiveGuard::run(team, Collective::Allgather, bytes, |guard| unsafe {
        let own_part = source.address..source.address + bytes;
        if guard.is_one_group() || padded(bytes).saturating_mul(n_pes) <= guard.max_payload_bytes() {
            return as_payload(guard, signature, dest.address, own_part);
        }
        guard.begin(signature, Payload::none())?;
        by_doubling(&mut HostPath(guard), dest.address, own_part);
        Ok(())
    })?;
    dest.write_back(team)
}

/// # Safety
/// The CPU can read `own_part`, and write as many bytes for each PE at `dest`.
#[inline(always)]
unsafe fn as_payload(
    guard: &mut CollectiveGuard,
    signature: Signature,
    dest: usize,
    own_part: Range<usize>,
) -> Result<()> {
    let Pe(me) = guard.team.members.my_pe;
    let n_pes = guard.team.members.n_pes;
    let part_bytes = own_part.len();
    let mut done = 0;
    loop {
        let bytes = (part_bytes - done).min(GROUP_STEP_BYTES);
        let own = own_part.start + done;
        // SAFETY: as the caller promises.
        let fill = |message: &mut MessageBuffer| unsafe { message.push_bytes(own..own + bytes) };
        let mut reader = MessageReader::new(guard.begin(signature, Payload { fill, merge: concatenate })?);
        for pe in 0..n_pes {
            let received = reader.take(bytes).as_ptr() as usize;
            let from = if pe == me { own } else { received };
            let to = dest + pe * part_bytes + done;
            if to != from {
                // SAFETY: the bytes lie within that PE's part.
                unsafe { copy(to, from, bytes) };
            }
        }
        done += bytes;
        if done == part_bytes {
            guard.count_sent_to_all(|_| part_bytes);
            return Ok(());
        }
    }
}

/// Recursive doubling: along each dimension of the hypercube, two PEs swap all the parts that they have so far. An extra rank
/// (see `team/hypercube.rs`) gives its part to its paired PE first, and gets the result from it at the end.
///
/// # Safety
/// The `path` can read `own_part`, and write as many bytes for each PE at `dest`.
unsafe fn by_doubling(path: &mut impl DataPath, dest: usize, own_part: Range<usize>) {
    let Pe(me) = path.members().my_pe;
    let n_pes = path.members().n_pes;
    let hypercube = Hypercube::new(Pe(me), n_pes);
    let part_bytes = own_part.len();
    let parts = |pes: Range<usize>| dest + pes.start * part_bytes..dest + pes.end * part_bytes;
    // SAFETY: every copy and message below is of this PE's part, or of parts of the destination.
    unsafe {
        let Some(corner) = hypercube.corner() else {
            let paired_pe = hypercube.paired_pe().expect("an extra rank is paired");
            path.send(paired_pe, own_part);
            path.receive(paired_pe, parts(0..n_pes));
            return;
        };
        if parts(me..me + 1) != own_part {
            path.copy(parts(me..me + 1).start, own_part);
        }
        if let Some(extra_rank) = hypercube.paired_pe() {
            path.receive(extra_rank, parts(me + 1..me + 2));
        }
        for dimension in 0..hypercube.dimensions {
            let other = corner ^ 1 << dimension;
            let known_to = |corner| Some(parts(hypercube.face(corner, dimension)));
            path.swap(hypercube.pe_at(other), known_to(corner), known_to(other));
        }
        if let Some(extra_rank) = hypercube.paired_pe() {
            path.send(extra_rank, parts(0..n_pes));
        }
    }
}
