//! Exchanges: pieces that are described once, and then sent and received any number of times.

mod area;
mod gauge;
mod handshake;
mod move_table;
mod overlaps;
mod own;
mod packer;
mod peer_access;
mod piece;
mod plan;
mod posted;
#[cfg(test)]
mod scaling;
mod shape;
mod staged;

use piece::Piece;
use plan::Plan;

use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::trace::Event;
use crate::diag::watchdog::{Activity, Polling, WaitLimits};
use crate::lookup::{Region, ValidatedRanges};
use crate::team::{ExchangeStage, Team};
use crate::transport::wait::Waiter;
pub use handshake::Side;
pub use shape::Shape;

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

pub struct Exchange {
    team: &'static Team,
    state: State,
    /// How often it has been started.
    step: u64,
    pieces: Vec<Piece>,
    plan: Plan,
    /// How many of the staged links, and of the posted ones, are complete in this step. Those come first.
    complete: [usize; 2],
    ranges: ValidatedRanges,
    /// The latest step in which a test has failed, and its failed tests.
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

/// Polls the links that are not yet `complete`, and moves those that now are to the front. Gives the first other's PE.
#[inline(always)]
fn poll_each<L>(
    links: &mut [(Pe, L)],
    complete: &mut usize,
    mut poll: impl FnMut(&mut L) -> Result<bool>,
) -> Result<Option<Pe>> {
    for index in *complete..links.len() {
        if poll(&mut links[index].1)? {
            if index != *complete {
                links.swap(index, *complete);
            }
            *complete += 1;
        }
    }
    Ok(links.get(*complete).map(|(pe, _)| *pe))
}

impl Exchange {
    /// An exchange on `team` with no pieces yet. `ranges` will watch the buffers that its pieces lie in.
    pub fn new(team: &'static Team, ranges: ValidatedRanges) -> Self {
        Self {
            team,
            state: State::Uncommitted,
            step: 0,
            pieces: Vec::new(),
            plan: Plan::default(),
            complete: [0; 2],
            ranges,
            polling: None,
        }
    }

    /// Adds a piece, unless `pe` is negative or the shape is empty. Only then is `locate` called, with the shape's reach.
    ///
    /// # Safety
    /// That gives the region of those bytes. Unless it is from the ranges, which would tell, the region is live whenever
    /// the exchange is under way. Where it is plain memory, it can then be read (send) or written (receive).
    pub unsafe fn add(
        &mut self,
        (side, pe, tag): (Side, i64, i32),
        shape: impl FnOnce() -> Result<Shape>,
        locate: impl FnOnce(&mut ValidatedRanges, std::ops::Range<isize>) -> Result<Region>,
    ) -> Result<()> {
        let team = self.team;
        team.check_open()?;
        if self.state != State::Uncommitted {
            return Err(misuse(
                "the exchange is already committed. Add every piece before the commit, or build a new exchange.",
            ));
        }
        if pe < 0 {
            return Ok(());
        }
        let (pe, shape) = (team.members.check_pe(pe)?, shape()?);
        if shape.bytes() > 0 {
            let region = locate(&mut self.ranges, shape.extent())?;
            self.pieces.push(Piece::new((side, pe, tag), shape, region)?);
        }
        Ok(())
    }

    /// Collective, also where there is an error in place of the exchange. After a failure, it is as it was.
    pub fn commit(team: &'static Team, exchange: Result<&mut Self>) -> Result<()> {
        team.check_open()?;
        let twice = || misuse("the exchange is already committed. Commit it once, and start it any number of times.");
        let exchange = exchange
            .and_then(|exchange| if exchange.state == State::Uncommitted { Ok(exchange) } else { Err(twice()) });
        // SAFETY: a start checks the ranges, and the caller of `add` has vouched for the other pieces.
        let commit = |pieces| unsafe { plan::commit(team, pieces) };
        match exchange {
            Ok(Self { pieces, plan, state, ranges, .. }) => {
                *plan = commit(Ok((&mut pieces[..], ranges.status.clone())))?;
                *state = State::Idle;
                Ok(())
            }
            Err(error) => commit(Err(error)).map(drop),
        }
    }

    /// Whether the pieces are symmap's.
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

