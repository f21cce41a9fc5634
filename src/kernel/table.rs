//! The translation table, in which a kernel finds the address of a symmetric buffer on another PE. It lies in the device's memory.
//!
//! Programs that were built with symmap_device.h hold its layout, so that may not change. All of it is 64-bit words:
//!
//! | Part | Words |
//! |---|---|
//! | The head (`symmap_impl_table_head`) | the body's address; a version; the count of device errors; the count of long waits |
//! | The body | the number of rows; the words in a row; a route for each PE; the rows, by rising address |
//! | A route | the [shift](PeerEntry::shift); the PE's column in a row, or 0 if kernels can't reach it; whether it has atomics |
//! | A row | a buffer's address; the lowest serial number that a `symmap_peers` needs to use it; its size on each reachable PE |
//!
//! The head never moves. The body is replaced when it runs out of space.
//!
//! A kernel may read while the host writes. The version is a sequence lock: it is odd during a change, and a kernel's search counts
//! only if the version was even, and the same before and after.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Release};

use crate::base::address::DeviceAddress;
use crate::base::error::Result;
use crate::base::ids::Memory;
use crate::device::{Location, Scratch, Stream};

// The words of the head.
const BODY_ADDRESS: usize = 0;
const VERSION: usize = 1;
const ERROR_COUNT: usize = 2;
const HEAD_WORDS: usize = 4;

// The words of the body.
const ROW_COUNT: usize = 0;
const ROW_WIDTH: usize = 1;
const FIRST_ROUTE: usize = 2;

// The words of a route.
const COLUMN: usize = 1;
const ROUTE_WORDS: usize = 3;

// The words of a row.
const VALID_FROM: usize = 1;
const FIRST_SIZE: usize = 2;

/// The `VALID_FROM` of a row that no kernel may use, as its buffer is gone.
const NEVER: u64 = u64::MAX;

/// How a kernel reaches a PE by loads and stores.
#[derive(Clone, Copy)]
pub struct PeerEntry {
    /// What a wrapping addition needs to get from an address in this PE's heap to the same offset in the peer's.
    pub shift: usize,
    pub has_atomics: bool,
}

/// A symmetric buffer, to be added to the table.
pub struct Row {
    pub address: DeviceAddress,
    /// The end of its block.
    pub end: DeviceAddress,
    pub serial: u64,
    /// Whether a `symmap_peers` that is older than the buffer may use it too, as it may use signals.
    pub is_for_all: bool,
    /// Its size on each PE that has a route, in the order of the PEs.
    pub sizes: Vec<u64>,
}

/// Allocates and writes the device's memory. It never frees any, since a kernel may still hold the address.
enum TableWriter {
    Cpu,
    /// The GPU's ordinal, and a stream for the writer alone, so that an unmap waits for no other work.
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

    /// Writes `words` to `block`, and returns when they have arrived.
    ///
    /// # Safety
    /// `block` is from [`allocate`](Self::allocate), and has room for `words` from the word `index` on.
    unsafe fn write(&self, block: usize, index: usize, words: &[u64]) -> Result<()> {
        let to = block + index * size_of::<u64>();
        if let Self::Gpu(_, stream) = self {
            // SAFETY: the caller promises the destination, and `words` is borrowed until the stream has finished.
            let copied = unsafe { stream.copy(to, words.as_ptr() as usize, size_of_val(words)) };
            let finished = stream.block();
            return copied.and(finished);
        }
        // SAFETY: the caller promises that the range is in a block, which on the CPU is an array of atomics.
        let destination = unsafe { std::slice::from_raw_parts(to as *const AtomicU64, words.len()) };
        for (atomic, &word) in destination.iter().zip(words) {
            atomic.store(word, Release);
        }
        Ok(())
    }
}

/// The device's copy of the body.
#[derive(Default)]
struct DeviceBody {
    address: usize,
    /// How many words it has space for.
    capacity: usize,
}

/// The buffer that a row is for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RowKey {
    address: DeviceAddress,
    serial: u64,
}

pub struct TranslationTable {
    /// The address of the head.
    pub address: usize,
    /// For each PE, its route, if kernels can reach it.
    pub routes: Vec<Option<PeerEntry>>,
    writer: TableWriter,
    version: u64,
    /// The host's copy of the body.
    words: Vec<u64>,
    /// The key of each row. The first row is a sentinel at address 0, so that a kernel's search always ends on a row.
    keys: Vec<RowKey>,
    body: DeviceBody,
}

impl TranslationTable {
    /// Makes a table in `memory` that has no buffer, and no route to any of the `n_pes` PEs.
    pub fn new(memory: Memory, n_pes: usize) -> Result<Self> {
        let writer = match memory {
            Memory::Host => TableWriter::Cpu,
            Memory::Gpu(ordinal) => TableWriter::Gpu(ordinal, Stream::on(ordinal)?),
        };
        let mut table = Self {
            address: writer.allocate(HEAD_WORDS)?,
            routes: Vec::new(),
            writer,
            version: 0,
            words: Vec::new(),
            keys: Vec::new(),
            body: DeviceBody::default(),
        };
        table.write_head(0, &[0; HEAD_WORDS])?;
        table.begin(vec![None; n_pes])?;
        Ok(table)
    }

