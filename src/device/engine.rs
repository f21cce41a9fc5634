//! The stream and the kernels that exchanges, collective calls and updates share on one GPU.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null_mut;

use super::cuda::{call, sys};
use super::stream::Stream;
use super::terms::{Kernel, THREADS};
use crate::base::error::{Error, Result};
use crate::sys::locks::Mutex;

const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");

/// Enough to fill any GPU. The kernels loop over the rest.
const MOST_BLOCKS: usize = 4096;

pub struct Engine {
    pub stream: Stream,
    /// For each [`Kernel`].
    functions: Mutex<Option<[usize; 2]>>,
}

impl Engine {
    pub fn of(ordinal: u32) -> Result<&'static Self> {
        static ENGINES: Mutex<BTreeMap<u32, &Engine>> = Mutex::new(BTreeMap::new());
        let mut engines = ENGINES.lock();
        if let Some(engine) = engines.get(&ordinal) {
            return Ok(engine);
        }
        let engine = Self { stream: Stream::on(ordinal)?, functions: None.into() };
        Ok(engines.entry(ordinal).or_insert(Box::leak(Box::new(engine))))
    }

    /// Makes a call that hands this GPU's memory to a library. That may also use it in any later call, where it expects the thread
    /// to have a context.
    pub fn for_library<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.stream.gpu.adopt_idle_thread()?;
        self.stream.gpu.with_context(call)
    }

    /// The driver compiles them for this GPU, which is slow the first time, and may wait for the program's kernels.
    pub fn load_kernels(&self) -> Result<()> {
        self.functions().map(drop)
    }

    fn functions(&self) -> Result<[usize; 2]> {
        let load = || {
            let (mut module, mut functions) = (null_mut(), [null_mut(); 2]);
            // SAFETY: the text ends in a NUL, and the driver writes one handle.
            unsafe { call!(cuModuleLoadData(&mut module, PTX.as_ptr().cast())) }.map_err(|error| match error {
                Error::OutOfMemory(_) => {
                    Error::OutOfMemory("the GPU has no room for symmap's kernels. Map less.".into())
                }
                _ => Error::Library(format!(
                    "the driver can't load symmap's kernels: {error} It needs its libnvidia-ptxjitcompiler.so.1, and \
                     CUDA_DISABLE_PTX_JIT must not be set."
                )),
            })?;
            for (function, name) in functions.iter_mut().zip([c"symmap_move", c"symmap_apply"]) {
                // SAFETY: the module is loaded, and the driver writes one handle.
                unsafe { call!(cuModuleGetFunction(function, module, name.as_ptr())) }?;
            }
            Ok(functions.map(|function| function as usize))
        };
        match &mut *self.functions.lock() {
            Some(functions) => Ok(*functions),
            vacant => Ok(*vacant.insert(self.stream.gpu.with_context(load)?)),
        }
    }

    /// Queues `kernel`, which has work for so many `blocks`: at least one.
    ///
    /// # Safety
    /// The arguments are as kernels.c demands, and what they name stays until the stream is idle.
    pub unsafe fn launch(&self, kernel: Kernel, blocks: usize, mut arguments: [u64; 5]) -> Result<()> {
        let (function, stream) = (self.functions()?[kernel as usize] as sys::CUfunction, self.stream.handle());
        let mut places = arguments.each_mut().map(|argument| std::ptr::from_mut(argument).cast::<c_void>());
        let (blocks, threads, places) = (blocks.min(MOST_BLOCKS) as u32, THREADS as u32, places.as_mut_ptr());
        // SAFETY: as the caller promises.
        self.stream.gpu.with_context(|| unsafe {
            call!(cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, places, null_mut()))
        })
    }
}
