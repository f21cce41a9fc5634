//! The child process in which libsymmap examines the job, so that the command can report even a crash or a hang.

use std::ffi::c_int;
use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, IntoRawFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde_json::Value;

use crate::library::{Library, SELF};
use crate::preload::DOCTOR_EXPORT;

/// The hidden subcommand that the child runs.
pub const SUBCOMMAND: &str = "__examine";

/// An examination that did not reach its end.
pub struct Interruption {
    /// The check that had begun.
    pub check: String,
    pub why: String,
}

/// Runs the examination in a child, and passes each finding to `take`. A check that takes longer than `limit` counts as hung.
pub fn watch(limit: Duration, mut take: impl FnMut(Value)) -> Result<(), Interruption> {
    let mut check = String::from("library");
    let spawned = Command::new(SELF).arg0("symmap").arg(SUBCOMMAND).stdout(Stdio::piped()).spawn();
    let mut child = spawned.map_err(|cause| Interruption {
        check: check.clone(),
        why: format!("a process can't be started: {cause}. Raise ulimit -u."),
    })?;
    let lines = BufReader::new(child.stdout.take().expect("it is piped")).split(b'\n');
    let (sender, messages) = mpsc::channel::<Value>();
    std::thread::spawn(move || {
        // A library's constructor may print before the child has moved its standard output aside.
        let mut parsed = lines.map_while(Result::ok).filter_map(|line| serde_json::from_slice(&line).ok());
        parsed.try_for_each(|message| sender.send(message))
    });
    let mut has_ended = false;
    let has_hung = loop {
        match messages.recv_timeout(limit) {
            Ok(message) if message["check"].is_string() => take(message),
            Ok(message) => {
                has_ended |= message["end"] == true;
                check = message["begin"].as_str().map_or(check, String::from);
            }
            Err(cause) => break cause == RecvTimeoutError::Timeout,
        }
    };
    if has_hung {
        // It fails only if the child has just ended.
        let _ = child.kill();
    }
    let why = match child.wait() {
        _ if has_ended => return Ok(()),
        _ if has_hung => format!(
            "no answer came in {} s. Start every PE with this command, and check that a plain program of your \
             OpenSHMEM or MPI runs on these nodes. If it is only slow, raise --timeout.",
            limit.as_secs()
        ),
        status => format!(
            "the check ended its process ({}). Standard error may say why. Check that a plain program of the library \
             below runs here.",
            status.map_or_else(|cause| cause.to_string(), |status| status.to_string())
        ),
    };
    Err(Interruption { check, why })
}

/// The child's main function. At first the library isn't loaded, so the child executes itself again with the library preloaded. That
/// puts it before libomptarget, as in a real program. The second time, it calls the library's examination.
pub fn serve() -> ExitCode {
    // SAFETY: the call has no precondition. A launcher that kills the command knows nothing of this process.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
    // SAFETY: the name is a C string.
    let export = unsafe { libc::dlsym(libc::RTLD_DEFAULT, DOCTOR_EXPORT.as_ptr()) };
    if export.is_null() {
        // If the marker is set, this is the second time: the loader has failed to preload the library, and has said why.
        if let (None, Ok(library)) = (std::env::var_os(crate::preload::MARKER), Library::find()) {
            let mut command = Command::new(SELF);
            library.preload_into(command.arg0("symmap").arg(SUBCOMMAND), false);
            let _ = command.exec();
        }
        return ExitCode::FAILURE;
    }
    let Ok(pipe) = std::io::stdout().as_fd().try_clone_to_owned() else { return ExitCode::FAILURE };
    // SAFETY: both descriptors are open. What the libraries print must stay out of the findings.
    unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) };
    // SAFETY: this is the export's signature.
    let examine = unsafe { std::mem::transmute::<*mut libc::c_void, unsafe extern "C" fn(c_int)>(export) };
    // SAFETY: the descriptor is given up.
    unsafe { examine(pipe.into_raw_fd()) };
    // SAFETY: `_exit` has no precondition. After a failed start, the libraries' exit handlers could wait for ever.
    unsafe { libc::_exit(0) }
}
