//! The order of a step in an exchange that has data on GPUs, or has had some.
//!
//! On a node, a start only queues work, and the wait waits for the GPU once. A start waits for the packing only if the CPU or MPI must
//! read its result.

use super::gpu_packer::GpuPacker;
use super::piece::PieceSide;
use super::plan::{ExchangePlan, LinkIndex};
use super::step::Step;
use crate::base::error::Result;
use crate::team::Team;

impl ExchangePlan {
    /// Has the links make room on the GPUs that the pieces of `step` are on. A failure leaves the plan usable.
    pub fn prepare_links_for_gpus(&mut self, step: &Step) -> Result<()> {
        self.staged_links.iter_mut().try_for_each(|link| link.prepare_gpu(step, self.receipt))?;
        let Some(inter_node) = &self.inter_node else { return Ok(()) };
        inter_node.links().by_messages.iter_mut().try_for_each(|link| link.prepare_gpu(step))
    }

    /// Starts `step` on the links with other PEs.
    ///
    /// # Safety
    /// As for [`Link::start`](super::link::Link::start), and the plan has a packer for GPUs.
    #[inline(never)]
    pub(super) unsafe fn start_with_gpus(&mut self, team: &Team, step: &Step) -> Result<()> {
        let Self { gpu_packer, openmp_packers, staged_links, inter_node, neighbours, .. } = self;
        let packer: &mut GpuPacker = gpu_packer.as_mut().expect("the caller has seen it");
        packer.begin(step);
        if let Some(inter_node) = inter_node {
            inter_node.links().by_messages.iter_mut().for_each(|link| link.place_on_gpu(step, packer));
        }
        // SAFETY: the caller's promise is what each of these calls needs.
        unsafe {
            openmp_packers.iter().try_for_each(|packer| packer.pack(step))?;
            staged_links.iter_mut().for_each(|link| link.begin_with_gpus(step, packer));
            packer.launch(PieceSide::Send)?;
            staged_links.iter_mut().try_for_each(|link| link.queue_stamp(step))?;
            match inter_node {
                Some(inter_node) => inter_node.start(step, || packer.wait(&team.waiter))?,
                None if packer.packs_for_cpu() => packer.wait(&team.waiter)?,
                None => {}
            }
            staged_links.iter_mut().try_for_each(|link| link.finish_start_with_gpus(step))?;
        }
        for neighbour in neighbours {
            if let LinkIndex::Staged(index) = neighbour.link {
                neighbour.path = staged_links.get_mut(index).path();
            }
        }
        Ok(())
    }

    /// Starts to unpack the receives on GPUs, unless an earlier call has. Gives the outcome once all work of `step` there is done.
    ///
    /// # Safety
    /// Every link has completed this step, and the pieces' buffers stay live until there is an outcome.
    pub(super) unsafe fn poll_gpus(&mut self, step: &Step) -> Option<Result<()>> {
        let Some(packer) = &mut self.gpu_packer else { return Some(Ok(())) };
        let is_due = std::mem::replace(&mut packer.unpacked_step, step.number) < step.number;
        if is_due && self.arrivals.mismatch.is_none() {
            self.staged_links.iter_mut().for_each(|link| link.place_receives(step, packer));
            // SAFETY: as the caller promises.
            if let Err(error) = unsafe { packer.launch(PieceSide::Receive) } {
                return Some(Err(error));
            }
        }
        packer.poll()
    }
}
