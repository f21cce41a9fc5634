//! Which groups of a link through staging memory are packed, and which may be copied directly. Each direction is a *lane*.
//!
//! At the commit, a PE *offers* a group for direct copies by telling its neighbour the group's shape and where it lies. It does so
//! if the group is one large piece that is, or may be, in the window that both have mapped. Both PEs work the lanes out from the
//! two offers, and so come to the same answer.

use std::ops::Range;

use super::arrays::StepArray;
use super::handshake::PeerParameters;
use super::host_view::can_be_copied;
use super::link_block::{BufferLayout, LinkBlock};
use super::method_tuner::LEAST_TUNED_BYTES;
use super::piece::{Piece, PieceGroup, PieceSide, bytes_of, only_piece, pieces_in};
use super::shape::Shape;
use super::step::Step;
use crate::base::address::DeviceAddress;
use crate::transport::Segment;

/// The smallest direct copy. For less, packing and unpacking are quicker than one copy and a second trip between the cores.
const LEAST_DIRECT_BYTES: usize = 8 << 10;

/// The smallest group that may be [copied between GPUs](super::gpu_copies) with no packing.
pub const LEAST_GPU_COPY_BYTES: usize = 1 << 20;

/// The words by which a PE offers `piece`: its origin, and its shape. With no base, the origin is an offset in `window`.
pub fn offer(piece: &Piece, has_base: bool, window: &Segment) -> Vec<u64> {
    let lowest = DeviceAddress::new(piece.lowest_byte());
    if piece.shape.bytes() < LEAST_DIRECT_BYTES || !(has_base || window.addresses().contains(&lowest)) {
        return Vec::new();
    }
    let origin = if has_base { piece.origin } else { piece.origin.wrapping_sub(window.base().get()) };
    [vec![origin as u64], piece.shape.to_words()].concat()
}

/// A piece of this PE's, and the neighbour's matching one.
pub struct DirectPair {
    /// The index of this PE's piece.
    pub piece: usize,
    /// Where the neighbour's offsets count from: its array's offset in the window, plus this. It may wrap.
    pub their_origin: usize,
    pub their_shape: Shape,
}

pub struct LaneLayout {
    /// The groups that are always packed, and their size in each array.
    pub packed: Vec<PieceGroup>,
    pub packed_bytes: usize,
    /// The groups that are packed after those, in the steps in which they are not copied directly.
    pub optional: Vec<PieceGroup>,
    /// The pairs of the `optional` groups. After them come those that are always copied directly, and take no staging memory.
    pub pairs: Vec<DirectPair>,
    /// The size of all groups in each array.
    pub bytes: usize,
    /// How many of the packed and the optional groups are large enough for a copy between GPUs.
    pub large_groups: usize,
    pub block: LinkBlock,
}

/// One group in one array of a step.
pub struct StagedGroup<'a> {
    pub array: &'a StepArray,
    pub pieces: &'a [Piece],
    /// Where it is in the lane's packed data.
    pub offsets: Range<usize>,
    /// Its number among those of the step that are large enough for a copy between GPUs, if it is one of them.
    pub large_index: Option<usize>,
}

impl StagedGroup<'_> {
    /// Each piece, with its offset in the lane's packed data.
    pub fn each_piece(&self) -> impl Iterator<Item = (&Piece, usize)> {
        self.pieces.iter().scan(self.offsets.start, |end, piece| {
            *end += piece.shape.bytes();
            Some((piece, *end - piece.shape.bytes()))
        })
    }
}

