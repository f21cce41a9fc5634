//! The heap on a GPU: stock libomptarget's CUDA plugin, on the stand-in driver and the stand-in NVSHMEM.

use crate::harness::*;

/// The stand-in runs no kernel, so these programs hold data directives alone.
fn for_gpu(name: &str, llvm: Llvm) -> Build {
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
