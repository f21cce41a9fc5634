//! The commit of an exchange: from its pieces to its plan. It has three phases.
//!
//! 1. [`PlanBuilder::prepare`] does all that can fail on one PE alone, so that the failure can still be told to every PE.
//! 2. The [`handshake`] matches the pieces with the neighbours', and allocates the staging memory. It is collective.
//! 3. The builder finishes the packer and the links, with what the neighbours have said.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::gpu_packer::GpuLayout;
use super::handshake::{self, CommitSums, GroupSummary, Handshake, PeerParameters};
use super::link::Link;
use super::link_block::LinkBlock;
use super::message_link::MessageLink;
use super::one_sided_link::OneSidedLink;
use super::overlaps::check_overlaps;
use super::peer_access::PeerAccess;
use super::piece::{Group, Piece, PieceSide, as_contiguous, bytes_of};
use super::plan::{ExchangePlan, SentBytes};
use super::self_link::SelfLink;
use super::staged_link::{LEAST_DIRECT_BYTES, StagedLink};
use crate::base::address::{DeviceAddress, Offset};
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::diag::trace::{CommitCost, Event};
use crate::team::{
    Collective, CollectiveGuard, Coordinator, ExchangeStatus, MessageBuffer, Part, Payload, ReservedTag, Signature,
    Team,
};
use crate::transport::{Path, Segment};

/// Makes the plan for `pieces`, and sorts them into the order that the plan refers to. Collective.
///
/// # Safety
/// The pieces' buffers are live whenever the plan is under way.
pub unsafe fn commit(team: &Arc<Team>, pieces: &mut [Piece], status: Arc<ExchangeStatus>) -> Result<ExchangePlan> {
    let (mut builder, mut peers) =
        PlanBuilder::prepare(team, pieces).map_err(|error| Collective::Commit.refuse(team, error))?;
    let sent_bytes = builder.plan.sent.iter().map(|sent| sent.bytes).fold(0, usize::saturating_add);
    CollectiveGuard::run(team, Collective::Commit, sent_bytes, |guard| {
        let began = team.instruments.trace.now();
        let earlier_messages = guard.coordinator.channel.messages_sent;
        let has_gpus = pieces.iter().any(|piece| piece.gpu.is_some());
        let mut steps = TeamHandshake { guard, builder: &mut builder, staging_bytes: 0, has_gpus };
        handshake::run(&mut steps, &mut peers)?;
        let TeamHandshake { staging_bytes, has_gpus, .. } = steps;
        if has_gpus {
            guard.coordinator.all_succeed(builder.finish_packer(team, pieces))?;
        }
        let messages = guard.coordinator.channel.messages_sent - earlier_messages;

        // SAFETY: as the caller promises.
        let mut connected = unsafe { builder.finish_links(team, &peers) };
        // Only message links can fail to connect, and only a team that needs the library's progress has any.
        if team.waiter.needs_progress {
            connected = guard.coordinator.all_succeed(connected);
        }
        connected?;
        let mut plan = builder.plan;
        plan.number = team.count_commit();
        plan.key = Some(team.context.exchanges.lock().add(team.members.name, plan.number, status));
        let cost = CommitCost { exchange: plan.number, neighbours: peers.len(), messages, staging_bytes };
        team.instruments.trace.since(began, || Event::Commit(cost.into()));
        Ok(plan)
    })
}

/// A staged or a one-sided link, which can be made only once the staging memory is allocated.
struct PendingLink {
    is_intra_node: bool,
    groups: Vec<Group>,
    /// The link's private memory. It is allocated before the handshake, after which a failure could not be told to the others.
    scratch: Box<[u8]>,
    peer_access: Option<PeerAccess>,
    /// The neighbour's index in [`ExchangePlan::sent`].
    sent_index: usize,
}

/// A plan under construction.
struct PlanBuilder {
    plan: ExchangePlan,
    pending: BTreeMap<Pe, PendingLink>,
    layout: GpuLayout,
}

/// Splits `indices` into runs of pieces that have the same `key`.
fn split_by<K: PartialEq>(pieces: &[Piece], indices: Range<usize>, key: impl Fn(&Piece) -> K) -> Vec<Range<usize>> {
    let mut runs = Vec::new();
    let mut start = indices.start;
    for run in pieces[indices].chunk_by(|a, b| key(a) == key(b)) {
        runs.push(start..start + run.len());
        start += run.len();
    }
    runs
}

/// The offset of a group's `pieces` in `window`, if they lie there and qualify for a direct copy.
fn direct_offset(window: &Segment, pieces: &[Piece]) -> Option<Offset> {
    let addresses = as_contiguous(pieces).filter(|addresses| addresses.len() >= LEAST_DIRECT_BYTES)?;
    let start = DeviceAddress::new(addresses.start);
    window.addresses().contains(&start).then(|| window.offset_of(start))
}

