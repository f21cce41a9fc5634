//! The commit: from pieces to a link with each neighbour.

use std::collections::BTreeMap;
use std::ops::Range;

use super::area::Area;
use super::own::OwnLink;
use super::piece::{Piece, bytes_of, check_overlaps, in_a_row};
use super::posted::PostedLink;
use super::staged::{DIRECT_BYTES, Spare, StagedLink};
use crate::agreement::Group;
use crate::agreement::matching::{self, Message, Parley, Side, Terms};
use crate::error::{Error, Result};
use crate::heap::trace::{Commit, Event};
use crate::heap::{Gathering, Heap, Mailboxes, Staging};
use crate::ids::Pe;
use crate::patterns::collectives::COMMIT;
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
    pub sent: Vec<(Pe, usize)>,
    tag: Option<Tag>,
    staging: Option<Staging>,
}

/// For each neighbour that data is staged for: the pieces of each message, and its spare memory.
type ToStage = BTreeMap<Pe, (Vec<Range<usize>>, Spare)>;

/// All that can fail on one PE alone, before the PEs meet.
fn prepare(heap: &'static Heap, pieces: &mut [Piece]) -> Result<(Plan, Vec<Terms>, ToStage)> {
    check_overlaps(pieces)?;
    // This keeps the order of adding among equals.
    pieces.sort_by_key(|piece| (piece.pe, piece.side, piece.tag));
    let (mut plan, mut all_terms, mut to_stage, mut next) = (Plan::default(), Vec::new(), ToStage::new(), 0);
    for with_peer in pieces.chunk_by(|a, b| a.pe == b.pe) {
        let peer = with_peer[0].pe;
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
            _ if peer == heap.my_pe => plan.own = Some(OwnLink::new(pieces, &ranges)?),
            Some(messenger) => plan.posted.push((peer, PostedLink::new(messenger, pieces, &ranges)?)),
            None => {
                let spare = Spare::new(is_near, pieces, &ranges)?;
                to_stage.insert(peer, (ranges, spare));
            }
        }
        let is_staged = to_stage.contains_key(&peer);
        let sends = messages.iter().filter(|message| message.side == Side::Send);
        plan.sent.push((peer, sends.map(|message| message.bytes).fold(0, usize::saturating_add)));
        all_terms.push(Terms { peer, messages, is_staged, our_place: 0, their_place: 0 });
    }
    if !plan.posted.is_empty() {
        let too_many = || {
            Error::Unsupported(format!("{LAST_TAG} exchanges between nodes are live, which is the limit. Free some."))
        };
        let tag = heap.exchanges.lock().take_tag().ok_or_else(too_many)?;
        plan.tag = Some(Tag(heap, tag));
    }
    Ok((plan, all_terms, to_stage))
}

struct Meeting<'a> {
    gathering: &'a mut Gathering,
    plan: &'a mut Plan,
    staging_bytes: usize,
}

impl Parley for Meeting<'_> {
    type Mesh = Mailboxes;

    fn group(&mut self) -> &mut Group<Mailboxes> {
        self.gathering.group()
    }

    fn begin(&mut self, words: [u64; 2]) -> Result<[u64; 2]> {
        let add =
            |ours: &mut [u64], theirs: &[u64]| ours.iter_mut().zip(theirs).for_each(|(a, b)| *a = a.wrapping_add(*b));
        self.gathering
            .begin((COMMIT, &String::new), (2, |cargo| cargo.copy_from_slice(&words)), add, |sums| [sums[0], sums[1]])
    }

    fn swap(&mut self, peer: Pe, ours: &[u64]) -> Result<Vec<u64>> {
        let (mut theirs, group) = (ours.to_vec(), self.gathering.group());
        group.messages += 1;
        group.mesh.pipes.swap_words(Some((peer, ours)), Some((peer, &mut theirs))).map(|_| theirs)
    }

    fn set_aside(&mut self, all_terms: &mut [Terms], any_is_staged: bool) -> Result<()> {
        for terms in all_terms.iter_mut() {
            terms.our_place = self.plan.tag.as_ref().map_or(0, |tag| tag.1.into());
            if terms.is_staged {
                terms.our_place = self.staging_bytes as u64;
                self.staging_bytes = self.staging_bytes.saturating_add(Area::of(&terms.messages, Side::Send).bytes());
            }
        }
        if any_is_staged {
            let Staging { segment, offset, .. } =
                self.plan.staging.insert(self.gathering.allocate_staging(self.staging_bytes)?);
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
    let prepared = pieces.and_then(|pieces| prepare(heap, pieces));
    let sent =
        prepared.iter().flat_map(|(plan, ..)| &plan.sent).map(|&(_, bytes)| bytes).fold(0, usize::saturating_add);
    heap.gather("symmap_exchange_commit", sent, |gathering| {
        let (mut plan, mut all_terms, mut to_stage) = prepared.map_err(|error| gathering.refuse(error))?;
        let (began, earlier_messages) = (heap.trace.now(), gathering.group().messages);
        let mut meeting = Meeting { gathering, plan: &mut plan, staging_bytes: 0 };
        matching::commit(&mut meeting, &mut all_terms)?;
        let (staging_bytes, messages) = (meeting.staging_bytes, gathering.group().messages - earlier_messages);

        for terms in &all_terms {
            if let Some(((ranges, spare), staging)) = to_stage.remove(&terms.peer).zip(plan.staging.as_ref()) {
                plan.staged.push((terms.peer, StagedLink::new(staging, terms, &ranges, spare)));
            } else if let Ok(index) = plan.posted.binary_search_by_key(&terms.peer, |(peer, _)| *peer) {
                // SAFETY: as the caller promises.
                unsafe {
                    plan.posted[index].1.connect(terms.peer, [terms.their_place as u16, terms.our_place as u16])
                }?;
            }
        }
        plan.number = heap.exchanges.lock().count_commit();
        let commit = Commit { exchange: plan.number, neighbours: all_terms.len(), messages, staging_bytes };
        heap.trace.since(began, || Event::Commit(commit.into()));
        Ok(plan)
    })
}
