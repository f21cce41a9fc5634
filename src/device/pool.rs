//! The process's one pool of memory from the GPUs' driver, and from OpenMP for other devices.
//!
//! The driver allocates slowly, and waits for the GPU when it frees. So a block that is given up stays here, idle, for
//! the next request of its size. The pool serves symmap's staging buffers, and the small local maps for which
//! libomptarget would use a pool of its own.

use std::collections::{BTreeMap, VecDeque};

use super::backend::Location;
use super::gpu::Gpu;
use super::kind::Device;
use crate::base::error::{Error, Result};
use crate::base::size::Size;
use crate::openmp::routines;
use crate::sys::locks::Mutex;

/// The most idle memory that the pool keeps at first, over all GPUs and not counting small blocks. A size that is asked for again
/// after it has been evicted raises the limit, to at most [`MOST_LARGEST_BLOCKS`] times that size. So a loop of large calls stops
/// allocating, and a single one leaves nothing behind.
const IDLE_LIMIT: usize = 64 << 20;

/// The pool's limit grows to at most this many times its largest block: two buffers for a call, and as much again for smaller sizes.
const MOST_LARGEST_BLOCKS: usize = 4;

/// Device blocks up to this size are kept until memory runs out, however many there are, as libomptarget's pool does.
pub const LARGEST_SMALL_BLOCK: usize = 8192;

static POOL: Mutex<IdleBlocks> = Mutex::new(IdleBlocks::new());

/// Blocks of one class can take each other's place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SizeClass {
    device: Device,
    location: Location,
    bytes: usize,
}

impl SizeClass {
    /// The class that serves a request for `bytes`.
    fn holding(device: Device, location: Location, bytes: usize) -> Self {
        // The driver rounds every block up to this much in any case.
        let least = if location == Location::Device { 256 } else { 4096 };
        // Large blocks are rounded up by no more than a sixteenth.
        let unit = if bytes > IDLE_LIMIT { 1 << (bytes.ilog2() - 4) } else { bytes.next_power_of_two().max(least) };
        let bytes = bytes.max(1).checked_next_multiple_of(unit).unwrap_or(bytes);
        Self { device, location, bytes }
    }

    /// Whether its blocks take the memory that a request for `location` on `device` needs.
    fn competes_with(self, device: Device, location: Location) -> bool {
        match (self.location, location) {
            (Location::Pinned, _) | (_, Location::Pinned) => self.location == location,
            _ => self.device == device,
        }
    }

    /// How much an idle block of this class counts against [`IDLE_LIMIT`].
    fn counted_bytes(self) -> usize {
        let is_small = self.location == Location::Device && self.bytes <= LARGEST_SMALL_BLOCK;
        if is_small { 0 } else { self.bytes }
    }
}

#[derive(Clone, Copy)]
struct DriverBlock {
    class: SizeClass,
    address: usize,
}

impl DriverBlock {
    fn allocate(class: SizeClass) -> Result<Self> {
        let address = match (class.device, class.location) {
            (Device::Gpu(ordinal), location) => Gpu::get(ordinal)?.allocate(location, class.bytes),
            (Device::OpenMp(device), Location::Pinned) => routines::allocate_on_host(class.bytes, device),
            (Device::OpenMp(device), _) => routines::allocate(class.bytes, device),
        }?;
        Ok(Self { class, address })
    }

    /// # Safety
    /// Nothing uses the block, and the pool no longer lists it.
    unsafe fn free(self) {
        // SAFETY: as the caller promises.
        unsafe {
            match (self.class.device, self.class.location) {
                // A driver that fails here has ended, or will fail the next call too.
                (Device::Gpu(ordinal), location) => {
                    _ = Gpu::get(ordinal).and_then(|gpu| gpu.free(location, self.address))
                }
                (Device::OpenMp(device), Location::Pinned) => routines::free_on_host(self.address, device),
                (Device::OpenMp(device), _) => routines::free(self.address, device),
            }
        }
    }
}

struct IdleBlock {
    address: usize,
    /// The value of [`IdleBlocks::insertions`] when the block became idle. The oldest block has the lowest.
    since: u64,
}

/// The pool's bookkeeping. It never calls the driver, so its lock is never held while the driver waits.
struct IdleBlocks {
    /// Each class's blocks, the oldest first.
    by_class: BTreeMap<SizeClass, VecDeque<IdleBlock>>,
    /// The sum of the blocks' [`SizeClass::counted_bytes`].
    counted_bytes: usize,
    insertions: u64,
    /// How many blocks of each class have been evicted, and not yet been asked for again.
    evicted: BTreeMap<SizeClass, usize>,
    limit: usize,
}

impl IdleBlocks {
    const fn new() -> Self {
        Self { by_class: BTreeMap::new(), counted_bytes: 0, insertions: 0, evicted: BTreeMap::new(), limit: IDLE_LIMIT }
    }

