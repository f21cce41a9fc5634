use super::side::bytes_of;
use super::{Buffer, Runtime};
use crate::error::Result;
use crate::heap::{self, Heap, Place};
use crate::ids::Pe;
use crate::rma::{self, Cmp, SignalOp, Span, Word};

/// Symmetric words in host memory, through which PEs tell each other that data has arrived.
///
/// ```compile_fail,E0505
/// let runtime = symmap::Runtime::init().unwrap();
/// let signals = runtime.signals(1).unwrap();
/// let arrived = signals.at(0);
/// drop(signals);
/// arrived.wait_until(symmap::Cmp::Eq, 1).unwrap();
/// ```
pub struct Signals<'a>(Buffer<'a, u64>);

/// One word of [`Signals`]. All access to it is atomic, so threads may share it.
#[derive(Clone, Copy)]
pub struct Signal<'a> {
    span: &'a Span,
    index: usize,
}

impl Runtime {
    /// Allocates `count` signals, which are zero on every PE when it returns. Collective.
    #[track_caller]
    pub fn signals(&self, count: usize) -> Result<Signals<'_>> {
        Buffer::new(Ok(Place::Signals), count).map(Signals)
    }
}

impl Signals<'_> {
    /// The signal at `index`, which is checked when the signal is used.
    #[inline(always)]
    pub fn at(&self, index: usize) -> Signal<'_> {
        Signal::new(&self.0.span, index)
    }
}

impl<'a> Signal<'a> {
    #[inline(always)]
    pub(super) fn new(span: &'a Span, index: usize) -> Self {
        Self { span, index }
    }

    #[inline(always)]
    pub(super) fn word(self, heap: &Heap, pe: Pe) -> Result<Word> {
        self.span.remote(heap, bytes_of::<u64>(self.index), size_of::<u64>(), heap.check_pe(pe.0 as i64)?)?.word()
    }

    /// Does `op` on the word of `pe`, after this thread's earlier puts to that PE.
    #[inline]
    pub fn send(self, pe: Pe, op: SignalOp) -> Result<()> {
        let heap = heap::running()?;
        rma::signal(heap, self.word(heap, pe)?, op)
    }

    /// Waits until this PE's word compares with `value` as `cmp` says, and gives the word.
    #[inline(always)]
    pub fn wait_until(self, cmp: Cmp, value: u64) -> Result<u64> {
        let heap = heap::running()?;
        Ok(rma::wait_until(heap, self.word(heap, heap.my_pe)?, cmp, value))
    }
}
