//! An *inbox* is two buffers in a receiver's GPU, for even and for odd steps, into which its neighbour's GPU packs by peer access.
//!
//! A halo's commit can't know where its arrays will be. So a PE offers an inbox at its first start on a GPU, and a larger one when it
//! has more arrays. The offer holds from the next step on, and the neighbour takes it at its start of that step. Until then, and for
//! ever where there is no peer access, the data goes through the sender's buffers on the host.
//!
//! The neighbour has filled a step's buffer before this PE's wait ends. So this PE can free its inbox without asking.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::link_block::{GpuWords, InboxOffer};
use crate::device::{Engine, ExportedMemory, Location, PeerMemory, Scratch};

/// The alignment of the buffers. So much comes before them, and holds the word for the neighbour's trial of its peer access.
const ALIGNMENT: usize = 256;

/// Where the two buffers of an inbox are.
#[derive(Clone, Copy)]
struct Layout {
    /// The packed size of one array.
    array_bytes: usize,
    arrays: usize,
}

impl Layout {
    fn buffer_bytes(self) -> usize {
        self.array_bytes.saturating_mul(self.arrays).min(usize::MAX / 4).next_multiple_of(ALIGNMENT)
    }

    fn offset(self, step: u64) -> usize {
        ALIGNMENT + step as usize % 2 * self.buffer_bytes()
    }
}

struct Inbox {
    block: Scratch,
    layout: Layout,
    exported: ExportedMemory,
}

/// This PE's inbox for one neighbour.
#[derive(Default)]
pub struct OwnInbox {
    current: Option<Inbox>,
    /// The one that has been offered for the next step.
    offered: Option<Inbox>,
    /// The one that the next start will offer.
    reserved: Option<Inbox>,
    offers: usize,
    /// The most arrays that one has been tried for. A GPU that has no room isn't asked again in each step.
    most_arrays: usize,
}

impl OwnInbox {
    /// Allocates an inbox for so many `arrays` of `array_bytes`, unless the last one will do. If that fails, the neighbour has no offer
    /// for so many, and uses the host.
    pub fn reserve(&mut self, engine: &Engine, array_bytes: usize, arrays: usize) {
        if arrays > self.most_arrays {
            self.most_arrays = arrays;
            let gpu = engine.stream.gpu;
            let layout = Layout { array_bytes, arrays };
            let block = Scratch::new(gpu.ordinal, Location::Device, ALIGNMENT + 2 * layout.buffer_bytes()).ok();
            self.reserved = block.and_then(|block| {
                let exported = ExportedMemory::of(gpu, block.address).ok()??;
                Some(Inbox { block, layout, exported })
            });
        }
    }

    /// Begins `step`, and offers what has been reserved, for the steps after that. The commit counts as step 0.
    pub fn begin_step(&mut self, words: &GpuWords, step: u64) {
        if self.offered.is_some() {
            self.current = self.offered.take();
        }
        self.offered = self.reserved.take();
        if let Some(Inbox { layout, exported, .. }) = &self.offered {
            let slot = &words.offers[self.offers % 2];
            // SAFETY: the neighbour reads only the latest offer that holds, which is in the other slot.
            unsafe { slot.offer.get().write(InboxOffer { arrays: layout.arrays, memory: *exported }) };
            slot.first_step.store(step + 1, Release);
            self.offers += 1;
        }
    }

    /// The buffer into which the neighbour has packed `step`.
    pub fn buffer(&self, step: u64) -> usize {
        let inbox = self.current.as_ref().expect("the neighbour uses only an inbox that is on offer");
        inbox.block.address + inbox.layout.offset(step)
    }

    /// Frees the memory for good, since the neighbour has refused it.
    pub fn discard(&mut self) {
        *self = Self { most_arrays: usize::MAX, ..Self::default() };
    }

    /// Withdraws the offer after `last_step`. A neighbour that has wrongly started one more step may be writing, and the memory is then leaked.
    pub fn withdraw(&mut self, words: &GpuWords, last_step: u64) {
        if words.inbox_use.swap(u64::MAX, AcqRel) > last_step {
            std::mem::forget(std::mem::take(self));
        }
    }
}

/// The neighbour's inbox, as this PE's GPU reaches it.
#[derive(Default)]
pub struct PeerInbox {
    mapped: Option<(PeerMemory, Layout)>,
    /// The first step of the offer that has been taken.
    first_step: u64,
    pub is_refused: bool,
}

impl PeerInbox {
    /// Takes the latest offer that holds in `step`, and says whether there is an inbox. `words` are the neighbour's.
    pub fn begin_step(&mut self, engine: &Engine, words: &GpuWords, array_bytes: usize, step: u64) -> bool {
        if self.is_refused || words.inbox_use.fetch_max(step, AcqRel) == u64::MAX {
            return false;
        }
        let offers = words.offers.iter().map(|slot| (slot.first_step.load(Acquire), slot));
        let newer = offers.filter(|(first_step, _)| (self.first_step + 1..=step).contains(first_step));
        if let Some((first_step, slot)) = newer.max_by_key(|&(first_step, _)| first_step) {
            // SAFETY: the neighbour has written the offer before its step, and writes the next one to the other slot.
            let InboxOffer { arrays, memory } = unsafe { slot.offer.get().read() };
            self.first_step = first_step;
            self.mapped = PeerMemory::open(engine, &memory, 0).map(|memory| (memory, Layout { array_bytes, arrays }));
            self.is_refused = self.mapped.is_none();
        }
        self.mapped.is_some()
    }

    /// The buffer of `step`, if that has room for so many `arrays`.
    pub fn buffer(&self, step: u64, arrays: usize) -> Option<usize> {
        let (memory, layout) = self.mapped.as_ref().filter(|(_, layout)| arrays <= layout.arrays)?;
        Some(memory.address + layout.offset(step))
    }
}
