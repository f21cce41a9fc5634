//! Memory kinds: the registry, the unified heap and pinned ranges.

use std::process::Command;

use crate::harness::*;

const POLICY: &str = "LIBOMPTARGET_LOCK_MAPPED_HOST_BUFFERS";

/// A case of a program that has no OpenMP, with no launcher. Any real GPU is hidden.
fn plain(name: &str, case: &str) -> Job {
    Build { compiler: "cc".into(), ..program(name) }.offload("-pthread").on(0, case).env("CUDA_VISIBLE_DEVICES=-1")
}

fn on_host_device(llvm: Llvm, cases: &str) -> Job {
    program("memory_openmp.c").by(llvm).on(0, cases).env("CUDA_VISIBLE_DEVICES=-1")
}

fn with_two_gpus(job: Job) -> Job {
    job.with_standins(&["cuda"]).env("STANDIN_CUDA_DEVICES=2 STANDIN_CUDA_HOST_ALIAS=1")
}

fn on_cuda_device(llvm: Llvm, cases: &str) -> Job {
    let offload = "-fopenmp --offload-arch=sm_52 -nogpulib -nogpuinc -fopenmp-target-jit -DNO_KERNELS";
    with_two_gpus(program("memory_openmp.c").by(llvm).offload(offload).before(&["-lomptarget"]).on(0, cases))
}

/// Demands also that the stand-ins saw no misuse.
#[track_caller]
fn passes(job: Job) -> Outcome {
    job.passes().never_says("stand-in")
}

#[test]
fn the_stand_ins_pass_their_own_test() {
    Job::new(standins().join("selftest"), 0).run().succeeds().prints("ok");
}

#[test]
fn kinds_and_pins_work_without_cuda() {
    for name in ["memory_kinds.c", "memory_pins.c"] {
        passes(plain(name, "all")).prints("without CUDA");
    }
}

#[test]
fn kinds_and_pins_work_on_the_driver() {
    for name in ["memory_kinds.c", "memory_pins.c"] {
        passes(plain(name, "all").with_standins(&["cuda"])).prints("with CUDA");
        passes(with_two_gpus(plain(name, "all"))).prints("with CUDA");
    }
}

#[test]
fn a_driver_with_no_gpu_counts_as_no_cuda() {
    passes(plain("memory_kinds.c", "all").with_standins(&["cuda"]).env("STANDIN_CUDA_DEVICES=0"))
        .prints("without CUDA");
}

#[test]
fn a_broken_driver_is_an_error() {
    passes(with_two_gpus(plain("memory_driver.c", "broken_driver")).env("STANDIN_CUDA_FAIL=cuInit:0:999"));
    // A library of the driver's name that has none of its functions.
    let folder = scratch("empty-driver");
    output_of(Command::new("cc").args(["-shared", "-x", "c", "/dev/null", "-o"]).arg(folder.join("libcuda.so")));
    passes(plain("memory_driver.c", "broken_driver").set("LD_LIBRARY_PATH", folder));
}

#[test]
fn a_failure_of_the_driver_changes_nothing() {
    for case in ["failed_blocks", "failed_pins"] {
        passes(with_two_gpus(plain("memory_driver.c", case)));
    }
}

#[test]
fn a_range_is_registered_once_for_all_its_pins() {
    passes(with_two_gpus(plain("memory_driver.c", "one_registration")));
}

#[test]
fn without_openmp_a_device_is_a_cuda_ordinal_and_the_thread_keeps_its_context() {
    passes(with_two_gpus(plain("memory_driver.c", "ordinals")));
}

#[test]
fn with_openmp_a_device_is_its_device_number() {
    let offload = format!(
        "-fopenmp -fopenmp-targets=nvptx64-nvidia-cuda,{}-pc-linux-gnu -nogpulib -nogpuinc -DNO_KERNELS -foffload-lto \
         -Xopenmp-target=nvptx64-nvidia-cuda -march=sm_52 -Xoffload-linker-nvptx64-nvidia-cuda --lto-emit-llvm",
        std::env::consts::ARCH
    );
    passes(with_two_gpus(
        program("memory_openmp.c").offload(&offload).before(&["-lomptarget"]).on(0, "device_numbers"),
    ));
}

#[test]
fn the_unified_heap_never_touches_its_pages() {
    passes(plain("memory_pages.c", "untouched"));
}

#[test]
fn the_unified_heap_grows_contiguously() {
    passes(plain("memory_pages.c", "contiguous"));
}

#[test]
fn a_failed_mmap_gives_null() {
    passes(plain("memory_pages.c", "no_address_space"));
}

#[test]
fn racing_threads_grow_the_heap_once() {
    for _ in 0..10 {
        passes(plain("memory_pages.c", "racing_growth").with_standins(&["hsa"]));
    }
}

