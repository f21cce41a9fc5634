//! Wraps the functions of libgomp's plugin for NVIDIA's GPUs. The plugin's device numbers are CUDA ordinals.
//!
//! The wrappers send allocations to symmap, make each write to the GPU complete on return, and split copies at *seams*.
//! A seam is an address in the heap at which one of the driver's allocations ends and the next begins.

use std::ffi::c_int;

use super::library::{self, GPU_ALLOC, GPU_FREE};
use crate::base::address::DeviceAddress;
use crate::base::ids::Memory;
use crate::compat::libgomp::late_free;
use crate::device::Gpu;
use crate::device::cuda::driver::call;
use crate::diag::report;
use crate::job::PROCESS;
use crate::sys::loader::Object;

crate::sys::loader::originals! {
    static INIT_DEVICE = c"GOMP_OFFLOAD_init_device": fn(c_int) -> bool;
    static TO_DEVICE = c"GOMP_OFFLOAD_host2dev": fn(c_int, usize, usize, usize) -> u8;
    static TO_HOST = c"GOMP_OFFLOAD_dev2host": fn(c_int, usize, usize, usize) -> u8;
    static ON_DEVICE = c"GOMP_OFFLOAD_dev2dev": fn(c_int, usize, usize, usize) -> u8;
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
        b"dev2host" if TO_HOST.bind(&plugin) => to_host as _,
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
        report::complain(error);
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
    // SAFETY: libgomp has given the block up.
    late_free::when_safe(move || in_context(ordinal, |memory| unsafe { library::free(memory, address) }))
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

/// How many of the `bytes` at `address` come before the heap's next seam. The plugin refuses a copy that crosses a seam.
fn before_seam(ordinal: c_int, address: usize, bytes: usize) -> usize {
    if PROCESS
        .started()
        .and_then(|job| job.routes.gpu.get())
        .is_none_or(|window| !window.addresses().contains(&DeviceAddress::new(address)))
    {
        return bytes;
    }
    let mut start = 0;
    let mut length = 0;
    // SAFETY: the context is current, and the driver writes an address and a size.
    let find = || unsafe { call!(cuMemGetAddressRange_v2(&mut start, &mut length, address as u64)) };
    // If the driver fails here, so will the plugin's copy, which reports that.
    Gpu::get(ordinal as u32)
        .and_then(|gpu| gpu.with_context(find))
        .map_or(bytes, |()| bytes.min(start as usize + length - address))
}

/// Makes the plugin's `copy` once for each part that has no seam on either side.
unsafe fn in_parts(
    copy: unsafe extern "C" fn(c_int, usize, usize, usize) -> u8,
    ordinal: c_int,
    dest: usize,
    source: usize,
    bytes: usize,
) -> u8 {
    let mut done = 0;
    loop {
        let part = before_seam(ordinal, source + done, before_seam(ordinal, dest + done, bytes - done));
        // SAFETY: this is a part of the caller's copy.
        let result = unsafe { copy(ordinal, dest + done, source + done, part) };
        done += part;
        if result != 1 || done == bytes {
            return result;
        }
    }
}

unsafe extern "C" fn to_device(ordinal: c_int, dest: usize, source: usize, bytes: usize) -> u8 {
    // SAFETY: the arguments are passed on.
    completed(unsafe { in_parts(TO_DEVICE.get(), ordinal, dest, source, bytes) })
}

unsafe extern "C" fn on_device(ordinal: c_int, dest: usize, source: usize, bytes: usize) -> u8 {
    // SAFETY: the arguments are passed on.
    completed(unsafe { in_parts(ON_DEVICE.get(), ordinal, dest, source, bytes) })
}

unsafe extern "C" fn to_host(ordinal: c_int, dest: usize, source: usize, bytes: usize) -> u8 {
    // SAFETY: the arguments are passed on.
    unsafe { in_parts(TO_HOST.get(), ordinal, dest, source, bytes) }
}

/// Whether the `bytes` at `address` cross a seam. The driver may refuse a 2D or 3D copy that does.
fn has_seam(ordinal: c_int, address: usize, bytes: usize) -> bool {
    before_seam(ordinal, address, bytes) < bytes
}

/// Defines wrappers that call the plugin's function and wait for its write. With `declined if`, a wrapper first checks
/// whether to leave the copy to libgomp.
macro_rules! completed_writes {
    ($($name:ident, $original:ident = $symbol:literal: ($($argument:ident: $type:ty),*) -> $result:ty $(, declined if $seam:expr)?;)*) => {$(
        crate::sys::loader::originals! { static $original = $symbol: fn($($type),*) -> $result; }

        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // After this result libgomp copies row by row.
            $(if $seam {
                return -1;
            })?
            // SAFETY: the arguments are passed on.
            completed(unsafe { $original.get()($($argument),*) })
        }
    )*};
}

completed_writes! {
    fill, FILL = c"GOMP_OFFLOAD_memset": (ordinal: c_int, dest: usize, byte: c_int, bytes: usize) -> u8;
    copy_2d, COPY_2D = c"GOMP_OFFLOAD_memcpy2d": (
        to: c_int, from: c_int, width: usize, height: usize,
        dest: usize, dest_x: usize, dest_y: usize, dest_pitch: usize,
        source: usize, source_x: usize, source_y: usize, source_pitch: usize
    ) -> c_int, declined if has_seam(to, dest, (dest_y + height) * dest_pitch)
        || has_seam(from, source, (source_y + height) * source_pitch);
    copy_3d, COPY_3D = c"GOMP_OFFLOAD_memcpy3d": (
        to: c_int, from: c_int, width: usize, height: usize, depth: usize,
        dest: usize, dest_x: usize, dest_y: usize, dest_z: usize, dest_pitch: usize, dest_height: usize,
        source: usize, source_x: usize, source_y: usize, source_z: usize, source_pitch: usize, source_height: usize
    ) -> c_int, declined if has_seam(to, dest, (dest_z + depth) * dest_height * dest_pitch)
        || has_seam(from, source, (source_z + depth) * source_height * source_pitch);
}
