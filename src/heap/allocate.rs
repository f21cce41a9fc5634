//! Allocating and freeing symmetric buffers.

use smallvec::SmallVec;

use super::mailboxes::Mailboxes;
use super::state::{Heap, started};
use super::trace::Event;
use super::{control, windows};
use crate::agreement::{Agreement, Call, Extent, Map, Operation, Placed, SIGNALS_START};
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::base::ids::{DeviceId, Memory};
use crate::base::size::Size;
use crate::diag::label::Label;
use crate::diag::report;
use crate::diag::watchdog::{Activity, Watch};
use crate::directory::{self, Arena, Holder, Provenance, Record, Removal, Share, Stage};
use crate::openmp::{self, FreeFn};
use crate::sys::process;
use crate::transport::Segment;
use crate::transport::capacity::{Capacity, Limit};

/// Where a buffer is wanted.
#[derive(Clone, Copy)]
pub enum Place {
    /// In the heap, in this memory, which may be that of an offload device.
    Heap(Memory, Option<DeviceId>),
    Signals,
}

impl Place {
    pub fn on(device: DeviceId) -> Result<Self> {
        openmp::memory_of(device).map(|memory| Self::Heap(memory, Some(device)))
    }

    /// Where a buffer goes when its caller names no device.
    pub fn usual(heap: &Heap) -> Result<Self> {
        match heap.bound() {
            Some(segment) => Ok(Self::Heap(segment.memory(), None)),
            None if openmp::device_count() > 0 => openmp::default_device().and_then(Self::on),
            None => Ok(Self::Heap(Memory::Host, None)),
        }
    }
}

/// One PE's request for a buffer in the heap.
pub struct Wanted {
    pub label: &'static Label,
    pub extent: Extent,
    /// The host address that it is to be the copy of, or 0.
    pub host: usize,
    /// From the address that it is freed by to its first byte.
    pub padding: usize,
    /// The result: the address of its first byte.
    pub address: usize,
}

impl Wanted {
    pub fn plain(bytes: usize, label: &'static Label) -> Self {
        Self { label, extent: Extent { bytes: bytes as u64, ..Extent::default() }, host: 0, padding: 0, address: 0 }
    }

    /// Once it has its address.
    #[inline(always)]
    pub(super) fn record(&self, device: Option<DeviceId>, holder: Holder, share: Share) -> Record {
        Record {
            label: self.label,
            address: self.address,
            bytes: self.extent.bytes as usize,
            host: self.host,
            device: device.unwrap_or(DeviceId(0)),
            provenance: Provenance::Heap,
            holder,
            handle: self.address - self.padding,
            deallocator: None,
            share: Some(share),
        }
    }
}

/// The new list items of a map's construct.
#[derive(Clone, Copy)]
pub struct List<'a> {
    pub digest: u64,
    pub names: &'a dyn Fn() -> String,
    pub map: Map,
}

/// What an allocation has done.
pub struct Allocated {
    /// How many of the wanted buffers have their addresses.
    pub count: usize,
    /// Whether any PE copies data into its own. All must then call [`Heap::finish_copies`], unless they have more to allocate first.
    pub copies_in: bool,
}

/// What is left to know of a buffer that has been freed.
#[derive(Clone, Copy)]
pub struct Freed {
    pub host: usize,
    pub deallocator: Option<FreeFn>,
    pub device: DeviceId,
    pub was_in_heap: bool,
    /// Whether an exchange may still use its memory, which must then go back to no allocator.
    pub is_in_use: bool,
}

/// Frees a buffer on this PE. It never waits, works on any thread, and is harmless after the finalize.
/// `None` means that the address is neither a buffer's nor in a window.
#[inline(always)]
pub fn free(handle: usize, holder: Holder) -> Result<Option<Freed>> {
    let (heap, mut freed, mut to_retire, mut to_strike) = (started(), None, None, None);
    let mut in_exchange = None;
    heap.inspect(|heap| heap.read_board());
    let removed = directory::remove(
        handle,
        holder,
        #[inline(always)]
        |record @ &Record { address, host, deallocator, device, ref share, .. }: &Record, removal| {
            let is_in_use = removal != Removal::Free;
            freed = Some(Freed { host, deallocator, device, was_in_heap: share.is_some(), is_in_use });
            in_exchange = (removal == Removal::InUse(Stage::Started)).then_some(record.label);
            if let Some((heap, share)) = heap.zip(share.as_ref()) {
                heap.trace.instant(|| Event::Freed(record.into()));
                to_strike = (share.arena == Arena::Symmetric).then_some((heap, address, share.generation));
                let is_asymmetric = share.arena == Arena::Asymmetric;
                if (is_asymmetric || share.ticket.is_some()) && heap.is_running() {
                    to_retire = Some((heap, (!is_in_use).then_some(share.block), share.ticket, is_asymmetric));
                }
            }
        },
    );
    // After the finalize, the C library may get the addresses of a window. A struct's handle may be just below one.
    let in_window = |address| {
        heap.is_some_and(|heap| {
            heap.routes.segment_of(address).is_some() && (heap.is_running() || holder == Holder::Program)
        })
    };
    match removed {
        Some(result) => result?,
        None if in_window(handle) || in_window(handle.wrapping_add(15)) => return Err(already_freed(handle)),
        None => {}
    }
    if let Some((heap, address, generation)) = to_strike {
        heap.strike_from_chart(address, generation);
    }
    if let Some((heap, block, ticket, is_asymmetric)) = to_retire {
        heap.retire(block, ticket, is_asymmetric);
    }
    if let Some((heap, label)) = heap.zip(in_exchange) {
        heap.tell_of_unmap_under_way(label);
    }
    Ok(freed)
}

