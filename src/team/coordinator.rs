//! Small collective operations on words, by which the members of a team come to the same decisions.
//!
//! All are one kind of reduction, by recursive doubling. Every collective call of the program's starts with one of two:
//! [`Coordinator::begin_data_call`], or for a sync round of the heap, [`Coordinator::compare`]. Either one notices a PE that is
//! in the other.

#![forbid(unsafe_code)]

use super::channel::{Channel, RoundChannel};
use super::hypercube::Hypercube;
use super::mailboxes::{MAX_WORDS, Round};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;

/// The words before the payload in the message of a call on data: the flags, and the call's digest.
const HEAD_WORDS: usize = 2;

/// The most that an [`InlinePayload`] holds.
pub const MAX_INLINE_BYTES: usize = (MAX_WORDS - HEAD_WORDS) * size_of::<u64>();

// The first word of a collective call's first message holds flags, which are merged by `or`. The lowest three bits tell which of
// the digests of a `compare` differ.
const HAS_DATA_CALL: u64 = 8;
const CALLS_DIFFER: u64 = 16;
const WANTS_SYNC: u64 = 32;

/// Data that travels in the messages by which the PEs compare their calls. A small collective call needs no others.
pub struct InlinePayload<Fill, Merge> {
    pub words: usize,
    /// Writes this PE's words, over zeros.
    pub fill: Fill,
    /// Merges its second argument into its first, which is always from the lower PEs. So every PE ends with the same bits.
    pub merge: Merge,
}

impl InlinePayload<(), ()> {
    #[expect(clippy::type_complexity, reason = "the types of closures have no shorter names")]
    pub fn none() -> InlinePayload<impl FnOnce(&mut [u64]), impl Fn(&mut [u64], &[u64])> {
        InlinePayload { words: 0, fill: |_: &mut [u64]| (), merge: |_: &mut [u64], _: &[u64]| () }
    }
}

/// How the beginning of a call on data has gone. It is the same on every PE.
#[derive(Debug, PartialEq, Eq)]
pub enum DataCall {
    /// Every PE is in the same call.
    Matched { any_wants_sync: bool },
    /// Some PE is in another call, or has refused this one.
    Mismatched,
}

/// The result of [`Coordinator::compare`].
pub struct Comparison {
    pub least: u64,
    pub most: u64,
    /// For each digest, whether all PEs have the same.
    pub are_equal: [bool; 3],
}

/// A value, and the first PE that has it.
#[derive(Clone, Copy, Debug)]
pub struct Extreme {
    pub value: u64,
    pub pe: Pe,
}

/// The lowest and the highest of the PEs' values.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub low: Extreme,
    pub high: Extreme,
}

impl Spread {
    pub fn differs(&self) -> bool {
        self.low.value != self.high.value
    }

    pub fn pes(&self) -> [Pe; 2] {
        [self.low.pe, self.high.pe]
    }
}

/// Every member must make the same calls on its coordinator, with the same lengths. None fails: a lost message ends the job.
pub struct Coordinator<C = Channel> {
    pub channel: C,
    pub hypercube: Hypercube,
    /// How many messages this PE has sent, for the trace.
    pub messages_sent: u64,
    reductions: u64,
    incoming: Box<[u64]>,
    /// The message of the latest call on data.
    data_call: Vec<u64>,
}

impl<C: RoundChannel> Coordinator<C> {
    pub fn new(channel: C) -> Self {
        Self {
            hypercube: Hypercube::new(channel.my_pe(), channel.n_pes()),
            channel,
            messages_sent: 0,
            reductions: 0,
            incoming: vec![0; MAX_WORDS].into(),
            data_call: Vec::with_capacity(MAX_WORDS),
        }
    }

    pub fn my_pe(&self) -> Pe {
        self.channel.my_pe()
    }

    pub fn n_pes(&self) -> usize {
        self.channel.n_pes()
    }

