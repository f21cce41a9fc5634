//! The finalize: the last agreement, and the reports that PE 0 makes for all.

use std::fmt::Write;
use std::ops::Range;
use std::sync::atomic::Ordering::Release;

use super::mailboxes::Mailboxes;
use super::pipes::CHUNK_BYTES;
use super::state::{Heap, Stage};
use super::stats::BufferStats;
use super::trace::Event;
use crate::agreement::{Group, Operation};
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::base::size::{Size, as_setting};
use crate::diag::report;
use crate::diag::watchdog::{Activity, Watch};
use crate::directory;
use crate::transport::Segment;

/// How many live buffers the report lists.
const LISTED: usize = 10;

impl Heap {
    /// Ends all use of the heap but frees. Collective. The windows stay until the transport ends.
    pub fn finish(&self) -> Result<()> {
        let _watch = Watch::begin(Activity::Collective("the finalize"));
        let began = self.trace.now();
        self.meet(Operation::Finalize, "finalizes")?;
        self.trace.since(began, || Event::Finalize);
        self.trace.close();

        let group = &mut self.agreement.lock().0.group;
        if let Some(warning) = group.first_text(report::take_held_warnings())? {
            report::say_for_all(warning);
        }
        if self.settings.stats {
            self.print_stats(group)?;
        }
        if let Some(path) = &self.settings.trace
            && let Err(cause) = self.write_trace(group)
        {
            report::say(format_args!("warning: the trace in {path:?} is incomplete: {cause}."));
        }
        self.read_board();
        // No asymmetric map is halfway, and none follows.
        let upper = self.upper.lock();
        self.stage.store(Stage::Finished as u8, Release);
        drop(upper);
        self.close_chart();
        directory::forget_look_ups();
        // A buffer on a GPU can't be kept otherwise than by leaving its window to the end of the process.
        let on_gpu = self.routes.gpu.get();
        let has_buffers = group.any(on_gpu.is_some_and(|segment| !Self::blocks_in(segment).is_empty()))?;
        on_gpu.map_or(Ok(()), |segment| segment.window().release(has_buffers))?;
        // The last messages must have left before the program goes on to something else.
        self.routes.quiet_control()
    }

    /// Runs `end_transport` so that the windows in host memory stay where they are, with the buffers that are still live.
    pub fn outlive(&self, end_transport: impl FnOnce()) {
        let heap = self.routes.on_host();
        let windows = heap.into_iter().chain([self.routes.control]).flat_map(Segment::direct_windows);
        crate::compat::retained::retain_windows(&windows.collect::<Vec<_>>(), end_transport);
        let Some((window, Range { mut start, end })) = heap.map(|window| (window, window.addresses())) else { return };
        // Another thread may be halfway through an asymmetric map.
        let _upper = self.upper.lock();
        for block in Self::blocks_in(window).into_iter().chain(std::iter::once(end..end)) {
            // SAFETY: this is the gap before a live block, and a finished heap gives out no more.
            unsafe { crate::sys::pages::decommit(std::mem::replace(&mut start, block.end)..block.start) };
        }
    }

    /// Has PE 0 write every PE's events. Each PE in turn sends it batches of whole lines, and last an empty one.
    fn write_trace(&self, group: &mut Group<Mailboxes>) -> std::io::Result<()> {
        let pipes = group.mesh.pipes;
        let mut lines = self.trace.take_lines(self.my_pe).filter(|line| line.len() <= CHUNK_BYTES).peekable();
        let mut own_batch = || {
            let mut batch = Vec::new();
            while let Some(line) = lines.next_if(|line| batch.len() + line.len() <= CHUNK_BYTES) {
                batch.extend(line.bytes());
            }
            batch
        };
        if self.my_pe != Pe(0) {
            // PE 0 asks, so that it never has the messages of all PEs waiting.
            pipes.swap_slices::<u8>(None, Some((Pe(0), &mut [])));
            loop {
                let batch = own_batch();
                pipes.swap_slices(Some((Pe(0), &batch)), None);
                if batch.is_empty() {
                    return Ok(());
                }
            }
        }
        let batches_of = |pe| {
            pipes.swap_slices::<u8>(Some((pe, &[])), None);
            std::iter::from_fn(move || {
                let mut batch = vec![0u8; CHUNK_BYTES];
                let bytes = pipes.swap_slices(None, Some((pe, &mut batch)));
                batch.truncate(bytes);
                (bytes > 0).then_some(batch)
            })
        };
        let own_batches = std::iter::repeat_with(own_batch).take_while(|batch| !batch.is_empty());
        let mut batches = own_batches.chain((1..self.n_pes).map(Pe).flat_map(batches_of));
        let written = self.trace.write(&mut batches);
        // The other PEs are sending, also where nothing is written.
        batches.for_each(drop);
        written
    }

    fn print_stats(&self, group: &mut Group<Mailboxes>) -> Result<()> {
        let stats = self.stats();
        let mut suggested = [stats.suggested_heap_bytes];
        group.max(&mut suggested)?;
        let mut total = |bytes| group.all_gather(bytes).map(|all| Size(all.iter().sum()));
        let (shared, network, gpu) =
            (total(stats.shared_memory_bytes)?, total(stats.network_bytes)?, total(stats.gpu_bytes)?);
        let live = (!stats.live.is_empty()).then(|| format!("{}:{}", stats.live.len(), list(&stats.live)));
        let live = group.first_text(live)?.unwrap_or_else(|| "nothing".into());
        report::say_for_all(format_args!(
            "statistics of {} PE(s)\nheap high-water mark: {} of {}, in {} allocation(s)\nsuggested: SYMMAP_HEAP_SIZE={}\n\
             largest buffers:{}\nstill mapped: {live}\n\
             bytes moved: {shared} by shared memory, {network} by the network, {gpu} between GPUs",
            self.n_pes,
            Size(stats.high_water_bytes),
            Size(stats.heap_bytes),
            stats.allocations,
            as_setting(suggested[0]),
            list(&stats.largest),
        ));
        Ok(())
    }
}

fn list(buffers: &[BufferStats]) -> String {
    let mut text = String::new();
    for BufferStats { name, place, bytes } in buffers.iter().take(LISTED) {
        let _ = write!(text, "\n  {name} ({place}), {}", Size(*bytes));
    }
    if buffers.len() > LISTED {
        let _ = write!(text, "\n  and {} more", buffers.len() - LISTED);
    }
    text
}
