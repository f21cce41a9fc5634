//! The calls in which each pair of PEs has a part of its own: the all-to-all, and the two calls whose parts differ in size.
//!
//! A PE's payload starts with a [`PayloadHeader`], and may go on with a *record* of its data: the record's length in words, a table of
//! where each PE's data starts, and that data. A long part takes several steps, each with a record of the part's next bytes.
//!
//! No PE knows all sizes. To check them, each adds a hash for every part that it sends, and subtracts one for every part that it
//! receives. The sum over all PEs is 0 only if each part has one size on both sides.

use std::ops::Range;

use smallvec::SmallVec;

use super::allgather::CheckedDistribution;
use super::data_path::DataPath;
use super::on_gpus::{self, GpuCall, GpuPath};
use super::overlap::{addresses, check_disjoint};
use super::parts::{PartLayout, PartsAt, check_overlaps};
use crate::base::digest::mix;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::base::size::WORD_BYTES;
use crate::lookup::Region;
use crate::lookup::on_host::{OnHost, host_buffer};
use crate::team::{
    Collective, CollectiveGuard, GROUP_STEP_BYTES, MessageBuffer, MessageReader, Part, Payload, PeerBuffer, Signature,
    Team, concatenate, padded, pairwise_partners,
};
use crate::transport::copy::copy;

/// With so many PEs of other nodes, a PE has messages under way at once.
const PEERS_AT_ONCE: usize = 32;

/// One side of a call. `region` was checked for the layout's [extent](PartLayout::extent), which is `bytes`.
#[derive(Clone, Copy)]
pub struct CheckedParts<'a> {
    pub region: Region,
    pub bytes: usize,
    pub layout: PartLayout<'a>,
}

/// What the PEs must all know before any data is written.
#[derive(Clone, Copy, Default)]
struct PayloadHeader {
    /// The sum of the hashes of the parts.
    balance: u64,
    /// The most parts that any PE has not finished with its record in this payload.
    unfinished_parts: u64,
}

impl PayloadHeader {
    const WORDS: usize = 2;

    /// Merges the summaries of `parts`, and leaves their records.
    #[inline(always)]
    fn take_from(parts: &mut [Part]) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.balance = all.balance.wrapping_add(part.words()[0]);
            all.unfinished_parts = all.unfinished_parts.max(part.words()[1]);
            part.skip(Self::WORDS);
        }
        all
    }

    #[inline(always)]
    fn write(self, message: &mut MessageBuffer) {
        message.push(self.balance);
        message.push(self.unfinished_parts);
    }
}

/// One PE's data in a call.
struct Distribution<'a> {
    dest: PartsAt<'a>,
    source: PartsAt<'a>,
    me: Pe,
    n_pes: usize,
    /// For a call in place between groups: the memory in which a part waits until the one that it replaces has been sent.
    scratch: Option<Box<[u8]>>,
}

/// Sends part number `n` of the source to PE `n`, and fills the destination with the parts from all PEs. Collective.
///
/// # Safety
/// If they are plain memory, the destination can be written and the source read.
#[inline(always)]
pub unsafe fn alltoall(team: &Team, arguments: Result<CheckedDistribution>) -> Result<()> {
    let part_bytes = arguments.as_ref().map_or(0, |arguments| arguments.part_bytes);
    let side =
        |region| CheckedParts { region, bytes: part_bytes * team.members.n_pes, layout: PartLayout::Equal(part_bytes) };
    let describe_arguments = &|| format!(", with {part_bytes} bytes for each pair");
    let sides = arguments.map(|arguments| (side(arguments.dest), side(arguments.source)));
    // SAFETY: as the caller promises.
    unsafe { run(team, Collective::Alltoall, Signature { digest: part_bytes as u64, describe_arguments }, sides) }
}

/// As [`alltoall`], for a destination and a source whose parts are listed.
///
/// # Safety
/// As for [`alltoall`].
#[inline(always)]
pub unsafe fn alltoallv(team: &Team, sides: Result<(CheckedParts, CheckedParts)>) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe { run(team, Collective::Alltoallv, Signature::NONE, sides) }
}

/// As [`alltoallv`], for a source that is a [single](PartLayout::Single) part.
///
/// # Safety
/// As for [`alltoall`].
#[inline(always)]
pub unsafe fn allgatherv(team: &Team, sides: Result<(CheckedParts, CheckedParts)>) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe { run(team, Collective::Allgatherv, Signature::NONE, sides) }
}

