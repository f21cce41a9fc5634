//! Peer access: one GPU's loads and stores in the memory of another.
//!
//! Some PCIe nodes report it, and then drop the writes. So it is trusted only once a word has been seen to cross, and to come back.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use super::backend::{Location, Uuid};
use super::discovery::has_access;
use super::engine::Engine;
use super::ipc::{ExportedMemory, ImportedMemory};
use super::pool::Scratch;
use crate::base::error::{Error, Result};
use crate::diag::report::{self, Topic};
use crate::settings::at_load;
use crate::sys::locks::Mutex;

/// The size of the word in a peer's memory that an importer may overwrite, for its trial.
pub const TRIAL_BYTES: usize = size_of::<u64>();

/// For each of this process's GPUs and each peer, whether the word has crossed.
static TRIALS: Mutex<BTreeMap<(u32, Uuid), bool>> = Mutex::new(BTreeMap::new());

/// Another process's memory, which one of this process's GPUs can load from and store to.
pub struct PeerMemory {
    pub address: usize,
    _imported: ImportedMemory,
}

impl PeerMemory {
    /// Maps `exported` for the GPU of `engine`, if that has peer access which works. The word at `trial_offset` from it is for this
    /// process alone. Where the access should work and doesn't, there is a warning.
    pub fn open(engine: &Engine, exported: &ExportedMemory, trial_offset: usize) -> Option<Self> {
        Self::try_open(engine, exported, trial_offset).unwrap_or_else(|error| {
            report::warn_once(
                Topic::PeerGpu,
                format_args!("data between GPUs goes through the host, which is slower: {error}"),
            );
            None
        })
    }

    fn try_open(engine: &Engine, exported: &ExportedMemory, trial_offset: usize) -> Result<Option<Self>> {
        let gpu = engine.stream.gpu;
        let pair = (gpu.ordinal, exported.gpu());
        let earlier_trial = TRIALS.lock().get(&pair).copied();
        if exported.is_none() || at_load::disabled().peer_access || earlier_trial == Some(false) {
            return Ok(None);
        }
        // If this process doesn't see the peer's GPU, only an attempt tells.
        let reported = has_access(gpu.ordinal, exported.gpu())?;
        if reported == Some(false) {
            return Ok(None);
        }
        let imported = ImportedMemory::open(gpu, exported).map_err(|error| match reported {
            None => Error::Library(format!("a peer's GPU is hidden from this process. {HIDDEN_GPU_CURE}")),
            Some(_) => error,
        })?;
        let address = imported.address_of(exported);
        if earlier_trial.is_none() {
            let has_crossed = try_word(engine, address + trial_offset)?;
            TRIALS.lock().insert(pair, has_crossed);
            if !has_crossed {
                return Err(Error::Library(
                    "the driver reports peer access, but a word that was written to a peer's GPU has not arrived. Have the \
                     node's IOMMU and PCIe ACS settings corrected, or set SYMMAP_DISABLE=p2p."
                        .into(),
                ));
            }
        }
        Ok(Some(Self { address, _imported: imported }))
    }
}

pub const HIDDEN_GPU_CURE: &str =
    "Let each PE see all of the node's GPUs (in Slurm: --gpus-per-node and --gpu-bind=none).";

/// Whether peer access must not be used, although the driver may report it: it is turned off, or a trial has failed.
pub fn is_peer_access_unsound() -> bool {
    at_load::disabled().peer_access || TRIALS.lock().values().any(|has_crossed| !has_crossed)
}

/// Copies a random word from this GPU to `remote` and back, and says whether it is still the same.
fn try_word(Engine { stream, .. }: &Engine, remote: usize) -> Result<bool> {
    let on_gpu = Scratch::new(stream.gpu.ordinal, Location::Device, 2 * TRIAL_BYTES)?;
    let sent = RandomState::new().hash_one(remote);
    let mut received = !sent;
    // The peer's own engine could do a copy from the host, so the word passes through this GPU both ways.
    let stops =
        [&raw const sent as usize, on_gpu.address, remote, on_gpu.address + TRIAL_BYTES, &raw mut received as usize];
    // SAFETY: each of the stops has a word, and stays until the stream is idle.
    let queued = stops.windows(2).try_for_each(|leg| unsafe { stream.copy(leg[1], leg[0], TRIAL_BYTES) });
    queued.and(stream.block())?;
    Ok(received == sent)
}
