//! What the PEs of one job share, and the passing of time in it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;

use super::cluster::{Cluster, Pace};
use super::memory::WindowMemory;
use super::messages::Messages;
use super::network::Network;
use super::turns::Turns;
use crate::base::ids::Pe;

/// A job is stuck if its PEs yield so often while none of them begins a sync round. Unlike a time, this holds under any load.
const MOST_IDLE_YIELDS: u64 = 200_000;

/// How long a PE that runs in parallel with the others sleeps when it yields. The system's own yield would lose the core for
/// milliseconds on a busy machine.
const NAP: Duration = Duration::from_micros(50);

/// The payload with which a PE unwinds because another has failed.
pub struct Stopped;

pub struct Fabric {
    pub cluster: Cluster,
    pub turns: Turns,
    pub network: Mutex<Network>,
    pub messages: Mutex<Messages>,
    /// In the order of their allocation.
    pub windows: Mutex<Vec<&'static WindowMemory>>,
    // These three are relaxed, so that a thread sanitizer sees no order between the PEs in them.
    pub yields: AtomicU64,
    idle_yields: AtomicU64,
    is_stopped: AtomicBool,
}

impl Fabric {
    pub fn new(cluster: Cluster) -> Self {
        let mut rng = Rng::with_seed(cluster.seed);
        let turns = Turns::new(cluster.n_pes(), rng.fork());
        if cluster.pace == Pace::Parallel {
            assert!(cluster.is_one_node(), "operations between nodes land only between turns");
            turns.release_all();
        }
        Self {
            cluster,
            turns,
            network: Mutex::new(Network::new(rng.fork())),
            messages: Mutex::new(Messages::new(rng.fork())),
            windows: Mutex::default(),
            yields: AtomicU64::new(0),
            idle_yields: AtomicU64::new(0),
            is_stopped: AtomicBool::new(false),
        }
    }

    /// The memory of the job's window number `index`. The first PE to ask makes it, and waits for no other.
    pub fn window(&self, index: usize, bytes: usize, rng: &mut Rng) -> &'static WindowMemory {
        let mut windows = self.windows.lock();
        if index == windows.len() {
            windows.push(Box::leak(Box::new(WindowMemory::new(self.cluster.n_pes(), bytes, rng))));
        }
        assert_eq!(windows[index].bytes, bytes, "the PEs ask for windows of different sizes");
        windows[index]
    }

    /// Lets the network and the other PEs get on. It unwinds if the job is stuck, or has been stopped.
    pub fn yield_now(&self, pe: Pe) {
        self.unwind_if_stopped();
        self.yields.fetch_add(1, Relaxed);
        assert!(self.idle_yields.fetch_add(1, Relaxed) < MOST_IDLE_YIELDS, "the job is stuck");
        match self.cluster.pace {
            Pace::Parallel => std::thread::sleep(NAP),
            Pace::InTurns => {
                self.network.lock().advance();
                self.messages.lock().advance();
                self.turns.pass(pe);
            }
        }
        self.unwind_if_stopped();
    }

    /// Notes that the job isn't stuck.
    pub fn note_progress(&self) {
        self.idle_yields.store(0, Relaxed);
    }

    /// Has every PE unwind from its next yield.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
        self.turns.release_all();
    }

    pub fn unwind_if_stopped(&self) {
        if self.is_stopped.load(Relaxed) {
            std::panic::resume_unwind(Box::new(Stopped));
        }
    }
}
