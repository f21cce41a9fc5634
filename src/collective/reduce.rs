//! Reductions, to all PEs or to one. Every way combines the PEs' numbers in the same order, so the bits depend only on the number of PEs.

use std::ops::Range;

use smallvec::SmallVec;

use super::data_path::HostPath;
use super::halving::{self, Reduction};
use super::on_gpus::{self, GpuCall};
use super::overlap::{addresses, check_disjoint};
use super::partial_results::{Combiner, PartialResults};
use crate::base::digest::mix;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::lookup::Region;
use crate::lookup::on_host::{OnHost, host_buffer};
use crate::operator::Operator;
use crate::team::{
    Collective, CollectiveGuard, GROUP_STEP_BYTES, MessageBuffer, MessageReader, Part, Payload, Signature, Team,
    concatenate, padded,
};
use crate::transport::copy::copy;

/// In one group, each PE combines the whole vectors itself if it so reads no more than this of the others'.
const MOST_READ_BYTES: usize = 16 << 10;

/// The arguments of a reduction. Both regions were checked for `count` numbers.
#[derive(Clone, Copy)]
pub struct CheckedReduction {
    /// It is not used on a PE that gets no result.
    pub dest: Region,
    pub source: Region,
    pub count: usize,
    pub operator: Operator,
}

impl CheckedReduction {
    #[inline(always)]
    fn bytes(&self) -> usize {
        self.count * self.operator.bytes()
    }
}

#[inline(always)]
fn call_for(root: Option<Pe>) -> Collective {
    if root.is_some() { Collective::Reduce } else { Collective::Allreduce }
}

/// Combines the sources of all PEs element by element. The result goes to the destination of `root` or, with none, of every PE.
/// Collective.
///
/// # Safety
/// If they are plain memory, the destination can be written and the source read.
#[inline(always)]
pub unsafe fn reduce(team: &Team, arguments: Result<CheckedReduction>, root: Option<Pe>) -> Result<()> {
    // A sum of a few numbers takes only one trip between two cores, so the common case skips all that it doesn't need.
    if let Ok(reduction @ CheckedReduction { dest, source, operator, .. }) = arguments
        && root.is_none()
        && !(dest.is_on_device() || source.is_on_device() || on_gpus::is_worth_a_vote(team, reduction.bytes()))
        && (dest.address() == source.address() || dest.address().abs_diff(source.address()) >= reduction.bytes())
    {
        let (dest, source) = (Some(dest.address()), source.address());
        // SAFETY: as the caller promises.
        return unsafe { Reduction { dest, source, bytes: reduction.bytes(), operator, root }.run(team) };
    }
    // SAFETY: as the caller promises.
    unsafe { reduce_anywhere(team, arguments, root) }
}

/// A [`reduce`] in place, of data that other threads may be writing. The arithmetic must not race with them, so it works on a
/// private copy.
///
/// # Safety
/// As for [`reduce`], and the destination is the source.
pub unsafe fn reduce_shared(team: &Team, arguments: Result<CheckedReduction>, root: Option<Pe>) -> Result<()> {
    let reduction = match arguments {
        Ok(reduction) if !reduction.dest.is_on_device() => reduction,
        // SAFETY: as the caller promises.
        _ => return unsafe { reduce(team, arguments, root) },
    };
    let bytes = reduction.bytes();
    let mut short = [0u8; 256];
    let mut long = None;
    if bytes > short.len() {
        long = Some(host_buffer(bytes).map_err(|error| call_for(root).refuse(team, error))?);
    }
    let private = long.as_deref_mut().unwrap_or(&mut short).as_mut_ptr() as usize;
    // SAFETY: the copy is as long as the data.
    unsafe {
        copy(private, reduction.source.address(), bytes);
        let region = Region::on_host(private);
        reduce(team, Ok(CheckedReduction { dest: region, source: region, ..reduction }), root)?;
        if root.is_none_or(|root| root == team.members.my_pe) {
            copy(reduction.dest.address(), private, bytes);
        }
    }
    Ok(())
}

