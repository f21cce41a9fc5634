//! The commit of an exchange: from its pieces to its plan. It has three phases.
//!
//! 1. [`PlanBuilder::prepare`] checks the pieces, and chooses the kind of each link.
//! 2. The [`handshake`] matches the pieces with the neighbours', and allocates the staging memory. It is collective.
//! 3. The builder makes the links and the packer for GPUs, with what the neighbours have said.
//!
//! A failure in the third phase costs a further round to tell the other PEs. So whatever can fail for a link on a node, with pieces
//! in host memory, is done in the first.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::arrays::{Base, StepArray};
use super::gpu_packer::GpuPacker;
use super::handshake::{self, CommitSums, GroupSummary, Handshake, PeerParameters};
use super::inter_node::{InterNode, InterNodeLinks};
use super::lane_layout::{self, LaneLayout};
use super::message_lane::{self, LaneOptions};
use super::message_link::MessageLink;
use super::one_sided_link::OneSidedLink;
use super::openmp_packer::OpenMpPacker;
use super::packed_layout::PackedLayout;
use super::piece::{Piece, PieceGroup, PieceSide, bytes_of, only_piece, split_by};
use super::plan::{ExchangePlan, LinkIndex, Neighbour};
use super::receipt::{ReceiveMode, ReceiveOp};
use super::self_link::SelfLink;
use super::staged_link::StagedLink;
use super::step::Step;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::device::{self, Device};
use crate::diag::stopwatch::Stopwatch;
use crate::diag::trace::{CommitCost, Event};
use crate::team::{
    Collective, CollectiveGuard, Coordinator, MessageBuffer, Part, Payload, ReservedTag, Signature, Team,
};
use crate::transport::Path;
use crate::transport::gpu_aware::{self, GpuMemory};

/// What the program has said of an exchange before its commit.
#[derive(Clone, Default)]
pub struct Description {
    pub pieces: Vec<Piece>,
    pub base: Option<Base>,
    pub receive_op: ReceiveOp,
}

/// Makes the plan, and sorts the pieces into the order that it refers to. Also gives the commit's number in the team. Collective.
pub fn commit(team: &Arc<Team>, description: &mut Description) -> Result<(ExchangePlan, u64)> {
    let has_base = description.base.is_some();
    let (mut builder, mut peers) =
        PlanBuilder::prepare(team, description).map_err(|error| Collective::Commit.refuse(team, error))?;
    let sent_bytes = peers.iter().map(|it| it.bytes_on(PieceSide::Send)).fold(0, usize::saturating_add);
    CollectiveGuard::run(team, Collective::Commit, sent_bytes, |guard| {
        let began = team.instruments.trace.now();
        let earlier_messages = guard.coordinator.channel.messages_sent;
        let has_gpus =
            if has_base { device::may_have_gpus() } else { builder.pieces.iter().any(|piece| piece.gpu().is_some()) };
        let sends_gpu_memory = has_gpus
            && builder.plan.tag.is_some()
            && gpu_aware::takes_memory(GpuMemory::Nvidia, team.context.settings.gpu_mpi);
        let ours = CommitSums {
            gpu_pes: has_gpus.into(),
            gpu_mpi_pes: sends_gpu_memory.into(),
            base_pes: has_base.into(),
            ..CommitSums::default()
        };
        let mut steps = TeamHandshake { guard, builder: &mut builder, staging_bytes: 0 };
        let sums = handshake::run(&mut steps, &mut peers, ours)?;
        let staging_bytes = steps.staging_bytes;
        let messages = guard.coordinator.channel.messages_sent - earlier_messages;

        let neighbours = peers.len();
        let options = LaneOptions {
            receipt: builder.plan.receipt,
            has_counts: sums.has_counts(),
            sends_device_memory: team.context.sends_device_memory,
            sends_gpu_memory,
            any_sends_gpu_memory: sums.gpu_mpi_pes > 0,
        };
        let mut plan = builder.finish(peers, options);
        // Only a team that needs the library's progress has links between nodes.
        if sums.gpu_pes > 0 || team.waiter.needs_progress {
            plan = guard.coordinator.all_succeed(plan);
        }
        let plan = plan?;
        let number = team.count_commit();
        let cost = CommitCost { exchange: number, neighbours, messages, staging_bytes };
        team.instruments.trace.since(began, || Event::Commit(cost.into()));
        Ok((plan, number))
    })
}

/// A link with another PE, which can be made only after the handshake.
struct PendingLink {
    is_intra_node: bool,
    groups: Vec<PieceGroup>,
    /// The private memory of a staged link.
    scratch: Box<[u8]>,
    /// The lanes of a link through staging memory, once the offers are known.
    lanes: Option<[LaneLayout; 2]>,
}

/// A plan under construction.
struct PlanBuilder<'a> {
    team: &'a Arc<Team>,
    pieces: &'a mut [Piece],
    has_base: bool,
    plan: ExchangePlan,
    pending: BTreeMap<Pe, Box<PendingLink>>,
}

