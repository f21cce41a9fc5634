//! Running a job of threads to its end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use fastrand::Rng;

use super::cluster::Cluster;
use super::fabric::{Fabric, Stopped};
use super::transport::ThreadTransport;
use crate::base::ids::Pe;

const LOOK_EVERY: Duration = Duration::from_millis(2);

/// A job is given up after so many looks that find that no PE has yielded. That is 20 seconds or more. It catches a PE that is stuck
/// on a lock, or in a loop that never calls the transport.
const MOST_SILENT_LOOKS: u32 = 10_000;

/// Runs `program` as each PE of `cluster`, on a fresh thread, and gives their results.
///
/// # Panics
/// If a PE panics, or the job is stuck. The message describes the cluster, with its seed.
pub fn run<T: Send + 'static>(
    cluster: &Cluster,
    program: impl Fn(&'static ThreadTransport) -> T + Send + Sync + 'static,
) -> Vec<T> {
    let fabric: &Fabric = Box::leak(Box::new(Fabric::new(cluster.clone())));
    let program: &_ = Box::leak(Box::new(program));
    let mut rng = Rng::with_seed(!cluster.seed);
    let spawn = |pe: Pe| {
        let transport: &ThreadTransport = Box::leak(Box::new(ThreadTransport::new(fabric, pe, rng.fork())));
        let body = move || {
            fabric.turns.join(pe);
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                fabric.unwind_if_stopped();
                program(transport)
            }));
            match outcome {
                Ok(_) => fabric.turns.leave(pe),
                Err(_) => fabric.stop(),
            }
            outcome
        };
        std::thread::Builder::new().name(pe.to_string()).spawn(body).unwrap()
    };
    let threads: Vec<_> = (0..cluster.n_pes()).map(Pe).map(spawn).collect();

    wait_for_end(fabric, &threads);
    let outcomes: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
    for window in fabric.windows.lock().drain(..) {
        // SAFETY: every PE has ended.
        unsafe { window.unmap() };
    }

    for (pe, outcome) in outcomes.iter().enumerate() {
        if let Some(payload) = outcome.as_ref().err().filter(|payload| !payload.is::<Stopped>()) {
            let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
            panic!("PE {pe} has failed on {cluster:?}: {}", text.unwrap_or("?"));
        }
    }
    outcomes.into_iter().map(|outcome| outcome.expect("the job was ended")).collect()
}

fn wait_for_end<T>(fabric: &Fabric, threads: &[JoinHandle<T>]) {
    let mut silent_looks = 0;
    while !threads.iter().all(JoinHandle::is_finished) {
        let yields = fabric.yields.load(Relaxed);
        std::thread::sleep(LOOK_EVERY);
        silent_looks = if fabric.yields.load(Relaxed) == yields { silent_looks + 1 } else { 0 };
        if silent_looks == MOST_SILENT_LOOKS {
            fabric.stop();
            panic!("a PE is stuck outside the transport on {:?}", fabric.cluster);
        }
    }
}
