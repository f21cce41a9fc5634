//! The calls that make up a step: a start, any number of tests, and a wait.

use std::ops::Range;
use std::time::Instant;

use super::link::CountMismatch;
use super::observer::EndedWait;
use super::state::{Exchange, State, misuse};
use super::step::Step;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::stopwatch::Stopwatch;
use crate::diag::watchdog::{Activity, Polling, WaitLimits};
use crate::lookup::Region;
use crate::settings::Settings;
use crate::transport::wait::Waiter;

#[cold]
fn broken() -> Error {
    misuse("an earlier error has left the exchange halfway through a step. Free it, and build a new one.")
}

impl Exchange {
    /// Starts the next step of an exchange with no base. It never waits for a neighbour.
    #[inline]
    pub fn start(&mut self) -> Result<()> {
        self.check_idle()?;
        if self.base().is_some() {
            return Err(misuse(
                "the exchange is a halo, or has a base. Name its arrays, with symmap_exchange_start_on().",
            ));
        }
        let began = self.team.instruments.now();
        self.ranges.check(true)?;
        // SAFETY: the pieces' buffers are live.
        unsafe { self.start_links(began) }
    }

    /// Starts the next step on `count` arrays, each of which takes the place of the base. It never waits for a neighbour. If an array
    /// is refused, nothing has been written, and the exchange is as it was.
    ///
    /// # Safety
    /// `locate` gives the region of the bytes at some offsets from the array that has an index. If that is plain memory, it stays
    /// valid until the step is complete.
    #[inline]
    pub unsafe fn start_on(
        &mut self,
        count: usize,
        locate: impl FnMut(usize, Range<isize>) -> Result<Region>,
    ) -> Result<()> {
        self.check_idle()?;
        let Some(base) = &self.description.base else {
            return Err(misuse(
                "the exchange is tied to the arrays of its pieces. Call symmap_exchange_set_base() before the first piece, or \
                 start it with symmap_exchange_start().",
            ));
        };
        let began = self.team.instruments.now();
        self.arrays.look_up(base, self.team.context.data_window, count, locate)?;
        self.plan.prepare_for(&self.team, &self.description.pieces, &mut self.arrays.all)?;
        self.arrays.show_in(&self.ranges.status);
        // SAFETY: the arrays have just been looked up.
        unsafe { self.start_links(began) }
    }

    #[inline(always)]
    fn check_idle(&self) -> Result<()> {
        self.team.check_open()?;
        match self.state {
            State::Idle | State::Tested => self.plan.inter_node.as_ref().map_or(Ok(()), |links| links.check_thread()),
            State::Uncommitted => {
                Err(misuse("the exchange is not committed. Commit it on every PE before its first start."))
            }
            State::Started => Err(misuse("the exchange is already started. Wait for it before the next start.")),
            State::Broken => Err(broken()),
        }
    }

    /// # Safety
    /// The exchange is idle, and its arrays and its pieces' buffers are live.
    #[inline]
    unsafe fn start_links(&mut self, began: Option<Instant>) -> Result<()> {
        // It stays broken if a link fails below.
        self.set_state(State::Broken);
        self.step += 1;
        self.last_awaited = None;
        self.has_failed = false;
        let packing = &Stopwatch::new(false);
        let step = &Step::new(self.step, &self.description.pieces, &self.arrays.all, self.plan.receipt, packing);
        // SAFETY: as the caller promises.
        unsafe { self.plan.start(&self.team, step) }?;
        if let Some((observer, began)) = self.observer.as_mut().zip(began) {
            observer.note_start(&self.team, &self.plan, self.arrays.all.len(), began);
        }
        self.set_state(State::Started);
        Ok(())
    }

    /// Checks that a test or a wait may follow, and that the pieces' buffers are still live. Says whether the step is under way.
    #[inline(always)]
    fn check_started(&mut self) -> Result<bool> {
        self.team.check_open()?;
        match self.state {
            State::Started => match self.ranges.check(false) {
                Ok(()) => Ok(true),
                Err(error) => {
                    self.set_state(State::Broken);
                    Err(error)
                }
            },
            State::Tested => Ok(false),
            State::Broken => Err(broken()),
            State::Uncommitted | State::Idle => {
                Err(misuse("the exchange is not started. Start it before each wait or test."))
            }
        }
    }

    /// Polls the links, and gives a neighbour that is still awaited. Call it only if [`check_started`](Self::check_started) has
    /// found the step under way.
    #[inline(always)]
    fn poll_links(&mut self, packing: &Stopwatch) -> Result<Option<Pe>> {
        let step = &Step::new(self.step, &self.description.pieces, &self.arrays.all, self.plan.receipt, packing);
        // SAFETY: the exchange is started, and its arrays and its pieces' buffers are live.
        let awaited = unsafe { self.plan.poll(step) }.inspect_err(|_| self.has_failed = true)?;
        self.last_awaited = awaited.or(self.last_awaited);
        Ok(awaited)
    }

