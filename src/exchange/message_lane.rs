//! How one direction of a [message link](super::message_link) is divided into messages, and where each message lies.
//!
//! The first message of a step is the *joint* one, with the packed groups of all arrays. A large group that needs no packing on one
//! side or the other is *separate*: a message of its own for each array.
//!
//! Where starts name their arrays, the joint message begins with their number, and the neighbour's may differ from this PE's. An
//! MPI may write beyond the end of a receive that is too short. So the joint message holds no more arrays than both PEs know the
//! other to have room for, and the rest follow one array at a time. The messages of a start with fewer arrays are then the first of
//! those of a start with more, and each fits its receive.
//!
//! In a team whose MPI [takes device memory](crate::team::TeamContext::sends_device_memory), any step's lane may lie on a device,
//! as its packer has laid it out. So there all groups are joint, and the number of arrays is a message of its own.

use std::ops::Range;

use super::gpu_layout::GpuLayout;
use super::handshake::PeerParameters;
use super::piece::{Group, Piece, PieceSide, bytes_of, common_gpu, only_piece, pieces_in};
use super::place::Place;
use super::receipt::Receipt;
use super::step::Step;
use crate::base::error::Result;
use crate::device::{Engine, Location};
use crate::lookup::on_host::host_buffer;
use crate::transport::LARGEST_CHUNK;

/// The least size of a separate group. The joint message has room for as much from the first step on.
const LEAST_SEPARATE_BYTES: usize = 64 << 10;

/// The number of arrays, with the padding that keeps the data aligned.
const HEADER_BYTES: usize = 16;

/// The word by which a PE tells its neighbour that `piece` could be a separate group with no packing.
pub fn offer(piece: &Piece) -> Vec<u64> {
    if piece.shape.is_contiguous() && piece.shape.bytes() >= LEAST_SEPARATE_BYTES { vec![1] } else { Vec::new() }
}

/// Where the bytes of some groups are while they travel.
enum Storage {
    /// In their one contiguous piece.
    InPlace,
    /// In the lane's buffer, after this many bytes for each array that it has room for.
    Buffer(usize),
    /// Where a GPU packs them: in its own memory if there is an engine, and else in page-locked memory.
    Gpu { address: usize, engine: Option<&'static Engine> },
}

/// The joint groups, or one separate group.
struct Part {
    groups: Vec<Group>,
    /// Their size in each array.
    bytes: usize,
    storage: Storage,
}

/// The memory of one message.
pub struct Message {
    pub addresses: Range<usize>,
    /// The GPU that it is on, if it is not host memory.
    pub gpu: Option<&'static Engine>,
}

pub struct MessageLane {
    side: PieceSide,
    header_bytes: usize,
    sends_device_memory: bool,
    joint: Part,
    separate: Vec<Part>,
    /// What the buffer holds of each array.
    buffered_bytes: usize,
    /// The header, and then each part that is stored here, with room for `capacity` arrays.
    buffer: Box<[u8]>,
    capacity: usize,
    /// How many arrays the joint message may hold. It is the same on both PEs.
    joint_arrays: usize,
}

/// What the lanes of a commit have in common.
pub struct LaneContext<'a> {
    pub pieces: &'a mut [Piece],
    pub layout: &'a mut GpuLayout,
    pub receipt: Receipt,
    /// Whether some PE's starts name their arrays.
    pub has_counts: bool,
    /// Whether the team's MPI takes the memory of devices that only OpenMP reaches.
    pub sends_device_memory: bool,
}

impl LaneContext<'_> {
    /// `buffered_bytes` grows by the part's size if it is stored in the buffer.
    fn part(&mut self, groups: Vec<Group>, may_be_in_place: bool, buffered_bytes: &mut usize) -> Result<Part> {
        let bytes = bytes_of(pieces_in(self.pieces, &groups));
        if let Some(ordinal) = common_gpu(pieces_in(self.pieces, &groups)).filter(|_| !self.has_counts) {
            let location = self.layout.message_location;
            let address = self.layout.allocate(ordinal, location, bytes)?;
            self.layout.place(ordinal, self.pieces, groups.iter().cloned().flatten(), [address; 2]);
            let engine = if location == Location::Device { Some(Engine::of(ordinal)?) } else { None };
            return Ok(Part { groups, bytes, storage: Storage::Gpu { address, engine } });
        }
        for group in &groups {
            self.layout.place_on_host(self.pieces, group.clone())?;
        }
        let piece = if let [group] = &groups[..] { only_piece(self.pieces, group) } else { None };
        if may_be_in_place && piece.is_some_and(|piece| piece.shape.is_contiguous()) {
            return Ok(Part { groups, bytes, storage: Storage::InPlace });
        }
        let storage = Storage::Buffer(*buffered_bytes);
        *buffered_bytes = buffered_bytes.saturating_add(bytes);
        Ok(Part { groups, bytes, storage })
    }
}