impl<'a> PlanBuilder<'a> {
    /// Checks and sorts the pieces, and chooses a link for each neighbour. It involves no other PE.
    fn prepare(team: &'a Arc<Team>, description: &'a mut Description) -> Result<(Self, Vec<PeerParameters>)> {
        let Description { pieces, base, receive_op } = description;
        let mut plan = ExchangePlan::default();
        plan.receipt = ReceiveMode::of(*receive_op, pieces, base.as_ref().map_or(0, |base| base.extent().start))?;
        // The sort is stable, so the pieces of a group stay in the order in which they were added.
        pieces.sort_by_key(|piece| (piece.pe, piece.side, piece.tag));
        if let Some(base) = base {
            base.note_pieces(pieces);
            plan.packed_layout = PackedLayout::new(pieces.iter_mut(), Some(team.members.my_pe));
        }
        for device in pieces.iter().filter_map(|piece| piece.device).collect::<BTreeSet<_>>() {
            if let Device::OpenMp(device) = device {
                plan.openmp_packers.push(OpenMpPacker::of_fixed_pieces(team, device, pieces, plan.receipt)?);
            }
        }
        let by_neighbour = split_by(pieces, 0..pieces.len(), |piece| piece.pe);
        let mut builder = Self { team, pieces, has_base: base.is_some(), plan, pending: BTreeMap::new() };
        let peers: Vec<_> = by_neighbour.into_iter().map(|it| builder.add_neighbour(it)).collect::<Result<_>>()?;
        if peers.iter().any(|parameters| parameters.peer != team.members.my_pe && !parameters.needs_staging) {
            builder.plan.tag = Some(ReservedTag::take(&team.context.tags)?);
        }
        Ok((builder, peers))
    }

    /// Begins the link with the neighbour whose pieces have `indices`, and gives this PE's side of its parameters.
    fn add_neighbour(&mut self, indices: Range<usize>) -> Result<PeerParameters> {
        let Self { team, pieces, .. } = self;
        let peer = pieces[indices.start].pe;
        let is_self = peer == team.members.my_pe;
        let is_intra_node = !is_self && !team.context.sends_device_memory && team.staging_memory().is_direct(peer);
        let needs_staging = is_intra_node || (!is_self && team.context.point_to_point.is_none());
        let shared_window =
            team.context.data_window.filter(|window| is_intra_node && window.is_direct(team.members.rank_of(peer)));
        let offer = |piece: &Piece| match shared_window {
            Some(window) if piece.side == PieceSide::Send || self.plan.receipt.may_land_in_place() => {
                lane_layout::offer(piece, self.has_base, window)
            }
            _ if needs_staging => Vec::new(),
            _ => message_lane::offer(piece),
        };
        let groups = split_by(pieces, indices.clone(), |piece| (piece.side, piece.tag));
        let summarize = |group: &PieceGroup| GroupSummary {
            side: pieces[group.start].side,
            tag: pieces[group.start].tag,
            bytes: bytes_of(&pieces[group.clone()]),
            our_descriptor: only_piece(pieces, group).map(offer).unwrap_or_default(),
            their_descriptor: Vec::new(),
        };
        let summaries = groups.iter().map(summarize).collect();

        if is_self {
            if let Some(link) = SelfLink::new(pieces, &groups, self.plan.receipt)? {
                self.plan.self_link.push(link);
            }
        } else {
            let sends = pieces[indices.clone()].iter().filter(|piece| is_intra_node && piece.side == PieceSide::Send);
            let scratch = StagedLink::scratch_for(sends)?;
            self.pending.insert(peer, Box::new(PendingLink { is_intra_node, groups, scratch, lanes: None }));
        }
        Ok(PeerParameters { peer, groups: summaries, needs_staging, our_endpoint: 0, their_endpoint: 0 })
    }

    /// Makes the pending links, and the packer.
    fn finish(mut self, mut peers: Vec<PeerParameters>, options: LaneOptions) -> Result<ExchangePlan> {
        peers.sort_unstable_by_key(|parameters| parameters.peer);
        let mut inter_node = InterNodeLinks::default();
        let mut inter_node_bytes = 0usize;
        for parameters in &peers {
            let pe = parameters.peer;
            let sent_bytes = parameters.bytes_on(PieceSide::Send);
            let mut path = self.team.path_to(pe);
            let link = match self.pending.remove(&pe) {
                Some(pending) => {
                    if !pending.is_intra_node {
                        path = Path::Network;
                        let bytes = sent_bytes.max(parameters.bytes_on(PieceSide::Receive));
                        inter_node_bytes = inter_node_bytes.saturating_add(bytes);
                    }
                    self.finish_link(*pending, parameters, options, &mut inter_node)?
                }
                None if self.plan.self_link.is_empty() => {
                    path = Path::Gpu;
                    LinkIndex::None
                }
                None => LinkIndex::ToSelf,
            };
            self.plan.neighbours.push(Neighbour { pe, link, path, sent_bytes });
        }
        if inter_node_bytes > 0 {
            self.plan.inter_node = Some(InterNode::new(self.team, inter_node, inter_node_bytes)?);
        }
        let receipt = self.plan.receipt;
        if let Some(packer) = GpuPacker::of_fixed_pieces(self.team, self.pieces, receipt)? {
            self.plan.gpu_packer = Some(Box::new(packer));
            let packing = &Stopwatch::new(false);
            self.plan.prepare_links_for_gpus(&Step::new(
                0,
                self.pieces,
                &[StepArray::WHOLE_MEMORY],
                receipt,
                packing,
            ))?;
            self.plan.staged_links.iter_mut().for_each(StagedLink::offer_inbox);
        }
        Ok(self.plan)
    }

