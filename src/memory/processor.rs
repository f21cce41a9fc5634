//! What a `device` argument means: an OpenMP device number where there are offload devices, and else a GPU's ordinal.

use crate::base::error::{Error, Result};
use crate::base::ids::{DeviceId, Memory};
use crate::device::{self, Gpu};
use crate::openmp;

/// The processor that a device's kernels run on. It decides who page-locks and allocates host memory for the device.
#[derive(Clone, Copy)]
pub enum Processor {
    /// The CPU, in a process that has no GPU.
    CpuOnly,
    /// The CPU, in a process that has GPUs too.
    CpuBesideGpus,
    /// The GPU with this ordinal.
    Gpu(u32),
}

impl Processor {
    /// The processor of a `device` argument. `None` is the default device.
    pub fn of_argument(number: Option<u32>) -> Result<Self> {
        if openmp::device_count() > 0 {
            return match offload_device(number) {
                Ok(device) => Self::of_offload(device),
                // The program has made the host its default device.
                Err(_) if number.is_none() => Self::cpu(),
                Err(error) => Err(error),
            };
        }
        match (device::try_count()?, number) {
            (0, None | Some(0)) => Ok(Self::CpuOnly),
            (_, None) => Ok(Self::Gpu(Gpu::current_ordinal()?.unwrap_or(0))),
            (count, Some(ordinal)) if ordinal < count => Ok(Self::Gpu(ordinal)),
            (count, Some(ordinal)) => Err(Error::Argument(format!(
                "there is no device {ordinal}: the process has no offload device, and sees {count} of {}'s. \
                 Pass -1 for the default.",
                device::platform()
            ))),
        }
    }

    /// The processor of an offload device. This may be called while the OpenMP runtime allocates on `device`.
    pub fn of_offload(device: DeviceId) -> Result<Self> {
        if device::try_count()? == 0 {
            return Ok(Self::CpuOnly);
        }
        let gpu = match openmp::memory_of_local_buffers(device) {
            Some(Memory::Gpu(ordinal)) => Some(ordinal),
            Some(Memory::Host) => None,
            None => device::unhooked::examine(device)?.device.gpu(),
        };
        Ok(gpu.map_or(Self::CpuBesideGpus, Self::Gpu))
    }

    fn cpu() -> Result<Self> {
        Ok(if device::try_count()? == 0 { Self::CpuOnly } else { Self::CpuBesideGpus })
    }

    /// The GPU through which to ask the driver for memory that all devices share. There is none without a GPU.
    pub fn gpu_for_shared_memory(self) -> Option<u32> {
        match self {
            Self::CpuOnly => None,
            Self::CpuBesideGpus => Some(0),
            Self::Gpu(ordinal) => Some(ordinal),
        }
    }
}

/// The offload device that a `device` argument names. `None` is the default device.
pub fn offload_device(number: Option<u32>) -> Result<DeviceId> {
    number.map_or_else(openmp::default_device, |number| openmp::check_device(number.into()))
}
