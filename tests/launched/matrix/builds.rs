//! symmap on other OpenSHMEM and MPI libraries than the system's Open MPI.
//!
//! Each test builds a symmap of its own, so scripts/test runs them while the release build is under way.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

use crate::asymmetric::{REFERENCES, with_no_meetings};
use crate::command::without_openshmem_run_says_what_symmap_can_do_and_doctor_uses_mpi;
use crate::examples::{COMPARISONS, SMALL, example, passes_four_ways};
use crate::fortran::gfortran;
use crate::harness::*;
use crate::life::LATE_CLEAN_UPS;
use crate::mpi::NATURAL_ORDERS;
use crate::patterns::CONTRACT;
use crate::rma::watcher;
use crate::room::LARGE;

/// A symmap that is built on another library, with that library's launcher. It has debug assertions and overflow checks.
pub struct Library {
    prefix: PathBuf,
    launcher: Vec<String>,
}

/// A target folder that starts with a copy of the tests' own dependencies. Cargo builds again any that don't fit.
fn shared_target() -> PathBuf {
    let folder = target().join("libraries");
    if !folder.join("debug").exists() {
        std::fs::create_dir_all(folder.join("debug")).unwrap();
        // mpi-sys wouldn't notice another MPI. The lock keeps Cargo from writing meanwhile.
        let copy = "set -o pipefail; flock .cargo-lock tar -c --format=posix --anchored --no-wildcards-match-slash \
            --exclude='*/*mpi[-_]sys*' --exclude='*/*symmap*' .fingerprint build deps | tar -xC ../libraries/debug";
        output_of(Command::new("bash").current_dir(target().join("debug")).args(["-c", copy]));
    }
    folder
}

impl Library {
    /// `wrappers` sets `OSHCC`, `MPICC` or both.
    fn install(name: &str, features: &str, wrappers: &[(&str, PathBuf)], launcher: Vec<String>) -> Self {
        // They share a target folder, and so all their dependencies but the bindings.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let (prefix, mut install) = (scratch(name), Command::new(format!("{ROOT}/scripts/install")));
        install.env("CARGO_TARGET_DIR", shared_target()).envs(wrappers.iter().cloned());
        install.env("TEST_CARGO_PROFILE", "dev").env_remove("DESTDIR");
        // conda-forge's wrappers would call its own compiler.
        install.envs(["OMPI_CC", "OSHMEM_CC", "MPICH_CC"].map(|name| (name, "cc")));
        output_of(install.args(["--features", features, "--prefix"]).arg(&prefix));
        Self { prefix, launcher }
    }

    #[track_caller]
    pub fn job(&self, mut build: Build, pes: usize, arguments: &str) -> Job {
        let usual_flags = pkg_config(prefix(), "--cflags");
        build.flags.retain(|flag| !usual_flags.contains(flag));
        build.flags.extend(pkg_config(&self.prefix, "--cflags"));
        let has_symmap = build.libraries.iter().any(|word| word == "-lsymmap");
        // What is no option is a file to link, such as the Fortran module's object.
        build.libraries.retain(|word| !word.starts_with('-'));
        build.libraries.extend(pkg_config(&self.prefix, "--libs"));
        build.libraries.push("-lm".into());
        let build = if has_symmap { build } else { build.without_symmap() };
        // MPICH's ranks never yield, so where they share a core each turn of exchange.c takes several time slices.
        Job { launcher: self.launcher.clone(), ..build.on(pes, arguments).env("TURNS=40") }
    }

    fn needs(&self) -> String {
        output_of(Command::new("ldd").arg(self.prefix.join("lib/libsymmap.so.1")))
    }

    fn keeps_the_contract(&self, flags: &str) {
        for pes in [1, 3] {
            self.job(program("rma.c").flags(flags), pes, "all").passes().prints("is near");
        }
        for name in CONTRACT {
            self.job(program(name).flags(flags), 3, "all").passes();
        }
        self.job(program("references.c").flags(flags), 3, REFERENCES).passes();
        self.job(program("team_split.c"), 3, "all").passes();
    }

    fn has_teams(&self) {
        self.job(program("teams.c"), 3, "all").passes();
        self.job(program("halos.c"), 2, "all").env("NO_HEAP=1").passes();
        self.job(program("teams.c"), 2, "two_libraries").passes();
        self.job(program("team_random.c"), 2, &format!("{} 8", crate::stress::seed())).passes();
    }

    fn starts_and_ends_in_every_order(&self) {
        for order in NATURAL_ORDERS {
            self.job(program("mpi_orders.c"), 2, order).passes();
        }
        for steps in LATE_CLEAN_UPS {
            self.job(program("life.c"), 2, steps).passes().prints("PE 1 has cleaned up");
        }
    }
}

