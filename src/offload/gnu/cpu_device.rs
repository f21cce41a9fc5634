//! A libgomp plugin with one device: the CPU, which keeps separate device copies of mapped data.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null;

use super::{abi, library};
use crate::base::ids::Memory;
use crate::compat::libgomp::late_free;

// The capabilities of the device.
const RUNS_HOST_CODE: u32 = 1 << 1;
const SUPPORTS_OPENMP: u32 = 1 << 2;

/// A device type that GCC has retired, so that no device image is ever meant for this device.
const TYPE: c_int = 3;

/// The address of the plugin's function `GOMP_OFFLOAD_<name>`. There is no `async_run`, so libgomp runs a `nowait` kernel at once.
pub fn function(name: &[u8]) -> Option<usize> {
    let function = match name {
        b"version" => version as *const (),
        b"get_name" => get_name as _,
        b"get_caps" => get_caps as _,
        b"get_type" => get_type as _,
        b"get_num_devices" => one as _,
        b"init_device" | b"fini_device" | b"unload_image" => succeed as _,
        b"load_image" => load_image as _,
        b"alloc" => allocate as _,
        b"free" => free as _,
        b"dev2host" | b"host2dev" | b"dev2dev" => copy as _,
        b"memset" => set_bytes as _,
        b"run" => run as _,
        _ => return None,
    };
    Some(function as usize)
}

/// The version of the plugin interface that the loaded libgomp demands. Each new version came with a new export of libgomp.
pub extern "C" fn version() -> u32 {
    let has = |name| library::object().is_some_and(|libgomp| libgomp.symbol(name).is_some());
    1 + u32::from(has(c"GOMP_PLUGIN_target_rev")) + u32::from(has(c"GOMP_target_map_indirect_ptr"))
}

extern "C" fn get_name() -> *const c_char {
    c"symmap-cpu".as_ptr()
}

extern "C" fn get_caps() -> u32 {
    RUNS_HOST_CODE | SUPPORTS_OPENMP
}

extern "C" fn get_type() -> c_int {
    TYPE
}

extern "C" fn one() -> c_int {
    1
}

extern "C" fn succeed() -> bool {
    true
}

extern "C" fn load_image() -> c_int {
    -1
}

extern "C" fn allocate(_: c_int, bytes: usize) -> usize {
    library::allocate(Memory::Host, bytes)
}

unsafe extern "C" fn free(_: c_int, address: usize) -> bool {
    // SAFETY: libgomp has given the block up.
    late_free::when_safe(move || unsafe { library::free(Memory::Host, address) })
}

unsafe extern "C" fn copy(_: c_int, dest: *mut u8, source: *const u8, bytes: usize) -> bool {
    // A `declare target` global is its own device copy, and may be read-only.
    if bytes > 0 && dest.cast_const() != source {
        crate::job::fork::check_child();
        // SAFETY: libgomp passes two valid ranges.
        unsafe { std::ptr::copy(source, dest, bytes) };
    }
    true
}

unsafe extern "C" fn set_bytes(_: c_int, dest: *mut c_void, byte: c_int, bytes: usize) -> bool {
    // SAFETY: libgomp passes a valid range.
    unsafe { libc::memset(dest, byte, bytes) };
    true
}

/// Runs a kernel. It must start outside the caller's team of threads, with fresh OpenMP settings, and libgomp's host
/// fallback arranges that. Given no entries, the fallback passes `variables`, the device addresses, to the kernel unchanged.
unsafe extern "C" fn run(_: c_int, kernel: usize, variables: *mut usize, arguments: usize) {
    library::note_launch();
    // SAFETY: the kernel is host code, and these are its arguments.
    unsafe { abi::KERNEL.get()(abi::HOST_FALLBACK, kernel, 0, variables, null(), null(), 0, 0, arguments) }
}
