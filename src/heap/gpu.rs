//! Putting the heap on a GPU: the choice between the driver and NVSHMEM, and the start of each.

use super::mailboxes::Mailboxes;
use super::state::Heap;
use crate::agreement::Group;
use crate::base::error::{Error, Result};
use crate::base::ids::{Memory, Pe};
use crate::device;
use crate::diag::report;
use crate::directory;
use crate::settings::value::GpuTransport;
use crate::transport::driver::{self, DriverWindow};
use crate::transport::nvshmem::{self, GpuWindow, Starter};
use crate::transport::{Segment, Window};

const ASKED: &str = "SYMMAP_GPU_TRANSPORT asks for it";

/// Why NVSHMEM serves. If the PEs differ, the last one counts.
#[derive(Clone, Copy)]
enum Reason {
    NoSharing,
    Started,
    SeveralNodes,
    Asked,
}

const REASONS: [&str; 4] = [
    "a GPU can't share memory through the driver",
    "the program has started NVSHMEM",
    "the PEs are on several nodes",
    ASKED,
];

type Source = Option<(GpuTransport, &'static str)>;

impl Heap {
    fn reason_for_nvshmem(&self, ordinal: u32) -> Result<Option<Reason>> {
        let refusal = |reason: Reason| {
            let why = REASONS[reason as usize];
            Err(Error::Setting(format!("SYMMAP_GPU_TRANSPORT is driver, but {why}. Unset it, so that NVSHMEM serves.")))
        };
        match self.settings.gpu_transport {
            GpuTransport::Nvshmem => Ok(Some(Reason::Asked)),
            GpuTransport::Driver if !self.gpus.is_one_node => refusal(Reason::SeveralNodes),
            GpuTransport::Driver if !driver::is_supported(ordinal)? => refusal(Reason::NoSharing),
            GpuTransport::Driver => Ok(None),
            GpuTransport::Auto if !self.gpus.is_one_node => Ok(Some(Reason::SeveralNodes)),
            GpuTransport::Auto if nvshmem::is_running() => Ok(Some(Reason::Started)),
            GpuTransport::Auto => Ok((!driver::is_supported(ordinal)?).then_some(Reason::NoSharing)),
        }
    }

    /// The window on the GPU `ordinal`. If the heap has none yet and the driver serves, this makes it, with no other PE.
    /// It tries that once, and warns of a failure.
    pub fn gpu_window(&self, ordinal: u32) -> Result<Option<&'static Segment>> {
        if self.routes.gpu.get().is_none() {
            let source = &mut *self.gpus.source.lock();
            if source.is_none() {
                self.gpus.failure.get().cloned().map_or(Ok(()), Err)?;
                let mut open =
                    |reason: Option<_>| reason.is_none().then(|| self.take_from_driver(source, ordinal)).transpose();
                self.reason_for_nvshmem(ordinal).and_then(&mut open).inspect_err(|error| {
                    self.gpus.failure.get_or_init(|| error.clone());
                    report::warn(format_args!(
                        "the heap can't be put on CUDA device {ordinal}, so asymmetric maps there are local, and exchanges \
                         go through the host: {error}"
                    ));
                })?;
            }
        }
        Ok(self.routes.gpu.get().copied().filter(|window| window.memory() == Memory::Gpu(ordinal)))
    }

    /// The window for symmetric buffers on the GPU `ordinal`. Collective.
    pub(super) fn take_gpu_window(&self, group: &mut Group<Mailboxes>, ordinal: u32) -> Result<&'static Segment> {
        let source = &mut *self.gpus.source.lock();
        let reason = group.all_succeed(self.reason_for_nvshmem(ordinal))?;
        let is_from_driver = matches!(source, Some((GpuTransport::Driver, _)));
        let mut facts = [reason.map_or(0, |reason| reason as u64 + 1), is_from_driver.into()];
        group.max(&mut facts)?;
        let [high, low] = group.all_succeed(device::uuid(ordinal))?;
        let gpus: Vec<_> =
            group.all_gather(high)?.into_iter().zip(group.all_gather(low)?).map(device::Uuid::from).collect();
        let segment = match (facts, self.routes.gpu.get()) {
            ([reason, 0], None) if reason > 0 => {
                let (why, bytes) = (REASONS[reason as usize - 1], super::sizing::fixed_bytes(self.room) as usize);
                let window = self.start_nvshmem(group, (ordinal, &gpus), bytes, why)?;
                self.adopt(Box::new(window), bytes, source, (GpuTransport::Nvshmem, why))
            }
            (_, None) => group.all_succeed(self.take_from_driver(source, ordinal))?,
            (_, Some(&segment)) => group.all_succeed(match segment.memory() {
                Memory::Gpu(first) if first != ordinal => Err(Error::Offload(format!(
                    "the buffer is for CUDA device {ordinal}, but an asymmetric map, an exchange or a reference has put \
                     the heap on CUDA device {first}. Call omp_set_default_device() before the first of those."
                ))),
                _ => Ok(segment),
            })?,
        };
        group.all_succeed(self.gpus.listener.map_or(Ok(()), |listener| listener(segment)))?;
        self.gpus.uuids.get_or_init(|| gpus);
        Ok(segment)
    }

    /// Whether the atomics of kernels on the GPU `ordinal` hold on the symmetric buffers of `pe`.
    pub(super) fn has_gpu_atomics(&self, ordinal: u32, pe: Pe) -> bool {
        self.gpus.uuids.get().is_some_and(|gpus| device::has_atomics(ordinal, gpus[pe.0]) == Ok(true))
    }

    fn take_from_driver(&self, source: &mut Source, ordinal: u32) -> Result<&'static Segment> {
        let bytes = self.room.bytes as usize;
        let window = DriverWindow::new(ordinal, bytes, self.gpus.job, self.waiter)?;
        let why = if self.settings.gpu_transport == GpuTransport::Driver { ASKED } else { "all PEs share a node" };
        Ok(self.adopt(Box::new(window), bytes, source, (GpuTransport::Driver, why)))
    }

    fn adopt(
        &self,
        window: Box<dyn Window>,
        bytes: usize,
        source: &mut Source,
        origin: (GpuTransport, &'static str),
    ) -> &'static Segment {
        // The libraries' exit handlers must not run before the finalize that may be left to ours.
        crate::sys::exit::also_early();
        *source = Some(origin);
        let segment = self
            .routes
            .gpu
            .get_or_init(|| Box::leak(Box::new(Segment::new(window, bytes, vec![0; self.n_pes].into()))));
        directory::forget_look_ups();
        segment
    }

    /// The PEs agree after each step, because NVSHMEM hangs the others where one fails.
    fn start_nvshmem(
        &self,
        group: &mut Group<Mailboxes>,
        (ordinal, gpus): (u32, &[device::Uuid]),
        bytes: usize,
        why: &str,
    ) -> Result<GpuWindow> {
        let starter = group.all_succeed(Starter::new(ordinal, bytes, why))?;
        let sharers = self.nodes.neighbours(self.my_pe).filter(|pe| gpus[pe.0] == gpus[self.my_pe.0]).count();
        group.all_succeed(starter.check_memory(sharers))?;

        let [starts] = group.spreads([starter.is_ours().into()])?;
        if starts.differs() {
            return Err(Error::Collective(
                "only some PEs have started NVSHMEM. Start it on all, or leave it to symmap.".into(),
            ));
        }
        if starter.is_ours() {
            if !self.nodes.are_evenly_filled() {
                return Err(Error::Collective(
                    "NVSHMEM needs the same number of PEs on every node. Launch with --map-by ppr:N:node.".into(),
                ));
            }
            let reaches_all =
                self.gpus.is_one_node && gpus.iter().all(|&gpu| device::has_access(ordinal, gpu) == Ok(Some(true)));
            let needs_network = group.any(!reaches_all)?;
            group.all_succeed(starter.choose_settings(needs_network))?;
            let id = group.all_succeed(if self.my_pe == Pe(0) { starter.unique_id() } else { Ok(Vec::new()) })?;
            let id = group.broadcast(Pe(0), || id)?;
            starter.start(&id, self.my_pe, self.n_pes).unwrap_or_else(|error| report::fatal(&error));
        }
        group.all_succeed(starter.check_numbers(self.my_pe, self.n_pes))?;
        group.all_succeed(starter.check_memory(sharers))?;
        group.all_succeed(GpuWindow::new(starter, self.waiter))
    }
}
