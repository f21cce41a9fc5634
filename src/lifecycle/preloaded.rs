//! What `libsymmap.so` does when `symmap run` has preloaded it: it checks that it can serve the program, and attaches.
//!
//! The command can't make that check, because only the loaded process shows every library that the program is built on.
//! `take_message` and `admit_program` run before the C library's constructor, so they must not call `getenv`.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use crate::diag::report;
use crate::job::PROCESS;
use crate::sys::launcher::FIRST_PROCESS_GRACE;
use crate::sys::loader::{self, Object};
use crate::sys::preload::{MARKER, PreloadInfo, REFUSED, SAVED_PREFIX};
use crate::transport::mpi_library;

/// The calls that start symmap.
const STARTS: [&CStr; 5] = [c"shmem_init", c"shmem_init_thread", c"start_pes", c"symmap_init", c"symmap_init_comm"];

/// The program that `symmap run` has started, once symmap has found that it can serve it.
struct Admitted {
    /// Its process id, which tells it from a forked child.
    process: u32,
    /// Whether it warns at its exit if it never started symmap.
    warns_at_exit: bool,
}

static ADMITTED: OnceLock<Admitted> = OnceLock::new();

/// The record of this process, if it is the one that `symmap run` has started.
fn admitted() -> Option<&'static Admitted> {
    ADMITTED.get().filter(|admitted| admitted.process == std::process::id())
}