    /// Unpacks the pieces on devices, and gives the outcome once that is done. Call it only when every link is complete.
    #[inline(always)]
    fn poll_unpack(&mut self) -> Option<Result<()>> {
        if !self.plan.has_packers() {
            return Some(Ok(()));
        }
        let packing = &Stopwatch::new(false);
        let step = &Step::new(self.step, &self.description.pieces, &self.arrays.all, self.plan.receipt, packing);
        // SAFETY: the callers have checked that the pieces' buffers are live, and that the links are complete.
        let outcome = unsafe { self.plan.poll_devices(step) }?;
        if outcome.is_err() {
            self.set_state(State::Broken);
        }
        Some(outcome)
    }

    /// What a wait for the neighbour `pe` tells the watchdog.
    #[cold]
    fn activity(&self, pe: Pe) -> Activity {
        let lacks_thread = self.plan.inter_node.as_ref().is_some_and(|links| !links.has_progress_thread());
        Activity::Neighbour { pe, exchange: self.name, needs_its_calls: lacks_thread && self.plan.is_inter_node(pe) }
    }

    /// Ends a step that is complete, and fails if a neighbour has had another number of arrays.
    #[inline(always)]
    fn finish_step(&mut self, state: State) -> Result<()> {
        match self.plan.arrivals.mismatch {
            None => {
                self.set_state(state);
                Ok(())
            }
            Some(mismatch) => Err(self.refuse_step(mismatch)),
        }
    }

    #[cold]
    fn refuse_step(&mut self, CountMismatch { pe, arrays }: CountMismatch) -> Error {
        self.set_state(State::Idle);
        Error::Argument(format!(
            "the numbers of arrays differ: {} has started the exchange on {}, but its neighbour {pe} on {arrays}. Give neighbours the \
             same number in each step.",
            self.team.members.my_pe,
            self.arrays.all.len()
        ))
    }

    #[inline(always)]
    fn note_wait(&mut self, began: Option<Instant>, packing: &Stopwatch, is_test: bool, is_complete: bool) {
        if let Some((observer, began)) = self.observer.as_ref().zip(began) {
            let last = self.last_awaited.filter(|_| is_complete);
            observer.note_wait(&self.team, EndedWait { began, packing: packing.total(), last, is_test });
        }
    }

    /// Makes progress on the step, and says whether it is complete.
    pub fn test(&mut self) -> Result<bool> {
        if !self.check_started()? {
            return Ok(true);
        }
        let began = self.team.instruments.now();
        let packing = &Stopwatch::new(began.is_some());
        let waiter = self.team.waiter;
        let mut awaited = None;
        let outcome = waiter.once(|| {
            awaited = match self.poll_links(packing) {
                Ok(awaited) => awaited,
                Err(error) => return Some(Err(error)),
            };
            if awaited.is_none() { packing.time(|| self.poll_unpack()) } else { None }
        });
        let is_complete = outcome.transpose()?.is_some();
        self.note_wait(began, packing, true, is_complete);
        if is_complete {
            if let Some(inter_node) = &mut self.plan.inter_node {
                inter_node.take_from_thread();
            }
            self.finish_step(State::Tested)?;
        } else if let Some(pe) = awaited {
            let activity = self.activity(pe);
            self.polling.take_if(|(step, _)| *step != self.step);
            let (_, polling) = self.polling.get_or_insert_with(|| (self.step, Polling::default()));
            let Settings { warn_after, timeout, .. } = *self.team.context.settings;
            polling.note_failure(activity, WaitLimits { warn_after, timeout });
        }
        Ok(is_complete)
    }

    /// Waits until the step is complete.
    #[inline]
    pub fn wait(&mut self) -> Result<()> {
        if !self.check_started()? {
            self.set_state(State::Idle);
            return Ok(());
        }
        let began = self.team.instruments.now();
        let packing = &Stopwatch::new(began.is_some());
        if let Some(inter_node) = &mut self.plan.inter_node {
            inter_node.take_from_thread();
        }
        let mut awaited = self.poll_links(packing)?;
        // Each neighbour gets a wait of its own, so that the watchdog can name the one that is late.
        while let Some(pe) = awaited {
            let tests_messages = self.plan.tag.is_some() && self.plan.is_inter_node(pe);
            let waiter = Waiter { polls_progress: tests_messages, ..self.team.waiter };
            awaited = waiter.until_with(
                self,
                |this| Some(this.activity(pe)),
                |this| match this.poll_links(packing) {
                    Ok(Some(same)) if same == pe => None,
                    changed => Some(changed),
                },
            )?;
        }
        if self.plan.has_packers() {
            let waiter = self.team.waiter;
            packing.time(|| waiter.until(|| None, || self.poll_unpack()))?;
        }
        self.note_wait(began, packing, false, true);
        self.finish_step(State::Idle)
    }
}
