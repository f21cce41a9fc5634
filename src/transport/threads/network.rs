//! The one-sided operations that are on their way. Nothing orders them but fences and quiets.

use fastrand::Rng;

use crate::base::ids::Pe;
use crate::transport::interface::Atomic;
use crate::transport::segment::word_at;

/// A put or a get lands in at most so many chunks for each row.
const MOST_PIECES: usize = 3;

/// What an operation does when it lands.
pub enum Effect {
    /// A put whose source was free when its call returned.
    Write {
        to: usize,
        data: Vec<u8>,
    },
    /// A put that reads its source only now.
    LatePut(ByteCopy),
    LateGet(ByteCopy),
    Atomic {
        address: usize,
        atomic: Atomic,
    },
}

#[derive(Clone, Copy)]
pub struct ByteCopy {
    pub to: usize,
    pub from: usize,
    pub bytes: usize,
}

/// From where to where an operation goes.
#[derive(Clone, Copy)]
pub struct Way {
    pub origin: Pe,
    pub target: Pe,
    /// The window's position among the job's.
    pub window: usize,
}

/// Whether an operation must land even if its origin makes no further call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    Unaided,
    MayNeedQuiet,
}

struct Operation {
    /// Operations are numbered in the order in which they were issued.
    number: u64,
    way: Way,
    effect: Effect,
    /// Whether it stays back until a quiet, or until a fence puts it before another that lands.
    is_held: bool,
    /// After a fence, the first number of those that it must land before.
    precedes_from: Option<u64>,
}

pub struct Network {
    rng: Rng,
    /// In each turn, one in so many of the operations lands.
    slowness: u32,
    next_number: u64,
    /// In the order of their numbers.
    pending: Vec<Operation>,
}

impl ByteCopy {
    /// # Safety
    /// The one side can be read and the other written.
    pub unsafe fn run(self) {
        // SAFETY: as the caller promises.
        unsafe { std::ptr::copy(self.from as *const u8, self.to as *mut u8, self.bytes) };
    }

    /// Reads the source now, for a write that lands later.
    ///
    /// # Safety
    /// The source can be read.
    pub unsafe fn buffered(self) -> Effect {
        // SAFETY: as the caller promises.
        let data = unsafe { std::slice::from_raw_parts(self.from as *const u8, self.bytes) };
        Effect::Write { to: self.to, data: data.to_vec() }
    }
}

impl Network {
    pub fn new(mut rng: Rng) -> Self {
        let slowness = 1 << rng.u32(1..=5);
        Self { rng, slowness, next_number: 0, pending: Vec::new() }
    }

    /// Cuts `copy` into chunks, at multiples of `unit` bytes.
    pub fn cut(&mut self, mut copy: ByteCopy, unit: usize) -> Vec<ByteCopy> {
        let mut chunks = Vec::new();
        for _ in 0..self.rng.usize(..MOST_PIECES) {
            let bytes = self.rng.usize(..=copy.bytes / unit) * unit;
            chunks.push(ByteCopy { bytes, ..copy });
            copy = ByteCopy { to: copy.to + bytes, from: copy.from + bytes, bytes: copy.bytes - bytes };
        }
        chunks.push(copy);
        chunks
    }

    /// # Safety
    /// The memory that `effect` names is valid until the origin's next quiet on the window.
    pub unsafe fn issue(&mut self, way: Way, effect: Effect, delivery: Delivery) {
        let is_held = delivery == Delivery::MayNeedQuiet && self.rng.bool();
        self.pending.push(Operation { number: self.next_number, way, effect, is_held, precedes_from: None });
        self.next_number += 1;
    }

    /// Lets one turn's worth of operations land.
    pub fn advance(&mut self) {
        let free = self.pending.iter().filter(|operation| !operation.is_held);
        let due = free.filter(|_| self.rng.u32(..self.slowness) == 0).map(|operation| operation.number).collect();
        self.land_in_any_order(due);
    }

    /// Puts the pending puts and atomics of `origin` on `window` before all its later ones to the same PE.
    pub fn fence(&mut self, origin: Pe, window: usize) {
        for operation in &mut self.pending {
            let is_get = matches!(operation.effect, Effect::LateGet(_));
            if operation.way.origin == origin && operation.way.window == window && !is_get {
                operation.precedes_from.get_or_insert(self.next_number);
            }
        }
    }

    /// Lands the operations whose way `is_covered`.
    pub fn quiet(&mut self, is_covered: impl Fn(Way) -> bool) {
        let covered = self.pending.iter().filter(|operation| is_covered(operation.way));
        self.land_in_any_order(covered.map(|operation| operation.number).collect());
    }

    /// Lands what must come before an atomic that goes this `way` and completes at once.
    pub fn land_fenced(&mut self, way: Way) {
        self.land_predecessors(way, self.next_number);
    }

    fn land_predecessors(&mut self, way: Way, number: u64) {
        let precedes = |earlier: &&Operation| {
            let is_same_pair = earlier.way.origin == way.origin && earlier.way.target == way.target;
            is_same_pair && earlier.precedes_from.is_some_and(|first| first <= number)
        };
        self.land_in_any_order(self.pending.iter().filter(precedes).map(|earlier| earlier.number).collect());
    }

    fn land_in_any_order(&mut self, mut numbers: Vec<u64>) {
        self.rng.shuffle(&mut numbers);
        for number in numbers {
            // It may have landed already, as another's predecessor.
            if let Ok(index) = self.pending.binary_search_by_key(&number, |operation| operation.number) {
                let operation = self.pending.remove(index);
                self.land(operation);
            }
        }
    }

    fn land(&mut self, Operation { number, way, effect, .. }: Operation) {
        if !matches!(effect, Effect::LateGet(_)) {
            self.land_predecessors(way, number);
        }
        // SAFETY: the issuer has vouched for the memory, and no other PE is running.
        unsafe {
            match effect {
                Effect::Write { to, data } => ByteCopy { to, from: data.as_ptr() as usize, bytes: data.len() }.run(),
                Effect::LatePut(copy) | Effect::LateGet(copy) => copy.run(),
                Effect::Atomic { address, atomic } => _ = atomic.apply(word_at(address)),
            }
        }
    }
}
