//! The commit: from pieces to a link with each neighbour.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::area::Area;
use super::handshake::{self, Handshake, Message, PeerParameters, Side};
use super::overlaps::check_overlaps;
use super::own::OwnLink;
use super::packer::{Layout, Packer};
use super::peer_access::PeerAccess;
use super::piece::{Piece, bytes_of, in_a_row};
use super::posted::PostedLink;
use super::staged::{DIRECT_BYTES, Spare, StagedLink};
use crate::base::address::DeviceAddress;
use crate::base::digest::mix;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::diag::trace::{CommitCost, Event};
use crate::team::{Channel, CollectiveGuard, Coordinator, ExchangeStatus, InlinePayload, Signature, Staging, Team};
use crate::transport::Path;

/// What the PEs compare of a commit.
const SIGNATURE: Signature = Signature { digest: mix(0, 6), describe_arguments: &String::new };

/// The tag under which an exchange receives its messages.
struct Tag(&'static Team, u16);

impl Drop for Tag {
    fn drop(&mut self) {
        self.0.exchanges.lock().release_tag(self.1);
    }
}

/// How an exchange reaches its neighbours.
#[derive(Default)]
pub struct Plan {
    /// Which commit of the job it comes from, counted from 1.
    pub number: u64,
    pub own: Option<OwnLink>,
    pub posted: Vec<(Pe, PostedLink)>,
    pub staged: Vec<(Pe, StagedLink)>,
    /// The bytes that each step sends to each neighbour.
    pub sent: Vec<(Path, usize)>,
    pub packer: Option<Box<Packer>>,
    tag: Option<Tag>,
    staging: Option<Staging>,
    gpu_staging: Option<Staging>,
}

/// A neighbour that data is staged for.
struct ToStage {
    /// The pieces of each message.
    messages: Vec<Range<usize>>,
    spare: Spare,
    peer_access: Option<PeerAccess>,
    /// Its place in [`Plan::sent`].
    index: usize,
}

/// A plan, with what it takes to complete it.
#[derive(Default)]
struct Draft {
    plan: Plan,
    to_stage: BTreeMap<Pe, ToStage>,
    layout: Layout,
}

/// What can be settled, and can fail, on one PE alone, before the PEs meet.
fn prepare(team: &'static Team, pieces: &mut [Piece]) -> Result<(Draft, Vec<PeerParameters>)> {
    check_overlaps(pieces)?;
    let window = team.staging_memory().window();
    // This keeps the order of adding among equals.
    pieces.sort_by_key(|piece| (piece.pe, piece.side, piece.tag));
    // A commit that has failed may have given them copies.
    pieces.iter_mut().filter(|piece| piece.gpu.is_some()).for_each(|piece| piece.in_a_row = None);
    let (mut draft, mut all_terms, mut next) =
        (Draft { layout: Layout::new(team, pieces), ..Draft::default() }, Vec::new(), 0);
    let Draft { plan, to_stage, layout } = &mut draft;
    while let Some(with_peer) = pieces[next..].chunk_by(|a, b| a.pe == b.pe).next() {
        let (peer, first) = (with_peer[0].pe, next);
        let is_near = peer != team.members.my_pe && window.is_direct(peer);
        let (mut messages, mut ranges) = (Vec::new(), Vec::new());
        for message in with_peer.chunk_by(|a, b| (a.side, a.tag) == (b.side, b.tag)) {
            let large = in_a_row(message).filter(|row| is_near && row.len() >= DIRECT_BYTES);
            let our_offset = large
                .map(|row| DeviceAddress::new(row.start))
                .filter(|start| window.addresses().contains(start))
                .map(|start| window.offset_of(start));
            let (side, tag, bytes) = (message[0].side, message[0].tag, bytes_of(message));
            messages.push(Message { side, tag, bytes, our_offset, their_offset: None });
            ranges.push(next..next + message.len());
            next += message.len();
        }
        match team.point_to_point.filter(|_| !is_near) {
            _ if peer == team.members.my_pe => plan.own = OwnLink::new(pieces, &ranges, layout)?,
            Some(messenger) => plan.posted.push((peer, PostedLink::new(team, messenger, pieces, &ranges, layout)?)),
            None => {
                let spare = Spare::new(is_near, pieces, &ranges)?;
                let peer_access = is_near.then(|| PeerAccess::offer(team, pieces, first..next)).flatten();
                to_stage.insert(peer, ToStage { messages: ranges, spare, peer_access, index: plan.sent.len() });
            }
        }
        let is_staged = to_stage.contains_key(&peer);
        let sends = messages.iter().filter(|message| message.side == Side::Send);
        let stays_on_gpu = peer == team.members.my_pe && plan.own.is_none();
        let path = if stays_on_gpu { Path::Gpu } else { team.path_to(peer) };
        plan.sent.push((path, sends.map(|message| message.bytes).fold(0, usize::saturating_add)));
        all_terms.push(PeerParameters { peer, messages, is_staged, our_place: 0, their_place: 0 });
    }
    if !plan.posted.is_empty() {
        let tag = team.exchanges.lock().take_tag()?;
        plan.tag = Some(Tag(team, tag));
    }
    Ok((draft, all_terms))
}

struct Committing<'a, 'team> {
    guard: &'a mut CollectiveGuard<'team>,
    draft: &'a mut Draft,
    staging_bytes: usize,
    /// Whether this PE has a piece on a GPU and, once the PEs have met, whether any has.
    has_gpus: bool,
}

impl Committing<'_, '_> {
    /// Keeps the peer access that both sides have, takes those links' data out of their terms, and finds room for it.
    fn agree_on_peer_access(&mut self, all_terms: &mut [PeerParameters]) -> Result<()> {
        let mut bytes = 0usize;
        for terms in all_terms.iter_mut().filter(|terms| terms.is_staged) {
            let offer = self.draft.to_stage.get_mut(&terms.peer).and_then(|link| link.peer_access.take());
            let has_theirs = self.swap(terms.peer, &[offer.is_some().into()]) == [1];
            let Some(mut access) = offer.filter(|_| has_theirs) else { continue };
            let is_possible = access.is_possible();
            let theirs = self.swap(terms.peer, &[is_possible.into(), bytes as u64]);
            if let Some(link) = self.draft.to_stage.get_mut(&terms.peer).filter(|_| is_possible && theirs[0] == 1) {
                (access.places, bytes) = ([bytes, theirs[1] as usize], bytes.saturating_add(access.bytes()));
                (link.peer_access, self.draft.plan.sent[link.index].0) = (Some(access), Path::Gpu);
                (terms.messages, link.messages) = Default::default();
            }
        }
        if self.guard.coordinator.any(bytes > 0) {
            let _watch = self.guard.watch();
            self.draft.plan.gpu_staging =
                Some(self.guard.team.staging_memory().allocate_on_gpu(self.guard.coordinator, bytes)?);
        }
        Ok(())
    }
}

impl Draft {
    /// Finds the rest of the pieces on GPUs their places, and makes the packer.
    fn finish_layout(&mut self, team: &Team, pieces: &mut [Piece]) -> Result<()> {
        let mut layout = std::mem::take(&mut self.layout);
        for ToStage { messages, peer_access, .. } in self.to_stage.values() {
            match (peer_access.as_ref().zip(self.plan.gpu_staging.as_ref()), messages.first().zip(messages.last())) {
                (Some((access, block)), _) => access.lay_out(team, pieces, block.offset, &mut layout)?,
                (None, Some((first, last))) => layout.bring_to_host(&mut pieces[first.start..last.end])?,
                (None, None) => {}
            }
        }
        layout.finish(team).map(|packer| self.plan.packer = packer)
    }
}

impl Handshake for Committing<'_, '_> {
    type Channel = Channel;

    fn coordinator(&mut self) -> &mut Coordinator {
        self.guard.coordinator
    }

    fn begin(&mut self, words: [u64; 2]) -> Result<[u64; 2]> {
        let merge =
            |ours: &mut [u64], theirs: &[u64]| ours.iter_mut().zip(theirs).for_each(|(a, b)| *a = a.wrapping_add(*b));
        let fill = |payload: &mut [u64]| payload.copy_from_slice(&[words[0], words[1], self.has_gpus.into()]);
        let sums = self.guard.begin(SIGNATURE, InlinePayload { words: 3, fill, merge })?;
        self.has_gpus = sums[2] > 0;
        Ok([sums[0], sums[1]])
    }

    fn swap(&mut self, peer: Pe, ours: &[u64]) -> Vec<u64> {
        let mut theirs = ours.to_vec();
        self.guard.coordinator.messages_sent += 1;
        self.guard.coordinator.channel.sendrecv_slices(peer, Some(ours), Some(&mut theirs));
        theirs
    }

    fn set_aside(&mut self, all_terms: &mut [PeerParameters], any_is_staged: bool) -> Result<()> {
        if self.has_gpus && any_is_staged {
            self.agree_on_peer_access(all_terms)?;
        }
        for terms in all_terms.iter_mut() {
            terms.our_place = self.draft.plan.tag.as_ref().map_or(0, |tag| tag.1.into());
            if terms.is_staged {
                terms.our_place = self.staging_bytes as u64;
                self.staging_bytes = self.staging_bytes.saturating_add(Area::of(&terms.messages, Side::Send).bytes());
            }
        }
        if any_is_staged {
            let _watch = self.guard.watch();
            let memory = self.guard.team.staging_memory();
            let staging = self.draft.plan.staging.insert(memory.allocate(self.guard.coordinator, self.staging_bytes)?);
            let start = memory.window().own_address(staging.offset);
            for PeerParameters { messages, our_place, .. } in all_terms.iter().filter(|terms| terms.is_staged) {
                // SAFETY: the area lies in the new block, and the neighbour is told of it after this.
                unsafe { Area::of(messages, Side::Send).clear(start + *our_place as usize) };
            }
        }
        Ok(())
    }
}

/// Sorts `pieces`, which the plan then refers to. Collective, also where there is an error in their place.
///
/// # Safety
/// The pieces' buffers are live whenever the plan is under way.
pub unsafe fn commit(team: &'static Team, exchange: Result<(&mut [Piece], Arc<ExchangeStatus>)>) -> Result<Plan> {
    let prepared = exchange.and_then(|(pieces, status)| Ok((prepare(team, pieces)?, pieces, status)));
    let sent = prepared.iter().flat_map(|((draft, _), ..)| &draft.plan.sent);
    let sent = sent.map(|&(_, bytes)| bytes).fold(0, usize::saturating_add);
    CollectiveGuard::run(team, "symmap_exchange_commit", sent, |guard| {
        let ((mut draft, mut all_terms), pieces, status) = prepared.map_err(|error| guard.refuse(error))?;
        let (began, earlier_messages) = (team.instruments.trace.now(), guard.coordinator.messages_sent);
        let has_gpus = pieces.iter().any(|piece| piece.gpu.is_some());
        let mut committing = Committing { guard, draft: &mut draft, staging_bytes: 0, has_gpus };
        handshake::commit(&mut committing, &mut all_terms)?;
        let Committing { staging_bytes, has_gpus, .. } = committing;
        if has_gpus {
            guard.coordinator.all_succeed(draft.finish_layout(team, pieces))?;
        }
        let (Draft { mut plan, mut to_stage, .. }, messages) =
            (draft, guard.coordinator.messages_sent - earlier_messages);

        let mut connected = Ok(());
        for terms in &all_terms {
            if let Some((ToStage { messages, spare, .. }, staging)) =
                to_stage.remove(&terms.peer).zip(plan.staging.as_ref())
            {
                plan.staged.push((
                    terms.peer,
                    StagedLink::new(team.staging_memory().window(), staging, terms, &messages, spare),
                ));
            } else if let Ok(index) = plan.posted.binary_search_by_key(&terms.peer, |(peer, _)| *peer) {
                let (link, tags) = (&mut plan.posted[index].1, [terms.their_place as u16, terms.our_place as u16]);
                // SAFETY: as the caller promises.
                connected = connected.and_then(|()| unsafe { link.connect(terms.peer, tags) });
            }
        }
        // Only a job that needs the library's progress has posted links.
        if team.waiter.needs_progress {
            connected = guard.coordinator.all_succeed(connected);
        }
        connected?;
        plan.number = team.exchanges.lock().add(status);
        let commit = CommitCost { exchange: plan.number, neighbours: all_terms.len(), messages, staging_bytes };
        team.instruments.trace.since(began, || Event::Commit(commit.into()));
        Ok(plan)
    })
}
