//! Starting a job on a transport. Every PE learns whether all could start, and whether they have the same settings.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::gpu_window::{GpuListener, GpuWindow, WindowRequest, WindowSource};
use super::process::Process;
use super::state::Job;
use super::{control, direct_transfers, sizing, staging};
use crate::base::address::{ByteRange, Offset};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::device::{self, ExportedMemory};
use crate::diag::report;
use crate::diag::team_name::Numbering;
use crate::diag::trace::Trace;
use crate::heap::symmetric::{ArenaSizes, PairChecker, SymmetricArena};
use crate::heap::{Backing, Heap, HeapParts, SizeTable};
use crate::kernel::KernelMonitor;
use crate::reference::{HandleTable, Hazards, LeaseClient, Reclaiming, hazards};
use crate::settings::{Settings, SharedSetting};
use crate::sys::pages::{self, SharedMappings};
use crate::team::window::{self, WindowOpener};
use crate::team::{
    Channel, ChannelConfig, ContextStatus, Coordinator, Groups, Instruments, Members, Team, TeamBlock, TeamContext,
    WindowMemory,
};
use crate::transport::capacity::{Capacity, Limit};
use crate::transport::gpu_aware;
use crate::transport::wait::Waiter;
use crate::transport::{Segment, Segments, Transport};

/// The transports for the GPUs that this build knows.
#[cfg(feature = "cuda")]
const GPU_WINDOW_SOURCE: Option<&dyn WindowSource> = Some(&super::cuda_window::CudaTransports);
#[cfg(not(feature = "cuda"))]
const GPU_WINDOW_SOURCE: Option<&dyn WindowSource> = None;

pub struct StartOptions {
    /// A PE that has failed already passes its error here, so that the others hear of it and don't hang.
    pub settings: Result<Settings>,
    /// Something about the settings for one PE to print.
    pub warning: Option<String>,
    /// Whether the heap may come to be in host memory. Its window is then taken now, before the program can use that room up.
    pub may_be_on_host: bool,
    pub gpu_listener: Option<GpuListener>,
}

/// The windows that a job starts with.
struct Windows {
    control: &'static Segment,
    host: Option<&'static Segment>,
    capacity: Capacity,
    sizes: ArenaSizes,
    /// As in [`Backing`].
    may_run_out: bool,
}

/// Ends the job for a failure that the other PEs can't be told of.
fn or_end_job<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| report::fatal(&error))
}

