//! Starting the driver, and asking it which GPUs there are. Nothing here takes memory on a GPU.

use std::fmt;
use std::sync::OnceLock;

use super::backend::{Backend, PeerOperation, StartFailure, Uuid};
use super::selection::{backend, platform};
use crate::base::error::{Error, Result};
use crate::base::ids::Memory;

/// A back end whose driver has started.
#[derive(Clone, Copy)]
pub(super) struct Driver {
    pub backend: &'static dyn Backend,
    gpu_count: u32,
}

/// Starts the driver on the first call, and gives the same outcome ever after.
fn start() -> &'static std::result::Result<Driver, StartFailure> {
    static OUTCOME: OnceLock<std::result::Result<Driver, StartFailure>> = OnceLock::new();
    OUTCOME.get_or_init(|| {
        let backend = backend().map_err(StartFailure::NoGpu)?;
        Ok(Driver { backend, gpu_count: backend.start()? })
    })
}

/// The started driver, for a caller that needs a GPU.
pub(super) fn driver() -> Result<Driver> {
    match start() {
        Ok(driver) => Ok(*driver),
        Err(StartFailure::NoGpu(error) | StartFailure::Broken(error)) => Err(error.clone()),
    }
}

/// The back end, with its driver started, if there is a GPU `ordinal`.
pub(super) fn backend_for(ordinal: u32) -> Result<&'static dyn Backend> {
    let Driver { backend, gpu_count } = driver()?;
    if ordinal >= gpu_count {
        return Err(Error::Argument(format!("there is no {}: this process sees {gpu_count}.", GpuName(ordinal))));
    }
    Ok(backend)
}

/// Starts the driver, and checks that there is a GPU `ordinal`.
pub fn check_ordinal(ordinal: u32) -> Result<()> {
    backend_for(ordinal)?;
    Ok(())
}

/// How many GPUs the process sees: 0 if there is no driver, or if it fails.
pub fn count() -> u32 {
    start().as_ref().map_or(0, |driver| driver.gpu_count)
}

/// How many GPUs the process sees: 0 if there is no driver. A driver that fails is an error.
pub fn try_count() -> Result<u32> {
    match start() {
        Ok(driver) => Ok(driver.gpu_count),
        Err(StartFailure::NoGpu(_)) => Ok(0),
        Err(StartFailure::Broken(error)) => Err(Error::Library(format!(
            "the {} driver doesn't work: {error} Repair it, or take lib{} off the loader's path.",
            platform(),
            platform().to_lowercase()
        ))),
    }
}

/// The newest version of the platform that the driver supports. The error says why there is no driver.
pub fn driver_version() -> Result<String> {
    let backend = driver()?.backend;
    // SAFETY: the driver is started.
    unsafe { backend.version() }
}

/// The name of the GPU's model.
pub fn model_name(ordinal: u32) -> Result<String> {
    let backend = backend_for(ordinal)?;
    // SAFETY: the driver is started.
    unsafe { backend.model_name(ordinal) }
}

/// The size of the GPU's memory.
pub fn total_bytes(ordinal: u32) -> Result<usize> {
    let backend = backend_for(ordinal)?;
    // SAFETY: the driver is started.
    unsafe { backend.total_bytes(ordinal) }
}

/// The GPU's identity across the processes of a node.
pub fn uuid(ordinal: u32) -> Result<Uuid> {
    let backend = backend_for(ordinal)?;
    // SAFETY: the driver is started.
    unsafe { backend.uuid(ordinal) }
}

/// Whether only one process at a time can use the GPU.
pub fn is_exclusive(ordinal: u32) -> Result<bool> {
    let backend = backend_for(ordinal)?;
    // SAFETY: the driver is started.
    unsafe { backend.is_exclusive(ordinal) }
}

/// The ordinal of a GPU of the node, if this process sees it.
pub fn ordinal_with(wanted: Uuid) -> Option<u32> {
    (0..count()).find(|&ordinal| uuid(ordinal) == Ok(wanted))
}

/// Whether the driver says that the GPU `ordinal` can load from and store to the GPU `peer`. It is `None` if this process doesn't see `peer`.
pub(super) fn has_access(ordinal: u32, peer: Uuid) -> Result<Option<bool>> {
    supports_on_peer(ordinal, peer, PeerOperation::LoadsAndStores)
}

/// Whether the GPU `ordinal` is known to have atomics on the memory of the GPU `peer`. NVLink has them, and PCIe has not.
pub fn has_atomics(ordinal: u32, peer: Uuid) -> Result<bool> {
    Ok(supports_on_peer(ordinal, peer, PeerOperation::Atomics)? == Some(true))
}

fn supports_on_peer(ordinal: u32, peer: Uuid, operation: PeerOperation) -> Result<Option<bool>> {
    let backend = backend_for(ordinal)?;
    match ordinal_with(peer) {
        None => Ok(None),
        Some(peer) if peer == ordinal => Ok(Some(true)),
        // SAFETY: the driver is started.
        Some(peer) => unsafe { backend.supports_on_peer(ordinal, peer, operation) }.map(Some),
    }
}

/// Displays the GPU with this ordinal as messages name it: the platform, "device" and the ordinal.
pub struct GpuName(pub u32);

impl fmt::Display for GpuName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} device {}", platform(), self.0)
    }
}

/// This is here, and not beside [`Memory`], because the back end names the GPU.
impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Host => f.write_str("host memory"),
            Self::Gpu(ordinal) => write!(f, "the memory of {}", GpuName(ordinal)),
        }
    }
}