    /// Replaces the body by one that has these `routes`, and no buffer.
    pub fn begin(&mut self, routes: Vec<Option<PeerEntry>>) -> Result<()> {
        let mut words = vec![0; FIRST_ROUTE];
        let mut width = FIRST_SIZE;
        for route in &routes {
            if let Some(route) = route {
                words.extend([route.shift as u64, width as u64, route.has_atomics.into()]);
                width += 1;
            } else {
                words.extend([0; ROUTE_WORDS]);
            }
        }
        words[ROW_COUNT] = 1;
        words[ROW_WIDTH] = width as u64;
        let mut sentinel = vec![0; width];
        sentinel[VALID_FROM] = NEVER;
        words.extend(sentinel);

        self.body = self.install_body(&words, words.len())?;
        self.routes = routes;
        self.words = words;
        self.keys = vec![RowKey { address: DeviceAddress::ZERO, serial: NEVER }];
        Ok(())
    }

    /// Adds `rows`, which come by rising address. Each replaces the rows that freed buffers have left in its block.
    pub fn add(&mut self, rows: Vec<Row>) -> Result<()> {
        let most_words = self.start_of(self.keys.len() + rows.len());
        if most_words > self.body.capacity {
            self.body = self.install_body(&self.words, 2 * most_words)?;
        }
        let mut first_changed = None;
        for Row { address, end, serial, is_for_all, sizes } in rows {
            let key = RowKey { address, serial };
            let [low, high] = [address, end].map(|limit| self.keys.partition_point(|key| key.address < limit));
            if !is_for_all && self.keys.get(low) == Some(&key) {
                continue;
            }
            let valid_from = if is_for_all { 0 } else { serial };
            let row = [address.get() as u64, valid_from].into_iter().chain(sizes);
            self.words.splice(self.start_of(low)..self.start_of(high), row);
            self.keys.splice(low..high, [key]);
            first_changed.get_or_insert(self.start_of(low));
        }
        self.words[ROW_COUNT] = self.keys.len() as u64;
        first_changed.map_or(Ok(()), |first| self.publish(first))
    }

    /// Makes a buffer's row invalid, if it has one. The row stays in place, so this writes one word, and needs no new version.
    pub fn remove(&mut self, address: DeviceAddress, serial: u64) -> Result<()> {
        let Ok(row) = self.keys.binary_search(&RowKey { address, serial }) else { return Ok(()) };
        let index = self.start_of(row) + VALID_FROM;
        self.words[index] = NEVER;
        self.write_body(index..index + 1)
    }

    /// A buffer's size on `pe`, as a kernel finds it whose `symmap_peers` has the serial number `peers_serial`. It is 0 if `pe` has no
    /// route, and `None` if the buffer has no row that is valid for that kernel.
    pub fn size_on(&self, pe: usize, address: DeviceAddress, serial: u64, peers_serial: u64) -> Option<usize> {
        let row = self.keys.binary_search(&RowKey { address, serial }).ok()?;
        let row = &self.words[self.start_of(row)..];
        let column = self.words[FIRST_ROUTE + ROUTE_WORDS * pe + COLUMN] as usize;
        (row[VALID_FROM] <= peers_serial).then_some(if column == 0 { 0 } else { row[column] as usize })
    }

    /// Makes every later call of a kernel fail, and the waits that are under way return.
    pub fn close(&mut self) -> Result<()> {
        self.write_head(ERROR_COUNT, &[1])?;
        self.begin(vec![None; self.routes.len()])
    }

    /// Clears the count of device errors. Until then, kernels' waits return at once, and further errors are not reported.
    pub fn clear_errors(&self) -> Result<()> {
        self.write_head(ERROR_COUNT, &[0])
    }

    /// The index in the body of a row's first word.
    fn start_of(&self, row: usize) -> usize {
        FIRST_ROUTE + ROUTE_WORDS * self.routes.len() + row * self.words[ROW_WIDTH] as usize
    }

    fn write_head(&self, index: usize, words: &[u64]) -> Result<()> {
        assert!(index + words.len() <= HEAD_WORDS);
        // SAFETY: the words fit in the head, as just checked.
        unsafe { self.writer.write(self.address, index, words) }
    }

    /// Copies a range of the host's words to the device's body.
    fn write_body(&self, range: Range<usize>) -> Result<()> {
        assert!(range.end <= self.body.capacity);
        // SAFETY: the range fits in the body, as just checked.
        unsafe { self.writer.write(self.body.address, range.start, &self.words[range]) }
    }

    /// Allocates a body of `capacity` words that starts with `words`, and points the head at it. A kernel may still read the old body.
    fn install_body(&self, words: &[u64], capacity: usize) -> Result<DeviceBody> {
        let address = self.writer.allocate(capacity.max(words.len()))?;
        // SAFETY: the block was just made large enough.
        unsafe { self.writer.write(address, 0, words) }?;
        self.write_head(BODY_ADDRESS, &[address as u64])?;
        Ok(DeviceBody { address, capacity })
    }

    /// Brings the device's rows up to date, from the word `first` on, under the sequence lock.
    fn publish(&mut self, first: usize) -> Result<()> {
        self.version += 2;
        self.write_head(VERSION, &[self.version - 1])?;
        self.write_body(first..self.words.len())?;
        self.write_body(ROW_COUNT..ROW_COUNT + 1)?;
        self.write_head(VERSION, &[self.version])
    }
}