/// Starts a job, and makes it that of `process`. Collective.
pub fn start(
    process: &'static Process,
    transport: &'static dyn Transport,
    options: StartOptions,
) -> Result<&'static Job> {
    let waiter = Waiter::cautious(transport);
    let first_window = or_end_job(window::open_for_bootstrap(transport));
    let point_to_point = or_end_job(transport.point_to_point(false));
    let one_pe_per_node = Members::new(transport.my_pe(), 0..transport.n_pes() as u64);
    let first_block = TeamBlock::symmetric(first_window, Offset::ZERO, ());
    let bootstrap =
        &mut Coordinator::new(Channel::bootstrap(one_pe_per_node, first_block, point_to_point.clone(), waiter));

    let settings = agree_on_settings(bootstrap, options.settings, options.warning)?;
    let members = Members::new(transport.my_pe(), bootstrap.all_gather(transport.node()));
    let opener = WindowOpener { transport, members: &members, uses_shared_memory: !settings.disabled.shared_memory };
    let on_host = bootstrap.all(options.may_be_on_host);
    let windows = open_windows(bootstrap, opener, settings, first_window, on_host)?;
    let Windows { control, host, capacity, sizes, may_run_out } = windows;

    let hazards =
        Hazards { window: control, start: control::HAZARDS, are_usable: bootstrap.all(hazards::are_supported()) };
    // SAFETY: no PE uses the window before the next call has ended.
    unsafe { clear_control_window(control, hazards, members.n_pes) };
    let groups = Groups::new(bootstrap.all_gather(Groups::lowest_sharer(members.my_pe, |pe| control.is_direct(pe))));

    let sends_device_memory = bootstrap.all(gpu_aware::takes_memory_of_openmp_devices(settings.gpu_mpi));
    let may_use_gpus = bootstrap.all(device::may_have_gpus());
    let mut waiter = world_waiter(transport, &windows, &members);
    waiter.needs_progress |= sends_device_memory;
    // With this, no PE leaves the new coordinator's first call while another still needs it for a bootstrap message.
    or_end_job(transport.quiet());
    let point_to_point = point_to_point.or_else(|| or_end_job(transport.point_to_point(waiter.needs_progress)));
    let mut coordinator = Coordinator::new(Channel::new(ChannelConfig {
        members: members.clone(),
        groups,
        block: TeamBlock::symmetric(control, Offset::ZERO, ()),
        point_to_point: point_to_point.clone(),
        waiter,
    }));
    let instruments = start_instruments(&mut coordinator, settings)?;
    let trace = instruments.trace;
    let segments: &Segments = Box::leak(Box::new(Segments {
        control,
        host,
        heap: OnceLock::new(),
        gpu: OnceLock::new(),
        is_gpu_freed: false.into(),
    }));
    let handles = HandleTable::new(
        segments,
        members.n_pes,
        control::handle_table_offset(&sizes),
        control::handle_slots(&sizes),
        hazards,
    );
    let handles: &HandleTable = Box::leak(Box::new(handles));
    let status: &ContextStatus = Box::leak(Box::new(ContextStatus::new()));
    let sends_device_memory = sends_device_memory && point_to_point.is_some();
    let context = TeamContext::new(status, settings, instruments, Numbering::Job, point_to_point);
    let context = Arc::new(TeamContext { data_window: Some(host.unwrap_or(control)), sends_device_memory, ..context });
    let world = Arc::new(Team::new(context.clone(), coordinator, None));
    world.gpus.set_possible(may_use_gpus);
    let reclaim = move || {
        let mut blocks = handles.reclaim(Reclaiming::NonBlocking);
        // With no window of the heap's in host memory, the teams' blocks are not the heap's.
        blocks.extend(host.and(context.window_memory.get()).into_iter().flat_map(WindowMemory::take_unused));
        blocks
    };
    let heap: &Heap = Box::leak(Box::new(Heap::new(HeapParts {
        registry: &process.registry,
        backing: Backing { segments, may_run_out, is_pinned: transport.pins() },
        capacity,
        arena: SymmetricArena::new(sizes, PairChecker::new(settings.strict, direct_transfers::bypasses_lookup)),
        size_table: SizeTable { window: control, start: control::SIZE_TABLE },
        signals_offset: control::signals_offset(&sizes),
        reclaim: Box::new(reclaim),
        trace,
    })));
    let kernels = KernelMonitor::new(heap, members.clone(), control::ALARM);
    let request = WindowRequest { members: members.clone(), waiter, choice: settings.gpu_transport, capacity, control };

    let job: &Job = Box::leak(Box::new(Job {
        transport,
        settings,
        world,
        status,
        members,
        segments,
        heap,
        gpu: GpuWindow::new(heap, GPU_WINDOW_SOURCE, request, options.gpu_listener),
        handles,
        leases: LeaseClient::new(segments, handles, settings.strict),
        kernels,
        rust_buffers: AtomicUsize::new(0),
    }));
    job.world.set_sync_client(job);
    staging::provide(job)?;
    process.set_job(job);
    or_end_job(trace.save_if_job_is_ended(job.my_pe()));
    Ok(job)
}

/// Prints one PE's `warning`, and fails on every PE if one has bad settings, or if they differ. Collective.
fn agree_on_settings(
    bootstrap: &mut Coordinator,
    settings: Result<Settings>,
    warning: Option<String>,
) -> Result<&'static Settings> {
    if let Some(warning) = bootstrap.first_text(warning) {
        report::say_for_all(format_args!("warning: {warning}"));
    }
    let settings = bootstrap.all_succeed(settings)?;
    compare_settings(bootstrap, &settings)?;
    Ok(Box::leak(Box::new(settings)))
}