impl LaneLayout {
    /// The outgoing and the incoming lane. `groups` correspond to those of `parameters`. With `has_counts`, some PE's starts name
    /// their arrays. With `has_gpus`, the link is on a node, and some PE's data may be on a GPU.
    pub fn both(
        pieces: &[Piece],
        groups: &[PieceGroup],
        parameters: &PeerParameters,
        has_counts: bool,
        has_gpus: bool,
    ) -> [Self; 2] {
        let mut lanes =
            [PieceSide::Send, PieceSide::Receive].map(|side| Self::new(side, pieces, groups, parameters, has_counts));
        let has_offsets = has_counts && lanes.iter().any(|lane| !lane.pairs.is_empty());
        let exports = if has_gpus { lanes.iter().map(|lane| lane.large_groups).sum() } else { 0 };
        for lane in &mut lanes {
            lane.block.buffer = BufferLayout { has_offsets, exports, ..lane.block.buffer };
            lane.block.has_gpu_words = has_gpus;
        }
        lanes
    }

    fn new(
        side: PieceSide,
        pieces: &[Piece],
        groups: &[PieceGroup],
        parameters: &PeerParameters,
        has_counts: bool,
    ) -> Self {
        let (mut packed, mut optional) = (Vec::new(), Vec::new());
        let (mut pairs, mut always_direct) = (Vec::new(), Vec::new());
        let mut bytes = 0usize;
        for (summary, group) in parameters.groups.iter().zip(groups).filter(|(summary, _)| summary.side == side) {
            bytes = bytes.saturating_add(summary.bytes);
            let ours = only_piece(pieces, group).filter(|_| !summary.our_descriptor.is_empty());
            let pair = ours.zip(summary.their_descriptor.split_first()).and_then(|(ours, (&origin, shape))| {
                let their_shape = Shape::from_words(shape);
                let pair = DirectPair { piece: group.start, their_origin: origin as usize, their_shape };
                can_be_copied(&ours.shape, &pair.their_shape).then_some(pair)
            });
            match pair {
                None => packed.push(group.clone()),
                Some(pair) if !has_counts && pair.is_contiguous(pieces) => always_direct.push(pair),
                Some(pair) => {
                    optional.push(group.clone());
                    pairs.push(pair);
                }
            }
        }
        pairs.append(&mut always_direct);
        let packed_bytes = bytes_of(pieces_in(pieces, &packed));
        let staged_bytes = packed_bytes.saturating_add(bytes_of(pieces_in(pieces, &optional)));
        let buffer = BufferLayout { packed_bytes: staged_bytes, has_offsets: false, exports: 0 };
        let block =
            LinkBlock { buffer, is_tuned: bytes >= LEAST_TUNED_BYTES, may_move: has_counts, has_gpu_words: false };
        let is_large = |group: &&PieceGroup| bytes_of(&pieces[(*group).clone()]) >= LEAST_GPU_COPY_BYTES;
        let large_groups = packed.iter().chain(&optional).filter(is_large).count();
        Self { packed, packed_bytes, optional, pairs, bytes, large_groups, block }
    }

    /// The groups that a step packs if it copies no optional one directly, each in each array, in the order of the packed data.
    pub fn staged_groups<'a>(&'a self, step: &'a Step) -> impl Iterator<Item = StagedGroup<'a>> {
        let in_arrays = |groups: &'a Vec<PieceGroup>| {
            step.arrays.iter().flat_map(move |array| groups.iter().map(move |it| (array, it)))
        };
        let (mut end, mut large_groups) = (0, 0);
        [&self.packed, &self.optional].into_iter().flat_map(in_arrays).map(move |(array, group)| {
            let pieces = &step.pieces[group.clone()];
            let offsets = end..end + bytes_of(pieces);
            end = offsets.end;
            let large_index = (offsets.len() >= LEAST_GPU_COPY_BYTES).then_some(large_groups);
            large_groups += usize::from(large_index.is_some());
            StagedGroup { array, pieces, offsets, large_index }
        })
    }

    /// The pairs that a step copies directly, if it `is_direct` or not.
    #[inline(always)]
    pub fn direct_pairs(&self, is_direct: bool) -> &[DirectPair] {
        if is_direct { &self.pairs } else { &self.pairs[self.optional.len()..] }
    }
}

impl DirectPair {
    pub fn is_contiguous(&self, pieces: &[Piece]) -> bool {
        pieces[self.piece].shape.is_contiguous() && self.their_shape.is_contiguous()
    }
}
