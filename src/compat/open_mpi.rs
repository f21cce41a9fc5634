//! Patches and habits of Open MPI's OpenSHMEM, and of UCX beneath it. With another library, the patches do nothing.

use std::ffi::{CStr, c_char, c_int};

use super::heap_mapping;
use crate::base::error::Result;
use crate::sys::loader::{self, Object};
use crate::sys::locks::Mutex;
use crate::sys::pages::{self, limits};

/// The one variable for the size of the heap that versions 4 and 5 both read.
pub const HEAP_VARIABLE: &str = "SMA_SYMMETRIC_SIZE";
const DEFAULT_HEAP_BYTES: u64 = 256 << 20;

/// The addresses that the library and UCX take besides the heaps, once MPI runs.
pub const START_BYTES: u64 = 192 << 20;

/// Where version 4 maps its heap, whatever is there.
const DEFAULT_HEAP_ADDRESS: usize = 0xff00_0000;

/// An address that is free under every layout and sanitizer.
const SAFE_HEAP_ADDRESS: usize = 0x2000_0000_0000;

loader::originals! {
    static PROGRESS = c"opal_progress": fn() -> c_int;
    static REGISTER = c"opal_progress_register": fn(extern "C" fn() -> c_int) -> c_int;
    static UNREGISTER = c"opal_progress_unregister": fn(extern "C" fn() -> c_int) -> c_int;
    static COMM_DUP = c"PMPI_Comm_dup": fn(usize, usize) -> c_int;
    static ALLREDUCE = c"PMPI_Allreduce": fn(*const i64, *mut i64, c_int, usize, usize, usize) -> c_int;
    static SELECT = c"mca_base_select": fn(usize, c_int, usize, usize, usize, usize) -> c_int;
}

/// Open MPI's OpenSHMEM library, if it is loaded.
pub fn library() -> Option<Object> {
    Object::defining(c"oshmem_shmem_initialized")
}

/// The library's name, for which its `shmem_info_get_name` gives a web address.
pub fn name() -> Option<&'static str> {
    library().map(|_| "Open MPI")
}

pub fn default_heap_bytes() -> Option<u64> {
    library().map(|_| DEFAULT_HEAP_BYTES)
}

/// Whether `shmem_init` has been called, which OpenSHMEM 1.4 has no query for.
pub fn is_started() -> bool {
    let flag = library().and_then(|library| library.symbol(c"oshmem_shmem_initialized"));
    // SAFETY: the symbol is a C `bool`.
    flag.is_some_and(|address| unsafe { (address as *const u8).read() } != 0)
}

/// How many heaps each process maps: its own, and then that of every PE on its node, including its own again.
pub fn heaps_mapped() -> u64 {
    if library().is_some() { pes_on_node() + 1 } else { 1 }
}

/// The number of PEs on this node, as the launcher tells it. Under an unknown launcher it is 1.
pub fn pes_on_node() -> u64 {
    crate::sys::launcher::place_on_node().map_or(1, |place| place.processes)
}

fn ucx_setting(name: &str) -> String {
    std::env::var(name).unwrap_or_default().to_lowercase()
}

/// Whether `UCX_TLS` is set, and names nothing but some of `transports`.
fn is_ucx_limited_to(transports: &[&str]) -> bool {
    ucx_setting("UCX_TLS").split(',').all(|name| transports.contains(&name.trim()))
}

/// Whether UCX may pin the heap as it registers it.
pub fn may_pin() -> bool {
    limits::has_pinning_device() && !is_ucx_limited_to(&["tcp", "self", "posix", "sysv", "cma", "xpmem"])
}

/// Whether the library is known to commit its heap only as that is used, and not to pin it.
pub fn commits_heap_lazily() -> bool {
    // UCX takes a System V segment. Where it may not, it takes a file, and writes all of that.
    let transports = ucx_setting("UCX_TLS");
    let takes_file = if transports.trim_start().starts_with('^') {
        transports.contains("sysv")
    } else {
        transports.contains("posix") && !transports.contains("sysv")
    };
    let user_chose_allocator =
        ["UCX_ALLOC_PRIO", "OMPI_MCA_sshmem"].iter().any(|name| std::env::var_os(name).is_some());
    library().is_some() && !takes_file && !user_chose_allocator && !may_pin()
}

