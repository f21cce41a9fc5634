//! The part of NVSHMEM's host API (version 3) that a program needs to use its heap, loaded at run time.
//!
//! These declarations need none of NVIDIA's headers. symmap's tests compare them with those of version 3.4.5.

use std::ffi::{c_int, c_uint, c_void};

/// The SONAME of the host library.
pub const LIBRARY: &str = "libnvshmem_host.so.3";

/// The flag of `nvshmemx_hostlib_init_attr` for a start by unique id.
pub const INIT_WITH_UNIQUEID: c_uint = 8;

/// The least `nvshmemx_init_status` of a library that works. PEs that share a GPU get a higher one.
pub const STATUS_IS_INITIALIZED: c_int = 2;

/// The team of the PEs that reach each other by loads and stores.
pub const TEAM_SHARED: c_int = 1;

/// A `cudaStream_t`, which is also a `CUstream`.
pub type Stream = *mut c_void;

/// NVSHMEM's structures start with their version and their size in one word.
const fn version_1<T>() -> c_int {
    (1 << 16) + size_of::<T>() as c_int
}

/// `nvshmemx_uniqueid_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct UniqueId {
    pub version: c_int,
    pub internal: [u8; 124],
}

/// `nvshmemx_uniqueid_args_t`.
#[repr(C)]
pub struct UniqueIdArgs {
    pub version: c_int,
    pub id: *mut UniqueId,
    pub myrank: c_int,
    pub nranks: c_int,
}

/// `nvshmemx_init_args_t`.
#[repr(C)]
pub struct InitArgs {
    pub version: c_int,
    pub uid_args: UniqueIdArgs,
    pub content: [u8; 96],
}

/// `nvshmemx_init_attr_t`.
#[repr(C)]
pub struct InitAttr {
    pub version: c_int,
    pub mpi_comm: *mut c_void,
    pub args: InitArgs,
}

impl Default for UniqueId {
    fn default() -> Self {
        Self { version: version_1::<Self>(), internal: [0; 124] }
    }
}

impl Default for InitAttr {
    fn default() -> Self {
        let uid_args =
            UniqueIdArgs { version: version_1::<UniqueIdArgs>(), id: std::ptr::null_mut(), myrank: -1, nranks: -1 };
        let args = InitArgs { version: version_1::<InitArgs>(), uid_args, content: [0; 96] };
        Self { version: version_1::<Self>(), mpi_comm: std::ptr::null_mut(), args }
    }
}

macro_rules! functions {
    ($(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The functions of a loaded library. Calls must not overlap, and need the CUDA context to be current.
        pub struct Nvshmem {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        /// Each function's name, argument types and result type, as they are declared here.
        pub const SIGNATURES: &[(&str, &[&str], &str)] =
            &[$((stringify!($name), &[$(stringify!($argument)),*], stringify!($($result)?))),*];

        impl Nvshmem {
            /// Opens [`LIBRARY`] for the rest of the process's life, and finds every function.
            ///
            /// # Safety
            /// The library of that name on the loader's path is NVSHMEM.
            pub unsafe fn load() -> Result<Self, libloading::Error> {
                // SAFETY: as the caller promises.
                let library = std::mem::ManuallyDrop::new(unsafe { libloading::Library::new(LIBRARY) }?);
                // SAFETY: each field has the type of its function.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)* }) }
            }
        }
    };
}

functions! {
    fn nvshmemx_get_uniqueid(*mut UniqueId) -> c_int;
    fn nvshmemx_set_attr_uniqueid_args(c_int, c_int, *const UniqueId, *mut InitAttr) -> c_int;
    fn nvshmemx_hostlib_init_attr(c_uint, *mut InitAttr) -> c_int;
    fn nvshmemx_hostlib_finalize();
    fn nvshmemx_init_status() -> c_int;
    fn nvshmem_my_pe() -> c_int;
    fn nvshmem_n_pes() -> c_int;
    fn nvshmem_team_n_pes(c_int) -> c_int;
    fn nvshmemx_vendor_get_version_info(*mut c_int, *mut c_int, *mut c_int);
    fn nvshmem_malloc(usize) -> *mut c_void;
    fn nvshmem_free(*mut c_void);
    fn nvshmem_ptr(*const c_void, c_int) -> *mut c_void;
    fn nvshmemx_putmem_nbi_on_stream(*mut c_void, *const c_void, usize, c_int, Stream);
    fn nvshmemx_getmem_nbi_on_stream(*mut c_void, *const c_void, usize, c_int, Stream);
    fn nvshmemx_quiet_on_stream(Stream);
}
