//! Programs that are built for a real GPU run on the stand-in driver, which calls a host build of each kernel.
#![cfg(feature = "cuda")]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use crate::examples::{SMALL, example};
use crate::harness::*;

/// The folder of CUDA's compiler tools.
pub fn cuda_tools() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = target().join("nvidia");
        output_of(Command::new(format!("{ROOT}/scripts/fetch-nvidia")).arg("--tools").arg(&folder));
        folder.join("cuda")
    });
    &FOLDER
}

pub fn for_sm_90(build: Build) -> Build {
    let mut build = build.by(Llvm::V19).offload("-fopenmp --offload-arch=sm_90");
    build.offload.push(format!("--cuda-path={}", cuda_tools().display()));
    build.offload.push(format!("--libomptarget-nvptx-bc-path={}/llvm-19/usr/lib/llvm-19/lib", target().display()));
    build.flags("-O3")
}

/// Has the stand-in driver run the kernels of the one source of `build`, wherever the program of `job` launches them.
pub fn cpu_build_of(build: &Build, job: Job) -> Job {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let library = Path::new(&job.command[0]).with_extension("so");
    let _alone = ONE_AT_A_TIME.lock();
    if !library.exists() {
        let mut command = Command::new(format!("{ROOT}/tests/standins/build-for-cpu"));
        output_of(command.env("CLANG", &build.compiler).arg(&build.sources[0]).arg(&library).args(&build.flags));
    }
    job.with_standins(&["cuda", "nvshmem"])
        .env("STANDIN_CUDA_ARCH=90")
        .set("STANDIN_CUDA_CPU_BUILDS", library.parent().unwrap())
}

pub fn with_cpu_build(build: Build, pes: usize, arguments: &str) -> Job {
    let build = for_sm_90(build);
    cpu_build_of(&build, build.on(pes, arguments))
}

#[test]
#[ignore = "needs micromamba"]
fn heat_runs_whole_when_built_with_cuda_tools_from_conda_forge() {
    let outcome = with_cpu_build(example("heat"), 2, SMALL).passes().never_says("stand-in");
    let is_checked = |way| outcome.stdout.lines().any(|line| line.contains(way) && line.ends_with("answer checked"));
    assert!([" staged ", " poc ", " symmap "].into_iter().all(is_checked), "{}", outcome.log);
}

#[test]
#[ignore = "needs micromamba"]
fn cpu_builds_keep_a_gpus_rules_when_built_with_cuda_tools_from_conda_forge() {
    let source = Path::new(ROOT).join("tests/standins/selftest/offload/cpu_builds.c");
    let job = with_cpu_build(Build::of(source).without_symmap(), 0, "").under(&["prlimit", "--core=0"]);
    job.passes().never_says("stand-in");
    let failure = |case| {
        let outcome = job.clone().arguments([case]).run().prints("the sound kernels ran");
        assert_ne!(outcome.status, Some(0), "{}", outcome.log);
        outcome
    };
    failure("unequal_captures").says(&["takes 24 bytes of parameters, and was given 16"]);
    failure("host_read").says(&["the host can't read device memory"]);
}

#[test]
#[ignore = "needs micromamba"]
fn our_ptx_passes_ptxas_from_conda_forge() {
    let cubin = scratch("our-ptx").join("kernels.cubin");
    for architecture in [70, 75, 80, 86, 89, 90] {
        let mut ptxas = Command::new(cuda_tools().join("bin/ptxas"));
        ptxas.args(words(&format!("--warning-as-error -arch sm_{architecture} -o"))).arg(&cubin);
        output_of(ptxas.arg(format!("{ROOT}/src/device/cuda/kernels.ptx")));
    }
}
