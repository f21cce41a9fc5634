//! Opening the heap's windows in host memory.

use super::mailboxes::Mailboxes;
use super::nodes::Nodes;
use crate::agreement::Group;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::diag::report;
use crate::settings::Settings;
use crate::sys::pages::sharing::SharedMemoryHandle;
use crate::sys::pages::{SharedMappings, page_bytes};
use crate::transport::{Segment, Transport, Window};

fn pointers(window: &dyn Window, n_pes: usize) -> Box<[usize]> {
    (0..n_pes).map(|pe| window.peer_base(Pe(pe)).unwrap_or(0)).collect()
}

/// The window through which the PEs meet until they have settled the sizes of the others.
pub fn open_first(transport: &'static dyn Transport) -> Result<&'static Segment> {
    let window = transport.window(super::mailboxes::BYTES)?;
    let direct = pointers(&*window, transport.n_pes());
    Ok(Box::leak(Box::new(Segment::new(window, super::mailboxes::BYTES, direct))))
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
    SharedMappings::current().keep_to_this_user(&(window.base()..window.base() + bytes));
    let mut direct = pointers(&*window, transport.n_pes());
    let mut hidden: Vec<Pe> = nodes.neighbours(group.my_pe()).filter(|pe| direct[pe.0] == 0).collect();
    if settings.disabled.shared_memory {
        direct.fill(0);
        direct[group.my_pe().0] = window.base();
        hidden.clear();
    }
    if group.any(!hidden.is_empty())? {
        let (mappings, mut all) = (SharedMappings::current(), vec![SharedMemoryHandle::default(); direct.len()]);
        // SAFETY: the window is new.
        all[group.my_pe().0] =
            unsafe { SharedMemoryHandle::export(&mappings, &(window.base()..window.base() + bytes)) };
        group.max(bytemuck::cast_slice_mut(&mut all))?;
        let mut failure = None;
        for &pe in &hidden {
            let found =
                all[pe.0].import(&mappings, bytes).inspect_err(|cause| failure = Some(format!("{pe}: {cause}")));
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
