//! Finding the buffer of a range that may reach to either side of its origin, as a piece of an exchange does.
//!
//! Unlike a transfer, this knows a local buffer by its device address too, and a GPU's other memory.

use std::ops::Range;

use super::region::{Region, Residence, Span};
use super::resolve::Resolver;
use super::{explain, host_mark};
use crate::base::address::DeviceAddress;
use crate::base::error::Result;
use crate::device;
use crate::sys::pages;

pub struct Located {
    /// From the lowest byte on.
    pub region: Region,
    /// An address in its buffer, in the form in which the program has named it.
    pub named: usize,
}

impl Resolver {
    /// The buffer that `address` names, and its index there. Plain host memory has none.
    pub fn buffer_at(&self, address: usize) -> Result<Option<(Span, usize)>> {
        let known = self.find(address)?;
        if !known.is_plain() {
            return Ok(Some((known.span, known.index_of(address))));
        }
        if host_mark::is_marked(address) {
            return Ok(None);
        }
        let record = self.registry().read().buffer_at(DeviceAddress::new(address)).copied();
        let local = record.map(|record| Span::on_device(record.device_range(), Residence::on(record.device)));
        let on_gpu =
            || device::device_allocation(address).map(|block| Span::private(block.start, block.len(), Residence::Gpu));
        Ok(local.or_else(on_gpu).map(|span| (span, address - span.address)))
    }

    /// Checks the bytes that `reach` from `origin`, of which there are at most `isize::MAX`.
    ///
    /// They must lie in the origin's buffer, if it has one. But the base of an index list may lie before its array, as for indices
    /// that count from 1, and so in any other. So where all the bytes lie beyond that buffer, the lowest one decides.
    pub fn locate(&self, origin: usize, reach: Range<isize>) -> Result<Located> {
        let bytes = reach.start.abs_diff(reach.end);
        let in_buffer = |named, (span, index): (Span, usize), reach| {
            span.around(self.job, index, reach).map(|region| Located { region, named })
        };
        let at_origin = self.buffer_at(origin);
        let is_beyond = match &at_origin {
            Ok(Some((span, index))) => reach.start > 0 && index.saturating_add(reach.start as usize) >= span.bytes,
            Ok(None) => reach.start != 0,
            Err(_) => reach.start > 0,
        };
        let lowest = origin.checked_add_signed(reach.start).ok_or_else(|| explain::overflow(bytes))?;
        let at_lowest = if is_beyond { self.buffer_at(lowest) } else { Ok(None) };
        let is_memory = || pages::is_mapped(lowest..lowest.saturating_add(bytes));
        match (at_origin, at_lowest) {
            // A list whose base is the start of a buffer is for that buffer. Any index beyond that is wrong.
            (Ok(Some(buffer @ (_, 0))), _) => in_buffer(origin, buffer, reach),
            (_, Ok(Some(buffer))) => in_buffer(lowest, buffer, 0..bytes as isize),
            (Ok(Some(_)), Ok(None)) if is_beyond && is_memory() => self.in_plain_memory(lowest, bytes),
            (Ok(Some(buffer)), _) => in_buffer(origin, buffer, reach),
            (Err(error), _) | (_, Err(error)) => Err(error),
            (Ok(None), Ok(None)) => self.in_plain_memory(lowest, bytes),
        }
    }

    fn in_plain_memory(&self, address: usize, bytes: usize) -> Result<Located> {
        self.local(address, bytes).map(|region| Located { region, named: address })
    }
}
