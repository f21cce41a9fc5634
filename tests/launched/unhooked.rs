//! Exchanges and collectives on maps that the hook doesn't see: with the hook off, under OpenACC, and on an AMD GPU.
//! `matrix::intel` has a vendor's real compilers.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::examples::{SMALL, example};
use crate::fortran::gfortran_with;
use crate::gcc::{gcc, on_amd_gpu};
use crate::gpu::{for_gpu, on_gpus};
use crate::halos::with_no_heap;
use crate::harness::*;
use crate::stress::seed;
use crate::tutorial;

const BY_DEVICE_ADDRESS: &str = "BY_DEVICE_ADDRESS=1";

/// The cases of unhooked.c that need the kernel file, and those that hold with it and without.
const WITH_KERNEL: &str = "the_kernel_combines_as_the_cpu_does an_array_may_be_at_any_address";
const EITHER_WAY: &str = "contiguous_pieces_need_no_kernel a_put_says_why_and_what_works an_unmap_since_the_commit_is_noticed \
    a_shorter_or_a_partial_map_is_noticed only_a_map_of_up_to_4_kib_is_taken_for_parameters a_map_that_is_too_short_is_refused";

pub fn kernel_file(extension: &str) -> PathBuf {
    let variable = match extension {
        "c" => "--variable=kernels_c",
        "cpp" => "--variable=kernels_cxx",
        _ => "--variable=kernels_fortran",
    };
    pkg_config(prefix(), variable).join(" ").into()
}

/// The object of `source`, by the compiler and the flags of `build`.
pub fn object_like(build: &Build, source: PathBuf, flags: &str) -> String {
    let mut object = Build { sources: vec![source], libraries: Vec::new(), ..build.clone() };
    object.flags.retain(|flag| flag != QUICK_LINK);
    object.flags(&format!("-c {flags}")).build().display().to_string()
}

/// Adds the C or C++ kernel file, which is compiled once for all programs of one compiler.
pub fn with_kernel(build: Build) -> Build {
    let is_cpp = build.sources[0].extension().is_some_and(|extension| extension == "cpp");
    let object = object_like(&build, kernel_file(if is_cpp { "cpp" } else { "c" }), "");
    build.after(&[&object])
}

/// How a group of tests builds and runs its programs.
pub struct Setup {
    /// Gives the build of a C or C++ program, with a kernel file if it needs one, in place of clang's.
    pub build: fn(Build) -> Build,
    /// `disabled` is what the job needs in `SYMMAP_DISABLE`, besides what the setup does.
    pub prepare: fn(job: Job, disabled: &str) -> Job,
}

impl Setup {
    pub fn job(&self, build: Build, pes: usize, arguments: &str, network: Network) -> Job {
        let job = (self.build)(build).on(pes, arguments).env("NO_HOOK=1").over(network);
        match network {
            Network::SharedMemory => (self.prepare)(job, ""),
            Network::Tcp => (self.prepare)(job.env("OMPI_MCA_btl=self,tcp"), ",shm"),
        }
    }

    /// The contract tests that make no one-sided call.
    pub fn keeps_the_contract(&self, network: Network, settings: &str) {
        let job = |name, pes, cases| self.job(program(name), pes, cases, network).env(settings);
        let halos = "two_time_levels_swap arrays_come_and_go a_base_need_not_exist a_sum_has_the_same_bits_in_any_timing \
            a_send_carries_the_values_from_before bad_halos numbers_of_arrays_that_differ calls_that_do_not_fit_the_exchange";
        let exchanges = "any_memory_will_do a_list_s_base_may_lie_before_its_array a_grid_has_26_neighbours \
            a_fast_sender_overwrites_nothing";
        let collectives =
            "allreduce a_sum_has_the_same_bits_everywhere broadcast_gather_and_all_to_all a_nan_raises_nothing";
        let seeded = |job: Job| job.env(&format!("TEST_SEED={} TEST_STEPS=7 SMALL=1", seed()));
        for job in [
            with_no_heap(job("halos.c", 3, halos)),
            job("exchange.c", 2, exchanges),
            job("collectives.c", 2, collectives),
            job("teams.c", 3, "rows_and_columns"),
            job("unhooked.c", 2, WITH_KERNEL),
            seeded(job("random_exchange.c", 3, "")),
            with_no_heap(seeded(job("random_halo.c", 2, ""))),
        ] {
            job.passes().never_says("stand-in");
        }
    }

