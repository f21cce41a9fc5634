//! Opening a window in host memory on all members, and finding out which of them the CPU reaches by loads and stores.

use super::channel::Channel;
use super::coordinator::Coordinator;
use super::members::Members;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::diag::report;
use crate::sys::pages::sharing::SharedMemoryHandle;
use crate::sys::pages::{SharedMappings, page_bytes};
use crate::transport::{Segment, Transport, Window};

/// Where the library says that the CPU finds each PE's part of `window`, or 0.
fn peer_bases(window: &dyn Window, n_pes: usize) -> Box<[usize]> {
    (0..n_pes).map(|pe| window.peer_base(Pe(pe)).unwrap_or(0)).collect()
}

/// Opens the window of a [bootstrap](Channel::bootstrap) channel. It is collective, but can't tell the others of a failure.
pub fn open_for_bootstrap(transport: &'static dyn Transport) -> Result<&'static Segment> {
    let window = transport.window(Channel::BOOTSTRAP_BYTES)?;
    let bases = peer_bases(&*window, transport.n_pes());
    Ok(Box::leak(Box::new(Segment::new(window, Channel::BOOTSTRAP_BYTES, bases))))
}

/// What every window of a team has in common.
#[derive(Clone, Copy)]
pub struct WindowOpener<'a> {
    pub transport: &'static dyn Transport,
    pub members: &'a Members,
    /// Otherwise every other PE is reached as if it were on another node.
    pub uses_shared_memory: bool,
}

impl WindowOpener<'_> {
    /// Opens a window of at least `bytes`. Collective. It is whole pages, since the finalize and a fork work on those.
    pub fn open(self, coordinator: &mut Coordinator, bytes: usize) -> Result<&'static Segment> {
        let Members { my_pe, n_pes, .. } = *self.members;
        let bytes = bytes.next_multiple_of(page_bytes());
        let window = coordinator.all_succeed(self.transport.window(bytes))?;
        let own_base = window.base().get();
        SharedMappings::current().keep_to_this_user(&(own_base..own_base + bytes));

        let mut bases = peer_bases(&*window, n_pes);
        let mut hidden: Vec<Pe> = self.members.on_this_node().filter(|pe| bases[pe.0] == 0).collect();
        if !self.uses_shared_memory {
            bases.fill(0);
            bases[my_pe.0] = own_base;
            hidden.clear();
        }
        if coordinator.any(!hidden.is_empty()) {
            map_hidden_neighbours(coordinator, &hidden, &mut bases, bytes);
        }
        let segment = Box::leak(Box::new(Segment::new(window, bytes, bases)));
        if !coordinator.any(!segment.is_all_direct()) {
            segment.use_cpu_atomics();
        }
        Ok(segment)
    }
}

/// Maps the new windows of the `hidden` PEs, which are on this node although the library gives no pointer to them, and enters them
/// in `bases`. Collective. If any PE can't, none does: two PEs must agree on whether they share memory.
fn map_hidden_neighbours(coordinator: &mut Coordinator, hidden: &[Pe], bases: &mut [usize], bytes: usize) {
    let me = coordinator.my_pe().0;
    let mappings = SharedMappings::current();
    let mut handles = vec![SharedMemoryHandle::default(); bases.len()];
    // SAFETY: the window is new.
    handles[me] = unsafe { SharedMemoryHandle::export(&mappings, &(bases[me]..bases[me] + bytes)) };
    coordinator.max(bytemuck::cast_slice_mut(&mut handles));

    let mut failure = None;
    for &pe in hidden {
        match handles[pe.0].import(&mappings, bytes) {
            Ok(base) => bases[pe.0] = base.unwrap_or(0),
            Err(cause) => failure = Some(format!("{pe}: {cause}")),
        }
    }
    if coordinator.any(hidden.iter().any(|pe| bases[pe.0] == 0)) {
        hidden.iter().for_each(|pe| bases[pe.0] = 0);
    }
    if let Some(failure) = coordinator.first_text(failure).filter(|_| report::claim_warning(report::Topic::Neighbours))
    {
        report::say_for_all(format_args!(
            "warning: PEs of one node can't map each other's heaps ({failure}), so the library carries their data, \
             which is slower. Run them as one user, in one PID namespace."
        ));
    }
}
