//! The messages of a [gather](super::Channel::gather): how one is written, and read. A message is whole words.

use std::ops::{Deref, DerefMut, Range};

use crate::base::size::WORD_BYTES;
use crate::transport::copy;

/// How many bytes of a message `bytes` of data take.
#[inline(always)]
pub const fn padded(bytes: usize) -> usize {
    bytes.saturating_add(WORD_BYTES - 1) / WORD_BYTES * WORD_BYTES
}

/// A message that is being written, in memory of the channel's. To write beyond its capacity panics.
pub struct MessageBuffer {
    start: usize,
    words: usize,
    capacity: usize,
    /// Whether another core is waiting to read it.
    is_shared: bool,
}

impl MessageBuffer {
    /// An empty message.
    ///
    /// # Safety
    /// There are `capacity` aligned words at `start`, which nothing else uses while this lives.
    #[inline(always)]
    pub(super) unsafe fn new(start: usize, capacity: usize, is_shared: bool) -> Self {
        Self { start, words: 0, capacity, is_shared }
    }

    /// Lengthens the message by `bytes` and their padding, and gives their address.
    ///
    /// # Safety
    /// The caller writes those bytes before the message is read.
    #[inline(always)]
    pub unsafe fn grow(&mut self, bytes: usize) -> usize {
        let words = bytes.div_ceil(WORD_BYTES);
        assert!(words <= self.capacity - self.words, "the message fits its buffer");
        let address = self.start + self.words * WORD_BYTES;
        self.words += words;
        if !bytes.is_multiple_of(WORD_BYTES) {
            // SAFETY: this is the last of the new words.
            unsafe { (address as *mut u64).add(words - 1).write(0) };
        }
        address
    }

    /// As [`grow`](Self::grow), for `count` vectors of `bytes`, each with its padding.
    ///
    /// # Safety
    /// The caller writes each vector before the message is read.
    pub unsafe fn grow_by_vectors(&mut self, count: usize, bytes: usize) -> usize {
        let address = self.start + self.words * WORD_BYTES;
        for _ in 0..count {
            // SAFETY: as the caller promises.
            unsafe { self.grow(bytes) };
        }
        address
    }

    #[inline(always)]
    pub fn push(&mut self, word: u64) {
        // SAFETY: the word is written next.
        let address = unsafe { self.grow(WORD_BYTES) };
        // SAFETY: the word is in the buffer.
        unsafe { (address as *mut u64).write(word) };
    }

    #[inline(always)]
    pub fn push_words(&mut self, words: &[u64]) {
        let start = words.as_ptr() as usize;
        // SAFETY: the slice is borrowed.
        unsafe { self.push_bytes(start..start + size_of_val(words)) };
    }

    /// # Safety
    /// The CPU can read `addresses`.
    #[inline(always)]
    pub unsafe fn push_bytes(&mut self, addresses: Range<usize>) {
        // SAFETY: the bytes are written next.
        let to = unsafe { self.grow(addresses.len()) };
        // SAFETY: the target is in the buffer, and the caller vouches for the source.
        unsafe {
            if self.is_shared {
                copy::copy_awaited(to, addresses.start, addresses.len())
            } else {
                copy::copy(to, addresses.start, addresses.len())
            }
        }
    }

    /// The message as it stands, as that of the members `pes`.
    #[inline(always)]
    pub(super) fn into_part(self, pes: Range<usize>) -> Part {
        Part { pes, start: self.start, words: self.words }
    }
}

impl Deref for MessageBuffer {
    type Target = [u64];

    #[inline(always)]
    fn deref(&self) -> &[u64] {
        // SAFETY: so many words have been written.
        unsafe { std::slice::from_raw_parts(self.start as *const u64, self.words) }
    }
}

impl DerefMut for MessageBuffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u64] {
        // SAFETY: so many words have been written, and nothing else uses them.
        unsafe { std::slice::from_raw_parts_mut(self.start as *mut u64, self.words) }
    }
}

/// The message of one member, or the merged messages of several that follow each other. Only the channel holds one, and lends it
/// out for no longer than its words stay.
pub struct Part {
    pub pes: Range<usize>,
    start: usize,
    words: usize,
}

impl Part {
    /// # Safety
    /// So many aligned `words` at `start` stay as they are for as long as the part is lent out.
    #[inline(always)]
    pub(super) unsafe fn new(pes: Range<usize>, start: usize, words: usize) -> Self {
        Self { pes, start, words }
    }

    #[inline(always)]
    pub fn words(&self) -> &[u64] {
        // SAFETY: the maker has promised it.
        unsafe { std::slice::from_raw_parts(self.start as *const u64, self.words) }
    }

    /// Drops the first `words`.
    #[inline(always)]
    pub fn skip(&mut self, words: usize) {
        self.words = self.words.checked_sub(words).expect("the message has those words");
        self.start += words * WORD_BYTES;
    }
}

/// The merge that joins the members' messages, in the order of the members.
#[inline]
pub fn concatenate(merged: &mut MessageBuffer, parts: &mut [Part]) {
    for part in parts {
        merged.push_words(part.words());
    }
}

/// Reads [concatenated](concatenate) messages in order, however they are divided into parts.
pub struct MessageReader<'a> {
    rest: &'a [u64],
    later_parts: std::slice::Iter<'a, Part>,
}

impl<'a> MessageReader<'a> {
    #[inline(always)]
    pub fn new(parts: &'a [Part]) -> Self {
        Self { rest: &[], later_parts: parts.iter() }
    }

    /// The words that hold the next `bytes`, which one member has written at once. It panics if there are none.
    #[inline(always)]
    pub fn take(&mut self, bytes: usize) -> &'a [u64] {
        while self.rest.is_empty() && bytes > 0 {
            self.rest = self.later_parts.next().expect("the members have agreed on the lengths").words();
        }
        let (taken, rest) = self.rest.split_at(bytes.div_ceil(WORD_BYTES));
        self.rest = rest;
        taken
    }
}
