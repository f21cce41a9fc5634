//! Every quirk of Open MPI's OpenSHMEM. With another library, nothing here has any effect.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

use crate::base::error::Result;
use crate::sys::loader::{self, Object};
use crate::sys::locks::Mutex;
use crate::sys::pages::{self, limits};

/// The one name for the size of its heap that versions 4 and 5 both read.
pub const HEAP_VARIABLE: &str = "SMA_SYMMETRIC_SIZE";
const DEFAULT_HEAP_BYTES: u64 = 256 << 20;

/// The addresses that it and UCX take besides the heaps, once MPI runs.
pub const START_BYTES: u64 = 192 << 20;

/// Where version 4 puts its heap, whatever is there, and a place that is free under every layout and sanitizer.
const HEAP_ADDRESSES: [usize; 2] = [0xff00_0000, 0x2000_0000_0000];

crate::sys::loader::originals! {
    static PROGRESS = c"opal_progress": fn() -> c_int;
    static REGISTER = c"opal_progress_register": fn(extern "C" fn() -> c_int) -> c_int;
    static UNREGISTER = c"opal_progress_unregister": fn(extern "C" fn() -> c_int) -> c_int;
    static DUPLICATE = c"PMPI_Comm_dup": fn(usize, usize) -> c_int;
    static ALLREDUCE = c"PMPI_Allreduce": fn(*const i64, *mut i64, c_int, usize, usize, usize) -> c_int;
    static SELECT = c"mca_base_select": fn(usize, c_int, usize, usize, usize, usize) -> c_int;
}

pub fn library() -> Option<Object> {
    Object::defining(c"oshmem_shmem_initialized")
}

pub fn default_heap_bytes() -> Option<u64> {
    library().map(|_| DEFAULT_HEAP_BYTES)
}

/// Whether someone has called `shmem_init`, which OpenSHMEM 1.4 has no query for.
pub fn is_started() -> bool {
    let flag = library().and_then(|library| library.symbol(c"oshmem_shmem_initialized"));
    // SAFETY: the symbol is a C `bool`.
    flag.is_some_and(|address| unsafe { (address as *const u8).read() } != 0)
}

/// How many heaps each process maps: its own, and once more that of every PE of its node, itself included.
pub fn heaps_mapped() -> u64 {
    library().map_or(1, |_| pes_on_node() + 1)
}

pub fn pes_on_node() -> u64 {
    std::env::var("OMPI_COMM_WORLD_LOCAL_SIZE").ok().and_then(|count| count.parse().ok()).unwrap_or(1)
}

fn ucx_setting(name: &str) -> String {
    std::env::var(name).unwrap_or_default().to_lowercase()
}

/// Whether `UCX_TLS` names only some of `transports`.
fn is_ucx_kept_to(transports: &[&str]) -> bool {
    ucx_setting("UCX_TLS").split(',').all(|name| transports.contains(&name.trim()))
}

/// Whether UCX may pin the heap as it registers it.
pub fn may_pin() -> bool {
    limits::has_pinning_device() && !is_ucx_kept_to(&["tcp", "self", "posix", "sysv", "cma", "xpmem"])
}

/// Whether the library is known to commit its heap only as that is used, and not to pin it.
pub fn commits_heap_lazily() -> bool {
    // UCX takes a System V segment. Where it may not, it takes a file, and writes all of that.
    let transports = ucx_setting("UCX_TLS");
    let takes_file = match transports.trim_start().starts_with('^') {
        true => transports.contains("sysv"),
        false => transports.contains("posix") && !transports.contains("sysv"),
    };
    let user_chose_allocator =
        ["UCX_ALLOC_PRIO", "OMPI_MCA_sshmem"].iter().any(|name| std::env::var_os(name).is_some());
    library().is_some() && !takes_file && !user_chose_allocator && !may_pin()
}

/// The heap is mapped by a component of the library's or by UCX, and those are loaded only during the start. Then each is
/// given to its function in `prepare`.
pub fn before_start(heap_bytes: u64, prepare: [fn(&Object); 2]) -> Result<()> {
    static PREPARE: OnceLock<[fn(&Object); 2]> = OnceLock::new();

    unsafe extern "C" fn select(
        name: usize,
        output: c_int,
        list: usize,
        module: usize,
        component: usize,
        rank: usize,
    ) -> c_int {
        for (symbol, prepare) in
            [c"mca_sshmem_mmap_component", c"ucs_sysv_alloc"].iter().zip(PREPARE.get().into_iter().flatten())
        {
            Object::defining(symbol).inspect(prepare);
        }
        // SAFETY: the arguments are passed on.
        unsafe { SELECT.get()(name, output, list, module, component, rank) }
    }

    let Some(library) = library() else { return Ok(()) };
    PREPARE.get_or_init(|| prepare);
    if Object::defining(c"mca_base_select").is_some_and(|opal| SELECT.bind(&opal)) {
        loader::rebind_imports(&library, c"mca_base_select", select as *const () as usize)?;
    }
    if let Some(setting) = library.symbol(c"mca_sshmem_base_start_address").map(|address| address as *mut usize) {
        // SAFETY: the symbol is a pointer. It is only the default: the library reads the user's own setting later.
        if unsafe { setting.read() } == HEAP_ADDRESSES[0] && !pages::is_free(HEAP_ADDRESSES[0], heap_bytes as usize) {
            // SAFETY: as above.
            unsafe { setting.write(HEAP_ADDRESSES[1]) };
        }
    }
    loader::rebind_imports(&library, c"fgets", next_mapping as *const () as usize).map(drop)
}