/// The general case of [`reduce`]: a side may be on a GPU, and the arguments may be bad.
#[inline(never)]
unsafe fn reduce_anywhere(team: &Team, arguments: Result<CheckedReduction>, root: Option<Pe>) -> Result<()> {
    let refuse = |error| call_for(root).refuse(team, error);
    let reduction = arguments.map_err(refuse)?;
    let bytes = reduction.bytes();
    let gets_result = root.is_none_or(|root| root == team.members.my_pe);
    if gets_result {
        check_disjoint(addresses(reduction.dest, bytes), addresses(reduction.source, bytes), 0).map_err(refuse)?;
    }
    let as_passed = Reduction {
        dest: gets_result.then_some(reduction.dest.address()),
        source: reduction.source.address(),
        bytes,
        operator: reduction.operator,
        root,
    };
    if on_gpus::is_worth_a_vote(team, bytes) {
        let call = GpuCall {
            call: call_for(root),
            signature: Signature { digest: as_passed.digest(), describe_arguments: &|| as_passed.describe() },
            bytes,
            buffers: &[reduction.source, reduction.dest][..if gets_result { 2 } else { 1 }],
            operator: Some(reduction.operator),
        };
        // SAFETY: both sides are checked, and the algorithm runs only if they are on the path's GPU.
        if call.try_with(team, |path| unsafe { halving::reduce(path, as_passed) })? {
            return Ok(());
        }
    }
    // SAFETY: as the caller promises.
    let dest = gets_result.then(|| unsafe { OnHost::blank(reduction.dest, bytes) }).transpose().map_err(refuse)?;
    // SAFETY: as the caller promises.
    let source = unsafe { OnHost::new(team, reduction.source, bytes) }.map_err(refuse)?;
    let on_host = Reduction { dest: dest.as_ref().map(|dest| dest.address), source: source.address, ..as_passed };
    // SAFETY: both sides are now host memory.
    unsafe { on_host.run(team) }?;
    dest.map_or(Ok(()), |dest| dest.write_back(team))
}

/// The partial results in each of `parts`.
#[inline(always)]
fn inputs_in(parts: &[Part]) -> SmallVec<[PartialResults; 32]> {
    parts.iter().map(PartialResults::of).collect()
}

impl Reduction {
    /// Stands for the arguments that must be the same on every PE.
    #[inline(always)]
    fn digest(&self) -> u64 {
        mix(mix(0, self.bytes as u64), self.operator.code() << 32 | self.root.map_or(0, |root| root.0 as u64))
    }

    fn describe(&self) -> String {
        let to_root = self.root.map_or_else(String::new, |root| format!(" to {root}"));
        format!(", with {} for a {}{to_root}", self.bytes / self.operator.bytes(), self.operator)
    }

    /// Makes the collective call.
    ///
    /// # Safety
    /// The CPU can write the destination, and read the source.
    unsafe fn run(&self, team: &Team) -> Result<()> {
        let Self { bytes, root, .. } = *self;
        let n_pes = team.members.n_pes;
        let signature = Signature { digest: self.digest(), describe_arguments: &|| self.describe() };
        // SAFETY: as the caller promises.
        CollectiveGuard::run(
            team,
            call_for(root),
            bytes,
            #[inline(always)]
            |guard| unsafe {
                let fits = |vectors: usize| padded(bytes).saturating_mul(vectors) <= guard.max_payload_bytes();
                if guard.is_one_group() {
                    if bytes.saturating_mul(n_pes - 1) <= MOST_READ_BYTES && fits(1) {
                        self.as_payload(guard, signature)
                    } else {
                        self.in_shares(guard, signature)
                    }
                } else if fits(guard.coordinator.channel.groups.most_subtrees()) {
                    self.as_payload(guard, signature)
                } else {
                    guard.begin(signature, Payload::none())?;
                    halving::reduce(&mut HostPath(guard), *self);
                    Ok(())
                }
            },
        )
    }

    #[inline(always)]
    fn combiner(self, guard: &mut CollectiveGuard) -> Combiner {
        let n_pes = guard.team.members.n_pes;
        Combiner::new(self.operator, n_pes, guard.coordinator.scratch(Combiner::scratch_bytes(n_pes)))
    }

