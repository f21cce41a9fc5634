//! How large the heap's windows are, and taking one in host memory.

use std::path::PathBuf;

use super::control;
use super::mailboxes::Mailboxes;
use super::nodes::Nodes;
use crate::agreement::{ALIGNMENT, Group, Limits};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::base::size::Size;
use crate::diag::report;
use crate::settings::Settings;
use crate::sys::process::page_bytes;
use crate::transport::room::{self, Bound, Room};
use crate::transport::sharing::{Mappings, Whereabouts};
use crate::transport::{Segment, Transport, Window};

/// How much a heap of `bytes` takes from its transport, with or without its window in host memory.
#[cfg(feature = "openshmem")]
pub fn window_bytes(bytes: u64, on_host: bool) -> u64 {
    let limits = control::limits(bytes, control::SIGNAL_BYTES, on_host);
    (super::mailboxes::BYTES + control::bytes(&limits)) as u64 + if on_host { bytes } else { 0 }
}

/// The size of the heap, unless that is left to the transport.
pub fn fixed_room(settings: &Settings, on_host: bool) -> Option<Room> {
    let set = settings.heap_bytes.map(|bytes| Room { bytes: bytes.next_multiple_of(ALIGNMENT), bound: Bound::Setting });
    set.or_else(|| (!on_host).then(gpu_room))
}

/// The program has yet to choose its GPU, so this is the largest one's memory.
fn gpu_room() -> Room {
    #[cfg(feature = "cuda")]
    if let Some(bytes) =
        (0..crate::device::cuda::device_count().unwrap_or(0)).flat_map(crate::device::cuda::total_bytes).max()
    {
        return Room { bytes: u64::MAX, bound: Bound::Memory }.at_most(bytes as u64, Bound::GpuMemory);
    }
    Room::fixed(Bound::Library)
}

/// The size of a window whose memory is taken at once, in a heap of that `room`.
pub fn fixed_bytes(room: Room) -> u64 {
    if room.bound == Bound::Setting { room.bytes } else { room.bytes.min(room::FIXED_BYTES) }
}

/// The least of the PEs' rooms. Collective.
pub fn least(group: &mut Group<Mailboxes>, room: Room) -> Result<Room> {
    group.spreads([room.to_word()]).map(|[words]| Room::from_word(words.low.0))
}

fn pointers(window: &dyn Window, n_pes: usize) -> Box<[usize]> {
    (0..n_pes).map(|pe| window.peer_base(Pe(pe)).unwrap_or(0)).collect()
}

/// The window through which the PEs meet until they have settled the sizes of the others.
pub fn open_first(transport: &'static dyn Transport) -> Result<&'static Segment> {
    let window = transport.window(super::mailboxes::BYTES)?;
    let direct = pointers(&*window, transport.n_pes());
    Ok(Box::leak(Box::new(Segment::new(window, super::mailboxes::BYTES, direct))))
}

/// The folder that could run full under the windows, and how many bytes are free there.
pub fn folder(transport: &dyn Transport, first: &Segment) -> Option<(PathBuf, u64)> {
    room::behind(&first.addresses()).filter(|_| transport.may_overcommit())
}

/// Sizes the windows by the room in the folder that the library keeps them in, as it has `first`. A size that is set stays.
/// A library that runs out of room there may hang, or die of SIGBUS when a page is first used. Collective.
pub fn fit(
    group: &mut Group<Mailboxes>,
    transport: &dyn Transport,
    (first, neighbours): (&Segment, usize),
    (mut room, on_host): (Room, bool),
) -> Result<(Room, Limits)> {
    let folder = folder(transport, first);
    // Open MPI wants a twentieth to spare, and the windows share the folder with its own buffers.
    let share = folder.as_ref().map_or(u64::MAX, |(_, free)| free / 16 * 15 / neighbours as u64);
    if !on_host {
        room = least(group, room)?;
    } else if room.bound != Bound::Setting {
        let signal_bytes =
            if share > 32 * control::SIGNAL_BYTES { control::SIGNAL_BYTES } else { control::FEWER_SIGNAL_BYTES };
        let beside = control::bytes(&control::limits(share.min(room.bytes), signal_bytes, true)) as u64;
        room = least(group, room.at_most(share.saturating_sub(beside), Bound::Folder))?;
    }
    let heap_bytes = room.bytes;
    let needs = |limits: &Limits| control::bytes(limits) as u64 + if on_host { heap_bytes } else { 0 };
    let [usual, least] =
        [control::SIGNAL_BYTES, control::FEWER_SIGNAL_BYTES].map(|it| control::limits(heap_bytes, it, on_host));
    let limits = if group.any(needs(&usual) > share)? { least } else { usual };
    let Some((folder, free)) = folder.filter(|_| needs(&limits) > share) else {
        return group.all_succeed(Ok((room, limits)));
    };
    let smaller =
        match share.saturating_sub(control::bytes(&control::limits(share, limits.signal_bytes, true)) as u64) >> 20 {
            0 => "Run fewer PEs on a node".into(),
            mebibytes => format!("Lower SYMMAP_HEAP_SIZE to {mebibytes}M"),
        };
    group.all_succeed(Err(Error::OutOfMemory(format!(
        "{} has {} free, but this node's {neighbours} PEs need {} each there. {smaller}, or enlarge that folder (in a \
         container: --shm-size).",
        folder.display(),
        Size(free),
        Size(needs(&limits))
    ))))
}

/// Collective. A window is whole pages, since the finalize and a fork keep and protect them.
pub fn open(
    group: &mut Group<Mailboxes>,
    transport: &'static dyn Transport,
    (nodes, settings): (&Nodes, &Settings),
    bytes: usize,
) -> Result<&'static Segment> {
    let bytes = bytes.next_multiple_of(page_bytes());
    let window = group.all_succeed(transport.window(bytes))?;
    Mappings::current().keep_to_this_user(&(window.base()..window.base() + bytes));
    let mut direct = pointers(&*window, transport.n_pes());
    let mut hidden: Vec<Pe> = nodes.neighbours(group.my_pe()).filter(|pe| direct[pe.0] == 0).collect();
    if settings.disabled.shared_memory {
        direct.fill(0);
        direct[group.my_pe().0] = window.base();
        hidden.clear();
    }
    if group.any(!hidden.is_empty())? {
        let (mappings, mut all) = (Mappings::current(), vec![Whereabouts::default(); direct.len()]);
        // SAFETY: the window is new.
        all[group.my_pe().0] = unsafe { mappings.whereabouts(&(window.base()..window.base() + bytes)) };
        group.max(bytemuck::cast_slice_mut(&mut all))?;
        let mut failure = None;
        for &pe in &hidden {
            let found = mappings.reach(all[pe.0], bytes).inspect_err(|cause| failure = Some(format!("{pe}: {cause}")));
            direct[pe.0] = found.ok().flatten().unwrap_or(0);
        }
        // Two PEs must know alike whether they are near.
        if group.any(hidden.iter().any(|pe| direct[pe.0] == 0))? {
            hidden.iter().for_each(|pe| direct[pe.0] = 0);
        }
        if let Some(failure) = group.first_text(failure)?.filter(|_| report::is_first(report::Topic::Neighbours)) {
            report::say_for_all(format_args!(
                "warning: PEs of one node can't map each other's heaps ({failure}), so the library carries their data, \
                 which is slower. Run them as one user, in one PID namespace."
            ));
        }
    }
    let segment = Box::leak(Box::new(Segment::new(window, bytes, direct)));
    if !group.any(!segment.is_all_direct())? {
        segment.use_cpu_atomics();
    }
    Ok(segment)
}
