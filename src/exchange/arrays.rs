//! The arrays that a start names, in an exchange whose pieces are offsets from a base.

use std::fmt::Display;
use std::ops::Range;

use super::packed_offset::{PackedBuffer, Slot};
use super::piece::{Piece, PieceSide};
use super::shape::Shape;
use crate::base::address::DeviceAddress;
use crate::base::error::{Error, Result};
use crate::device::Device;
use crate::lookup::Region;
use crate::team::ExchangeStatus;
use crate::transport::Segment;

/// The most arrays of one start. A link tells its neighbour the number in 16 bits.
pub const MOST_ARRAYS: usize = u16::MAX as usize;

/// One array of a step.
#[derive(Clone, Copy)]
pub struct StepArray {
    /// What the pieces' origins count from.
    pub base: usize,
    /// The device that it is on, unless the CPU can access it.
    pub device: Option<Device>,
    /// Where the packed copies of its pieces are, if it is on a device. The packer sets both.
    pub buffer: PackedBuffer,
    pub slot: Slot,
    /// The offset of `base` in the job's window in host memory, if the array lies there. It may wrap.
    pub window_offset: Option<usize>,
}

impl StepArray {
    /// The one array of an exchange with no base, whose pieces have their own addresses.
    pub const WHOLE_MEMORY: Self = Self {
        base: 0,
        device: None,
        buffer: PackedBuffer { address: 0, is_on_device: false },
        slot: Slot::ONLY,
        window_offset: Some(0),
    };
}

/// The shape of the array that an exchange was described on, where the caller has told it.
#[derive(Clone)]
pub struct ArrayModel {
    pub element_bytes: usize,
    /// The fastest first.
    pub extents: Vec<usize>,
}

impl ArrayModel {
    /// It saturates, so that an absurd size fails a check of bounds.
    pub fn bytes(&self) -> usize {
        self.extents.iter().fold(self.element_bytes, |bytes, &extent| bytes.saturating_mul(extent))
    }
}

/// What the pieces of an exchange are offsets from, and what each array must therefore be like.
#[derive(Clone)]
pub struct Base {
    pub address: usize,
    pub model: Option<ArrayModel>,
    /// Whether each array is all of the `model`, as for a halo. Otherwise it need only hold the pieces.
    pub is_whole_model: bool,
    /// The offsets that each array must have.
    extent: Range<isize>,
    /// Two arrays that are nearer to each other than this share a byte that is received.
    least_distance: usize,
}

impl Base {
    pub fn new(address: usize, model: Option<ArrayModel>) -> Self {
        Self { address, model, is_whole_model: false, extent: 0..0, least_distance: 1 }
    }

    /// The base of a halo. The size of `model` is at most `isize::MAX`.
    pub fn whole(model: ArrayModel) -> Self {
        let bytes = model.bytes();
        Self { address: 0, extent: 0..bytes as isize, least_distance: bytes, model: Some(model), is_whole_model: true }
    }

    pub fn extent(&self) -> Range<isize> {
        self.extent.clone()
    }

    /// Checks an array whose size the caller knows. A halo's must fit exactly, which catches extents that leave the ghosts out.
    #[inline]
    pub fn check_size(&self, name: impl Display, bytes: usize) -> Result<()> {
        let needed = self.extent.end as usize;
        if self.extent.start < 0 {
            return Err(Error::Argument("a piece lies before the base. Add only pieces of the base itself.".into()));
        }
        if bytes == needed || (bytes > needed && !self.is_whole_model) {
            return Ok(());
        }
        let (fault, cure) = match bytes < needed {
            true => ("short", "Pass the whole array."),
            false => ("long", "Count the ghosts in the halo's extents, or pass the part that is meant."),
        };
        Err(Error::Argument(format!(
            "{name} is too {fault}: it has {bytes} bytes, but the exchange needs {needed}. {cure}"
        )))
    }