    /// Merges every PE's `words`, in log2(PEs) rounds. Where the lengths are equal, `merge` gets the lower PEs' words first.
    #[inline]
    fn reduce(&mut self, words: &mut [u64], merge: impl Fn(&mut [u64], &[u64])) {
        self.reductions += 1;
        let Self { channel, hypercube, reductions, incoming, messages_sent, .. } = self;
        let round = |index, is_peer_s_first| Round { reduction: *reductions, index, is_peer_s_first };
        let last_round = round(hypercube.dimensions + 1, false);

        if let Some(paired_pe) = hypercube.paired_pe() {
            // Both send, so that either can tell the watchdog if the other is missing.
            let length = channel.pass(paired_pe, round(0, true), Some(words), Some(incoming));
            *messages_sent += 1;
            merge(words, &incoming[..length]);
            if hypercube.corner().is_none() {
                let length = channel.pass(paired_pe, last_round, None, Some(incoming)).min(words.len());
                words[..length].copy_from_slice(&incoming[..length]);
            }
        }
        let Some(corner) = hypercube.corner() else { return };
        for dimension in 0..hypercube.dimensions {
            let other = corner ^ 1 << dimension;
            let round = round(dimension + 1, dimension == 0 && !hypercube.has_extra_rank(other));
            let length = channel.pass(hypercube.pe_at(other), round, Some(words), Some(incoming));
            if other < corner && length == words.len() {
                merge(&mut incoming[..length], words);
                words.iter_mut().zip(&**incoming).for_each(|(ours, merged)| *ours = *merged);
            } else {
                merge(words, &incoming[..length]);
            }
        }
        *messages_sent += hypercube.dimensions as u64;
        if let Some(extra_rank) = hypercube.paired_pe() {
            channel.pass(extra_rank, last_round, Some(words), None);
            *messages_sent += 1;
        }
    }

    /// The first step of a collective call on data. `digest` stands for the call and its arguments. A PE that refuses its call has
    /// none. If the calls match, the result of `payload` is then in [`merged_payload`](Self::merged_payload).
    #[inline]
    pub fn begin_data_call(
        &mut self,
        digest: Option<u64>,
        wants_sync: bool,
        payload: InlinePayload<impl FnOnce(&mut [u64]), impl Fn(&mut [u64], &[u64])>,
    ) -> DataCall {
        let flag = |flag, is_set: bool| if is_set { flag } else { 0 };
        let flags = HAS_DATA_CALL | flag(CALLS_DIFFER, digest.is_none()) | flag(WANTS_SYNC, wants_sync);
        let has_matched = |flags: u64| flags & !WANTS_SYNC == HAS_DATA_CALL;

        let mut words = std::mem::take(&mut self.data_call);
        words.clear();
        words.extend([flags, digest.unwrap_or(0)]);
        words.resize(HEAD_WORDS + payload.words, 0);
        (payload.fill)(&mut words[HEAD_WORDS..]);
        self.reduce(&mut words, |ours, theirs| {
            let is_same_call = has_matched(theirs[0]) && theirs[1] == ours[1] && theirs.len() == ours.len();
            ours[0] |= theirs[0] | flag(CALLS_DIFFER, !is_same_call);
            if has_matched(ours[0]) {
                (payload.merge)(&mut ours[HEAD_WORDS..], &theirs[HEAD_WORDS..]);
            }
        });
        let flags = words[0];
        self.data_call = words;
        if has_matched(flags) {
            DataCall::Matched { any_wants_sync: flags & WANTS_SYNC != 0 }
        } else {
            DataCall::Mismatched
        }
    }

    /// The payload that the latest call on data has merged.
    #[inline]
    pub fn merged_payload(&self) -> &[u64] {
        &self.data_call[HEAD_WORDS..]
    }

    /// The first step of a sync round: finds the extremes of `value`, and compares `digests`. `None` means that some PE is in a
    /// call on data.
    ///
    /// Every map and every barrier makes this call, so its message is kept within one cache line.
    pub fn compare(&mut self, value: u64, digests: [u64; 3]) -> Option<Comparison> {
        const LEAST: usize = 4;
        const MOST: usize = 5;
        let mut words = [0, digests[0], digests[1], digests[2], value, value];
        self.reduce(&mut words, |ours, theirs| {
            ours[0] |= theirs[0];
            if ours[0] & HAS_DATA_CALL != 0 {
                ours[0] |= CALLS_DIFFER;
                return;
            }
            for digest in 0..digests.len() {
                ours[0] |= u64::from(ours[1 + digest] != theirs[1 + digest]) << digest;
            }
            ours[LEAST] = ours[LEAST].min(theirs[LEAST]);
            ours[MOST] = ours[MOST].max(theirs[MOST]);
        });
        let are_equal = std::array::from_fn(|digest| words[0] >> digest & 1 == 0);
        (words[0] & HAS_DATA_CALL == 0).then_some(Comparison { least: words[LEAST], most: words[MOST], are_equal })
    }

