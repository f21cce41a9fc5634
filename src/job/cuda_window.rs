//! The two transports for NVIDIA's GPUs: the choice between the CUDA driver and NVSHMEM, and the start of each.

use super::gpu_window::{Opened, WindowOrigin, WindowRequest, WindowSource};
use super::{control, sizing};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::device::{self, Uuid};
use crate::diag::report;
use crate::settings::value::GpuTransport;
use crate::team::{Coordinator, GpuPeers};
use crate::transport::driver::{DriverWindow, PublishedWindows};
use crate::transport::nvshmem::{self, NvshmemLibrary};

pub struct CudaTransports;

/// Why NVSHMEM serves. If the PEs have different reasons, the last in this list is told.
#[derive(Clone, Copy)]
enum Reason {
    Started,
    SeveralNodes,
    Asked,
}

impl Reason {
    const ALL: [Self; 3] = [Self::Started, Self::SeveralNodes, Self::Asked];

    fn text(self) -> &'static str {
        match self {
            Self::Started => "the program has started NVSHMEM",
            Self::SeveralNodes => "the PEs are on several nodes",
            Self::Asked => "SYMMAP_GPU_TRANSPORT asks for it",
        }
    }
}

fn is_one_node(request: &WindowRequest) -> bool {
    request.members.node_sizes().len() == 1
}

/// Why this PE would use NVSHMEM. `None` means that the driver will do.
fn reason_for_nvshmem(request: &WindowRequest, ordinal: u32) -> Result<Option<Reason>> {
    let reason = match request.choice {
        GpuTransport::Nvshmem => Reason::Asked,
        _ if !is_one_node(request) => Reason::SeveralNodes,
        GpuTransport::Auto if nvshmem::is_running() && !nvshmem::would_use_virtual_memory(ordinal)? => Reason::Started,
        _ => return Ok(None),
    };
    if request.choice == GpuTransport::Driver {
        let why = reason.text();
        return Err(Error::Setting(format!(
            "SYMMAP_GPU_TRANSPORT is driver, but {why}. Unset it, so that NVSHMEM is used."
        )));
    }
    Ok(Some(reason))
}

impl WindowSource for CudaTransports {
    fn wants_collective_start(&self, request: &WindowRequest, ordinal: u32) -> Result<bool> {
        Ok(reason_for_nvshmem(request, ordinal)?.is_some())
    }

    fn open_alone(&self, request: &WindowRequest, ordinal: u32) -> Result<Opened> {
        let bytes = sizing::fixed_bytes(request.capacity) as usize;
        let WindowRequest { members, waiter, .. } = request;
        let published = PublishedWindows { control: request.control, offset: control::GPU_WINDOW };
        let window = Box::new(DriverWindow::new(ordinal, bytes, published, members.my_pe, members.n_pes, *waiter)?);
        let reason = if request.choice == GpuTransport::Driver { Reason::Asked.text() } else { "all PEs share a node" };
        Ok(Opened { window, bytes, origin: WindowOrigin { transport: GpuTransport::Driver, reason } })
    }

    /// The PEs agree after each step, because NVSHMEM hangs the others where one fails.
    fn open_together(
        &self,
        request: &WindowRequest,
        coordinator: &mut Coordinator,
        ordinal: u32,
        gpus: &[Uuid],
    ) -> Result<Option<Opened>> {
        let own_reason = coordinator.all_succeed(reason_for_nvshmem(request, ordinal))?;
        let Some(index) = coordinator.max_of(own_reason.map_or(0, |reason| reason as u64 + 1)).checked_sub(1) else {
            return Ok(None);
        };
        let reason = Reason::ALL[index as usize].text();
        let members = &request.members;
        let bytes = sizing::fixed_bytes(request.capacity) as usize;

        let library = coordinator.all_succeed(NvshmemLibrary::new(ordinal, bytes, reason))?;
        let pes_on_gpu = members.on_this_node().filter(|pe| gpus[pe.0] == gpus[members.my_pe.0]).count();
        if coordinator.spread(library.is_ours().into()).differs() {
            return Err(Error::Collective(
                "only some PEs have started NVSHMEM. Start it on all, or leave it to symmap.".into(),
            ));
        }
        if library.is_ours() {
            coordinator.all_succeed(library.check_memory(pes_on_gpu))?;
            start_nvshmem(request, coordinator, &library, ordinal)?;
        }
        coordinator.all_succeed(library.check_numbers(members.my_pe, members.n_pes))?;
        let window = Box::new(coordinator.all_succeed(nvshmem::NvshmemWindow::new(
            library,
            request.members.n_pes,
            request.waiter,
        ))?);
        Ok(Some(Opened { window, bytes, origin: WindowOrigin { transport: GpuTransport::Nvshmem, reason } }))
    }
}

/// Starts the library, on the GPU `ordinal`. Collective.
fn start_nvshmem(
    request: &WindowRequest,
    coordinator: &mut Coordinator,
    library: &NvshmemLibrary,
    ordinal: u32,
) -> Result<()> {
    let members = &request.members;
    if !members.node_sizes().is_sorted_by(|a, b| a == b) {
        return Err(Error::Collective(
            "NVSHMEM needs the same number of PEs on every node. Launch with --map-by ppr:N:node.".into(),
        ));
    }
    // NVSHMEM believes what the driver reports of peer access, so that is tried first.
    let on_node: Vec<_> = members.on_this_node().collect();
    let has_peer_access = GpuPeers::connect(coordinator, &on_node, ordinal, 0).is_some();
    let options = nvshmem::TransportOptions {
        needs_network: !has_peer_access || !is_one_node(request),
        may_use_peer_access: !coordinator.any(device::is_peer_access_unsound()),
    };
    coordinator.all_succeed(library.choose_settings(options))?;
    let id = coordinator.all_succeed(if members.my_pe == Pe(0) { library.unique_id() } else { Ok(Vec::new()) })?;
    let id = coordinator.broadcast(Pe(0), || id);
    // After a failure here, the other PEs are stuck inside NVSHMEM.
    library.start(&id, members.my_pe, members.n_pes).unwrap_or_else(|error| report::fatal(&error));
    Ok(())
}
