//! Large collective calls whose data stays on the GPUs.
//!
//! On a node, a sender copies into its [staging memory](GpuPeers), and the receiver copies from there by peer access. Between nodes,
//! MPI is given the GPU's addresses. The algorithms are the host's, so a sum has the same bits. No GPU ever waits for a peer: the
//! host waits, and then queues the work.
//!
//! The PEs first vote, since each knows only where its own data is. Unless all can take this route, all go through the host.

use std::ops::Range;

use super::data_path::DataPath;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::device::{Device, Engine, GrowingBlock, Kernel, Location, THREADS};
use crate::diag::report;
use crate::lookup::Region;
use crate::operator::Operator;
use crate::team::{
    Collective, CollectiveGuard, GpuPeers, Members, MessageBuffer, Part, Payload, PeerBuffer, Signature, Team,
};
use crate::transport::Path;
use crate::transport::gpu_aware::{self, GpuMemory};

/// The least size of a PE's larger buffer. Less is quicker through the host, where it takes one round.
const LEAST_BYTES: usize = 64 << 10;

/// The size of a PE's staging memory, and so of one message.
const CHUNK_BYTES: usize = 8 << 20;

/// Room for the words at the start of the staging memory, so that the whole is a size that the pool has.
const HEAD_ROOM: usize = 64 << 10;

// The bits of a vote, which are merged by or.
const NEEDS_HOST: u64 = 1;
const MUST_CONNECT: u64 = 2;

/// One PE's part in a call.
pub(super) struct GpuCall<'a> {
    pub call: Collective,
    pub signature: Signature<'a>,
    /// What the statistics count.
    pub bytes: usize,
    /// The buffers that this PE uses.
    pub buffers: &'a [Region],
    /// The operator, in a reduction of `bytes`.
    pub operator: Option<Operator>,
}

/// Whether the PEs are to vote on a call whose larger buffer has `bytes`.
#[inline(always)]
pub(super) fn is_worth_a_vote(team: &Team, bytes: usize) -> bool {
    bytes >= LEAST_BYTES && team.gpus.is_possible()
}

/// This PE's GPU, and the memory that the call needs there.
struct Resources {
    engine: &'static Engine,
    scratch: GrowingBlock,
}

impl GpuCall<'_> {
    /// `None` means that this PE's data must go through the host.
    fn resources(&self, team: &Team) -> Option<Resources> {
        let gpu_of = |region: &Region| region.device().ok()??.gpu();
        let ordinal = gpu_of(&self.buffers[0])?;
        let alignment = self.operator.map_or(1, |operator| operator.on_components().bytes());
        let suits = |region: &Region| gpu_of(region) == Some(ordinal) && region.address().is_multiple_of(alignment);
        let is_one_node = team.members.all().all(|pe| team.path_to(pe) == Path::SharedMemory);
        let ask_mpi = || {
            team.context.point_to_point.is_some()
                && gpu_aware::takes_memory(GpuMemory::Nvidia, team.context.settings.gpu_mpi)
        };
        let has_no_route = matches!(*team.gpus.connection.lock(), Some((tried, None)) if tried == ordinal);
        if has_no_route
            || !(self.buffers.iter().all(suits) && (is_one_node || *team.gpus.mpi_takes_memory.get_or_init(ask_mpi)))
        {
            return None;
        }
        let mut resources = Resources { engine: Engine::of(ordinal).ok()?, scratch: GrowingBlock::default() };
        if self.operator.is_some() {
            resources.engine.load_kernels().ok()?;
            let bytes = 2 * self.bytes.min(GpuPath::SLICE_BYTES);
            resources.scratch.reserve(Device::Gpu(ordinal), Location::Device, bytes).ok()?;
        }
        Some(resources)
    }

    /// Holds the vote, and runs `algorithm` if all agree. Says whether they have. Collective.
    #[inline(never)]
    pub fn try_with(&self, team: &Team, algorithm: impl FnOnce(&mut GpuPath)) -> Result<bool> {
        let resources = self.resources(team);
        CollectiveGuard::run(team, self.call, self.bytes, |guard| {
            let connection = &mut *team.gpus.connection.lock();
            let ordinal = resources.as_ref().map(|resources| resources.engine.stream.gpu.ordinal);
            let own_vote = match connection {
                _ if ordinal.is_none() => NEEDS_HOST,
                Some((connected, _)) if Some(*connected) == ordinal => 0,
                _ => MUST_CONNECT,
            };
            let all_votes = |parts: &[Part]| parts.iter().fold(0, |votes, part| votes | part.words()[0]);
            let fill = |message: &mut MessageBuffer| message.push(own_vote);
            let merge = |merged: &mut MessageBuffer, parts: &mut [Part]| merged.push(all_votes(parts));
            let votes = all_votes(guard.begin(self.signature, Payload { fill, merge })?);

            let resources = resources.as_ref().filter(|_| votes & NEEDS_HOST == 0);
            if let Some(ordinal) = ordinal.filter(|_| votes == MUST_CONNECT) {
                let node: Vec<_> = team.members.all().filter(|&pe| team.path_to(pe) == Path::SharedMemory).collect();
                *connection =
                    Some((ordinal, GpuPeers::connect(guard.coordinator, &node, ordinal, GpuPath::MESSAGE_BYTES)));
            }
            let Some((Resources { engine, scratch }, (_, Some(peers)))) = resources.zip(connection.as_ref()) else {
                guard.is_recorded = false;
                return Ok(false);
            };
            let path = &mut GpuPath { guard, engine, scratch: scratch.address(), peers, is_busy: false };
            algorithm(path);
            path.finish();
            Ok(true)
        })
    }
}

