//! The CUDA driver, through cudarc. It is loaded at run time, and a build needs no toolkit.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

pub use cudarc::driver::sys;

use crate::base::error::{Error, Result};
use crate::sys::locks::Mutex;

/// A `CUresult`, as a number. cudarc's enum lacks those of newer drivers, and to receive one as that type would be undefined
/// behaviour. So its functions only lend their signatures, and the calls are made here.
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
    /// That of the driver's own.
    type Open: Copy;
}

macro_rules! signatures {
    ($(($($argument:ident),*))*) => {$(
        impl<$($argument),*> Signature for unsafe fn($($argument),*) -> sys::CUresult {
            type Open = unsafe extern "C" fn($($argument),*) -> Status;
        }
    )*};
}
signatures!((A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E)(A, B, C, D, E, G, H, I, J, K, L));

/// The driver's function `name`, whose address is kept in `known`.
///
/// # Safety
/// The driver is present, and `F` is the type of cudarc's function of that name.
#[inline]
pub unsafe fn function<F: Signature>(_: F, name: &str, known: &OnceLock<Option<usize>>) -> Result<F::Open> {
    // SAFETY: as the caller promises. The library is never closed.
    let find = || unsafe { sys::culib().get::<usize>(name) }.ok().map(|address| *address);
    let address = known.get_or_init(find).ok_or_else(|| Error::Library(format!("the CUDA driver lacks {name}.")))?;
    // SAFETY: as the caller promises.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

/// Turns the status of the driver's `function` into our result.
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

/// Calls a function of the driver, and gives its status. The error is that of a missing function.
macro_rules! status_of {
    (@any $argument:expr) => { _ };
    ($function:ident($($argument:expr),* $(,)?)) => {{
        static KNOWN: ::std::sync::OnceLock<Option<usize>> = ::std::sync::OnceLock::new();
        let model: unsafe fn($($crate::device::cuda::status_of!(@any $argument)),*) -> _ = $crate::device::cuda::sys::$function;
        $crate::device::cuda::function(model, stringify!($function), &KNOWN).map(|function| function($($argument),*))
    }};
}

/// Calls a function of the driver, and checks its status.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::device::cuda::status_of!($function($($argument),*)).and_then(|status| $crate::device::cuda::check(stringify!($function), status))
    };
}
pub(crate) use {call, status_of};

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
    pub ordinal: u32,
    context: usize,
}

/// What names a GPU in every process of a node.
pub type Uuid = [u64; 2];

/// The driver's handle of the GPU `ordinal`. It makes no context, which would take memory there.
pub fn device(ordinal: u32) -> Result<sys::CUdevice> {
    let (count, mut device) = (device_count()?, 0);
    if ordinal >= count {
        return Err(Error::Argument(format!("there is no CUDA device {ordinal}: this process sees {count}.")));
    }
    // SAFETY: the driver is started, and writes one value.
    unsafe { call!(cuDeviceGet(&mut device, ordinal as i32)) }.map(|()| device)
}

pub fn attribute(ordinal: u32, name: sys::CUdevice_attribute) -> Result<i32> {
    let (device, mut value) = (device(ordinal)?, 0);
    // SAFETY: the driver writes one value.
    unsafe { call!(cuDeviceGetAttribute(&mut value, name, device)) }.map(|()| value)
}

pub fn total_bytes(ordinal: u32) -> Result<usize> {
    let (device, mut bytes) = (device(ordinal)?, 0);
    // SAFETY: the driver writes one value.
    unsafe { call!(cuDeviceTotalMem_v2(&mut bytes, device)) }.map(|()| bytes)
}

pub fn uuid(ordinal: u32) -> Result<Uuid> {
    let (device, mut uuid) = (device(ordinal)?, sys::CUuuid { bytes: [0; 16] });
    // SAFETY: the driver writes one value.
    unsafe { call!(cuDeviceGetUuid_v2(&mut uuid, device)) }.map(|()| bytemuck::cast(uuid.bytes))
}

/// The ordinal of a GPU, if this process sees it.
fn seen_as(gpu: Uuid) -> Result<Option<u32>> {
    Ok((0..device_count()?).find(|&ordinal| uuid(ordinal) == Ok(gpu)))
}

/// Whether the GPU `ordinal` can load from `other`. `None` means that this process doesn't see that one.
pub fn has_access(ordinal: u32, other: Uuid) -> Result<Option<bool>> {
    let Some(peer) = seen_as(other)? else { return Ok(None) };
    if peer == ordinal {
        return Ok(Some(true));
    }
    let (ours, theirs, mut can) = (device(ordinal)?, device(peer)?, 0);
    // SAFETY: the driver writes one value.
    unsafe { call!(cuDeviceCanAccessPeer(&mut can, ours, theirs)) }.map(|()| Some(can != 0))
}

/// Whether the GPU `ordinal` is known to have atomics on the memory of `other`. NVLink has them, and PCIe has not.
pub fn has_atomics(ordinal: u32, other: Uuid) -> Result<bool> {
    let Some(peer) = seen_as(other)? else { return Ok(false) };
    if peer == ordinal {
        return Ok(true);
    }
    let name = sys::CUdevice_P2PAttribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED;
    let (ours, theirs, mut has) = (device(ordinal)?, device(peer)?, 0);
    // SAFETY: the driver writes one value.
    unsafe { call!(cuDeviceGetP2PAttribute(&mut has, name, ours, theirs)) }.map(|()| has != 0)
}

impl Gpu {
    pub fn get(ordinal: u32) -> Result<Self> {
        static RETAINED: Mutex<BTreeMap<u32, Gpu>> = Mutex::new(BTreeMap::new());
        let mut retained = RETAINED.lock();
        if let Some(&gpu) = retained.get(&ordinal) {
            return Ok(gpu);
        }
        let (device, mut context) = (device(ordinal)?, std::ptr::null_mut());
        // SAFETY: the driver is started, and writes one value.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, device)) }?;
        Ok(*retained.entry(ordinal).or_insert(Self { ordinal, context: context as usize }))
    }

    pub fn free_bytes(self) -> Result<usize> {
        let mut free = 0;
        // SAFETY: the context is current, and the driver writes two sizes.
        self.with_context(|| unsafe { call!(cuMemGetInfo_v2(&mut free, &mut 0)) }).map(|()| free)
    }

    /// Makes the context current for good, on a thread that has none.
    pub fn adopt_idle_thread(self) -> Result<()> {
        let mut current = std::ptr::null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuCtxGetCurrent(&mut current)) }?;
        // SAFETY: the context is retained.
        if current.is_null() { unsafe { call!(cuCtxSetCurrent(self.context as sys::CUcontext)) } } else { Ok(()) }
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
