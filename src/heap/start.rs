//! Starting the heap: every PE learns whether all could, and with the same settings.

use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use super::mailboxes::{self, Mailboxes};
use super::nodes::Nodes;
use super::pipes::Pipes;
use super::sizing;
use super::state::{GpuListener, Gpus, Heap, Stage, Upper};
use super::tickets::Tickets;
use super::trace::Trace;
use super::{control, fork, frontier, hazards, unguarded, windows};
use crate::agreement::{Agreement, Cube, Group, Recent};
use crate::base::error::{Error, Result};
use crate::diag::report;
use crate::settings::Settings;
use crate::sys::pages::{self, SharedMappings};
use crate::sys::process::{this_node, this_thread};
use crate::transport::capacity::Limit;
use crate::transport::wait::Waiter;
use crate::transport::{Routes, Segment, Transport};

/// Starts the heap on `transport`. Collective.
///
/// A PE that has failed already passes its error as `settings`, so that the others hear of it and don't hang.
/// `on_host` takes the heap's window in host memory now, so that the program can't use that room up.
pub fn start(
    transport: &'static dyn Transport,
    settings: Result<Settings>,
    warning: Option<String>,
    on_host: bool,
    gpu_listener: Option<GpuListener>,
) -> Result<&'static Heap> {
    let (my_pe, n_pes) = (transport.my_pe(), transport.n_pes());
    report::identify(report::Identity { pe: my_pe, n_pes, end_job: Box::leak(Box::new(|| transport.end_job())) });

    // Without mailboxes, there is no way to tell the others.
    let first = windows::open_first(transport).unwrap_or_else(|error| report::fatal(&error));
    let waiter =
        Waiter { transport, needs_progress: true, polls_progress: false, is_crowded: true, main_thread: this_thread() };
    let messenger = transport.messenger(false).unwrap_or_else(|error| report::fatal(&error));
    // Only the mailboxes of these are used.
    let pipes = Pipes { control: first, slots: control::PIPES, messenger, waiter, my_pe, activity: None };
    let mut group = Group::new(Mailboxes::new(pipes, false));

    if let Some(warning) = group.first_text(warning)? {
        report::say_for_all(format_args!("warning: {warning}"));
    }
    let settings = group.all_succeed(settings)?;
    compare_settings(&mut group, &settings)?;
    let (nodes, on_host) = (Nodes(group.all_gather(this_node())?), !group.any(!on_host)?);
    let neighbours = nodes.neighbours(my_pe).count();
    let capacity = sizing::preset_capacity(&settings, on_host).unwrap_or_else(|| transport.capacity());
    let folder = sizing::folder(transport, first);
    let has_folder = folder.is_some();
    let (room, limits) =
        sizing::fit(&mut group, sizing::Proposal { capacity, on_host, folder, pes_on_node: neighbours })?;
    // A size that is set has been found to fit the folder. Any other may be shared with whatever else runs here.
    let may_fill_folder = room.limit != Limit::Setting && has_folder;
    let [is_tight, lacks_hazards] = [may_fill_folder || pages::limits::is_commit_strict(), !hazards::are_possible()];
    let mut facts = [is_tight.into(), lacks_hazards.into(), RandomState::new().hash_one(my_pe)];
    group.max(&mut facts)?;
    let (is_tight, lacks_hazards, job) = (facts[0] != 0, facts[1] != 0, facts[2]);
    let control = windows::open(&mut group, transport, (&nodes, &settings), control::bytes(&limits))?;
    if is_tight {
        // Signals take their pages as they are allocated.
        let has_pages = pages::commit(control.base()..control.base() + control::signals_offset(&limits));
        let refusal = || {
            Error::OutOfMemory(
                "the system has no shared memory left for symmap to start. Run fewer PEs on a node.".into(),
            )
        };
        group.all_succeed(has_pages.then_some(()).ok_or_else(refusal))?;
    }
    let pipes = Pipes { control, ..pipes };
    pipes.clear();
    hazards::clear(control);
    control.word(control::ALARM).store(0, Relaxed);
    mailboxes::clear(control, Cube::new(my_pe, n_pes));
    group.any(false)?;
    let host =
        on_host.then(|| windows::open(&mut group, transport, (&nodes, &settings), room.bytes as usize)).transpose()?;
    if host.is_some() && room.limit != Limit::Setting {
        SharedMappings::current().keep_out_of_core_dumps(room.bytes);
    }

    // SAFETY: `sysconf` has no precondition.
    let is_crowded = neighbours as i64 > unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
    host.inspect(|host| control.order_with(host));
    let needs_progress = !host.into_iter().chain([control]).all(Segment::has_cpu_atomics);
    let waiter = Waiter { needs_progress, is_crowded, ..waiter };
    // No PE leaves the meeting below while another still needs it for one of those above.
    transport.quiet().unwrap_or_else(|error| report::fatal(&error));
    let messenger =
        messenger.or_else(|| transport.messenger(needs_progress).unwrap_or_else(|error| report::fatal(&error)));
    let mut group = Group::new(Mailboxes::new(Pipes { messenger, waiter, ..pipes }, true));
    let trace = group.all_succeed(settings.trace.as_ref().map(|path| Trace::start(path, my_pe)).transpose())?;

    fork::watch_for_children();
    let routes = Routes { control, host, heap: OnceLock::new(), gpu: OnceLock::new() };
    let tickets = Tickets::new(&routes, n_pes, control::tickets(&limits));
    let signals = control.base() + control::signals_offset(&limits);
    let mut agreement = Agreement::new(group, limits, settings.strict);
    agreement.judge.is_unguarded = unguarded::is_unguarded;
    let heap = Heap {
        transport,
        my_pe,
        n_pes,
        waiter,
        tickets,
        routes,
        messenger,
        exchanges: Default::default(),
        traffic: Default::default(),
        trace: trace.unwrap_or_default(),
        lent_buffers: 0.into(),
        is_for_rust: false.into(),
        stage: (Stage::Running as u8).into(),
        gpus: Gpus {
            job,
            is_one_node: nodes.are_one(),
            listener: gpu_listener,
            source: None.into(),
            failure: OnceLock::new(),
            uuids: OnceLock::new(),
        },
        nodes,
        signals,
        room,
        is_tight,
        is_pinned: transport.pins(),
        frontier: frontier::step(room.bytes).into(),
        upper: Upper::new(room.bytes, frontier::step(room.bytes)).into(),
        leases: Default::default(),
        has_hazards: !lacks_hazards,
        device: OnceLock::new(),
        first_device: OnceLock::new(),
        agreement: (agreement, Recent::default()).into(),
        usage: Default::default(),
        kernels: OnceLock::new(),
        settings,
    };
    let heap = heap.publish();
    heap.trace.save_if_job_is_ended(my_pe).map(|()| heap)
}

fn compare_settings(group: &mut Group<Mailboxes>, settings: &Settings) -> Result<()> {
    let shared = settings.shared();
    let spreads = group.spreads(shared.each_ref().map(|(_, value, _)| *value))?;
    let Some(((name, _, text), spread)) = shared.iter().zip(spreads).find(|(_, spread)| spread.differs()) else {
        return Ok(());
    };
    let [low, high] = spread.pes();
    let (low_text, high_text) =
        (group.broadcast_text(low, || text.clone())?, group.broadcast_text(high, || text.clone())?);
    Err(Error::Collective(format!(
        "{name} is {low_text} on {low}, but {high_text} on {high}. Give every PE the same value (mpirun -x {name})."
    )))
}
