//! The acceptance test that scripts/gpu-bundle packs, on a node whose driver is the stand-in.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::examples::EXAMPLES;
use crate::harness::*;
use crate::unhooked::kernel_file;

fn pack() -> Command {
    let mut command = Command::new(format!("{ROOT}/scripts/gpu-bundle"));
    command.arg("--prefix").arg(prefix());
    command
}

/// Packs an archive and unpacks it into `folder`. Gives its size.
pub fn unpack_into(folder: &Path, architectures: &str) -> u64 {
    let archive = folder.join("bundle.tar.xz");
    output_of(pack().args(["--arch", architectures, "--out"]).arg(&archive));
    output_of(Command::new("tar").current_dir(folder).arg("-xf").arg(&archive));
    archive.metadata().unwrap().len()
}

/// A folder with a driver that lacks `libcuda.so`, the examples' CPU builds, and NVSHMEM off the loader's path.
struct Node(PathBuf);

impl Node {
    const HOME: &str = "a user's home";

    fn new(name: &str) -> Self {
        let node = Self(scratch(name));
        for folder in ["driver", "cpu-builds", "wheel folder", Self::HOME] {
            fs::create_dir(node.0.join(folder)).unwrap();
        }
        fs::set_permissions(node.home(), Permissions::from_mode(0o777)).unwrap();
        fs::copy(standins().join("cuda/libcuda.so.1"), node.0.join("driver/libcuda.so.1")).unwrap();
        let nvshmem = standins().join("nvshmem/libnvshmem_host.so.3");
        fs::copy(nvshmem, node.0.join("wheel folder/libnvshmem_host.so.3")).unwrap();
        let examples = EXAMPLES.into_iter().filter(|&name| name != "ring").map(|name| ("examples", name));
        let sources = examples.chain([("tests/programs", "in_kernel")]);
        let sources = sources.map(|(folder, name)| (PathBuf::from(format!("{ROOT}/{folder}/{name}.c")), name));
        for (source, name) in sources.chain([(kernel_file("c"), "halos")]) {
            let mut build = Command::new(format!("{ROOT}/tests/standins/build-for-cpu"));
            build.arg(source).arg(node.0.join(format!("cpu-builds/{name}.so")));
            output_of(build.args(pkg_config(prefix(), "--cflags")).env("CLANG", Llvm::V19.clang()));
        }
        node
    }

    fn home(&self) -> PathBuf {
        self.0.join(Self::HOME)
    }

    /// The bundle's command, where the node's folder is at `at`, under a batch system's and another MPI's settings.
    fn job(at: &Path) -> Job {
        let home = at.join(Self::HOME);
        let mut job = Job::new(home.join("symmap-gpu-checks/run"), 0);
        job.environment.clear();
        job.limit *= 8;
        job.arguments(["--report", home.join("report.md").to_str().unwrap()])
            .set("LD_LIBRARY_PATH", at.join("driver"))
            .set("STANDIN_CUDA_CPU_BUILDS", at.join("cpu-builds"))
            .env("STANDIN_CUDA_ARCH=90 SLURM_JOBID=1 SLURM_NODELIST=localhost PMIX_RANK=5 OMPI_MCA_pml=absent")
    }

    fn in_bare_root(&self) -> Job {
        let bare_root = format!("{ROOT}/tests/programs/bare-root");
        Self::job(Path::new("/node")).under(&[&bare_root, self.0.to_str().unwrap()])
    }

    /// Demands `status`, and each of `parts` in the report, which it gives.
    #[track_caller]
    fn reports(&self, job: Job, status: i32, parts: &[&str]) -> String {
        let outcome = job.run();
        let path = self.home().join("report.md");
        let report = fs::read_to_string(&path).unwrap_or_else(|_| panic!("no report: {}", outcome.log));
        fs::remove_file(path).unwrap();
        assert_eq!((outcome.status, &*outcome.stderr), (Some(status), ""), "{}\n{report}", outcome.log);
        for part in parts {
            assert!(report.contains(part), "no {part:?} in:\n{report}");
        }
        report
    }