    /// Notes the pieces of the commit. Other than a halo's, arrays may well interleave, as the members of an array of structs do.
    pub(super) fn note_pieces(&mut self, pieces: &[Piece]) {
        if !self.is_whole_model {
            let receives = pieces.iter().filter(|piece| piece.side == PieceSide::Receive);
            self.least_distance = receives.map(|piece| piece.shape.row_bytes()).max().unwrap_or(1);
        }
    }

    /// Widens the extent to hold a piece whose origin is at `offset`.
    pub(super) fn cover(&mut self, offset: isize, shape: &Shape) -> Result<()> {
        let too_far = || Error::Overflow("the piece's distance from the base".into());
        let start = offset.checked_add(shape.extent().start).ok_or_else(too_far)?;
        let end = offset.checked_add(shape.extent().end).ok_or_else(too_far)?;
        if self.model.as_ref().is_some_and(|model| start < 0 || end as usize > model.bytes()) {
            return Err(Error::Argument("the piece is not within the base. Pass a section of that array.".into()));
        }
        let known = if self.extent.is_empty() { start..end } else { self.extent() };
        let extent = known.start.min(start)..known.end.max(end);
        extent.end.checked_sub(extent.start).ok_or_else(too_far)?;
        self.extent = extent;
        Ok(())
    }
}

/// The arrays of the latest start.
pub struct StepArrays {
    pub all: Vec<StepArray>,
    /// The address of each array's lowest byte, and the array's index. It is kept only so that a start allocates nothing.
    by_address: Vec<(usize, usize)>,
}

impl StepArrays {
    pub fn new() -> Self {
        Self { all: vec![StepArray::WHOLE_MEMORY], by_address: Vec::with_capacity(1) }
    }

    /// Looks up and checks the arrays of a start. `locate` gives the region of the bytes at some offsets from the array that has
    /// an index.
    #[inline]
    pub fn look_up(
        &mut self,
        base: &Base,
        window: Option<&Segment>,
        count: usize,
        mut locate: impl FnMut(usize, Range<isize>) -> Result<Region>,
    ) -> Result<()> {
        if count > MOST_ARRAYS {
            return Err(Error::Argument(format!("a start can't have {count} arrays. Pass at most {MOST_ARRAYS}.")));
        }
        self.all.clear();
        self.by_address.clear();
        if base.extent.is_empty() {
            self.all.resize(count, StepArray::WHOLE_MEMORY);
            return Ok(());
        }
        for index in 0..count {
            let region = locate(index, base.extent())?;
            let address = region.address().wrapping_add_signed(base.extent.start.wrapping_neg());
            let window = window.filter(|window| window.addresses().contains(&region.device_address()));
            let window_offset = window.map(|window| address.wrapping_sub(window.base().get()));
            self.all.push(StepArray {
                base: address,
                device: region.device()?,
                window_offset,
                ..StepArray::WHOLE_MEMORY
            });
            self.by_address.push((region.address(), index));
        }
        if count > 1 { self.check_distinct(base) } else { Ok(()) }
    }

    fn check_distinct(&mut self, base: &Base) -> Result<()> {
        self.by_address.sort_unstable();
        let Some(pair) = self.by_address.windows(2).find(|pair| pair[1].0 - pair[0].0 < base.least_distance) else {
            return Ok(());
        };
        Err(Error::Argument(format!(
            "arrays {} and {} of the start, counted from 0, overlap. Pass each array once, and each of the full size.",
            pair[0].1.min(pair[1].1),
            pair[0].1.max(pair[1].1)
        )))
    }

    /// Tells a thread that frees a buffer which arrays are in use.
    #[inline]
    pub fn show_in(&self, status: &ExchangeStatus) {
        let shown = &mut *status.arrays.lock();
        shown.clear();
        shown.extend(self.by_address.iter().map(|&(address, _)| DeviceAddress::new(address)));
    }
}
