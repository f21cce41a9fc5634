//! The collective part of a commit: the check that every piece has its partner, and what neighbours then tell each other.
//!
//! A PE doesn't know who names it as a neighbour, so it can't just wait for their messages. Instead, each PE adds a hash for
//! what it sends, and subtracts one for what it receives. The sum over all PEs is 0 only if everything matches, and only then do
//! neighbours talk to each other. So a PE's messages grow with its neighbours, and with the logarithm of the number of PEs.

use super::piece::PieceSide;
use crate::base::address::Offset;
use crate::base::digest::mix;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::team::Coordinator;

/// What the handshake knows of a [group](super::piece::Group) of pieces.
#[derive(Clone, Copy)]
pub struct GroupSummary {
    pub side: PieceSide,
    pub tag: i32,
    pub bytes: usize,
    /// Its offset in this PE's part of the job's window in host memory, if it qualifies for a direct copy here.
    pub our_offset: Option<Offset>,
    /// The same for the neighbour's matching group. After the handshake, both offsets are set or neither.
    pub their_offset: Option<Offset>,
}

impl GroupSummary {
    /// Our offset and the neighbour's, if the group is copied directly and not packed.
    pub fn direct_offsets(&self) -> Option<(Offset, Offset)> {
        self.our_offset.zip(self.their_offset)
    }
}

/// The parameters of the link with one neighbour. The handshake completes them.
pub struct PeerParameters {
    pub peer: Pe,
    /// The sends and then the receives, each in the order of the tags.
    pub groups: Vec<GroupSummary>,
    /// Whether the link has a block in each PE's staging memory. Both PEs come to the same answer.
    pub needs_staging: bool,
    /// What this PE has set aside for the link: the offset of its block in the staging memory, or else the message tag of its receives.
    pub our_endpoint: u64,
    /// What the neighbour has set aside.
    pub their_endpoint: u64,
}

impl PeerParameters {
    /// The total size of the groups on `side` that meet `condition`.
    pub fn bytes_where(&self, side: PieceSide, condition: impl Fn(&GroupSummary) -> bool) -> usize {
        let groups = self.groups.iter().filter(|group| group.side == side && condition(group));
        groups.map(|group| group.bytes).fold(0, usize::saturating_add)
    }

    /// The bytes that a step sends or those that it receives, whichever is more. It is the same on both PEs.
    pub fn larger_side_bytes(&self) -> usize {
        self.bytes_where(PieceSide::Send, |_| true).max(self.bytes_where(PieceSide::Receive, |_| true))
    }
}

/// What the first messages of a commit sum over all PEs.
pub struct CommitSums {
    /// The hashes of the sends less those of the receives, wrapping.
    pub balance: u64,
    /// How many PEs have a link that needs staging memory.
    pub staging_pes: u64,
}

/// The steps of the handshake that involve other PEs. It is a trait so that a test can simulate thousands of PEs.
pub trait Handshake {
    fn coordinator(&mut self) -> &mut Coordinator;
    /// Begins the collective call, and sums `ours` over all PEs.
    fn begin(&mut self, ours: CommitSums) -> Result<CommitSums>;
    /// Sends `ours` to `peer`, which makes the same call, and gives as many words of the peer's.
    fn sendrecv(&mut self, peer: Pe, ours: &[u64]) -> Vec<u64>;
    /// Fills in each [`PeerParameters::our_endpoint`]. If any PE needs staging memory, this is a collective allocation.
    fn allocate_endpoints(&mut self, peers: &mut [PeerParameters], any_needs_staging: bool) -> Result<()>;
}

/// A group as one of its two PEs sees it, in words that can be hashed and reduced.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct GroupRecord {
    sender: u64,
    receiver: u64,
    tag: u64,
    /// The group's size in the sender's record, and 0 in the receiver's.
    sent: u64,
    /// The group's size in the receiver's record, and 0 in the sender's.
    received: u64,
}

impl GroupRecord {
    fn all(me: Pe, peers: &[PeerParameters]) -> impl Iterator<Item = Self> {
        let me = me.0 as u64;
        peers.iter().flat_map(move |parameters| {
            let peer = parameters.peer.0 as u64;
            parameters.groups.iter().map(move |group| {
                let tag = group.tag as u32 as u64;
                let bytes = group.bytes as u64;
                match group.side {
                    PieceSide::Send => Self { sender: me, receiver: peer, tag, sent: bytes, received: 0 },
                    PieceSide::Receive => Self { sender: peer, receiver: me, tag, sent: 0, received: bytes },
                }
            })
        })
    }

