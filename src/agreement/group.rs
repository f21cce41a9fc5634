//! Collective operations of symmap's own, which never pair with the program's. Integers only.

use super::cube::Cube;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;

/// The most words that one message holds.
pub const MAX_WORDS: usize = 510;

/// The most words that can ride along with [`Group::call`].
pub const MAX_CARGO: usize = MAX_WORDS - 2;

/// Enough for any job, as each round doubles the PEs heard from.
pub const MAX_ROUNDS: usize = 32;

/// The first word of a collective call's first message holds flags, which are merged by `or`. So a PE that has come for
/// a meeting and one that has come with data both learn of the other. The lowest three are those of [`Group::compare`].
const HAS_DATA_CALL: u64 = 8;
const CALLS_DIFFER: u64 = 16;
const WANTS_MEETING: u64 = 32;

/// Which message is meant. A mailbox is used again two epochs later, when its reader has surely finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    pub epoch: u64,
    pub round: usize,
    /// Whether the peer sends this message before it waits for any, so that its lack is the peer's own fault.
    pub is_peer_s_first: bool,
}

/// Mailboxes between PEs: one for each round, for even and for odd epochs.
pub trait Mesh {
    fn my_pe(&self) -> Pe;
    fn n_pes(&self) -> usize;
    /// Sends to `peer`, waits for its message, or both. Gives the length of that message.
    fn pass(&mut self, peer: Pe, turn: Turn, outgoing: Option<&[u64]>, incoming: Option<&mut [u64]>) -> Result<usize>;
}

/// The lowest and the highest of the PEs' values, each with the first PE that has it.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub low: (u64, Pe),
    pub high: (u64, Pe),
}

impl Spread {
    pub fn differs(&self) -> bool {
        self.low.0 != self.high.0
    }

    pub fn pes(&self) -> [Pe; 2] {
        [self.low.1, self.high.1]
    }
}

/// All the PEs. Each must make the same calls on it, with the same lengths.
pub struct Group<M> {
    pub mesh: M,
    cube: Cube,
    epoch: u64,
    /// How many messages this PE has sent.
    pub messages: u64,
    incoming: Box<[u64]>,
    outgoing: Vec<u64>,
}

impl<M: Mesh> Group<M> {
    pub fn new(mesh: M) -> Self {
        let (cube, incoming) = (Cube::new(mesh.my_pe(), mesh.n_pes()), vec![0; MAX_WORDS].into());
        Self { mesh, cube, epoch: 0, messages: 0, incoming, outgoing: Vec::with_capacity(MAX_WORDS) }
    }

    pub fn my_pe(&self) -> Pe {
        self.mesh.my_pe()
    }

    /// Merges every PE's `words`, in log2(PEs) rounds. Where the lengths are equal, `merge` always gets the lower PEs'
    /// words first, so every PE ends with the same bits.
    #[inline]
    fn reduce(&mut self, words: &mut [u64], merge: impl Fn(&mut [u64], &[u64])) -> Result<()> {
        self.epoch += 1;
        let Self { mesh, cube, epoch, incoming, messages, .. } = self;
        let turn = |round, is_peer_s_first| Turn { epoch: *epoch, round, is_peer_s_first };
        let last_turn = turn(cube.dimensions + 1, false);
        if let Some(twin) = cube.twin() {
            // Both send, so that either can tell if the other is missing.
            let length = mesh.pass(twin, turn(0, true), Some(words), Some(incoming))?;
            *messages += 1;
            merge(words, &incoming[..length]);
            if cube.corner().is_none() {
                let length = mesh.pass(twin, last_turn, None, Some(incoming))?.min(words.len());
                words[..length].copy_from_slice(&incoming[..length]);
            }
        }
        let Some(corner) = cube.corner() else { return Ok(()) };
        for dimension in 0..cube.dimensions {
            let other = corner ^ 1 << dimension;
            let turn = turn(dimension + 1, dimension == 0 && !cube.has_twin(other));
            let length = mesh.pass(cube.pe_at(other), turn, Some(words), Some(incoming))?;
            if other < corner && length == words.len() {
                merge(&mut incoming[..length], words);
                words.iter_mut().zip(&**incoming).for_each(|(ours, merged)| *ours = *merged);
            } else {
                merge(words, &incoming[..length]);
            }
        }
        *messages += cube.dimensions as u64 + u64::from(cube.twin().is_some());
        cube.twin().map_or(Ok(()), |twin| mesh.pass(twin, last_turn, Some(words), None).map(drop))
    }

