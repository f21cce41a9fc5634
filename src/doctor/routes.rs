//! What `symmap doctor` tells of the exchanges and the collectives on one device: who packs, who carries, and what there is not.

use serde_json::{Value, json};

use crate::base::error::Result;
use crate::base::ids::{DeviceId, Memory};
use crate::device::{Device, unhooked};
use crate::openmp;
use crate::team::TeamContext;
use crate::transport::gpu_aware::{self, GpuMemory};
use crate::transport::mpi_library;

/// The text and the facts of the finding for `device`. `has_peer_access` is whether this PE's GPU reaches another's memory.
pub fn describe(device: DeviceId, context: &TeamContext, has_peer_access: bool) -> Result<(String, Value)> {
    let kind = match openmp::memory_of_local_buffers(device) {
        Some(Memory::Host) => None,
        Some(Memory::Gpu(ordinal)) => Some(Device::Gpu(ordinal)),
        None => Some(unhooked::examine(device)?.device),
    };
    let mpi_takes = |memory| mpi_library::is_running() && gpu_aware::takes_memory(memory, context.settings.gpu_mpi);
    let (packer, who_packs, mpi_takes_it) = match kind {
        None => ("cpu", "the CPU", false),
        Some(Device::Gpu(_)) => ("symmap", "symmap's own kernels", mpi_takes(GpuMemory::Nvidia)),
        Some(Device::OpenMp(_)) => (
            "program",
            "the program's kernel, from symmap_kernels.c, .cpp or .f90. Contiguous pieces need none",
            context.sends_memory_of(device)?,
        ),
    };
    let (on_a_node, between_nodes) = match kind {
        None => ("shared memory", "messages"),
        Some(Device::Gpu(_)) => (
            if has_peer_access { "peer access" } else { "page-locked and shared memory" },
            if mpi_takes_it { "MPI, from the GPU's memory" } else { "messages, through page-locked memory" },
        ),
        Some(Device::OpenMp(_)) if mpi_takes_it => ("MPI, from the device's memory", "the same"),
        Some(Device::OpenMp(_)) => ("omp_target_memcpy and shared memory", "omp_target_memcpy and messages"),
    };
    let has_heap = openmp::why_unhookable(device).is_none();
    let mut text = format!(
        "on {device}, packed by {who_packs}\ncarried on a node by {on_a_node}, and between nodes by {between_nodes}"
    );
    if !has_heap {
        text += "\nnot available: symmetric maps, and so puts, gets and calls inside kernels on mapped arrays";
    }
    let facts = json!({ "device": device.0, "packer": packer, "mpi_takes_device_memory": mpi_takes_it, "symmetric_maps": has_heap });
    Ok((text, facts))
}
