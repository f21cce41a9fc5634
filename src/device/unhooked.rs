//! Identifies the devices whose allocations the hook can't see, and recognizes their addresses.
//!
//! A driver knows its own addresses, but not OpenMP's device numbers. So a trial block of each device shows which GPU that is.

use std::ops::Range;
use std::sync::OnceLock;

use super::address::{device_allocation, ordinal_of};
use super::gpu::Gpu;
use super::hsa;
use super::kind::Device;
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::openmp::{self, MAX_DEVICES, routines};
use crate::settings::at_load;
use crate::sys::pages;

/// Which GPU an address is on, as its driver tells.
#[derive(Clone, Copy, PartialEq, Eq)]
enum GpuId {
    Ordinal(u32),
    HsaAgent(u64),
}

/// What a trial block has shown of a device.
#[derive(Clone, Copy)]
pub struct Examined {
    pub device: Device,
    /// Whether it is the CPU, as far as can be told. That decides only how its kernels divide their work.
    pub is_cpu: bool,
    owner: Option<GpuId>,
}

impl Examined {
    pub fn is_amd_gpu(self) -> bool {
        matches!(self.owner, Some(GpuId::HsaAgent(_)))
    }
}

fn ask_drivers(address: usize) -> Result<Option<(Range<usize>, GpuId)>> {
    match device_allocation(address) {
        Some(allocation) => Ok(Some((allocation, GpuId::Ordinal(ordinal_of(address)?)))),
        None => Ok(hsa::device_allocation(address).map(|(allocation, agent)| (allocation, GpuId::HsaAgent(agent)))),
    }
}

/// The GPU on which symmap's own kernels can use the memory of `owner` at `address`.
fn usable_gpu(owner: GpuId, address: usize) -> Result<Option<Device>> {
    let GpuId::Ordinal(ordinal) = owner else { return Ok(None) };
    Ok((!at_load::disabled().gpu_driver && Gpu::get(ordinal)?.can_use(address)?).then_some(Device::Gpu(ordinal)))
}

/// Examines an offload device. The first call for it starts it.
pub fn examine(device: DeviceId) -> Result<Examined> {
    static KNOWN: [OnceLock<Examined>; MAX_DEVICES] = [const { OnceLock::new() }; MAX_DEVICES];
    let known = &KNOWN[device.0 as usize];
    if let Some(&examined) = known.get() {
        return Ok(examined);
    }
    let block = routines::allocate(size_of::<u64>(), device)?;
    let examined = ask_drivers(block).and_then(|found| {
        let owner = found.map(|(_, owner)| owner);
        let gpu = owner.map(|owner| usable_gpu(owner, block)).transpose()?.flatten();
        let is_cpu = owner.is_none() && pages::is_mapped(block..block + 1);
        Ok(Examined { device: gpu.unwrap_or(Device::OpenMp(device)), is_cpu, owner })
    });
    // SAFETY: the block was allocated above.
    unsafe { routines::free(block, device) };
    examined.map(|examined| *known.get_or_init(|| examined))
}

/// Memory of a device.
pub struct Recognized {
    pub device: Device,
    /// The allocation around the address, where that is known.
    pub allocation: Option<Range<usize>>,
}

/// The device that holds `address`, if a driver or the runtime knows it for a device's.
pub fn recognize(address: usize) -> Result<Option<Recognized>> {
    let Some((allocation, owner)) = ask_drivers(address)? else {
        let device = routines::device_of_address(address).filter(|device| (device.0 as usize) < MAX_DEVICES);
        return Ok(device.map(|device| Recognized { device: Device::OpenMp(device), allocation: None }));
    };
    let device = match usable_gpu(owner, address)? {
        Some(gpu) => gpu,
        None => Device::OpenMp(device_of(owner, address)?),
    };
    Ok(Some(Recognized { device, allocation: Some(allocation) }))
}

fn device_of(owner: GpuId, address: usize) -> Result<DeviceId> {
    // The default device comes first, so that the others need not be started.
    for device in openmp::default_offload_device().into_iter().chain(openmp::devices_in_use()) {
        if openmp::why_unhookable(device).is_some() && examine(device)?.owner == Some(owner) {
            return Ok(device);
        }
    }
    Err(Error::Offload(format!(
        "{address:#x} is in the memory of a GPU that is none of OpenMP's devices, so symmap has no way to copy from it. Build the \
         program with OpenMP offloading for that GPU."
    )))
}
