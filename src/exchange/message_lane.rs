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
//! as its packer has laid it out. So there all groups are joint. Wherever some PE's messages may lie on a device or a GPU, the number
//! of arrays is a message of its own.
//!
//! In a step whose pieces are all on one GPU, that packs them straight into a buffer like the host's. The buffer is in the GPU's own
//! memory if MPI takes that, and else page-locked.

use std::ops::Range;

use super::gpu_packer::{GpuPacker, NOT_PACKED};
use super::handshake::PeerParameters;
use super::host_view::HostView;
use super::piece::{Piece, PieceGroup, PieceSide, bytes_of, only_piece, pieces_in};
use super::receipt::ReceiveMode;
use super::step::Step;
use crate::base::error::Result;
use crate::device::{Device, Engine, GrowingBlock, Location};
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
}

/// The joint groups, or one separate group.
struct MessageGroups {
    groups: Vec<PieceGroup>,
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
    options: LaneOptions,
    joint: MessageGroups,
    separate: Vec<MessageGroups>,
    /// What the buffer holds of each array.
    buffered_bytes: usize,
    /// The header, and then each part that is stored here, with room for `capacity` arrays.
    buffer: Box<[u8]>,
    capacity: usize,
    /// How many arrays the joint message may hold. It is the same on both PEs.
    joint_arrays: usize,
    /// The GPU that has all of this step's pieces, and what then takes the place of `buffer`.
    gpu: Option<&'static Engine>,
    gpu_buffer: GrowingBlock,
}

/// What the lanes of a commit have in common.
#[derive(Clone, Copy)]
pub struct LaneOptions {
    pub receipt: ReceiveMode,
    /// Whether some PE's starts name their arrays.
    pub has_counts: bool,
    /// Whether the team's MPI takes the memory of devices that only OpenMP reaches.
    pub sends_device_memory: bool,
    /// Whether this PE's MPI takes the memory of the GPUs on which symmap's kernels pack, and whether that of any PE does.
    pub sends_gpu_memory: bool,
    pub any_sends_gpu_memory: bool,
}

impl MessageGroups {
    /// `buffered_bytes` grows by the part's size if it is stored in the buffer.
    fn new(pieces: &[Piece], groups: Vec<PieceGroup>, may_be_in_place: bool, buffered_bytes: &mut usize) -> Self {
        let bytes = bytes_of(pieces_in(pieces, &groups));
        let piece = if let [group] = &groups[..] { only_piece(pieces, group) } else { None };
        if may_be_in_place && piece.is_some_and(|piece| piece.shape.is_contiguous()) {
            return Self { groups, bytes, storage: Storage::InPlace };
        }
        let storage = Storage::Buffer(*buffered_bytes);
        *buffered_bytes = buffered_bytes.saturating_add(bytes);
        Self { groups, bytes, storage }
    }
}

