//! Putting the heap on a GPU. The PEs agree after each step, because NVSHMEM hangs the others where one fails.

use super::mailboxes::Mailboxes;
use super::state::Heap;
use crate::agreement::Group;
use crate::error::{Error, Result};
use crate::transport::Segment;

impl Heap {
    /// The size of a window on a GPU, all of which is taken at once.
    #[cfg(feature = "cuda")]
    fn gpu_bytes(&self) -> u64 {
        use crate::transport::room::{Bound, FIXED_BYTES};

        if self.room.bound == Bound::Setting { self.room.bytes } else { self.room.bytes.min(FIXED_BYTES) }
    }

    #[cfg(not(feature = "cuda"))]
    pub(super) fn take_gpu_window(&self, _: &mut Group<Mailboxes>, _: u32) -> Result<&'static Segment> {
        Err(Error::Collective("this symmap was built without GPUs. Build it with the cuda feature.".into()))
    }

    #[cfg(feature = "cuda")]
    pub(super) fn take_gpu_window(&self, group: &mut Group<Mailboxes>, ordinal: u32) -> Result<&'static Segment> {
        use crate::ids::Pe;
        use crate::transport::nvshmem::{GpuWindow, Starter};

        let bytes = self.gpu_bytes() as usize;
        let starter = group.all_succeed(Starter::new(ordinal, bytes))?;
        let gpu = group.all_succeed(starter.gpu_id())?;
        let ours = crate::digest::mix(gpu, self.nodes.of(self.my_pe));
        let sharers = group.all_gather(ours)?.iter().filter(|&&theirs| theirs == ours).count();
        group.all_succeed(starter.check_memory(sharers))?;

        let [starts] = group.spreads([starter.is_ours().into()])?;
        if starts.differs() {
            return Err(Error::Collective(
                "only some PEs have started NVSHMEM. Start it on all, or leave it to symmap.".into(),
            ));
        }
        if starter.is_ours() {
            if !self.nodes.are_evenly_filled() {
                return Err(Error::Collective(
                    "NVSHMEM needs the same number of PEs on every node. Launch with --map-by ppr:N:node.".into(),
                ));
            }
            let id = group.all_succeed(if self.my_pe == Pe(0) { starter.unique_id() } else { Ok(Vec::new()) })?;
            let id = group.broadcast(Pe(0), || id)?;
            starter.start(&id, self.my_pe, self.n_pes).unwrap_or_else(|error| crate::report::fatal(&error));
        }
        group.all_succeed(starter.check_numbers(self.my_pe, self.n_pes))?;
        group.all_succeed(starter.check_memory(sharers))?;
        let window = Box::new(group.all_succeed(GpuWindow::new(starter, self.n_pes))?);
        // Whoever started the library, its exit handlers must not run before the finalize that may be left to ours.
        crate::exit::also_early();
        let segment = Box::leak(Box::new(Segment::new(window, bytes, vec![0; self.n_pes].into())));
        group.all_succeed(self.gpu_listener.map_or(Ok(()), |listener| listener(segment))).map(|()| &*segment)
    }
}
