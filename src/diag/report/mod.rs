//! Messages to the user, and the end of the job after a fatal one.
//!
//! Thousands of PEs may have the same thing to say. So only the first few print at once. The others hold their warnings back until
//! the finalize, and delay their fatal errors, by which time the job has usually been ended.

mod last_error;

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

pub use last_error::{c_text, last_error, record};

use crate::base::error::Error;
use crate::base::ids::Pe;
use crate::sys::launcher::{self, FIRST_PROCESS_GRACE};
use crate::sys::locks::Mutex;
use crate::sys::process::flush_c_streams;

/// PEs below this number print their own messages at once. The others could be thousands.
const PES_PRINTING_AT_ONCE: usize = 4;

/// This process's place in the job, and how to end the job from it.
#[derive(Clone, Copy)]
pub struct Identity {
    pub pe: Pe,
    pub n_pes: usize,
    pub end_job: &'static (dyn Fn() + Sync),
}

/// The subjects that a process warns of only once.
#[derive(Clone, Copy)]
pub enum Topic {
    AmbiguousAddress,
    AtomicOnDeviceCopy,
    DeviceCopyToSignals,
    Launcher,
    Neighbours,
    PeerGpu,
    ScopeOnOtherThread,
    SecondRuntime,
    StrayAllocation,
    UnfinishedTask,
}

/// What the launcher's environment variables say of this process. It stands in for the [`Identity`] until the job has started.
#[derive(Clone, Copy)]
struct LauncherInfo {
    rank: Option<u64>,
    size: Option<u64>,
}

/// The process's state for reporting.
struct Reporter {
    identity: Option<Identity>,
    /// The id of the process that `identity` describes. A forked child has another id, and must not end the job.
    identified_process: u32,
    /// The result of [`read_launcher_variables`].
    launcher: Option<LauncherInfo>,
    /// The function given to [`before_end_of_job`].
    before_end: Option<&'static (dyn Fn() + Sync)>,
    /// Whether the C program has asked for errors to be returned.
    errors_return: bool,
    is_rust_program: bool,
    /// The warnings that [`complain`] has held back until the finalize.
    held_warnings: Vec<String>,
    /// A bit for each topic that has had its warning.
    warned: u16,
}

static REPORTER: Mutex<Reporter> = Mutex::new(Reporter {
    identity: None,
    identified_process: 0,
    launcher: None,
    before_end: None,
    errors_return: false,
    is_rust_program: false,
    held_warnings: Vec::new(),
    warned: 0,
});

/// Records which PE this process is, once the transport has started.
pub fn identify(identity: Identity) {
    let mut reporter = REPORTER.lock();
    reporter.identity = Some(identity);
    reporter.identified_process = std::process::id();
}

/// As [`identify`], for a process that may have no job. A job's identity comes first.
#[cfg(feature = "mpi")]
pub fn identify_unless_known(fallback: Identity) {
    if identity().is_none() {
        identify(fallback);
    }
}

/// Has [`end_job`] call `save` first. It replaces any function given before.
pub fn before_end_of_job(save: &'static (dyn Fn() + Sync)) {
    REPORTER.lock().before_end = Some(save);
}

/// This process's identity. There is none before the start, or in a forked child.
fn identity() -> Option<Identity> {
    let reporter = REPORTER.lock();
    reporter.identity.filter(|_| reporter.identified_process == std::process::id())
}

fn launcher_info() -> LauncherInfo {
    let saved = REPORTER.lock().launcher;
    saved.unwrap_or_else(|| LauncherInfo { rank: launcher::rank(), size: launcher::size().map(|(_, size)| size) })
}

/// Reads the launcher's variables and saves them. Call it before a library's start: the start changes the environment, which the
/// watchdog's thread therefore can't read meanwhile.
pub fn read_launcher_variables() {
    let info = launcher_info();
    REPORTER.lock().launcher = Some(info);
}

/// This PE, or before the start, the launcher's rank for this process.
fn known_pe() -> Option<Pe> {
    identity().map(|identity| identity.pe).or_else(|| launcher_info().rank.map(|rank| Pe(rank as usize)))
}

