//! Messages to the user, each with the number of its PE.
//!
//! Thousands of PEs may have the same thing to say. So only the first few print at once. The others hold their warnings back until
//! the finalize, and delay their fatal errors, by which time the job has usually been ended.

use std::fmt::Display;
use std::io::Write;

use crate::base::ids::Pe;
use crate::sys::launcher;
use crate::sys::locks::Mutex;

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
    /// The warnings that [`say_or_hold`] has held back until the finalize.
    held_warnings: Vec<String>,
    /// A bit for each topic that has had its warning.
    warned: u16,
}

static REPORTER: Mutex<Reporter> = Mutex::new(Reporter {
    identity: None,
    identified_process: 0,
    launcher: None,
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

/// This process's identity. There is none before the start, or in a forked child.
pub(super) fn identity() -> Option<Identity> {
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
pub(super) fn print(prefix: &str, text: &dyn Display) {
    let text = format!("symmap: {prefix}{text}").replace('\n', "\n        ") + "\n";
    // There is nowhere to report that standard error is closed.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Prints a message that concerns this PE.
pub fn say(text: impl Display) {
    print(&known_pe().map_or_else(String::new, |pe| format!("{pe}: ")), &text);
}

/// Prints a message that this PE has made for many.
pub fn say_without_pe(text: impl Display) {
    print("", &text);
}

/// Prints a message that every PE has, from PE 0 alone.
pub fn say_for_all(text: impl Display) {
    if pe_number() == 0 {
        say_without_pe(text);
    }
}

/// Prints a message that any number of PEs may have. All but the first few PEs hold it back until the finalize.
pub fn say_or_hold(text: impl Display) {
    if prints_at_once() {
        say(text);
    } else {
        REPORTER.lock().held_warnings.push(text.to_string());
    }
}

/// Prints a warning, or holds it back, as [`say_or_hold`] does.
pub fn warn(text: impl Display) {
    say_or_hold(format_args!("warning: {text}"));
}

/// Whether this process has had its warning on `topic`.
pub fn has_warned(topic: Topic) -> bool {
    REPORTER.lock().warned & 1 << topic as u8 != 0
}

/// Marks `topic` as warned of. Returns true only the first time, when the caller is to give the warning.
pub fn claim_warning(topic: Topic) -> bool {
    let bit = 1 << topic as u8;
    let mut reporter = REPORTER.lock();
    let is_first = reporter.warned & bit == 0;
    reporter.warned |= bit;
    is_first
}

/// Warns, unless this process has had a warning on `topic` before.
pub fn warn_once(topic: Topic, text: impl Display) {
    if claim_warning(topic) {
        warn(text);
    }
}

/// The warnings that this PE has held back, joined.
pub fn take_held_warnings() -> Option<String> {
    let held = std::mem::take(&mut REPORTER.lock().held_warnings);
    (!held.is_empty()).then(|| held.join("\n"))
}
