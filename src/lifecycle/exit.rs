//! The finalize at the exit, for a program that has left something running.

use super::state::{Lifecycle, apply_event, lifecycle, watched};
use crate::base::error::Result;
use crate::diag::report;
use crate::diag::watchdog::Activity;
use crate::sys::exit::{Moment, on_success};
use crate::sys::locks;
use crate::sys::process;
use crate::transport::mpi_library;

/// Registers the finalize at the exit. Call it when symmap may have become responsible for ending a library.
pub fn expect_exit() {
    on_success(|moment| finalize_at_exit(moment).unwrap_or_else(|error| report::fatal(&error)));
}

/// A program that exits with 0 and has not finalized gets its finalize here: without one, Open MPI crashes.
/// After any other status, the launcher ends the other PEs, and waiting for them could hang.
///
/// It may run twice: to finish the jobs before a runtime's exit handler, and at [`Moment::Last`] to end the libraries too.
fn finalize_at_exit(moment: Moment) -> Result<()> {
    if !lifecycle().model.owns_library() || mpi_library::has_ended() {
        return Ok(());
    }
    let is_in_handler = process::is_in_signal_handler();
    if is_in_handler {
        // Another PE may end the job while this one waits for it, and a checkpoint must be written by then.
        process::flush_c_streams();
        if lifecycle().is_starting {
            // This ends the job, and doesn't return.
            locks::leave_interrupted_call();
        }
    }
    let activity = if is_in_handler {
        Activity::ExitInHandler
    } else if lifecycle().has_fortran_stop {
        Activity::Exit(Some("met a STOP"))
    } else {
        Activity::Exit(lifecycle().model.is_mpi_in_use().then_some("exited without MPI_Finalize"))
    };
    let event = |state: &mut Lifecycle| {
        if moment == Moment::Last {
            state.model.process_exits()
        } else {
            state.model.end_jobs()
        }
        None
    };
    watched(activity, || apply_event(event))
}