impl MessageLane {
    /// `groups` correspond to those of `parameters`. The neighbour divides its matching groups in the same way.
    pub fn new(
        side: PieceSide,
        pieces: &[Piece],
        groups: &[PieceGroup],
        parameters: &PeerParameters,
        options: LaneOptions,
    ) -> Result<Self> {
        let LaneOptions { has_counts, sends_device_memory, receipt, .. } = options;
        let on_side = parameters.groups.iter().zip(groups).filter(|(summary, _)| summary.side == side);
        let (separate, joint): (Vec<_>, Vec<_>) = on_side.partition(|(summary, _)| {
            let is_offered = !summary.our_descriptor.is_empty() || !summary.their_descriptor.is_empty();
            !sends_device_memory && if has_counts { is_offered } else { summary.bytes >= LEAST_SEPARATE_BYTES }
        });
        let may_be_in_place = side == PieceSide::Send || receipt.may_land_in_place();
        let mut buffered_bytes = 0;
        let joint = joint.into_iter().map(|(_, group)| group.clone()).collect();
        let joint = MessageGroups::new(pieces, joint, may_be_in_place && !has_counts, &mut buffered_bytes);
        let separate = separate
            .into_iter()
            .map(|(_, group)| MessageGroups::new(pieces, vec![group.clone()], may_be_in_place, &mut buffered_bytes));
        let separate = separate.collect();
        let header_bytes = if has_counts { HEADER_BYTES } else { 0 };
        let first_arrays = if has_counts && !sends_device_memory && joint.bytes > 0 {
            (LEAST_SEPARATE_BYTES / joint.bytes).max(1)
        } else {
            1
        };

        let buffer = Box::default();
        let mut lane = Self {
            side,
            header_bytes,
            options,
            joint,
            separate,
            buffered_bytes,
            buffer,
            capacity: 0,
            joint_arrays: 0,
            gpu: None,
            gpu_buffer: GrowingBlock::default(),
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

    fn parts(&self) -> impl Iterator<Item = &MessageGroups> {
        std::iter::once(&self.joint).chain(&self.separate)
    }

    /// Finds out whether all of the pieces of `step` are on one GPU, and if so gives that its buffer.
    pub fn prepare_gpu(&mut self, step: &Step) -> Result<()> {
        self.gpu = None;
        let mut gpus = self.parts().flat_map(|part| step.gpus_of(&part.groups));
        let first = gpus.next().flatten();
        let Some(ordinal) = first.filter(move |_| gpus.all(|gpu| gpu == first)) else { return Ok(()) };
        let location = if self.options.sends_gpu_memory { Location::Device } else { Location::Pinned };
        self.gpu_buffer.reserve(Device::Gpu(ordinal), location, self.buffer.len())?;
        self.gpu = Some(Engine::of(ordinal)?);
        Ok(())
    }

    /// Tells the `packer` where the messages of `step` are, if its GPU is to pack straight into them.
    pub fn place_on_gpu(&self, step: &Step, packer: &mut GpuPacker) {
        for part in self.parts().filter(|_| self.gpu.is_some()) {
            match self.first_address(part) {
                Some(first) => {
                    step.for_each_piece(&part.groups, first, |array, piece, it| packer.place(array, piece, it))
                }
                None if self.options.sends_gpu_memory => {
                    step.for_each_piece(&part.groups, 0, |array, piece, _| packer.place(array, piece, NOT_PACKED))
                }
                None => {}
            }
        }
    }

    fn has_own_header(&self) -> bool {
        self.options.sends_device_memory || self.options.any_sends_gpu_memory
    }

    /// Where this step's buffer starts.
    fn buffer_address(&self) -> usize {
        if self.gpu.is_some() { self.gpu_buffer.address() } else { self.buffer.as_ptr() as usize }
    }

    /// Where this step's header is, if there is one. That is host memory.
    fn header_address(&self) -> Option<*mut usize> {
        let address = if self.has_own_header() { self.buffer.as_ptr() as usize } else { self.buffer_address() };
        (self.header_bytes > 0).then_some(address as *mut usize)
    }

    /// The number of arrays in the header, if there is one.
    pub fn header(&self) -> Option<usize> {
        // SAFETY: the header lies in one of the lane's buffers.
        self.header_address().map(|header| unsafe { header.read_unaligned() })
    }

    /// Where `part` is for the step's first array. It is `None` if the part is in place.
    fn first_address(&self, part: &MessageGroups) -> Option<usize> {
        match part.storage {
            Storage::InPlace => None,
            Storage::Buffer(0) => Some(self.buffer_address() + self.header_bytes),
            // The separate parts count from the buffer's end, beyond any slack of the joint one.
            Storage::Buffer(offset) => {
                Some(self.buffer_address() + self.buffer.len() - (self.buffered_bytes - offset) * self.capacity)
            }
        }
    }

    /// Where the lane of `step` is, if that is on a device that only OpenMP reaches.
    #[inline(always)]
    fn on_device(&self, step: &Step) -> Option<usize> {
        step.lane_on_device(&step.pieces[self.joint.groups.first().filter(|_| self.options.sends_device_memory)?.start])
    }

    fn message(&self, part: &MessageGroups, step: &Step, index: usize) -> Message {
        let gpu = self.gpu.filter(|_| self.options.sends_gpu_memory);
        let in_place = || {
            let (array, piece) = (&step.arrays[index], &step.pieces[part.groups[0].start]);
            match array.view_of(piece) {
                _ if gpu.is_some() => array.start_of(piece),
                HostView::Contiguous(start) => start,
                HostView::Scattered(..) => unreachable!("only a contiguous piece travels in place"),
            }
        };
        let start =
            self.on_device(step).or(self.first_address(part)).map_or_else(in_place, |first| first + index * part.bytes);
        Message { addresses: start..start + part.bytes, gpu }
    }

    /// The parts that are messages of their own for the array with this `index`, in their order.
    fn later_parts(&self, index: usize) -> impl Iterator<Item = &MessageGroups> {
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
            if self.has_own_header() { (self.header_bytes, 0) } else { (0, self.header_bytes) };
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
    fn buffered(&self) -> impl Iterator<Item = (&[PieceGroup], usize)> {
        let parts = self.parts().filter(|part| matches!(part.storage, Storage::Buffer(_)));
        parts.filter_map(|part| Some((&part.groups[..], self.first_address(part)?)))
    }

    /// Fills the header and the buffer.
    ///
    /// # Safety
    /// As for [`Link::start`](super::link::Link::start).
    pub unsafe fn pack(&mut self, step: &Step) {
        if let Some(header) = self.header_address() {
            // SAFETY: the header lies in one of the lane's buffers, and the last step's message has left.
            unsafe { header.write_unaligned(step.arrays.len()) };
        }
        if self.gpu.is_none() && self.on_device(step).is_none() {
            // SAFETY: as the caller promises.
            self.buffered().for_each(|(groups, packed)| unsafe { step.pack(groups, packed) });
        }
    }

    /// Unpacks the buffer, in the order of the tags.
    ///
    /// # Safety
    /// As for [`Link::unpack`](super::link::Link::unpack).
    pub unsafe fn unpack(&self, step: &Step) {
        if self.gpu.is_some() || self.on_device(step).is_some() {
            return;
        }
        let is_buffered = |part: &&MessageGroups| matches!(part.storage, Storage::Buffer(_));
        let joint_groups = if is_buffered(&&self.joint) { &self.joint.groups[..] } else { &[] };
        for (index, array) in step.arrays.iter().enumerate() {
            let unpack = |group: &PieceGroup, packed: &mut usize| {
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