    pub fn keeps_the_contract_by_either_address(&self, network: Network) {
        self.keeps_the_contract(network, "");
        self.keeps_the_contract(network, BY_DEVICE_ADDRESS);
    }

    pub fn tells_each_mistake(&self) {
        self.job(program("unhooked.c"), 2, EITHER_WAY, Network::SharedMemory).passes().never_says("stand-in");
    }

    /// The C and C++ examples, in the ways that make no one-sided call.
    pub fn runs_the_examples(&self, network: Network) {
        self.job(example("halo"), 3, "", network).passes().prints("PE 0 has the right answer");
        self.job(example("heat"), 3, &format!("{SMALL} --ways symmap,mpi"), network).passes().prints("answer checked");
        self.job(example("cg"), 2, "--size 20 --rounds 1", network).passes().prints("answer checked");
        let assembly = Build::of(Path::new(ROOT).join("examples/assembly.cpp"));
        self.job(assembly, 3, "20", network).passes().prints("symmap: correct on 3 ranks");
        tutorial::prints_the_right_answer("2_team", self.job(tutorial::in_c("2_team"), 2, "", network));
    }
}

fn with_hook_off(job: Job, disabled: &str) -> Job {
    job.env(&format!("SYMMAP_DISABLE=hook{disabled}"))
}

const CLANG: Setup = Setup { build: with_kernel, prepare: with_hook_off };

/// symmap's own kernels pack, as they would under NVIDIA's or Cray's compilers.
const STAND_IN_GPU: Setup = Setup {
    build: |build| for_gpu(build.sources[0].to_str().unwrap(), Llvm::V22),
    prepare: |job, disabled| on_gpus(with_hook_off(job, disabled)).env("ON_GPU=1"),
};

fn with_no_kernel_file(cases: &str) -> Job {
    with_hook_off(program("unhooked.c").on(2, cases), "").env("NO_HOOK=1")
}

fn clang_keeps_the_contract_with_the_hook_off(network: Network, settings: &str) {
    CLANG.keeps_the_contract(network, settings);
}
variants!(clang_keeps_the_contract_with_the_hook_off:
    on_a_node(Network::SharedMemory, ""),
    on_tcp(Network::Tcp, ""),
    on_an_mpi_that_takes_device_memory(Network::SharedMemory, "SYMMAP_GPU_MPI=force WITH_MPI=1");
    matrix: by_device_address(Network::SharedMemory, BY_DEVICE_ADDRESS), on_tcp_by_device_address(Network::Tcp, BY_DEVICE_ADDRESS)
);

fn the_examples_run_with_the_hook_off(network: Network) {
    CLANG.runs_the_examples(network);
}
variants!(the_examples_run_with_the_hook_off: on_a_node(Network::SharedMemory); matrix: on_tcp(Network::Tcp));

fn the_stand_in_gpu_keeps_the_contract_with_the_hook_off(network: Network, settings: &str) {
    STAND_IN_GPU.keeps_the_contract(network, settings);
}
variants!(the_stand_in_gpu_keeps_the_contract_with_the_hook_off:
    on_a_node(Network::SharedMemory, "");
    matrix: by_device_address(Network::SharedMemory, BY_DEVICE_ADDRESS), on_tcp(Network::Tcp, "")
);

#[test]
fn each_mistake_has_its_own_message() {
    CLANG.tells_each_mistake();
    STAND_IN_GPU.tells_each_mistake();
    let without_kernel = format!("{EITHER_WAY} a_missing_kernel_file_is_named");
    with_no_kernel_file(&without_kernel).passes();
    let unknown_gpu = on_gpus(for_gpu("unhooked.c", Llvm::V22).on(2, &without_kernel)).env("NO_HOOK=1");
    with_hook_off(unknown_gpu, ",cuda").passes().never_says("stand-in");
}

