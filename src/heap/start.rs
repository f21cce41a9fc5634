//! Starting the heap: every PE learns whether all could, and with the same settings.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Release;

use super::agreement::{ALIGNMENT, Limits};
use super::group::Group;
use super::mailboxes::Mailboxes;
use super::nodes::{self, Nodes};
use super::{Agreement, Heap, RUNNING, STARTED, control, trace};
use crate::error::{Error, Result};
use crate::ids::this_thread;
use crate::settings::Settings;
use crate::transport::wait::{self, Activity, Waiter, Watch};
use crate::transport::{Segment, Transport};
use crate::{offload, report};

/// How much the heap takes from its transport, with or without its window in host memory.
pub fn window_bytes(settings: &Settings, on_host: bool) -> u64 {
    control::BYTES as u64 + if on_host { heap_bytes(settings) } else { 0 }
}

pub(super) fn heap_bytes(settings: &Settings) -> u64 {
    settings.heap_bytes.next_multiple_of(ALIGNMENT)
}

pub(super) fn limits(settings: &Settings) -> Limits {
    Limits { heap_bytes: heap_bytes(settings), signal_bytes: control::SIGNAL_BYTES as u64, slots: control::SLOTS }
}

/// Starts the heap on `transport`. Collective.
///
/// A PE that has failed already passes its error as `settings`, so that the others hear of it and don't hang.
/// `on_host` takes the heap's window in host memory now, so that the program can't use that room up.
pub fn start(
    transport: &'static dyn Transport,
    settings: Result<Settings>,
    warning: Option<String>,
    on_host: bool,
) -> Result<&'static Heap> {
    let (my_pe, n_pes) = (transport.my_pe(), transport.n_pes());
    report::identify(report::Identity { pe: my_pe, n_pes, end_job: Box::leak(Box::new(|| transport.end_job())) });
    let Settings { warn_after, timeout, .. } = settings.clone().unwrap_or_default();
    let watchdog = wait::start_watchdog(warn_after, timeout, n_pes)
        .map_err(|cause| Error::Library(format!("a thread can't be started: {cause}. Raise ulimit -u.")));
    let _watch = Watch::begin(Activity::Collective("the start of symmap"));

    // Without mailboxes, there is no way to tell the others.
    let window = transport.window(control::BYTES).unwrap_or_else(|error| report::fatal(&error));
    let control: &Segment = Box::leak(Box::new(Segment::new(window, control::BYTES, n_pes)));
    let mut waiter =
        Waiter { transport, needs_progress: !control.is_all_direct(), is_crowded: true, main_thread: this_thread() };
    let mut group = Group::new(Mailboxes::new(control, waiter));

    let nodes = Nodes(group.all_gather(nodes::this_node())?);
    // SAFETY: `sysconf` has no precondition.
    waiter.is_crowded = nodes.neighbours(my_pe).count() as i64 > unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
    waiter.needs_progress = group.any(!control.is_all_direct())?;
    group.mesh().waiter = waiter;
    if !waiter.needs_progress {
        control.use_cpu_atomics();
    }

    if let Some(warning) = group.first_text(warning)? {
        report::say_for_all(format_args!("warning: {warning}"));
    }
    let settings = group.all_succeed(watchdog.and(settings))?;
    compare_settings(&mut group, &settings)?;
    if let Some(path) = &settings.trace {
        group.all_succeed(trace::start(path, my_pe))?;
    }
    let host = OnceLock::new();
    if !group.any(!on_host)? {
        let _ = host.set(take_host_window(&mut group, transport, &settings)?);
    }

    offload::scope::set_local_by_default(settings.local_by_default);
    let heap: &Heap = Box::leak(Box::new(Heap {
        transport,
        my_pe,
        n_pes,
        waiter,
        traffic: Default::default(),
        control,
        nodes,
        host,
        bound: OnceLock::new(),
        device: OnceLock::new(),
        agreement: Agreement::new(group, limits(&settings), settings.strict).into(),
        table: Default::default(),
        slot_generation: 1.into(),
        lent_buffers: 0.into(),
        settings,
    }));
    for slot in [&STARTED, &RUNNING] {
        slot.store(std::ptr::from_ref(heap).cast_mut(), Release);
    }
    offload::mappings::invalidate_caches();
    Ok(heap)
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

pub(super) fn take_host_window(
    group: &mut Group<Mailboxes>,
    transport: &'static dyn Transport,
    settings: &Settings,
) -> Result<&'static Segment> {
    let bytes = heap_bytes(settings) as usize;
    let segment = Segment::new(group.all_succeed(transport.window(bytes))?, bytes, transport.n_pes());
    if !group.any(!segment.is_all_direct())? {
        segment.use_cpu_atomics();
    }
    Ok(Box::leak(Box::new(segment)))
}
