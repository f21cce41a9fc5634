//! Arrays of signal words.

use std::panic::Location;

use super::buffer::Buffer;
use super::runtime::Runtime;
use super::signal::Signal;
use crate::base::error::Result;
use crate::diag::label::Label;
use crate::heap::MemorySpace;
use crate::job::{self, PROCESS};
use crate::rma::{self, Cmp};

/// Symmetric words, through which PEs tell each other that data has arrived.
///
/// ```standalone_crate
/// # use symmap::{Cmp, Pe, Runtime, SignalOp};
/// # let runtime = Runtime::init()?;
/// # let (Pe(me), pes) = (runtime.my_pe(), runtime.n_pes());
/// # let (left, right) = (Pe((me + pes - 1) % pes), Pe((me + 1) % pes));
/// let (inbox, signals) = (runtime.alloc::<usize>(1)?, runtime.signals(1)?);
/// inbox.put_signal(right, 0, &[me], signals.at(0), SignalOp::Set(1))?;
/// signals.at(0).wait_until(Cmp::Eq, 1)?;
/// assert_eq!(inbox.to_vec()?, [left.0]);
/// # Ok::<(), symmap::Error>(())
/// ```
///
/// A [`Signal`] can't outlive its array:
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
    /// Allocates `count` signals in host memory, which are zero on every PE when it returns. Collective.
    #[track_caller]
    pub fn signals(&self, count: usize) -> Result<Signals<'_>> {
        Buffer::new(Ok(MemorySpace::Signals), count).map(Signals)
    }

    /// As [`signals`](Self::signals), in the memory of the symmetric buffers, so that kernels reach them too. On a GPU, the
    /// host can't [add](crate::SignalOp::Add) to them.
    #[track_caller]
    pub fn device_signals(&self, count: usize) -> Result<Signals<'_>> {
        let job = PROCESS.running()?;
        let label = Label::at_location(Location::caller());
        job::allocate_device_signals(job, Buffer::<u64>::bytes_for(count), label)
            .map(|record| Signals(Buffer::of(job, &record)))
    }
}

impl Signals<'_> {
    /// The signal at `index`, which is checked when the signal is used.
    #[inline(always)]
    pub fn at(&self, index: usize) -> Signal<'_> {
        Signal::new(&self.0.span, index)
    }

    /// The address of the first word. Kernels may use it if the signals are from [`device_signals`](Runtime::device_signals).
    pub fn device_ptr(&self) -> *mut u64 {
        self.0.device_ptr()
    }

    /// Waits until one of this PE's signals compares with `value` as `cmp` says, and gives the lowest index of one that does.
    pub fn wait_any(&self, cmp: Cmp, value: u64) -> Result<usize> {
        let job = PROCESS.running()?;
        rma::wait_any(job, self.at(0).own(job)?, self.0.len(), cmp, value)
    }
}
