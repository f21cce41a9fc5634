//! Messages to the user, and the end of the job after a fatal one.

use std::ffi::c_char;
use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use crate::base::error::Error;
use crate::base::ids::Pe;
use crate::sys::launcher::{self, FIRST_PROCESS_GRACE};
use crate::sys::locks::Mutex;
use crate::sys::process::{PerThread, flush_c_streams};

/// PEs below this number print their own messages at once. The others could be thousands.
const PROMPT_PES: usize = 4;

const LAST_ERROR_BYTES: usize = 2048;

/// This process's place in the job, and how to end the job from it.
#[derive(Clone, Copy)]
pub struct Identity {
    pub pe: Pe,
    pub n_pes: usize,
    pub end_job: &'static (dyn Fn() + Sync),
}

/// What a process warns of only once.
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
    SharedMemory,
    StrayAllocation,
    UnfinishedTask,
}

struct Reporter {
    /// With the number of the process that it is true of. A forked child has another, and must not end the job.
    identity: Option<(Identity, u32)>,
    /// The launcher's number for this process, and its count of them.
    launched: Option<(Option<u64>, Option<u64>)>,
    /// What is to be saved before the job is ended.
    last_act: Option<&'static (dyn Fn() + Sync)>,
    errors_return: bool,
    is_rust_program: bool,
    held_warnings: Vec<String>,
    /// A bit for each topic that has had its warning.
    warned: u16,
}

static REPORTER: Mutex<Reporter> = Mutex::new(Reporter {
    identity: None,
    launched: None,
    last_act: None,
    errors_return: false,
    is_rust_program: false,
    held_warnings: Vec::new(),
    warned: 0,
});

pub fn identify(identity: Identity) {
    REPORTER.lock().identity = Some((identity, std::process::id()));
}

pub fn before_end_of_job(act: &'static (dyn Fn() + Sync)) {
    REPORTER.lock().last_act = Some(act);
}

fn identity() -> Option<Identity> {
    REPORTER.lock().identity.filter(|&(_, process)| process == std::process::id()).map(|(identity, _)| identity)
}

fn launched() -> (Option<u64>, Option<u64>) {
    let known = REPORTER.lock().launched;
    known.unwrap_or_else(|| (launcher::rank(), launcher::size().map(|(_, size)| size)))
}

/// To be called before a library's start. That changes the environment, so another thread can't read it meanwhile.
pub fn ask_launcher() {
    let answer = launched();
    REPORTER.lock().launched = Some(answer);
}

/// Before the start, the launcher's number for this process stands in.
fn known_pe() -> Option<Pe> {
    identity().map(|identity| identity.pe).or_else(|| launched().0.map(|rank| Pe(rank as usize)))
}

pub fn pe_number() -> usize {
    known_pe().map_or(0, |pe| pe.0)
}

/// Before the start, this too is the launcher's number.
pub fn n_pes() -> usize {
    identity().map(|identity| identity.n_pes).or_else(|| launched().1.map(|size| size as usize)).unwrap_or(1)
}

/// Whether this is one of the few PEs that may print what any number of them might.
pub fn is_prompt() -> bool {
    pe_number() < PROMPT_PES
}

/// Prints with one write, so that the lines of different PEs don't mix.
fn print(speaker: &str, text: &dyn Display) {
    let text = format!("symmap: {speaker}{text}").replace('\n', "\n        ") + "\n";
    // There is nowhere to report that standard error is closed.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Prints a message that concerns this PE.
pub fn say(text: impl Display) {
    print(&known_pe().map_or_else(String::new, |pe| format!("{pe}: ")), &text);
}

/// Prints a message that every PE has, from PE 0 alone.
pub fn say_for_all(text: impl Display) {
    if pe_number() == 0 {
        print("", &text);
    }
}

/// Tells of something that any number of PEs may find. Most of them hold it back until the finalize.
pub fn complain(text: impl Display) {
    if is_prompt() {
        say(text);
    } else {
        REPORTER.lock().held_warnings.push(text.to_string());
    }
}

pub fn warn(text: impl Display) {
    complain(format_args!("warning: {text}"));
}

pub fn has_warned(topic: Topic) -> bool {
    REPORTER.lock().warned & 1 << topic as u8 != 0
}

/// Notes that `topic` is about to have its warning. Says whether that is its first.
pub fn is_first(topic: Topic) -> bool {
    let (warned, bit) = (&mut REPORTER.lock().warned, 1 << topic as u8);
    std::mem::replace(warned, *warned | bit) & bit == 0
}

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
    let heading = if function.is_empty() { "error".into() } else { format!("error in {function}") };
    let pe = pe_number();
    // Where many PEs fail alike, the first one ends the job before most others print.
    if error.is_collective() && pe == 0 {
        let n_pes = n_pes();
        print(&if n_pes > 1 { format!("{heading} on all {n_pes} PEs: ") } else { heading + ": " }, error);
    } else {
        flush_c_streams();
        if error.is_collective() {
            std::thread::sleep(FIRST_PROCESS_GRACE);
        } else if !is_prompt() {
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
    let last_act = REPORTER.lock().last_act.take();
    last_act.filter(|_| identity().is_some()).inspect(|act| act());
    // The library may be stuck in another thread. The launcher ends the job when this process is gone.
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

pub fn errors_return() -> bool {
    REPORTER.lock().errors_return
}

/// Notes that a Rust program has started symmap. Its calls return their errors, whatever C's mode is.
pub fn note_rust_program() {
    REPORTER.lock().is_rust_program = true;
}

pub fn is_rust_program() -> bool {
    REPORTER.lock().is_rust_program
}

/// Whether a failed call ends the job, and doesn't return.
pub fn errors_end_job() -> bool {
    !is_rust_program() && !errors_return()
}

/// Records the error of a communication or collective call, and ends the job unless errors return.
pub fn raise_in(function: &str, error: &Error) {
    if !errors_return() {
        fatal_in(function, error);
    }
    record(error);
}

/// This thread's room for its last error, or null if the system has none.
///
/// A `thread_local!` would take it from every thread's stack, or free it before the exit handlers, which have errors too.
fn last_error_room() -> *mut u8 {
    static ROOM: PerThread = PerThread::new();
    // SAFETY: `calloc` has no precondition, and `free` is its counterpart.
    unsafe { ROOM.get_or(|| libc::calloc(LAST_ERROR_BYTES, 1), libc::free) }.cast()
}

/// Keeps `error` as this thread's last.
pub fn record(error: &Error) {
    let (mut text, room) = (error.to_string(), last_error_room());
    text.truncate(fitting(&text, LAST_ERROR_BYTES));
    text.push('\0');
    if !room.is_null() {
        // SAFETY: the text fits, and the room is this thread's.
        unsafe { room.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
    }
}

fn fitting(text: &str, bytes: usize) -> usize {
    (0..bytes).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0)
}

/// As much of `text` as fits in a C string of `N` bytes, in whole characters.
pub fn c_text<const N: usize>(text: &str) -> [u8; N] {
    let length = fitting(text, N);
    let mut bytes = [0; N];
    bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
    bytes
}

/// This thread's last error as a C string, which is empty before the first.
pub fn last_error() -> *const c_char {
    std::ptr::NonNull::new(last_error_room()).map_or(c"".as_ptr(), |room| room.as_ptr().cast())
}
