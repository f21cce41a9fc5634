//! The error mode, and the end of the job after an error that is fatal.

use super::last_error::record;
use super::messages::{identity, n_pes, pe_number, print, prints_at_once, say};
use crate::base::error::Error;
use crate::base::ids::Pe;
use crate::sys::launcher::FIRST_PROCESS_GRACE;
use crate::sys::locks::Mutex;
use crate::sys::process::flush_c_streams;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// Whether the C program has asked for errors to be returned.
static ERRORS_RETURN: AtomicBool = AtomicBool::new(false);
static IS_RUST_PROGRAM: AtomicBool = AtomicBool::new(false);
static BEFORE_END: Mutex<Option<&'static (dyn Fn() + Sync)>> = Mutex::new(None);

/// Has [`end_job`] call `save` first. It replaces any function given before.
pub fn before_end_of_job(save: &'static (dyn Fn() + Sync)) {
    *BEFORE_END.lock() = Some(save);
}

/// Prints `error` and ends every PE with a non-zero status.
pub fn fatal(error: &Error) -> ! {
    fatal_in("", error)
}

/// As [`fatal`], for an error in the C function `function`.
pub fn fatal_in(function: &str, error: &Error) -> ! {
    fatal_among(function, error, Pe(pe_number()), n_pes())
}

/// As [`fatal_in`], for a call among `n_pes` PEs, of which this is `my_pe`.
fn fatal_among(function: &str, error: &Error, my_pe: Pe, n_pes: usize) -> ! {
    let heading = if function.is_empty() { "error".into() } else { format!("error in {function}") };
    let pe = pe_number();
    // Where many PEs fail alike, the first one ends the job before most others print.
    if error.is_collective() && my_pe == Pe(0) {
        print(&if n_pes > 1 { format!("{heading} on all {n_pes} PEs: ") } else { heading + ": " }, error);
    } else {
        flush_c_streams();
        if error.is_collective() {
            std::thread::sleep(FIRST_PROCESS_GRACE);
        } else if !prints_at_once() {
            std::thread::sleep(Duration::from_millis(1500) + Duration::from_millis(250) * pe.ilog2());
        }
        say(format_args!("{heading}: {error}"));
    }
    end_job()
}

/// Ends every PE with a non-zero status. Exit handlers don't run: the caller may hold their locks.
pub fn end_job() -> ! {
    // SAFETY: `_exit` has no precondition.
    let leave = || unsafe { libc::_exit(1) };
    let before_end = BEFORE_END.lock().take();
    if let Some(save) = before_end.filter(|_| identity().is_some()) {
        save();
    }
    // The library's own way to end the job may hang, if another thread is stuck in it. This thread then ends the process, and the
    // launcher ends the job.
    let _ = std::thread::Builder::new().spawn(move || {
        std::thread::sleep(Duration::from_secs(3));
        leave()
    });
    flush_c_streams();
    // MPICH's launcher drops the output that it hasn't read when it learns of the end.
    std::thread::sleep(Duration::from_millis(100));
    if let Some(identity) = identity() {
        (identity.end_job)();
    }
    leave()
}

/// Chooses whether failed communication and collective calls return, or end the job.
pub fn set_errors_return(on: bool) {
    ERRORS_RETURN.store(on, Relaxed);
}

/// Whether the program has chosen, through C's error mode, that failed calls return.
pub fn errors_return() -> bool {
    ERRORS_RETURN.load(Relaxed)
}

/// Notes that a Rust program has started symmap. Its calls return their errors, whatever C's error mode is.
pub fn note_rust_program() {
    IS_RUST_PROGRAM.store(true, Relaxed);
}

/// Whether symmap was started through the Rust API.
pub fn is_rust_program() -> bool {
    IS_RUST_PROGRAM.load(Relaxed)
}

/// Whether a failed call ends the job, and doesn't return.
pub fn errors_end_job() -> bool {
    !is_rust_program() && !errors_return()
}

/// Records the error of a communication or collective call, and ends the job unless errors return.
pub fn raise_in(function: &str, error: &Error) {
    raise_among(function, error, Pe(pe_number()), n_pes());
}

/// As [`raise_in`], for a call on a team of `n_pes` PEs, of which this is `my_pe`.
pub fn raise_among(function: &str, error: &Error, my_pe: Pe, n_pes: usize) {
    if !errors_return() {
        fatal_among(function, error, my_pe, n_pes);
    }
    record(error);
}
