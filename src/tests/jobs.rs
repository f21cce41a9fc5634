//! The clusters that the tests run on, and starting a job on one.

use std::io::Write;
use std::sync::LazyLock;

use fastrand::Rng;

use super::pe::TestPe;
use crate::settings::Settings;
use crate::transport::threads::{self, Cluster, LibraryKind, Pace};

/// It is small, so that blocks must be used again and again.
pub const HEAP_BYTES: usize = 2 << 20;

/// How the PEs are spread over nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodeLayout {
    OneNode,
    OnePePerNode,
    /// Two or three nodes, of which at least one has several PEs.
    Mixed,
}

fn number_from_environment(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().unwrap_or_else(|_| panic!("{name} is a whole number")))
}

/// The seed of this run. It is printed past the capture of output, which is lost if a fatal error ends the process.
static SEED: LazyLock<u64> = LazyLock::new(|| {
    let seed = number_from_environment("TEST_SEED").unwrap_or_else(|| fastrand::u32(..).into());
    let _ = writeln!(std::io::stderr(), "the jobs of threads have TEST_SEED={seed}");
    seed
});

/// A source of random numbers for each round of the calling test.
pub fn rounds() -> impl Iterator<Item = Rng> {
    eprintln!("to run the same jobs again, set TEST_SEED={}", *SEED);
    // The harness names each test's thread after the test, so the tests draw different clusters.
    let name = std::thread::current().name().unwrap_or_default().to_owned();
    let mut rng = Rng::with_seed(name.bytes().fold(*SEED, |seed, byte| crate::base::digest::mix(seed, byte.into())));
    (0..number_from_environment("TEST_ROUNDS").unwrap_or(1)).map(move |_| rng.fork())
}

/// A cluster of 2 to 7 PEs.
pub fn random_cluster(rng: &mut Rng, layout: NodeLayout, library: LibraryKind) -> Cluster {
    let mut nodes: Vec<u64> = match layout {
        NodeLayout::OneNode => vec![0; rng.usize(2..=7)],
        NodeLayout::OnePePerNode => (0..rng.u64(2..=7)).collect(),
        NodeLayout::Mixed => [0, 0, 1].into_iter().chain((0..rng.usize(..=4)).map(|_| rng.u64(..3))).collect(),
    };
    rng.shuffle(&mut nodes);
    Cluster { nodes, library, pace: Pace::InTurns, seed: rng.u64(..) }
}

/// Between them, these have every route from one PE to another.
pub fn all_clusters() -> impl Iterator<Item = Cluster> {
    rounds().flat_map(|mut rng| {
        let with_messages = if rng.bool() { LibraryKind::Mpi } else { LibraryKind::OpenShmemOnMpi };
        [
            (NodeLayout::OneNode, with_messages),
            (NodeLayout::OnePePerNode, LibraryKind::Mpi),
            (NodeLayout::OnePePerNode, LibraryKind::OpenShmem),
            (NodeLayout::Mixed, with_messages),
            (NodeLayout::Mixed, LibraryKind::OpenShmem),
        ]
        .map(|(layout, library)| random_cluster(&mut rng, layout, library))
    })
}

/// One cluster of this kind for each round.
pub fn clusters(layout: NodeLayout, library: LibraryKind) -> impl Iterator<Item = Cluster> {
    rounds().map(move |mut rng| random_cluster(&mut rng, layout, library))
}

pub fn settings() -> Settings {
    Settings { heap_bytes: Some(HEAP_BYTES as u64), warn_after: None, ..Settings::default() }
}

/// Starts a job on `cluster`, runs `program` on each PE, and finishes the job. Gives the PEs' results.
pub fn run<T: Send + 'static>(cluster: &Cluster, program: impl Fn(&TestPe) -> T + Send + Sync + 'static) -> Vec<T> {
    threads::run(cluster, move |transport| {
        let pe = TestPe::start(transport, settings()).unwrap();
        let result = program(&pe);
        pe.finish().unwrap();
        result
    })
}

/// Runs `program` on [all clusters](all_clusters). It must give the same result on every PE of a job.
pub fn run_everywhere<T: PartialEq + std::fmt::Debug + Send + 'static>(program: fn(&TestPe) -> T) {
    for cluster in all_clusters() {
        assert_all_equal(&cluster, &run(&cluster, program));
    }
}

pub fn assert_all_equal<T: PartialEq + std::fmt::Debug>(cluster: &Cluster, results: &[T]) {
    for (pe, result) in results.iter().enumerate() {
        assert_eq!(*result, results[0], "PE {pe} and PE 0 differ on {cluster:?}");
    }
}
