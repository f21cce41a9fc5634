use super::buffer::Buffer;
use super::runtime::Runtime;
use super::signal::Signal;
use crate::access::{self, Cmp};
use crate::error::Result;
use crate::heap::{self, Place};

/// Symmetric words in host memory, through which PEs tell each other that data has arrived.
///
/// ```compile_fail,E0505
/// let runtime = symmap::Runtime::init().unwrap();
/// let signals = runtime.signals(1).unwrap();
/// let arrived = signals.at(0);
/// drop(signals);
/// arrived.wait_until(symmap::Cmp::Eq, 1).unwrap();
/// ```
#[derive(Debug)]
pub struct Signals<'a>(Buffer<'a, u64>);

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

    /// Waits until one of this PE's signals compares with `value` as `cmp` says, and gives the lowest index of one that does.
    pub fn wait_any(&self, cmp: Cmp, value: u64) -> Result<usize> {
        let heap = heap::running()?;
        access::wait_any(heap, self.at(0).word(heap, heap.my_pe)?, self.0.len(), cmp, value)
    }
}
