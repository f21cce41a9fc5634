//! Allocating and freeing symmetric buffers, and the barrier.

use super::agreement::{ALIGNMENT, Block, Placed, SIGNALS_START};
use super::call::{Call, Extent, Operation};
use super::{Agreement, Buffer, Heap, control, start, trace};
use crate::error::{Error, Result};
use crate::ids::{DeviceId, Memory};
use crate::offload::{Following, Label, Layout, mappings};
use crate::report;
use crate::size::Size;
use crate::transport::Segment;
use crate::transport::wait::{Activity, Watch};

/// Where a buffer is wanted.
#[derive(Clone, Copy)]
pub enum Place {
    /// In the heap, in this memory, which may be that of an offload device.
    Heap(Memory, Option<DeviceId>),
    Signals,
}

/// One PE's request for a symmetric buffer.
pub struct Wanted<'a> {
    /// An error here reaches every PE.
    pub place: Result<Place>,
    pub layout: Layout,
    pub label: &'static Label,
    /// For a map: the digest of the construct's new list items, and their names.
    pub list: Option<(u64, &'a dyn Fn() -> String)>,
    /// The construct's later items. Either all get their blocks now, or none does.
    pub following: &'a mut [Following],
}

impl Wanted<'_> {
    pub fn direct(place: Result<Place>, bytes: usize, label: &'static Label) -> Self {
        Self { place, layout: Layout::plain(bytes), label, list: None, following: &mut [] }
    }
}

pub struct Allocation {
    /// The address to free it by.
    pub address: usize,
    /// Its size on the PE where it is largest.
    pub most_bytes: usize,
}

impl Heap {
    /// Collective. When it returns, the block exists on every PE, and every PE's earlier puts are complete.
    pub fn allocate(&self, wanted: Wanted) -> Result<Allocation> {
        let Wanted { place, layout, label, list, following } = wanted;
        let place = place.and_then(|place| self.check_place(place, label));
        let operation = match place {
            Ok(Place::Heap(Memory::Host, _)) => Operation::AllocateOnHost,
            Ok(Place::Heap(Memory::Cuda(_), _)) => Operation::AllocateOnGpu,
            Ok(Place::Signals) => Operation::AllocateSignals,
            Err(_) => Operation::Refuse,
        };
        let describe = || match (&place, list) {
            (Err(error), _) => error.to_string(),
            (Ok(Place::Signals), _) => format!("allocates {} signals at {}", layout.bytes / 8, label.place),
            (Ok(Place::Heap(memory, _)), list) => {
                let size = Size(layout.bytes as u64);
                let on_gpu = if *memory == Memory::Host { "" } else { " on a GPU" };
                let new = list.map(|(_, names)| names()).filter(|names| *names != label.name);
                let new = new.map(|names| format!("; new in this construct: {names}")).unwrap_or_default();
                format!("{} {label}, {size}{on_gpu}{new}", if list.is_some() { "maps" } else { "allocates" })
            }
        };
        let extent = |item: &Following| Extent { bytes: item.layout.bytes as u64, lead: item.layout.lead as u64 };
        let extents: Vec<_> = following.iter().map(extent).collect();
        let call = Call {
            operation,
            bytes: layout.bytes as u64,
            lead: layout.lead as u64,
            may_drop_lead: layout.may_drop_lead,
            place: label.place_id,
            has_line: label.has_line,
            list: list.map_or(0, |(digest, _)| digest),
            following: &extents,
            describe: &describe,
        };

        let _watch = Watch::begin(Activity::Allocation(label));
        let span = trace::Span::begin();
        let mut agreement = self.agreement.lock();
        let publish = |slot, bytes| self.control.post(self.my_pe, control::size_offset(slot), &[bytes]);
        self.with_freed(|freed| agreement.allocate(&call, freed, publish))?
            .map_err(|full| full.into_error(label.to_string(), operation, &start::limits(&self.settings)))?;
        if let Some(warning) = agreement.warning.take() {
            report::say_for_all(format_args!("warning: {warning}"));
        }
        let base = match place? {
            Place::Signals => self.clear_signals(&mut agreement),
            Place::Heap(memory, device) => self.bind(&mut agreement, memory, device).map(Segment::base),
        };
        let mut table = self.table.write();
        // Such a failure is on every PE, so the blocks are freed on all.
        let base = base.inspect_err(|_| table.freed.extend(agreement.placed.iter().map(|placed| placed.block)))?;
        span.end(|| trace::Event::Agreement { label, blocks: agreement.placed.len() });

        let mut record = |placed: &Placed, layout: Layout, label| {
            let start = base.wrapping_add(placed.block.offset as usize);
            let buffer = Buffer {
                label,
                bytes: layout.bytes,
                least_bytes: placed.least_bytes as usize,
                slot: placed.block.slot,
                lead: placed.lead as u8,
                padding: layout.padding as u8,
                slack: layout.slack as u8,
                is_signals: operation == Operation::AllocateSignals,
            };
            table.insert(start..start + placed.block.length as usize, placed.block, buffer, placed.most_bytes as usize);
            trace::instant(|| trace::Event::Allocated {
                label,
                address: start,
                bytes: layout.bytes,
                used: table.used_bytes,
            });
            start + placed.lead as usize - layout.padding
        };
        let address = record(&agreement.placed[0], layout, label);
        for (item, placed) in following.iter_mut().zip(&agreement.placed[1..]) {
            item.address = record(placed, item.layout, item.label);
        }
        Ok(Allocation { address, most_bytes: agreement.placed[0].most_bytes as usize })
    }

