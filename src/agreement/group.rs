//! Collective operations of symmap's own, which never pair with the program's. Integers only.

use crate::error::{Error, Result};
use crate::ids::Pe;

/// The most words that one message holds.
pub const MAX_WORDS: usize = 511;

/// Enough for any job, as each round doubles the PEs heard from.
pub const MAX_ROUNDS: usize = 32;

/// Which message is meant. A mailbox is used again two epochs later, when its reader has surely finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    pub epoch: u64,
    pub round: usize,
}

/// Mailboxes between PEs: one for each round, for even and for odd epochs.
pub trait Mesh {
    fn my_pe(&self) -> Pe;
    fn n_pes(&self) -> usize;
    /// Doesn't wait for the receiver.
    fn send(&mut self, to: Pe, turn: Turn, words: &[u64]) -> Result<()>;
    /// Waits for the message of this turn, which has the length of `words`.
    fn receive(&mut self, from: Pe, turn: Turn, words: &mut [u64]);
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
    mesh: M,
    epoch: u64,
    incoming: Box<[u64; MAX_WORDS]>,
}

impl<M: Mesh> Group<M> {
    pub fn new(mesh: M) -> Self {
        Self { mesh, epoch: 0, incoming: Box::new([0; MAX_WORDS]) }
    }

    #[cfg(test)]
    pub(super) fn mesh(&self) -> &M {
        &self.mesh
    }

    pub fn my_pe(&self) -> Pe {
        self.mesh.my_pe()
    }

    /// Merges every PE's `words`, in log2(PEs) rounds. A PE's words may be merged in twice, which must not matter.
    fn reduce(&mut self, words: &mut [u64], merge: impl Fn(&mut [u64], &[u64])) -> Result<()> {
        self.epoch += 1;
        let (me, n_pes) = (self.mesh.my_pe().0, self.mesh.n_pes());
        for round in (0..MAX_ROUNDS).take_while(|round| 1 << round < n_pes) {
            let (turn, incoming) = (Turn { epoch: self.epoch, round }, &mut self.incoming[..words.len()]);
            self.mesh.send(Pe((me + (1 << round)) % n_pes), turn, words)?;
            self.mesh.receive(Pe((me + n_pes - (1 << round)) % n_pes), turn, incoming);
            merge(words, incoming);
        }
        Ok(())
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

    /// Keeps the bits that every PE has.
    pub fn and(&mut self, words: &mut [u64]) -> Result<()> {
        self.reduce_each(words, |a, b| a & b)
    }

    /// Whether `flag` is true on any PE. Also a barrier.
    pub fn any(&mut self, flag: bool) -> Result<bool> {
        let mut word = [flag.into()];
        self.max(&mut word).map(|()| word != [0])
    }

    /// The least and the most `value` of any PE, and for each of `digests` whether all PEs have the same.
    ///
    /// Every meeting starts with this, so its message is kept within one cache line.
    pub fn compare(&mut self, value: u64, [a, b, c]: [u64; 3]) -> Result<(u64, u64, [bool; 3])> {
        // A PE keeps its own digests. The third word has a bit for each that differs on some PE that it has heard of.
        let mut words = [value, value, 0, a, b, c];
        self.reduce(&mut words, |ours, theirs| {
            let differing = (0..3).fold(theirs[2], |bits, at| bits | u64::from(ours[3 + at] != theirs[3 + at]) << at);
            (ours[0], ours[1], ours[2]) = (ours[0].min(theirs[0]), ours[1].max(theirs[1]), ours[2] | differing);
        })?;
        let [least, most, differing, ..] = words;
        Ok((least, most, [1, 2, 4].map(|bit| differing & bit == 0)))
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
