//! Telling the program of what its kernels have had refused, and seeing that nothing hangs on that.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::control;
use super::state::{Charted, Heap, Kernels, started};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::report;
use crate::diag::watchdog::{Activity, Watch};
use crate::transport;

/// How long a refusal that ends the job waits for a call to report it. The program may be stuck on it, outside symmap.
const GRACE: Duration = Duration::from_secs(2);

/// Makes `call`, which is a barrier or a finalize, and reports what kernels have had refused. Where that ends the job, it comes
/// first, as a peer may be waiting for what was never sent. Otherwise this PE does its part of the call.
#[inline(always)]
pub fn after_kernels(call: impl FnOnce() -> Result<()>) -> Result<()> {
    let Some(heap) = started().filter(|heap| heap.kernels.get().is_some() && !heap.is_child()) else { return call() };
    if heap.errors_end_job() {
        heap.check_kernels()?;
    }
    call().and_then(|()| heap.check_kernels())
}

/// For the end of a kernel. A program that then finds wrong results may leave before any call reports the cause.
#[inline(always)]
pub fn kernel_has_ended() {
    started().inspect(|heap| heap.read_board());
}

impl Heap {
    /// Explains what the board has of a refused call. That must be done while the buffer which it meant is still known.
    #[inline(always)]
    pub(super) fn read_board(&self) {
        if let Some(kernels) = self.kernels.get().filter(|kernels| self.is_running() && kernels.board.has_refusal()) {
            self.note_refusal(kernels, &mut kernels.charted.lock());
        }
    }

    #[cold]
    fn note_refusal(&self, kernels: &Kernels, charted: &mut Charted) {
        if !kernels.board.has_refusal() {
            return;
        }
        kernels.has_untold.store(true, Release);
        let explain = |refusal| self.explain(&refusal, &charted.chart, Pe(kernels.culprit.load(Relaxed)));
        charted.refusal = kernels.board.take_refusal().map(explain);
        if let Some(error) = charted.refusal.as_ref().filter(|_| self.errors_end_job()) {
            report::warn(format_args!("this will end the job: {error}"));
        }
    }

    /// The error of the first call that kernels have had refused since the last time.
    #[inline(always)]
    pub fn check_kernels(&self) -> Result<()> {
        let has_news = |kernels: &&Kernels| kernels.board.has_refusal() || kernels.has_untold.load(Acquire);
        self.kernels.get().filter(has_news).map_or(Ok(()), |kernels| self.take_refusal(kernels))
    }

    #[cold]
    fn take_refusal(&self, kernels: &Kernels) -> Result<()> {
        self.read_board();
        let Charted { chart, refusal, .. } = &mut *kernels.charted.lock();
        kernels.has_untold.store(false, Release);
        let Some(error) = refusal.take() else { return Ok(()) };
        if self.is_running() {
            kernels.board.has_lost_signal.store(0, Release);
            self.routes.control.word(control::ALARM).store(0, Release);
            chart.clear_refusals()?;
        }
        Err(error)
    }

    fn alarmed_neighbour(&self) -> Option<Pe> {
        // SAFETY: the word lies in a control window.
        let is_raised = |address| unsafe { transport::word_at(address) }.load(Acquire) != 0;
        let has_alarm = |&pe: &Pe| self.routes.control.direct_address(pe, control::ALARM).is_some_and(is_raised);
        self.nodes.neighbours(self.my_pe).find(has_alarm)
    }
}

/// What the watchdog's thread keeps from one look at the kernels to the next.
#[derive(Default)]
pub struct Overseer {
    /// The number of the kernels' oldest wait, which it has made a wait of its own.
    watched: Option<(u64, Watch)>,
    /// That of a wait which it has seen beside a neighbour's alarm. One such look may be of an alarm that is about to end.
    suspect: Option<u64>,
    untold_since: Option<Instant>,
}

impl Overseer {
    /// Gives a refusal that no call has reported yet, as that may be why some wait doesn't end.
    pub fn look(&mut self) -> Option<Error> {
        let running = started().filter(|heap| heap.is_running()).and_then(|heap| Some((heap, heap.kernels.get()?)));
        let wait = running.and_then(|(_, kernels)| kernels.board.oldest_wait());
        self.watched.take_if(|(number, _)| Some(*number) != wait);
        let (heap, kernels) = running?;
        if let Some(number) = wait {
            self.watched.get_or_insert_with(|| (number, Watch::begin(Activity::Kernel(kernels.board))));
        }
        // The finalize takes this lock before the windows go. Whoever holds it may be stuck in the driver.
        let charted = &mut *kernels.charted.try_lock().filter(|_| heap.is_running())?;
        let alarm = wait.and_then(|number| Some((number, heap.alarmed_neighbour()?)));
        if let Some((number, pe)) = alarm.filter(|&(number, _)| self.suspect == Some(number)) {
            kernels.culprit.store(pe.0, Relaxed);
            kernels.board.give_up(number);
        }
        self.suspect = alarm.map(|(number, _)| number);

        heap.note_refusal(kernels, charted);
        let since = self.untold_since.take();
        let error = charted.refusal.clone()?;
        if !heap.errors_end_job() {
            heap.routes.control.word(control::ALARM).store(kernels.board.has_lost_signal.load(Acquire), Release);
        } else if self.untold_since.insert(since.unwrap_or_else(Instant::now)).elapsed() > GRACE {
            report::fatal(&error);
        }
        Some(error)
    }
}