    /// Takes the newest block of the `wanted` class. For a large one, a block of up to twice the size will do.
    fn take(&mut self, wanted: SizeClass) -> Option<DriverBlock> {
        let most_bytes = if wanted.bytes > IDLE_LIMIT { wanted.bytes.saturating_mul(2) } else { wanted.bytes };
        let mut fitting = self.by_class.range_mut(wanted..=SizeClass { bytes: most_bytes, ..wanted });
        let Some((class, address)) = fitting.find_map(|(&class, blocks)| Some((class, blocks.pop_back()?.address)))
        else {
            if let Some(count @ 1..) = self.evicted.get_mut(&wanted) {
                *count -= 1;
                let most = MOST_LARGEST_BLOCKS * wanted.bytes.max(IDLE_LIMIT);
                self.limit = self.limit.max(most.min(self.limit + wanted.bytes));
            }
            return None;
        };
        self.counted_bytes -= class.counted_bytes();
        Some(DriverBlock { class, address })
    }

    /// Adds `block`, and gives the blocks that must be freed to stay within the limit.
    fn insert(&mut self, block: DriverBlock) -> Vec<DriverBlock> {
        let mut evicted = Vec::new();
        if block.class.bytes > self.limit {
            evicted.push(block);
        } else {
            self.insertions += 1;
            let idle = IdleBlock { address: block.address, since: self.insertions };
            self.by_class.entry(block.class).or_default().push_back(idle);
            self.counted_bytes += block.class.counted_bytes();
        }
        while self.counted_bytes > self.limit {
            evicted.push(self.take_oldest_counted().expect("some block makes up the counted bytes"));
        }
        evicted.iter().for_each(|block| *self.evicted.entry(block.class).or_default() += 1);
        evicted
    }

    fn take_oldest_counted(&mut self) -> Option<DriverBlock> {
        let counted =
            self.by_class.iter_mut().filter(|(class, blocks)| class.counted_bytes() > 0 && !blocks.is_empty());
        let (&class, blocks) = counted.min_by_key(|(_, blocks)| blocks[0].since)?;
        let address = blocks.pop_front()?.address;
        self.counted_bytes -= class.counted_bytes();
        Some(DriverBlock { class, address })
    }

    fn take_where(&mut self, condition: impl Fn(SizeClass) -> bool) -> Vec<DriverBlock> {
        let mut taken = Vec::new();
        for (&class, blocks) in self.by_class.iter_mut().filter(|(class, _)| condition(**class)) {
            self.counted_bytes -= class.counted_bytes() * blocks.len();
            taken.extend(blocks.drain(..).map(|block| DriverBlock { class, address: block.address }));
        }
        taken
    }
}

/// For a caller that has run out of memory at `location` on the GPU `ordinal`: gives the idle blocks in that memory back to the driver.
/// Says whether there were any. The others stay, since to free one or to allocate it anew may wait for a running kernel.
pub fn release_idle_blocks(ordinal: u32, location: Location) -> bool {
    release_idle_blocks_on(Device::Gpu(ordinal), location)
}

fn release_idle_blocks_on(device: Device, location: Location) -> bool {
    let blocks = POOL.lock().take_where(|class| class.competes_with(device, location));
    for block in &blocks {
        // SAFETY: the block was idle, and has left the pool.
        unsafe { block.free() };
    }
    !blocks.is_empty()
}

/// A block from the pool, which it returns to when this is dropped. No work that uses the block may be pending then.
pub struct Scratch {
    pub address: usize,
    class: SizeClass,
}

impl Scratch {
    /// Takes a block of at least `bytes`, for the GPU `ordinal`. It holds whatever its last user left in it.
    pub fn new(ordinal: u32, location: Location, bytes: usize) -> Result<Self> {
        Self::on(Device::Gpu(ordinal), location, bytes)
    }

    /// As [`new`](Self::new), for any `device`. Only the CPU can access what is [pinned](Location::Pinned) for one of OpenMP's.
    pub fn on(device: Device, location: Location, bytes: usize) -> Result<Self> {
        let class = SizeClass::holding(device, location, bytes);
        let idle = POOL.lock().take(class);
        let block = match idle {
            Some(block) => Ok(block),
            None => DriverBlock::allocate(class).or_else(|_| {
                release_idle_blocks_on(device, location);
                DriverBlock::allocate(class)
            }),
        };
        match block {
            Ok(block) => Ok(Self { address: block.address, class: block.class }),
            Err(Error::OutOfMemory(_)) => {
                let full = match location {
                    Location::Pinned => "page-locked memory".into(),
                    Location::Device | Location::Managed => device.to_string(),
                };
                let size = Size(bytes as u64);
                Err(Error::OutOfMemory(format!("{full} has no room for a buffer of {size}. Send less at once.")))
            }
            Err(error) => Err(error),
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let evicted = POOL.lock().insert(DriverBlock { class: self.class, address: self.address });
        for block in evicted {
            // SAFETY: the block was idle, and has left the pool.
            unsafe { block.free() };
        }
    }
}

/// A [`Scratch`] that is replaced by a larger one where needed. At first there is none.
#[derive(Default)]
pub struct GrowingBlock(Option<Scratch>);

impl GrowingBlock {
    /// Makes it hold `bytes`. If it has to grow, its contents are lost. After a failure it is as it was.
    pub fn reserve(&mut self, device: Device, location: Location, bytes: usize) -> Result<()> {
        let fits = |Scratch { class, .. }: &Scratch| {
            (class.device, class.location) == (device, location) && class.bytes >= bytes
        };
        if bytes > 0 && !self.0.as_ref().is_some_and(fits) {
            self.0 = Some(Scratch::on(device, location, bytes)?);
        }
        Ok(())
    }

