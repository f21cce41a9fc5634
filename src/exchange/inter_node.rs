//! An exchange's links with other nodes. The [progress thread](crate::transport::progress_thread) drives them too, between the
//! start and the wait, so they are behind a lock. That thread only moves data into the links' buffers, or into pieces that take it
//! in place. It never packs or unpacks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::link::{Arrivals, Link, Links};
use super::message_link::MessageLink;
use super::one_sided_link::OneSidedLink;
use super::step::Step;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::sys::locks::{Mutex, MutexGuard};
use crate::team::Team;
use crate::transport::progress_thread::{ProgressTask, ProgressThread};
use crate::transport::wait::Waiter;

/// A start wakes the progress thread only if the program took at least this long to come to its wait in one of the last 8 steps.
const LEAST_OVERLAP: Duration = Duration::from_micros(50);

/// Nor does it for a step that carries less than this, which a library sends with no further call.
const LEAST_OVERLAPPED_BYTES: usize = 8 << 10;

/// Only one of the two lists is used.
#[derive(Default)]
pub struct InterNodeLinks {
    pub by_messages: Links<MessageLink>,
    pub one_sided: Links<OneSidedLink>,
}

#[derive(Default)]
struct State {
    links: InterNodeLinks,
    /// Whether a step is under way, and the program has not come to its wait.
    is_thread_driving: bool,
    /// What has gone wrong on the progress thread. The next poll gives it.
    failure: Option<Error>,
}

struct Shared {
    state: Mutex<State>,
    waiter: Waiter,
}

impl ProgressTask for Shared {
    fn is_due(&self) -> bool {
        // A neighbour's get may come after this PE's wait, and some libraries need a call for it here too.
        self.state.try_lock().is_some_and(|state| state.is_thread_driving || !state.links.one_sided.is_empty())
    }

    fn advance(&self) -> bool {
        // If the lock is held, the program is driving the links itself.
        let Some(mut state) = self.state.try_lock() else { return false };
        // Nothing tells when a neighbour's get is over.
        let mut needs_more = !state.links.one_sided.is_empty();
        if needs_more {
            self.waiter.library.progress();
        }
        if !state.is_thread_driving {
            return false;
        }
        let InterNodeLinks { by_messages, one_sided } = &mut state.links;
        let outcomes = by_messages.iter_mut().map(MessageLink::advance);
        let outcome = outcomes.chain(one_sided.iter_mut().map(OneSidedLink::advance)).try_for_each(|outcome| {
            needs_more |= outcome?.is_none();
            Ok(())
        });
        state.is_thread_driving = needs_more && outcome.is_ok();
        state.failure = outcome.err();
        state.is_thread_driving
    }
}

pub struct InterNode {
    shared: Arc<Shared>,
    team: Arc<Team>,
    thread: Option<ProgressThread>,
    /// What a step sends or receives of each array, whichever is more.
    bytes: usize,
    /// When this step was started, until the program comes to its wait. It is kept only where there is a thread to wake.
    started: Option<Instant>,
    /// A bit for each of the last steps in which the program has left time for the thread, the latest lowest.
    overlap_history: u8,
}

impl InterNode {
    pub fn new(team: &Arc<Team>, links: InterNodeLinks, bytes: usize) -> Result<Self> {
        let shared = Arc::new(Shared { state: Mutex::new(State { links, ..State::default() }), waiter: team.waiter });
        let thread = ProgressThread::register(team.waiter.library, Arc::downgrade(&shared) as _)?;
        Ok(Self { shared, team: team.clone(), thread, bytes, started: None, overlap_history: 1 })
    }

    pub fn has_progress_thread(&self) -> bool {
        self.thread.is_some()
    }

    pub fn links(&self) -> impl std::ops::DerefMut<Target = InterNodeLinks> {
        MutexGuard::map(self.shared.state.lock(), |state| &mut state.links)
    }

    /// Fails if this thread may not use the library.
    pub fn check_thread(&self) -> Result<()> {
        self.team.context.point_to_point.as_ref().map_or(Ok(()), |messages| messages.check_thread())
    }

    /// Starts `step` on every link. `pack_on_devices` is called once the receives are posted.
    ///
    /// # Safety
    /// As for [`Link::start`].
    pub unsafe fn start(&mut self, step: &Step, pack_on_devices: impl FnOnce() -> Result<()>) -> Result<()> {
        let state = &mut *self.shared.state.lock();
        let InterNodeLinks { by_messages, one_sided } = &mut state.links;
        // SAFETY: the caller's promise is what each of these calls needs.
        unsafe {
            by_messages.iter_mut().try_for_each(|link| link.start_receives(step))?;
            pack_on_devices()?;
            by_messages.start(step)?;
            one_sided.start(step)?;
        }
        state.is_thread_driving = true;
        Ok(())
    }

    /// Leaves a step of so many `arrays` to the progress thread, as the start returns.
    pub fn hand_to_thread(&mut self, arrays: usize) {
        if let Some(thread) =
            self.thread.as_ref().filter(|_| self.bytes.saturating_mul(arrays) >= LEAST_OVERLAPPED_BYTES)
        {
            if self.overlap_history != 0 {
                thread.wake();
            }
            self.started = Some(Instant::now());
        }
    }

    /// Notes that the program has come to its wait, or will never finish the step.
    pub fn take_from_thread(&mut self) {
        if self.thread.is_some() {
            self.shared.state.lock().is_thread_driving = false;
        }
        if let Some(started) = self.started.take() {
            self.overlap_history = self.overlap_history << 1 | u8::from(started.elapsed() >= LEAST_OVERLAP);
        }
    }

    /// As [`Links::poll`].
    ///
    /// # Safety
    /// As for [`Link::poll`].
    pub unsafe fn poll(&mut self, step: &Step, arrivals: &mut Arrivals) -> Result<Option<Pe>> {
        let State { links, failure, is_thread_driving } = &mut *self.shared.state.lock();
        if let Some(error) = failure.take() {
            return Err(error);
        }
        // SAFETY: the caller's promise is what each of these calls needs.
        let awaited = unsafe { links.by_messages.poll(step, arrivals)?.or(links.one_sided.poll(step, arrivals)?) };
        *is_thread_driving &= awaited.is_some();
        Ok(awaited)
    }

    /// Unpacks the link with this `index`.
    ///
    /// # Safety
    /// As for [`Link::unpack`].
    pub unsafe fn unpack(&mut self, index: usize, step: &Step) {
        let InterNodeLinks { by_messages, one_sided } = &mut *self.links();
        // SAFETY: as the caller promises.
        unsafe {
            if by_messages.is_empty() {
                one_sided.get_mut(index).unpack(step)
            } else {
                by_messages.get_mut(index).unpack(step)
            }
        }
    }
}

impl Drop for InterNode {
    /// The progress thread may hold the shared state a little longer. The links end now, before the staging memory that they use.
    fn drop(&mut self) {
        // In a forked child, the lock may be held for good.
        if self.team.is_open() {
            *self.shared.state.lock() = State::default();
        }
    }
}
