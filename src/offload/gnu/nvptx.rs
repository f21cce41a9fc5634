//! Wraps the functions of libgomp's plugin for NVIDIA's GPUs. The plugin's device numbers are CUDA ordinals.
//!
//! The wrappers send allocations to symmap, and make each write to the GPU complete on return.

use std::ffi::c_int;

use super::library::{self, GPU_ALLOC, GPU_FREE};
use crate::base::address::DeviceAddress;
use crate::base::ids::Memory;
use crate::compat::libgomp::late_free;
use crate::device::Gpu;
use crate::device::cuda::driver::call;
use crate::diag::report;
use crate::job::{self, PROCESS};
use crate::sys::loader::Object;

crate::sys::loader::originals! {
    static INIT_DEVICE = c"GOMP_OFFLOAD_init_device": fn(c_int) -> bool;
    static RUN = c"GOMP_OFFLOAD_run": fn(c_int, usize, usize, usize);
}

/// The wrapper that libgomp gets for the plugin's function `GOMP_OFFLOAD_<name>`, which is at `original`, if it has one.
pub fn replacement(name: &[u8], original: usize) -> Option<usize> {
    let plugin = Object::containing(original)?;
    let function = match name {
        b"alloc" if GPU_ALLOC.bind(&plugin) => allocate as *const (),
        b"free" if GPU_FREE.bind(&plugin) => free as _,
        b"init_device" if INIT_DEVICE.bind(&plugin) => init_device as _,
        b"run" if RUN.bind(&plugin) => run as _,
        b"host2dev" if TO_DEVICE.bind(&plugin) => to_device as _,
        b"dev2dev" if ON_DEVICE.bind(&plugin) => on_device as _,
        b"memset" if FILL.bind(&plugin) => fill as _,
        b"memcpy2d" if COPY_2D.bind(&plugin) => copy_2d as _,
        b"memcpy3d" if COPY_3D.bind(&plugin) => copy_3d as _,
        b"async_run" => {
            library::note_deferred_kernels();
            return None;
        }
        _ => return None,
    };
    Some(function as usize)
}

/// Runs `body` in the GPU's primary context, which the program's allocator may expect to be current.
/// If the context can't be had, the result is the default value, which libgomp takes for a failure.
fn in_context<T: Default>(ordinal: c_int, body: impl FnOnce(Memory) -> T) -> T {
    let ordinal = ordinal as u32;
    Gpu::get(ordinal).and_then(|gpu| gpu.with_context(|| Ok(body(Memory::Gpu(ordinal))))).unwrap_or_else(|error| {
        // libgomp reports the failure, but doesn't know the cause.
        report::say_or_hold(error);
        T::default()
    })
}

/// Starts a device in its primary context, where the heap is. The plugin adopts the current context, and with none would
/// make another.
unsafe extern "C" fn init_device(ordinal: c_int) -> bool {
    // SAFETY: the argument is passed on.
    in_context(ordinal, |_| unsafe { INIT_DEVICE.get()(ordinal) })
}

extern "C" fn allocate(ordinal: c_int, bytes: usize) -> usize {
    in_context(ordinal, |memory| library::allocate(memory, bytes))
}

unsafe extern "C" fn free(ordinal: c_int, address: usize) -> bool {
    // OpenACC frees its own blocks in stream callbacks, where the driver refuses every call. The plugin's own
    // function copes with that, so a block that is none of symmap's business goes straight to it.
    if !crate::offload::placement::route::handles_free_of(DeviceAddress::new(address)) {
        // SAFETY: the arguments are passed on.
        return late_free::when_safe(move || unsafe { GPU_FREE.get()(ordinal, address) });
    }
    late_free::when_safe(move || {
        job::wait_for_gpu_before_free(&PROCESS, DeviceAddress::new(address), 0);
        // SAFETY: libgomp has given the block up.
        in_context(ordinal, |memory| unsafe { library::free(memory, address) })
    })
}

unsafe extern "C" fn run(ordinal: c_int, kernel: usize, variables: usize, arguments: usize) {
    library::note_launch();
    // SAFETY: the arguments are passed on.
    unsafe { RUN.get()(ordinal, kernel, variables, arguments) }
}

/// Waits for a write to device memory that gave `result`, which is 1 for success, and passes the result on.
///
/// The plugin's writes can return while they are still queued on the null stream. Its kernels wait for that stream, but
/// puts and peers don't. The plugin has left the device's context current.
fn completed<T: PartialEq + From<u8>>(result: T) -> T {
    if result == T::from(1)
        // SAFETY: the driver was loaded when the device started.
        && let Err(error) = unsafe { call!(cuStreamSynchronize(std::ptr::null_mut())) }
    {
        report::fatal(&error);
    }
    result
}

/// Defines wrappers that call the plugin's function and wait for its write.
macro_rules! completed_writes {
    ($($name:ident, $original:ident = $symbol:literal: ($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        crate::sys::loader::originals! { static $original = $symbol: fn($($type),*) -> $result; }

        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the arguments are passed on.
            completed(unsafe { $original.get()($($argument),*) })
        }
    )*};
}

completed_writes! {
    to_device, TO_DEVICE = c"GOMP_OFFLOAD_host2dev": (ordinal: c_int, dest: usize, source: usize, bytes: usize) -> u8;
    on_device, ON_DEVICE = c"GOMP_OFFLOAD_dev2dev": (ordinal: c_int, dest: usize, source: usize, bytes: usize) -> u8;
    fill, FILL = c"GOMP_OFFLOAD_memset": (ordinal: c_int, dest: usize, byte: c_int, bytes: usize) -> u8;
    copy_2d, COPY_2D = c"GOMP_OFFLOAD_memcpy2d": (
        to: c_int, from: c_int, width: usize, height: usize,
        dest: usize, dest_x: usize, dest_y: usize, dest_pitch: usize,
        source: usize, source_x: usize, source_y: usize, source_pitch: usize
    ) -> c_int;
    copy_3d, COPY_3D = c"GOMP_OFFLOAD_memcpy3d": (
        to: c_int, from: c_int, width: usize, height: usize, depth: usize,
        dest: usize, dest_x: usize, dest_y: usize, dest_z: usize, dest_pitch: usize, dest_height: usize,
        source: usize, source_x: usize, source_y: usize, source_z: usize, source_pitch: usize, source_height: usize
    ) -> c_int;
}
