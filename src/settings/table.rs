//! The table of settings. It feeds the parser, `symmap --help` and docs/settings.md.
//!
//! The `symmap` command compiles this file too, so it must not import anything from the crate.

/// One environment variable.
pub struct Setting {
    pub name: &'static str,
    /// What kind of value it takes, as the help shows it.
    pub value: &'static str,
    /// The value when the variable isn't set. Empty means that there is no default.
    pub default: &'static str,
    pub help: &'static str,
}

/// Defines a constant for each setting, and `ALL`. A row is `CONSTANT: "name" = "kind of value", "default", "help";`.
macro_rules! settings {
    ($($constant:ident: $name:literal = $value:literal, $default:literal, $help:literal;)*) => {
        $(pub const $constant: Setting = Setting { name: $name, value: $value, default: $default, help: $help };)*
        pub const ALL: &[Setting] = &[$($constant),*];
    };
}

settings! {
    HEAP_SIZE: "SYMMAP_HEAP_SIZE" = "size", "",
        "The most that a PE's heap may hold: its symmetric and asymmetric buffers and its staging memory.";
    DEFAULT_SCOPE: "SYMMAP_DEFAULT_SCOPE" = "symmetric, asymmetric or local", "symmetric",
        "The scope of maps outside any symmap_scope_begin(). It overrides symmap_set_default_scope().";
    STRICT: "SYMMAP_STRICT" = "boolean", "0",
        "Turns on more checks. A symmetric map fails if the PEs make it from different constructs, or may have mapped different arrays. Each use of a reference is checked. Ambiguous addresses, and calls that a GPU would refuse, get a warning.";
    WARN_AFTER: "SYMMAP_WARN_AFTER" = "time", "10",
        "A PE that has waited this long for another says so. 0 or off turns the warning off.";
    TIMEOUT: "SYMMAP_TIMEOUT" = "time", "0",
        "A PE that has waited this long for another ends the job. 0 or off means no limit.";
    DISABLE: "SYMMAP_DISABLE" = "list", "none",
        "What not to use, with commas. shm: reach every PE as if it were on another node. p2p: move data between GPUs through the host. hook: treat the OpenMP runtime as a vendor's. cuda: also treat an NVIDIA GPU as an unknown device.";
    STATS: "SYMMAP_STATS" = "boolean", "0",
        "Prints a report at the finalize: the heap, the bytes moved, and the time in each exchange and collective call.";
    TRACE: "SYMMAP_TRACE" = "file", "",
        "Writes a trace of all PEs to this file, for Perfetto. 1 or on means symmap-trace.json, and 0, off or none means no trace.";
    GPU_TRANSPORT: "SYMMAP_GPU_TRANSPORT" = "auto, driver or nvshmem", "auto",
        "Where a heap on a GPU comes from. auto takes the driver on one node. It takes NVSHMEM on several, and where the program has started NVSHMEM with a plain heap.";
    GPU_MPI: "SYMMAP_GPU_MPI" = "boolean or force", "1",
        "Lets symmap hand GPU memory to an MPI that says it takes it. Turn it off for an MPI that says so wrongly. force is for one that takes device memory and can't be asked.";
    LIBOMPTARGET: "SYMMAP_LIBOMPTARGET" = "file", "",
        "The libomptarget to open where the program links none, as in a pure Rust program or symmap doctor.";
    LIBRARY: "SYMMAP_LIBRARY" = "file", "",
        "The libsymmap.so.1 that the symmap command uses, if not the one installed beside it.";
    PARTITION: "SHMEM_SYMMETRIC_PARTITION<n>" = "SIZE=size:KIND=LIBOMP", "",
        "The proof of concept's way to size the heap. The largest SIZE counts, unless SYMMAP_HEAP_SIZE is set.";
    SYMMETRIC_SIZE: "SHMEM_SYMMETRIC_SIZE" = "size", "",
        "The part of OpenSHMEM's heap that is left for the program's own shmem_malloc. symmap adds its heap to it.";
    LOCK_MAPPED: "LIBOMPTARGET_LOCK_MAPPED_HOST_BUFFERS" = "off, on or mandatory", "off",
        "Pins host buffers while they are mapped. With mandatory, a failure to pin ends the job.";
}
