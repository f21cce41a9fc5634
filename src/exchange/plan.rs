//! The plan of a committed exchange: its links and its packers, and the order in which a step runs them.

use super::arrays::StepArray;
use super::gpu_packer::GpuPacker;
use super::inter_node::InterNode;
use super::link::{Arrivals, Link, Links};
use super::openmp_packer::OpenMpPacker;
use super::packed_layout::PackedLayout;
use super::packer::{StartedArrays, misaligned};
use super::piece::Piece;
use super::receipt::ReceiveMode;
use super::self_link::SelfLink;
use super::staged_link::StagedLink;
use super::step::Step;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::device::Device;
use crate::diag::stopwatch::Stopwatch;
use crate::team::{ReservedTag, Team, TeamBlock};
use crate::transport::Path;

/// Where the link with a neighbour is in the plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkIndex {
    /// The packer does all, for pieces that a PE sends to itself on one device.
    None,
    ToSelf,
    Staged(usize),
    InterNode(usize),
}

pub struct Neighbour {
    pub pe: Pe,
    pub link: LinkIndex,
    pub path: Path,
    /// What each step sends it of each array.
    pub sent_bytes: usize,
}

#[derive(Default)]
pub struct ExchangePlan {
    /// Its key among the context's live exchanges.
    pub key: Option<usize>,
    pub receipt: ReceiveMode,
    /// Sorted by PE.
    pub neighbours: Vec<Neighbour>,
    pub self_link: Links<SelfLink>,
    pub staged_links: Links<StagedLink>,
    pub inter_node: Option<InterNode>,
    pub openmp_packers: Vec<OpenMpPacker>,
    pub gpu_packer: Option<Box<GpuPacker>>,
    /// In an exchange with a base, how the packers lay out their buffers.
    pub packed_layout: PackedLayout,
    /// The most arrays that the links have room for, beyond the first.
    further_arrays: usize,
    pub arrivals: Arrivals,
    // The links and the packers use the next two. These come last, so that they are dropped last.
    pub tag: Option<ReservedTag>,
    pub staging: Option<TeamBlock>,
}

impl ExchangePlan {
    /// Makes room for the `arrays` of a start, and gives those on devices their packed copies. A failure leaves the plan usable.
    #[inline]
    pub fn prepare_for(&mut self, team: &Team, pieces: &[Piece], arrays: &mut [StepArray]) -> Result<()> {
        if arrays.len() > self.further_arrays + 1 {
            self.reserve(arrays.len())?;
        }
        if !self.has_packers() && arrays.iter().all(|array| array.device.is_none()) {
            return Ok(());
        }
        self.prepare_packers(team, &mut StartedArrays { pieces, arrays, capacity: self.further_arrays + 1 })
    }

    #[inline(always)]
    pub fn has_packers(&self) -> bool {
        self.gpu_packer.is_some() || !self.openmp_packers.is_empty()
    }

    fn prepare_packers(&mut self, team: &Team, started: &mut StartedArrays) -> Result<()> {
        for (index, array) in started.arrays.iter().enumerate() {
            let Some(device) = array.device else { continue };
            if let Some(operator) =
                self.receipt.operator.filter(|it| !array.base.is_multiple_of(it.on_components().bytes()))
            {
                return Err(misaligned(format_args!("array {index} of the start"), operator));
            }
            match device {
                Device::Gpu(_) => _ = self.gpu_packer.get_or_insert_default(),
                Device::OpenMp(_) if self.openmp_packers.iter().any(|packer| packer.serves(device)) => {}
                Device::OpenMp(device) => {
                    let (pieces, layout) = (started.pieces, self.packed_layout.clone());
                    let all = (0..pieces.len()).collect();
                    self.openmp_packers.push(OpenMpPacker::new(team, device, pieces, all, layout, self.receipt)?);
                }
            }
        }
        self.openmp_packers.iter_mut().try_for_each(|packer| packer.take_arrays(started))?;
        let Some(packer) = &mut self.gpu_packer else { return Ok(()) };
        packer.take_arrays(team, &self.packed_layout, self.receipt, started)?;
        self.prepare_links_for_gpus(&Step::new(0, started.pieces, started.arrays, self.receipt, &Stopwatch::new(false)))
    }

