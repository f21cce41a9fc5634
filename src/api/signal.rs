//! One signal word: sending to it, testing it, and waiting for it.

use super::side::bytes_of;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::job::{Job, PROCESS};
use crate::lookup::{Region, Span, Word};
use crate::rma::{self, Cmp, SignalOp};

/// One word of [`Signals`](crate::Signals). All access to it is atomic, so threads may share it.
#[derive(Clone, Copy, Debug)]
pub struct Signal<'a> {
    span: &'a Span,
    index: usize,
}

impl<'a> Signal<'a> {
    #[inline(always)]
    pub(super) fn new(span: &'a Span, index: usize) -> Self {
        Self { span, index }
    }

    /// Where the word is on `pe`, after a check of the PE and the index.
    #[inline(always)]
    pub(super) fn on(self, job: &Job, pe: Pe) -> Result<Region> {
        self.span.region(job, bytes_of::<u64>(self.index), size_of::<u64>(), job.check_pe(pe.0 as i64)?)
    }

    /// This PE's own word.
    #[inline(always)]
    pub(super) fn own(self, job: &Job) -> Result<Word> {
        self.on(job, job.my_pe())?.signal()
    }

    /// Does `op` on the word of `pe`, after this thread's earlier puts to that PE.
    #[inline]
    pub fn send(self, pe: Pe, op: SignalOp) -> Result<()> {
        let job = PROCESS.running()?;
        rma::signal(job, op.word(job, self.on(job, pe)?)?, op)
    }

    /// Whether this PE's word compares with `value` as `cmp` says. It makes progress, so a loop may wait with it.
    pub fn test(self, cmp: Cmp, value: u64) -> Result<bool> {
        let job = PROCESS.running()?;
        rma::test(job, self.own(job)?, cmp, value)
    }

    /// Waits until this PE's word compares with `value` as `cmp` says, and gives the word.
    #[inline(always)]
    pub fn wait_until(self, cmp: Cmp, value: u64) -> Result<u64> {
        let job = PROCESS.running()?;
        rma::wait_until(job, self.own(job)?, cmp, value)
    }
}
