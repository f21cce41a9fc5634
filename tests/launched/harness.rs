//! Builds programs against an installed symmap, and launches them with a time limit, on this machine alone.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Condvar, LazyLock, Mutex, OnceLock};
use std::time::{Duration, Instant};

pub(crate) use crate::suites::*;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Cargo's target folder.
pub fn target() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
}

/// A path for a test's own files. Whatever an earlier run left there is gone.
pub fn scratch(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("scratch").join(name);
    let _ = std::fs::remove_dir_all(&path);
    std::fs::create_dir_all(&path).unwrap();
    path
}

/// Runs a command that must succeed, and gives its standard output.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    assert!(output.status.success(), "{command:?} failed:\n{}{}", text(&output.stdout), text(&output.stderr));
    text(&output.stdout)
}

/// Calls `work` once fewer jobs and compilers are at work than one more than there are cores.
fn when_there_is_room<T>(work: impl FnOnce() -> T) -> T {
    static AT_WORK: Mutex<usize> = Mutex::new(0);
    static ONE_HAS_ENDED: Condvar = Condvar::new();
    struct Place;
    impl Drop for Place {
        fn drop(&mut self) {
            *AT_WORK.lock().unwrap() -= 1;
            ONE_HAS_ENDED.notify_one();
        }
    }

    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    *ONE_HAS_ENDED.wait_while(AT_WORK.lock().unwrap(), |count| *count > cores).unwrap() += 1;
    let _place = Place;
    work()
}

/// Where symmap is installed: `TEST_PREFIX`, or else a fresh install.
pub fn prefix() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
        std::env::var_os("TEST_PREFIX").map(PathBuf::from).unwrap_or_else(|| {
            let prefix = target().join("prefix");
            output_of(
                Command::new(format!("{ROOT}/scripts/install")).env_remove("DESTDIR").arg("--prefix").arg(&prefix),
            );
            prefix
        })
    });
    &PREFIX
}

/// The words that pkg-config gives for `--cflags` or `--libs`.
pub fn pkg_config(prefix: &Path, what: &str) -> Vec<String> {
    let mut command = Command::new("pkg-config");
    shlex::split(&output_of(command.env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig")).args([what, "symmap"])))
        .unwrap()
}

/// The folder of the dev profile's build, with the examples and the C library. They are built together, as Cargo may
/// have to wait for another test's build.
fn dev_build() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let arguments = words("build --locked -p symmap -p symmap-capi --lib --examples");
        output_of(Command::new(env!("CARGO")).current_dir(ROOT).args(arguments));
        target().join("debug")
    });
    &FOLDER
}

/// One of the package's Rust examples.
pub fn rust_example(name: &str) -> PathBuf {
    dev_build().join("examples").join(name)
}

/// A folder with a `libsymmap.so.1` that has debug assertions and overflow checks.
fn checked_library() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = scratch("checked");
        std::fs::copy(dev_build().join("libsymmap_capi.so"), folder.join("libsymmap.so.1")).unwrap();
        folder
    });
    &FOLDER
}

/// The folder of the stand-in GPU libraries.
pub fn standins() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = scratch("standins");
        output_of(Command::new(format!("{ROOT}/tests/standins/build")).arg(&folder));
        folder
    });
    &FOLDER
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Llvm {
    V19,
    V22,
}

impl Llvm {
    pub fn clang(self) -> String {
        static FETCHED: LazyLock<String> = LazyLock::new(|| {
            let folder = target().join("llvm-19");
            output_of(Command::new(format!("{ROOT}/scripts/fetch-llvm-19")).arg(&folder));
            folder.join("clang").display().to_string()
        });
        match self {
            Self::V19 => {
                only_in_the_matrix("LLVM 19");
                FETCHED.clone()
            }
            Self::V22 => std::env::var("CLANG").unwrap_or("clang-22".into()),
        }
    }
}

pub fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

/// Without it, the linker reads every symbol of libLLVM, which libomptarget needs, and a build takes three times as long.
pub const QUICK_LINK: &str = "-Wl,--allow-shlib-undefined";

/// The flags by which clang and flang build for the host-offload device.
pub fn host_offload() -> String {
    format!("-fopenmp -fopenmp-targets={}-pc-linux-gnu", std::env::consts::ARCH)
}

/// A compiler command. The fields are its parts, in order.
#[derive(Clone, Hash)]
pub struct Build {
    pub compiler: String,
    pub offload: Vec<String>,
    pub flags: Vec<String>,
    pub sources: Vec<PathBuf>,
    pub libraries: Vec<String>,
}

/// The build of a file in tests/programs, by clang 22 for the host-offload device, with `-g`.
pub fn program(name: &str) -> Build {
    Build::of(Path::new(ROOT).join("tests/programs").join(name))
}