    #[track_caller]
    fn passes_every_check(&self, arguments: &str) {
        let job = self.in_bare_root().arguments(words(arguments)).arguments(["--nvshmem", "wheel folder"]);
        let parts = [" 0 failed and 0 skipped", "THE DRIVER IS THE STAND-IN", "symmap works here", "| 3D heat | 16 x"];
        let report = self.reports(job, 0, &parts);
        for name in EXAMPLES {
            assert!(report.contains(&format!("| {name} | passed |")), "{name} has not passed in:\n{report}");
        }
        assert!(!report.contains("## Log of"), "{report}");
    }

    fn loads_no_library_of_this_machine_but_the_c_library(&self) {
        let job = Self::job(&self.0).arguments(words("--only ring --only gcc-exchange --quick"));
        let traces = scratch("bundle loads");
        self.reports(job.env("LD_DEBUG=libs").set("LD_DEBUG_OUTPUT", traces.join("trace")), 0, &["3 passed"]);
        let text: String =
            traces.read_dir().unwrap().map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
        let loaded: Vec<_> = text.lines().filter_map(|line| Some(line.split_once("calling init: ")?.1)).collect();
        assert!(loaded.iter().any(|path| path.ends_with("/bundle/lib/libgomp-plugin-nvptx.so.1")), "{loaded:#?}");
        // Bash loads the last.
        let allowed = ["/bundle/lib/", "/libcuda.so", "/ld-linux", "/libc.so", "/libm.so", "/libtinfo.so"];
        for path in loaded {
            assert!(allowed.iter().any(|part| path.contains(part)), "{path} is not in the bundle");
        }
    }

    fn fails_with_no_gpu(&self) {
        let parts = ["NO GPU WAS FOUND", "0 passed", "| ring | SKIPPED |  | there is no GPU |"];
        self.reports(self.in_bare_root().env("STANDIN_CUDA_DEVICES=0"), 1, &parts);
        self.reports(self.in_bare_root().env("LD_LIBRARY_PATH=/absent").arguments(["--only", "ring"]), 1, &parts);
    }

    /// It spoils the bundle.
    fn goes_on_after_a_failure_until_the_deadline(&self) {
        let programs = self.home().join("symmap-gpu-checks/bin");
        let scripts = [("ring", "echo broken; exit 3"), ("memory_kinds", ""), ("memory_pins", "kill -STOP $$")];
        for (name, script) in scripts {
            fs::write(programs.join(name), format!("#!/bin/bash\n{script}\n")).unwrap();
        }
        let only = |names: &str| self.in_bare_root().arguments(words(names).iter().flat_map(|name| ["--only", name]));
        let parts = [
            "| status 3 |",
            "## Log of ring",
            "\nbroken\n",
            "| poc | passed |",
            "| its output lacks `with CUDA` |",
            "| nvshmem-rma | SKIPPED |  | libnvshmem_host.so.3 is not",
            "2 passed, 2 failed",
        ];
        self.reports(only("ring poc memory_kinds nvshmem-*"), 1, &parts);
        let parts = [", at the deadline |", "| gcc-exchange | SKIPPED |  | the deadline of 4 seconds had passed |"];
        self.reports(only("memory_pins gcc-*").arguments(["--deadline", "4"]), 1, &parts);
    }
}

/// One test, as its parts share a bundle, which is slow to build.
#[test]
#[ignore = "needs namespaces, and micromamba for CUDA's tools"]
fn it_runs_on_a_bare_node_in_namespaces_with_tools_from_conda_forge() {
    let node = Node::new("bare node");
    output_of(pack().args(["--quick", "--unpacked"]).arg(node.home()));
    node.passes_every_check("--quick");
    node.loads_no_library_of_this_machine_but_the_c_library();
    node.fails_with_no_gpu();
    node.goes_on_after_a_failure_until_the_deadline();
}

mod nvidia {
    use super::*;

    #[test]
    #[ignore = "takes minutes, and needs namespaces: scripts/test --nvidia"]
    fn the_archive_is_under_64_mib_and_passes_at_full_size_in_namespaces() {
        let node = Node::new("bare node for the archive");
        let bytes = unpack_into(&node.home(), "sm_80,sm_90");
        assert!(bytes < 64 << 20, "{bytes} bytes");
        node.passes_every_check("");
    }
}