/// Has the next start call `settle` with the least `value` of all PEs, before it reads the size of its heap. It starts MPI
/// first, and duplicates the world's communicator: that is the one moment at which the PEs can talk and have no heap yet.
pub fn agree_during_start(
    value: impl FnOnce() -> u64 + Send + 'static,
    settle: impl FnOnce(u64) + Send + 'static,
) -> Result<()> {
    type Due = (Box<dyn FnOnce() -> u64 + Send>, Box<dyn FnOnce(u64) + Send>);
    static DUE: Mutex<Option<Due>> = Mutex::new(None);

    unsafe extern "C" fn duplicate(world: usize, copy: usize) -> c_int {
        // The executable may have its own copy of such a handle.
        let handle = |name: &CStr| {
            // SAFETY: the name is a C string.
            let global = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize;
            Some(global).filter(|&address| address != 0).or_else(|| Object::defining(name)?.symbol(name))
        };
        if let Some(((value, settle), (word, min))) =
            DUE.lock().take().zip(handle(c"ompi_mpi_int64_t").zip(handle(c"ompi_mpi_op_min")))
        {
            let (ours, mut least) = (i64::try_from(value()).unwrap_or(i64::MAX), 0);
            // SAFETY: MPI is running, and both sides are one word.
            if unsafe { ALLREDUCE.get()(&ours, &mut least, 1, word, min, world) } == 0 {
                settle(least as u64);
            }
        }
        // SAFETY: the arguments are passed on.
        unsafe { DUPLICATE.get()(world, copy) }
    }

    let Some((library, mpi)) = library().zip(Object::defining(c"ompi_mpi_init")) else { return Ok(()) };
    if DUPLICATE.bind(&mpi) && ALLREDUCE.bind(&mpi) {
        *DUE.lock() = Some((Box::new(value), Box::new(settle)));
        loader::rebind_imports(&library, c"PMPI_Comm_dup", duplicate as *const () as usize)?;
    }
    Ok(())
}

/// Its `fgets`, by which it reads `/proc/self/maps`, less the mappings below the executable.
///
/// It takes all writable memory below the executable's end for static data. With an unlimited stack that is every
/// library's, and it stops at "too many segments". Under AddressSanitizer it is terabytes of shadow.
unsafe extern "C" fn next_mapping(line: *mut c_char, length: c_int, file: *mut libc::FILE) -> *mut c_char {
    let executable = Object::executable().map_or(0, |executable| executable.extent().start);
    let end_of = |text: &CStr| Some(pages::parse_maps_line(text.to_str().ok()?)?.end);
    // SAFETY: the arguments are passed on.
    while !unsafe { libc::fgets(line, length, file) }.is_null() {
        // SAFETY: `fgets` has written a C string.
        if end_of(unsafe { CStr::from_ptr(line) }).is_none_or(|end| end > executable) {
            return line;
        }
    }
    std::ptr::null_mut()
}

/// Keeps its finalize from ending MPI too.
pub fn leave_mpi_alone() {
    extern "C" fn succeed() -> c_int {
        0
    }

    // If this fails, the library says that MPI is finalized twice.
    let _ =
        library().map(|library| loader::rebind_imports(&library, c"ompi_mpi_finalize", succeed as *const () as usize));
}

pub fn after_start() {
    if library().is_none() {
        return;
    }
    // Version 4.1 unloads this library in `shmem_finalize` but leaves its callback in the hook on `free`,
    // and crashes in the next `free` that returns memory to the system. So it must stay loaded.
    if let Some(ucx) = Object::named("libmca_common_ucx.so") {
        // SAFETY: the library is loaded already, so no code runs.
        unsafe { libc::dlopen(ucx.path().as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
    if let Some(opal) = Object::defining(c"opal_progress") {
        PROGRESS.bind(&opal);
        REGISTER.bind(&opal);
        UNREGISTER.bind(&opal);
    }
}

/// Makes progress, which its `shmem_test` doesn't.
///
/// # Safety
/// The library is started, and no other thread is inside it.
pub unsafe fn progress() {
    // SAFETY: as the caller promises.
    PROGRESS.try_get().map(|progress| unsafe { progress() });
}

/// Has `function` called whenever this OpenSHMEM or its MPI makes progress, or no longer. Says whether that worked.
///
/// # Safety
/// As for [`progress`].
pub unsafe fn join_progress(function: extern "C" fn() -> c_int, joins: bool) -> bool {
    // SAFETY: as the caller promises.
    (if joins { &REGISTER } else { &UNREGISTER }).try_get().is_some_and(|change| unsafe { change(function) } == 0)
}

/// Whether UCX, which is under this library, leaves every atomic to a CPU. It does where it has no RDMA network.
///
/// A put of one aligned word is then atomic with them. That matters here, because this library's `shmem_atomic_set` is a
/// swap, which on such a network waits for as long as its target is computing.
pub fn has_only_cpu_atomics() -> bool {
    const WITHOUT_RDMA: [&str; 10] = ["tcp", "self", "sm", "shm", "mm", "posix", "sysv", "cma", "knem", "xpmem"];
    let is_without = is_ucx_kept_to(&WITHOUT_RDMA) || !limits::has_rdma();
    library().is_some() && ucx_setting("UCX_ATOMIC_MODE").trim() != "device" && is_without
}

/// Its `shmem_info_get_name` gives a web address.
pub fn name() -> Option<&'static str> {
    library().map(|_| "Open MPI")
}