impl Build {
    pub fn of(source: PathBuf) -> Self {
        let mut flags = words(&format!("-g -O1 -Wall -Wextra -Werror {QUICK_LINK}"));
        flags.extend([format!("-I{ROOT}/tests/programs"), format!("-I{ROOT}/tests/standins")]);
        flags.extend(pkg_config(prefix(), "--cflags"));
        if source.extension() == Some(OsStr::new("cpp")) {
            flags.insert(0, "--driver-mode=g++".into());
        }
        let mut libraries = pkg_config(prefix(), "--libs");
        libraries.push("-lm".into());
        Self { compiler: Llvm::V22.clang(), offload: words(&host_offload()), flags, sources: vec![source], libraries }
    }

    pub fn by(self, llvm: Llvm) -> Self {
        Self { compiler: llvm.clang(), ..self }
    }

    pub fn flags(mut self, flags: &str) -> Self {
        self.flags.extend(words(flags));
        self
    }

    pub fn offload(self, flags: &str) -> Self {
        Self { offload: words(flags), ..self }
    }

    /// Links `libraries` before symmap.
    pub fn after(mut self, libraries: &[&str]) -> Self {
        self.libraries.splice(0..0, libraries.iter().map(|library| library.to_string()));
        self
    }

    /// Links `libraries` after symmap.
    pub fn before(mut self, libraries: &[&str]) -> Self {
        self.libraries.extend(libraries.iter().map(|library| library.to_string()));
        self
    }

    pub fn without_symmap(mut self) -> Self {
        self.libraries.retain(|word| word != "-lsymmap");
        self
    }

    /// As a shared library that is linked with nothing.
    pub fn shared(self) -> Self {
        Self { libraries: Vec::new(), ..self.offload("").flags("-shared -fPIC") }
    }

    /// Compiles it, once in a run of the tests.
    #[track_caller]
    pub fn build(&self) -> PathBuf {
        static BUILT: LazyLock<Mutex<HashMap<u64, Arc<OnceLock<PathBuf>>>>> = LazyLock::new(Default::default);
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        let once = BUILT.lock().unwrap().entry(hasher.finish()).or_default().clone();
        let compile = || {
            let folder = scratch(&format!("{:016x}", hasher.finish()));
            let mut path = folder.join(self.sources.last().unwrap().file_stem().unwrap());
            // Intel's compilers link the kernels only of objects with this extension.
            if self.flags.iter().any(|flag| flag == "-c") {
                path.set_extension("o");
            }
            let mut command = Command::new(&self.compiler);
            command.current_dir(folder).args(&self.flags).args(&self.offload).args(&self.sources).args(&self.libraries);
            when_there_is_room(|| output_of(command.arg("-o").arg(&path)));
            path
        };
        once.get_or_init(compile).clone()
    }

    /// A job of `pes` PEs that runs the case named by `arguments`.
    #[track_caller]
    pub fn on(&self, pes: usize, arguments: &str) -> Job {
        Job::new(self.build(), pes).arguments(words(arguments))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    SharedMemory,
    Tcp,
}

pub const BOTH_NETWORKS: [Network; 2] = [Network::SharedMemory, Network::Tcp];

/// A launch. With 0 PEs, the program runs with no launcher.
#[derive(Clone)]
pub struct Job {
    pub launcher: Vec<String>,
    pub pes: usize,
    pub command: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub limit: Duration,
}

impl Job {
    pub fn new(program: impl AsRef<Path>, pes: usize) -> Self {
        let job = Self {
            launcher: words("oshrun --bind-to none"),
            pes,
            command: vec![program.as_ref().display().to_string()],
            environment: Vec::new(),
            limit: Duration::from_secs(60),
        };
        job.env("OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl_tcp_if_include=lo UCX_NET_DEVICES=lo")
            .env("OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_plm_rsh_agent=false")
            // Tests run side by side, so even two PEs may have to share a core.
            .env("OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_mpi_yield_when_idle=1 OMP_WAIT_POLICY=passive")
            .env("OMPI_MCA_odls_base_sigkill_timeout=0 OMP_TARGET_OFFLOAD=mandatory")
            // The same for Open MPI 5, MPICH and libfabric.
            .env("PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe PRTE_MCA_prte_if_include=lo")
            .env("PRTE_MCA_plm_ssh_agent=false HYDRA_IFACE=lo FI_TCP_IFACE=lo FI_SOCKETS_IFACE=lo")
            // Much of a start is the search for displays, OpenCL devices, PCI devices and Omni-Path adapters.
            .env("HWLOC_PLUGINS_PATH=/nonexistent HWLOC_COMPONENTS=-linuxio OMPI_MCA_mtl=^ofi,psm,psm2")
    }

