//! The back end for NVIDIA's GPUs, over the CUDA driver.
//!
//! Code that exists only for these GPUs, which is NVSHMEM's transport and the hooks of the plugins, makes the calls that
//! the trait lacks through [`driver`].

pub mod driver;

use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::ptr::null_mut;

use super::backend::{
    Allocation, Backend, ContextHandle, IpcHandle, Kernel, KernelHandle, KernelHandles, Location, PeerOperation,
    StartFailure, StreamHandle, THREADS, Uuid,
};
use crate::base::error::{Error, Result};
use crate::base::strided::StridedCopy;
use crate::sys::loader::Object;
use driver::{Status, call, check, device, status_of, sys};

/// kernels.c, as scripts/build-ptx has compiled it. The driver compiles this further, for the GPU at hand.
const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");

/// The largest pitch of the driver's 2D copy.
const LARGEST_PITCH: usize = i32::MAX as usize;

/// A lower number is a higher priority, and the driver clamps this one to the highest that it has.
const HIGHEST_PRIORITY: i32 = -64;

/// The CUDA driver. The contexts are the GPUs' primary ones, which libomptarget, libgomp and cudarc all use.
pub struct Cuda;

fn raw(stream: StreamHandle) -> sys::CUstream {
    stream.0 as sys::CUstream
}