#[cold]
fn already_freed(handle: usize) -> Error {
    Error::Freed(format!("the symmetric block at {handle:#x} is already freed. Free it once."))
}

impl Heap {
    /// An unmap has no way to fail. Where errors return, the exchange's wait or the finalize tells of this.
    #[cold]
    fn tell_of_unmap_under_way(&self, label: &Label) {
        // A destructor may unmap after an exit from a signal handler, which can come at any moment.
        if self.is_running() && self.errors_end_job() && !process::is_in_signal_handler() {
            report::fatal(&Error::Argument(format!(
                "{label} is unmapped or freed while an exchange that uses it is under way. Call symmap_exchange_wait() first."
            )));
        }
    }

    /// [`allocate`](Self::allocate) for a buffer that is no map.
    pub fn allocate_one(
        &self,
        place: Result<Place>,
        holder: Holder,
        bytes: usize,
        label: &'static Label,
    ) -> Result<Record> {
        let mut wanted = [Wanted::plain(bytes, label)];
        if self.allocate(place, holder, None, &mut wanted)?.copies_in {
            self.finish_copies(label)?;
        }
        Ok(directory::record_at(wanted[0].address).expect("the buffer was just allocated"))
    }

    /// Gives the first few of `wanted` their addresses. Collective: an error as `place` reaches
    /// every PE. When it returns, the blocks exist on every PE, and every PE's earlier puts are complete.
    pub fn allocate(
        &self,
        place: Result<Place>,
        holder: Holder,
        list: Option<List>,
        wanted: &mut [Wanted],
    ) -> Result<Allocated> {
        let (label, bytes) = (wanted[0].label, wanted[0].extent.bytes);
        let place = place.and_then(|place| self.check_place(place, label));
        let operation = match place {
            Ok(Place::Heap(Memory::Host, _)) => Operation::AllocateOnHost,
            Ok(Place::Heap(Memory::Gpu(_), _)) => Operation::AllocateOnGpu,
            Ok(Place::Signals) => Operation::AllocateSignals,
            Err(_) => Operation::Refuse,
        };
        let describe = || match &place {
            Err(error) => error.to_string(),
            Ok(Place::Signals) => format!("allocates {} signals at {}", bytes / 8, label.place),
            Ok(Place::Heap(memory, _)) => {
                let on_gpu = if *memory == Memory::Host { "" } else { " on a GPU" };
                let new = list.map(|list| (list.names)()).filter(|names| *names != label.name);
                let new = new.map(|names| format!("; new in this construct: {names}")).unwrap_or_default();
                format!("{} {label}, {}{on_gpu}{new}", if list.is_some() { "maps" } else { "allocates" }, Size(bytes))
            }
        };
        let call = Call {
            operation,
            items: &wanted.iter().map(|wanted| wanted.extent).collect::<SmallVec<[_; 8]>>(),
            place: label.place_id,
            has_line: label.has_line,
            compiler: label.compiler as u64,
            list: list.map_or(0, |list| list.digest),
            map: list.map(|list| list.map),
            describe: &describe,
            name: &|index| wanted[index].label.to_string(),
            locate: &|| list.and_then(|_| label.code_place()),
        };

        let _watch = Watch::begin(Activity::Allocation(label));
        let began = self.trace.now();
        let (agreement, recent) = &mut *self.agreement.lock();
        let publish = |slot, bytes| self.routes.control.post(self.my_pe, control::size_offset(slot), &[bytes]);
        self.with_recent(agreement, recent, |agreement, recent| agreement.allocate(&call, recent, publish))?;
        let (base, device) = match place? {
            Place::Signals => (self.clear_signals(agreement, label), None),
            Place::Heap(memory, device) => {
                let claim = |window: &Segment, agreement: &mut Agreement<_>| {
                    self.claim(agreement, window, label)?;
                    if memory != Memory::Host {
                        let part = |(wanted, placed): (&Wanted, &Placed)| {
                            let start = placed.block.offset;
                            (start..start + placed.lead + wanted.extent.bytes.max(1), wanted.label as _)
                        };
                        let parts: Vec<_> = wanted.iter().zip(&agreement.placed).map(part).collect();
                        self.back_everywhere(agreement, parts.into_iter())?;
                        self.reach_everyone(agreement)?;
                    }
                    Ok(window.base())
                };
                (self.bind(agreement, memory, device).and_then(|window| claim(window, agreement)), device)
            }
        };
        // Such a failure is on every PE, so all take the blocks for freed at their next meeting.
        let base = base.inspect_err(|_| recent.freed.extend(agreement.placed.iter().map(|placed| placed.block)))?;
        self.trace.since(began, || Event::Agreement { label, blocks: agreement.placed.len() });

        let mut usage = self.usage.lock();
        directory::insert(wanted.iter_mut().zip(&agreement.placed).map(|(wanted, placed)| {
            wanted.address = base.wrapping_add((placed.block.offset + placed.lead) as usize);
            let share = Share {
                block: placed.block,
                least_bytes: placed.least_bytes as usize,
                most_bytes: placed.most_bytes as usize,
                generation: usage.generations + 1,
                lodgers: 0,
                ticket: None,
                is_doubtful: false,
                arena: if operation == Operation::AllocateSignals { Arena::Signals } else { Arena::Symmetric },
            };
            usage.count(wanted.label, &share);
            let record = wanted.record(device, holder, share);
            self.trace.instant(|| Event::Allocated((&record).into()));
            record
        }));
        let count = agreement.placed.len();
        if let Some(reason) = agreement.doubt.take() {
            directory::doubt(wanted[..count].iter().map(|wanted| wanted.address), &reason);
        }
        Ok(Allocated { count, copies_in: agreement.copies_in })
    }

