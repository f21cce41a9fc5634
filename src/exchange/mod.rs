//! Exchanges: pieces of arrays that are described once, and then sent and received any number of times.
//!
//! A program adds *pieces*, each a [`Shape`] at an address, with a neighbour and a tag. The collective *commit* matches them
//! with the neighbours' pieces, and makes a *plan*: a [link] for each neighbour, and a [packer] if any piece is on a GPU. From
//! then on, each *step* is a start and a wait, and involves only the neighbours.
//!
//! This file holds the states of an exchange, and refuses the calls that don't fit them.

mod commit;
mod gpu_packer;
mod handshake;
mod link;
mod link_block;
mod message_link;
mod move_table;
mod one_sided_link;
mod overlaps;
mod packer;
mod peer_access;
mod piece;
mod plan;
#[cfg(test)]
mod scaling;
mod self_link;
mod shape;
mod staged_link;
mod store_samples;

use std::sync::Arc;

use piece::Piece;
pub use piece::PieceSide;
use plan::ExchangePlan;
pub use shape::Shape;

use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::trace::Event;
use crate::diag::watchdog::{Activity, Polling, WaitLimits};
use crate::lookup::{Region, ValidatedRanges};
use crate::settings::Settings;
use crate::team::{Collective, ExchangeStage, Instruments, Team};
use crate::transport::wait::Waiter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Uncommitted,
    Idle,
    Started,
    /// A test has found it complete. A wait may follow, and need not.
    Tested,
    /// A step has failed halfway. It can only be freed.
    Broken,
}

/// What a piece is matched by: a send to `pe` pairs with that PE's receive from this one under the same `tag`.
pub struct Pairing {
    pub side: PieceSide,
    /// The neighbour, unchecked. A negative number means that there is none.
    pub pe: i64,
    pub tag: i32,
}

pub struct Exchange {
    team: Arc<Team>,
    state: State,
    /// How often it has been started.
    step: u64,
    pieces: Vec<Piece>,
    plan: ExchangePlan,
    /// Tells if a buffer that holds a piece has been freed.
    ranges: ValidatedRanges,
    /// The latest step in which a test found it incomplete, and the watchdog's record of that step's tests.
    polling: Option<(u64, Polling)>,
}

#[cold]
fn misuse(text: &str) -> Error {
    Error::Argument(text.into())
}

#[cold]
fn broken() -> Error {
    misuse("an earlier error has left the exchange halfway through a step. Free it, and build a new one.")
}

impl Exchange {
    /// An exchange on `team` with no pieces yet. `ranges` will watch the buffers that its pieces lie in.
    pub fn new(team: Arc<Team>, ranges: ValidatedRanges) -> Self {
        Self {
            team,
            state: State::Uncommitted,
            step: 0,
            pieces: Vec::new(),
            plan: ExchangePlan::default(),
            ranges,
            polling: None,
        }
    }

    /// Adds a piece, unless it has no neighbour or no bytes. `shape` is called only if there is a neighbour. `locate` is called
    /// only for a piece that is added, with the shape's extent.
    ///
    /// # Safety
    /// `locate` gives the region of that extent. Either it adds the region to the validated ranges, or the region is live whenever
    /// the exchange is under way. If it is plain memory, it can then be read (send) or written (receive).
    pub unsafe fn add(
        &mut self,
        Pairing { side, pe, tag }: Pairing,
        shape: impl FnOnce(&Team) -> Result<Shape>,
        locate: impl FnOnce(&mut ValidatedRanges, std::ops::Range<isize>) -> Result<Region>,
    ) -> Result<()> {
        self.team.check_open()?;
        if self.state != State::Uncommitted {
            return Err(misuse(
                "the exchange is already committed. Add every piece before the commit, or build a new exchange.",
            ));
        }
        if pe < 0 {
            return Ok(());
        }
        let pe = self.team.members.check_pe(pe)?;
        let shape = shape(&self.team)?;
        if shape.bytes() > 0 {
            let region = locate(&mut self.ranges, shape.extent())?;
            self.pieces.push(Piece::new(side, pe, tag, shape, region)?);
        }
        Ok(())
    }

    pub fn team(&self) -> &Team {
        &self.team
    }

    /// Matches the pieces with the neighbours', and makes the plan. After a failure, the exchange is as it was. Collective.
    pub fn commit(&mut self) -> Result<()> {
        self.team.check_open()?;
        if self.state != State::Uncommitted {
            let error = misuse("the exchange is already committed. Commit it once, and start it any number of times.");
            return Err(Collective::Commit.refuse(&self.team, error));
        }
        // SAFETY: a start checks the validated ranges, and the caller of `add` has vouched for the other pieces.
        self.plan = unsafe { commit::commit(&self.team, &mut self.pieces, self.ranges.status.clone()) }?;
        self.state = State::Idle;
        Ok(())
    }

    /// What a wait for the neighbour `pe` tells the watchdog.
    fn activity(team: &Team, plan_number: u64, pe: Pe) -> Activity {
        Activity::Neighbour { pe, exchange: plan_number, team: team.members.name }
    }

    /// Whether data may be moving, so that the program must leave the pieces alone.
    pub fn is_started(&self) -> bool {
        matches!(self.state, State::Started | State::Broken)
    }

    /// Whether a wait is due.
    pub fn can_be_waited_for(&self) -> bool {
        self.state == State::Started
    }

