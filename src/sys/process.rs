//! Facts about this process and its node.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use crate::base::digest;
use crate::base::error::{Error, Result};

/// A number for the calling thread. Unlike `std::thread::current()`, it can be had while the process exits.
#[inline]
pub fn this_thread() -> usize {
    // SAFETY: `pthread_self` has no precondition.
    unsafe { libc::pthread_self() as usize }
}

/// A digest of the host name.
pub fn this_node() -> u64 {
    let mut name = [0u8; 256];
    // SAFETY: the call writes at most the length given.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    digest::of_text(String::from_utf8_lossy(&name).trim_end_matches('\0'))
}

/// Whether so many `processes` are more than this node has cores.
pub fn outnumber_cores(processes: usize) -> bool {
    // SAFETY: `sysconf` has no precondition.
    processes as i64 > unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }
}

/// Whether the calling thread is the only one. Without `/proc`, the answer is no.
pub fn is_single_threaded() -> bool {
    std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1)
}

/// Flushes the C library's streams, except those that another thread has locked. `fflush(NULL)` would wait for those, and
/// a thread keeps its stream locked for as long as it waits in `fgets`.
pub fn flush_c_streams() {
    unsafe extern "C" {
        safe fn _IO_iter_begin() -> *mut c_void;
        fn _IO_iter_next(position: *mut c_void) -> *mut c_void;
        fn _IO_iter_file(position: *mut c_void) -> *mut libc::FILE;
        fn ftrylockfile(stream: *mut libc::FILE) -> c_int;
        fn funlockfile(stream: *mut libc::FILE);
    }

    let mut position = _IO_iter_begin();
    while !position.is_null() {
        // SAFETY: this follows the C library's list of open streams, and flushes each only while it holds it.
        unsafe {
            let stream = _IO_iter_file(position);
            if ftrylockfile(stream) == 0 {
                libc::fflush(stream);
                funlockfile(stream);
            }
            position = _IO_iter_next(position);
        }
    }
}

/// Whether this thread is inside a signal handler. The unwinder marks each frame that a signal has interrupted.
pub fn is_in_signal_handler() -> bool {
    type Visit = unsafe extern "C" fn(*mut c_void, *mut c_int) -> c_int;
    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: Visit, result: *mut c_int) -> c_int;
        fn _Unwind_GetIPInfo(frame: *mut c_void, is_interrupted: *mut c_int) -> usize;
    }
    const GO_ON: c_int = 0;
    const STOP: c_int = 4;

    unsafe extern "C" fn visit(frame: *mut c_void, is_interrupted: *mut c_int) -> c_int {
        // SAFETY: the frame is the unwinder's, and `is_interrupted` points to the variable below.
        unsafe { _Unwind_GetIPInfo(frame, is_interrupted) };
        // SAFETY: as above.
        if unsafe { is_interrupted.read() } == 0 { GO_ON } else { STOP }
    }

    let mut is_interrupted = 0;
    // SAFETY: `visit` writes one `int`.
    unsafe { _Unwind_Backtrace(visit, &mut is_interrupted) };
    is_interrupted != 0
}

/// A thread-local pointer that is released when its thread ends. The main thread's is never released, so that exit
/// handlers can still use it. A `thread_local!` with a destructor would be gone by then.
pub struct PerThread(OnceLock<Option<libc::pthread_key_t>>);

impl PerThread {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// This thread's pointer, which `make` creates on first use. It is null if `make` gives null, or the system has no key left.
    ///
    /// # Safety
    /// `release` is the same in every call, and can release a result of `make` when the thread ends.
    pub unsafe fn get_or(
        &self,
        make: impl FnOnce() -> *mut c_void,
        release: unsafe extern "C" fn(*mut c_void),
    ) -> *mut c_void {
        let mut new = 0;
        // SAFETY: the call writes one key.
        let create = || (unsafe { libc::pthread_key_create(&mut new, Some(release)) } == 0).then_some(new);
        let Some(key) = *self.0.get_or_init(create) else { return std::ptr::null_mut() };
        // SAFETY: the key exists.
        let mut pointer = unsafe { libc::pthread_getspecific(key) };
        if pointer.is_null() {
            pointer = make();
            // SAFETY: as above.
            unsafe { libc::pthread_setspecific(key, pointer) };
        }
        pointer
    }
}

/// Starts a thread that takes no signal: the program's signals are for the program's threads.
pub fn spawn_helper(name: &str, body: impl FnOnce() + Send + 'static) -> Result<std::thread::Thread> {
    let mut all = std::mem::MaybeUninit::uninit();
    let mut earlier = std::mem::MaybeUninit::uninit();
    // SAFETY: the set is written here.
    unsafe { libc::sigfillset(all.as_mut_ptr()) };
    // The new thread inherits the mask, and so has it from its first instruction.
    // SAFETY: the first set is initialised, and the second is written here.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), earlier.as_mut_ptr()) };
    let spawned = std::thread::Builder::new().name(name.into()).spawn(body);
    // SAFETY: the set is initialised.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, earlier.as_ptr(), std::ptr::null_mut()) };
    let refused = |cause| Error::Library(format!("a thread can't be started: {cause}. Raise ulimit -u."));
    Ok(spawned.map_err(refused)?.thread().clone())
}

/// Keeps this thread from taking the core away from another as it wakes. Its share of the core stays the same.
pub fn never_preempt_on_waking() {
    // SAFETY: the call only reads its parameter. If it is forbidden, the thread stays as it is.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &libc::sched_param { sched_priority: 0 }) };
}
