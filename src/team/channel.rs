//! A team's channel: the one way by which its members reach each other during a collective call.
//!
//! Every collective call starts with a [gather](Channel::gather), in which each member's message reaches all. Who talks to whom in
//! it depends only on the team. So members that are in different calls still meet, and the first data can travel with the check
//! that the calls match. Data that is too long for that follows by [`Sendrecv`].
//!
//! 1. Within a [group](super::groups), members read each other's messages in [shared memory](super::group_buffers). For a team of
//!    one group, that is all.
//! 2. Otherwise the leaders merge their groups' messages, pass them on by recursive doubling, and show their groups the result.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use super::block::TeamBlock;
use super::group_buffers::{self, GroupBuffers};
use super::groups::{Groups, LARGEST_GROUP};
use super::hypercube::Hypercube;
use super::mailboxes::{self, Round};
use super::members::Members;
use super::message::{MessageBuffer, Part};
use super::sendrecv::{self, PeerBuffer, Sendrecv};
use crate::base::error::Error;
use crate::base::ids::Pe;
use crate::base::size::WORD_BYTES;
use crate::diag::report;
use crate::diag::watchdog::{self, Absent, Activity};
use crate::transport::point_to_point::PointToPoint;
use crate::transport::wait::Waiter;

// The parts of each member's block, after the mailboxes.
const SENDRECV_OFFSET: usize = mailboxes::BYTES;
const GROUP_BUFFERS_OFFSET: usize = (SENDRECV_OFFSET + sendrecv::BYTES).next_multiple_of(4096);

/// What a channel is made from.
pub struct ChannelConfig {
    pub members: Members,
    pub groups: Groups,
    /// Its size is [`Channel::BYTES`], and it is [cleared](Channel::clear). A team that has messages needs no more of it than what
    /// its nodes share.
    pub block: TeamBlock,
    pub point_to_point: Option<Arc<dyn PointToPoint>>,
    pub waiter: Waiter,
}

pub struct Channel {
    pub(super) sendrecv: Sendrecv,
    pub groups: Groups,
    buffers: GroupBuffers,
    /// The place of this PE's group among the groups.
    leaders: Hypercube,
    /// What the latest gather has given.
    parts: Vec<Part>,
    /// A leader's own message, its peer's, and the two merged.
    ours: Vec<u64>,
    theirs: Vec<u64>,
    merged: Vec<u64>,
    gathers: u64,
    /// What a slow wait tells the watchdog, unless its caller has told it something already.
    pub activity: Option<Activity>,
    /// How many messages this PE has sent or published, for the trace.
    pub messages_sent: u64,
}

/// Ends the job, whatever the error mode. The other PEs are waiting for the message, and there is no way left to tell them.
#[cold]
fn end_job_for_lost_message(error: Error) -> ! {
    report::fatal(&error.while_doing(format_args!("a collective call can't reach the other PEs, which ends the job")))
}

/// Replaces the contents of `vector`, within its capacity, by what `fill` writes.
#[inline(always)]
fn write_message(vector: &mut Vec<u64>, fill: impl FnOnce(&mut MessageBuffer)) {
    // SAFETY: the vector is borrowed.
    let mut message = unsafe { MessageBuffer::new(vector.as_mut_ptr() as usize, vector.capacity(), false) };
    fill(&mut message);
    // SAFETY: so many words have been written.
    unsafe { vector.set_len(message.len()) };
}

/// # Safety
/// As for [`Part::new`].
#[inline(always)]
unsafe fn part_in(vector: &[u64], pes: Range<usize>) -> Part {
    // SAFETY: as the caller promises.
    unsafe { Part::new(pes, vector.as_ptr() as usize, vector.len()) }
}

impl Channel {
    /// What a channel takes of each member's block.
    pub const BYTES: usize = GROUP_BUFFERS_OFFSET + group_buffers::BYTES;

