//! Small collective operations on words, by which the members of a team come to the same decisions.
//!
//! Each is a [gather](Channel::gather). Every collective call of the program's starts with one of two:
//! [`Coordinator::begin_data_call`], or for a sync round of the heap, [`Coordinator::compare`]. Either one notices a PE that is
//! in the other.

#![forbid(unsafe_code)]

use super::channel::Channel;
use super::message::{MessageBuffer, Part};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::report;

/// The words before the payload in the message of a call on data: the flags, and the call's digest.
pub(super) const HEAD_WORDS: usize = 2;

/// The initial size of the scratch memory: enough that a reduction on a node never allocates.
const FIRST_SCRATCH_BYTES: usize = 64 << 10;

// The first word of a collective call's first message holds flags, which are merged by `or`. The lowest three bits tell which of
// the digests of a `compare` differ.
const HAS_DATA_CALL: u64 = 8;
const CALLS_DIFFER: u64 = 16;
const WANTS_SYNC: u64 = 32;

/// Data that travels in the messages by which the PEs compare their calls. Up to a size, a collective call needs no others.
pub struct Payload<Fill, Merge> {
    /// Writes this PE's data. It may be called twice.
    pub fill: Fill,
    /// As for [`Channel::gather`]. It gets only the data of calls that match.
    pub merge: Merge,
}

impl Payload<(), ()> {
    pub fn none() -> Payload<impl Fn(&mut MessageBuffer), impl Fn(&mut MessageBuffer, &mut [Part])> {
        Payload { fill: |_: &mut MessageBuffer| (), merge: |_: &mut MessageBuffer, _: &mut [Part]| () }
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

/// Merges the heads of `parts`, for a PE whose own call has `digest`, and gives the flags. If the calls match, it drops the heads.
#[inline(always)]
fn merge_heads(parts: &mut [Part], digest: u64) -> u64 {
    let mut flags = HAS_DATA_CALL;
    for part in &*parts {
        let words = part.words();
        let is_same_call = words[0] & HAS_DATA_CALL != 0 && words[1] == digest;
        flags |= words[0] | if is_same_call { 0 } else { CALLS_DIFFER };
    }
    if flags & CALLS_DIFFER == 0 {
        parts.iter_mut().for_each(|part| part.skip(HEAD_WORDS));
    }
    flags
}

/// Replaces `words` by the first of `parts`, and merges the others into that.
#[inline(always)]
fn fold(words: &mut [u64], parts: &[Part], merge: &impl Fn(&mut [u64], &[u64])) {
    for (word, &first) in words.iter_mut().zip(parts[0].words()) {
        *word = first;
    }
    for part in &parts[1..] {
        merge(words, part.words());
    }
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
pub struct Coordinator {
    pub channel: Channel,
    /// Memory that the calls on data work in. It is kept, so that most of them allocate nothing.
    scratch: Vec<u64>,
}

impl Coordinator {
    pub fn new(channel: Channel) -> Self {
        Self { channel, scratch: Vec::with_capacity(FIRST_SCRATCH_BYTES / size_of::<u64>()) }
    }

    #[inline(always)]
    pub fn my_pe(&self) -> Pe {
        self.channel.my_pe()
    }

    #[inline(always)]
    pub fn n_pes(&self) -> usize {
        self.channel.n_pes()
    }

    /// The address of `bytes` that the caller may use until it next calls this.
    #[inline]
    pub fn scratch(&mut self, bytes: usize) -> usize {
        if self.scratch.try_reserve_exact(bytes.div_ceil(size_of::<u64>())).is_err() {
            // The other PEs are already waiting for this one's data.
            report::fatal(&Error::OutOfMemory(
                "there is no host memory for a collective call. Raise ulimit -v.".into(),
            ));
        }
        self.scratch.as_mut_ptr() as usize
    }

    /// Merges every PE's `words`. The order in which `merge` gets them must not matter.
    #[inline(always)]
    fn reduce(&mut self, words: &mut [u64], merge: impl Fn(&mut [u64], &[u64])) {
        let length = words.len();
        let fill = |message: &mut MessageBuffer| words.iter().for_each(|&word| message.push(word));
        let merge_parts = |merged: &mut MessageBuffer, parts: &mut [Part]| {
            (0..length).for_each(|_| merged.push(0));
            fold(merged, parts, &merge);
        };
        let parts = self.channel.gather(fill, merge_parts);
        fold(words, parts, &merge);
    }

    /// The first step of a collective call on data. `digest` stands for the call and its arguments. A PE that refuses its call has
    /// none. If the calls match, the [channel's parts](Channel::parts) are then those of the `payload`.
    #[inline(always)]
    pub fn begin_data_call(
        &mut self,
        digest: Option<u64>,
        wants_sync: bool,
        payload: &Payload<impl Fn(&mut MessageBuffer), impl Fn(&mut MessageBuffer, &mut [Part])>,
    ) -> DataCall {
        let flag = |flag, is_set: bool| if is_set { flag } else { 0 };
        let own_flags = HAS_DATA_CALL | flag(CALLS_DIFFER, digest.is_none()) | flag(WANTS_SYNC, wants_sync);
        let digest = digest.unwrap_or(0);
        let merge = |merged: &mut MessageBuffer, parts: &mut [Part]| {
            let flags = merge_heads(parts, digest);
            merged.push(flags);
            merged.push(digest);
            if flags & CALLS_DIFFER == 0 {
                (payload.merge)(merged, parts);
            }
        };
        let parts = self.channel.gather(
            #[inline(always)]
            |message| {
                message.push(own_flags);
                message.push(digest);
                (payload.fill)(message);
            },
            merge,
        );
        let flags = merge_heads(parts, digest);
        if flags & CALLS_DIFFER == 0 {
            DataCall::Matched { any_wants_sync: flags & WANTS_SYNC != 0 }
        } else {
            DataCall::Mismatched
        }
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
        for chunk in words.chunks_mut(self.channel.max_words()) {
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

    /// Whether `flag` is set on every PE.
    pub fn all(&mut self, flag: bool) -> bool {
        !self.any(!flag)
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
