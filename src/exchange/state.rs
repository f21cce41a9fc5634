//! An exchange, and the states that it goes through.

use std::sync::Arc;

use super::arrays::{Base, StepArrays};
use super::commit::Description;
use super::observer::Observer;
use super::plan::ExchangePlan;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::exchange_name::ExchangeName;
use crate::diag::watchdog::Polling;
use crate::lookup::ValidatedRanges;
use crate::operator::Operator;
use crate::team::{ExchangeStage, Team};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Uncommitted,
    Idle,
    Started,
    /// A test has found it complete. A wait may follow, and need not.
    Tested,
    /// A step has failed halfway. It can only be freed.
    Broken,
}

pub struct Exchange {
    pub(super) team: Arc<Team>,
    pub(super) state: State,
    pub(super) name: ExchangeName,
    pub(super) description: Description,
    pub(super) plan: ExchangePlan,
    /// Tells if a buffer that holds a piece has been freed.
    pub(super) ranges: ValidatedRanges,
    /// How often it has been started.
    pub(super) step: u64,
    pub(super) arrays: StepArrays,
    /// The neighbour that a poll of this step has last found missing.
    pub(super) last_awaited: Option<Pe>,
    /// Whether a wait or a test of this step has failed. It may be repeated, or else the exchange freed.
    pub(super) has_failed: bool,
    /// The latest step in which a test found it incomplete, and the watchdog's record of that step's tests.
    pub(super) polling: Option<(u64, Polling)>,
    pub(super) observer: Option<Box<Observer>>,
}

#[cold]
pub(super) fn misuse(text: &str) -> Error {
    Error::Argument(text.into())
}

impl Exchange {
    /// An exchange on `team` with no pieces yet. `ranges` will watch the buffers that its pieces lie in.
    pub fn new(team: Arc<Team>, ranges: ValidatedRanges) -> Self {
        Self {
            name: ExchangeName::unnamed(team.members.name),
            team,
            state: State::Uncommitted,
            description: Description::default(),
            plan: ExchangePlan::default(),
            ranges,
            step: 0,
            arrays: StepArrays::new(),
            last_awaited: None,
            has_failed: false,
            polling: None,
            observer: None,
        }
    }

    pub fn team(&self) -> &Team {
        &self.team
    }

    pub fn base(&self) -> Option<&Base> {
        self.description.base.as_ref()
    }

    pub fn operator(&self) -> Option<Operator> {
        self.description.receive_op.operator()
    }

    /// Whether data may be moving, so that the program must leave the pieces alone.
    pub fn is_started(&self) -> bool {
        matches!(self.state, State::Started | State::Broken)
    }

    /// Whether a wait is due, and may well succeed.
    pub fn can_be_waited_for(&self) -> bool {
        self.state == State::Started && !self.has_failed
    }

    /// Names it in messages, in the statistics and in the trace, from now on.
    pub fn set_name(&mut self, name: &str) -> Result<()> {
        self.name.give(name)?;
        if let Some(key) = self.plan.key.filter(|_| self.team.is_open()) {
            self.team.context.exchanges.lock().rename(key, self.name);
        }
        if let Some(observer) = &mut self.observer {
            observer.rename(self.name);
        }
        Ok(())
    }

    /// Has the message of `error` say which exchange it is about, if the program has named that.
    #[cold]
    pub fn name_in(&self, error: Error) -> Error {
        match self.name.given() {
            Some(name) => error.while_doing(format_args!("in exchange {name:?}")),
            None => error,
        }
    }

    #[inline(always)]
    pub(super) fn set_state(&mut self, state: State) {
        self.state = state;
        self.ranges.status.set_stage(match state {
            State::Started => ExchangeStage::Started,
            State::Broken => ExchangeStage::Abandoned,
            State::Uncommitted | State::Idle | State::Tested => ExchangeStage::Idle,
        });
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let Some(key) = self.plan.key.filter(|_| self.team.is_open()) {
            self.team.context.exchanges.lock().remove(key);
        }
        // Data may still arrive in the links' buffers, so they are leaked.
        if self.is_started() {
            if let Some(inter_node) = self.plan.inter_node.as_mut().filter(|_| self.team.is_open()) {
                inter_node.take_from_thread();
            }
            std::mem::forget(std::mem::take(&mut self.plan));
        }
    }
}