/// A folder with conda-forge's build of `package`.
pub fn from_conda_forge(package: &str) -> PathBuf {
    let folder = target().join("conda").join(package.replace('=', "-"));
    let done = folder.join("is-complete");
    if !done.exists() {
        let mut command = Command::new("micromamba");
        output_of(
            command
                .args(words("create --yes --override-channels --channel conda-forge"))
                .args([package, "--prefix"])
                .arg(&folder),
        );
        std::fs::write(done, "").unwrap();
    }
    folder
}

fn text(path: PathBuf) -> String {
    path.display().to_string()
}

fn works_on_mpich(name: &str, mpicc: PathBuf, launcher: String) -> Library {
    let launcher = vec![launcher, "-hosts".into(), "127.0.0.1".into()];
    let mpich = Library::install(name, "mpi", &[("MPICC", mpicc)], launcher);
    assert!(!mpich.needs().contains("shmem") && !mpich.needs().contains("open-pal"), "{}", mpich.needs());
    mpich.keeps_the_contract("");
    mpich.has_teams();
    mpich.job(program("rma.c"), 0, "all").passes();
    let orders = program("mpi_orders.c").flags("-DNO_OPENSHMEM");
    for order in [
        "start_mpi start_on_some use end use_mpi end_mpi",
        "start start_mpi use keep_mapped end use_mpi end_mpi mpi_has_ended copy_back",
        "start use keep_mapped",
    ] {
        mpich.job(orders.clone(), 3, order).passes();
    }
    for steps in LATE_CLEAN_UPS {
        mpich.job(program("life.c"), 2, steps).passes().prints("PE 1 has cleaned up");
    }
    mpich.job(program("with_mpi.cpp").flags("-DMPI_FIRST"), 2, "").passes().prints("destroyed");
    mpich.job(program("life.c"), 2, "start fail_beside_a_reader").run().fails().says(&["error in symmap_putmem"]);

    mpich
}

/// `life` is a build of `life.c`.
fn works_between_nodes(mpich: &Library, name: &str, life: Build) {
    // With these, MPICH takes each rank for a node of its own.
    let far = |job: Job| job.env("MPIR_CVAR_NOLOCAL=1 FI_PROVIDER=tcp").over(Network::Tcp);
    far(mpich.job(program("rma.c").flags("-DWITH_MPI"), 2, "all")).passes().prints("is far");
    for name in CONTRACT {
        far(mpich.job(program(name).flags("-DWITH_MPI"), 2, "all")).passes();
    }
    far(with_no_meetings(mpich.job(program("references.c").flags("-DWITH_MPI"), 2, REFERENCES))).passes();
    for job in
        [mpich.job(program("room.c").flags("-DWITH_MPI"), 2, LARGE)].into_iter().flat_map(|job| [far(job.clone()), job])
    {
        job.passes();
    }
    far(mpich.job(program("team_random.c"), 2, &format!("{} 8", crate::stress::seed())))
        .env("SYMMAP_DISABLE=shm")
        .passes();
    far(mpich.job(program("halos.c"), 2, "all")).env("NO_HEAP=1 THREADS=multiple SYMMAP_DISABLE=shm").passes();
    far(mpich.job(program("rows.c").flags("-DWITH_MPI"), 2, "")).passes();
    let orders = program("mpi_orders.c").flags("-DNO_OPENSHMEM");
    far(mpich.job(orders, 2, "start_mpi start another_thread_is_refused end end_mpi")).passes();
    far(mpich.job(life, 3, "start meet_and_then_block end")).set("FOLDER", scratch(&format!("{name} files"))).passes();
}

#[test]
fn a_build_with_no_openshmem_works_on_the_system_s_mpich() {
    let mpich = works_on_mpich("mpich", "mpicc.mpich".into(), "mpirun.mpich".into());
    assert!(mpich.needs().contains("libmpich"));
    for module in ["-DUSE_MPI", "-DUSE_MPI_F08"] {
        let build = Build { compiler: "mpifort.mpich".into(), ..gfortran("tests/programs/teams.F90") };
        mpich.job(build.flags(module), 3, "").passes();
    }
    if crate::stress::is_long() {
        let mut life = program("life.c");
        life.sources.insert(0, PathBuf::from(ROOT).join("tests/programs/pause_before_finalize.c"));
        works_between_nodes(&mpich, "mpich", life);
    }
    let job = mpich.job(program("life.c"), 2, "start end");
    without_openshmem_run_says_what_symmap_can_do_and_doctor_uses_mpi(&mpich.prefix, job);
}

