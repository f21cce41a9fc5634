//! The check that what each PE expects of its neighbours is what they expect of it.
//!
//! A PE doesn't know who names it as a neighbour, so it can't just wait for their messages. Instead, each PE adds a hash for what it
//! sends, and subtracts one for what it receives. The sum over all PEs is 0 only if everything matches, and only then do neighbours
//! talk to each other. So a PE's messages grow with its neighbours, and with the logarithm of the number of PEs.

use super::piece::PieceSide;
use crate::base::digest::mix;
use crate::base::ids::Pe;
use crate::team::Coordinator;

/// Something that goes from one PE to another, as one of the two sees it, in words that can be hashed and reduced.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct ExpectedMessage {
    sender: u64,
    receiver: u64,
    tag: u64,
    /// Its size if this is the sender's view, and otherwise 0.
    sent: u64,
    /// Its size if this is the receiver's view, and otherwise 0.
    received: u64,
}

/// A message that its two PEs expect differently. A size of 0 means that the PE doesn't expect it at all.
pub struct Unmatched {
    pub sender: Pe,
    pub receiver: Pe,
    pub tag: i32,
    pub sent: u64,
    pub received: u64,
}

impl ExpectedMessage {
    /// A message that `me` sends to `peer`, or receives from there. The `size` is not 0.
    pub fn new(me: Pe, side: PieceSide, peer: Pe, tag: i32, size: usize) -> Self {
        let [me, peer, tag, size] = [me.0, peer.0, tag as u32 as usize, size].map(|word| word as u64);
        match side {
            PieceSide::Send => Self { sender: me, receiver: peer, tag, sent: size, received: 0 },
            PieceSide::Receive => Self { sender: peer, receiver: me, tag, sent: 0, received: size },
        }
    }

    /// A hash that is the same for a send and for its receive.
    fn key(&self) -> u64 {
        [self.sender, self.receiver, self.tag, 0].into_iter().fold(0, mix)
    }

    /// Its term in the balance. A send and a receive with the same key and size cancel out.
    fn weight(&self) -> u64 {
        let hash = |size| [size, 0, 0].into_iter().fold(self.key(), mix);
        hash(self.sent).wrapping_sub(hash(self.received))
    }
}

/// This PE's term in the sum that is 0 if all messages match. The sum wraps.
pub fn balance(messages: impl Iterator<Item = ExpectedMessage>) -> u64 {
    messages.map(|message| message.weight()).fold(0, u64::wrapping_add)
}

/// Finds one message that doesn't match, where the sum is not 0. It is the same one on every PE. Collective.
///
/// Each round sums the weights in 256 buckets, by one byte of the key, and keeps the first bucket that doesn't cancel out.
#[cold]
pub fn find_unmatched(coordinator: &mut Coordinator, messages: impl Iterator<Item = ExpectedMessage>) -> Unmatched {
    let mut suspects: Vec<_> = messages.collect();
    for byte in 0..size_of::<u64>() {
        let bucket = |message: &ExpectedMessage| message.key().to_le_bytes()[byte] as usize;
        let mut sums = [0u64; 256];
        for message in &suspects {
            sums[bucket(message)] = sums[bucket(message)].wrapping_add(message.weight());
        }
        coordinator.sum(&mut sums);
        let first = sums.iter().position(|&sum| sum != 0);
        suspects.retain(|message| Some(bucket(message)) == first);
    }
    // At most the sender's view of it and the receiver's are left in the whole team. The maximum of each word merges the two.
    let mut merged = [0u64; 5];
    for message in suspects {
        let words: [u64; 5] = bytemuck::cast(message);
        merged = std::array::from_fn(|index| merged[index].max(words[index]));
    }
    coordinator.max(&mut merged);
    let ExpectedMessage { sender, receiver, tag, sent, received } = bytemuck::cast(merged);
    Unmatched { sender: Pe(sender as usize), receiver: Pe(receiver as usize), tag: tag as i32, sent, received }
}
