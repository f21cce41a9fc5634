//! The two ways in which symmap works on memory that the CPU can't access.

use std::fmt;

use super::discovery::GpuName;
use crate::base::ids::DeviceId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Device {
    /// A GPU that symmap has a driver for, by its ordinal. symmap's own kernels pack there.
    Gpu(u32),
    /// Any other offload device. OpenMP's routines copy there, and the [program's kernels](super::program_kernels) pack.
    OpenMp(DeviceId),
}

impl Device {
    pub fn gpu(self) -> Option<u32> {
        if let Self::Gpu(ordinal) = self { Some(ordinal) } else { None }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Gpu(ordinal) => GpuName(ordinal).fmt(f),
            Self::OpenMp(device) => device.fmt(f),
        }
    }
}