    fn reduce_each(&mut self, words: &mut [u64], merge: impl Fn(u64, u64) -> u64) {
        for chunk in words.chunks_mut(MAX_WORDS) {
            self.reduce(chunk, |ours, theirs| ours.iter_mut().zip(theirs).for_each(|(a, b)| *a = merge(*a, *b)));
        }
    }

    /// Replaces each word by the largest that any PE has there.
    pub fn max(&mut self, words: &mut [u64]) {
        self.reduce_each(words, u64::max)
    }

    /// Replaces each word by the sum over all PEs, which wraps around.
    pub fn sum(&mut self, words: &mut [u64]) {
        self.reduce_each(words, u64::wrapping_add)
    }

    /// Keeps the bits that every PE has.
    pub fn and(&mut self, words: &mut [u64]) {
        self.reduce_each(words, |a, b| a & b)
    }

    /// The largest `value` of any PE.
    pub fn max_of(&mut self, value: u64) -> u64 {
        let mut word = [value];
        self.max(&mut word);
        word[0]
    }

    /// Whether `flag` is true on any PE.
    pub fn any(&mut self, flag: bool) -> bool {
        self.max_of(flag.into()) != 0
    }

    /// Waits until every PE has called it. It completes no put.
    pub fn barrier(&mut self) {
        self.max_of(0);
    }

    /// The extremes of each of `values`.
    pub fn spreads<const N: usize>(&mut self, values: [u64; N]) -> [Spread; N] {
        // Each extreme is the largest pair of a value and a PE. What is to be least is inverted.
        let me = !(self.my_pe().0 as u64);
        let mut pairs = values.map(|value| [[!value, me], [value, me]]);
        self.reduce(pairs.as_flattened_mut().as_flattened_mut(), |ours, theirs| {
            for (ours, theirs) in ours.chunks_mut(2).zip(theirs.chunks(2)).filter(|(ours, theirs)| **theirs > **ours) {
                ours.copy_from_slice(theirs);
            }
        });
        pairs.map(|[[low, low_pe], [high, high_pe]]| Spread {
            low: Extreme { value: !low, pe: Pe(!low_pe as usize) },
            high: Extreme { value: high, pe: Pe(!high_pe as usize) },
        })
    }

    /// The extremes of `value`.
    pub fn spread(&mut self, value: u64) -> Spread {
        self.spreads([value])[0]
    }

    /// Every PE's value, in the order of the PEs.
    pub fn all_gather(&mut self, value: u64) -> Vec<u64> {
        let mut words = vec![0; self.n_pes()];
        words[self.my_pe().0] = value;
        self.max(&mut words);
        words
    }

    /// The words that `make` gives on `root`, which alone calls it.
    pub fn broadcast(&mut self, root: Pe, make: impl FnOnce() -> Vec<u64>) -> Vec<u64> {
        let mut words = if root == self.my_pe() { make() } else { Vec::new() };
        words.resize(self.max_of(words.len() as u64) as usize, 0);
        self.max(&mut words);
        words
    }

    /// As [`broadcast`](Self::broadcast), for a text.
    pub fn broadcast_text(&mut self, root: Pe, make: impl FnOnce() -> String) -> String {
        let words = self.broadcast(root, || bytemuck::pod_collect_to_vec(make().as_bytes()));
        String::from_utf8_lossy(bytemuck::cast_slice(&words)).trim_end_matches('\0').into()
    }

    /// The text of the first PE that has one. Unless all have one, it begins by telling which have.
    pub fn first_text(&mut self, text: Option<String>) -> Option<String> {
        if !self.any(text.is_some()) {
            return None;
        }
        let flags = self.all_gather(text.is_some().into());
        let first = Pe(flags.iter().position(|&flag| flag != 0)?);
        let text = self.broadcast_text(first, || text.unwrap_or_default());
        Some(match flags.iter().sum::<u64>() as usize {
            count if count == flags.len() => text,
            1 => format!("on {first}, {text}"),
            count => format!("on {first} and {} more, {text}", count - 1),
        })
    }

    /// Fails on every PE if `local` has failed on any.
    pub fn all_succeed<T>(&mut self, local: Result<T>) -> Result<T> {
        match self.first_text(local.as_ref().err().map(Error::to_string)) {
            Some(text) => Err(Error::Collective(text)),
            None => local,
        }
    }
}
