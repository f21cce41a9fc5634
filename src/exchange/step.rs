//! What the links work on in one step: each piece, in each of the step's arrays.
//!
//! Packed data holds the arrays one after the other, and within each array the pieces in their order.

use super::arrays::StepArray;
use super::host_view::HostView;
use super::piece::{Piece, PieceGroup, pieces_in};
use super::receipt::ReceiveMode;
use crate::diag::stopwatch::Stopwatch;
use crate::operator::Operator;

pub struct Step<'a> {
    /// Steps count from 1.
    pub number: u64,
    pub pieces: &'a [Piece],
    /// An exchange with no base has one array, at the address 0.
    pub arrays: &'a [StepArray],
    /// What combines a received number with the one that is there.
    pub operator: Option<Operator>,
    /// Times the copies that a wait makes, for the statistics.
    pub packing: &'a Stopwatch,
}

impl StepArray {
    #[inline(always)]
    fn has_on_device(&self, piece: &Piece) -> bool {
        self.device.is_some() || piece.device.is_some()
    }

    /// The ordinal of the GPU that has `piece` in this array, if symmap's own kernels pack there.
    pub fn gpu_of(&self, piece: &Piece) -> Option<u32> {
        self.device.or(piece.device)?.gpu()
    }

    /// The address of the first byte of `piece`, which is contiguous, in this array's own memory.
    pub fn start_of(&self, piece: &Piece) -> usize {
        self.base.wrapping_add(piece.lowest_byte())
    }

    /// The address of the packed copy of `piece`, which is on a device. Either the array or the piece has a buffer, and the other has 0.
    #[inline(always)]
    fn packed_copy(&self, piece: &Piece) -> usize {
        self.buffer.address + piece.packed.buffer.address + piece.packed.offset_in(self.slot)
    }

    /// Where the CPU finds `piece` in this array. For a piece on a device, that is its packed copy on the host.
    #[inline(always)]
    pub fn view_of<'a>(&self, piece: &'a Piece) -> HostView<'a> {
        if self.has_on_device(piece) {
            HostView::Contiguous(self.packed_copy(piece))
        } else {
            HostView::of(&piece.shape, self.base.wrapping_add(piece.origin))
        }
    }
}

impl<'a> Step<'a> {
    #[inline(always)]
    pub fn new(
        number: u64,
        pieces: &'a [Piece],
        arrays: &'a [StepArray],
        receipt: ReceiveMode,
        packing: &'a Stopwatch,
    ) -> Self {
        Self { number, pieces, arrays, operator: receipt.operator, packing }
    }

    /// Where the lane that begins with `piece` is, if the packer leaves it on the device for MPI.
    #[inline(always)]
    pub fn lane_on_device(&self, piece: &Piece) -> Option<usize> {
        let array = self.arrays.first()?;
        (array.buffer.is_on_device || piece.packed.buffer.is_on_device).then(|| array.packed_copy(piece))
    }

    /// For each piece of `groups` in each array, the GPU that it is on.
    pub fn gpus_of<'b>(&'b self, groups: &'b [PieceGroup]) -> impl Iterator<Item = Option<u32>> + 'b {
        self.arrays.iter().flat_map(move |array| pieces_in(self.pieces, groups).map(|piece| array.gpu_of(piece)))
    }

    /// Calls `visit` for each piece of `groups` in each array, with the address that it has in the data at `packed`.
    #[inline(always)]
    pub fn for_each_piece(
        &self,
        groups: &[PieceGroup],
        mut packed: usize,
        mut visit: impl FnMut(&StepArray, &Piece, usize),
    ) {
        for array in self.arrays {
            for piece in pieces_in(self.pieces, groups) {
                visit(array, piece, packed);
                packed += piece.shape.bytes();
            }
        }
    }

    /// Packs the pieces of `groups` from the address `packed` on.
    ///
    /// # Safety
    /// The arrays and the pieces' buffers are live, and the memory at `packed` is large enough.
    #[inline(always)]
    pub unsafe fn pack(&self, groups: &[PieceGroup], packed: usize) {
        self.for_each_piece(groups, packed, |array, piece, packed| {
            // SAFETY: as the caller promises.
            unsafe { HostView::Contiguous(packed).copy_from(array.view_of(piece), piece.shape.bytes()) }
        })
    }

    /// The reverse of [`pack`](Self::pack). It applies the operator, except on a device, where the packer does.
    ///
    /// # Safety
    /// As for [`pack`](Self::pack).
    #[inline(always)]
    pub unsafe fn unpack(&self, groups: &[PieceGroup], packed: usize) {
        self.for_each_piece(groups, packed, |array, piece, packed| {
            // SAFETY: as the caller promises.
            unsafe { self.unpack_piece(array, piece, packed) }
        })
    }

    /// # Safety
    /// As for [`pack`](Self::pack).
    #[inline(always)]
    pub unsafe fn unpack_piece(&self, array: &StepArray, piece: &Piece, packed: usize) {
        let place = array.view_of(piece);
        // SAFETY: as the caller promises, and the commit has checked that the rows are whole numbers.
        unsafe {
            match self.operator {
                Some(operator) if !array.has_on_device(piece) => {
                    place.combine_with(operator, packed, piece.shape.bytes())
                }
                _ => place.copy_from(HostView::Contiguous(packed), piece.shape.bytes()),
            }
        }
    }
}