    #[inline(always)]
    fn count_traffic(self, guard: &CollectiveGuard, bytes: usize) {
        guard.count_sent_to_all(|pe| if self.root.is_none_or(|root| root == pe) { bytes } else { 0 });
    }

    /// Each PE's whole vector is its payload.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(always)]
    unsafe fn as_payload(self, guard: &mut CollectiveGuard, signature: Signature) -> Result<()> {
        let Self { source, bytes, .. } = self;
        let combiner = self.combiner(guard);
        // SAFETY: as the caller promises.
        let fill = |message: &mut MessageBuffer| unsafe { message.push_bytes(source..source + bytes) };
        let merge = |merged: &mut MessageBuffer, parts: &mut [Part]| {
            let pes = parts[0].pes.start..parts[parts.len() - 1].pes.end;
            // SAFETY: the next call writes every vector.
            let output = unsafe { merged.grow_by_vectors(combiner.count_for(pes), bytes) };
            // SAFETY: each part holds the partial results of its PEs.
            unsafe { combiner.combine(output, &inputs_in(parts), bytes) };
        };
        let Pe(me) = guard.team.members.my_pe;
        let parts = guard.begin(signature, Payload { fill, merge })?;
        if let Some(dest) = self.dest {
            // The lines of this PE's own message may have moved to a reader's core, but those of its source have not.
            let input = |part: &Part| match part.pes == (me..me + 1) {
                true => PartialResults { pes: me..me + 1, address: source },
                false => PartialResults::of(part),
            };
            // SAFETY: each part holds the partial results of its PEs, and those of all are one vector.
            unsafe {
                match &*parts {
                    [lower, upper] if upper.pes.end == 2 => {
                        self.operator.combine(dest, input(lower).address, input(upper).address, bytes)
                    }
                    _ => combiner.combine(dest, &parts.iter().map(input).collect::<SmallVec<[_; 32]>>(), bytes),
                }
            }
        }
        self.count_traffic(guard, bytes);
        Ok(())
    }

    /// For a team of one group: each PE combines only its own *share* of a slice, and then shows the others the result.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(never)]
    unsafe fn in_shares(self, guard: &mut CollectiveGuard, signature: Signature) -> Result<()> {
        let Pe(me) = guard.team.members.my_pe;
        let n_pes = guard.team.members.n_pes;
        let combiner = self.combiner(guard);
        for start in (0..self.bytes).step_by(GROUP_STEP_BYTES) {
            let slice_bytes = (self.bytes - start).min(GROUP_STEP_BYTES);
            // Shares are whole cache lines, but for the last.
            let share_bytes = slice_bytes.div_ceil(n_pes).next_multiple_of(64);
            let share_of = |pe: usize| (pe * share_bytes).min(slice_bytes)..((pe + 1) * share_bytes).min(slice_bytes);
            let in_source =
                |offsets: Range<usize>| self.source + start + offsets.start..self.source + start + offsets.end;
            let own = share_of(me);

            // SAFETY: as the caller promises.
            let fill = |message: &mut MessageBuffer| unsafe {
                message.push_bytes(in_source(0..own.start));
                message.push_bytes(in_source(own.end..slice_bytes));
            };
            let parts = guard.begin(signature, Payload { fill, merge: concatenate })?;
            let mut inputs = inputs_in(parts);
            for (pe, input) in inputs.iter_mut().enumerate() {
                // A PE's message lacks its own share.
                input.address += own.start - if pe < me { share_of(pe).len() } else { 0 };
            }
            inputs[me].address = in_source(own.clone()).start;

            // The inputs stay until this PE has published the result.
            let parts = guard.coordinator.channel.gather_in_group(|message| {
                // SAFETY: the next call writes the vector.
                let output = unsafe { message.grow(own.len()) };
                // SAFETY: each input is this PE's share of one vector.
                unsafe { combiner.combine(output, &inputs, own.len()) };
            });
            let Some(dest) = self.dest else { continue };
            let mut reader = MessageReader::new(parts);
            for share in (0..n_pes).map(share_of) {
                // SAFETY: the share lies within the destination.
                unsafe { copy(dest + start + share.start, reader.take(share.len()).as_ptr() as usize, share.len()) };
            }
        }
        self.count_traffic(guard, self.bytes);
        Ok(())
    }
}
