//! The commit of an exchange: whether every piece has its partner, and the terms on which two neighbours then meet.
//!
//! No PE knows who names it as a neighbour. But each adds a hash for what it sends, and takes one off for what it
//! receives, so the sum over all PEs is 0 just if all match. Only then do neighbours talk to each other. So a PE's
//! messages follow its neighbours, and the logarithm of the PEs.

use crate::base::address::Offset;
use crate::base::digest::mix;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::team::{Coordinator, RoundChannel};

/// Which way a piece goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    /// To the neighbour.
    Send,
    /// From the neighbour.
    Receive,
}

/// All the pieces that go one way between two PEs under one tag. It is not empty.
#[derive(Clone, Copy)]
pub struct Message {
    pub side: Side,
    pub tag: i32,
    pub bytes: usize,
    /// Where it is in this PE's heap, if it could be copied there by the neighbour, and then where in the neighbour's.
    /// After the commit, it has both or neither.
    pub our_offset: Option<Offset>,
    pub their_offset: Option<Offset>,
}

/// What a PE has to do with one neighbour.
pub struct PeerParameters {
    pub peer: Pe,
    /// The sends and then the receives, each in the order of the tags.
    pub messages: Vec<Message>,
    /// Whether data that isn't copied directly goes through a block of the sender's. The neighbour says the same.
    pub is_staged: bool,
    /// What each has set aside for the other: an offset in that block, or a tag.
    pub our_place: u64,
    pub their_place: u64,
}

/// The steps of a commit that involve other PEs.
pub trait Handshake {
    type Channel: RoundChannel;
    fn coordinator(&mut self) -> &mut Coordinator<Self::Channel>;
    /// The first step of the collective call. Gives the sums of `words` over all PEs.
    fn begin(&mut self, words: [u64; 2]) -> Result<[u64; 2]>;
    /// Sends `ours` to `peer`, which makes the same call, and gives as many words of its.
    fn swap(&mut self, peer: Pe, ours: &[u64]) -> Vec<u64>;
    /// Fills in [`PeerParameters::our_place`]. With `any_is_staged`, that is a collective allocation.
    fn set_aside(&mut self, terms: &mut [PeerParameters], any_is_staged: bool) -> Result<()>;
}

/// Each message's sender, receiver and tag, with its bytes on the sending and on the receiving side.
fn entries(me: Pe, terms: &[PeerParameters]) -> impl Iterator<Item = [u64; 5]> {
    terms.iter().flat_map(move |PeerParameters { peer, messages, .. }| {
        messages.iter().map(move |&Message { side, tag, bytes, .. }| match side {
            Side::Send => [me.0 as u64, peer.0 as u64, tag as u32 as u64, bytes as u64, 0],
            Side::Receive => [peer.0 as u64, me.0 as u64, tag as u32 as u64, 0, bytes as u64],
        })
    })
}

fn key(entry: &[u64; 5]) -> u64 {
    mix(entry[..3].iter().copied().fold(0, mix), 0)
}

/// A send and the receive that matches it cancel out.
fn weight(entry: &[u64; 5]) -> u64 {
    let hash = |bytes| mix(mix(mix(key(entry), bytes), 0), 0);
    hash(entry[3]).wrapping_sub(hash(entry[4]))
}

/// Settles `terms` with the neighbours, and puts them in a new order. Collective.
pub fn commit(handshake: &mut impl Handshake, terms: &mut [PeerParameters]) -> Result<()> {
    let me = handshake.coordinator().my_pe();
    let balance = entries(me, terms).fold(0u64, |sum, entry| sum.wrapping_add(weight(&entry)));
    let [balance, staging_pes] = handshake.begin([balance, terms.iter().any(|terms| terms.is_staged).into()])?;
    if balance != 0 {
        return Err(find_mismatch(handshake.coordinator(), terms));
    }

    // Both ends of a link have the same number for it, and no PE has one twice. So no circle of PEs waits.
    terms.sort_unstable_by_key(|terms| terms.peer.0 ^ me.0);
    for PeerParameters { peer, messages, .. } in terms.iter_mut().filter(|terms| terms.is_staged) {
        let ours: Vec<_> =
            messages.iter().map(|message| message.our_offset.map_or(u64::MAX, Offset::to_word)).collect();
        let mut theirs = handshake.swap(*peer, &ours);
        // Its sends are our receives.
        theirs.rotate_left(messages.iter().filter(|message| message.side == Side::Receive).count());
        for (message, theirs) in messages.iter_mut().zip(theirs) {
            let both = message.our_offset.zip((theirs != u64::MAX).then_some(Offset::from_word(theirs)));
            (message.our_offset, message.their_offset) = both.unzip();
        }
    }
    handshake.set_aside(terms, staging_pes > 0)?;
    for terms in terms.iter_mut().filter(|terms| terms.peer != me) {
        terms.their_place = handshake.swap(terms.peer, &[terms.our_place])[0];
    }
    Ok(())
}

/// Narrows the keys down, a byte at a time, to one whose weights don't cancel out. Collective.
#[cold]
fn find_mismatch<C: RoundChannel>(coordinator: &mut Coordinator<C>, terms: &[PeerParameters]) -> Error {
    let mut suspects: Vec<_> = entries(coordinator.my_pe(), terms).collect();
    for byte in 0..size_of::<u64>() {
        let (mut sums, bucket) = ([0u64; 256], |entry: &[u64; 5]| key(entry).to_le_bytes()[byte] as usize);
        suspects.iter().for_each(|entry| sums[bucket(entry)] = sums[bucket(entry)].wrapping_add(weight(entry)));
        coordinator.sum(&mut sums);
        let first = sums.iter().position(|&sum| sum != 0);
        suspects.retain(|entry| Some(bucket(entry)) == first);
    }
    let mut found = suspects.iter().fold([0; 5], |most, entry| std::array::from_fn(|at| entry[at].max(most[at])));
    coordinator.max(&mut found);
    let [sender, receiver, tag, sent, received] = found;
    let (sender, receiver, tag) = (Pe(sender as usize), Pe(receiver as usize), tag as i32);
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