#[test]
fn a_kernel_file_that_was_compiled_with_no_offloading_is_refused() {
    let object = object_like(&program("unhooked.c").offload("-fopenmp"), kernel_file("c"), "");
    let job = program("unhooked.c").after(&[&object]).on(2, "a_kernel_file_with_no_offloading_is_refused");
    with_hook_off(job, "").passes();
}

#[test]
fn a_step_has_one_launch_to_pack_and_one_to_unpack() {
    let object = object_like(&program("unhooked.c"), kernel_file("c"), "-Dsymmap_kernels_1=counted_kernel");
    let job = program("unhooked.c").flags("-DCOUNTS_LAUNCHES").after(&[&object]).on(3, "a_step_has_two_launches");
    with_hook_off(job, "").passes();
}

/// The runtime is the real one, but for the name of that function.
#[test]
fn a_runtime_with_no_omp_get_mapped_ptr_never_gives_the_host_s_copy() {
    let listing = output_of(Command::new("ldd").env_remove("LD_LIBRARY_PATH").arg(program("unhooked.c").build()));
    let library = Path::new(listing.split_whitespace().find(|word| word.contains("/libomptarget.so")).unwrap());
    let mut bytes = std::fs::read(library).unwrap();
    let name = b"\0omp_get_mapped_ptr\0";
    let start = bytes.windows(name.len()).position(|window| window == name).unwrap();
    bytes[start + 1] = b'x';
    let folder = scratch("no mapped pointer");
    std::fs::write(folder.join(library.file_name().unwrap()), bytes).unwrap();
    let path = std::env::join_paths([&folder, library.parent().unwrap()]).unwrap();
    with_no_kernel_file("a_copy_that_cannot_be_found_is_an_error").set("LD_LIBRARY_PATH", path).passes();
}

#[test]
fn a_runtime_that_is_linked_statically_never_gives_the_host_s_copy() {
    let build = gcc("unhooked.c").before(&["-l:libgomp.a", "-ldl"]);
    let job = |build: Build, case| with_no_heap(build.on(2, case));
    let case = "a_copy_that_cannot_be_found_is_an_error";
    on_gpus(job(build.clone().flags("-Wl,-u,omp_get_num_devices"), case)).passes();
    on_gpus(job(build.clone(), case)).run().fails().says(&["lacks the routines of OpenMP 4.5"]);
    // With no device, such a program has no maps to miss.
    job(build, "plain_memory_needs_no_device").env("OMP_TARGET_OFFLOAD=default").passes();
}

#[test]
fn a_vendor_s_runtime_beside_the_program_s_own_leaves_the_hook_on() {
    // Only its name matters here.
    let library = program("foreign.c").shared().flags("-DALONE -Wl,-soname,libnvomp.so").build();
    for build in [example("ring"), gcc(example("ring").sources[0].to_str().unwrap())] {
        build.on(2, "").preloading(&library).passes().prints("PE 0 got 1");
    }
}

#[test]
fn under_unified_shared_memory_an_address_is_used_as_it_is() {
    let job = with_hook_off(program("unified_memory.c").on(2, ""), "");
    job.passes();
    with_no_heap(job).passes();
}

#[test]
fn rust_and_symmap_run_refuse_to_make_maps_symmetric() {
    with_hook_off(Job::new(rust_example("rust_api"), 2).arguments(["maps"]), "")
        .run()
        .fails()
        .says(&["all maps are local"]);
    let run = prefix().join("bin/symmap").display().to_string();
    let unchanged =
        program("unchanged.c").without_symmap().before(&["-lmpi"]).on(2, "only_start").under(&[&run, "run"]);
    with_hook_off(unchanged, "").run().fails().says(&["symmap run is for making maps symmetric", "all maps are local"]);
}

#[test]
fn openacc_s_arrays_work_from_c_and_from_fortran() {
    let job = on_gpus(gcc("openacc.c").offload("-fopenacc -foffload=disable").on(3, ""));
    job.passes().never_says("stand-in");
    with_no_heap(job).passes().never_says("stand-in");
    let fortran = gfortran_with("-fopenacc", "tests/programs/mapped_arrays.F90");
    on_gpus(fortran.on(3, "")).passes().never_says("stand-in");
}