#[test]
fn new_pages_are_coarse_grained_where_hsa_has_a_gpu() {
    let job = |case| plain("memory_pages.c", case).with_standins(&["hsa"]);
    passes(job("coarse_grained"));
    passes(job("hsa_without_a_gpu").env("STANDIN_HSA_FAIL=hsa_init:0:4104"));
    passes(job("broken_hsa").env("STANDIN_HSA_FAIL=hsa_init:0:4096"));
}

#[test]
fn a_pin_over_the_lock_limit_changes_nothing() {
    passes(plain("memory_pages.c", "low_limit"));
}

fn the_device_kind_is_the_offload_device_s_memory_and_maps_can_use_a_kind(llvm: Llvm) {
    passes(on_host_device(llvm, "maps_in_the_unified_heap device_kind"));
    passes(on_cuda_device(llvm, "maps_in_the_unified_heap device_kind"));
    // The other kinds need no hook, and so work where the runtime's pool keeps it from seeing every block.
    passes(on_cuda_device(llvm, "a_pinned_block").env("LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD=8192"));
}
with_each_llvm!(the_device_kind_is_the_offload_device_s_memory_and_maps_can_use_a_kind);

#[test]
fn free_and_kind_of_serve_symmetric_blocks() {
    program("memory_openmp.c").on(2, "symmetric_blocks").passes();
}

fn mapped_buffers_are_pinned_when_the_policy_asks(llvm: Llvm) {
    for job in [on_host_device, on_cuda_device] {
        for policy in ["on", "MANDATORY"] {
            passes(job(llvm, "maps_pin maps_and_pins_keep_their_own_references").set(POLICY, policy));
        }
        passes(job(llvm, "maps_do_not_pin"));
        passes(job(llvm, "maps_do_not_pin").set(POLICY, "off"));
    }
}
with_each_llvm!(mapped_buffers_are_pinned_when_the_policy_asks);

#[test]
fn an_invalid_policy_is_off_with_one_warning() {
    let outcome = on_host_device(Llvm::V22, "maps_do_not_pin").set(POLICY, "always").run().succeeds();
    outcome.says(&[POLICY, "\"always\"", "off, on or mandatory", "counts as off"]).says_times("symmap: warning", 1);
}

#[test]
fn a_best_effort_pin_that_failed_is_passed_over_and_never_undone() {
    passes(on_host_device(Llvm::V22, "a_map_over_the_limit").set(POLICY, "on"));
    for failure in ["cuMemHostRegister_v2:0:2", "cuMemHostUnregister:0:999"] {
        passes(on_cuda_device(Llvm::V22, "one_map one_map").set(POLICY, "on").set("STANDIN_CUDA_FAIL", failure));
    }
}

#[test]
fn a_mandatory_failure_ends_the_job() {
    let fails = |job: Job, cause| job.set(POLICY, "mandatory").run().fails().says(&[POLICY, "is mandatory", cause]);
    assert_eq!(fails(on_host_device(Llvm::V22, "a_map_over_the_limit"), "RLIMIT_MEMLOCK").stdout, "");
    for function in ["cuMemHostRegister_v2", "cuMemHostUnregister"] {
        fails(on_cuda_device(Llvm::V22, "one_map").set("STANDIN_CUDA_FAIL", format!("{function}:0:999")), function);
    }
    // A newer driver may give a status that no binding knows.
    let job = on_cuda_device(Llvm::V22, "one_map").env("STANDIN_CUDA_FAIL=cuMemHostRegister_v2:0:4242");
    fails(job, "failed with an unknown error (4242)");
    let unhooked = on_host_device(Llvm::V22, "one_map").env("LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD=8192");
    fails(unhooked, "can't see what is mapped");
}

mod matrix {
    use super::*;

    #[test]
    fn flang_allocates_from_the_four_slots() {
        let build =
            Build { compiler: "flang-22".into(), flags: vec![], offload: vec![], ..program("memory_flang.f90") };
        let job = build.on(0, "").env("CUDA_VISIBLE_DEVICES=-1");
        let on_gpu =
            job.clone().with_standins(&["cuda"]).run().succeeds().says_times("symmap: warning: can't allocate", 1);
        let lines = |middle| {
            format!(
                "slot 0: kind -1, then -1\nslot 1: kind 2, then -1\n{middle}slot 4: kind 5, then -1\nslot 4: failed, allocated F\n"
            )
        };
        assert_eq!(on_gpu.stdout, lines("slot 2: kind 3, then -1\nslot 3: kind 4, then -1\n"));
        let on_host = job.run().succeeds().says(&["no offload device", "managed memory needs CUDA"]);
        assert_eq!(on_host.stdout, lines("slot 2: failed, allocated F\nslot 3: failed, allocated F\n"));
    }
}