impl PlanBuilder {
    /// Checks and sorts the pieces, and chooses a link for each neighbour. It involves no other PE.
    fn prepare(team: &Arc<Team>, pieces: &mut [Piece]) -> Result<(Self, Vec<PeerParameters>)> {
        check_overlaps(pieces)?;
        // The sort is stable, so the pieces of a group stay in the order in which they were added.
        pieces.sort_by_key(|piece| (piece.pe, piece.side, piece.tag));
        // An earlier commit that failed may have placed pieces in host memory that is now freed.
        for piece in pieces.iter_mut().filter(|piece| piece.gpu.is_some()) {
            piece.contiguous_at = None;
        }
        let mut builder =
            Self { plan: ExchangePlan::default(), pending: BTreeMap::new(), layout: GpuLayout::new(team, pieces) };
        let mut peers = Vec::new();
        for indices in split_by(pieces, 0..pieces.len(), |piece| piece.pe) {
            peers.push(builder.add_neighbour(team, pieces, indices)?);
        }
        if !builder.plan.message_links.all.is_empty() {
            builder.plan.tag = Some(ReservedTag::take(&team.context.exchanges)?);
        }
        Ok((builder, peers))
    }

    /// Begins the link with the neighbour whose pieces have `indices`, and gives this PE's side of its parameters.
    fn add_neighbour(
        &mut self,
        team: &Arc<Team>,
        pieces: &mut [Piece],
        indices: Range<usize>,
    ) -> Result<PeerParameters> {
        let peer = pieces[indices.start].pe;
        let is_self = peer == team.members.my_pe;
        let is_intra_node = !is_self && team.staging_memory().is_direct(peer);
        let shared_window =
            team.context.data_window.filter(|window| is_intra_node && window.is_direct(team.members.rank_of(peer)));
        let groups = split_by(pieces, indices.clone(), |piece| (piece.side, piece.tag));
        let summarize = |group: &Group| {
            let group = &pieces[group.clone()];
            let our_offset = shared_window.and_then(|window| direct_offset(window, group));
            GroupSummary {
                side: group[0].side,
                tag: group[0].tag,
                bytes: bytes_of(group),
                our_offset,
                their_offset: None,
            }
        };
        let summaries = groups.iter().map(summarize).collect();
        let mut parameters =
            PeerParameters { peer, groups: summaries, needs_staging: false, our_endpoint: 0, their_endpoint: 0 };

        let mut path = team.path_to(peer);
        if is_self {
            match SelfLink::new(pieces, &groups, &mut self.layout)? {
                Some(link) => self.plan.self_link = Some(link),
                None => path = Path::Gpu,
            }
        } else if !is_intra_node && let Some(point_to_point) = &team.context.point_to_point {
            let link = MessageLink::new(team, point_to_point.clone(), pieces, &groups, &mut self.layout)?;
            self.plan.message_links.all.push(link);
        } else {
            let scratch_for = if is_intra_node { StagedLink::scratch_for } else { OneSidedLink::scratch_for };
            let scratch = scratch_for(pieces, &groups)?;
            let peer_access = if is_intra_node { PeerAccess::offer(team, pieces, indices) } else { None };
            let sent_index = self.plan.sent.len();
            self.pending.insert(peer, PendingLink { is_intra_node, groups, scratch, peer_access, sent_index });
            parameters.needs_staging = true;
        }
        self.plan.sent.push(SentBytes { path, bytes: parameters.bytes_where(PieceSide::Send, |_| true) });
        Ok(parameters)
    }

    /// Places the pending links' pieces that are on GPUs, and makes the packer.
    fn finish_packer(&mut self, team: &Team, pieces: &mut [Piece]) -> Result<()> {
        let mut layout = std::mem::take(&mut self.layout);
        for PendingLink { groups, peer_access, .. } in self.pending.values() {
            if let Some(access) = peer_access
                && let Some(staging) = &self.plan.gpu_staging
            {
                access.place(pieces, staging.offset, &mut layout)?;
            } else if let Some((first, last)) = groups.first().zip(groups.last()) {
                layout.place_on_host(&mut pieces[first.start..last.end])?;
            }
        }
        self.plan.packer = layout.into_packer(&team.waiter)?;
        Ok(())
    }

    /// Makes the pending links, and connects the message links.
    ///
    /// # Safety
    /// As for [`commit`].
    unsafe fn finish_links(&mut self, team: &Arc<Team>, peers: &[PeerParameters]) -> Result<()> {
        let plan = &mut self.plan;
        for parameters in peers {
            if let Some(PendingLink { is_intra_node, groups, scratch, .. }) = self.pending.remove(&parameters.peer)
                && let Some(staging) = &plan.staging
            {
                if is_intra_node {
                    plan.staged_links.all.push(StagedLink::new(team, staging, parameters, &groups, scratch));
                } else {
                    plan.one_sided_links.all.push(OneSidedLink::new(team, staging, parameters, &groups, scratch));
                }
            } else if let Ok(index) = plan.message_links.all.binary_search_by_key(&parameters.peer, Link::peer) {
                // SAFETY: as the caller promises.
                unsafe { plan.message_links.all[index].connect(parameters) }?;
            }
        }
        Ok(())
    }
}

