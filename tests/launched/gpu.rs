//! The heap on a GPU: stock libomptarget's CUDA plugin, on the stand-in driver and the stand-in NVSHMEM.

use std::path::PathBuf;
use std::sync::LazyLock;

use crate::harness::*;

/// The stand-in runs no kernel, so these programs hold data directives alone.
pub fn for_gpu(name: &str, llvm: Llvm) -> Build {
    let offload = "-fopenmp --offload-arch=sm_52 -nogpulib -nogpuinc -fopenmp-target-jit";
    program(name).by(llvm).offload(offload).before(&["-lomptarget"])
}

/// Four host-offload devices, and then the GPUs.
fn for_both(llvm: Llvm) -> Build {
    let both = "-fopenmp -fopenmp-targets=nvptx64-nvidia-cuda,x86_64-pc-linux-gnu -nogpulib -nogpuinc \
        -Xopenmp-target=nvptx64-nvidia-cuda -march=sm_52";
    let bitcode = match llvm {
        Llvm::V19 => "-fopenmp-target-jit",
        Llvm::V22 => "-foffload-lto -Xoffload-linker-nvptx64-nvidia-cuda --lto-emit-llvm",
    };
    program("gpu.c").by(llvm).offload(&format!("{both} {bitcode}")).before(&["-lomptarget"])
}

fn on_gpus(job: Job) -> Job {
    job.with_standins(&["cuda", "nvshmem"])
}

fn gpu(pes: usize, case: &str) -> Job {
    on_gpus(for_gpu("gpu.c", Llvm::V22).on(pes, case))
}

pub fn cuda_kernel(pes: usize) -> Job {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| rust_example("cuda_kernel"));
    Job::new(&*PROGRAM, pes)
}

#[test]
fn nvshmem_keeps_the_contract() {
    for (llvm, pes) in [(Llvm::V22, 1), (Llvm::V22, 2), (Llvm::V22, 3), (Llvm::V19, 2)] {
        let job = on_gpus(for_gpu("rma.c", llvm).on(pes, "all")).env("ON_GPU=2 STANDIN_CUDA_DEVICES=2");
        job.passes().prints("is near");
        if pes > 1 {
            job.env("STANDIN_NVSHMEM_NETWORK=2").over(Network::Tcp).passes().prints("is far");
        }
    }
    let over_mpi = on_gpus(for_gpu("rma.c", Llvm::V22).flags("-DWITH_MPI").on(2, "all"));
    over_mpi.env("ON_GPU=1 STANDIN_NVSHMEM_NETWORK=1 NVSHMEM_DISABLE_CUDA_VMM=1").passes();
}

#[test]
fn the_proof_of_concept_s_programs_run_unchanged() {
    for (llvm, pes) in [(Llvm::V22, 1), (Llvm::V22, 2), (Llvm::V19, 3)] {
        let job = on_gpus(for_gpu("poc.cpp", llvm).on(pes, "all"));
        job.passes();
        job.env("STANDIN_NVSHMEM_NETWORK=1").passes();
    }
}

#[test]
fn plain_openshmem_calls_are_routed_by_address() {
    gpu(3, "plain_openshmem_is_routed").passes();
    gpu(2, "plain_openshmem_is_routed").env("STANDIN_NVSHMEM_NETWORK=2").passes();
    gpu(1, "a_plain_atomic_is_an_error")
        .run()
        .fails()
        .says(&["error in shmem_long_atomic_add: NVSHMEM has no atomics"]);
    gpu(1, "an_atomic_on_a_context_is_an_error")
        .run()
        .fails()
        .says(&["shmem_ctx_int_atomic_compare_swap: NVSHMEM has no"]);
    gpu(1, "releasing_a_lock_completes_transfers").passes();
    gpu(1, "a_plain_put_is_checked")
        .run()
        .fails()
        .says(&["error in shmem_long_put: 16 bytes at offset 0 go past the end"]);
}

#[test]
fn the_hook_catches_device_memory_alone() {
    for llvm in BOTH_LLVMS {
        on_gpus(for_gpu("gpu.c", llvm).on(0, "only_device_memory_is_caught")).env("STANDIN_CUDA_DEVICES=2").passes();
    }
}

#[test]
fn small_local_blocks_cost_no_more_driver_allocations_than_stock() {
    for llvm in BOTH_LLVMS {
        let count =
            |build: Build| -> u64 { on_gpus(build.on(0, "small_local_maps")).passes().stdout.trim().parse().unwrap() };
        let (ours, stock) =
            (count(for_gpu("gpu.c", llvm)), count(for_gpu("gpu.c", llvm).flags("-DSTOCK").without_symmap()));
        assert!((1..=stock).contains(&ours) && stock < 100, "{ours} against {stock} on {llvm:?}");
    }
}

