//! The commit: from pieces to a link with each neighbour.

use std::collections::BTreeMap;
use std::ops::Range;

use super::area::Area;
use super::overlaps::check_overlaps;
use super::own::OwnLink;
use super::packer::{Layout, Packer};
use super::peer_access::PeerAccess;
use super::piece::{Piece, bytes_of, in_a_row};
use super::posted::PostedLink;
use super::staged::{DIRECT_BYTES, Spare, StagedLink};
use crate::agreement::Group;
use crate::agreement::matching::{self, Message, Parley, Side, Terms};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::collective::collectives::COMMIT;
use crate::heap::trace::{Commit, Event};
use crate::heap::{Gathering, Heap, HeldBlock, Mailboxes, Staging};
use crate::transport::Path;
use crate::transport::messenger::LAST_TAG;

/// The tag under which an exchange receives its messages.
struct Tag(&'static Heap, u16);

impl Drop for Tag {
    fn drop(&mut self) {
        self.0.exchanges.lock().give_back(self.1);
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
    /// With its offset.
    gpu_staging: Option<(usize, HeldBlock)>,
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
fn prepare(heap: &'static Heap, pieces: &mut [Piece]) -> Result<(Draft, Vec<Terms>)> {
    check_overlaps(pieces)?;
    // This keeps the order of adding among equals.
    pieces.sort_by_key(|piece| (piece.pe, piece.side, piece.tag));
    // A commit that has failed may have given them copies.
    pieces.iter_mut().filter(|piece| piece.gpu.is_some()).for_each(|piece| piece.in_a_row = None);
    let (mut draft, mut all_terms, mut next) =
        (Draft { layout: Layout::new(heap, pieces), ..Draft::default() }, Vec::new(), 0);
    let Draft { plan, to_stage, layout } = &mut draft;
    while let Some(with_peer) = pieces[next..].chunk_by(|a, b| a.pe == b.pe).next() {
        let (peer, first) = (with_peer[0].pe, next);
        let is_near =
            peer != heap.my_pe && heap.on_host().unwrap_or(heap.routes.control).direct_address(peer, 0).is_some();
        let (mut messages, mut ranges) = (Vec::new(), Vec::new());
        for message in with_peer.chunk_by(|a, b| (a.side, a.tag) == (b.side, b.tag)) {
            let large = in_a_row(message).filter(|row| is_near && row.len() >= DIRECT_BYTES);
            let in_heap = large.zip(heap.on_host()).filter(|(row, window)| window.addresses().contains(&row.start));
            let our_offset = in_heap.map(|(row, window)| row.start - window.base());
            let (side, tag, bytes) = (message[0].side, message[0].tag, bytes_of(message));
            messages.push(Message { side, tag, bytes, our_offset, their_offset: None });
            ranges.push(next..next + message.len());
            next += message.len();
        }
        match heap.messenger.filter(|_| !is_near) {
            _ if peer == heap.my_pe => plan.own = OwnLink::new(pieces, &ranges, layout)?,
            Some(messenger) => plan.posted.push((peer, PostedLink::new(messenger, pieces, &ranges, layout)?)),
            None => {
                let spare = Spare::new(is_near, pieces, &ranges)?;
                let peer_access = is_near.then(|| PeerAccess::offer(heap, pieces, first..next)).flatten();
                to_stage.insert(peer, ToStage { messages: ranges, spare, peer_access, index: plan.sent.len() });
            }
        }
        let is_staged = to_stage.contains_key(&peer);
        let sends = messages.iter().filter(|message| message.side == Side::Send);
        let stays_on_gpu = peer == heap.my_pe && plan.own.is_none();
        let path = if stays_on_gpu { Path::Gpu } else { heap.routes.control.path_to(peer) };
        plan.sent.push((path, sends.map(|message| message.bytes).fold(0, usize::saturating_add)));
        all_terms.push(Terms { peer, messages, is_staged, our_place: 0, their_place: 0 });
    }
    if !plan.posted.is_empty() {
        let too_many = || {
            Error::Unsupported(format!("{LAST_TAG} exchanges between nodes are live, which is the limit. Free some."))
        };
        let tag = heap.exchanges.lock().take_tag().ok_or_else(too_many)?;
        plan.tag = Some(Tag(heap, tag));
    }
    Ok((draft, all_terms))
}

struct Meeting<'a> {
    gathering: &'a mut Gathering,
    draft: &'a mut Draft,
    staging_bytes: usize,
    /// Whether this PE has a piece on a GPU and, once the PEs have met, whether any has.
    has_gpus: bool,
}

impl Meeting<'_> {
    /// Keeps the peer access that both sides have, takes those links' data out of their terms, and finds room for it.
    fn agree_on_peer_access(&mut self, all_terms: &mut [Terms]) -> Result<()> {
        let mut bytes = 0usize;
        for terms in all_terms.iter_mut().filter(|terms| terms.is_staged) {
            let offer = self.draft.to_stage.get_mut(&terms.peer).and_then(|link| link.peer_access.take());
            let has_theirs = self.swap(terms.peer, &[offer.is_some().into()])? == [1];
            let Some(mut access) = offer.filter(|_| has_theirs) else { continue };
            let is_possible = access.is_possible();
            let theirs = self.swap(terms.peer, &[is_possible.into(), bytes as u64])?;
            if let Some(link) = self.draft.to_stage.get_mut(&terms.peer).filter(|_| is_possible && theirs[0] == 1) {
                (access.places, bytes) = ([bytes, theirs[1] as usize], bytes.saturating_add(access.bytes()));
                (link.peer_access, self.draft.plan.sent[link.index].0) = (Some(access), Path::Gpu);
                (terms.messages, link.messages) = Default::default();
            }
        }
        if self.group().any(bytes > 0)? {
            self.draft.plan.gpu_staging = Some(self.gathering.allocate_gpu_staging(bytes)?);
        }
        Ok(())
    }
}

impl Draft {
    /// Finds the rest of the pieces on GPUs their places, and makes the packer.
    fn finish_layout(&mut self, heap: &Heap, pieces: &mut [Piece]) -> Result<()> {
        let mut layout = std::mem::take(&mut self.layout);
        for ToStage { messages, peer_access, .. } in self.to_stage.values() {
            match (peer_access.as_ref().zip(self.plan.gpu_staging.as_ref()), messages.first().zip(messages.last())) {
                (Some((access, (block, _))), _) => access.lay_out(heap, pieces, *block, &mut layout)?,
                (None, Some((first, last))) => layout.bring_to_host(&mut pieces[first.start..last.end])?,
                (None, None) => {}
            }
        }
        layout.finish(heap).map(|packer| self.plan.packer = packer)
    }
}

impl Parley for Meeting<'_> {
    type Mesh = Mailboxes;

    fn group(&mut self) -> &mut Group<Mailboxes> {
        self.gathering.group()
    }

    fn begin(&mut self, words: [u64; 2]) -> Result<[u64; 2]> {
        let add =
            |ours: &mut [u64], theirs: &[u64]| ours.iter_mut().zip(theirs).for_each(|(a, b)| *a = a.wrapping_add(*b));
        let fill = |cargo: &mut [u64]| cargo.copy_from_slice(&[words[0], words[1], self.has_gpus.into()]);
        let [sums @ .., gpus] =
            self.gathering.begin((COMMIT, &String::new), (3, fill), add, |sums| [sums[0], sums[1], sums[2]])?;
        self.has_gpus = gpus > 0;
        Ok(sums)
    }

    fn swap(&mut self, peer: Pe, ours: &[u64]) -> Result<Vec<u64>> {
        let (mut theirs, group) = (ours.to_vec(), self.gathering.group());
        group.messages += 1;
        group.mesh.pipes.swap_slices(Some((peer, ours)), Some((peer, &mut theirs)));
        Ok(theirs)
    }

    fn set_aside(&mut self, all_terms: &mut [Terms], any_is_staged: bool) -> Result<()> {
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
            let Staging { segment, offset, .. } =
                self.draft.plan.staging.insert(self.gathering.allocate_staging(self.staging_bytes)?);
            for Terms { messages, our_place, .. } in all_terms.iter().filter(|terms| terms.is_staged) {
                // SAFETY: the area lies in the new block, and the neighbour is told of it after this.
                unsafe { Area::of(messages, Side::Send).clear(segment.base() + *offset + *our_place as usize) };
            }
        }
        Ok(())
    }
}