// SAFETY: each method makes the driver's call that is documented to do what the trait says.
unsafe impl Backend for Cuda {
    fn platform(&self) -> &'static str {
        "CUDA"
    }

    fn visibility_variable(&self) -> &'static str {
        "CUDA_VISIBLE_DEVICES"
    }

    fn is_installed(&self) -> bool {
        std::path::Path::new("/dev/nvidiactl").exists()
    }

    fn is_loaded(&self) -> bool {
        // SAFETY: the library is loaded already, so opening it runs no constructor.
        Object::named("libcuda.so").is_some() && unsafe { sys::is_culib_present() }
    }

    fn start(&self) -> std::result::Result<u32, StartFailure> {
        // SAFETY: the driver's constructors have no precondition.
        if !unsafe { sys::is_culib_present() } {
            return Err(StartFailure::NoGpu(Error::Library(
                "there is no CUDA driver: libcuda.so.1 can't be opened. Install NVIDIA's driver, or use a node with a GPU."
                    .into(),
            )));
        }
        // SAFETY: the library is there.
        let status = unsafe { status_of!(cuInit(0)) }.map_err(StartFailure::Broken)?;
        let failure = if status == Status::NO_DEVICE { StartFailure::NoGpu } else { StartFailure::Broken };
        check("cuInit", status).map_err(failure)?;
        let mut count = 0;
        // SAFETY: the driver writes one `int`.
        unsafe { call!(cuDeviceGetCount(&mut count)) }.map_err(StartFailure::Broken)?;
        Ok(count as u32)
    }

    unsafe fn version(&self) -> Result<String> {
        let mut version = 0;
        // SAFETY: the driver writes one `int`.
        unsafe { call!(cuDriverGetVersion(&mut version)) }?;
        Ok(format!("{}.{}", version / 1000, version % 1000 / 10))
    }

    unsafe fn allocation_at(&self, address: usize) -> Result<Option<Allocation>> {
        use sys::CUpointer_attribute::*;

        let mut names = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        // The driver writes 4 or 8 bytes of each value, or none for an address that it doesn't know.
        let mut values = [0usize; 4];
        let mut places = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
        // SAFETY: each of the four names has a place for its value.
        let status =
            unsafe { status_of!(cuPointerGetAttributes(4, names.as_mut_ptr(), places.as_mut_ptr(), address as u64)) }?;
        if status == Status::NOT_INITIALIZED {
            return Ok(None);
        }
        check("cuPointerGetAttributes", status)?;
        let [memory_type, is_managed, start, bytes] = values;
        let location = match memory_type {
            0 => return Ok(None),
            _ if is_managed != 0 => Location::Managed,
            _ if memory_type == sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as usize => Location::Device,
            _ => Location::Pinned,
        };
        Ok(Some(Allocation { location, addresses: start..start.saturating_add(bytes) }))
    }

    unsafe fn ordinal_of(&self, address: usize) -> Result<u32> {
        let name = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
        let mut ordinal = 0u32;
        // SAFETY: the driver writes one `int`.
        unsafe { call!(cuPointerGetAttribute((&raw mut ordinal).cast(), name, address as u64)) }?;
        Ok(ordinal)
    }

    unsafe fn context_of(&self, address: usize) -> Result<Option<ContextHandle>> {
        let mut name = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_CONTEXT;
        let mut context = 0usize;
        let mut place = (&raw mut context).cast::<c_void>();
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuPointerGetAttributes(1, &mut name, &mut place, address as u64)) }?;
        Ok((context != 0).then_some(ContextHandle(context)))
    }

    unsafe fn exportable_id(&self, address: usize) -> Result<Option<u64>> {
        use sys::CUpointer_attribute::*;

        let mut names = [CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, CU_POINTER_ATTRIBUTE_BUFFER_ID];
        let mut values = [0u64; 2];
        let mut places = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
        // SAFETY: each of the two names has a place for its value.
        unsafe { call!(cuPointerGetAttributes(2, names.as_mut_ptr(), places.as_mut_ptr(), address as u64)) }?;
        let [is_exportable, id] = values;
        Ok((is_exportable != 0).then_some(id))
    }

    unsafe fn model_name(&self, ordinal: u32) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the driver is loaded.
        let device = unsafe { device(ordinal) }?;
        // SAFETY: the driver writes at most the length given.
        unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device)) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    unsafe fn total_bytes(&self, ordinal: u32) -> Result<usize> {
        let mut bytes = 0;
        // SAFETY: the driver is loaded.
        let device = unsafe { device(ordinal) }?;
        // SAFETY: the driver writes one size.
        unsafe { call!(cuDeviceTotalMem_v2(&mut bytes, device)) }?;
        Ok(bytes)
    }

    unsafe fn uuid(&self, ordinal: u32) -> Result<Uuid> {
        let mut uuid = sys::CUuuid { bytes: [0; 16] };
        // SAFETY: the driver is loaded.
        let device = unsafe { device(ordinal) }?;
        // SAFETY: the driver writes one UUID.
        unsafe { call!(cuDeviceGetUuid_v2(&mut uuid, device)) }?;
        Ok(bytemuck::cast(uuid.bytes))
    }

    unsafe fn supports_on_peer(&self, ordinal: u32, peer: u32, operation: PeerOperation) -> Result<bool> {
        // SAFETY: the driver is loaded.
        let ours = unsafe { device(ordinal) }?;
        // SAFETY: the driver is loaded.
        let theirs = unsafe { device(peer) }?;
        let atomics = sys::CUdevice_P2PAttribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED;
        let mut answer = 0;
        match operation {
            // SAFETY: the driver writes one `int`.
            PeerOperation::LoadsAndStores => unsafe { call!(cuDeviceCanAccessPeer(&mut answer, ours, theirs)) }?,
            // SAFETY: the driver writes one `int`.
            PeerOperation::Atomics => unsafe { call!(cuDeviceGetP2PAttribute(&mut answer, atomics, ours, theirs)) }?,
        }
        Ok(answer != 0)
    }

    unsafe fn is_exclusive(&self, ordinal: u32) -> Result<bool> {
        // SAFETY: the driver is loaded.
        unsafe { driver::has_attribute(ordinal, sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) }
    }

    unsafe fn retain_context(&self, ordinal: u32) -> Result<ContextHandle> {
        let mut context = null_mut();
        // SAFETY: the driver is loaded.
        let device = unsafe { device(ordinal) }?;
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, device)) }?;
        Ok(ContextHandle(context as usize))
    }

    unsafe fn push_context(&self, context: ContextHandle) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxPushCurrent_v2(context.0 as sys::CUcontext)) }
    }

    unsafe fn pop_context(&self) -> Result<()> {
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuCtxPopCurrent_v2(&mut null_mut())) }
    }

    unsafe fn set_context_if_none(&self, context: ContextHandle) -> Result<()> {
        let mut current = null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuCtxGetCurrent(&mut current)) }?;
        if current.is_null() {
            // SAFETY: the context is retained.
            unsafe { call!(cuCtxSetCurrent(context.0 as sys::CUcontext)) }?;
        }
        Ok(())
    }

    unsafe fn current_ordinal(&self) -> Result<Option<u32>> {
        let mut current = null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuCtxGetCurrent(&mut current)) }?;
        if current.is_null() {
            return Ok(None);
        }
        let mut device = 0;
        // SAFETY: the driver writes one handle, which is the GPU's ordinal.
        unsafe { call!(cuCtxGetDevice(&mut device)) }?;
        Ok(Some(device as u32))
    }

    unsafe fn free_bytes(&self) -> Result<usize> {
        let mut free = 0;
        // SAFETY: the driver writes two sizes.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut 0)) }?;
        Ok(free)
    }

    unsafe fn allocate(&self, location: Location, bytes: usize) -> Result<usize> {
        let mut address = 0u64;
        match location {
            Location::Pinned => {
                let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
                // SAFETY: the driver writes one address. With unified addressing, kernels use the same one.
                unsafe { call!(cuMemHostAlloc((&raw mut address).cast(), bytes, flags)) }?;
            }
            // SAFETY: the driver writes one address.
            Location::Device => unsafe { call!(cuMemAlloc_v2(&mut address, bytes)) }?,
            Location::Managed => {
                let flags = sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32;
                // SAFETY: the driver writes one address.
                unsafe { call!(cuMemAllocManaged(&mut address, bytes, flags)) }?;
            }
        }
        Ok(address as usize)
    }

    unsafe fn free(&self, location: Location, address: usize) -> Result<()> {
        match location {
            // SAFETY: the caller vouches for the block.
            Location::Pinned => unsafe { call!(cuMemFreeHost(address as *mut c_void)) },
            // SAFETY: the caller vouches for the block.
            Location::Device | Location::Managed => unsafe { call!(cuMemFree_v2(address as u64)) },
        }
    }

    unsafe fn page_lock(&self, range: &Range<usize>, may_be_read_only: bool) -> Result<bool> {
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        let start = range.start as *mut c_void;
        // SAFETY: the driver checks the range, and leaves its bytes alone.
        let register = |flags| unsafe { status_of!(cuMemHostRegister_v2(start, range.len(), flags)) };
        let status = register(flags)?;
        if status == Status::ALREADY_REGISTERED {
            return Ok(false);
        }
        // Programs map constants too, and the driver takes their pages only when it is told that they are read-only.
        let seems_read_only = may_be_read_only && matches!(status, Status::INVALID_VALUE | Status::OPERATING_SYSTEM);
        if seems_read_only && register(flags | sys::CU_MEMHOSTREGISTER_READ_ONLY)? == Status::SUCCESS {
            return Ok(true);
        }
        check("cuMemHostRegister_v2", status)?;
        Ok(true)
    }

    unsafe fn page_unlock(&self, start: usize) -> Result<()> {
        // SAFETY: the driver checks the address, and leaves the bytes alone.
        match unsafe { status_of!(cuMemHostUnregister(start as *mut c_void)) }? {
            Status::NOT_REGISTERED => Ok(()),
            status => check("cuMemHostUnregister", status),
        }
    }

    unsafe fn device_address_of(&self, host: usize) -> Result<usize> {
        let mut address = 0;
        // SAFETY: the driver checks `host`, and writes one address.
        unsafe { call!(cuMemHostGetDevicePointer_v2(&mut address, host as *mut c_void, 0)) }?;
        Ok(address as usize)
    }

    unsafe fn export(&self, start: usize) -> Result<IpcHandle> {
        let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
        // SAFETY: the driver checks the address, and writes one handle.
        unsafe { call!(cuIpcGetMemHandle(&mut handle, start as u64)) }?;
        Ok(bytemuck::cast(handle.reserved))
    }

    unsafe fn import(&self, handle: IpcHandle) -> Result<usize> {
        let handle = sys::CUipcMemHandle { reserved: bytemuck::cast(handle) };
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        let mut address = 0;
        // SAFETY: the driver checks the handle, and writes one address.
        unsafe { call!(cuIpcOpenMemHandle_v2(&mut address, handle, flags)) }?;
        Ok(address as usize)
    }

    unsafe fn close_import(&self, address: usize) -> Result<()> {
        // SAFETY: the caller vouches for the import.
        unsafe { call!(cuIpcCloseMemHandle(address as u64)) }
    }

    unsafe fn create_stream(&self) -> Result<StreamHandle> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        let mut stream = null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuStreamCreateWithPriority(&mut stream, flags, HIGHEST_PRIORITY)) }?;
        Ok(StreamHandle(stream as usize))
    }

    unsafe fn copy(&self, stream: StreamHandle, to: usize, from: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the memory. The driver tells host from device memory by the address.
        unsafe { call!(cuMemcpyAsync(to as u64, from as u64, bytes, raw(stream))) }
    }

    unsafe fn copy_rows(&self, stream: StreamHandle, rows: StridedCopy) -> Result<bool> {
        // A negative stride becomes too large a pitch.
        let to_pitch = rows.to.stride as usize;
        let from_pitch = rows.from.stride as usize;
        if to_pitch.max(from_pitch) > LARGEST_PITCH {
            return Ok(false);
        }
        let unified = sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED;
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: unified,
            srcHost: std::ptr::null(),
            srcDevice: rows.from.first as u64,
            srcArray: null_mut(),
            srcPitch: from_pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: unified,
            dstHost: null_mut(),
            dstDevice: rows.to.first as u64,
            dstArray: null_mut(),
            dstPitch: to_pitch,
            WidthInBytes: rows.bytes,
            Height: rows.count,
        };
        // SAFETY: the caller vouches for the memory.
        match unsafe { status_of!(cuMemcpy2DAsync_v2(&copy, raw(stream))) }? {
            // The driver may refuse a pitch that it didn't choose itself, or rows that lie in two allocations.
            Status::INVALID_VALUE | Status::NOT_SUPPORTED => Ok(false),
            status => check("cuMemcpy2DAsync_v2", status).map(|()| true),
        }
    }

    unsafe fn store(&self, stream: StreamHandle, address: usize, value: u32) -> Result<()> {
        // SAFETY: the caller vouches for the word. With no flag, a fence for the whole system comes before the store.
        unsafe { call!(cuStreamWriteValue32_v2(raw(stream), address as u64, value, 0)) }
    }

    unsafe fn is_idle(&self, stream: StreamHandle) -> Result<bool> {
        // SAFETY: streams are never destroyed.
        match unsafe { status_of!(cuStreamQuery(raw(stream))) }? {
            Status::NOT_READY => Ok(false),
            status => check("cuStreamQuery", status).map(|()| true),
        }
    }

    unsafe fn synchronize(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: streams are never destroyed.
        unsafe { call!(cuStreamSynchronize(raw(stream))) }
    }

    unsafe fn synchronize_context(&self) -> Result<()> {
        // SAFETY: the context is current.
        unsafe { call!(cuCtxSynchronize()) }
    }

    unsafe fn load_kernels(&self) -> Result<KernelHandles> {
        let mut module = null_mut();
        // SAFETY: the text ends in a NUL, and the driver writes one handle.
        unsafe { call!(cuModuleLoadData(&mut module, PTX.as_ptr().cast())) }.map_err(|error| match error {
            Error::OutOfMemory(_) => Error::OutOfMemory("the GPU has no room for symmap's kernels. Map less.".into()),
            _ => Error::Library(format!(
                "the driver can't load symmap's kernels: {error} It needs its libnvidia-ptxjitcompiler.so.1, and \
                 CUDA_DISABLE_PTX_JIT must not be set."
            )),
        })?;
        let mut handles = [KernelHandle(0); Kernel::ALL.len()];
        for kernel in Kernel::ALL {
            let mut function = null_mut();
            // SAFETY: the module is loaded, and the driver writes one handle.
            unsafe { call!(cuModuleGetFunction(&mut function, module, kernel.symbol().as_ptr())) }?;
            handles[kernel as usize] = KernelHandle(function as usize);
        }
        Ok(handles)
    }

    unsafe fn launch(
        &self,
        stream: StreamHandle,
        kernel: KernelHandle,
        blocks: u32,
        mut arguments: [u64; 5],
    ) -> Result<()> {
        let function = kernel.0 as sys::CUfunction;
        let threads = THREADS as u32;
        let mut pointers = arguments.each_mut().map(|argument| std::ptr::from_mut(argument).cast::<c_void>());
        let pointers = pointers.as_mut_ptr();
        // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
        unsafe { call!(cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, raw(stream), pointers, null_mut())) }
    }
}