    #[inline(always)]
    fn set_state(&mut self, state: State) {
        self.state = state;
        self.ranges.status.set_stage(match state {
            State::Started => ExchangeStage::Started,
            State::Broken => ExchangeStage::Abandoned,
            State::Uncommitted | State::Idle | State::Tested => ExchangeStage::Idle,
        });
    }

    /// Starts the next step. It never waits for a neighbour.
    #[inline]
    pub fn start(&mut self) -> Result<()> {
        self.team.check_open()?;
        let Instruments { trace, traffic } = self.team.instruments;
        match self.state {
            State::Uncommitted => {
                return Err(misuse("the exchange is not committed. Commit it on every PE before its first start."));
            }
            State::Started => {
                return Err(misuse("the exchange is already started. Wait for it before the next start."));
            }
            State::Broken => return Err(broken()),
            State::Idle | State::Tested => self.ranges.check(true)?,
        }
        self.plan.check_thread()?;
        let began = trace.now();
        // It stays broken if a link fails below.
        self.set_state(State::Broken);
        self.step += 1;
        // SAFETY: the pieces' buffers are live, and the last step is complete.
        unsafe { self.plan.start(&self.team, &self.pieces, self.step) }?;
        if traffic.is_on() {
            for sent in &self.plan.sent {
                traffic.count(|| sent.path, sent.bytes);
            }
        }
        trace.since(began, || Event::ExchangeStart(self.plan.number));
        self.set_state(State::Started);
        Ok(())
    }

    /// Polls the links, and gives a neighbour that is still awaited.
    #[inline(always)]
    fn poll_links(&mut self) -> Result<Option<Pe>> {
        // SAFETY: the callers have checked that the exchange is started, and that the pieces' buffers are live.
        unsafe { self.plan.poll(&self.pieces, self.step) }
    }

    /// Unpacks the pieces on GPUs, and gives the outcome once that is done. Call it only when every link is complete.
    #[inline(always)]
    fn poll_unpack(&mut self) -> Option<Result<()>> {
        let Some(packer) = &mut self.plan.packer else { return Some(Ok(())) };
        // SAFETY: the callers have checked that the pieces' buffers are live, and that the links are complete.
        let outcome = unsafe { packer.poll_unpack(self.step) }?;
        if outcome.is_err() {
            self.set_state(State::Broken);
        }
        Some(outcome)
    }

    /// Checks that a test or a wait may follow, and that the pieces' buffers are still live.
    #[inline]
    fn check_started(&mut self) -> Result<()> {
        self.team.check_open()?;
        match self.state {
            State::Started => {
                let checked = self.ranges.check(false);
                if checked.is_err() {
                    self.set_state(State::Broken);
                }
                checked
            }
            State::Broken => Err(broken()),
            State::Tested => Ok(()),
            State::Uncommitted | State::Idle => {
                Err(misuse("the exchange is not started. Start it before each wait or test."))
            }
        }
    }

    /// Makes progress on the step, and says whether it is complete.
    pub fn test(&mut self) -> Result<bool> {
        self.check_started()?;
        let waiter = self.team.waiter;
        let mut awaited = None;
        let outcome = waiter.once(|| {
            awaited = match self.poll_links() {
                Ok(awaited) => awaited,
                Err(error) => return Some(Err(error)),
            };
            if awaited.is_none() { self.poll_unpack() } else { None }
        });
        let is_complete = outcome.transpose()?.is_some();
        if is_complete {
            self.set_state(State::Tested);
        } else if let Some(pe) = awaited {
            self.polling.take_if(|(step, _)| *step != self.step);
            let (_, polling) = self.polling.get_or_insert_with(|| (self.step, Polling::default()));
            let Settings { warn_after, timeout, .. } = *self.team.context.settings;
            polling.note_failure(Self::activity(&self.team, self.plan.number, pe), WaitLimits { warn_after, timeout });
        }
        Ok(is_complete)
    }

    /// Waits until the step is complete.
    #[inline]
    pub fn wait(&mut self) -> Result<()> {
        self.check_started()?;
        let trace = self.team.instruments.trace;
        let began = trace.now();
        let number = self.plan.number;
        let mut awaited = self.poll_links()?;
        // Each neighbour gets a wait of its own, so that the watchdog can name the one that is late.
        while let Some(pe) = awaited {
            let Self { team, plan, pieces, step, .. } = self;
            let waiter = Waiter { polls_progress: !plan.message_links.are_complete(), ..team.waiter };
            awaited = waiter.until(
                || Some(Self::activity(team, number, pe)),
                // SAFETY: the exchange is started, and the pieces' buffers are live.
                || match unsafe { plan.poll(pieces, *step) } {
                    Ok(Some(same)) if same == pe => None,
                    changed => Some(changed),
                },
            )?;
        }
        if self.plan.packer.is_some() {
            let waiter = self.team.waiter;
            waiter.until(|| None, || self.poll_unpack())?;
        }
        self.set_state(State::Idle);
        trace.since(began, || Event::ExchangeWait(number));
        Ok(())
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let Some(key) = self.plan.key.filter(|_| self.team.is_open()) {
            self.team.context.exchanges.lock().remove(key);
        }
        // Data may still arrive in the links' buffers, so they are leaked.
        if self.is_started() {
            std::mem::forget(std::mem::take(&mut self.plan));
        }
    }
}