/// This PE's number, or 0 if not even the launcher tells it.
pub fn pe_number() -> usize {
    known_pe().map_or(0, |pe| pe.0)
}

/// The number of PEs, or before the start, the launcher's number of processes.
pub fn n_pes() -> usize {
    identity().map(|identity| identity.n_pes).or_else(|| launcher_info().size.map(|size| size as usize)).unwrap_or(1)
}

/// Whether this is one of the first few PEs, which print at once even a message that every other PE may have too.
pub fn prints_at_once() -> bool {
    pe_number() < PES_PRINTING_AT_ONCE
}

/// Prints with one write, so that the lines of different PEs don't mix.
fn print(prefix: &str, text: &dyn Display) {
    let text = format!("symmap: {prefix}{text}").replace('\n', "\n        ") + "\n";
    // There is nowhere to report that standard error is closed.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Prints a message that concerns this PE.
pub fn say(text: impl Display) {
    print(&known_pe().map_or_else(String::new, |pe| format!("{pe}: ")), &text);
}

/// Prints a message that this PE has made for many.
pub fn say_here(text: impl Display) {
    print("", &text);
}

/// Prints a message that every PE has, from PE 0 alone.
pub fn say_for_all(text: impl Display) {
    if pe_number() == 0 {
        say_here(text);
    }
}

/// Prints a message that any number of PEs may have. All but the first few PEs hold it back until the finalize.
pub fn complain(text: impl Display) {
    if prints_at_once() {
        say(text);
    } else {
        REPORTER.lock().held_warnings.push(text.to_string());
    }
}

/// Prints a warning, or holds it back, as [`complain`] does.
pub fn warn(text: impl Display) {
    complain(format_args!("warning: {text}"));
}

/// Whether this process has had its warning on `topic`.
pub fn has_warned(topic: Topic) -> bool {
    REPORTER.lock().warned & 1 << topic as u8 != 0
}

/// Marks `topic` as warned of. Returns true only the first time, when the caller is to give the warning.
pub fn is_first(topic: Topic) -> bool {
    let bit = 1 << topic as u8;
    let mut reporter = REPORTER.lock();
    let is_first = reporter.warned & bit == 0;
    reporter.warned |= bit;
    is_first
}

/// Warns, unless this process has had a warning on `topic` before.
pub fn warn_once(topic: Topic, text: impl Display) {
    if is_first(topic) {
        warn(text);
    }
}

/// The warnings that this PE has held back, joined.
pub fn take_held_warnings() -> Option<String> {
    let held = std::mem::take(&mut REPORTER.lock().held_warnings);
    (!held.is_empty()).then(|| held.join("\n"))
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
    let before_end = REPORTER.lock().before_end.take();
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
    REPORTER.lock().errors_return = on;
}

/// Whether the program has chosen, through C's error mode, that failed calls return.
pub fn errors_return() -> bool {
    REPORTER.lock().errors_return
}

/// Notes that a Rust program has started symmap. Its calls return their errors, whatever C's error mode is.
pub fn note_rust_program() {
    REPORTER.lock().is_rust_program = true;
}

/// Whether symmap was started through the Rust API.
pub fn is_rust_program() -> bool {
    REPORTER.lock().is_rust_program
}

/// Whether a failed call ends the job, and doesn't return.
pub fn errors_end_job() -> bool {
    let reporter = REPORTER.lock();
    !reporter.is_rust_program && !reporter.errors_return
}

/// Records the error of a communication or collective call, and ends the job unless errors return.
pub fn raise_in(function: &str, error: &Error) {
    if !errors_return() {
        fatal_in(function, error);
    }
    record(error);
}

/// As [`raise_in`], for a call on a team of `n_pes` PEs, of which this is `my_pe`.
pub fn raise_among(function: &str, error: &Error, my_pe: Pe, n_pes: usize) {
    if !errors_return() {
        fatal_among(function, error, my_pe, n_pes);
    }
    record(error);
}