/// Sorts `pieces`, which the plan then refers to. Collective, also where there is an error in their place.
///
/// # Safety
/// The pieces' buffers are live whenever the plan is under way.
pub unsafe fn commit(heap: &'static Heap, pieces: Result<&mut [Piece]>) -> Result<Plan> {
    let prepared = pieces.and_then(|pieces| Ok((prepare(heap, pieces)?, pieces)));
    let sent = prepared.iter().flat_map(|((draft, _), _)| &draft.plan.sent);
    let sent = sent.map(|&(_, bytes)| bytes).fold(0, usize::saturating_add);
    heap.gather("symmap_exchange_commit", sent, |gathering| {
        let ((mut draft, mut all_terms), pieces) = prepared.map_err(|error| gathering.refuse(error))?;
        let (began, earlier_messages) = (heap.trace.now(), gathering.group().messages);
        let has_gpus = pieces.iter().any(|piece| piece.gpu.is_some());
        let mut meeting = Meeting { gathering, draft: &mut draft, staging_bytes: 0, has_gpus };
        matching::commit(&mut meeting, &mut all_terms)?;
        let Meeting { staging_bytes, has_gpus, .. } = meeting;
        if has_gpus {
            gathering.group().all_succeed(draft.finish_layout(heap, pieces))?;
        }
        let (Draft { mut plan, mut to_stage, .. }, messages) = (draft, gathering.group().messages - earlier_messages);

        let mut connected = Ok(());
        for terms in &all_terms {
            if let Some((ToStage { messages, spare, .. }, staging)) =
                to_stage.remove(&terms.peer).zip(plan.staging.as_ref())
            {
                plan.staged.push((terms.peer, StagedLink::new(staging, terms, &messages, spare)));
            } else if let Ok(index) = plan.posted.binary_search_by_key(&terms.peer, |(peer, _)| *peer) {
                let (link, tags) = (&mut plan.posted[index].1, [terms.their_place as u16, terms.our_place as u16]);
                // SAFETY: as the caller promises.
                connected = connected.and_then(|()| unsafe { link.connect(terms.peer, tags) });
            }
        }
        // Only a job that needs the library's progress has posted links.
        if heap.waiter.needs_progress {
            connected = gathering.group().all_succeed(connected);
        }
        connected?;
        plan.number = heap.exchanges.lock().count_commit();
        let commit = Commit { exchange: plan.number, neighbours: all_terms.len(), messages, staging_bytes };
        heap.trace.since(began, || Event::Commit(commit.into()));
        Ok(plan)
    })
}
