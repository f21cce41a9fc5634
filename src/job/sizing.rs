//! Chooses the sizes of the heap and of its control window, the same on every PE.
//!
//! A library may keep its windows in files, in a folder such as /dev/shm. The free space of that folder then limits the sizes too.

use super::control::{self, FEWER_SIGNAL_BYTES, SIGNAL_BYTES};
use crate::base::address::ByteRange;
use crate::base::error::{Error, Result};
use crate::base::size::Size;
use crate::heap::symmetric::{ALIGNMENT, ArenaSizes};
use crate::settings::Settings;
use crate::sys::pages::{BackingFolder, SharedMappings};
#[cfg(feature = "openshmem")]
use crate::team::Channel;
use crate::team::Coordinator;
use crate::transport::capacity::{Capacity, FIXED_BYTES, Limit};
use crate::transport::{Segment, Transport};

/// The bytes that all windows of a heap of `heap_bytes` take from the transport. Unless the heap is `on_host`, its own
/// window is in GPU memory and doesn't count.
#[cfg(feature = "openshmem")]
pub fn window_bytes(heap_bytes: u64, on_host: bool) -> u64 {
    Channel::BOOTSTRAP_BYTES as u64 + host_bytes(&control::arena_sizes(heap_bytes, SIGNAL_BYTES, on_host), on_host)
}

/// The host memory that the control window takes, together with the heap's own window if that is `on_host`.
fn host_bytes(sizes: &ArenaSizes, on_host: bool) -> u64 {
    (control::bytes(sizes) + if on_host { sizes.heap_bytes } else { 0 }) as u64
}

/// The heap's capacity where the user's setting or the GPU decides it. `None` leaves it to the transport.
pub fn preset_capacity(settings: &Settings, on_host: bool) -> Option<Capacity> {
    match settings.heap_bytes {
        Some(bytes) => Some(Capacity { bytes: bytes.next_multiple_of(ALIGNMENT as u64), limit: Limit::Setting }),
        None if on_host => None,
        None => Some(Capacity::FIXED),
    }
}

/// The size for a window whose memory is all committed at once, in a heap of this `capacity`. Unless the user has set the capacity, the
/// window gets no more than [`FIXED_BYTES`].
pub fn fixed_bytes(capacity: Capacity) -> u64 {
    if capacity.limit == Limit::Setting { capacity.bytes } else { capacity.bytes.min(FIXED_BYTES) }
}

/// The least of the PEs' capacities. Collective.
fn least(coordinator: &mut Coordinator, capacity: Capacity) -> Capacity {
    Capacity::from_word(coordinator.spread(capacity.to_word()).low.value)
}

/// The folder that holds the files behind the library's windows, if it could run full while they are in use. `window` is any window.
pub fn folder(transport: &dyn Transport, window: &Segment) -> Option<BackingFolder> {
    if !transport.may_overcommit() {
        return None;
    }
    SharedMappings::current().backing_folder(&window.addresses().get())
}

/// One PE's arguments to [`fit`].
pub struct Proposal {
    /// The capacity that this PE could have, leaving the folder aside.
    pub capacity: Capacity,
    /// Whether the heap's own window is in host memory.
    pub on_host: bool,
    /// The [`folder`] of the windows.
    pub folder: Option<BackingFolder>,
    /// How many PEs share that folder.
    pub pes_on_node: usize,
}

/// Agrees on the heap's capacity and on the layout of the control window, so that both fit into every PE's folder. A
/// capacity that the user has set is never lowered: if it doesn't fit, every PE gets an error. Collective.
///
/// A library whose folder runs full may hang, or die of SIGBUS when a page is first used.
pub fn fit(coordinator: &mut Coordinator, proposal: Proposal) -> Result<(Capacity, ArenaSizes)> {
    let Proposal { mut capacity, on_host, folder, pes_on_node } = proposal;
    // This PE's share of the folder. A sixteenth stays free, as Open MPI insists on a twentieth, and keeps its own buffers there too.
    let share = folder.as_ref().map_or(u64::MAX, |folder| folder.free_bytes / 16 * 15 / pes_on_node as u64);
    if !on_host {
        capacity = least(coordinator, capacity);
    } else if capacity.limit != Limit::Setting {
        let signal_bytes = if share > 32 * SIGNAL_BYTES { SIGNAL_BYTES } else { FEWER_SIGNAL_BYTES };
        let heap_share = share.saturating_sub(control_bytes(share.min(capacity.bytes), signal_bytes));
        capacity = least(coordinator, capacity.at_most(heap_share, Limit::Folder));
    }

    let mut sizes = control::arena_sizes(capacity.bytes, SIGNAL_BYTES, on_host);
    if coordinator.any(host_bytes(&sizes, on_host) > share) {
        sizes = control::arena_sizes(capacity.bytes, FEWER_SIGNAL_BYTES, on_host);
    }
    let needed = host_bytes(&sizes, on_host);
    let Some(folder) = folder.filter(|_| needed > share) else {
        return coordinator.all_succeed(Ok((capacity, sizes)));
    };
    let advice = match share.saturating_sub(control_bytes(share, sizes.signal_bytes as u64)) >> 20 {
        0 => "Run fewer PEs on a node".into(),
        mebibytes => format!("Lower SYMMAP_HEAP_SIZE to {mebibytes}M"),
    };
    coordinator.all_succeed(Err(Error::OutOfMemory(format!(
        "{} has {} free, but this node's {pes_on_node} PEs need {} each there. {advice}, or enlarge that folder (in a \
         container: --shm-size).",
        folder.path.display(),
        Size(folder.free_bytes),
        Size(needed)
    ))))
}

/// The size of the control window of a heap in host memory.
fn control_bytes(heap_bytes: u64, signal_bytes: u64) -> u64 {
    control::bytes(&control::arena_sizes(heap_bytes, signal_bytes, true)) as u64
}