/// The steps of the handshake, on a real team.
struct TeamHandshake<'a, 'team> {
    guard: &'a mut CollectiveGuard<'team>,
    builder: &'a mut PlanBuilder,
    /// How much staging memory on the host this PE's links need.
    staging_bytes: usize,
    /// Whether this PE has a piece on a GPU. After [`Handshake::begin`], whether any PE has.
    has_gpus: bool,
}

impl TeamHandshake<'_, '_> {
    /// Keeps the offers of peer access that both PEs of a link can use, and allocates their buffers. Collective.
    fn agree_on_peer_access(&mut self, peers: &mut [PeerParameters]) -> Result<()> {
        let mut bytes = 0usize;
        for parameters in peers.iter_mut().filter(|parameters| parameters.needs_staging) {
            let peer = parameters.peer;
            let offer = self.builder.pending.get_mut(&peer).and_then(|link| link.peer_access.take());
            let peer_offers = self.sendrecv(peer, &[offer.is_some().into()]) == [1];
            let Some(mut access) = offer.filter(|_| peer_offers) else { continue };
            let is_possible = access.is_possible();
            let answer = self.sendrecv(peer, &[is_possible.into(), bytes as u64]);
            let is_agreed = is_possible && answer[0] == 1;
            if is_agreed && let Some(link) = self.builder.pending.get_mut(&peer) {
                access.outgoing.start = bytes;
                access.incoming.start = answer[1] as usize;
                bytes = bytes.saturating_add(access.outgoing.bytes());
                link.peer_access = Some(access);
                self.builder.plan.sent[link.sent_index].path = Path::Gpu;
                // The staged link now carries only its stamps.
                link.groups.clear();
                parameters.groups.clear();
            }
        }
        if self.guard.coordinator.any(bytes > 0) {
            let _watch = self.guard.watch();
            let staging = self.guard.team.staging_memory().allocate_on_gpu(self.guard.coordinator, bytes)?;
            self.builder.plan.gpu_staging = Some(staging);
        }
        Ok(())
    }
}

impl Handshake for TeamHandshake<'_, '_> {
    fn coordinator(&mut self) -> &mut Coordinator {
        self.guard.coordinator
    }

    fn begin(&mut self, ours: CommitSums) -> Result<CommitSums> {
        let words = [ours.balance, ours.staging_pes, self.has_gpus.into()];
        let sum = |parts: &[Part]| -> [u64; 3] {
            std::array::from_fn(|index| parts.iter().map(|part| part.words()[index]).fold(0, u64::wrapping_add))
        };
        let fill = |message: &mut MessageBuffer| message.push_words(&words);
        let merge = |merged: &mut MessageBuffer, parts: &mut [Part]| merged.push_words(&sum(parts));
        let sums = sum(self.guard.begin(Signature::NONE, Payload { fill, merge })?);
        self.has_gpus = sums[2] > 0;
        Ok(CommitSums { balance: sums[0], staging_pes: sums[1] })
    }

    fn sendrecv(&mut self, peer: Pe, ours: &[u64]) -> Vec<u64> {
        let mut theirs = ours.to_vec();
        self.guard.coordinator.channel.messages_sent += 1;
        self.guard.coordinator.channel.sendrecv_slices(peer, Some(ours), Some(&mut theirs));
        theirs
    }

    fn allocate_endpoints(&mut self, peers: &mut [PeerParameters], any_needs_staging: bool) -> Result<()> {
        if self.has_gpus && any_needs_staging {
            self.agree_on_peer_access(peers)?;
        }
        for parameters in peers.iter_mut() {
            if parameters.needs_staging {
                parameters.our_endpoint = self.staging_bytes as u64;
                self.staging_bytes =
                    self.staging_bytes.saturating_add(LinkBlock::of(parameters, PieceSide::Send).bytes());
            } else if let Some(reserved) = &self.builder.plan.tag {
                parameters.our_endpoint = reserved.tag.into();
            }
        }
        if any_needs_staging {
            let _watch = self.guard.watch();
            let team = self.guard.team;
            let staged = peers.iter().filter(|parameters| parameters.needs_staging);
            let neighbours: Vec<_> = staged.clone().map(|parameters| parameters.peer).collect();
            let staging = team.staging_memory().allocate(self.guard.coordinator, self.staging_bytes, &neighbours)?;
            for parameters in staged {
                let start = staging.direct_address(team.members.my_pe).expect("a PE with a staged link has a block");
                // SAFETY: the block lies in the new staging memory, and the neighbour is told of it only after this.
                unsafe { LinkBlock::of(parameters, PieceSide::Send).clear(start + parameters.our_endpoint as usize) };
            }
            self.builder.plan.staging = Some(staging);
        }
        Ok(())
    }
}
