//! The finalize: the last agreement, and the reports that PE 0 makes for all.

use std::fmt::Write;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::call::Operation;
use super::group::Group;
use super::mailboxes::Mailboxes;
use super::stats::BufferStats;
use super::{Heap, RUNNING, control, trace};
use crate::error::Result;
use crate::ids::{Memory, Pe};
use crate::report;
use crate::size::{Size, as_setting};
use crate::transport::wait::{Activity, Watch};
use crate::transport::{self, Completion, Direction, Rows, Transfer};

/// How many live buffers the report lists.
const LISTED: usize = 10;

impl Heap {
    /// Ends all use of the heap but frees. Collective. The windows stay until the transport ends.
    pub fn finish(&self) -> Result<()> {
        let _watch = Watch::begin(Activity::Collective("the finalize"));
        let span = trace::Span::begin();
        let mut agreement = self.agreement.lock();
        self.meet(&mut agreement, Operation::Finalize, "finalizes")?;
        span.end(|| trace::Event::Finalize);

        let group = &mut agreement.group;
        if let Some(warning) = group.first_text(report::take_held_warnings())? {
            report::say_for_all(warning);
        }
        if self.settings.stats {
            self.print_stats(group)?;
        }
        if let Some(path) = &self.settings.trace {
            let mut output = trace::Output::open();
            self.gather(group, trace::take_lines(self.my_pe), |text| {
                output.iter_mut().for_each(|file| file.write(text))
            })?;
            if let Some(Err(cause)) = output.map(trace::Output::close) {
                report::say(format_args!("warning: the trace in {path:?} is incomplete: {cause}."));
            }
        }
        // A buffer on a GPU can't be kept otherwise than by leaving its window to the end of the process.
        if let Some(segment) = self.bound().filter(|segment| segment.memory() != Memory::Host) {
            let has_buffers = self.table.read().in_heap().next().is_some();
            if !group.any(has_buffers)? {
                segment.release()?;
            }
        }
        // It fails where a heap on a communicator has taken this one's place, and that one goes on.
        let _ = RUNNING.compare_exchange(std::ptr::from_ref(self).cast_mut(), std::ptr::null_mut(), Release, Relaxed);
        // The last messages must have left before the program goes on to something else.
        self.control.quiet()
    }

    /// Runs `end_transport` so that the buffers that are still live stay where they are.
    pub fn outlive(&self, end_transport: impl FnOnce()) {
        let on_host = self.bound().is_some_and(|segment| segment.memory() == Memory::Host);
        let blocks: Vec<_> = self.table.read().in_heap().filter(|_| on_host).map(|(addresses, _)| addresses).collect();
        // SAFETY: the blocks are in order and in the heap's window, and the program has stopped communicating.
        unsafe { transport::keep_contents(&blocks, end_transport) }
    }

    /// Passes every PE's `lines` to `take` on PE 0, in batches of whole lines.
    fn gather(
        &self,
        group: &mut Group<Mailboxes>,
        lines: impl Iterator<Item = String>,
        mut take: impl FnMut(&[u8]),
    ) -> Result<()> {
        let mut lines = lines.filter(|line| line.len() <= control::OUTBOX_BYTES).peekable();
        let mut batch = Vec::new();
        while group.any(lines.peek().is_some())? {
            batch.clear();
            while let Some(line) = lines.next_if(|line| batch.len() + line.len() <= control::OUTBOX_BYTES) {
                batch.extend(line.bytes());
            }
            let exchange = |direction, pe, batch: &mut [u8]| {
                let (local, rows, completion) =
                    (batch.as_mut_ptr() as usize, Rows::one(batch.len()), Completion::Blocking);
                // SAFETY: no batch is longer than the outbox.
                unsafe {
                    self.control.transfer(Transfer { direction, pe, offset: control::OUTBOX, local, rows, completion })
                }
            };
            if !batch.is_empty() {
                exchange(Direction::Put, self.my_pe, &mut batch)?;
            }
            let lengths = group.all_gather(batch.len() as u64)?;
            for (pe, &length) in lengths.iter().enumerate().filter(|&(_, &length)| self.my_pe == Pe(0) && length > 0) {
                batch.resize(length as usize, 0);
                exchange(Direction::Get, Pe(pe), &mut batch)?;
                take(&batch);
            }
        }
        Ok(())
    }

    fn print_stats(&self, group: &mut Group<Mailboxes>) -> Result<()> {
        let stats = self.stats();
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
            as_setting(stats.suggested_heap_bytes),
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
