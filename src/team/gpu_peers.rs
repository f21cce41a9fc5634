//! Staging memory on the GPUs of a node's members, which they read from each other by peer access.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::coordinator::Coordinator;
use super::hypercube::pairwise_partners;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::device::{Engine, ExportedMemory, Location, PeerMemory, Scratch, TRIAL_BYTES};
use crate::sys::locks::Mutex;

/// A block on this PE's GPU, and the mappings of its peers' blocks. Each starts with a word for each peer's trial of its access.
pub struct GpuPeers {
    own: Scratch,
    head_bytes: usize,
    peers: BTreeMap<Pe, PeerMemory>,
}

impl GpuPeers {
    /// Gives this PE a block of `bytes` on the GPU `ordinal`, and maps those of the other PEs of its `node`. If any PE of the team
    /// has no room, or lacks peer access to one of its node, all get `None`. Collective.
    pub fn connect(coordinator: &mut Coordinator, node: &[Pe], ordinal: u32, bytes: usize) -> Option<Self> {
        let head_bytes = (node.len() * TRIAL_BYTES).next_multiple_of(256);
        let export = || -> Result<_> {
            let engine = Engine::of(ordinal)?;
            let own = Scratch::new(ordinal, Location::Device, head_bytes + bytes)?;
            Ok((engine, ExportedMemory::of(engine.stream.gpu, own.address)?.unwrap_or(ExportedMemory::NONE), own))
        };
        let exported = export().ok();
        if coordinator.any(exported.is_none()) {
            return None;
        }
        let (engine, ours, own) = exported?;
        let position = node.iter().position(|&pe| pe == coordinator.my_pe()).expect("a PE is on its own node");
        let mut peers = BTreeMap::new();
        let partners = pairwise_partners(position, node.len()).map(|partner| node[partner]);
        for pe in partners.filter(|&pe| pe != node[position]) {
            let mut theirs = [ExportedMemory::NONE];
            coordinator.channel.sendrecv_slices(pe, Some(&[ours]), Some(&mut theirs));
            peers.extend(PeerMemory::open(engine, &theirs[0], position * TRIAL_BYTES).map(|memory| (pe, memory)));
        }
        (!coordinator.any(peers.len() < node.len() - 1)).then_some(Self { own, head_bytes, peers })
    }

    pub fn own_address(&self) -> usize {
        self.own.address + self.head_bytes
    }

    /// Where the block of `pe` is, if that is another PE of this node.
    pub fn address_on(&self, pe: Pe) -> Option<usize> {
        self.peers.get(&pe).map(|memory| memory.address + self.head_bytes)
    }
}

/// What a team keeps for the collective calls whose data stays on the GPUs.
#[derive(Default)]
pub struct TeamGpus {
    /// Whether every member may have data on a GPU. It is the same on all, and spares other teams a round in their large calls.
    is_possible: AtomicBool,
    /// MPI's answer, which is slow to get.
    pub mpi_takes_memory: OnceLock<bool>,
    /// The ordinal of the GPU on which this PE has last [connected](GpuPeers::connect), and the outcome.
    pub connection: Mutex<Option<(u32, Option<GpuPeers>)>>,
}

impl TeamGpus {
    #[inline(always)]
    pub fn is_possible(&self) -> bool {
        self.is_possible.load(Relaxed)
    }

    /// Every member must call this alike, within a collective call.
    pub fn set_possible(&self, is_possible: bool) {
        self.is_possible.store(is_possible, Relaxed);
    }
}