/// Takes the command's message, a [`PreloadInfo`], out of the environment, and gives `LD_PRELOAD` back the user's value,
/// so that the programs that this one starts see no trace of the command.
///
/// # Safety
/// `environment` is null, or the process's environment.
pub unsafe fn take_message(environment: *mut *mut c_char) -> Option<PreloadInfo> {
    if environment.is_null() {
        return None;
    }
    // SAFETY: the list ends with a null, where the count stops.
    let count = (0..).take_while(|&index| !unsafe { *environment.wrapping_add(index) }.is_null()).count();
    // SAFETY: these are the entries just counted.
    let mut entries = unsafe { std::slice::from_raw_parts(environment, count) }.to_vec();
    // SAFETY: each entry is a C string, which stays for the life of the process.
    let text = |entry: &*mut c_char| unsafe { CStr::from_ptr(*entry) }.to_bytes();
    let value = |entry: &*mut c_char, name: &str| text(entry).strip_prefix(name.as_bytes())?.strip_prefix(b"=");

    let marker = entries.iter().find_map(|entry| value(entry, MARKER))?;
    let message =
        PreloadInfo::parse(str::from_utf8(marker).ok()?).filter(|message| message.process == std::process::id())?;
    entries.retain(|entry| value(entry, MARKER).or(value(entry, "LD_PRELOAD")).is_none());
    // The command has saved the user's value under a prefixed name. Skipping the prefix restores the variable.
    for entry in entries.iter_mut().filter(|entry| text(entry).starts_with(SAVED_PREFIX.as_bytes())) {
        *entry = entry.wrapping_add(SAVED_PREFIX.len());
    }
    entries.resize(count, std::ptr::null_mut());
    // SAFETY: the list has this many entries. A preloaded library starts before any thread that could read them.
    unsafe { environment.copy_from_nonoverlapping(entries.as_ptr(), count) };
    if message.folder >= 0 {
        // SAFETY: the command opened this descriptor for us. It stays open, as debuggers find the library by it.
        unsafe { libc::fcntl(message.folder, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Some(message)
}

/// Ends the process if symmap can't serve the program. Otherwise, symmap will attach when the program starts OpenSHMEM.
pub fn admit_program(message: PreloadInfo) {
    if let Some(why) = reason_to_refuse() {
        // The launcher kills the job at the first exit, so the first process gets time to print the error for all.
        if !message.is_first_process {
            std::thread::sleep(FIRST_PROCESS_GRACE);
        }
        report::say(format_args!("error: {why}"));
        // SAFETY: `_exit` has no precondition.
        unsafe { libc::_exit(REFUSED.into()) };
    }
    let is_own = |object: &Object| Object::own().is_some_and(|own| own.is(object));
    let has_start = || !paths_of(|object| !is_own(object) && STARTS.iter().any(|name| object.imports(name))).is_empty();
    let warns_at_exit = message.is_first_process && has_start();
    ADMITTED.get_or_init(|| Admitted { process: message.process, warns_at_exit });
    if message.is_first_process && !warns_at_exit {
        // This warning can't wait for the exit: shells and wrappers end by `_exit` or `exec`, which run no destructor.
        report::say(format_args!(
            "warning: {} has no call that starts OpenSHMEM, so symmap won't attach unless it opens a library that \
             has.\nIf it is a script or a wrapper, put `symmap run` directly before the real program. If it uses MPI \
             alone, call symmap_init() in it.",
            program()
        ));
    }
}

/// Why symmap can't serve this program, if it can't.
fn reason_to_refuse() -> Option<String> {
    let kinds = [
        #[cfg(feature = "openshmem")]
        ("OpenSHMEM", "OSHCC", paths_of(crate::transport::openshmem::library::is_openshmem)),
        ("MPI", "MPICC", paths_of(mpi_library::is_mpi)),
    ];
    for (kind, wrapper, paths) in kinds {
        if let [first, second, ..] = &paths[..] {
            return Some(format!(
                "{} is built on another {kind} than symmap: it would hold both {first} and {second}.\nInstall symmap \
                 with {wrapper} set to the program's compiler wrapper, or build the program with symmap's.",
                program()
            ));
        }
    }
    cfg!(not(feature = "openshmem")).then(|| {
        "symmap run attaches when a program starts OpenSHMEM, and this symmap is built without OpenSHMEM.\nIt serves \
         programs that link it and call symmap_init(), over MPI. For symmap run, install it with the openshmem feature."
            .into()
    })
}

/// The paths of the loaded objects that `is_wanted` accepts.
fn paths_of(is_wanted: impl Fn(&Object) -> bool) -> Vec<String> {
    let path =
        |object: &Object| if object.path().is_empty() { program() } else { object.path().to_string_lossy().into() };
    loader::objects_where(is_wanted).iter().map(path).collect()
}

/// The file that was run. For a script, it is the script and not its interpreter.
fn program() -> String {
    // SAFETY: `getauxval` has no precondition.
    let name = unsafe { libc::getauxval(libc::AT_EXECFN) } as *const c_char;
    // SAFETY: the kernel's entry is a C string on the main thread's stack.
    if name.is_null() { "the program".into() } else { unsafe { CStr::from_ptr(name) }.to_string_lossy().into() }
}

/// Makes maps symmetric under `symmap run`, once OpenSHMEM has started. Otherwise it does nothing.
#[cfg(feature = "openshmem")]
pub fn attach() -> crate::base::error::Result<()> {
    if admitted().is_none() {
        return Ok(());
    }
    // Having no device yet is no error, because an unchanged program may load its kernels later.
    crate::offload::check_for_heap(false)?;
    crate::offload::attach_heap();
    if let Some(reason) = crate::offload::why_maps_are_local() {
        return Err(crate::base::error::Error::Unsupported(format!(
            "symmap run is for making maps symmetric, but {reason} Build the offload code with clang or GCC, or use symmap's \
             teams and exchanges in the program."
        )));
    }
    if crate::openmp::device_count() == 0 {
        report::say_for_all(format_args!(
            "warning: {} has no offload device, so nothing is symmetric unless it opens a library of kernels later.\n\
             Build it with -fopenmp and -fopenmp-targets or --offload-arch, and leave OMP_TARGET_OFFLOAD enabled.",
            program()
        ));
    }
    Ok(())
}

/// Warns, at the exit, if a program under `symmap run` never started symmap.
pub fn warn_if_never_attached() {
    if admitted().is_some_and(|admitted| admitted.warns_at_exit) && PROCESS.started().is_none() {
        report::say(format_args!(
            "warning: {} ended without starting OpenSHMEM, so symmap never attached and no map was symmetric.\n\
             Call shmem_init() or symmap_init() before the first map.",
            program()
        ));
    }
}
