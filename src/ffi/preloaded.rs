//! The library's part in `symmap run`. Only here, with every indirect dependency loaded, is it known what the
//! program is built on. All but `attach` may run before the C library's constructor.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use crate::diag::report;
use crate::heap;
use crate::sys::handover::{Handover, MARKER, REFUSED, SAVED_PREFIX};
use crate::sys::launcher::SPOKESMAN_GRACE;
use crate::sys::loader::{self, Object};
use crate::transport::mpi_library;

/// The calls with which a program comes to have symmap.
const STARTS: [&CStr; 5] = [c"shmem_init", c"shmem_init_thread", c"start_pes", c"symmap_init", c"symmap_init_comm"];

/// The process that `symmap run` has started, and whether it is to warn at its exit if it has not started symmap.
/// A forked child has another number.
static ADMITTED: OnceLock<(u32, bool)> = OnceLock::new();

/// Takes the command's message out of the environment, and gives `LD_PRELOAD` back the user's value, so that the
/// programs that this one starts see no trace of the command.
///
/// # Safety
/// `environment` is null, or the process's environment.
pub unsafe fn take_handover(environment: *mut *mut c_char) -> Option<Handover> {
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
    let handover = Handover::parse(str::from_utf8(marker).ok()?).filter(|it| it.process == std::process::id())?;
    entries.retain(|entry| value(entry, MARKER).or(value(entry, "LD_PRELOAD")).is_none());
    for entry in entries.iter_mut().filter(|entry| text(entry).starts_with(SAVED_PREFIX.as_bytes())) {
        *entry = entry.wrapping_add(SAVED_PREFIX.len());
    }
    entries.resize(count, std::ptr::null_mut());
    // SAFETY: the list has this many entries. A preloaded library starts before any thread that could read them.
    unsafe { environment.copy_from_nonoverlapping(entries.as_ptr(), count) };
    if handover.folder >= 0 {
        // SAFETY: the command opened this descriptor for us. It stays open, as debuggers find the library by it.
        unsafe { libc::fcntl(handover.folder, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Some(handover)
}

/// Ends a program that symmap can't serve. Any other is attached when it starts OpenSHMEM.
pub fn admit_program(handover: Handover) {
    if let Some(why) = refusal() {
        if !handover.is_spokesman {
            std::thread::sleep(SPOKESMAN_GRACE);
        }
        report::say(format_args!("error: {why}"));
        // SAFETY: `_exit` has no precondition.
        unsafe { libc::_exit(REFUSED.into()) };
    }
    let is_own = |object: &Object| Object::own().is_some_and(|own| own.is(object));
    let has_start = || !paths_of(|object| !is_own(object) && STARTS.iter().any(|name| object.imports(name))).is_empty();
    let &(_, warns_at_exit) = ADMITTED.get_or_init(|| (handover.process, handover.is_spokesman && has_start()));
    if handover.is_spokesman && !warns_at_exit {
        // It is said now because shells and wrappers end by `_exit` or `exec`, which run no destructor.
        report::say(format_args!(
            "warning: {} has no call that starts OpenSHMEM, so symmap won't attach unless it opens a library that \
             has.\nIf it is a script or a wrapper, put `symmap run` directly before the real program. If it uses MPI \
             alone, call symmap_init() in it.",
            program()
        ));
    }
}

fn refusal() -> Option<String> {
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

fn paths_of(is_wanted: impl Fn(&Object) -> bool) -> Vec<String> {
    let path =
        |object: &Object| if object.path().is_empty() { program() } else { object.path().to_string_lossy().into() };
    loader::objects_where(is_wanted).iter().map(path).collect()
}

/// The file that was run. For a script, it is the script and not its interpreter.
fn program() -> String {
    // SAFETY: `getauxval` has no precondition.
    let name = unsafe { libc::getauxval(libc::AT_EXECFN) } as *const c_char;
    // SAFETY: the kernel's entry is a C string on the first stack.
    if name.is_null() { "the program".into() } else { unsafe { CStr::from_ptr(name) }.to_string_lossy().into() }
}

/// Makes maps symmetric under `symmap run`, once OpenSHMEM has started. Otherwise it does nothing.
#[cfg(feature = "openshmem")]
pub fn attach() -> crate::Result<()> {
    if ADMITTED.get().is_none_or(|&(process, _)| process != std::process::id()) {
        return Ok(());
    }
    // An unchanged program can't be asked to open its kernels first, so having no device yet is no error.
    crate::offload::attach_heap(false)?;
    if crate::openmp::device_count() == 0 {
        report::say_for_all(format_args!(
            "warning: {} has no offload device, so nothing is symmetric unless it opens a library of kernels later.\n\
             Build it with -fopenmp and -fopenmp-targets or --offload-arch, and leave OMP_TARGET_OFFLOAD enabled.",
            program()
        ));
    }
    Ok(())
}

pub extern "C" fn warn_if_never_attached() {
    if ADMITTED.get() == Some(&(std::process::id(), true)) && heap::started().is_none() {
        report::say(format_args!(
            "warning: {} ended without starting OpenSHMEM, so symmap never attached and no map was symmetric.\n\
             Call shmem_init() or symmap_init() before the first map.",
            program()
        ));
    }
}
