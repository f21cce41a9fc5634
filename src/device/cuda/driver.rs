//! Calling the CUDA driver. It is loaded at run time, through cudarc, so a build needs no toolkit.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

pub use cudarc::driver::sys;

use crate::base::error::{Error, Result};

/// A `CUresult`, as a number.
///
/// cudarc's enum lacks the results of newer drivers, and to receive one of those as the enum would be undefined behaviour.
/// So symmap calls the driver itself, and uses cudarc's functions only for the types of their arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(u32);

impl Status {
    pub const SUCCESS: Self = Self(sys::CUresult::CUDA_SUCCESS as u32);
    pub const INVALID_VALUE: Self = Self(sys::CUresult::CUDA_ERROR_INVALID_VALUE as u32);
    pub const OUT_OF_MEMORY: Self = Self(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32);
    pub const NOT_INITIALIZED: Self = Self(sys::CUresult::CUDA_ERROR_NOT_INITIALIZED as u32);
    pub const NO_DEVICE: Self = Self(sys::CUresult::CUDA_ERROR_NO_DEVICE as u32);
    pub const OPERATING_SYSTEM: Self = Self(sys::CUresult::CUDA_ERROR_OPERATING_SYSTEM as u32);
    pub const NOT_SUPPORTED: Self = Self(sys::CUresult::CUDA_ERROR_NOT_SUPPORTED as u32);
    pub const NOT_READY: Self = Self(sys::CUresult::CUDA_ERROR_NOT_READY as u32);
    pub const ALREADY_REGISTERED: Self = Self(sys::CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED as u32);
    pub const NOT_REGISTERED: Self = Self(sys::CUresult::CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED as u32);
}

/// The type of one of cudarc's functions.
pub trait Signature {
    /// The type of the driver's function: the same arguments, and a [`Status`] as its result.
    type InDriver: Copy;
}

macro_rules! signatures {
    ($(($($argument:ident),*))*) => {$(
        impl<$($argument),*> Signature for unsafe fn($($argument),*) -> sys::CUresult {
            type InDriver = unsafe extern "C" fn($($argument),*) -> Status;
        }
    )*};
}
signatures!(()(A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E)(A, B, C, D, E, G, H, I, J, K, L));

/// Finds the driver's function `name`. Its address is looked up once, and kept in `known`.
///
/// # Safety
/// The driver is present, and `F` is the type of cudarc's function of that name.
#[inline]
pub unsafe fn function<F: Signature>(_: F, name: &str, known: &OnceLock<Option<usize>>) -> Result<F::InDriver> {
    // SAFETY: as the caller promises. The library is never closed.
    let find = || unsafe { sys::culib().get::<usize>(name) }.ok().map(|address| *address);
    let address = known.get_or_init(find).ok_or_else(|| Error::Library(format!("the CUDA driver lacks {name}.")))?;
    // SAFETY: as the caller promises.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

/// Turns the status that the driver's `function` gave into an error, unless it is a success.
pub fn check(function: &str, status: Status) -> Result<()> {
    if status == Status::SUCCESS {
        return Ok(());
    }
    let mut name: *const c_char = std::ptr::null();
    // SAFETY: the driver is loaded, since it gave the status, and this is the function's signature.
    let name_of = unsafe { sys::culib().get::<extern "C" fn(Status, &mut *const c_char) -> Status>("cuGetErrorName") };
    if let Ok(name_of) = name_of {
        name_of(status, &mut name);
    }
    // SAFETY: it has written the address of a static string, or null.
    let name = if name.is_null() { c"an unknown error" } else { unsafe { CStr::from_ptr(name) } };
    let text = format!("{function} failed with {} ({}).", name.to_string_lossy(), status.0);
    Err(if status == Status::OUT_OF_MEMORY { Error::OutOfMemory(text) } else { Error::Library(text) })
}

/// Calls a function of the driver, and gives its [`Status`]. It fails only if the driver lacks the function.
///
/// The driver must be loaded: cudarc panics where the library is missing.
macro_rules! status_of {
    (@any $argument:expr) => { _ };
    ($function:ident($($argument:expr),* $(,)?)) => {{
        static KNOWN: ::std::sync::OnceLock<Option<usize>> = ::std::sync::OnceLock::new();
        let model: unsafe fn($($crate::device::cuda::driver::status_of!(@any $argument)),*) -> _ = $crate::device::cuda::driver::sys::$function;
        $crate::device::cuda::driver::function(model, stringify!($function), &KNOWN).map(|function| function($($argument),*))
    }};
}

/// Calls a function of the driver, and turns any status but success into an error.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::device::cuda::driver::status_of!($function($($argument),*)).and_then(|status| $crate::device::cuda::driver::check(stringify!($function), status))
    };
}
pub(crate) use {call, status_of};

/// The driver's handle of the GPU `ordinal`. This makes no context.
///
/// # Safety
/// The driver is loaded.
pub unsafe fn device(ordinal: u32) -> Result<sys::CUdevice> {
    let mut device = 0;
    // SAFETY: the driver checks the ordinal, and writes one handle.
    unsafe { call!(cuDeviceGet(&mut device, ordinal as i32)) }?;
    Ok(device)
}

/// Whether the GPU `ordinal` has the feature that `attribute` asks about.
///
/// # Safety
/// The driver is loaded.
pub unsafe fn has_attribute(ordinal: u32, attribute: sys::CUdevice_attribute) -> Result<bool> {
    // SAFETY: as the caller promises.
    let device = unsafe { device(ordinal) }?;
    let mut value = 0;
    // SAFETY: the driver writes one `int`.
    unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }?;
    Ok(value != 0)
}
