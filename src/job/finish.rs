//! The finalize: the last sync round, and the reports that PE 0 makes for all.

use std::sync::atomic::Ordering::Relaxed;

use super::state::Job;
use super::{stats, sync};
use crate::base::address::Offset;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::compat::retained::retain_windows;
use crate::diag::report;
use crate::diag::trace::{Event, Trace};
use crate::diag::watchdog::{Activity, Watch};
use crate::heap::symmetric::SyncKind;
use crate::team::{CHUNK_BYTES, Channel, Closed};
use crate::transport::Segment;

/// Ends all use of the job but frees. Collective. The windows in host memory stay until the transport ends.
pub fn finish(job: &Job) -> Result<()> {
    let _watch = Watch::begin(Activity::Collective("the finalize"));
    let began = job.trace().now();
    let coordinator = &mut *job.world.coordinator();
    sync::plain_round(job, coordinator, SyncKind::Finalize, "finalizes")?;
    job.trace().since(began, || Event::Finalize);
    job.trace().close();

    if let Some(warning) = coordinator.first_text(report::take_held_warnings()) {
        report::say_for_all(warning);
    }
    if job.settings.stats {
        stats::print(job, coordinator);
    }
    if let Some(path) = &job.settings.trace
        && let Err(cause) = write_trace(job.trace(), &coordinator.channel)
    {
        report::say(format_args!("warning: the trace in {path:?} is incomplete: {cause}."));
    }

    job.kernels.close();
    job.heap.asymmetric.close();
    job.status.close(Closed::Finalized);
    job.heap.registry.invalidate_lookups();

    // An exchange that has not been freed may have page-locked its staging memory.
    for window in job.segments.host.into_iter().chain([job.segments.control]) {
        crate::device::unlock_all_within(window.own_address(Offset::ZERO)..window.own_address(window.end()));
    }

    // The only way to keep a buffer on a GPU is to leave its whole window to the end of the process.
    let on_gpu = job.segments.gpu.get();
    // The next round lets every PE stop using its peers' memory before any frees its own.
    on_gpu.iter().for_each(|segment| segment.window().disconnect());
    *job.world.gpus.connection.lock() = None;
    let has_buffers = coordinator.any(on_gpu.is_some_and(|window| !job.heap.blocks_in(window).is_empty()));
    if let Some(segment) = on_gpu {
        segment.window().release(has_buffers)?;
        job.segments.is_gpu_freed.store(!has_buffers, Relaxed);
    }
    // The last messages must have left before the program goes on to something else.
    job.segments.quiet_control()
}

/// Runs `end_transport` so that the windows in host memory stay where they are, with the buffers that are still live. The job must
/// be finished.
pub fn keep_buffers_during(job: &Job, end_transport: impl FnOnce()) {
    let segments = job.segments.on_host().into_iter().chain([job.segments.control]);
    retain_windows(&segments.flat_map(Segment::direct_windows).collect::<Vec<_>>(), end_transport);
    job.heap.decommit_around_buffers();
}

/// Has PE 0 write every PE's events. Each PE in turn sends it batches of whole lines, and last an empty batch.
fn write_trace(trace: &Trace, channel: &Channel) -> std::io::Result<()> {
    const WRITER: Pe = Pe(0);
    let mut lines = trace.take_lines(channel.my_pe()).filter(|line| line.len() <= CHUNK_BYTES).peekable();
    let mut own_batch = || {
        let mut batch = Vec::new();
        while let Some(line) = lines.next_if(|line| batch.len() + line.len() <= CHUNK_BYTES) {
            batch.extend(line.bytes());
        }
        batch
    };
    if channel.my_pe() != WRITER {
        // The writer asks by an empty message, so that it never has the messages of all PEs waiting.
        channel.sendrecv_slices::<u8>(WRITER, None, Some(&mut []));
        loop {
            let batch = own_batch();
            channel.sendrecv_slices(WRITER, Some(&batch), None);
            if batch.is_empty() {
                return Ok(());
            }
        }
    }
    let batches_of = |pe| {
        channel.sendrecv_slices::<u8>(pe, Some(&[]), None);
        std::iter::from_fn(move || {
            let mut batch = vec![0u8; CHUNK_BYTES];
            let bytes = channel.sendrecv_slices(pe, None, Some(&mut batch));
            batch.truncate(bytes);
            (bytes > 0).then_some(batch)
        })
    };
    let own_batches = std::iter::repeat_with(own_batch).take_while(|batch| !batch.is_empty());
    let mut batches = own_batches.chain((1..channel.n_pes()).map(Pe).flat_map(batches_of));
    let written = trace.write(&mut batches);
    // The other PEs go on sending even if the file can't be written.
    batches.for_each(drop);
    written
}