/// Whether UCX has a CPU carry out every atomic, as it does without an RDMA network.
///
/// A put of one aligned word is then atomic with the atomics, and can replace `shmem_atomic_set`. In this library that
/// call is a swap, which on such a network blocks for as long as its target is computing.
pub fn has_only_cpu_atomics() -> bool {
    const WITHOUT_RDMA: [&str; 10] = ["tcp", "self", "sm", "shm", "mm", "posix", "sysv", "cma", "knem", "xpmem"];
    let has_no_rdma = is_ucx_limited_to(&WITHOUT_RDMA) || !limits::has_rdma();
    library().is_some() && ucx_setting("UCX_ATOMIC_MODE").trim() != "device" && has_no_rdma
}

/// Patches the library, which is about to start with a heap of `heap_bytes`.
pub(super) fn before_start(heap_bytes: u64) -> Result<()> {
    let Some(library) = library() else { return Ok(()) };
    if Object::defining(c"mca_base_select").is_some_and(|opal| SELECT.bind(&opal)) {
        loader::rebind_imports(&library, c"mca_base_select", select_component as *const () as usize)?;
    }
    move_heap_if_taken(&library, heap_bytes);
    loader::rebind_imports(&library, c"fgets", next_mapping as *const () as usize)?;
    Ok(())
}

/// Replaces `mca_base_select`. The heap is mapped by the library's `mmap` component or by UCX, and both are loaded only
/// during the start. When the library selects among its components, they are loaded and can be patched.
unsafe extern "C" fn select_component(
    name: usize,
    output: c_int,
    list: usize,
    module: usize,
    component: usize,
    priority: usize,
) -> c_int {
    if let Some(mmap_component) = Object::defining(c"mca_sshmem_mmap_component") {
        heap_mapping::share_heap(&mmap_component);
    }
    if let Some(ucx) = Object::defining(c"ucs_sysv_alloc") {
        heap_mapping::leave_unreserved(&ucx);
    }
    // SAFETY: the arguments are passed on.
    unsafe { SELECT.get()(name, output, list, module, component, priority) }
}

/// Changes the default address of the heap if something is mapped there. The user's own setting is read later, and wins.
fn move_heap_if_taken(library: &Object, heap_bytes: u64) {
    let Some(variable) = library.symbol(c"mca_sshmem_base_start_address") else { return };
    let variable = variable as *mut usize;
    // SAFETY: the symbol is a variable that holds a pointer.
    if unsafe { variable.read() } == DEFAULT_HEAP_ADDRESS && !pages::is_free(DEFAULT_HEAP_ADDRESS, heap_bytes as usize)
    {
        // SAFETY: as above.
        unsafe { variable.write(SAFE_HEAP_ADDRESS) };
    }
}

/// Replaces the `fgets` by which the library reads `/proc/self/maps`, and skips the mappings below the executable.
///
/// The library takes all writable memory below the executable's end for static data. With an unlimited stack that includes
/// every shared library's, and it stops with "too many segments". Under AddressSanitizer it is terabytes of shadow memory.
unsafe extern "C" fn next_mapping(line: *mut c_char, length: c_int, file: *mut libc::FILE) -> *mut c_char {
    let executable_start = Object::executable().map_or(0, |executable| executable.extent().start);
    // SAFETY: the arguments are passed on.
    while !unsafe { libc::fgets(line, length, file) }.is_null() {
        // SAFETY: `fgets` has written a C string.
        let text = unsafe { CStr::from_ptr(line) };
        let mapping = text.to_str().ok().and_then(pages::parse_maps_line);
        if mapping.is_none_or(|mapping| mapping.end > executable_start) {
            return line;
        }
    }
    std::ptr::null_mut()
}

/// A minimum over all PEs, which is taken in the middle of the library's start.
pub struct StartReduction {
    /// Gives this PE's value.
    pub contribute: Box<dyn FnOnce() -> u64 + Send>,
    /// Receives the least value.
    pub apply: Box<dyn FnOnce(u64) + Send>,
}

