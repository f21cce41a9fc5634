//! What a `device` argument means: an OpenMP device number where there are offload devices, and else a CUDA ordinal.

use super::cuda;
use crate::base::error::{Error, Result};
use crate::base::ids::{DeviceId, Memory};
use crate::openmp;

/// A device, as far as host memory is concerned.
#[derive(Clone, Copy)]
pub enum Device {
    /// The process has no GPU.
    WithoutCuda,
    /// The process has GPUs, but this device's kernels run on the CPU.
    BesideCuda,
    Gpu(u32),
}

impl Device {
    pub fn named(number: Option<u32>) -> Result<Self> {
        if openmp::device_count() > 0 {
            return match offload_device(number) {
                Ok(device) => Self::of_offload(device),
                // The program has made the host its default device.
                Err(_) if number.is_none() => Self::host(),
                Err(error) => Err(error),
            };
        }
        match (cuda::gpu_count()?, number) {
            (0, None | Some(0)) => Ok(Self::WithoutCuda),
            (_, None) => cuda::current_gpu().map(Self::Gpu),
            (count, Some(ordinal)) if ordinal < count => Ok(Self::Gpu(ordinal)),
            (count, Some(ordinal)) => Err(Error::Argument(format!(
                "there is no device {ordinal}: the process has no offload device, and sees {count} of CUDA's. \
                 Pass -1 for the default."
            ))),
        }
    }

    /// This may be called while the runtime allocates on `device`.
    pub fn of_offload(device: DeviceId) -> Result<Self> {
        Ok(match Self::host()? {
            Self::BesideCuda => match openmp::memory_of(device)? {
                Memory::Gpu(ordinal) => Self::Gpu(ordinal),
                Memory::Host => Self::BesideCuda,
            },
            host => host,
        })
    }

    fn host() -> Result<Self> {
        Ok(if cuda::gpu_count()? == 0 { Self::WithoutCuda } else { Self::BesideCuda })
    }

    /// The GPU in whose context the driver is asked for memory that all devices share.
    pub fn context(self) -> Option<u32> {
        match self {
            Self::WithoutCuda => None,
            Self::BesideCuda => Some(0),
            Self::Gpu(ordinal) => Some(ordinal),
        }
    }
}

pub fn offload_device(number: Option<u32>) -> Result<DeviceId> {
    number.map_or_else(openmp::default_device, |number| openmp::check_device(number.into()))
}