    /// A hash that is the same for a send and for its receive.
    fn key(&self) -> u64 {
        [self.sender, self.receiver, self.tag, 0].into_iter().fold(0, mix)
    }

    /// Its term in the balance. A send and a receive with the same key and size cancel out.
    fn weight(&self) -> u64 {
        let hash = |bytes| [bytes, 0, 0].into_iter().fold(self.key(), mix);
        hash(self.sent).wrapping_sub(hash(self.received))
    }
}

/// The word that a PE sends for a group with no offset.
const NO_OFFSET: u64 = u64::MAX;

/// Checks that all groups match, and completes `peers` with the neighbours. It also reorders `peers`. Collective.
pub fn run(handshake: &mut impl Handshake, peers: &mut [PeerParameters]) -> Result<()> {
    let me = handshake.coordinator().my_pe();
    let sums = handshake.begin(CommitSums {
        balance: GroupRecord::all(me, peers).map(|record| record.weight()).fold(0, u64::wrapping_add),
        staging_pes: peers.iter().any(|parameters| parameters.needs_staging).into(),
    })?;
    if sums.balance != 0 {
        return Err(find_mismatch(handshake.coordinator(), peers));
    }

    // Both PEs of a link have the same sort key for it, and no PE has a key twice. So the sendrecvs below can't deadlock.
    peers.sort_unstable_by_key(|parameters| parameters.peer.0 ^ me.0);
    for PeerParameters { peer, groups, .. } in peers.iter_mut().filter(|parameters| parameters.needs_staging) {
        let ours: Vec<_> = groups.iter().map(|group| group.our_offset.map_or(NO_OFFSET, Offset::to_word)).collect();
        let mut theirs = handshake.sendrecv(*peer, &ours);
        // The neighbour's list starts with its sends, which are our receives.
        theirs.rotate_left(groups.iter().filter(|group| group.side == PieceSide::Receive).count());
        for (group, word) in groups.iter_mut().zip(theirs) {
            if group.our_offset.is_some() && word != NO_OFFSET {
                group.their_offset = Some(Offset::from_word(word));
            } else {
                group.our_offset = None;
            }
        }
    }
    handshake.allocate_endpoints(peers, sums.staging_pes > 0)?;
    for parameters in peers.iter_mut().filter(|parameters| parameters.peer != me) {
        parameters.their_endpoint = handshake.sendrecv(parameters.peer, &[parameters.our_endpoint])[0];
    }
    Ok(())
}

/// Finds one group that doesn't match, and gives the same error about it on every PE. Collective.
///
/// Each round sums the weights in 256 buckets, by one byte of the key, and keeps the first bucket that doesn't cancel out.
#[cold]
fn find_mismatch(coordinator: &mut Coordinator, peers: &[PeerParameters]) -> Error {
    let mut suspects: Vec<_> = GroupRecord::all(coordinator.my_pe(), peers).collect();
    for byte in 0..size_of::<u64>() {
        let bucket = |record: &GroupRecord| record.key().to_le_bytes()[byte] as usize;
        let mut sums = [0u64; 256];
        for record in &suspects {
            sums[bucket(record)] = sums[bucket(record)].wrapping_add(record.weight());
        }
        coordinator.sum(&mut sums);
        let first = sums.iter().position(|&sum| sum != 0);
        suspects.retain(|record| Some(bucket(record)) == first);
    }
    // At most the sender's record and the receiver's are left in the whole team. The maximum of each word merges the two.
    let mut merged = [0u64; 5];
    for record in suspects {
        let words: [u64; 5] = bytemuck::cast(record);
        merged = std::array::from_fn(|index| merged[index].max(words[index]));
    }
    coordinator.max(&mut merged);
    let GroupRecord { sender, receiver, tag, sent, received } = bytemuck::cast(merged);
    let sender = Pe(sender as usize);
    let receiver = Pe(receiver as usize);
    let tag = tag as i32;
    Error::Disagreement(match (sent, received) {
        (_, 0) => format!(
            "a piece has no partner: {sender} sends {sent} bytes to {receiver} with tag {tag}, but {receiver} receives \
             none from {sender} with that tag. Add the receive, or correct the PE or the tag."
        ),
        (0, _) => format!(
            "a piece has no partner: {receiver} receives {received} bytes from {sender} with tag {tag}, but {sender} sends \
             none to {receiver} with that tag. Add the send, or correct the PE or the tag."
        ),
        _ => format!(
            "two pieces differ in size: {sender} sends {sent} bytes to {receiver} with tag {tag}, but {receiver} receives \
             {received}. Give both sides the same number of bytes."
        ),
    })
}
