//! Answers libgomp's `dlopen`, `dlsym` and `dlclose` as it loads its plugins.
//!
//! Where some plugin has a device, libgomp gets the real plugins. Otherwise the first that it asks for is the CPU
//! device. libgomp makes these calls once, from one thread.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{cpu_device, library};
use crate::base::error::{Error, Result};
use crate::diag::report;
use crate::sys::loader::{self, Object};

const NVPTX: &CStr = c"libgomp-plugin-nvptx.so.1";
const GCN: &CStr = c"libgomp-plugin-gcn.so.1";
const SUPPORTED: &str = "symmap supports the libgomp of GCC 12 to 16.";

// The addresses of these two serve as `dlopen` handles: of the CPU device's plugin, and of a plugin with no device.
static CPU_DEVICE: u8 = 1;
static NO_DEVICE: u8 = 0;

/// What is installed under a plugin's name.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    /// There is no such plugin, or it has no device.
    NoGpu,
    /// The handle of a plugin that has devices.
    Gpus(usize),
    /// The plugin may have devices, but this libgomp can't use it.
    Unusable,
}

/// What was found under each plugin's name.
static PLUGINS: OnceLock<[(&CStr, Found); 2]> = OnceLock::new();

pub fn install(libgomp: &Object) -> Result<()> {
    loader::rebind_imports(libgomp, c"dlsym", dlsym as *const () as usize)?;
    loader::rebind_imports(libgomp, c"dlclose", dlclose as *const () as usize)?;
    loader::rebind_imports(libgomp, c"dlopen", dlopen as *const () as usize)?;
    Ok(())
}

fn handle_of(plugin: &'static u8) -> *mut c_void {
    std::ptr::from_ref(plugin).cast_mut().cast()
}

fn is_ours(handle: *mut c_void) -> bool {
    handle == handle_of(&CPU_DEVICE) || handle == handle_of(&NO_DEVICE)
}

/// Opens the plugin at `path`, and gives its handle if it has devices. An error says why this libgomp can't use it.
fn examine(path: &CStr) -> std::result::Result<Option<usize>, String> {
    // SAFETY: libgomp would have opened it too.
    let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY) };
    if handle.is_null() {
        // SAFETY: `dlerror` has no precondition.
        let why = unsafe { libc::dlerror() };
        // SAFETY: it gives a C string after a failure.
        let why = unsafe { CStr::from_ptr(why) }.to_string_lossy();
        // Any other failure is that of a missing plugin, or of a missing driver.
        return if why.contains("GOMP_") { Err(why.into_owned()) } else { Ok(None) };
    }
    let call = |name: &CStr| {
        // SAFETY: the handle is open.
        let function = unsafe { libc::dlsym(handle, name.as_ptr()) };
        // SAFETY: both functions give an integer, and take either nothing or the program's requirements.
        let function = unsafe { std::mem::transmute::<*mut c_void, Option<extern "C" fn(u32) -> c_int>>(function) };
        function.map_or(0, |function| function(0))
    };
    if call(c"GOMP_OFFLOAD_get_num_devices") <= 0 {
        return Ok(None);
    }
    match (call(c"GOMP_OFFLOAD_version") as u32, cpu_device::version()) {
        (version, wanted) if version == wanted => Ok(Some(handle as usize)),
        (version, wanted) => Err(format!("it has a GPU, but its version is {version}, and libgomp needs {wanted}")),
    }
}

/// Looks for the plugin `name` on the loader's path, and then beside libgomp.
fn find(name: &CStr) -> Found {
    // libgomp's own `dlopen` would search its run path, but this one searches symmap's.
    let libgomp = library::object().map(|libgomp| libgomp.path().to_owned()).unwrap_or_default();
    let beside = Path::new(OsStr::from_bytes(libgomp.to_bytes())).with_file_name(OsStr::from_bytes(name.to_bytes()));
    let mut failure = None;
    for path in [name, &CString::new(beside.as_os_str().as_bytes()).unwrap_or_else(|_| name.into())] {
        match examine(path) {
            Ok(Some(handle)) => return Found::Gpus(handle),
            Ok(None) => {}
            Err(why) => failure = failure.or(Some(why)),
        }
    }
    let Some(why) = failure else { return Found::NoGpu };
    library::note_failure(&format!(
        "{} doesn't match {}: {why}. Maps would stay on the host. Use a plugin and a libgomp from the same GCC.",
        name.to_string_lossy(),
        libgomp.to_string_lossy()
    ));
    Found::Unusable
}

unsafe extern "C" fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void {
    /// Whether libgomp has been given the CPU device already.
    static OFFERED: AtomicBool = AtomicBool::new(false);
    // SAFETY: libgomp passes a name.
    let name = unsafe { CStr::from_ptr(path) };
    let is_adopted = || library::is_adopted() || (library::is_chosen(true) && library::adopt().is_some());
    if [NVPTX, GCN].contains(&name) && is_adopted() {
        let plugins = PLUGINS.get_or_init(|| [NVPTX, GCN].map(|name| (name, find(name))));
        let has_no_gpu = plugins.iter().all(|&(_, found)| found == Found::NoGpu);
        return match plugins.iter().find(|(known, _)| *known == name) {
            Some(&(_, Found::Gpus(handle))) => handle as *mut c_void,
            _ if has_no_gpu && !OFFERED.swap(true, Relaxed) => handle_of(&CPU_DEVICE),
            // After a null, some builds of libgomp would print an error.
            _ => handle_of(&NO_DEVICE),
        };
    }
    // SAFETY: the arguments are passed on.
    unsafe { libc::dlopen(path, flags) }
}

extern "C" fn zero() -> c_int {
    0
}

unsafe extern "C" fn dlsym(handle: *mut c_void, symbol: *const c_char) -> usize {
    // SAFETY: libgomp passes a name.
    let name = unsafe { CStr::from_ptr(symbol) }.to_bytes().strip_prefix(b"GOMP_OFFLOAD_").unwrap_or_default();
    // A libgomp after GCC 16 asks for this function. It runs kernels differently, and would call the function unchecked.
    if name == b"session_size" && library::is_adopted() {
        report::fatal(&Error::Offload(format!("libgomp has a newer plugin interface than symmap knows. {SUPPORTED}")));
    }
    if handle == handle_of(&NO_DEVICE) && name == b"get_num_devices" {
        return zero as *const () as usize;
    }
    if is_ours(handle) {
        return cpu_device::function(name).unwrap_or(0);
    }
    // SAFETY: the arguments are passed on.
    let original = unsafe { libc::dlsym(handle, symbol) } as usize;
    #[cfg(feature = "cuda")]
    if PLUGINS.get().is_some_and(|plugins| plugins.contains(&(NVPTX, Found::Gpus(handle as usize)))) {
        return super::nvptx::replacement(name, original).unwrap_or(original);
    }
    original
}

/// libgomp closes a plugin only when it rejects it.
unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    let is_gpu =
        PLUGINS.get().is_some_and(|plugins| plugins.iter().any(|(_, found)| *found == Found::Gpus(handle as usize)));
    if is_gpu {
        library::note_failure(
            "libgomp has rejected the plugin of a GPU, so maps would stay on the host. Use a plugin and a libgomp \
             from the same GCC.",
        );
    } else if is_ours(handle) {
        library::note_failure(&format!(
            "libgomp has rejected the CPU device, so maps would stay on the host. {SUPPORTED}"
        ));
        return 0;
    }
    // SAFETY: the argument is passed on.
    unsafe { libc::dlclose(handle) }
}