#[test]
#[ignore = "needs micromamba"]
fn it_works_on_mpich_5_from_conda_forge() {
    let folder = from_conda_forge("mpich=5");
    let mpich = works_on_mpich("mpich-5", folder.join("bin/mpicc"), text(folder.join("bin/mpiexec")));
    assert!(mpich.needs().contains(&text(folder.join("lib/libmpi.so"))), "{}", mpich.needs());
    works_between_nodes(&mpich, "mpich-5", program("life.c"));
}

pub fn open_mpi_5() -> &'static Library {
    static INSTALLED: LazyLock<Library> = LazyLock::new(install_on_open_mpi_5);
    &INSTALLED
}

fn install_on_open_mpi_5() -> Library {
    let folder = from_conda_forge("openmpi=5");
    let wrappers = [("OSHCC", folder.join("bin/oshcc")), ("MPICC", folder.join("bin/mpicc"))];
    // Its launcher refuses loopback where there is any other interface.
    // A chroot allows no user namespace, and root needs none.
    let user = if output_of(Command::new("id").arg("-u")) == "0\n" { "" } else { "--user --map-root-user" };
    let mut launcher = words(&format!("unshare {user} --net sh -c"));
    launcher
        .extend([r#"PATH=$PATH:/sbin ip link set lo up && exec "$0" "$@""#.into(), text(folder.join("bin/mpirun"))]);
    launcher.extend(words("--bind-to none"));
    let open_mpi = Library::install("open-mpi-5", "openshmem,mpi,cuda", &wrappers, launcher);
    assert!(open_mpi.needs().contains(&text(folder.join("lib/liboshmem.so"))), "{}", open_mpi.needs());
    open_mpi
}

#[test]
#[ignore = "needs micromamba and namespaces"]
fn it_works_on_open_mpi_5_from_conda_forge_in_namespaces() {
    let open_mpi = open_mpi_5();
    open_mpi.keeps_the_contract("");
    open_mpi.keeps_the_contract("-DWITH_MPI");
    open_mpi.has_teams();
    open_mpi.job(program("rma.c"), 2, "all").over(Network::Tcp).passes().prints("is far");
    for name in CONTRACT {
        open_mpi.job(program(name), 2, "all").over(Network::Tcp).passes();
    }
    open_mpi.job(program("rows.c"), 2, "").over(Network::Tcp).passes();
    open_mpi.starts_and_ends_in_every_order();
}

#[test]
fn a_build_with_no_mpi_reaches_far_pes_by_puts_and_gets() {
    let library = Library::install("no-mpi", "openshmem", &[], words("oshrun --bind-to none"));
    // The programs themselves use MPI.
    let far = |name, pes, cases| library.job(program(name).flags("-lmpi"), pes, cases).over(Network::Tcp);
    for name in CONTRACT {
        far(name, 2, "all").preloading(&watcher()).passes();
    }
    far("halos.c", 3, "all").passes();
    far("random_exchange.c", 3, "").env("TEST_STEPS=3").set("TEST_SEED", crate::stress::seed().to_string()).passes();
}

/// What `scripts/test --oshcc` runs.
#[test]
#[ignore = "needs TEST_OSHCC"]
fn the_given_library_passes() {
    let setting = |name| std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"));
    let wrappers = [("OSHCC", setting("TEST_OSHCC").into()), ("MPICC", setting("TEST_MPICC").into())];
    let library =
        Library::install("given", "openshmem,mpi,cuda", &wrappers, shlex::split(&setting("TEST_LAUNCHER")).unwrap());
    library.keeps_the_contract("");
    library.keeps_the_contract("-DWITH_MPI");
    for &name in COMPARISONS {
        passes_four_ways(library.job(example(name), 2, SMALL));
    }
    library.job(example("ring"), 3, "").passes().prints("PE 0 got 2");
    library.job(example("peer_store"), 2, "").passes().prints("by stores from its kernel");
    library.job(program("poc.cpp"), 2, "all").passes();
    let on_gpu = library.job(crate::gpu::for_gpu("gpu_openshmem.c", Llvm::V22), 3, "all");
    eprint!("{}", crate::gpu::on_gpus(on_gpu).passes().stdout);
    library.starts_and_ends_in_every_order();
    library.job(program("life.c"), 2, "start fail_beside_a_reader").run().fails().says(&["error in symmap_putmem"]);

    let symmap = library.prefix.join("bin/symmap");
    let command =
        |words: &[&str]| Job { launcher: library.launcher.clone(), ..Job::new(&symmap, 2).arguments(words.to_vec()) };
    command(&["doctor"]).passes();
    command(&["run", "/bin/true"]).run().succeeds();
    let unchanged = library.job(program("unchanged.c").without_symmap(), 2, "with_children");
    unchanged.under(&[symmap.to_str().unwrap(), "run"]).passes();
}