#[test]
fn idle_small_blocks_make_room_for_a_large_one() {
    gpu(0, "idle_blocks_make_room").env("STANDIN_CUDA_MEMORY=16M").passes();
}

#[test]
fn device_numbers_find_their_gpus_beside_host_devices() {
    for llvm in BOTH_LLVMS {
        let job = on_gpus(for_both(llvm).on(3, "the_heap_follows_the_device")).env("STANDIN_CUDA_DEVICES=3");
        job.clone().env("DEVICES=645").passes();
        job.clone().env("DEVICES=302 OMP_DEFAULT_DEVICE=4").passes();
        job.env("DEVICES=405").run().fails().says(&["on a GPU", "Choose a GPU on every PE, or on none"]);
    }
}

#[test]
fn every_pe_stops_with_the_cause_and_the_cure() {
    let stops = |job: Job, parts: &[&str]| job.run().fails().says(parts).never_says("stand-in");
    let map = || gpu(3, "map_one");
    map().passes();
    stops(map().with_standins(&[]), &["has no offload device", "whose driver is installed"]);
    stops(map().with_standins(&["cuda"]), &["on all 3 PEs", "needs NVSHMEM 3", "LD_LIBRARY_PATH"]);
    stops(
        map().env_on(1, "STANDIN_CUDA_MEMORY=4G"),
        &["on PE 1, CUDA device 0 has", "on each of 3 PE(s)", "Lower SYMMAP_HEAP_SIZE"],
    );
    stops(map().env("SYMMAP_HEAP_SIZE=200G"), &["NVSHMEM_MAX_MEMORY_PER_GPU"]);
    for (failure, parts) in [
        ("uniqueid", ["nvshmemx_get_uniqueid failed", "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME"]),
        ("bootstrap:2", ["PE 2: error: NVSHMEM failed to start", "code 7"]),
        ("init:1", ["PE 1: error: NVSHMEM failed to start", "status 1"]),
        ("renumber", ["NVSHMEM calls this process PE 1 of 3, but it is PE 0", "wrong PE"]),
        ("malloc", ["NVSHMEM's heap has no room", "Lower SYMMAP_HEAP_SIZE"]),
    ] {
        stops(map().set("STANDIN_NVSHMEM_FAIL", failure), &parts);
    }
    gpu(1, "a_driver_failure_is_an_error").passes();
}

#[test]
fn rows_are_copied_one_by_one_where_the_driver_refuses_their_pitch() {
    on_gpus(for_gpu("rma.c", Llvm::V22).on(2, "all")).env("ON_GPU=1 STANDIN_CUDA_FAIL=cuMemcpy2DAsync_v2:0:1").passes();
}

#[test]
fn memory_is_checked_again_after_the_start_unless_the_heap_is_fixed() {
    // The check before the start allows one granule for NVSHMEM's own buffers, and the stand-in's take four.
    let job = gpu(1, "map_one").env("NVSHMEM_CUMEM_GRANULARITY=64M STANDIN_CUDA_MEMORY=1200M");
    job.run().fails().says(&["CUDA device 0 has", "Lower SYMMAP_HEAP_SIZE"]).never_says("stand-in");
    gpu(1, "map_one").env("NVSHMEM_DISABLE_CUDA_VMM=1 STANDIN_CUDA_MEMORY=2100M").passes();
}

#[test]
fn a_program_may_start_nvshmem_itself_and_end_it_before_or_after_symmap() {
    for ending in ["finalize_symmap_first", "end_nvshmem", ""] {
        gpu(1, &format!("use_the_program_s_nvshmem {ending}")).passes().never_says("stand-in");
    }
}

#[test]
fn a_rust_program_launches_its_own_kernel_on_a_symmetric_buffer() {
    let job = on_gpus(cuda_kernel(3)).env("STANDIN_CUDA_DEVICES=2");
    for job in [job.clone(), job.env("STANDIN_NVSHMEM_NETWORK=2")] {
        job.passes().never_says("stand-in").prints("PE 1 on GPU 1 got what the kernel of PE 0 wrote");
    }
}

#[test]
#[ignore = "needs a machine with no NVIDIA driver"]
fn with_no_driver_every_pe_of_a_rust_program_gets_the_cause_and_the_cure() {
    // The launcher would end the others as soon as one PE has failed.
    let job = cuda_kernel(2).under(&["sh", "-c", r#""$0"; echo "status $?" >&2; sleep 1; exit 1"#]);
    let outcome = job.run().fails().says_times("status 1\n", 2);
    outcome.says_times("there is no CUDA driver", 2).says_times("Install NVIDIA's driver", 2);
}