/// # Safety
/// As for [`alltoall`].
#[inline(always)]
unsafe fn run(
    team: &Team,
    call: Collective,
    signature: Signature,
    sides: Result<(CheckedParts, CheckedParts)>,
) -> Result<()> {
    let refuse = |error| call.refuse(team, error);
    let (dest, source) = sides.map_err(refuse)?;
    let me = team.members.my_pe;
    let n_pes = team.members.n_pes;
    let has_equal_parts = matches!(dest.layout, PartLayout::Equal(_));
    let is_in_place = if has_equal_parts {
        check_disjoint(addresses(dest.region, dest.bytes), addresses(source.region, source.bytes), 0)
            .map_err(refuse)?;
        dest.region.address() == source.region.address()
    } else {
        let as_passed = |side: &CheckedParts<'_>| side.region.address();
        let dest = PartsAt { address: as_passed(&dest), layout: dest.layout };
        let source = PartsAt { address: as_passed(&source), layout: source.layout };
        check_overlaps(dest, source, me, n_pes).map_err(refuse)?
    };
    if let PartLayout::Equal(bytes) = dest.layout
        && on_gpus::is_worth_a_vote(team, dest.bytes)
    {
        let [to, from] = [dest, source].map(|side| PartsAt { address: side.region.address(), layout: side.layout });
        let call = GpuCall { call, signature, bytes, buffers: &[dest.region, source.region], operator: None };
        // SAFETY: both sides are checked, and the algorithm runs only if they are on the path's GPU.
        if call.try_with(team, |path| unsafe { in_pairs(path, to, from) })? {
            return Ok(());
        }
    }
    // SAFETY: as the caller promises.
    let dest_on_host = unsafe {
        // What lies between listed parts must stay as it is, and so goes to the host and back too.
        if has_equal_parts {
            OnHost::blank(dest.region, dest.bytes)
        } else {
            OnHost::new(team, dest.region, dest.bytes)
        }
    };
    let dest_on_host = dest_on_host.map_err(refuse)?;
    // SAFETY: as the caller promises.
    let source_on_host = unsafe { OnHost::new(team, source.region, source.bytes) }.map_err(refuse)?;

    let mut distribution = Distribution {
        dest: PartsAt { address: dest_on_host.address, layout: dest.layout },
        source: PartsAt { address: source_on_host.address, layout: source.layout },
        me,
        n_pes,
        scratch: None,
    };
    let traced_bytes = if let PartLayout::Equal(bytes) = source.layout { bytes } else { source.bytes };
    CollectiveGuard::run(
        team,
        call,
        traced_bytes,
        #[inline(always)]
        |guard| {
            if is_in_place && !guard.is_one_group() && !distribution.sends_one_part() {
                let scratch = host_buffer(distribution.largest_sent_part());
                distribution.scratch = Some(scratch.map_err(|error| guard.refuse(error))?);
            }
            // SAFETY: both sides are now host memory.
            unsafe { distribution.run(guard, signature) }
        },
    )?;
    dest_on_host.write_back(team)
}

/// # Safety
/// The `path` can read the source and write the destination.
unsafe fn in_pairs(path: &mut GpuPath, dest: PartsAt, source: PartsAt) {
    let me = path.members().my_pe;
    for peer in pairwise_partners(me.0, path.members().n_pes).map(Pe) {
        // SAFETY: as the caller promises.
        unsafe {
            if peer != me {
                path.swap(peer, Some(source.of(peer)), Some(dest.of(peer)));
            } else if dest.of(me) != source.of(me) {
                path.copy(dest.of(me).start, source.of(me));
            }
        }
    }
}

/// The hash of a part of `bytes` from `sender` to `receiver`.
#[inline(always)]
fn hash(sender: Pe, receiver: Pe, bytes: usize) -> u64 {
    mix(mix(mix(0, (sender.0 as u64) << 32 | receiver.0 as u64), bytes as u64), 0)
}

/// The `offsets` of `part`, as far as it has them.
#[inline(always)]
fn slice_of(part: Range<usize>, offsets: &Range<usize>) -> Range<usize> {
    part.start + offsets.start.min(part.len())..part.start + offsets.end.min(part.len())
}