    /// Frees a buffer on this PE. It never waits, works on any thread, and is harmless after the finalize.
    pub fn free(&self, address: usize) -> Result<()> {
        let mut table = self.table.write();
        let start = block_start(address);
        let is_its_address = |buffer: &Buffer| {
            let highest = start + usize::from(buffer.lead) - usize::from(buffer.padding);
            highest.wrapping_sub(address) <= buffer.slack.into()
        };
        let Some((addresses, buffer)) = table.buffers.remove_if(start, is_its_address) else {
            return Err(match table.buffers.find(address) {
                Some((_, buffer)) => Error::Argument(format!(
                    "{address:#x} is inside {}. Free it by the address that its allocation returned.",
                    buffer.label
                )),
                None => Error::Freed(format!("the symmetric block at {address:#x} is already freed. Free it once.")),
            });
        };
        let offset = match self.bound() {
            Some(heap) if !buffer.is_signals => {
                table.used_bytes -= addresses.len();
                (start - heap.base()) as u64
            }
            _ => SIGNALS_START + (start - self.control.base() - control::SIGNALS) as u64,
        };
        table.freed.push(Block { offset, length: addresses.len() as u64, slot: buffer.slot });
        mappings::invalidate_caches();
        if buffer.slot != super::NO_SLOT {
            self.slot_generation.fetch_add(1, std::sync::atomic::Ordering::Release);
        }
        trace::instant(|| trace::Event::Freed { label: buffer.label, address: start, used: table.used_bytes });
        Ok(())
    }

    /// Whether `address` is for [`free`](Self::free) to judge: it lies in a window, or is a padded block's.
    pub fn owns(&self, address: usize) -> bool {
        self.segment_of(address).or(self.segment_of(block_start(address))).is_some()
    }

    /// Completes this PE's puts, and waits until every PE has. Collective.
    pub fn barrier(&self) -> Result<()> {
        let _watch = Watch::begin(Activity::Collective("a barrier"));
        let span = trace::Span::begin();
        self.meet(&mut self.agreement.lock(), Operation::Barrier, "is in a barrier")?;
        span.end(|| trace::Event::Barrier);
        Ok(())
    }

    pub(super) fn meet(&self, agreement: &mut Agreement, operation: Operation, doing: &str) -> Result<()> {
        self.with_freed(|freed| agreement.meet(&Call::plain(operation, &|| doing.into()), freed)).map(drop)
    }

    /// Calls `agree` with the blocks freed so far, once the puts that this PE made into them are complete.
    fn with_freed<T>(&self, agree: impl FnOnce(&mut Vec<Block>) -> Result<T>) -> Result<T> {
        let mut freed = std::mem::take(&mut self.table.write().freed);
        let result = self.quiet().and_then(|()| self.transport.quiet()).and_then(|()| agree(&mut freed));
        // The list goes back for its capacity, and for any blocks that no agreement has taken.
        if freed.capacity() > 0 {
            let mut table = self.table.write();
            freed.append(&mut table.freed);
            table.freed = freed;
        }
        result
    }

    fn check_place(&self, place: Place, label: &Label) -> Result<Place> {
        let Place::Heap(memory, device) = place else { return Ok(place) };
        let (first, second) = match (self.device().zip(device), self.bound()) {
            (Some((first, second)), _) if first != second => (first.to_string(), second.to_string()),
            (_, Some(segment)) if segment.memory() != memory => (segment.memory().to_string(), memory.to_string()),
            _ => return Ok(place),
        };
        Err(Error::Offload(format!(
            "{label} is for {second}, but the symmetric heap is on {first}. A PE has symmetric buffers on one device: \
             use the others between symmap_scope_begin(SYMMAP_SCOPE_LOCAL) and symmap_scope_end()."
        )))
    }

    /// Gives the heap its window at the first allocation, when all PEs are known to be here for the same memory.
    fn bind(&self, agreement: &mut Agreement, memory: Memory, device: Option<DeviceId>) -> Result<&'static Segment> {
        let segment = match (self.bound(), memory, self.host.get()) {
            (Some(segment), ..) | (None, Memory::Host, Some(&segment)) => segment,
            (None, Memory::Host, None) => {
                start::take_host_window(&mut agreement.group, self.transport, &self.settings)?
            }
            (None, Memory::Cuda(ordinal), _) => self.take_gpu_window(&mut agreement.group, ordinal)?,
        };
        if self.bound.set(segment).is_ok() | device.is_some_and(|device| self.device.set(device).is_ok()) {
            mappings::invalidate_caches();
        }
        Ok(segment)
    }

    /// Zeroes the signals just placed. No PE returns, and so sends one, before all have. Gives the address that
    /// their arena's offsets count from.
    fn clear_signals(&self, agreement: &mut Agreement) -> Result<usize> {
        let base = (self.control.base() + control::SIGNALS).wrapping_sub(SIGNALS_START as usize);
        let block = agreement.placed[0].block;
        let start = base.wrapping_add(block.offset as usize);
        // SAFETY: the block lies in the control window, and is new, so nobody else uses it.
        unsafe { std::ptr::write_bytes(start as *mut u8, 0, block.length as usize) };
        agreement.group.any(false).map(|_| base)
    }
}

/// The start of the block that an allocator's address belongs to. A struct's is up to 15 bytes to either side.
fn block_start(address: usize) -> usize {
    address.wrapping_add(15) & !(ALIGNMENT as usize - 1)
}
