//! The broadcast, and the barrier, which is a broadcast of nothing.

use std::ops::Range;
use std::sync::Arc;

use super::data_path::{DataPath, HostPath};
use super::on_gpus::{self, GpuCall};
use crate::base::digest::mix;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::job::{self, ProcessView};
use crate::lookup::Region;
use crate::lookup::on_host::OnHost;
use crate::team::{Collective, CollectiveGuard, MessageBuffer, MessageReader, Payload, Signature, Team, concatenate};
use crate::transport::copy::copy;

/// How much the root shows its group in one step. The others copy one step's data while the root writes the next.
const PIPELINE_BYTES: usize = 32 << 10;

/// The arguments of a broadcast. `data` was checked for `bytes`.
#[derive(Clone, Copy)]
pub struct CheckedBroadcast {
    pub data: Region,
    pub bytes: usize,
    pub root: Pe,
}

/// Waits until every PE has called it. On a team of the job, it first completes this PE's puts. Collective.
pub fn barrier(process: ProcessView, team: &Team) -> Result<()> {
    team.check_open()?;
    let job = process.job.filter(|job| Arc::ptr_eq(&job.world.context, &team.context));
    if let Some(job) = job.filter(|job| std::ptr::eq(&*job.world, team)) {
        return job::barrier_and_check(job);
    }
    CollectiveGuard::run(team, Collective::Barrier, 0, |guard| {
        job.map_or(Ok(()), |job| job.segments.quiet()).map_err(|error| guard.refuse(error))?;
        guard.begin(Signature::NONE, Payload::none()).map(drop)
    })
}

/// Copies the root's data to every other PE. Collective.
///
/// # Safety
/// If the data is plain memory, it can be read on the root, and written on the other PEs.
pub unsafe fn broadcast(team: &Team, arguments: Result<CheckedBroadcast>) -> Result<()> {
    let refuse = |error| Collective::Broadcast.refuse(team, error);
    let CheckedBroadcast { data, bytes, root } = arguments.map_err(refuse)?;
    let is_root = root == team.members.my_pe;
    let signature = Signature {
        digest: mix(mix(0, bytes as u64), root.0 as u64),
        describe_arguments: &|| format!(", with {bytes} bytes from {root}"),
    };
    if on_gpus::is_worth_a_vote(team, bytes) {
        let call = GpuCall { call: Collective::Broadcast, signature, bytes, buffers: &[data], operator: None };
        // SAFETY: the data is checked, and the algorithm runs only if that is on the path's GPU.
        if call.try_with(team, |path| unsafe { by_tree(path, root, data.address()..data.address() + bytes) })? {
            return Ok(());
        }
    }
    // SAFETY: as the caller promises.
    let data = unsafe { if is_root { OnHost::new(team, data, bytes) } else { OnHost::blank(data, bytes) } };
    let data = data.map_err(refuse)?;
    CollectiveGuard::run(team, Collective::Broadcast, bytes, |guard| {
        let all = data.address..data.address + bytes;
        // SAFETY: as the caller promises.
        unsafe {
            if guard.is_one_group() || bytes <= guard.max_payload_bytes() {
                return as_payload(guard, signature, root, all);
            }
            guard.begin(signature, Payload::none())?;
            by_tree(&mut HostPath(guard), root, all);
        }
        Ok(())
    })?;
    if is_root { Ok(()) } else { data.write_back(team) }
}

/// # Safety
/// The CPU can read `data` on the root, and write it elsewhere.
#[inline(always)]
unsafe fn as_payload(guard: &mut CollectiveGuard, signature: Signature, root: Pe, data: Range<usize>) -> Result<()> {
    let is_root = root == guard.team.members.my_pe;
    let step_bytes = if guard.is_one_group() { PIPELINE_BYTES } else { guard.max_payload_bytes() };
    let mut rest = data.clone();
    loop {
        let step = rest.start..rest.start + rest.len().min(step_bytes);
        let own = if is_root { step.clone() } else { 0..0 };
        // SAFETY: as the caller promises.
        let fill = |message: &mut MessageBuffer| unsafe { message.push_bytes(own.clone()) };
        let parts = guard.begin(signature, Payload { fill, merge: concatenate })?;
        if !is_root {
            // SAFETY: the root's message is as long as the step.
            unsafe { copy(step.start, MessageReader::new(parts).take(step.len()).as_ptr() as usize, step.len()) };
        }
        rest.start = step.end;
        if rest.is_empty() {
            guard.count_sent_to_all(|_| if is_root { data.len() } else { 0 });
            return Ok(());
        }
    }
}

/// Sends `data` down a binomial tree, in which the PEs are counted from the root.
///
/// # Safety
/// The `path` can read `data` on the root, and write it elsewhere.
unsafe fn by_tree(path: &mut impl DataPath, root: Pe, data: Range<usize>) {
    let n_pes = path.members().n_pes;
    let me = (path.members().my_pe.0 + n_pes - root.0) % n_pes;
    let pe_at = |position: usize| Pe((position + root.0) % n_pes);
    let subtree_size = if me == 0 { n_pes.next_power_of_two() } else { 1 << me.trailing_zeros() };
    if let Some(parent) = me.checked_sub(subtree_size) {
        // SAFETY: as the caller promises.
        unsafe { path.receive(pe_at(parent), data.clone()) };
    }
    for child in (0..subtree_size.ilog2()).rev().map(|level| me + (1 << level)).filter(|&child| child < n_pes) {
        // SAFETY: as the caller promises.
        unsafe { path.send(pe_at(child), data.clone()) };
    }
}
