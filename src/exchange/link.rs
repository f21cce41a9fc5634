//! Links: what carries an exchange's data between this PE and one neighbour, in both directions.
//!
//! | The neighbour is | Link |
//! |---|---|
//! | the PE itself | [`SelfLink`](super::self_link::SelfLink) |
//! | intra-node | [`StagedLink`](super::staged_link::StagedLink) |
//! | inter-node, or anywhere if MPI carries the device's memory | [`MessageLink`](super::message_link::MessageLink) |
//! | inter-node, and the transport has no point-to-point messages | [`OneSidedLink`](super::one_sided_link::OneSidedLink) |

use super::step::Step;
use crate::base::error::Result;
use crate::base::ids::Pe;

/// A link with one neighbour. In each step of the exchange it is started once, polled until it is complete, and then unpacked.
/// No method waits for the neighbour.
pub trait Link {
    fn peer(&self) -> Pe;

    /// Makes room for steps of up to `arrays` arrays. A new link has room for one. After a failure, it is as usable as before.
    fn reserve(&mut self, arrays: usize) -> Result<()>;

    /// Packs the sends of `step`, and starts them.
    ///
    /// # Safety
    /// The commit has succeeded, and the step's pieces are those that the link was made for. Their buffers and its arrays are
    /// live, the link has room for those, and the step before this one is complete.
    unsafe fn start(&mut self, step: &Step) -> Result<()>;

    /// Once `step` is complete in both directions, gives the number of arrays on which the neighbour has started it.
    ///
    /// # Safety
    /// As for [`start`](Self::start), which was called for this step.
    unsafe fn poll(&mut self, step: &Step) -> Result<Option<usize>>;

    /// Unpacks what has not landed in place.
    ///
    /// # Safety
    /// A poll has found `step` complete, with as many arrays on both sides.
    unsafe fn unpack(&mut self, step: &Step);
}

/// A neighbour that has started a step on another number of arrays. Nothing of its is unpacked, but a long message may have landed in place.
#[derive(Clone, Copy)]
pub struct CountMismatch {
    pub pe: Pe,
    pub arrays: usize,
}

/// What the polls of all links share.
#[derive(Default)]
pub struct Arrivals {
    /// Whether the caller unpacks the links itself, once all are complete.
    pub are_unpacked_later: bool,
    pub mismatch: Option<CountMismatch>,
}

struct Entry<L> {
    link: L,
    /// The last step that it has completed.
    completed: u64,
}

/// An exchange's links of one kind. Each kind has a list of its own, so that a poll involves no dynamic dispatch.
pub struct Links<L>(Vec<Entry<L>>);

impl<L> Default for Links<L> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<L: Link> Links<L> {
    /// Adds a link, and gives its index.
    pub fn push(&mut self, link: L) -> usize {
        self.0.push(Entry { link, completed: 0 });
        self.0.len() - 1
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut L> {
        self.0.iter_mut().map(|entry| &mut entry.link)
    }

    pub fn get_mut(&mut self, index: usize) -> &mut L {
        &mut self.0[index].link
    }

    pub fn reserve(&mut self, arrays: usize) -> Result<()> {
        self.iter_mut().try_for_each(|link| link.reserve(arrays))
    }

    /// # Safety
    /// As for [`Link::start`].
    #[inline(always)]
    pub unsafe fn start(&mut self, step: &Step) -> Result<()> {
        // SAFETY: as the caller promises.
        self.iter_mut().try_for_each(|link| unsafe { link.start(step) })
    }

    /// Polls each link that is not yet complete, and unpacks those that now are. Gives the neighbour of one that still isn't.
    ///
    /// # Safety
    /// As for [`Link::poll`].
    #[inline(always)]
    pub unsafe fn poll(&mut self, step: &Step, arrivals: &mut Arrivals) -> Result<Option<Pe>> {
        let mut awaited = None;
        for Entry { link, completed } in self.0.iter_mut().filter(|entry| entry.completed != step.number) {
            // SAFETY: as the caller promises.
            let Some(arrays) = unsafe { link.poll(step) }? else {
                awaited = Some(link.peer());
                continue;
            };
            *completed = step.number;
            if arrays != step.arrays.len() {
                arrivals.mismatch = Some(CountMismatch { pe: link.peer(), arrays });
            } else if !arrivals.are_unpacked_later {
                // SAFETY: the poll has just found the step complete.
                step.packing.time(
                    #[inline(always)]
                    || unsafe { link.unpack(step) },
                );
            }
        }
        Ok(awaited)
    }
}