static PENDING_REDUCTION: Mutex<Option<StartReduction>> = Mutex::new(None);

/// Has the next start carry out `reduction` before the library reads the size of its heap.
///
/// The library starts MPI first, and then duplicates the world's communicator. That call is the one moment at which the
/// PEs can communicate and have no heap yet.
pub fn reduce_during_start(reduction: StartReduction) -> Result<()> {
    let (Some(library), Some(mpi)) = (library(), Object::defining(c"ompi_mpi_init")) else { return Ok(()) };
    if COMM_DUP.bind(&mpi) && ALLREDUCE.bind(&mpi) {
        *PENDING_REDUCTION.lock() = Some(reduction);
        loader::rebind_imports(&library, c"PMPI_Comm_dup", reduce_and_duplicate as *const () as usize)?;
    }
    Ok(())
}

/// Replaces the library's `PMPI_Comm_dup`.
unsafe extern "C" fn reduce_and_duplicate(world: usize, duplicate: usize) -> c_int {
    let pending = PENDING_REDUCTION.lock().take();
    if let Some(reduction) = pending
        && let Some(int64) = predefined_handle(c"ompi_mpi_int64_t")
        && let Some(minimum) = predefined_handle(c"ompi_mpi_op_min")
    {
        let ours = i64::try_from((reduction.contribute)()).unwrap_or(i64::MAX);
        let mut least = 0;
        // SAFETY: MPI is running, and both buffers are one word.
        if unsafe { ALLREDUCE.get()(&ours, &mut least, 1, int64, minimum, world) } == 0 {
            (reduction.apply)(least as u64);
        }
    }
    // SAFETY: the arguments are passed on.
    unsafe { COMM_DUP.get()(world, duplicate) }
}

/// One of MPI's predefined handles, which is the address of a global. If the executable has a copy, that one counts.
fn predefined_handle(name: &CStr) -> Option<usize> {
    // SAFETY: the name is a C string.
    match unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize {
        0 => Object::defining(name)?.symbol(name),
        address => Some(address),
    }
}

/// Patches the library once it has started, and looks up its progress engine.
pub fn after_start() {
    if library().is_none() {
        return;
    }
    // Version 4.1 unloads this module in `shmem_finalize` but leaves the module's callback in the hook on `free`, and
    // crashes in the next `free` that returns memory to the system. So the module must stay loaded.
    if let Some(ucx) = Object::named("libmca_common_ucx.so") {
        // SAFETY: the module is loaded already, so no code runs.
        unsafe { libc::dlopen(ucx.path().as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
    if let Some(opal) = Object::defining(c"opal_progress") {
        PROGRESS.bind(&opal);
        REGISTER.bind(&opal);
        UNREGISTER.bind(&opal);
    }
}

/// Keeps `shmem_finalize` from finalizing MPI too.
pub fn leave_mpi_alone() {
    extern "C" fn succeed() -> c_int {
        0
    }

    if let Some(library) = library() {
        // If this fails, the library says that MPI is finalized twice.
        let _ = loader::rebind_imports(&library, c"ompi_mpi_finalize", succeed as *const () as usize);
    }
}

/// Makes progress on communication, which the library's `shmem_test` doesn't.
///
/// # Safety
/// The library is started, and no other thread is inside it.
pub unsafe fn progress() {
    if let Some(progress) = PROGRESS.try_get() {
        // SAFETY: as the caller promises.
        unsafe { progress() };
    }
}

/// Has `callback` called whenever the library or its MPI makes progress. Says whether that worked.
///
/// # Safety
/// As for [`progress`].
pub unsafe fn add_progress_callback(callback: extern "C" fn() -> c_int) -> bool {
    // SAFETY: as the caller promises.
    REGISTER.try_get().is_some_and(|register| unsafe { register(callback) } == 0)
}

/// Undoes [`add_progress_callback`].
///
/// # Safety
/// As for [`progress`].
pub unsafe fn remove_progress_callback(callback: extern "C" fn() -> c_int) {
    if let Some(unregister) = UNREGISTER.try_get() {
        // SAFETY: as the caller promises.
        unsafe { unregister(callback) };
    }
}
