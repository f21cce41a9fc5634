//! The parts of a step with data on GPUs. The plan calls each in turn on all links.

use super::link::StagedLink;
use crate::base::error::Result;
use crate::exchange::gpu_link::{self, End, GpuLink};
use crate::exchange::gpu_packer::GpuPacker;
use crate::exchange::link::Link;
use crate::exchange::link_block::Stamp;
use crate::exchange::receipt::ReceiveMode;
use crate::exchange::step::Step;

impl StagedLink {
    /// Makes room on the GPU, if `step` has some of the link's pieces on one. The link must have room for its arrays.
    pub fn prepare_gpu(&mut self, step: &Step, receipt: ReceiveMode) -> Result<()> {
        let layouts = [&self.outgoing.layout, &self.incoming.layout];
        let first_gpu = layouts.into_iter().flat_map(|layout| gpu_link::gpus_in(layout, step)).flatten().next();
        let Some(ordinal) = first_gpu.filter(|_| layouts[0].block.has_gpu_words) else { return Ok(()) };
        if self.gpu.is_none() && !self.cannot_page_lock {
            let blocks = [self.outgoing.block_address, self.incoming.block_address];
            self.gpu =
                GpuLink::new(self.buffers.team(), ordinal, blocks, layouts, receipt.may_land_in_place())?.map(Box::new);
            self.cannot_page_lock = self.gpu.is_none();
        }
        self.gpu.iter_mut().for_each(|gpu| gpu.reserve(step, &mut self.buffers, layouts[1]));
        Ok(())
    }

    /// Ends a commit at which the link has been [prepared](Self::prepare_gpu).
    pub fn offer_inbox(&mut self) {
        self.gpu.iter_mut().for_each(|gpu| gpu.offer_at_commit());
    }

    /// Begins `step`, and gives the `packer` the places of the sends that a GPU can pack for the neighbour.
    ///
    /// # Safety
    /// As for [`Link::start`].
    pub unsafe fn begin_with_gpus(&mut self, step: &Step, packer: &mut GpuPacker) {
        self.begin_step(step);
        let Some(gpu) = &mut self.gpu else { return };
        let theirs = self.incoming.end(&self.peer_buffers.pair);
        // SAFETY: as the caller promises, and the step has begun.
        let begun = unsafe { gpu.begin_step(step, self.outgoing.end(&self.buffers.pair), theirs) };
        let ours = End { stamp: begun, ..self.outgoing.end(&self.buffers.pair) };
        // SAFETY: as the caller promises.
        let placed = unsafe { gpu.place_sends(step, packer, &self.buffers, ours, theirs) };
        self.is_stamped_by_gpu = placed.is_some();
        self.outgoing.stamp = placed.unwrap_or(begun);
    }

    /// Has the GPU complete the stamp, if it packs for the neighbour.
    ///
    /// # Safety
    /// The packing of `step` has been queued.
    pub unsafe fn queue_stamp(&self, step: &Step) -> Result<()> {
        let Some(gpu) = self.gpu.as_ref().filter(|_| self.is_stamped_by_gpu) else { return Ok(()) };
        // SAFETY: this is the step's stamp.
        unsafe { gpu.queue_stamp(self.outgoing.stamp_word(step.number).as_ptr() as usize, self.outgoing.stamp) }
    }

    /// Packs and stamps on the CPU, unless the GPU does.
    ///
    /// # Safety
    /// As for [`Link::start`]. The step has [begun](Self::begin_with_gpus), and the packed copies of its sends are filled.
    pub unsafe fn finish_start_with_gpus(&mut self, step: &Step) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            if !self.is_stamped_by_gpu {
                self.pack_and_stamp(step);
            } else if self.outgoing.stamp.has(Stamp::HAS_DEFERRED_COPIES) {
                // If the neighbour has started already, the copies can run beside the program's work.
                self.poll(step)?;
            }
        }
        Ok(())
    }

    /// Gives the `packer` the places of the receives of a complete `step`.
    pub fn place_receives(&self, step: &Step, packer: &mut GpuPacker) {
        if let Some(gpu) = &self.gpu {
            gpu.place_receives(
                step,
                packer,
                self.outgoing.end(&self.buffers.pair),
                self.incoming.end(&self.peer_buffers.pair),
            );
        }
    }
}