    /// Returns once every PE has copied its data into the buffers of a map, of which `label` names one. Collective.
    pub fn finish_copies(&self, label: &'static Label) -> Result<()> {
        const IDENTITY: u64 = digest::mix(1, 0);
        let _watch = self.waiter.needs_progress.then(|| Watch::begin(Activity::Allocation(label)));
        let (agreement, recent) = &mut *self.agreement.lock();
        agreement.group.mesh.pipes.activity = Some(Activity::Allocation(label));
        if agreement.group.call(Some(IDENTITY), false, (0, |_| ()), |_, _| ())?.is_some() {
            return Ok(());
        }
        let describe = || format!("has copied {label} in");
        Err(agreement.dispute(&Call { list: IDENTITY, ..Call::plain(Operation::Data, &describe) }, recent))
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
    fn bind(
        &self,
        agreement: &mut Agreement<Mailboxes>,
        memory: Memory,
        device: Option<DeviceId>,
    ) -> Result<&'static Segment> {
        let segment = match (self.bound(), memory, self.routes.host) {
            (Some(segment), ..) | (None, Memory::Host, Some(segment)) => segment,
            (None, Memory::Host, None) => {
                let (group, bytes) = (&mut agreement.group, super::sizing::fixed_bytes(self.room));
                let proposal = super::sizing::Proposal {
                    capacity: Capacity { bytes, limit: Limit::Setting },
                    on_host: true,
                    folder: super::sizing::folder(self.transport, self.routes.control),
                    pes_on_node: self.nodes.neighbours(self.my_pe).count(),
                };
                super::sizing::fit(group, proposal)?;
                let window = windows::open(group, self.transport, (&self.nodes, &self.settings), bytes as usize)?;
                self.routes.control.order_with(window);
                window
            }
            (None, Memory::Gpu(ordinal), _) => self.take_gpu_window(&mut agreement.group, ordinal)?,
        };
        if self.routes.heap.set(segment).is_ok() | device.is_some_and(|device| self.device.set(device).is_ok()) {
            directory::forget_look_ups();
        }
        Ok(segment)
    }

    /// Zeroes the signals just placed. No PE returns, and so sends one, before all have. Gives the address that
    /// their arena's offsets count from.
    fn clear_signals(&self, agreement: &mut Agreement<Mailboxes>, label: &Label) -> Result<usize> {
        let base = self.signals.wrapping_sub(SIGNALS_START as usize);
        let block = agreement.placed[0].block;
        let start = base.wrapping_add(block.offset as usize);
        let offset = (start - self.routes.control.base()) as u64;
        self.commit_everywhere(agreement, self.routes.control, offset..offset + block.length, label)?;
        // SAFETY: the block lies in the control window, and is new, so nobody else uses it.
        unsafe { std::ptr::write_bytes(start as *mut u8, 0, block.length as usize) };
        agreement.group.any(false).map(|_| base)
    }
}