    /// What a [bootstrap](Self::bootstrap) channel takes.
    pub const BOOTSTRAP_BYTES: usize = mailboxes::BYTES;

    /// The most words that a message in a [group's gather](Self::gather_in_group) can have.
    pub const MAX_GROUP_WORDS: usize = group_buffers::MAX_WORDS;

    /// Clears this PE's block. Every member must have done so before any uses the channel. Zeros need no clearing.
    ///
    /// # Safety
    /// The block lies at `address`, and no PE is using it.
    pub unsafe fn clear(address: usize, n_pes: usize) {
        // SAFETY: as the caller promises.
        unsafe {
            mailboxes::clear(address, n_pes);
            Sendrecv::clear(address + SENDRECV_OFFSET);
            GroupBuffers::clear(address + GROUP_BUFFERS_OFFSET);
        }
    }

    pub fn new(ChannelConfig { members, groups, block, point_to_point, waiter }: ChannelConfig) -> Self {
        let my_pe = members.my_pe;
        let index = groups.index_of(my_pe);
        let group = groups.members_of(index..index + 1);
        let is_leader = my_pe.0 == group.start;
        let has_private_messages = is_leader && (groups.count() > 1 || group.len() == 1);
        let private = || Vec::with_capacity(if has_private_messages { Self::MAX_GROUP_WORDS } else { 0 });
        Self {
            buffers: GroupBuffers::new(&block, GROUP_BUFFERS_OFFSET, group, my_pe),
            leaders: Hypercube::new(Pe(index), groups.count()),
            groups,
            sendrecv: Sendrecv { members, block: Arc::new(block), offset: SENDRECV_OFFSET, point_to_point, waiter },
            parts: Vec::with_capacity(LARGEST_GROUP),
            ours: private(),
            theirs: private(),
            merged: private(),
            gathers: 0,
            activity: None,
            messages_sent: 0,
        }
    }

    /// A channel for PEs that know nothing of each other yet. It goes by messages if there are any. Otherwise it can only gather,
    /// through `block`, which has [`BOOTSTRAP_BYTES`](Self::BOOTSTRAP_BYTES) and need not be cleared.
    pub fn bootstrap(
        members: Members,
        block: TeamBlock,
        point_to_point: Option<Arc<dyn PointToPoint>>,
        waiter: Waiter,
    ) -> Self {
        let block = if point_to_point.is_some() { TeamBlock::none() } else { block };
        Self::new(ChannelConfig { groups: Groups::singles(members.n_pes), members, block, point_to_point, waiter })
    }

    #[inline(always)]
    pub fn my_pe(&self) -> Pe {
        self.sendrecv.members.my_pe
    }

    #[inline(always)]
    pub fn n_pes(&self) -> usize {
        self.sendrecv.members.n_pes
    }

    /// The members of this PE's group.
    #[inline(always)]
    pub fn group(&self) -> Range<usize> {
        self.buffers.group.clone()
    }

    #[inline(always)]
    pub fn is_one_group(&self) -> bool {
        self.buffers.group.len() == self.n_pes()
    }

    /// The most words that a message in a gather can have, merged or not. It is the same on every member.
    #[inline(always)]
    pub fn max_words(&self) -> usize {
        let uses_mailboxes = !self.is_one_group() && self.sendrecv.point_to_point.is_none();
        if uses_mailboxes { mailboxes::MAX_WORDS } else { Self::MAX_GROUP_WORDS }
    }

    /// Brings every member's message to all. Collective.
    ///
    /// `fill` writes this PE's message. `merge` writes one message in place of several, which are those of members that follow each
    /// other. The result covers all members, in order. How far it is merged differs between them.
    #[inline(always)]
    pub fn gather(
        &mut self,
        fill: impl FnOnce(&mut MessageBuffer),
        merge: impl Fn(&mut MessageBuffer, &mut [Part]),
    ) -> &mut [Part] {
        if self.is_one_group() {
            return self.gather_in_group(fill);
        }
        let me = self.my_pe().0;
        self.parts.clear();
        self.buffers.next_step();
        if me == self.buffers.group.start {
            write_message(&mut self.ours, fill);
            self.lead(&merge);
        } else {
            self.buffers.publish(me..me + 1, fill);
            self.follow();
        }
        &mut self.parts
    }

