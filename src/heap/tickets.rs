//! Tickets: how the owner of a buffer tells those who have a reference whether it is still there.
//!
//! A ticket is two words of the control window: a token that no other buffer ever has, and a count of leases. A free ends
//! the ticket at once, and waits for nobody. The ticket and the block are reused only when no hazard and no lease is left.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::control::TICKET_BYTES;
use super::hazards;
use crate::base::ids::Pe;
use crate::sys::locks::Mutex;
use crate::transport::{Routes, Segment};

pub const BYTES: usize = TICKET_BYTES;
pub(super) const LEASES: usize = 8;

/// The top of every token, by which most garbage is told from a stale reference.
const MARK: u64 = 0xa5c3 << 48;
const SERIAL: u64 = (1 << 48) - 1;

/// A look at the hazards interrupts the node's PEs, so it waits for this many ended tickets, or this many bytes. In a
/// small heap it waits for fewer.
const BATCH: usize = 64;
const BATCH_BYTES: u64 = 1 << 20;

#[inline(always)]
pub fn is_token(word: u64) -> bool {
    word & !SERIAL == MARK
}

struct Ended {
    ticket: u32,
    token: u64,
    /// The offsets of an asymmetric block. A symmetric one is reused only after a meeting.
    block: Option<Range<u64>>,
}

#[derive(Default)]
struct Book {
    vacant: Vec<u32>,
    /// This one and all above it have never been used.
    next: u32,
    serial: u64,
    ended: Vec<Ended>,
    /// How many of those were still in use at the last look, and the bytes of the later ones.
    held: usize,
    new_bytes: u64,
}

pub struct Tickets {
    control: &'static Segment,
    start: usize,
    pub count: u32,
    /// For each PE whose window in host memory the CPU reaches: the address of that, and of its tickets. Else zeros.
    pub near: Box<[[usize; 2]]>,
    pub window_bytes: usize,
    batch_bytes: u64,
    book: Mutex<Book>,
    has_ended: AtomicBool,
    /// Whether one of those had a lease.
    has_ended_leased: AtomicBool,
}

impl Tickets {
    pub(super) fn new(&Routes { control, host, .. }: &Routes, n_pes: usize, (start, count): (usize, u32)) -> Self {
        let reach = |pe| Some([host?.direct_address(Pe(pe), 0)?, control.direct_address(Pe(pe), start)?]);
        let (near, window_bytes) =
            ((0..n_pes).map(|pe| reach(pe).unwrap_or_default()).collect(), host.map_or(0, Segment::bytes));
        let batch_bytes = host.map_or(BATCH_BYTES, |host| BATCH_BYTES.min(host.bytes() as u64 / 64));
        // So that a reference which an earlier job has left in a file is stale.
        let book = Book { serial: RandomState::new().hash_one(control.base()), ..Book::default() }.into();
        Self {
            control,
            start,
            count,
            near,
            window_bytes,
            batch_bytes,
            book,
            has_ended: false.into(),
            has_ended_leased: false.into(),
        }
    }

    /// Where `ticket` is in every PE's control window.
    #[inline(always)]
    pub fn offset(&self, ticket: u32) -> usize {
        self.start + ticket as usize * BYTES
    }

    /// Where every PE has a word that changes whenever one of its tickets has ended.
    pub(super) fn ends_offset(&self) -> usize {
        self.offset(self.count)
    }

    fn leases(&self, ticket: u32) -> &AtomicU64 {
        self.control.word(self.offset(ticket) + LEASES)
    }

    pub(super) fn token(&self, ticket: u32) -> u64 {
        self.control.word(self.offset(ticket)).load(Relaxed)
    }

    pub(super) fn issue(&self) -> Option<u32> {
        let book = &mut *self.book.lock();
        // The count of a used one stays, as a PE with a stale reference raises it for a moment.
        let ticket = book.vacant.pop().or_else(|| {
            let ticket = Some(book.next).filter(|&next| next < self.count)?;
            book.next += 1;
            self.leases(ticket).store(0, Relaxed);
            Some(ticket)
        })?;
        book.serial = book.serial.wrapping_add(1);
        self.control.word(self.offset(ticket)).store(MARK | book.serial & SERIAL, Release);
        Some(ticket)
    }

    /// Says whether it is time to [reclaim](Self::reclaim).
    pub(super) fn end(&self, ticket: u32, block: Option<Range<u64>>) -> bool {
        let book = &mut *self.book.lock();
        let token = self.control.word(self.offset(ticket)).swap(0, SeqCst);
        // A PE raises the count and then reads the token, so one of the two sees the other.
        let is_leased = self.leases(ticket).load(SeqCst) != 0;
        self.control.word(self.ends_offset()).fetch_add(1, Release);
        book.new_bytes += block.as_ref().map_or(0, |block| block.end - block.start);
        book.ended.push(Ended { ticket, token, block });
        self.has_ended.store(true, Release);
        if is_leased {
            self.has_ended_leased.store(true, Release);
        }
        book.ended.len() >= BATCH + 2 * book.held || book.new_bytes >= self.batch_bytes
    }

    /// Whether any ticket has ended since the last call.
    #[inline]
    pub(super) fn take_has_ended(&self) -> bool {
        if self.has_ended_leased() {
            self.has_ended_leased.store(false, SeqCst);
        }
        self.has_ended.load(Acquire) && self.has_ended.swap(false, Acquire)
    }

    /// Whether one that a PE has a lease on has ended since then.
    #[inline(always)]
    pub(super) fn has_ended_leased(&self) -> bool {
        self.has_ended_leased.load(Acquire)
    }

    /// Whether any ended ticket has not been taken back.
    pub(super) fn are_any_ended(&self) -> bool {
        !self.book.lock().ended.is_empty()
    }

    /// Takes back the ended tickets that nobody uses, and gives their blocks. If it `is_patient`, it waits for the copies
    /// that this node's threads have begun.
    pub(super) fn reclaim(&self, is_patient: bool) -> Vec<Range<u64>> {
        let Book { vacant, ended, held, new_bytes, .. } = &mut *self.book.lock();
        if ended.is_empty() {
            return Vec::new();
        }
        let mut hazards = hazards::current(self.control);
        while is_patient && ended.iter().any(|ended| hazards.contains(&ended.token)) {
            std::thread::yield_now();
            hazards = hazards::current(self.control);
        }
        let is_free =
            |ended: &mut Ended| !hazards.contains(&ended.token) && self.leases(ended.ticket).load(Acquire) == 0;
        let free = ended.extract_if(.., is_free).inspect(|ended| vacant.push(ended.ticket));
        let blocks = free.filter_map(|ended| ended.block).collect();
        (*held, *new_bytes) = (ended.len(), 0);
        blocks
    }
}
