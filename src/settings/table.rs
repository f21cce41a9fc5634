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
        "A limit on each PE's symmetric buffers, asymmetric buffers and staging memory together. Without it, the heap may take the node's memory.";
    DEFAULT_SCOPE: "SYMMAP_DEFAULT_SCOPE" = "symmetric, asymmetric or local", "symmetric",
        "The scope of the maps that are in none. It overrides symmap_set_default_scope().";
    STRICT: "SYMMAP_STRICT" = "boolean", "0",
        "Makes a pair that may be wrong an error at its map, and so any pair from different constructs. It warns of addresses with two meanings and of calls that a GPU would refuse, and checks each use of a reference between nodes.";
    WARN_AFTER: "SYMMAP_WARN_AFTER" = "time", "10",
        "A PE that has waited this long for another says so. 0 or off turns the warning off.";
    TIMEOUT: "SYMMAP_TIMEOUT" = "time", "0",
        "A PE that has waited this long for another ends the job. 0 or off means no limit.";
    DISABLE: "SYMMAP_DISABLE" = "list", "none",
        "Routes not to use, with commas. With shm, every PE's host memory is reached as if it were on another node. With p2p, data between GPUs goes through the host. With hook, the OpenMP runtime is served as one that can't be hooked. With cuda, an NVIDIA GPU is also served as an unknown device.";
    STATS: "SYMMAP_STATS" = "boolean", "0",
        "Prints a report at the finalize: the heap, the bytes moved, and the time in each exchange and collective call.";
    TRACE: "SYMMAP_TRACE" = "file", "",
        "PE 0 writes a trace of all PEs to this file, for Perfetto. 0, off or none means no trace, and 1 or on means symmap-trace.json.";
    GPU_TRANSPORT: "SYMMAP_GPU_TRANSPORT" = "auto, driver or nvshmem", "auto",
        "Where a heap on a GPU comes from. With auto it is the driver on one node, and NVSHMEM on several or where the program has started that with a plain heap.";
    GPU_MPI: "SYMMAP_GPU_MPI" = "boolean or force", "1",
        "Lets exchanges and collective calls hand GPU memory to an MPI that says it takes it. Turn it off for an MPI that says so wrongly. force is for an MPI that takes device memory and can't be asked.";
    LIBOMPTARGET: "SYMMAP_LIBOMPTARGET" = "file", "",
        "The libomptarget to open where the program links none, as in a pure Rust program or symmap doctor.";
    LIBRARY: "SYMMAP_LIBRARY" = "file", "",
        "The libsymmap.so.1 that the symmap command uses, if not the one installed beside it.";
    PARTITION: "SHMEM_SYMMETRIC_PARTITION<n>" = "SIZE=size:KIND=LIBOMP", "",
        "The proof of concept's way to size the heap. The largest SIZE counts, unless SYMMAP_HEAP_SIZE is set.";
    SYMMETRIC_SIZE: "SHMEM_SYMMETRIC_SIZE" = "size", "",
        "The part of OpenSHMEM's heap that is left for the program's own shmem_malloc. symmap adds its heap to it.";
    LOCK_MAPPED: "LIBOMPTARGET_LOCK_MAPPED_HOST_BUFFERS" = "off, on or mandatory", "off",
        "Pins host buffers while they are mapped. With on a failure is passed over; with mandatory it ends the job.";
}