    /// Shows this PE's message to its group, and gives the message of each member of the group. All of those must call it.
    #[inline(always)]
    pub fn gather_in_group(&mut self, fill: impl FnOnce(&mut MessageBuffer)) -> &mut [Part] {
        let me = self.my_pe().0;
        let group = self.group();
        self.parts.clear();
        if group.len() == 1 {
            write_message(&mut self.ours, fill);
            // SAFETY: the vector changes only in the next gather.
            self.parts.push(unsafe { part_in(&self.ours, group) });
            return &mut self.parts;
        }
        self.buffers.next_step();
        let own = self.buffers.publish(me..me + 1, fill);
        self.messages_sent += 1;
        let next = self.wait_for_next_member();
        if group.len() == 2 {
            self.parts.extend(if me == group.start { [own, next] } else { [next, own] });
            return &mut self.parts;
        }
        self.read_from(group.start..me);
        self.parts.push(own);
        self.read_from(me + 1..group.end);
        &mut self.parts
    }

    /// The result of the latest gather.
    #[inline(always)]
    pub fn parts(&mut self) -> &mut [Part] {
        &mut self.parts
    }

    /// Waits for the message of the next member of the group, in a ring. All wait for that one first. So of the many that wait for
    /// a missing PE, just one tells the watchdog that it must speak.
    #[inline(always)]
    fn wait_for_next_member(&self) -> Part {
        let after_me = self.my_pe().0 + 1;
        let next = if after_me == self.buffers.group.end { self.buffers.group.start } else { after_me };
        self.wait(Absent::Pe(Pe(next)), || self.buffers.poll(Pe(next), next..next + 1))
    }

    /// Waits for the messages that these members of the group publish, and adds them to the parts.
    #[inline(always)]
    fn read_from(&mut self, pes: Range<usize>) {
        for pe in pes {
            let part = self.wait(Absent::AlsoKnownElsewhere(Pe(pe)), || self.buffers.poll(Pe(pe), pe..pe + 1));
            self.parts.push(part);
        }
    }

    /// Polls until `poll` gives a value. If that takes long, the watchdog is told that `absent` is awaited.
    #[inline(always)]
    fn wait<T>(&self, absent: Absent, poll: impl FnMut() -> Option<T>) -> T {
        let mut is_noted = false;
        let activity = || {
            watchdog::note_absent(absent);
            is_noted = true;
            self.activity
        };
        let value = self.sendrecv.waiter.until(activity, poll);
        if is_noted {
            watchdog::note_absent(Absent::Unknown);
        }
        value
    }

    /// The rest of a gather for a member that has a leader.
    fn follow(&mut self) {
        let leader = Pe(self.buffers.group.start);
        self.messages_sent += 1;
        let is_last = self.my_pe().0 + 1 == self.buffers.group.end;
        if !is_last {
            self.wait_for_next_member();
        }
        let absent = if is_last { Absent::Pe(leader) } else { Absent::AlsoKnownElsewhere(leader) };
        self.wait(absent, || self.buffers.has_leader_arrived().then_some(()));
        let result = self.wait(Absent::Indirect, || self.buffers.poll(leader, 0..self.n_pes()));
        self.parts.push(result);
    }

    /// Replaces `ours` by the merge of the parts.
    fn merge_parts(&mut self, merge: &dyn Fn(&mut MessageBuffer, &mut [Part])) {
        write_message(&mut self.merged, |merged| merge(merged, &mut self.parts));
        std::mem::swap(&mut self.ours, &mut self.merged);
    }