    fn finish_link(
        &mut self,
        PendingLink { is_intra_node, groups, scratch, lanes }: PendingLink,
        parameters: &PeerParameters,
        options: LaneOptions,
        inter_node: &mut InterNodeLinks,
    ) -> Result<LinkIndex> {
        let Self { team, pieces, plan, .. } = self;
        let peer = parameters.peer;
        let Some((lanes, staging)) = lanes.zip(plan.staging.as_ref()) else {
            let messages = team.context.point_to_point.clone().expect("a link that has no lanes goes by messages");
            let link = MessageLink::new(team, messages, pieces, &groups, parameters, options)?;
            return Ok(LinkIndex::InterNode(inter_node.by_messages.push(link)));
        };
        let endpoints = [parameters.our_endpoint as usize, parameters.their_endpoint as usize];
        if !is_intra_node {
            let link = OneSidedLink::new(team, peer, lanes, staging, endpoints)?;
            return Ok(LinkIndex::InterNode(inter_node.one_sided.push(link)));
        }
        let block_of = |pe, endpoint| staging.direct_address(pe).expect("the neighbour is intra-node") + endpoint;
        let blocks = [block_of(team.members.my_pe, endpoints[0]), block_of(peer, endpoints[1])];
        Ok(LinkIndex::Staged(plan.staged_links.push(StagedLink::new(team, peer, pieces, lanes, blocks, scratch))))
    }
}

/// The steps of the handshake, on a real team.
struct TeamHandshake<'a, 'team, 'pieces> {
    guard: &'a mut CollectiveGuard<'team>,
    builder: &'a mut PlanBuilder<'pieces>,
    /// How much staging memory on the host this PE's links need.
    staging_bytes: usize,
}

impl TeamHandshake<'_, '_, '_> {
    /// Lays out the lanes of the links that need staging memory, and allocates that. Collective.
    fn allocate_staging(&mut self, peers: &mut [PeerParameters], sums: CommitSums) -> Result<()> {
        let mut neighbours = Vec::new();
        let mut blocks = Vec::new();
        for parameters in peers.iter_mut().filter(|parameters| parameters.needs_staging) {
            let link = self.builder.pending.get_mut(&parameters.peer).expect("every link with another PE is pending");
            let has_gpus = link.is_intra_node && sums.gpu_pes > 0;
            let lanes = LaneLayout::both(self.builder.pieces, &link.groups, parameters, sums.has_counts(), has_gpus);
            let [outgoing, _] = link.lanes.insert(lanes);
            parameters.our_endpoint = self.staging_bytes as u64;
            neighbours.push(parameters.peer);
            blocks.push((self.staging_bytes, outgoing.block));
            self.staging_bytes = self.staging_bytes.saturating_add(outgoing.block.bytes());
        }
        let _watch = self.guard.watch();
        let team = self.guard.team;
        let staging = team.staging_memory().allocate(self.guard.coordinator, self.staging_bytes, &neighbours)?;
        for (offset, block) in blocks {
            let start = staging.direct_address(team.members.my_pe).expect("a PE with a staged link has a block");
            // SAFETY: the block lies in the new staging memory, and the neighbour is told of it only after this.
            unsafe { block.clear(start + offset) };
        }
        self.builder.plan.staging = Some(staging);
        Ok(())
    }
}

impl Handshake for TeamHandshake<'_, '_, '_> {
    fn coordinator(&mut self) -> &mut Coordinator {
        self.guard.coordinator
    }

    fn begin(&mut self, ours: CommitSums) -> Result<CommitSums> {
        let words: [u64; CommitSums::WORDS] = bytemuck::cast(ours);
        let sum = |parts: &[Part]| -> [u64; CommitSums::WORDS] {
            std::array::from_fn(|index| parts.iter().map(|part| part.words()[index]).fold(0, u64::wrapping_add))
        };
        let fill = |message: &mut MessageBuffer| message.push_words(&words);
        let merge = |merged: &mut MessageBuffer, parts: &mut [Part]| merged.push_words(&sum(parts));
        Ok(bytemuck::cast(sum(self.guard.begin(Signature::NONE, Payload { fill, merge })?)))
    }

    fn allocate_endpoints(&mut self, peers: &mut [PeerParameters], sums: CommitSums) -> Result<()> {
        if let Some(reserved) = &self.builder.plan.tag {
            peers.iter_mut().filter(|it| !it.needs_staging).for_each(|it| it.our_endpoint = reserved.tag.into());
        }
        if sums.staging_pes == 0 {
            return Ok(());
        }
        self.allocate_staging(peers, sums)
    }
}