    #[inline]
    pub fn start(&mut self) -> Result<()> {
        let team = self.team;
        team.check_open()?;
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
        self.plan.posted.first().map_or(Ok(()), |(_, link)| link.check_thread())?;
        let began = team.instruments.trace.now();
        self.set_state(State::Broken);
        self.step += 1;
        self.complete = [0; 2];
        let Self { plan: Plan { own, posted, staged, sent, number, packer, .. }, pieces, step, .. } = self;
        // What has the longest way to go comes first.
        posted.iter_mut().try_for_each(|(_, link)| link.start_receives())?;
        // SAFETY: the pieces' buffers are live, and the last step is complete.
        unsafe {
            packer.iter().try_for_each(|packer| packer.pack(team, *step))?;
            posted.iter_mut().try_for_each(|(_, link)| link.start_sends(pieces))?;
            staged.iter_mut().try_for_each(|(_, link)| link.start(pieces, *step))?;
            own.iter().for_each(|link| link.run(pieces));
        }
        let traffic = team.instruments.traffic;
        if traffic.is_on() {
            sent.iter().for_each(|&(path, bytes)| traffic.count(|| path, bytes));
        }
        team.instruments.trace.since(began, || Event::ExchangeStart(*number));
        self.set_state(State::Started);
        Ok(())
    }

    /// Gives a neighbour that is still missing.
    #[inline(always)]
    fn poll(&mut self) -> Result<Option<Pe>> {
        let Self { plan: Plan { posted, staged, .. }, pieces, step, complete: [near, far], .. } = self;
        // SAFETY: the exchange is started, and the callers have seen that the pieces' buffers are live.
        unsafe {
            let missing = poll_each(staged, near, |link| link.poll(pieces, *step))?;
            Ok(poll_each(posted, far, |link| link.poll(pieces))?.or(missing))
        }
    }

    /// Once no neighbour is missing: gives the outcome when the pieces on GPUs have their data too.
    #[inline(always)]
    fn fill(&mut self) -> Option<Result<()>> {
        let Some(packer) = &mut self.plan.packer else { return Some(Ok(())) };
        // SAFETY: as for the links, which are complete.
        Some(unsafe { packer.fill(self.step) }?.inspect_err(|_| self.set_state(State::Broken)))
    }

    #[inline]
    fn check_started(&mut self) -> Result<&'static Team> {
        let team = self.team;
        team.check_open()?;
        match self.state {
            State::Started => self.ranges.check(false).map(|()| team).inspect_err(|_| self.set_state(State::Broken)),
            State::Broken => Err(broken()),
            State::Tested => Ok(team),
            _ => Err(misuse("the exchange is not started. Start it before each wait or test.")),
        }
    }

    pub fn test(&mut self) -> Result<bool> {
        let team = self.check_started()?;
        let mut missing = None;
        let outcome = team.waiter.once(|| {
            missing = match self.poll() {
                Ok(missing) => missing,
                Err(error) => return Some(Err(error)),
            };
            if missing.is_none() { self.fill() } else { None }
        });
        let is_complete = outcome.transpose()?.is_some();
        if is_complete {
            self.set_state(State::Tested);
        } else if let Some(pe) = missing {
            self.polling.take_if(|(step, _)| *step != self.step);
            let (_, polling) = self.polling.get_or_insert_with(|| (self.step, Polling::default()));
            let limits = WaitLimits { warn_after: team.settings.warn_after, timeout: team.settings.timeout };
            polling.note_failure(Activity::Neighbour(pe, self.plan.number), limits);
        }
        Ok(is_complete)
    }

    #[inline]
    pub fn wait(&mut self) -> Result<()> {
        let team = self.check_started()?;
        let (began, number) = (team.instruments.trace.now(), self.plan.number);
        let mut missing = self.poll()?;
        // The watchdog hears of each neighbour in turn.
        while let Some(pe) = missing {
            let waiter = Waiter { polls_progress: self.complete[1] < self.plan.posted.len(), ..team.waiter };
            missing = waiter.until(
                || Some(Activity::Neighbour(pe, number)),
                || Some(self.poll()).filter(|now| !matches!(now, Ok(Some(same)) if *same == pe)),
            )?;
        }
        if self.plan.packer.is_some() {
            team.waiter.until(|| None, || self.fill())?;
        }
        self.set_state(State::Idle);
        team.instruments.trace.since(began, || Event::ExchangeWait(number));
        Ok(())
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if self.team.is_open() {
            self.team.exchanges.lock().remove(self.plan.number);
        }
        // Messages may still come into its buffers.
        if self.is_started() {
            std::mem::forget(std::mem::take(&mut self.plan));
        }
    }
}
