//! The collective part of a commit: the [check](super::matching) that every piece has its partner, and what neighbours then tell
//! each other.

use super::matching::{self, ExpectedMessage, Unmatched};
use super::piece::PieceSide;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::team::Coordinator;

/// What the handshake knows of a [group](super::piece::PieceGroup) of pieces.
#[derive(Clone)]
pub struct GroupSummary {
    pub side: PieceSide,
    pub tag: i32,
    pub bytes: usize,
    /// What this PE tells the neighbour of the group, so that it may go unpacked. Each kind of link has its own form. It is
    /// empty if the group must be packed.
    pub our_descriptor: Vec<u64>,
    /// The neighbour's descriptor for its matching group.
    pub their_descriptor: Vec<u64>,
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
    /// The total size of the groups on `side`.
    pub fn bytes_on(&self, side: PieceSide) -> usize {
        self.groups.iter().filter(|group| group.side == side).map(|group| group.bytes).fold(0, usize::saturating_add)
    }
}

/// What the first messages of a commit sum over all PEs.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct CommitSums {
    /// As from [`matching::balance`].
    pub balance: u64,
    /// How many PEs have a link that needs staging memory.
    pub staging_pes: u64,
    /// How many PEs have a piece on a GPU, or may start on an array there.
    pub gpu_pes: u64,
    /// How many of those have an MPI that takes GPU memory.
    pub gpu_mpi_pes: u64,
    /// How many PEs have a base.
    pub base_pes: u64,
}

impl CommitSums {
    pub const WORDS: usize = size_of::<Self>() / size_of::<u64>();

    /// Whether some PE's starts name their arrays. Every link then carries their number.
    pub fn has_counts(self) -> bool {
        self.base_pes > 0
    }
}

/// The steps of the handshake that involve other PEs. It is a trait so that a test can simulate thousands of PEs.
pub trait Handshake {
    fn coordinator(&mut self) -> &mut Coordinator;
    /// Begins the collective call, and sums `ours` over all PEs.
    fn begin(&mut self, ours: CommitSums) -> Result<CommitSums>;
    /// Fills in each [`PeerParameters::our_endpoint`]. If any PE needs staging memory, this is a collective allocation.
    fn allocate_endpoints(&mut self, peers: &mut [PeerParameters], sums: CommitSums) -> Result<()>;
}

/// Sends `ours` to `peer`, which makes the same call, and gives the peer's words, of which there are `their_count`.
fn swap(coordinator: &mut Coordinator, peer: Pe, ours: &[u64], their_count: usize) -> Vec<u64> {
    let mut theirs = vec![0; their_count];
    coordinator.channel.messages_sent += 1;
    coordinator.channel.sendrecv_slices(peer, Some(ours), Some(&mut theirs));
    theirs
}

fn claims(me: Pe, peers: &[PeerParameters]) -> impl Iterator<Item = ExpectedMessage> {
    peers.iter().flat_map(move |PeerParameters { peer, groups, .. }| {
        groups.iter().map(move |group| ExpectedMessage::new(me, group.side, *peer, group.tag, group.bytes))
    })
}

/// Checks that all groups match, and completes and reorders `peers`. It sets `balance` and `staging_pes` in `ours`, and gives the sums
/// over all PEs. Collective.
pub fn run(handshake: &mut impl Handshake, peers: &mut [PeerParameters], ours: CommitSums) -> Result<CommitSums> {
    let me = handshake.coordinator().my_pe();
    let sums = handshake.begin(CommitSums {
        balance: matching::balance(claims(me, peers)),
        staging_pes: peers.iter().any(|parameters| parameters.needs_staging).into(),
        ..ours
    })?;
    if sums.balance != 0 {
        return Err(no_partner(matching::find_unmatched(handshake.coordinator(), claims(me, peers))));
    }

    // Both PEs of a link have the same sort key for it, and no PE has a key twice. So the swaps can't deadlock.
    peers.sort_unstable_by_key(|parameters| parameters.peer.0 ^ me.0);
    for parameters in peers.iter_mut().filter(|it| it.peer != me && (it.needs_staging || sums.has_counts())) {
        swap_descriptors(handshake.coordinator(), parameters);
    }
    handshake.allocate_endpoints(peers, sums)?;
    for parameters in peers.iter_mut().filter(|parameters| parameters.peer != me) {
        parameters.their_endpoint = swap(handshake.coordinator(), parameters.peer, &[parameters.our_endpoint], 1)[0];
    }
    Ok(sums)
}

fn swap_descriptors(coordinator: &mut Coordinator, PeerParameters { peer, groups, .. }: &mut PeerParameters) {
    let our_lengths: Vec<_> = groups.iter().map(|group| group.our_descriptor.len() as u64).collect();
    let their_lengths = swap(coordinator, *peer, &our_lengths, groups.len());
    let ours: Vec<_> = groups.iter().flat_map(|group| &group.our_descriptor).copied().collect();
    let their_count = their_lengths.iter().sum::<u64>() as usize;
    if ours.is_empty() && their_count == 0 {
        return;
    }
    let mut theirs = swap(coordinator, *peer, &ours, their_count).into_iter();
    // The neighbour's list starts with its sends, which are our receives.
    let first_receive = groups.partition_point(|group| group.side == PieceSide::Send);
    let (sends, receives) = groups.split_at_mut(first_receive);
    for (group, length) in receives.iter_mut().chain(sends).zip(their_lengths) {
        group.their_descriptor = theirs.by_ref().take(length as usize).collect();
    }
}

#[cold]
fn no_partner(Unmatched { sender, receiver, tag, sent, received }: Unmatched) -> Error {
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