    /// Makes `ours` and `theirs` the parts, as the messages of the groups `our_groups` and `their_groups`.
    fn pair_up(&mut self, our_groups: Range<usize>, their_groups: Range<usize>) {
        // SAFETY: the vector changes only after the parts are merged, or in the next gather.
        let ours = unsafe { part_in(&self.ours, self.groups.members_of(our_groups)) };
        // SAFETY: as above.
        let theirs = unsafe { part_in(&self.theirs, self.groups.members_of(their_groups)) };
        self.parts.clear();
        self.parts.extend(if ours.pes.start < theirs.pes.start { [ours, theirs] } else { [theirs, ours] });
    }

    /// The rest of a gather for a leader, whose own message is in `ours`.
    fn lead(&mut self, merge: &dyn Fn(&mut MessageBuffer, &mut [Part])) {
        let group = self.group();
        if group.len() > 1 {
            self.buffers.note_arrival();
            // SAFETY: the vector changes only after the parts are merged.
            self.parts.push(unsafe { part_in(&self.ours, group.start..group.start + 1) });
            self.wait_for_next_member();
            self.read_from(group.start + 1..group.end);
            self.merge_parts(merge);
        }
        self.gather_among_leaders(merge);
        if group.len() > 1 {
            let result = self.buffers.publish(0..self.n_pes(), |result| match &mut self.parts[..] {
                [whole] => result.push_words(whole.words()),
                parts => merge(result, parts),
            });
            self.messages_sent += 1;
            self.parts.clear();
            self.parts.push(result);
        }
    }

    /// Recursive doubling. It starts with the group's message in `ours`, and ends with parts that cover all members.
    fn gather_among_leaders(&mut self, merge: &dyn Fn(&mut MessageBuffer, &mut [Part])) {
        self.gathers += 1;
        let leaders = self.leaders;
        let last_round = leaders.dimensions + 1;
        let Some(corner) = leaders.corner() else {
            let Pe(paired) = leaders.paired_pe().expect("an extra rank is paired");
            self.pass(paired, 0, Role::Both, true);
            self.pass(paired, last_round, Role::Receive, false);
            self.parts.clear();
            // SAFETY: the vector changes only in the next gather.
            self.parts.push(unsafe { part_in(&self.theirs, 0..self.n_pes()) });
            return;
        };
        if let Some(Pe(extra_rank)) = leaders.paired_pe() {
            self.pass(extra_rank, 0, Role::ReceiveAndSendEmpty, true);
            self.pair_up(extra_rank - 1..extra_rank, extra_rank..extra_rank + 1);
            self.merge_parts(merge);
        }
        for dimension in 0..leaders.dimensions {
            if dimension > 0 {
                self.merge_parts(merge);
            }
            let other = corner ^ 1 << dimension;
            let is_first_round_of_peer = dimension == 0 && !leaders.has_extra_rank(other);
            self.pass(leaders.pe_at(other).0, dimension + 1, Role::Both, is_first_round_of_peer);
            self.pair_up(leaders.face(corner, dimension), leaders.face(other, dimension));
        }
        if let Some(Pe(extra_rank)) = leaders.paired_pe() {
            self.merge_parts(merge);
            self.pass(extra_rank, last_round, Role::Send, false);
            self.parts.clear();
            // SAFETY: the vector changes only in the next gather.
            self.parts.push(unsafe { part_in(&self.ours, 0..self.n_pes()) });
        }
    }