    /// Its address, which is 0 while it has no bytes.
    pub fn address(&self) -> usize {
        self.0.as_ref().map_or(0, |block| block.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(bytes: usize, address: usize) -> DriverBlock {
        DriverBlock { class: SizeClass::holding(Device::Gpu(0), Location::Device, bytes), address }
    }

    fn addresses(blocks: Vec<DriverBlock>) -> Vec<usize> {
        blocks.iter().map(|block| block.address).collect()
    }

    #[test]
    fn a_block_serves_only_its_own_gpu_location_and_size() {
        let mut idle = IdleBlocks::new();
        idle.insert(block(5000, 1));
        assert!(idle.take(SizeClass::holding(Device::Gpu(1), Location::Device, 5000)).is_none());
        assert!(idle.take(SizeClass::holding(Device::Gpu(0), Location::Pinned, 5000)).is_none());
        assert!(idle.take(SizeClass::holding(Device::Gpu(0), Location::Device, 9000)).is_none());
        assert_eq!(
            idle.take(SizeClass::holding(Device::Gpu(0), Location::Device, 8000)).map(|block| block.address),
            Some(1)
        );
    }

    #[test]
    fn the_oldest_large_block_is_evicted_and_small_ones_never_are() {
        let mut idle = IdleBlocks::new();
        for address in 100..20_000 {
            assert!(idle.insert(block(LARGEST_SMALL_BLOCK, address)).is_empty());
        }
        assert!(idle.insert(block(IDLE_LIMIT / 2, 1)).is_empty());
        assert!(idle.insert(block(IDLE_LIMIT / 4, 2)).is_empty());
        assert_eq!(addresses(idle.insert(block(IDLE_LIMIT / 2, 3))), [1]);
        assert_eq!(addresses(idle.insert(block(IDLE_LIMIT + 1, 4))), [4]);
        assert_eq!(idle.take_where(|_| true).len(), 19_900 + 2);
    }

    #[test]
    fn a_loop_of_large_calls_soon_stops_allocating() {
        let mut idle = IdleBlocks::new();
        let calls = [[IDLE_LIMIT; 2], [3 * IDLE_LIMIT, 5000], [10 * IDLE_LIMIT + 1; 2]];
        let mut allocations_in_a_turn = || {
            let mut count = 0;
            for blocks in calls.map(|sizes| sizes.map(|bytes| block(bytes, 0))) {
                count += blocks.iter().filter(|block| idle.take(block.class).is_none()).count();
                blocks.into_iter().for_each(|block| drop(idle.insert(block)));
            }
            count
        };
        let counts: Vec<_> = (0..5).map(|_| allocations_in_a_turn()).collect();
        assert!(counts[0] == 6 && counts[3..] == [0, 0], "{counts:?}");
    }

    #[test]
    fn calls_whose_size_drifts_keep_little_more_than_the_largest_needs() {
        let mut idle = IdleBlocks::new();
        for mebibytes in (0..5).flat_map(|_| (100..=1024).step_by(7)) {
            let wanted = block(mebibytes << 20, 0);
            let blocks = [(); 2].map(|()| idle.take(wanted.class).unwrap_or(wanted));
            blocks.into_iter().for_each(|block| drop(idle.insert(block)));
            assert!(idle.counted_bytes <= 4 << 30);
        }
    }

    #[test]
    fn a_full_gpu_takes_neither_page_locked_blocks_nor_another_gpu_s() {
        let mut idle = IdleBlocks::new();
        let places = [(0, Location::Device), (0, Location::Managed), (0, Location::Pinned), (1, Location::Device)];
        for (address, (ordinal, location)) in places.into_iter().enumerate() {
            idle.insert(DriverBlock { class: SizeClass::holding(Device::Gpu(ordinal), location, 1 << 16), address });
        }
        let taken = idle.take_where(|class| class.competes_with(Device::Gpu(0), Location::Device));
        let mut addresses: Vec<_> = taken.iter().map(|block| block.address).collect();
        addresses.sort_unstable();
        assert_eq!(addresses, [0, 1]);
        assert_eq!(idle.counted_bytes, 2 << 16);
    }
}
