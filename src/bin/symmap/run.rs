//! `symmap run`. The command becomes the program, so its signals and its exit status need no passing on.

use std::ffi::{OsStr, OsString};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::elf;
use crate::launcher::{self, FIRST_PROCESS_GRACE};
use crate::library::Library;
use crate::preload::REFUSED;

/// The exit statuses that a shell gives for a program that it can't run, and for one that it can't find.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// What `SIGPIPE` did when the command started. Rust changes that before `main`, and again before an `exec`.
static INHERITED_SIGPIPE: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

/// A constructor that fills [`INHERITED_SIGPIPE`] before Rust's runtime starts.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: ignoring a signal has no precondition.
        INHERITED_SIGPIPE.store(unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) }, Relaxed);
    }
    note
};

/// Replaces this process with `program`, with the library preloaded. Returns only if the program can't be started.
pub fn run(program: &OsStr, arguments: &[&OsString]) -> ExitCode {
    let StartFailure { status, why } = become_program(program, arguments);
    if !launcher::is_first_process() {
        std::thread::sleep(FIRST_PROCESS_GRACE);
    }
    say("error", &why);
    status.into()
}

/// Why the program could not be started, and the exit status for that.
struct StartFailure {
    status: u8,
    why: String,
}

/// Executes `program`, and returns only on failure.
fn become_program(program: &OsStr, arguments: &[&OsString]) -> StartFailure {
    let name = program.display();
    let Some(path) = locate(program) else {
        let cure = if Path::new(program).is_file() { format!("Write ./{name}") } else { "Give its path".into() };
        return StartFailure { status: NOT_FOUND, why: format!("{name} is not on the PATH. {cure}.") };
    };
    let library = match Library::find() {
        Ok(library) => library,
        Err(why) => return StartFailure { status: REFUSED, why },
    };
    let mut command = Command::new(&path);
    command.arg0(program).args(arguments);
    match elf::why_not_preloadable(&path) {
        None => library.preload_into(&mut command, true),
        Some(why) => {
            drop(library);
            if launcher::is_first_process() {
                say("warning", &format!("symmap can't attach to {name}, so no map will be symmetric: {why}."));
            }
        }
    }
    let restore_sigpipe = || {
        // SAFETY: the value is `SIG_DFL` or `SIG_IGN`, as no handler outlives an `exec`.
        unsafe { libc::signal(libc::SIGPIPE, INHERITED_SIGPIPE.load(Relaxed)) };
        Ok(())
    };
    // SAFETY: `exec` doesn't fork, so the closure runs in an ordinary process.
    let cause = unsafe { command.pre_exec(restore_sigpipe) }.exec();
    let status = if cause.kind() == ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE };
    StartFailure { status, why: format!("{name} can't be run: {cause}. Give the path of an executable file.") }
}

/// Finds the program as a shell would.
fn locate(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into());
    }
    let is_executable =
        |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    // An empty entry stands for the current folder.
    std::env::split_paths(&folders).map(|folder| Path::new(".").join(folder).join(program)).find(is_executable)
}

/// Prints with one write, so that the lines of different processes don't mix.
fn say(kind: &str, text: &str) {
    let text = format!("symmap: {kind}: {text}").replace('\n', "\n        ") + "\n";
    // There is nowhere to report that standard error is closed.
    let _ = std::io::stderr().write_all(text.as_bytes());
}