    /// One round with the leader of `group`, in which `ours` is sent and `theirs` received. `is_first_round_of_peer` tells that the peer
    /// has waited for no other leader before. If it has no followers either, and its message is late, then it is late itself.
    fn pass(&mut self, group: usize, round: usize, role: Role, is_first_round_of_peer: bool) {
        let members = self.groups.members_of(group..group + 1);
        let peer = Pe(members.start);
        let absent = match (is_first_round_of_peer, members.len()) {
            (true, 1) => Absent::Pe(peer),
            // Its whole group may be missing, and then nobody there speaks.
            (true, _) => Absent::Unknown,
            (false, _) => Absent::Indirect,
        };
        let outgoing = match role {
            Role::Both | Role::Send => Some(&self.ours[..]),
            Role::ReceiveAndSendEmpty => Some(&[][..]),
            Role::Receive => None,
        };
        let receives = role != Role::Send;
        self.messages_sent += u64::from(outgoing.is_some());

        if self.sendrecv.point_to_point.is_some() {
            let buffer = |start: usize, words: usize| PeerBuffer::new(peer, start..start + words * WORD_BYTES);
            let outgoing = outgoing.map(|words| buffer(words.as_ptr() as usize, words.len()));
            let incoming = receives.then_some(buffer(self.theirs.as_mut_ptr() as usize, self.theirs.capacity()));
            watchdog::note_absent(absent);
            // SAFETY: both are within the vectors.
            let bytes = unsafe { self.sendrecv.run_eagerly(outgoing, incoming, self.activity) }
                .unwrap_or_else(|error| end_job_for_lost_message(error));
            watchdog::note_absent(Absent::Unknown);
            // SAFETY: so many bytes have been received.
            unsafe { self.theirs.set_len(bytes / WORD_BYTES) };
            return;
        }
        let round = Round { gather: self.gathers, index: round };
        let block = &self.sendrecv.block;
        if let Some(words) = outgoing {
            mailboxes::send(block, peer, round, words, &mut self.merged)
                .unwrap_or_else(|error| end_job_for_lost_message(error));
        }
        if receives {
            let address = block.direct_address(self.my_pe()).expect("a team with no messages has blocks");
            let mut theirs = std::mem::take(&mut self.theirs);
            // SAFETY: the block starts with the mailboxes.
            self.wait(absent, || unsafe { mailboxes::poll(address, round, &mut theirs) }.then_some(()));
            self.theirs = theirs;
        }
    }

    /// Sends to one PE and receives from one, at the same time. Gives the number of bytes received, which may be fewer than
    /// `incoming` has room for.
    ///
    /// # Safety
    /// The CPU can read `outgoing` and write `incoming`.
    pub unsafe fn sendrecv(&self, outgoing: Option<PeerBuffer>, incoming: Option<PeerBuffer>) -> usize {
        // SAFETY: as the caller promises, and an error ends the job.
        unsafe { self.sendrecv.run(outgoing, incoming, self.activity) }
            .unwrap_or_else(|error| end_job_for_lost_message(error))
    }

    /// As [`Sendrecv::run_all`].
    ///
    /// # Safety
    /// The CPU can read the first buffer of each pair, and write the second.
    pub unsafe fn sendrecv_all(&self, pairs: &[[PeerBuffer; 2]]) {
        // SAFETY: as the caller promises, and an error ends the job.
        unsafe { self.sendrecv.run_all(pairs, self.activity) }.unwrap_or_else(|error| end_job_for_lost_message(error))
    }

    /// As [`sendrecv`](Self::sendrecv), for slices and with one peer. Gives the number of elements received.
    pub fn sendrecv_slices<T: Pod>(&self, peer: Pe, outgoing: Option<&[T]>, incoming: Option<&mut [T]>) -> usize {
        let buffer = |start: usize, bytes: usize| PeerBuffer::new(peer, start..start + bytes);
        let outgoing = outgoing.map(|elements| buffer(elements.as_ptr() as usize, size_of_val(elements)));
        let incoming = incoming.map(|elements| buffer(elements.as_mut_ptr() as usize, size_of_val(elements)));
        // SAFETY: both slices are borrowed until this returns.
        unsafe { self.sendrecv(outgoing, incoming) / size_of::<T>() }
    }
}

/// What a leader does in one round.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Both,
    Send,
    Receive,
    /// It receives, and sends an empty message, so that the peer can tell the watchdog whether this PE is missing.
    ReceiveAndSendEmpty,
}
