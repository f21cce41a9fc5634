//! The table, in which kernels look up each symmetric buffer and each PE. It lies in the memory of their device.
//!
//! Programs that were built with symmap_device.h hold its layout, so that may not change. All of it is 64-bit words:
//!
//! | Part | Words |
//! |---|---|
//! | The head | the table's address; a version, which is odd during a change; the counts of refused calls and of long waits |
//! | The table | the number of rows, and the words in each; a [`PeerRoute`] for each PE; the rows, by rising address |
//! | A row | a buffer's address; the serial from which on it holds; its size on each PE that is in reach |
//!
//! A kernel may read while the host writes. The version is a sequence lock: a search counts only if that was even, and
//! the same before and after.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Release};

use crate::base::address::DeviceAddress;
use crate::base::error::Result;
use crate::base::ids::Memory;
use crate::device::{Location, Scratch, Stream};

const TABLE: usize = 0;
const VERSION: usize = 1;
const ERRORS: usize = 2;
const HEAD_WORDS: usize = 4;

/// In place of the serial of a buffer that is gone.
const NEVER: u64 = u64::MAX;

/// How a kernel gets to a PE that is in reach.
#[derive(Clone, Copy)]
pub struct PeerRoute {
    /// From an address of this PE's to the same one there.
    pub shift: usize,
    pub has_atomics: bool,
}

pub struct Row {
    pub address: DeviceAddress,
    /// The end of its block.
    pub end: DeviceAddress,
    pub serial: u64,
    /// Whether it also holds for a `symmap_peers` that is older than it.
    pub is_for_all: bool,
    /// One for each PE that is in reach.
    pub sizes: Vec<u64>,
}

/// Hands out the device's memory for good, since a kernel may hold its address, and writes there.
enum TableWriter {
    Cpu,
    /// The stream is its own, so that an unmap waits for no other work.
    Gpu(u32, Stream),
}

impl TableWriter {
    fn allocate(&self, words: usize) -> Result<usize> {
        match *self {
            Self::Cpu => Ok(Vec::from_iter((0..words).map(|_| AtomicU64::new(0))).leak().as_ptr() as usize),
            Self::Gpu(ordinal, _) => Scratch::new(ordinal, Location::Device, words * size_of::<u64>())
                .map(|it| Box::leak(Box::new(it)).address),
        }
    }

    /// The words are there when it returns.
    ///
    /// # Safety
    /// `block` is from [`allocate`](Self::allocate), and has room for `words` from the word `index` on.
    unsafe fn write(&self, block: usize, index: usize, words: &[u64]) -> Result<()> {
        let to = block + index * size_of::<u64>();
        if let Self::Gpu(_, stream) = self {
            // SAFETY: as the caller promises. The stream is idle before `words` goes.
            return unsafe { stream.copy(to, words.as_ptr() as usize, size_of_val(words)) }.and(stream.block());
        }
        // SAFETY: as the caller promises.
        let places = unsafe { std::slice::from_raw_parts(to as *const AtomicU64, words.len()) };
        places.iter().zip(words).for_each(|(place, &word)| place.store(word, Release));
        Ok(())
    }
}

pub struct TranslationTable {
    pub address: usize,
    pub routes: Vec<Option<PeerRoute>>,
    writer: TableWriter,
    version: u64,
    /// The host's copy of the table.
    words: Vec<u64>,
    /// The address of each row's buffer, and its serial. The first row is no buffer's, so that a search always finds one.
    buffers: Vec<(DeviceAddress, u64)>,
    /// The device's copy, and how many words it has room for.
    table: (usize, usize),
}

impl TranslationTable {
    /// One in which none of `n_pes` is in reach.
    pub fn new(memory: Memory, n_pes: usize) -> Result<Self> {
        let writer = match memory {
            Memory::Host => TableWriter::Cpu,
            Memory::Gpu(ordinal) => TableWriter::Gpu(ordinal, Stream::on(ordinal)?),
        };
        let address = writer.allocate(HEAD_WORDS)?;
        let (routes, words, buffers) = Default::default();
        let mut table = Self { address, routes, writer, version: 0, words, buffers, table: (0, 0) };
        table.write_head(0, &[0; HEAD_WORDS])?;
        table.begin(vec![None; n_pes]).map(|()| table)
    }

