//! The stream and the kernels that exchanges, collective calls and updates share on one GPU.

use std::collections::BTreeMap;

use super::backend::{Kernel, KernelHandles};
use super::stream::Stream;
use crate::base::error::Result;
use crate::sys::locks::Mutex;

/// The most blocks of one launch. They fill any GPU, and the kernels loop over the work that is left.
const MOST_BLOCKS: usize = 4096;

/// Runs symmap's own copies and kernels on one GPU, in order.
pub struct Engine {
    pub stream: Stream,
    /// The kernels, once they are loaded.
    kernels: Mutex<Option<KernelHandles>>,
}

impl Engine {
    /// The one engine of the GPU `ordinal`. The first call makes it.
    pub fn of(ordinal: u32) -> Result<&'static Self> {
        static ENGINES: Mutex<BTreeMap<u32, &Engine>> = Mutex::new(BTreeMap::new());
        let mut engines = ENGINES.lock();
        if let Some(engine) = engines.get(&ordinal) {
            return Ok(engine);
        }
        let engine = Self { stream: Stream::on(ordinal)?, kernels: Mutex::new(None) };
        Ok(engines.entry(ordinal).or_insert(Box::leak(Box::new(engine))))
    }

    /// Makes a call that hands this GPU's memory to another library, such as MPI, with the GPU's context current.
    ///
    /// The library may also touch that memory in any later call, and expects a context then. So a thread that had no
    /// context keeps this one.
    pub fn for_library<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.stream.gpu.set_context_if_none()?;
        self.stream.gpu.with_context(call)
    }

    /// Loads the kernels now, so that the first launch needn't. The driver compiles them for this GPU, which is slow,
    /// and may wait for the program's own kernels.
    pub fn load_kernels(&self) -> Result<()> {
        self.kernels()?;
        Ok(())
    }

    fn kernels(&self) -> Result<KernelHandles> {
        let mut kernels = self.kernels.lock();
        if let Some(loaded) = *kernels {
            return Ok(loaded);
        }
        let gpu = self.stream.gpu;
        // SAFETY: the context is current.
        let loaded = gpu.with_context(|| unsafe { gpu.backend.load_kernels() })?;
        *kernels = Some(loaded);
        Ok(loaded)
    }

    /// Queues `kernel`. `blocks` is how many blocks it has work for, and is at least 1.
    ///
    /// # Safety
    /// The arguments are as kernels.c demands, and the memory that they name stays valid until the stream is idle.
    pub unsafe fn launch(&self, kernel: Kernel, blocks: usize, arguments: [u64; 5]) -> Result<()> {
        let kernel = self.kernels()?[kernel as usize];
        let blocks = blocks.min(MOST_BLOCKS) as u32;
        let gpu = self.stream.gpu;
        // SAFETY: the context is current, and the caller vouches for the arguments.
        gpu.with_context(|| unsafe { gpu.backend.launch(self.stream.handle, kernel, blocks, arguments) })
    }
}
