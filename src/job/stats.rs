//! Figures on the heap and on traffic, as plain data and as the report of `SYMMAP_STATS`.

use super::state::Job;
use crate::base::address::ByteRange;
use crate::base::size::{Size, as_setting};
use crate::diag::label::Label;
use crate::diag::report;
use crate::team::Coordinator;
use crate::team::statistics::Summary;
use crate::transport::Path;

/// One PE's figures, from [`Runtime::stats`](crate::Runtime::stats).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The size that the heap may reach.
    pub heap_bytes: u64,
    /// What the blocks that are live on this PE take.
    pub used_bytes: u64,
    /// The highest offset that a symmetric block has reached, gaps included. It is the same on every PE.
    pub high_water_bytes: u64,
    /// A `SYMMAP_HEAP_SIZE` that would do for this PE's run so far, with an eighth to spare.
    pub suggested_heap_bytes: u64,
    /// How many symmetric buffers have been allocated.
    pub allocations: u64,
    /// Bytes put and got by loads and stores. The three counts are 0 unless `SYMMAP_STATS` is on.
    pub shared_memory_bytes: u64,
    /// Bytes put and got through OpenSHMEM or MPI.
    pub network_bytes: u64,
    /// Bytes put and got on a heap in GPU memory.
    pub gpu_bytes: u64,
    /// The largest few symmetric buffers so far, largest first, each with its size on the PE where that is largest.
    pub largest: Vec<BufferStats>,
    /// The buffers that are live on this PE, each with its size here.
    pub live: Vec<BufferStats>,
}

/// A buffer in [`Stats`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BufferStats {
    /// Its variable, as far as that is known.
    pub name: &'static str,
    /// Its source line, or its module and offset.
    pub place: &'static str,
    /// Its size.
    pub bytes: u64,
}

fn describe(bytes: usize, label: &'static Label) -> BufferStats {
    BufferStats { name: &label.name, place: &label.place, bytes: bytes as u64 }
}

/// This PE's figures so far.
pub fn of(job: &Job) -> Stats {
    let usage = job.heap.usage();
    let needed = (usage.high_water + job.heap.asymmetric.high_water()).get() as u64;
    let tables = job.heap.registry.read();
    Stats {
        heap_bytes: job.heap.usable_capacity().bytes,
        used_bytes: tables.in_heap().map(|(block, _)| block.len() as u64).sum(),
        high_water_bytes: usage.high_water.get() as u64,
        suggested_heap_bytes: (needed + needed / 8).max(1).next_multiple_of(1 << 20),
        allocations: usage.buffers.allocations,
        shared_memory_bytes: job.traffic().bytes_on(Path::SharedMemory),
        network_bytes: job.traffic().bytes_on(Path::Network),
        gpu_bytes: job.traffic().bytes_on(Path::Gpu),
        largest: usage.buffers.largest.iter().map(|&(bytes, label)| describe(bytes, label)).collect(),
        live: tables.in_heap().map(|(_, record)| describe(record.bytes, record.label)).collect(),
    }
}

/// Has PE 0 print the report of `SYMMAP_STATS` for all PEs. Collective.
pub(super) fn print(job: &Job, coordinator: &mut Coordinator) {
    let stats = of(job);
    let suggested = coordinator.max_of(stats.suggested_heap_bytes);
    let mut moved = [stats.shared_memory_bytes, stats.network_bytes, stats.gpu_bytes];
    coordinator.sum(&mut moved);
    let [shared, network, gpu] = moved.map(Size);
    let live = (!stats.live.is_empty()).then(|| format!("{}:{}", stats.live.len(), list(&stats.live)));
    let live = coordinator.first_text(live).unwrap_or_else(|| "nothing".into());
    let asymmetric = asymmetric_lines(job, coordinator);
    let calls = call_lines(job, coordinator);
    report::say_for_all(format_args!(
        "statistics of {} PE(s)\nheap high-water mark: {} of {}, in {} allocation(s)\nsuggested: SYMMAP_HEAP_SIZE={}\n\
         largest buffers:{}\n{asymmetric}still mapped: {live}\n\
         bytes moved: {shared} by shared memory, {network} by the network, {gpu} between GPUs{calls}",
        job.n_pes(),
        Size(stats.high_water_bytes),
        Size(stats.heap_bytes),
        stats.allocations,
        as_setting(suggested),
        list(&stats.largest),
    ));
}

/// Tells of the asymmetric buffers of the PE where they have taken the most room, if any PE has had some. Collective.
fn asymmetric_lines(job: &Job, coordinator: &mut Coordinator) -> String {
    let buffers = job.heap.asymmetric.buffers();
    let high_water = if buffers.allocations > 0 { job.heap.asymmetric.high_water() as u64 } else { 0 };
    let most = coordinator.spread(high_water).high;
    if most.value == 0 {
        return String::new();
    }
    coordinator.broadcast_text(most.pe, || {
        let largest: Vec<_> = buffers.largest.iter().map(|&(bytes, label)| describe(bytes, label)).collect();
        format!(
            "asymmetric high-water mark: {}, in {} allocation(s), on {}\nlargest asymmetric buffers there:{}\n",
            Size(most.value),
            buffers.allocations,
            most.pe,
            list(&largest)
        )
    })
}

/// The table of exchanges and collective calls, on PE 0. Collective.
fn call_lines(job: &Job, coordinator: &Coordinator) -> String {
    let Some(statistics) = job.world.instruments.statistics else { return String::new() };
    let mut summary = Summary::take(statistics, job.my_pe().0 as u32);
    summary.gather(&coordinator.channel);
    if summary.is_empty() { String::new() } else { format!("\n{summary}") }
}

/// A line for each of the first few of `buffers`.
fn list(buffers: &[BufferStats]) -> String {
    const LISTED: usize = 10;
    let line = |BufferStats { name, place, bytes }: &BufferStats| format!("\n  {name} ({place}), {}", Size(*bytes));
    let mut text: String = buffers.iter().take(LISTED).map(line).collect();
    if buffers.len() > LISTED {
        text += &format!("\n  and {} more", buffers.len() - LISTED);
    }
    text
}