impl MessageLane {
    /// `groups` correspond to those of `parameters`. The neighbour divides its matching groups in the same way.
    pub fn new(
        side: PieceSide,
        groups: &[Group],
        parameters: &PeerParameters,
        context: &mut LaneContext,
    ) -> Result<Self> {
        let LaneContext { has_counts, sends_device_memory, .. } = *context;
        let on_side = parameters.groups.iter().zip(groups).filter(|(summary, _)| summary.side == side);
        let (separate, joint): (Vec<_>, Vec<_>) = on_side.partition(|(summary, _)| {
            let is_offered = !summary.our_offer.is_empty() || !summary.their_offer.is_empty();
            !sends_device_memory && if has_counts { is_offered } else { summary.bytes >= LEAST_SEPARATE_BYTES }
        });
        let may_be_in_place = side == PieceSide::Send || context.receipt.may_land_in_place();
        let mut buffered_bytes = 0;
        let joint = joint.into_iter().map(|(_, group)| group.clone()).collect();
        let joint = context.part(joint, may_be_in_place && !has_counts, &mut buffered_bytes)?;
        let separate = separate
            .into_iter()
            .map(|(_, group)| context.part(vec![group.clone()], may_be_in_place, &mut buffered_bytes));
        let separate = separate.collect::<Result<_>>()?;
        let header_bytes = if has_counts { HEADER_BYTES } else { 0 };
        let first_arrays = LEAST_SEPARATE_BYTES
            .checked_div(joint.bytes)
            .filter(|_| has_counts && !sends_device_memory)
            .unwrap_or(0)
            .max(1);

        let buffer = Box::default();
        let mut lane = Self {
            side,
            header_bytes,
            sends_device_memory,
            joint,
            separate,
            buffered_bytes,
            buffer,
            capacity: 0,
            joint_arrays: 0,
        };
        lane.agree_on(first_arrays);
        lane.reserve(1)?;
        Ok(lane)
    }

    /// Notes that both PEs have room for so many `arrays`.
    pub fn agree_on(&mut self, arrays: usize) {
        if arrays > self.joint_arrays {
            let most = (LARGEST_CHUNK - self.header_bytes).checked_div(self.joint.bytes).unwrap_or(usize::MAX);
            self.joint_arrays = arrays.min(most);
        }
    }

    /// As [`Link::reserve`](super::link::Link::reserve).
    pub fn reserve(&mut self, arrays: usize) -> Result<()> {
        if arrays > self.capacity {
            // The joint part comes first, and may have more room than the others.
            let slack = self.joint.bytes * self.joint_arrays.saturating_sub(arrays);
            let bytes = self.buffered_bytes.saturating_mul(arrays).saturating_add(self.header_bytes + slack);
            self.buffer = host_buffer(bytes)?;
            self.capacity = arrays;
        }
        Ok(())
    }

    /// The most messages that a step of so many `arrays` has.
    pub fn most_messages(&self, arrays: usize) -> usize {
        2 + arrays * self.parts().map(|part| part.bytes.div_ceil(LARGEST_CHUNK)).sum::<usize>()
    }

    fn parts(&self) -> impl Iterator<Item = &Part> {
        std::iter::once(&self.joint).chain(&self.separate)
    }

    /// The number of arrays in the header, if there is one.
    pub fn header(&self) -> Option<usize> {
        (self.header_bytes > 0).then(|| bytemuck::pod_read_unaligned(&self.buffer[..size_of::<usize>()]))
    }

    /// Where `part` is for the step's first array. It is `None` if the part is in place.
    fn first_address(&self, part: &Part) -> Option<usize> {
        match part.storage {
            Storage::InPlace => None,
            Storage::Gpu { address, .. } => Some(address),
            Storage::Buffer(0) => Some(self.buffer.as_ptr() as usize + self.header_bytes),
            // The separate parts count from the buffer's end, beyond any slack of the joint one.
            Storage::Buffer(offset) => {
                Some(self.buffer.as_ptr_range().end as usize - (self.buffered_bytes - offset) * self.capacity)
            }
        }
    }

    /// Where the lane of `step` is, if that is on a device that only OpenMP reaches.
    #[inline(always)]
    fn on_device(&self, step: &Step) -> Option<usize> {
        step.lane_on_device(&step.pieces[self.joint.groups.first().filter(|_| self.sends_device_memory)?.start])
    }