    /// The first step of a collective call on data, with which `length` words ride along, to be merged into the
    /// [`cargo`](Self::cargo). A PE that can't make its call has no `identity`.
    ///
    /// Gives nothing unless every PE is in a call of this identity, and then whether any `wants_meeting`.
    #[inline]
    pub fn call(
        &mut self,
        identity: Option<u64>,
        wants_meeting: bool,
        (length, fill): (usize, impl FnOnce(&mut [u64])),
        merge: impl Fn(&mut [u64], &[u64]),
    ) -> Result<Option<bool>> {
        let mut words = std::mem::take(&mut self.outgoing);
        let flag = |flag, is_set: bool| if is_set { flag } else { 0 };
        let flags = HAS_DATA_CALL | flag(CALLS_DIFFER, identity.is_none()) | flag(WANTS_MEETING, wants_meeting);
        let is_sound = |flags: u64| flags & !WANTS_MEETING == HAS_DATA_CALL;
        words.clear();
        words.extend([flags, identity.unwrap_or(0)]);
        words.resize(2 + length, 0);
        fill(&mut words[2..]);
        let result = self.reduce(&mut words, |ours, theirs| {
            let is_alike = is_sound(theirs[0]) && (theirs[1], theirs.len()) == (ours[1], ours.len());
            ours[0] |= theirs[0] | if is_alike { 0 } else { CALLS_DIFFER };
            if is_sound(ours[0]) {
                merge(&mut ours[2..], &theirs[2..]);
            }
        });
        self.outgoing = words;
        let flags = result.map(|()| self.outgoing[0])?;
        Ok(is_sound(flags).then_some(flags & WANTS_MEETING != 0))
    }

    /// The words that the latest [`call`](Self::call) has merged.
    #[inline]
    pub fn cargo(&self) -> &[u64] {
        &self.outgoing[2..]
    }

    fn reduce_each(&mut self, words: &mut [u64], merge: impl Fn(u64, u64) -> u64) -> Result<()> {
        let merge_all =
            |ours: &mut [u64], theirs: &[u64]| ours.iter_mut().zip(theirs).for_each(|(a, b)| *a = merge(*a, *b));
        words.chunks_mut(MAX_WORDS).try_for_each(|chunk| self.reduce(chunk, merge_all))
    }

    /// Replaces each word by the largest that any PE has there.
    pub fn max(&mut self, words: &mut [u64]) -> Result<()> {
        self.reduce_each(words, u64::max)
    }

    /// Replaces each word by the sum over all PEs, which wraps around.
    pub fn sum(&mut self, words: &mut [u64]) -> Result<()> {
        self.reduce_each(words, u64::wrapping_add)
    }

    /// Keeps the bits that every PE has.
    pub fn and(&mut self, words: &mut [u64]) -> Result<()> {
        self.reduce_each(words, |a, b| a & b)
    }

    /// Whether `flag` is true on any PE. Also a barrier.
    pub fn any(&mut self, flag: bool) -> Result<bool> {
        let mut word = [flag.into()];
        self.max(&mut word).map(|()| word != [0])
    }

