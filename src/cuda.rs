//! The CUDA driver, through cudarc. It is loaded at run time, and a build needs no toolkit.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::OnceLock;

pub use cudarc::driver::sys;
use parking_lot::Mutex;

use crate::error::{Error, Result};

/// Turns the result of the driver's `function` into ours.
pub fn check(function: &str, result: sys::CUresult) -> Result<()> {
    if result == sys::CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut name = std::ptr::null();
    // SAFETY: the driver is loaded, since it gave the result. It writes the address of a static string, or null.
    unsafe { sys::cuGetErrorName(result, &mut name) };
    // SAFETY: as above.
    let name = if name.is_null() { c"an unknown error" } else { unsafe { CStr::from_ptr(name) } };
    let text = format!("{function} failed with {} ({}).", name.to_string_lossy(), result as u32);
    Err(if result == sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY { Error::OutOfMemory(text) } else { Error::Library(text) })
}

/// Calls a function of the driver, and checks its result.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::check(stringify!($function), $crate::cuda::sys::$function($($argument),*))
    };
}
pub(crate) use call;

/// Loads and starts the driver, once. This comes before any other call: cudarc panics where the library is missing.
pub fn device_count() -> Result<u32> {
    static COUNT: OnceLock<Result<u32>> = OnceLock::new();
    let start = || {
        // SAFETY: the driver's constructors have no precondition.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Library(
                "there is no CUDA driver: libcuda.so.1 can't be opened. Install NVIDIA's driver, or use a node with a GPU."
                    .into(),
            ));
        }
        // SAFETY: the library is there.
        unsafe { call!(cuInit(0)) }?;
        let mut count = 0;
        // SAFETY: the driver writes one `int`.
        unsafe { call!(cuDeviceGetCount(&mut count)) }.map(|()| count as u32)
    };
    COUNT.get_or_init(start).clone()
}

/// A GPU's primary context, which libomptarget, libgomp and cudarc all use. It is retained until the process ends.
#[derive(Clone, Copy)]
pub struct Gpu {
    context: usize,
}

impl Gpu {
    pub fn get(ordinal: u32) -> Result<Self> {
        static RETAINED: Mutex<BTreeMap<u32, Gpu>> = Mutex::new(BTreeMap::new());
        let mut retained = RETAINED.lock();
        if let Some(&gpu) = retained.get(&ordinal) {
            return Ok(gpu);
        }
        let count = device_count()?;
        if ordinal >= count {
            return Err(Error::Argument(format!("there is no CUDA device {ordinal}: this process sees {count}.")));
        }
        let (mut device, mut context) = (0, std::ptr::null_mut());
        // SAFETY: the driver is started, and writes one value.
        unsafe { call!(cuDeviceGet(&mut device, ordinal as i32)) }?;
        // SAFETY: as above.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, device)) }?;
        Ok(*retained.entry(ordinal).or_insert(Self { context: context as usize }))
    }

    pub fn uuid(self) -> Result<[u8; 16]> {
        let (mut device, mut uuid) = (0, sys::CUuuid { bytes: [0; 16] });
        // SAFETY: the context is current, and the driver writes one value.
        self.with_context(|| unsafe { call!(cuCtxGetDevice(&mut device)) })?;
        // SAFETY: the driver writes one value.
        unsafe { call!(cuDeviceGetUuid(&mut uuid, device)) }.map(|()| bytemuck::cast(uuid.bytes))
    }

    /// Runs `body` with the context current, and then gives the thread back the one that it had.
    pub fn with_context<T>(self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxPushCurrent_v2(self.context as sys::CUcontext)) }?;
        let result = body();
        // SAFETY: this pops what was pushed above.
        let popped = unsafe { call!(cuCtxPopCurrent_v2(&mut std::ptr::null_mut())) };
        result.and_then(|value| popped.map(|()| value))
    }
}
