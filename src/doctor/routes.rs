//! What `symmap doctor` tells of the exchanges and the collectives on one device: who packs, who carries, and what there is not.

use serde_json::{Value, json};

use crate::base::error::Result;
use crate::base::ids::{DeviceId, Memory};
use crate::device::{Device, unhooked};
use crate::openmp;
use crate::settings::value::GpuMpi;
use crate::transport::mpi_library::{self, GpuMemory};

/// The text and the facts of the finding for `device`. `has_peer_access` is whether this PE's GPU reaches another's memory.
pub fn describe(device: DeviceId, gpu_mpi: GpuMpi, has_peer_access: bool) -> Result<(String, Value)> {
    let (kind, is_amd_gpu) = match openmp::memory_of_local_buffers(device) {
        Some(Memory::Host) => (None, false),
        Some(Memory::Gpu(ordinal)) => (Some(Device::Gpu(ordinal)), false),
        None => unhooked::examine(device).map(|examined| (Some(examined.device), examined.is_amd_gpu()))?,
    };
    let mpi_takes = |memory| mpi_library::is_running() && mpi_library::takes(memory, gpu_mpi);
    let (packer, who_packs, mpi_takes_it) = match kind {
        None => ("cpu", "the CPU", false),
        Some(Device::Gpu(_)) => ("symmap", "symmap's own kernels", mpi_takes(GpuMemory::Nvidia)),
        Some(Device::OpenMp(_)) => (
            "program",
            "the program's kernel, from symmap_kernels.c or symmap_kernels.f90. Contiguous pieces need neither",
            (is_amd_gpu || gpu_mpi == GpuMpi::Always) && mpi_takes(GpuMemory::Amd),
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