    /// The least and the most `value` of any PE, and for each of `digests` whether all PEs have the same. `None` means
    /// that some PE is in a [`call`](Self::call).
    ///
    /// Every meeting starts with this, so its message is kept within one cache line.
    pub fn compare(&mut self, value: u64, [a, b, c]: [u64; 3]) -> Result<Option<(u64, u64, [bool; 3])>> {
        // There is a flag for each digest that differs on some PE that has been heard of.
        let mut words = [0, a, b, c, value, value];
        self.reduce(&mut words, |ours, theirs| {
            ours[0] |= theirs[0];
            if ours[0] & HAS_DATA_CALL == 0 {
                ours[0] |= (0..3).fold(0, |bits, at| bits | u64::from(ours[1 + at] != theirs[1 + at]) << at);
                (ours[4], ours[5]) = (ours[4].min(theirs[4]), ours[5].max(theirs[5]));
            } else {
                ours[0] |= CALLS_DIFFER;
            }
        })?;
        let [flags, .., least, most] = words;
        Ok((flags & HAS_DATA_CALL == 0).then(|| (least, most, [1, 2, 4].map(|bit| flags & bit == 0))))
    }

    pub fn spreads<const N: usize>(&mut self, values: [u64; N]) -> Result<[Spread; N]> {
        // Pairs of a value and a PE, inverted where the least is wanted.
        let me = !(self.my_pe().0 as u64);
        let mut words: Vec<u64> = values.iter().flat_map(|&value| [!value, me, value, me]).collect();
        self.reduce(&mut words, |ours, theirs| {
            for (ours, theirs) in ours.chunks_mut(2).zip(theirs.chunks(2)).filter(|(ours, theirs)| **theirs > **ours) {
                ours.copy_from_slice(theirs);
            }
        })?;
        Ok(std::array::from_fn(|index| {
            let word = |at: usize| words[4 * index + at];
            Spread { low: (!word(0), Pe(!word(1) as usize)), high: (word(2), Pe(!word(3) as usize)) }
        }))
    }

    pub fn n_pes(&self) -> usize {
        self.mesh.n_pes()
    }

    /// Every PE's value, in the order of the PEs.
    pub fn all_gather(&mut self, value: u64) -> Result<Vec<u64>> {
        let mut words = vec![0; self.mesh.n_pes()];
        words[self.my_pe().0] = value;
        self.max(&mut words).map(|()| words)
    }

    /// The words that `make` gives on `root`, which alone calls it.
    pub fn broadcast(&mut self, root: Pe, make: impl FnOnce() -> Vec<u64>) -> Result<Vec<u64>> {
        let mut words = if root == self.my_pe() { make() } else { Vec::new() };
        let mut length = [words.len() as u64];
        self.max(&mut length)?;
        words.resize(length[0] as usize, 0);
        self.max(&mut words).map(|()| words)
    }

    pub fn broadcast_text(&mut self, root: Pe, make: impl FnOnce() -> String) -> Result<String> {
        let words = self.broadcast(root, || {
            let mut bytes = make().into_bytes();
            bytes.resize(bytes.len().next_multiple_of(8), 0);
            bytemuck::pod_collect_to_vec(&bytes)
        })?;
        Ok(String::from_utf8_lossy(bytemuck::cast_slice(&words)).trim_end_matches('\0').into())
    }

    /// The text of the first PE that has one, headed by which PEs have one, unless all have.
    pub fn first_text(&mut self, text: Option<String>) -> Result<Option<String>> {
        if !self.any(text.is_some())? {
            return Ok(None);
        }
        let flags = self.all_gather(text.is_some().into())?;
        let first = Pe(flags.iter().position(|&flag| flag != 0).unwrap_or(0));
        let text = self.broadcast_text(first, || text.unwrap_or_default())?;
        Ok(Some(match flags.iter().sum::<u64>() as usize {
            count if count == flags.len() => text,
            1 => format!("on {first}, {text}"),
            count => format!("on {first} and {} more, {text}", count - 1),
        }))
    }

    /// Fails on every PE if `local` has failed on any.
    pub fn all_succeed<T>(&mut self, local: Result<T>) -> Result<T> {
        match self.first_text(local.as_ref().err().map(Error::to_string))? {
            Some(text) => Err(Error::Collective(text)),
            None => local,
        }
    }
}
