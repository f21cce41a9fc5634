//! Packing and unpacking with the kind of stores that the link has chosen.

use crate::exchange::host_view::HostView;
use crate::exchange::link_block::Stamp;
use crate::exchange::piece::PieceGroup;
use crate::exchange::step::Step;
use crate::transport::copy;
use crate::transport::store_tuner::Stores;

/// Copies `source` to `target` by streaming stores. Those need both sides contiguous.
///
/// # Safety
/// As for [`HostView::copy_from`], and `source` is one of the link's sends.
pub unsafe fn stream(scratch: &mut [u8], target: HostView, source: HostView, bytes: usize) {
    // SAFETY: as the caller promises, and the scratch memory holds any scattered send.
    unsafe {
        match (target, source) {
            (HostView::Contiguous(to), HostView::Contiguous(from)) => copy::stream(to, from, bytes),
            (HostView::Contiguous(to), HostView::Scattered(..)) => {
                let scratch = scratch.as_mut_ptr() as usize;
                HostView::Contiguous(scratch).copy_from(source, bytes);
                copy::stream(to, scratch, bytes)
            }
            (HostView::Scattered(..), _) => target.copy_from(source, bytes),
        }
    }
}

/// # Safety
/// As for [`Step::pack`].
#[inline(always)]
pub unsafe fn pack(step: &Step, groups: &[PieceGroup], packed: usize, stores: Stores, scratch: &mut [u8]) {
    if stores == Stores::Ordinary {
        // SAFETY: as the caller promises.
        return unsafe { step.pack(groups, packed) };
    }
    step.for_each_piece(groups, packed, |array, piece, packed| {
        // SAFETY: as the caller promises.
        unsafe { stream(scratch, HostView::Contiguous(packed), array.view_of(piece), piece.shape.bytes()) }
    })
}

/// # Safety
/// As for [`Step::unpack`].
#[inline(always)]
pub unsafe fn unpack_groups(step: &Step, groups: &[PieceGroup], packed: usize, stamp: Stamp) {
    if !stamp.has(Stamp::RECEIVER_STREAMS) || step.operator.is_some() {
        // SAFETY: as the caller promises.
        return unsafe { step.unpack(groups, packed) };
    }
    // SAFETY: as the caller promises.
    step.for_each_piece(groups, packed, |array, piece, packed| unsafe {
        match array.view_of(piece) {
            HostView::Contiguous(to) => copy::stream(to, packed, piece.shape.bytes()),
            HostView::Scattered(..) => step.unpack_piece(array, piece, packed),
        }
    })
}
