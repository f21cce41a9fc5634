//! Every quirk of Open MPI's OpenSHMEM. With another library, nothing here has any effect.

use std::ffi::c_int;

use crate::loader::{self, Object};

/// Open MPI reads these for the size of its heap, and not the standard `SHMEM_SYMMETRIC_SIZE`.
const HEAP_VARIABLES: [&str; 2] = ["SHMEM_SYMMETRIC_HEAP_SIZE", "SMA_SYMMETRIC_SIZE"];
const DEFAULT_HEAP_BYTES: u64 = 256 << 20;

crate::loader::originals! {
    static PROGRESS = c"opal_progress": fn() -> c_int;
}

fn library() -> Option<Object> {
    Object::defining(c"oshmem_shmem_initialized")
}

pub fn heap_variables() -> &'static [&'static str] {
    if library().is_some() { &HEAP_VARIABLES } else { &[] }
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

/// How many heaps each process maps: its own, and those of the other PEs of its node.
pub fn heaps_mapped() -> u64 {
    library().and_then(|_| std::env::var("OMPI_COMM_WORLD_LOCAL_SIZE").ok()?.parse().ok()).unwrap_or(1)
}

pub fn before_start() {
    extern "C" fn ignore() -> c_int {
        0
    }

    let Some((library, executable)) = library().zip(Object::executable()) else { return };
    // If either change fails, the job meets the library as it is.

    // It takes all writable memory below `_end` for the program's static data. An executable that wasn't linked
    // with it doesn't export that symbol, so it finds a library's, and stops at "too many segments".
    let _ = loader::rebind_imports(&library, c"_end", executable.extent().end);
    // Its exit handler finalizes, and so waits for every PE: also after a failure, and in a forked child.
    // symmap's own handler takes its place.
    let _ = loader::rebind_imports(&library, c"on_exit", ignore as *const () as usize);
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
    }
}

/// Makes progress, which its `shmem_test` doesn't. Says whether this is Open MPI.
///
/// # Safety
/// The library is started, and no other thread is inside it.
pub unsafe fn progress() -> bool {
    // SAFETY: as the caller promises.
    PROGRESS.try_get().map(|progress| unsafe { progress() }).is_some()
}

/// Whether UCX, which is under this library, leaves every atomic to a CPU. It does where it has no RDMA network.
///
/// A put of one aligned word is then atomic with them. That matters here, because this library's `shmem_atomic_set` is a
/// swap, which on such a network waits for as long as its target is computing.
pub fn has_only_cpu_atomics() -> bool {
    const WITHOUT_RDMA: [&str; 10] = ["tcp", "self", "sm", "shm", "mm", "posix", "sysv", "cma", "knem", "xpmem"];
    let setting = |name| std::env::var(name).unwrap_or_default().to_lowercase();
    let is_chosen_without = setting("UCX_TLS").split(',').all(|name| WITHOUT_RDMA.contains(&name.trim()));
    let has_device = ["/dev/infiniband", "/dev/kgni0"].iter().any(|path| std::path::Path::new(path).exists());
    library().is_some() && setting("UCX_ATOMIC_MODE").trim() != "device" && (is_chosen_without || !has_device)
}

/// Its `shmem_info_get_name` gives a web address.
pub fn name() -> Option<&'static str> {
    library().map(|_| "Open MPI")
}