    #[cold]
    fn reserve(&mut self, arrays: usize) -> Result<()> {
        self.self_link.reserve(arrays)?;
        self.staged_links.reserve(arrays)?;
        if let Some(inter_node) = &self.inter_node {
            let mut links = inter_node.links();
            links.by_messages.reserve(arrays)?;
            links.one_sided.reserve(arrays)?;
        }
        self.further_arrays = arrays - 1;
        Ok(())
    }

    /// Starts `step` on every link. The data that has the longest way to go is sent first.
    ///
    /// # Safety
    /// As for [`Link::start`].
    #[inline(always)]
    pub unsafe fn start(&mut self, team: &Team, step: &Step) -> Result<()> {
        self.arrivals = Arrivals { are_unpacked_later: self.receipt.is_ordered, mismatch: None };
        // SAFETY: the caller's promise is what each of these calls needs.
        unsafe {
            if self.gpu_packer.is_some() {
                self.start_with_gpus(team, step)?;
            } else {
                let pack_on_devices = || self.openmp_packers.iter().try_for_each(|packer| packer.pack(step));
                match &mut self.inter_node {
                    Some(inter_node) => inter_node.start(step, pack_on_devices)?,
                    None => pack_on_devices()?,
                }
                self.staged_links.start(step)?;
            }
            self.self_link.start(step)?;
        }
        if let Some(inter_node) = &mut self.inter_node {
            inter_node.hand_to_thread(step.arrays.len());
        }
        Ok(())
    }

    /// Polls the links, and gives a neighbour whose link is still incomplete.
    ///
    /// # Safety
    /// As for [`Link::poll`].
    #[inline(always)]
    pub unsafe fn poll(&mut self, step: &Step) -> Result<Option<Pe>> {
        // SAFETY: the caller's promise is what each of these calls needs.
        let awaited = unsafe {
            self.self_link.poll(step, &mut self.arrivals)?;
            let staged = self.staged_links.poll(step, &mut self.arrivals)?;
            match &mut self.inter_node {
                Some(inter_node) => inter_node.poll(step, &mut self.arrivals)?.or(staged),
                None => staged,
            }
        };
        let is_time_to_unpack = awaited.is_none() && self.arrivals.are_unpacked_later;
        if is_time_to_unpack {
            self.arrivals.are_unpacked_later = false;
        }
        if is_time_to_unpack && self.arrivals.mismatch.is_none() {
            // SAFETY: every link is complete, with as many arrays on both sides.
            step.packing.time(|| unsafe { self.unpack_in_order(step) });
        }
        Ok(awaited)
    }

    /// # Safety
    /// As for [`Link::unpack`], on every link.
    unsafe fn unpack_in_order(&mut self, step: &Step) {
        for neighbour in &self.neighbours {
            // SAFETY: as the caller promises.
            unsafe {
                match (neighbour.link, &mut self.inter_node) {
                    (LinkIndex::ToSelf, _) => self.self_link.get_mut(0).unpack(step),
                    (LinkIndex::Staged(index), _) => self.staged_links.get_mut(index).unpack(step),
                    (LinkIndex::InterNode(index), Some(inter_node)) => inter_node.unpack(index, step),
                    _ => {}
                }
            }
        }
    }

    /// Unpacks the pieces on devices, and gives the outcome once that is done.
    ///
    /// # Safety
    /// Every link has completed `step`, and the pieces' buffers stay live until there is an outcome.
    pub unsafe fn poll_devices(&mut self, step: &Step) -> Option<Result<()>> {
        let mut due = self.openmp_packers.iter_mut().filter(|_| self.arrivals.mismatch.is_none());
        // SAFETY: as the caller promises.
        unsafe {
            due.try_for_each(|packer| packer.unpack(step))
                .map_or_else(|error| Some(Err(error)), |()| self.poll_gpus(step))
        }
    }

    pub fn is_inter_node(&self, pe: Pe) -> bool {
        let position = self.neighbours.binary_search_by_key(&pe, |neighbour| neighbour.pe);
        position.is_ok_and(|index| matches!(self.neighbours[index].link, LinkIndex::InterNode(_)))
    }
}
