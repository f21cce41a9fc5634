//! Starting the heap: every PE learns whether all could, and with the same settings.

use std::sync::OnceLock;

use super::mailboxes::Mailboxes;
use super::nodes::Nodes;
use super::state::{GpuListener, Heap, Stage};
use super::trace::Trace;
use super::{control, fork, windows};
use crate::agreement::{Agreement, Group, Limits, Recent};
use crate::error::{Error, Result};
use crate::process::{this_node, this_thread};
use crate::report;
use crate::settings::Settings;
use crate::transport::wait::{self, Activity, Waiter, Watch};
use crate::transport::{Routes, Transport};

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
    let Settings { warn_after, timeout, .. } = settings.clone().unwrap_or_default();
    let watchdog = wait::start_watchdog(warn_after, timeout, n_pes)
        .map_err(|cause| Error::Library(format!("a thread can't be started: {cause}. Raise ulimit -u.")));
    let _watch = Watch::begin(Activity::Collective("the start of symmap"));

    // Without mailboxes, there is no way to tell the others.
    let control = windows::open(transport, control::BYTES).unwrap_or_else(|error| report::fatal(&error));
    let mut waiter =
        Waiter { transport, needs_progress: !control.is_all_direct(), is_crowded: true, main_thread: this_thread() };
    let mut group = Group::new(Mailboxes::new(control, waiter));

    let nodes = Nodes(group.all_gather(this_node())?);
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
    let trace = settings.trace.as_ref().map(|path| group.all_succeed(Trace::start(path, my_pe))).transpose()?;
    let host = (!group.any(!on_host)?).then(|| windows::on_host(&mut group, transport, &settings)).transpose()?;

    let limits = Limits {
        heap_bytes: windows::heap_bytes(&settings),
        signal_bytes: control::SIGNAL_BYTES as u64,
        slots: control::SLOTS,
    };
    fork::watch_for_children();
    let heap = Heap {
        transport,
        my_pe,
        n_pes,
        waiter,
        routes: Routes { control, heap: OnceLock::new() },
        traffic: Default::default(),
        trace: trace.unwrap_or_default(),
        lent_buffers: 0.into(),
        stage: (Stage::Running as u8).into(),
        nodes,
        host,
        gpu_listener,
        device: OnceLock::new(),
        agreement: (Agreement::new(group, limits, settings.strict), Recent::default()).into(),
        usage: Default::default(),
        settings,
    };
    Ok(heap.publish())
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