    fn message(&self, part: &Part, step: &Step, index: usize) -> Message {
        let start = self.on_device(step).or(self.first_address(part)).map_or_else(
            || match step.arrays[index].place_of(&step.pieces[part.groups[0].start]) {
                Place::Contiguous(start) => start,
                Place::Scattered(..) => unreachable!("only a contiguous piece travels in place"),
            },
            |first| first + index * part.bytes,
        );
        let gpu = if let Storage::Gpu { engine, .. } = part.storage { engine } else { None };
        Message { addresses: start..start + part.bytes, gpu }
    }

    /// The parts that are messages of their own for the array with this `index`, in their order.
    fn later_parts(&self, index: usize) -> impl Iterator<Item = &Part> {
        self.parts().skip(usize::from(index < self.joint_arrays || self.joint.bytes == 0))
    }

    /// The sizes of the messages that follow the joint one for the arrays that have `indices`.
    pub fn later_sizes(&self, indices: Range<usize>) -> impl Iterator<Item = usize> {
        let parts = indices.flat_map(|index| self.later_parts(index));
        parts.flat_map(|part| chunks(0..part.bytes).map(|chunk| chunk.len()))
    }

    /// Calls `visit` for each message of `step`, in their order.
    #[inline]
    pub fn for_each_message(&self, step: &Step, mut visit: impl FnMut(Message) -> Result<()>) -> Result<()> {
        let arrays = step.arrays.len();
        let room = if self.side == PieceSide::Send { self.joint_arrays.min(arrays) } else { self.joint_arrays };
        let (own_header, joint_header) =
            if self.sends_device_memory { (self.header_bytes, 0) } else { (0, self.header_bytes) };
        if own_header > 0 {
            let start = self.buffer.as_ptr() as usize;
            visit(Message { addresses: start..start + own_header, gpu: None })?;
        }
        let bytes = joint_header + room * self.joint.bytes;
        // An empty message matches the neighbour's receive, if a start has no arrays.
        if joint_header + self.joint_arrays * self.joint.bytes > 0 {
            let Message { addresses, gpu } = self.message(&self.joint, step, 0);
            let start = addresses.start - joint_header;
            visit(Message { addresses: start..start + bytes, gpu })?;
        }
        for index in 0..arrays {
            for part in self.later_parts(index) {
                let Message { addresses, gpu } = self.message(part, step, index);
                chunks(addresses).try_for_each(|addresses| visit(Message { addresses, gpu }))?;
            }
        }
        Ok(())
    }

    /// The groups that the CPU packs or unpacks, and where.
    fn buffered(&self) -> impl Iterator<Item = (&[Group], usize)> {
        let parts = self.parts().filter(|part| matches!(part.storage, Storage::Buffer(_)));
        parts.filter_map(|part| Some((&part.groups[..], self.first_address(part)?)))
    }

    /// Fills the header and the buffer.
    ///
    /// # Safety
    /// As for [`Link::start`](super::link::Link::start).
    pub unsafe fn pack(&mut self, step: &Step) {
        if self.header_bytes > 0 {
            self.buffer[..size_of::<usize>()].copy_from_slice(&step.arrays.len().to_ne_bytes());
        }
        if self.on_device(step).is_none() {
            // SAFETY: as the caller promises.
            self.buffered().for_each(|(groups, packed)| unsafe { step.pack(groups, packed) });
        }
    }

    /// Unpacks the buffer, in the order of the tags.
    ///
    /// # Safety
    /// As for [`Link::unpack`](super::link::Link::unpack).
    pub unsafe fn unpack(&self, step: &Step) {
        if self.on_device(step).is_some() {
            return;
        }
        let is_buffered = |part: &&Part| matches!(part.storage, Storage::Buffer(_));
        let joint_groups = if is_buffered(&&self.joint) { &self.joint.groups[..] } else { &[] };
        for (index, array) in step.arrays.iter().enumerate() {
            let unpack = |group: &Group, packed: &mut usize| {
                for piece in &step.pieces[group.clone()] {
                    // SAFETY: as the caller promises.
                    unsafe { step.unpack_piece(array, piece, *packed) };
                    *packed += piece.shape.bytes();
                }
            };
            let address_of = |part| self.first_address(part).unwrap_or(0) + index * part.bytes;
            let mut joint_address = address_of(&self.joint);
            let mut joint = joint_groups.iter().peekable();
            for part in self.separate.iter().filter(is_buffered) {
                while let Some(group) = joint.next_if(|group| group.start < part.groups[0].start) {
                    unpack(group, &mut joint_address);
                }
                unpack(&part.groups[0], &mut address_of(part));
            }
            joint.for_each(|group| unpack(group, &mut joint_address));
        }
    }
}

fn chunks(addresses: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    addresses.clone().step_by(LARGEST_CHUNK).map(move |start| start..addresses.end.min(start + LARGEST_CHUNK))
}
