//! A range that is checked once and used many times, as a piece of an exchange is.

use std::ops::Range;

use super::explain;
use super::region::{Region, Residence, Span};
use super::resolve::Resolver;
use crate::directory::{self, Holder};
use crate::error::{Error, Result};
use crate::ids::Memory;
use crate::label::Label;
use crate::{gpu, openmp};

/// What the range meant when it was checked.
pub struct Anchor {
    origin: usize,
    reach: Range<isize>,
    meaning: Meaning,
    label: Option<&'static Label>,
    /// How its buffer is freed, if it is a local one that was named by its device address.
    handle: Option<(usize, Holder)>,
}

#[derive(Clone, Copy, PartialEq)]
struct Meaning {
    address: usize,
    /// That of a symmetric buffer, or 0 for a local one. Plain memory has none.
    generation: Option<u64>,
}

impl Resolver {
    /// `reach` counts from `origin`, which decides the buffer if it lies in one.
    fn around(&self, origin: usize, reach: Range<isize>) -> Result<(Meaning, Region)> {
        let (known, bytes) = (self.find(origin)?, reach.start.abs_diff(reach.end));
        if known.span.segment.is_some() || known.provenance.is_some() {
            let region = known.span.around(self.heap, known.index_of(origin), reach)?;
            return Ok((Meaning { address: region.address, generation: Some(known.span.generation) }, region));
        }
        if reach.start != 0 {
            let lowest = origin.checked_add_signed(reach.start).ok_or_else(|| explain::overflow(bytes))?;
            return self.around(lowest, 0..bytes as isize);
        }
        self.local(origin, bytes).map(|region| (Meaning { address: origin, generation: None }, region))
    }
}

impl Anchor {
    /// Checks the bytes that `reach` from `origin`, of which there are at most `isize::MAX`, and gives them.
    ///
    /// Unlike a transfer, it knows a local buffer by its device address too, which takes a search, and a GPU's other memory.
    pub fn new(origin: usize, reach: Range<isize>) -> Result<(Self, Region)> {
        let resolver = Resolver::new()?;
        let (meaning, mut region) = resolver.around(origin, reach.clone())?;
        let is_plain = meaning.generation.is_none();
        let record = {
            let tables = directory::read();
            tables.search(if is_plain { origin } else { region.address }).copied()
        };
        let by_device_address = record.filter(|_| is_plain);
        if let Some(record) = by_device_address {
            let is_on_gpu = openmp::memory_of(record.device).is_ok_and(|memory| memory != Memory::Host);
            let span = Span::private(
                record.address,
                record.bytes,
                if is_on_gpu { Residence::Gpu } else { Residence::CpuDevice },
            );
            region = span.around(resolver.heap, origin - record.address, reach.clone())?;
        } else if is_plain && let Some(block) = gpu::device_allocation(origin) {
            let span = Span::private(block.start, block.len(), Residence::Gpu);
            region = span.around(resolver.heap, origin - block.start, reach.clone())?;
        }
        let handle = by_device_address
            .filter(|record| record.holder != Holder::Nobody)
            .map(|record| (record.handle, record.holder));
        Ok((Self { origin, reach, meaning, label: record.map(|record| record.label), handle }, region))
    }

    /// Whether its buffer can go without the directory's generation ending.
    pub fn is_unwatched(&self) -> bool {
        self.handle.is_some()
    }

    /// Fails unless the range still means the same. `is_used_now` tells that to this thread's `nowait` tasks.
    pub fn check(&self, is_used_now: bool) -> Result<()> {
        let resolver = Resolver::new()?;
        let is_held = |(handle, holder)| directory::read().is_held(handle, holder);
        let meaning = resolver.around(self.origin, self.reach.clone()).map(|(meaning, _)| meaning);
        if meaning == Ok(self.meaning) && self.handle.is_none_or(is_held) {
            return if is_used_now { resolver.local(self.origin, 0).map(drop) } else { Ok(()) };
        }
        let cure = "Free the exchange, and build a new one.";
        if self.meaning.generation.is_none() && self.handle.is_none() {
            let text = format!(
                "the piece at {:#x} was plain host memory when it was added, and has been mapped since.",
                self.origin
            );
            return Err(Error::Argument(format!("{text} {cure}")));
        }
        let buffer = self.label.map_or_else(|| "a declare target global".into(), ToString::to_string);
        Err(Error::Freed(format!(
            "a piece lies in {buffer}, which has been unmapped or freed since the piece was added. {cure}"
        )))
    }
}