    /// Starts a new table, with no buffer.
    pub fn begin(&mut self, routes: Vec<Option<PeerRoute>>) -> Result<()> {
        let (mut words, mut width) = (vec![1, 0], 2);
        for route in &routes {
            words.extend(
                route.map_or([0; 3], |PeerRoute { shift, has_atomics }| [shift as u64, width, has_atomics.into()]),
            );
            width += u64::from(route.is_some());
        }
        words[1] = width;
        words.extend([0, NEVER].into_iter().chain((2..width).map(|_| 0)));
        self.table = self.new_table(&words, words.len())?;
        (self.routes, self.words, self.buffers) = (routes, words, vec![(DeviceAddress::ZERO, NEVER)]);
        Ok(())
    }

    /// Adds buffers, which come by rising address, in place of the rows that are left in their blocks.
    pub fn add(&mut self, rows: Vec<Row>) -> Result<()> {
        let most_words = self.start_of(self.buffers.len() + rows.len());
        if most_words > self.table.1 {
            self.table = self.new_table(&self.words, 2 * most_words)?;
        }
        let mut first_changed = None;
        for Row { address, end, serial, is_for_all, sizes } in rows {
            let [low, high] = [address, end].map(|limit| self.buffers.partition_point(|&(start, _)| start < limit));
            if !is_for_all && self.buffers.get(low) == Some(&(address, serial)) {
                continue;
            }
            let row = [address.get() as u64, if is_for_all { 0 } else { serial }].into_iter().chain(sizes);
            self.words.splice(self.start_of(low)..self.start_of(high), row);
            self.buffers.splice(low..high, [(address, serial)]);
            first_changed.get_or_insert(self.start_of(low));
        }
        self.words[0] = self.buffers.len() as u64;
        first_changed.map_or(Ok(()), |first| self.publish(first))
    }

    /// Strikes a buffer out, if it has a row.
    pub fn remove(&mut self, address: DeviceAddress, serial: u64) -> Result<()> {
        let Ok(row) = self.buffers.binary_search(&(address, serial)) else { return Ok(()) };
        let index = self.start_of(row) + 1;
        self.words[index] = NEVER;
        self.write_table(index..index + 1)
    }

    /// The size on `pe` of a buffer, if it has a row that holds for a `symmap_peers` of the serial `known`. It is 0 out of reach.
    pub fn size_on(&self, pe: usize, buffer: (DeviceAddress, u64), known: u64) -> Option<usize> {
        let (row, column) =
            (&self.words[self.start_of(self.buffers.binary_search(&buffer).ok()?)..], self.words[3 + 3 * pe]);
        (row[1] <= known).then_some(if column == 0 { 0 } else { row[column as usize] as usize })
    }

    /// Has every call refused from now on, and the waits that are under route return.
    pub fn close(&mut self) -> Result<()> {
        self.write_head(ERRORS, &[1])?;
        self.begin(vec![None; self.routes.len()])
    }

    /// Lets kernels wait again, and tell of their next refused call.
    pub fn clear_errors(&self) -> Result<()> {
        self.write_head(ERRORS, &[0])
    }

    fn start_of(&self, row: usize) -> usize {
        2 + 3 * self.routes.len() + row * self.words[1] as usize
    }

    fn write_head(&self, index: usize, words: &[u64]) -> Result<()> {
        assert!(index + words.len() <= HEAD_WORDS);
        // SAFETY: that was just checked.
        unsafe { self.writer.write(self.address, index, words) }
    }

    fn write_table(&self, range: Range<usize>) -> Result<()> {
        assert!(range.end <= self.table.1);
        // SAFETY: that was just checked.
        unsafe { self.writer.write(self.table.0, range.start, &self.words[range]) }
    }

    /// Turns kernels to a table that has `words`, and `room` for so many. A kernel may still be in the old one.
    fn new_table(&self, words: &[u64], room: usize) -> Result<(usize, usize)> {
        let table = self.writer.allocate(room.max(words.len()))?;
        // SAFETY: it was made large enough.
        unsafe { self.writer.write(table, 0, words) }?;
        self.write_head(TABLE, &[table as u64]).map(|()| (table, room))
    }

    /// Brings the device's rows up to date, from the word `first` on.
    fn publish(&mut self, first: usize) -> Result<()> {
        self.version += 2;
        self.write_head(VERSION, &[self.version - 1])?;
        self.write_table(first..self.words.len())?;
        self.write_table(0..1)?;
        self.write_head(VERSION, &[self.version])
    }
}