    pub fn arguments(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.command.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Runs the program under `wrapper`.
    pub fn under(mut self, wrapper: &[&str]) -> Self {
        self.command.splice(0..0, wrapper.iter().map(|word| word.to_string()));
        self
    }

    /// Sets each `NAME=value` of `settings`.
    pub fn env(self, settings: &str) -> Self {
        settings
            .split_whitespace()
            .filter_map(|pair| pair.split_once('='))
            .fold(self, |job, (name, value)| job.set(name, value))
    }

    pub fn set(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.into(), value.as_ref().to_string_lossy().into_owned()));
        self
    }

    /// Sets each `NAME=value` of `settings` on one PE.
    pub fn env_on(self, pe: usize, settings: &str) -> Self {
        let script = format!(r#"[ "$OMPI_COMM_WORLD_RANK" != {pe} ] || export {settings}; exec "$0" "$@""#);
        self.under(&["sh", "-c", &script])
    }

    /// For a job that could crash or hang: it gets a cap on memory and no core file, and its launcher ends it.
    pub fn capped(mut self) -> Self {
        self.launcher.extend(words("--timeout 40"));
        self.under(&["prlimit", "--core=0", "--as=17179869184"])
    }

    pub fn preloading(self, library: &Path) -> Self {
        self.under(&["env", &format!("LD_PRELOAD={}", library.display())])
    }

    pub fn over(self, network: Network) -> Self {
        if network == Network::Tcp { self.env("UCX_TLS=tcp,self") } else { self }
    }

    /// Puts these folders of the stand-ins on the loader's path: any of `cuda`, `nvshmem` and `hsa`.
    pub fn with_standins(self, names: &[&str]) -> Self {
        self.set("LD_LIBRARY_PATH", std::env::join_paths(names.iter().map(|name| standins().join(name))).unwrap())
    }

    /// Runs a C or Fortran program on a symmap that has debug assertions and overflow checks.
    pub fn checked(self) -> Self {
        let earlier = self.environment.iter().rfind(|(name, _)| name == "LD_LIBRARY_PATH").map(|(_, path)| path);
        let folders = earlier.into_iter().flat_map(std::env::split_paths).chain([checked_library().into()]);
        let path = std::env::join_paths(folders).unwrap();
        self.set("LD_LIBRARY_PATH", path)
    }

    #[track_caller]
    pub fn run(&self) -> Outcome {
        let mut command = Command::new("timeout");
        // Beside a build, a sound job may be slow. One that is stuck meets its time limit.
        command.env("SYMMAP_WARN_AFTER", (2 * self.limit.as_secs()).to_string());
        command.args(["--kill-after=5", &self.limit.as_secs().to_string()]);
        if self.pes > 0 {
            command.args(&self.launcher).args(["-np", &self.pes.to_string()]);
        }
        // Cargo's path for test binaries would hide a missing run path.
        command.args(&self.command).env_remove("LD_LIBRARY_PATH").envs(self.environment.iter().cloned());
        // Launchers that start at the same moment race to make their shared folder.
        let session = tempfile::tempdir().unwrap();
        command.env("OMPI_MCA_orte_tmpdir_base", session.path()).stdin(Stdio::null());
        let (start, output) = when_there_is_room(|| (Instant::now(), command.output().unwrap()));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        let log = format!("{command:?}\nended with {}\n--- stdout\n{stdout}--- stderr\n{stderr}", output.status);
        assert!(start.elapsed() < self.limit, "the job hung: {log}");
        Outcome { status: output.status.code(), stdout, stderr, log }
    }

    /// Runs it, and demands status 0 and no message from symmap.
    #[track_caller]
    pub fn passes(&self) -> Outcome {
        self.run().succeeds().never_says("symmap:")
    }
}

pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// All of the above, for a failed assertion.
    pub log: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.log);
        self
    }

    /// Demands an end by symmap's choice: a non-zero status, and no crash or failed check.
    #[track_caller]
    pub fn fails(self) -> Self {
        assert_ne!(self.status, Some(0), "{}", self.log);
        let ended = self.never_says("time limit for job execution");
        ended.never_says("Segmentation fault").never_says("CHECK failed").never_says("panicked")
    }

    /// Demands each of `parts` on standard error.
    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        for part in parts {
            assert!(self.stderr.contains(part), "no {part:?} in: {}", self.log);
        }
        self
    }

    #[track_caller]
    pub fn says_times(self, part: &str, times: usize) -> Self {
        assert_eq!(self.stderr.matches(part).count(), times, "{part:?} in: {}", self.log);
        self
    }

    #[track_caller]
    pub fn never_says(self, part: &str) -> Self {
        self.says_times(part, 0)
    }

    /// Demands `part` on standard output.
    #[track_caller]
    pub fn prints(self, part: &str) -> Self {
        assert!(self.stdout.contains(part), "no {part:?} in: {}", self.log);
        self
    }
}
