//! Intel's real compilers, on their OpenCL device on the CPU. It has its own copies of maps, and compiles SPIR-V kernels.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::harness::*;
use crate::unhooked::{Setup, kernel_file, object_like, with_kernel};

const OFFLOAD: &str = "-fiopenmp -fopenmp-targets=spir64";

fn fetch(compiler: &str) -> PathBuf {
    let folder = target().join("intel").join(compiler);
    output_of(Command::new(format!("{ROOT}/scripts/fetch-intel")).arg(compiler).arg(&folder));
    folder
}

static ICX: LazyLock<PathBuf> = LazyLock::new(|| fetch("icx"));
static IFX: LazyLock<PathBuf> = LazyLock::new(|| fetch("ifx"));

/// The PEs get the runtime in `folder`, but the launcher must not.
fn on_device_of(folder: &Path, job: Job, disabled: &str) -> Job {
    let libraries = format!("LD_LIBRARY_PATH={}/lib", folder.display());
    let job = job.under(&["env", &libraries]).set("OCL_ICD_VENDORS", folder.join("etc/OpenCL/vendors"));
    job.env("LIBOMPTARGET_PLUGIN=OPENCL LIBOMPTARGET_DEVICETYPE=cpu")
        .set("SYMMAP_DISABLE", disabled.trim_start_matches(','))
}

fn icx(mut build: Build) -> Build {
    let is_cpp = build.flags[0].starts_with("--driver-mode");
    build.flags.retain(|flag| !flag.starts_with("--driver-mode"));
    let compiler = ICX.join(if is_cpp { "bin/icpx" } else { "bin/icx" }).display().to_string();
    // The tests' own models need IEEE arithmetic.
    Build { compiler, ..build }.offload(OFFLOAD).flags("-g0 -fp-model=precise")
}

const C: Setup =
    Setup { build: |build| with_kernel(icx(build)), prepare: |job, disabled| on_device_of(&ICX, job, disabled) };

fn ifx_alone(source: &str) -> Build {
    let compiler = IFX.join("bin/ifx").display().to_string();
    let flags = words("-O1");
    Build { compiler, flags, ..Build::of(Path::new(ROOT).join(source)) }.offload(OFFLOAD)
}

/// A build with symmap's module and the Fortran kernel file, which must be standard Fortran and give no warning.
fn ifx(source: &str) -> Build {
    let mpi = |what| words(&output_of(Command::new("mpifort").arg(what)));
    let mut build = ifx_alone(source);
    let strict = "-stand f18 -warn all -warn errors";
    let module = object_like(&build, prefix().join("include/symmap.f90"), strict);
    let kernel = object_like(&build, kernel_file("f90"), strict);
    let headers = mpi("--showme:compile").join(" ");
    let mpi_modules = object_like(&build, Path::new(ROOT).join("tests/programs/mpi_modules.f90"), &headers);
    build
        .flags
        .extend([&module, &mpi_modules].map(|object| format!("-I{}", Path::new(object).parent().unwrap().display())));
    build.libraries.push("-lmpi_mpifh".into());
    build.flags(QUICK_LINK).after(&[&module, &kernel, &mpi_modules])
}

const FORTRAN: Setup = Setup { build: |build| build, prepare: |job, disabled| on_device_of(&IFX, job, disabled) };

#[test]
#[ignore = "needs micromamba"]
fn icx_from_conda_forge_keeps_the_contract_on_a_node() {
    C.keeps_the_contract_by_either_address(Network::SharedMemory);
    C.tells_each_mistake();
}

#[test]
#[ignore = "needs micromamba"]
fn icx_from_conda_forge_keeps_the_contract_on_tcp() {
    C.keeps_the_contract_by_either_address(Network::Tcp);
}

#[test]
#[ignore = "needs micromamba"]
fn icx_and_icpx_from_conda_forge_run_the_examples() {
    for network in BOTH_NETWORKS {
        C.runs_the_examples(network);
        C.job(program("header.cpp"), 3, "", network).passes();
    }
}

#[test]
#[ignore = "needs micromamba"]
fn ifx_from_conda_forge_runs_the_examples_and_keeps_the_contract() {
    for network in BOTH_NETWORKS {
        let run = |source, pes| FORTRAN.job(ifx(source), pes, "", network).env("OMP_NUM_THREADS=1").passes();
        run("examples/halo.f90", 3).prints("correct on 3 ranks");
        run("examples/fft3d.f90", 4).prints("symmap: correct on 2 x 2 ranks");
        let tutorial = FORTRAN.job(ifx("examples/tutorial/2_team.f90"), 2, "", network);
        crate::tutorial::prints_the_right_answer("2_team", tutorial);
        for name in ["mapped_arrays.F90", "halos.f90", "teams.F90"] {
            FORTRAN.job(ifx(&format!("tests/programs/{name}")), 3, "", network).passes();
        }
    }
}

/// The C programs have the harder cases. ifx links them, as its runtime is the newer.
#[test]
#[ignore = "needs micromamba"]
fn the_fortran_kernel_of_ifx_from_conda_forge_keeps_the_contract() {
    let linked_by_ifx = |build: Build| {
        let program = object_like(&icx(build.clone()), build.sources[0].clone(), "");
        let linker = ifx_alone("");
        let kernel = object_like(&linker, kernel_file("f90"), "");
        Build { sources: vec![kernel.into(), program.into()], ..linker }.flags("-nofor-main").flags(QUICK_LINK)
    };
    Setup { build: linked_by_ifx, ..FORTRAN }.keeps_the_contract(Network::SharedMemory, "");
}

#[test]
#[ignore = "needs micromamba"]
fn doctor_knows_the_runtime_of_icx_from_conda_forge() {
    let doctor = Job::new(prefix().join("bin/symmap"), 2).arguments(["doctor"]);
    let job = on_device_of(&ICX, doctor, "").set("SYMMAP_LIBOMPTARGET", ICX.join("lib/libomptarget.so"));
    job.passes().prints("Intel's compilers").prints("symmap_kernels.c").prints("not available: symmetric maps");
}