/// Resets the parts of a new control window that peers poll, as a library may hand out used memory.
///
/// # Safety
/// No PE is using the window yet.
unsafe fn clear_control_window(control: &Segment, hazards: Hazards, n_pes: usize) {
    hazards.clear();
    control.word(control::ALARM).store(0, Relaxed);
    // SAFETY: the window has this place, and the caller has it alone.
    unsafe { (control.own_address(control::GPU_WINDOW) as *mut ExportedMemory).write(ExportedMemory::NONE) };
    // SAFETY: the window starts with the channel, and the caller has it alone.
    unsafe { Channel::clear(control.own_address(Offset::ZERO), n_pes) };
}

/// Starts the statistics and the trace, as far as `settings` ask for them. Collective.
fn start_instruments(coordinator: &mut Coordinator, settings: &Settings) -> Result<Instruments> {
    let is_writer = coordinator.my_pe() == Pe(0);
    let trace = settings.trace.as_ref().map(|path| Trace::start(path, is_writer)).transpose();
    let instruments = Instruments::new(coordinator.all_succeed(trace)?.unwrap_or_default(), settings.stats);
    if instruments.trace.is_on() {
        instruments.trace.align_clock(|time| coordinator.max_of(time));
    }
    Ok(instruments)
}

/// Agrees on the sizes of the windows, and opens them. `first_window` shows where the library keeps its windows. Collective.
fn open_windows(
    bootstrap: &mut Coordinator,
    opener: WindowOpener,
    settings: &Settings,
    first_window: &Segment,
    on_host: bool,
) -> Result<Windows> {
    let capacity = sizing::preset_capacity(settings, on_host).unwrap_or_else(|| opener.transport.capacity());
    let folder = sizing::folder(opener.transport, first_window);
    let has_folder = folder.is_some();
    let pes_on_node = opener.members.on_this_node().count();
    let (capacity, sizes) = sizing::fit(bootstrap, sizing::Proposal { capacity, on_host, folder, pes_on_node })?;
    let is_set = capacity.limit == Limit::Setting;
    // A size that is set has been found to fit the folder. Any other may be shared with whatever else runs here.
    let may_run_out = bootstrap.any((has_folder && !is_set) || pages::limits::is_commit_strict());

    let control = opener.open(bootstrap, control::bytes(&sizes))?;
    if may_run_out {
        // Signals take their pages as they are allocated.
        let has_pages = pages::commit((control.base()..control.base() + control::signals_offset(&sizes)).get());
        bootstrap.all_succeed(has_pages.then_some(()).ok_or_else(|| {
            Error::OutOfMemory(
                "the system has no shared memory left for symmap to start. Run fewer PEs on a node.".into(),
            )
        }))?;
    }
    let host = on_host.then(|| opener.open(bootstrap, capacity.bytes as usize)).transpose()?;
    if let Some(host) = host {
        control.order_with(host);
        if !is_set {
            SharedMappings::current().keep_out_of_core_dumps(capacity.bytes);
        }
    }
    Ok(Windows { control, host, capacity, sizes, may_run_out })
}

/// How the PEs wait once their windows are open.
fn world_waiter(transport: &'static dyn Transport, windows: &Windows, members: &Members) -> Waiter {
    let is_oversubscribed = transport.is_oversubscribed(members.on_this_node().count());
    let needs_progress = !windows.host.into_iter().chain([windows.control]).all(Segment::has_cpu_atomics);
    Waiter { needs_progress, is_oversubscribed, ..Waiter::cautious(transport) }
}

/// Fails on every PE if a setting that they must share differs. Collective.
fn compare_settings(coordinator: &mut Coordinator, settings: &Settings) -> Result<()> {
    let shared = settings.shared();
    let spreads = coordinator.spreads(shared.each_ref().map(|setting| setting.number));
    let Some((SharedSetting { name, text, .. }, spread)) =
        shared.iter().zip(spreads).find(|(_, spread)| spread.differs())
    else {
        return Ok(());
    };
    let [low, high] = spread.pes();
    let low_text = coordinator.broadcast_text(low, || text.clone());
    let high_text = coordinator.broadcast_text(high, || text.clone());
    Err(Error::Collective(format!(
        "{name} is {low_text} on {low}, but {high_text} on {high}. Give every PE the same value (mpirun -x {name})."
    )))
}