/// One GPU's memory, within a call that all PEs have voted for.
pub(super) struct GpuPath<'a, 'team> {
    guard: &'a mut CollectiveGuard<'team>,
    engine: &'static Engine,
    scratch: usize,
    peers: &'a GpuPeers,
    /// Whether the stream has been given work since it was last waited for.
    is_busy: bool,
}

/// The other PEs would wait for this one for ever, so a failure ends the job.
fn or_end_job(outcome: Result<()>) {
    if let Err(error) = outcome {
        report::fatal(&Error::Library(format!("a collective call can't go on, as its GPU has failed: {error}")));
    }
}

impl GpuPath<'_, '_> {
    const MESSAGE_BYTES: usize = CHUNK_BYTES - HEAD_ROOM;

    /// Waits until the queued work is done.
    fn finish(&mut self) {
        if std::mem::take(&mut self.is_busy) {
            or_end_job(self.guard.team.waiter.for_stream(&self.engine.stream));
        }
    }

    /// Sends `peer` an empty message, and awaits one from it, as far as asked.
    fn notify(&self, peer: Pe, tells: bool, hears: bool) {
        self.guard.coordinator.channel.sendrecv_slices::<u8>(peer, tells.then_some(&[]), hears.then_some(&mut []));
    }

    /// Swaps one message each way with a peer of this node, whose staging memory is at `theirs`.
    ///
    /// # Safety
    /// As for [`DataPath::swap`].
    unsafe fn swap_on_node(&mut self, peer: Pe, theirs: usize, outgoing: Range<usize>, incoming: Range<usize>) {
        let (sends, receives) = (!outgoing.is_empty(), !incoming.is_empty());
        self.guard.team.instruments.traffic.count(|| Path::Gpu, outgoing.len());
        if sends {
            // SAFETY: as the caller promises, and the last message has been read from the staging memory.
            unsafe { self.copy(self.peers.own_address(), outgoing) };
            self.finish();
        }
        self.notify(peer, sends, receives);
        if receives {
            // SAFETY: as the caller promises, and the peer has said that its message is there.
            unsafe { self.copy(incoming.start, theirs..theirs + incoming.len()) };
            self.finish();
        }
        self.notify(peer, receives, sends);
    }

    /// Swaps one message each way with a peer of another node.
    ///
    /// # Safety
    /// As for [`DataPath::swap`].
    unsafe fn swap_by_mpi(&mut self, peer: Pe, mut outgoing: Range<usize>, incoming: Range<usize>) {
        if outgoing == incoming {
            let staged = self.peers.own_address();
            // SAFETY: as the caller promises, and the staging memory holds a message.
            unsafe { self.copy(staged, outgoing.clone()) };
            outgoing = staged..staged + outgoing.len();
        }
        self.finish();
        let [outgoing, incoming] = [outgoing, incoming].map(|it| (!it.is_empty()).then(|| PeerBuffer::new(peer, it)));
        or_end_job(self.engine.for_library(|| {
            // SAFETY: as the caller promises, and this MPI takes GPU memory.
            unsafe { self.guard.sendrecv(outgoing, incoming) };
            Ok(())
        }));
    }
}

impl DataPath for GpuPath<'_, '_> {
    /// Half of a slice is one message.
    const SLICE_BYTES: usize = 2 * Self::MESSAGE_BYTES;

    fn members(&self) -> &Members {
        &self.guard.team.members
    }

    fn scratch(&mut self, _: usize) -> usize {
        self.scratch
    }

    /// The two sides may also be the same addresses.
    unsafe fn swap(&mut self, peer: Pe, outgoing: Option<Range<usize>>, incoming: Option<Range<usize>>) {
        let sides = [outgoing, incoming].map(Option::unwrap_or_default);
        for done in (0..sides[0].len().max(sides[1].len())).step_by(Self::MESSAGE_BYTES) {
            let [outgoing, incoming] = sides
                .clone()
                .map(|side| side.end.min(side.start + done)..side.end.min(side.start + done + Self::MESSAGE_BYTES));
            // SAFETY: as the caller promises.
            unsafe {
                match self.peers.address_on(peer) {
                    Some(theirs) => self.swap_on_node(peer, theirs, outgoing, incoming),
                    None => self.swap_by_mpi(peer, outgoing, incoming),
                }
            }
        }
    }

    unsafe fn copy(&mut self, to: usize, from: Range<usize>) {
        self.is_busy = true;
        // SAFETY: as the caller promises, and the call waits for the stream before it returns.
        or_end_job(unsafe { self.engine.stream.copy(to, from.start, from.len()) });
    }

    unsafe fn combine(&mut self, operator: Operator, result: usize, [lower, upper]: [usize; 2], bytes: usize) {
        let count = bytes / operator.on_components().bytes();
        let [kind, op] = operator.on_components().kernel_codes();
        let arguments = [result as u64, lower as u64, upper as u64, count as u64, kind << 32 | op];
        self.is_busy = true;
        // SAFETY: as the caller promises, and the call waits for the stream before it returns.
        or_end_job(unsafe { self.engine.launch(Kernel::Reduce, count.div_ceil(THREADS).max(1), arguments) });
    }
}