impl Distribution<'_> {
    #[inline(always)]
    fn sends_one_part(&self) -> bool {
        matches!(self.source.layout, PartLayout::Single(_))
    }

    /// Those of `pes` that are not this PE.
    #[inline(always)]
    fn others(&self, pes: Range<usize>) -> impl Iterator<Item = Pe> {
        pes.map(Pe).filter(|&pe| pe != self.me)
    }

    fn largest_sent_part(&self) -> usize {
        self.others(0..self.n_pes).map(|pe| self.source.of(pe).len()).max().unwrap_or(0)
    }

    /// This PE's term in [`PayloadHeader::balance`]. Equal parts need none, as the signature has their size.
    #[inline(always)]
    fn balance(&self) -> u64 {
        if matches!(self.dest.layout, PartLayout::Equal(_)) {
            return 0;
        }
        let mut balance = 0u64;
        for pe in (0..self.n_pes).map(Pe) {
            balance = balance.wrapping_add(hash(self.me, pe, self.source.of(pe).len()));
            balance = balance.wrapping_sub(hash(pe, self.me, self.dest.of(pe).len()));
        }
        balance
    }

    /// How many of the parts that this PE sends to `pes` are longer than `bytes`.
    #[inline(always)]
    fn count_longer(&self, pes: Range<usize>, bytes: usize) -> u64 {
        let mut count = 0;
        for pe in pes.map(Pe) {
            count += u64::from(pe != self.me && self.source.of(pe).len() > bytes);
        }
        count
    }

    /// How much of each part one step takes, if no PE has more than so many `parts` to send.
    #[inline(always)]
    fn step_bytes(&self, parts: usize) -> usize {
        if self.sends_one_part() || parts <= 1 { GROUP_STEP_BYTES } else { GROUP_STEP_BYTES / parts / 64 * 64 }
    }

    /// The size of a record of all that this PE sends.
    fn whole_record_bytes(&self) -> usize {
        if self.sends_one_part() {
            return padded(self.source.of(self.me).len()).saturating_add(WORD_BYTES);
        }
        let with_entry = |pe| padded(self.source.of(pe).len()).saturating_add(WORD_BYTES);
        self.others(0..self.n_pes).map(with_entry).fold(WORD_BYTES, usize::saturating_add)
    }

    /// Writes the record of the bytes at `offsets` in the parts for `pes`. This PE is one of them, and has no entry in the table.
    /// Nor does a single part need a table.
    ///
    /// # Safety
    /// The CPU can read the source.
    #[inline(always)]
    unsafe fn write_record(&self, message: &mut MessageBuffer, pes: Range<usize>, offsets: &Range<usize>) {
        let start = message.len();
        let entries = if self.sends_one_part() { 0 } else { pes.len() - 1 };
        (0..=entries).for_each(|_| message.push(0));
        if self.sends_one_part() {
            // SAFETY: as the caller promises.
            unsafe { message.push_bytes(slice_of(self.source.of(self.me), offsets)) };
        }
        for (entry, pe) in self.others(pes).take(entries).enumerate() {
            message[start + 1 + entry] = (message.len() - start) as u64;
            // SAFETY: as the caller promises.
            unsafe { message.push_bytes(slice_of(self.source.of(pe), offsets)) };
        }
        message[start] = (message.len() - start) as u64;
    }

    /// Copies this PE's data out of `parts`, which hold the records that each of `pes` has written for these `offsets`.
    ///
    /// # Safety
    /// The CPU can write the destination, and the sizes of the parts have been checked.
    #[inline(always)]
    unsafe fn read_records(&self, parts: &[Part], pes: Range<usize>, offsets: &Range<usize>) {
        let mut reader = MessageReader::new(parts);
        for sender in pes.clone().map(Pe) {
            let words = reader.take(WORD_BYTES)[0] as usize;
            let after_length = reader.take((words - 1) * WORD_BYTES);
            let to = slice_of(self.dest.of(sender), offsets);
            if sender == self.me || to.is_empty() {
                continue;
            }
            let entry = self.me.0 - pes.start - usize::from(self.me > sender);
            let start = if self.sends_one_part() { 0 } else { after_length[entry] as usize - 1 };
            let data = &after_length[start..][..to.len().div_ceil(WORD_BYTES)];
            // SAFETY: as the caller promises.
            unsafe { copy(to.start, data.as_ptr() as usize, to.len()) };
        }
    }

    /// # Safety
    /// The CPU can read the source and write the destination.
    #[inline(always)]
    unsafe fn run(&mut self, guard: &mut CollectiveGuard, signature: Signature) -> Result<()> {
        let all = 0..self.n_pes;
        let group = guard.coordinator.channel.group();
        let is_one_group = guard.is_one_group();
        let step_bytes = self.step_bytes(group.len() - 1);

        // Between groups, a record holds all or nothing. It must leave room for those of all other PEs.
        let share = || (guard.max_payload_bytes() - PayloadHeader::WORDS * WORD_BYTES) / self.n_pes;
        let has_record = is_one_group || self.whole_record_bytes() <= share();
        let first = 0..if is_one_group { step_bytes } else { usize::MAX };
        let unfinished_parts = if has_record { self.count_longer(all.clone(), first.end) } else { 1 };
        let own = PayloadHeader { balance: self.balance(), unfinished_parts };
        let fill = |message: &mut MessageBuffer| {
            own.write(message);
            if has_record {
                // SAFETY: as the caller promises.
                unsafe { self.write_record(message, all.clone(), &first) };
            }
        };
        let merge = |merged: &mut MessageBuffer, parts: &mut [Part]| {
            PayloadHeader::take_from(parts).write(merged);
            concatenate(merged, parts);
        };
        let parts = guard.begin(signature, Payload { fill, merge })?;
        let summary = PayloadHeader::take_from(parts);
        if summary.balance != 0 {
            return Err(self.find_wrong_size(guard));
        }

        // SAFETY: as the caller promises, and the sizes are checked.
        unsafe {
            let are_records_used = is_one_group || summary.unfinished_parts == 0;
            if are_records_used {
                self.read_records(parts, all, &first);
            }
            let (to, from) = (self.dest.of(self.me), self.source.of(self.me));
            if to != from {
                copy(to.start, from.start, to.len());
            }
            if !are_records_used {
                self.in_steps(guard, 0, group.len() - 1);
                self.with_other_groups(guard);
            } else {
                self.in_steps(guard, step_bytes, summary.unfinished_parts as usize);
            }
        }
        guard.count_sent_to_all(|pe| self.source.of(pe).len());
        Ok(())
    }

    /// Moves the parts that stay within this PE's group, from their byte `start` on. No member has more than `unfinished_parts`.
    /// Each step's message begins with how many its sender has left, so the steps grow as parts finish.
    ///
    /// # Safety
    /// As for [`run`](Self::run), and the sizes of the parts have been checked.
    #[inline(always)]
    unsafe fn in_steps(&self, guard: &mut CollectiveGuard, mut start: usize, mut unfinished_parts: usize) {
        let channel = &mut guard.coordinator.channel;
        let group = channel.group();
        while unfinished_parts > 0 {
            let step = start..start + self.step_bytes(unfinished_parts);
            let parts = channel.gather_in_group(|message| {
                message.push(self.count_longer(group.clone(), step.end));
                // SAFETY: as the caller promises.
                unsafe { self.write_record(message, group.clone(), &step) }
            });
            unfinished_parts = parts.iter().map(|part| part.words()[0] as usize).max().unwrap_or(0);
            parts.iter_mut().for_each(|part| part.skip(1));
            // SAFETY: as the caller promises.
            unsafe { self.read_records(parts, group.clone(), &step) };
            start = step.end;
        }
    }

    /// Moves the parts for the PEs of other groups, and from them. Several rounds of [`pairwise_partners`] go at once.
    ///
    /// # Safety
    /// As for [`in_steps`](Self::in_steps).
    unsafe fn with_other_groups(&mut self, guard: &mut CollectiveGuard) {
        let channel = &guard.coordinator.channel;
        let group = channel.group();
        let scratch = self.scratch.as_mut().map(|scratch| scratch.as_mut_ptr() as usize);
        let mut pairs = SmallVec::<[[PeerBuffer; 2]; 2]>::new();
        // SAFETY: every copy and message below is of one PE's part on either side, or of the scratch memory, which holds any part.
        unsafe {
            for peer in pairwise_partners(self.me.0, self.n_pes).map(Pe).filter(|peer| !group.contains(&peer.0)) {
                let sent = PeerBuffer::new(peer, self.source.of(peer));
                let received = self.dest.of(peer);
                if let Some(scratch) = scratch.filter(|_| sent.addresses == received) {
                    pairs.push([sent, PeerBuffer::new(peer, scratch..scratch + received.len())]);
                    channel.sendrecv_all(&std::mem::take(&mut pairs));
                    copy(received.start, scratch, received.len());
                    continue;
                }
                pairs.push([sent, PeerBuffer::new(peer, received)]);
                if pairs.len() == PEERS_AT_ONCE {
                    channel.sendrecv_all(&std::mem::take(&mut pairs));
                }
            }
            channel.sendrecv_all(&pairs);
        }
    }

    /// Finds a part whose two sides differ in size, and gives the same error about it on every PE. Collective.
    #[cold]
    fn find_wrong_size(&self, guard: &mut CollectiveGuard) -> Error {
        let coordinator = &mut *guard.coordinator;
        let all = || (0..self.n_pes).map(Pe);
        // The balance of each receiver shows one whose parts differ. That PE's sizes then go to all.
        let mut balances: Vec<_> = all().map(|pe| hash(self.me, pe, self.source.of(pe).len())).collect();
        for sender in all() {
            balances[self.me.0] = balances[self.me.0].wrapping_sub(hash(sender, self.me, self.dest.of(sender).len()));
        }
        coordinator.sum(&mut balances);
        let receiver = Pe(balances.iter().position(|&balance| balance != 0).expect("the balances have a sum"));
        let received = coordinator.broadcast(receiver, || all().map(|pe| self.dest.of(pe).len() as u64).collect());
        let sent = coordinator.all_gather(self.source.of(receiver).len() as u64);
        let sender = all().find(|pe| sent[pe.0] != received[pe.0]).expect("the receiver's balance is not 0");
        Error::Disagreement(format!(
            "a part differs in size: {sender} sends {} bytes to {receiver}, but {receiver} receives {} from {sender}. Give each \
             part the same size on both sides.",
            sent[sender.0], received[sender.0]
        ))
    }
}