#[test]
fn gcc_compiles_both_kernel_files() {
    let build = gfortran_with("", "tests/programs/mapped_arrays.F90");
    build.on(2, "").passes();
    // GCC builds no kernels for the CPU, so the file is only compiled.
    object_like(&build, kernel_file("f90"), "");
    object_like(&gcc("unhooked.c"), kernel_file("c"), "-std=c99 -Wpedantic -Wconversion -Wshadow");
}

#[test]
fn an_amd_gpu_s_addresses_are_recognised() {
    let cases = "contiguous_pieces_need_no_kernel a_missing_kernel_file_is_named a_map_that_is_too_short_is_refused";
    for settings in ["", BY_DEVICE_ADDRESS] {
        let job = |name, cases| on_amd_gpu(gcc(name).on(2, cases)).env("NO_HOOK=1").env(settings);
        with_no_heap(job("unhooked.c", cases)).passes().never_says("stand-in");
        job("collectives.c", "allreduce broadcast_gather_and_all_to_all")
            .env("ON_GPU=1")
            .passes()
            .never_says("stand-in");
    }
}

mod matrix {
    use super::*;
    use crate::matrix::builds::from_conda_forge;
    use crate::matrix::cpu_builds::{cpu_build_of, for_sm_90};

    /// The program's kernel packs, and the host can't read the device's memory.
    const UNKNOWN_GPU: Setup = Setup {
        build: |build| with_kernel(for_sm_90(build)),
        prepare: |job, disabled| {
            let kernels = Build { sources: vec![kernel_file("c")], ..for_sm_90(program("unhooked.c")) };
            cpu_build_of(&kernels, with_hook_off(job, &format!(",cuda{disabled}"))).env("ON_GPU=1")
        },
    };

    #[test]
    #[ignore = "needs micromamba"]
    fn the_program_s_kernel_packs_on_the_stand_in_gpu_with_cuda_tools_from_conda_forge() {
        UNKNOWN_GPU.keeps_the_contract_by_either_address(Network::SharedMemory);
        UNKNOWN_GPU.keeps_the_contract(Network::Tcp, "");
        UNKNOWN_GPU.tells_each_mistake();
    }

    #[test]
    #[ignore = "needs micromamba"]
    fn only_an_mpi_that_takes_device_memory_gets_it_with_cuda_tools_from_conda_forge() {
        let aware = program("aware_mpi.c").shared().build();
        let job = with_no_heap(UNKNOWN_GPU.job(
            program("halos.c"),
            2,
            "arrays_come_and_go numbers_of_arrays_that_differ",
            Network::Tcp,
        ));
        assert_eq!(job.clone().preloading(&aware).passes().stdout, "");
        job.preloading(&aware).env("SYMMAP_GPU_MPI=force").passes().prints("MPI was given GPU memory");
    }

    #[test]
    fn the_kernel_file_compiles_for_amd_gpus() {
        for architecture in ["gfx90a", "gfx942"] {
            let build =
                program("unhooked.c").offload(&format!("-fopenmp --offload-arch={architecture} -nogpulib -nogpuinc"));
            let object = std::fs::read(object_like(&build, kernel_file("c"), "-fopenmp-version=45")).unwrap();
            assert!(object.windows(architecture.len()).any(|window| window == architecture.as_bytes()));
        }
    }

    #[test]
    #[ignore = "needs micromamba"]
    fn the_hsa_stand_in_declares_what_the_header_from_conda_forge_does() {
        let numbers = Build::of(Path::new(ROOT).join("tests/standins/selftest/offload/hsa_numbers.c")).offload("");
        let folder = from_conda_forge("rocr-runtime=6");
        let real = numbers.clone().flags(&format!("-DWITH_REAL_HEADER -isystem{}/include", folder.display()));
        let [ours, real] = [numbers, real].map(|build| build.without_symmap().on(0, "").passes().stdout);
        assert!(ours.contains("agentOwner"));
        assert_eq!(ours, real);
    }
}
