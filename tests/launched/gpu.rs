//! The heap on a GPU: stock libomptarget's CUDA plugin and GCC's, on the stand-in driver alone.

use std::process::Command;

use crate::gcc::gcc;
use crate::harness::*;

/// These programs hold data directives alone, and so need none of NVIDIA's tools.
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

pub fn on_gpus(job: Job) -> Job {
    job.with_standins(&["cuda"])
}

pub fn gpu(pes: usize, case: &str) -> Job {
    on_gpus(for_gpu("gpu.c", Llvm::V22).on(pes, case))
}

pub fn cuda_kernel(pes: usize) -> Job {
    Job::new(rust_example("cuda_kernel"), pes)
}

/// How the GPUs of a node may stand to each other.
pub const OWN_GPUS: &str = "ON_GPU=2 STANDIN_CUDA_DEVICES=2";
pub const NO_PEER_ACCESS: &str = "ON_GPU=2 STANDIN_CUDA_DEVICES=2 STANDIN_CUDA_PEERS=0";

pub fn on_driver(name: &str, pes: usize, cases: &str) -> Job {
    on_gpus(for_gpu(name, Llvm::V22).on(pes, cases)).env("ON_GPU=1")
}

#[test]
fn the_driver_keeps_the_contract() {
    on_driver("rma.c", 1, "all").passes();
    on_driver("rma.c", 2, "all").env(NO_PEER_ACCESS).over(Network::Tcp).passes().prints("is far");
    on_gpus(for_gpu("poc.cpp", Llvm::V22).on(2, "all")).passes();
}

fn the_driver_keeps_the_contract_between_gpus(llvm: Llvm) {
    on_gpus(for_gpu("rma.c", llvm).on(3, "all")).env(OWN_GPUS).passes().prints("is near");
}
with_each_llvm!(the_driver_keeps_the_contract_between_gpus);

#[test]
fn the_heap_works_with_clang_and_with_gcc() {
    on_driver("gpu_heap.c", 3, "all").env(OWN_GPUS).passes().never_says("stand-in");
    on_driver("gpu_heap.c", 2, "all").env(NO_PEER_ACCESS).passes().never_says("stand-in");
    on_gpus(gcc("gpu_heap.c").on(2, "all")).passes().never_says("stand-in");
}

#[test]
fn gpus_that_are_hidden_from_each_other_have_exchanges_but_no_puts() {
    let hidden = |name, cases| on_driver(name, 2, cases).env_on(1, "STANDIN_CUDA_FIRST=1").run();
    hidden("gpu_exchange.c", "all").succeeds().says(&["goes through the host", "--gpu-bind=none"]);
    hidden("gpu_libraries.c", "a_put_reaches_the_next_gpu")
        .fails()
        .says(&["can't reach the GPU of PE", "--gpu-bind=none"]);
}

#[test]
fn the_kernels_do_what_the_cpu_does() {
    // Here the OpenMP devices are all CPUs.
    on_gpus(program("gpu_exchange.c").on(2, "the_driver_s_own_memory_will_do")).passes();
    for gpus in [OWN_GPUS, NO_PEER_ACCESS] {
        on_driver("gpu_exchange.c", 3, "all").env(gpus).passes().never_says("stand-in");
    }
}

#[test]
fn a_halo_of_26_pieces_costs_two_launches_on_every_route() {
    let halo = |pes| on_driver("gpu_watched.c", pes, "a_halo_costs_two_launches").env("SYMMAP_STATS=1");
    // In its 5 steps, each PE sends 5,120 bytes to others and 6,720 to itself.
    let moves = |job: Job, how: &str| job.run().succeeds().says(&[how]);
    moves(halo(3).env(OWN_GPUS), "moved: 0 bytes by shared memory, 0 bytes by the network, 35520 bytes");
    moves(halo(2).env(NO_PEER_ACCESS), "moved: 10240 bytes by shared memory, 0 bytes by the network");
    // The real MPI would fault on a device address.
    let far = halo(2).over(Network::Tcp).env("OMPI_MCA_btl=self,tcp BETWEEN_NODES=1");
    moves(far.clone(), "10240 bytes by the network");
    let aware = far.preloading(&program("aware_mpi.c").shared().build());
    moves(aware.clone(), "10240 bytes by the network").prints("MPI was given GPU memory");
    assert_eq!(moves(aware.env("SYMMAP_GPU_MPI=OFF"), "10240 bytes by the network").stdout, "");
}

#[test]
fn a_wait_for_the_gpu_makes_progress_on_the_network() {
    on_driver("gpu_watched.c", 2, "the_network_goes_on_while_a_gpu_is_waited_for").over(Network::Tcp).passes();
}

#[test]
fn what_a_gpu_cannot_do_gets_the_cause_and_the_cure() {
    let map = || gpu(2, "map_one");
    let stops = |job: Job, parts: &[&str]| job.run().fails().says(parts).never_says("stand-in");
    stops(map().with_standins(&[]), &["has no offload device", "whose driver is installed"]);
    map().env("STANDIN_CUDA_VMM=0").passes();
    stops(map().env_on(1, "SYMMAP_GPU_TRANSPORT=NVSHMEM"), &["is auto on PE 0, but nvshmem on PE 1"]);
    gpu(1, "a_driver_failure_is_an_error").passes();
    stops(
        map().env_on(1, "STANDIN_CUDA_MEMORY=100M"),
        &["on PE 1", "CUDA device 0 has", "Lower SYMMAP_HEAP_SIZE to 87M"],
    );
    map().env("SYMMAP_HEAP_SIZE=87M").env_on(1, "STANDIN_CUDA_MEMORY=100M").passes();
    on_driver("gpu_watched.c", 2, "a_full_heap_is_an_error_that_loses_nothing").env("SYMMAP_HEAP_SIZE=90M").passes();
    let retry = on_driver("gpu_watched.c", 2, "a_commit_may_be_tried_again");
    let outcome = retry.env_on(1, "STANDIN_CUDA_FAIL=cuModuleLoadData:1:2 STANDIN_CUDA_MEMORY=100M").run().succeeds();
    outcome.says_times("the heap can't be put on CUDA device 0", 1);
}

#[test]
fn a_rust_program_launches_its_own_kernel_on_a_symmetric_buffer() {
    let job = on_gpus(cuda_kernel(3)).env("STANDIN_CUDA_DEVICES=2");
    job.passes().never_says("stand-in").prints("PE 1 on GPU 1 got what the kernel of PE 0 wrote");
}

#[test]
fn plain_openshmem_calls_are_routed_by_address() {
    gpu(3, "plain_openshmem_is_routed").passes();
    gpu(1, "a_plain_atomic_is_an_error")
        .run()
        .fails()
        .says(&["error in shmem_long_atomic_add: the host has no atomics"]);
    gpu(1, "an_atomic_on_a_context_is_an_error")
        .run()
        .fails()
        .says(&["shmem_ctx_int_atomic_compare_swap: the host has no"]);
    gpu(1, "releasing_a_lock_completes_transfers").passes();
    gpu(1, "a_plain_put_is_checked")
        .run()
        .fails()
        .says(&["error in shmem_long_put: 16 bytes at offset 0 go past the end"]);
}

fn the_hook_catches_device_memory_alone(llvm: Llvm) {
    on_gpus(for_gpu("gpu.c", llvm).on(0, "only_device_memory_is_caught")).env("STANDIN_CUDA_DEVICES=2").passes();
}
with_each_llvm!(the_hook_catches_device_memory_alone);

fn small_local_blocks_cost_no_more_driver_allocations_than_stock(llvm: Llvm) {
    let count =
        |build: Build| -> u64 { on_gpus(build.on(0, "small_local_maps")).passes().stdout.trim().parse().unwrap() };
    let (ours, stock) =
        (count(for_gpu("gpu.c", llvm)), count(for_gpu("gpu.c", llvm).flags("-DSTOCK").without_symmap()));
    assert!((1..=stock).contains(&ours) && stock < 100, "{ours} against {stock} on {llvm:?}");
}
with_each_llvm!(small_local_blocks_cost_no_more_driver_allocations_than_stock);

#[test]
fn idle_small_blocks_make_room_for_a_large_one() {
    gpu(0, "idle_blocks_make_room").env("STANDIN_CUDA_MEMORY=16M").passes();
}

fn device_numbers_find_their_gpus_beside_host_devices(llvm: Llvm) {
    let job = on_gpus(for_both(llvm).on(3, "the_heap_follows_the_device")).env("STANDIN_CUDA_DEVICES=3");
    job.clone().env("DEVICES=645").passes();
    job.clone().env("DEVICES=302 OMP_DEFAULT_DEVICE=4").passes();
    job.env("DEVICES=405").run().fails().says(&["on a GPU", "Choose a GPU on every PE, or on none"]);
}
with_each_llvm!(device_numbers_find_their_gpus_beside_host_devices);

#[test]
fn rows_are_copied_one_by_one_where_the_driver_refuses_their_pitch() {
    on_gpus(for_gpu("rma.c", Llvm::V22).on(2, "all")).env("ON_GPU=1 STANDIN_CUDA_FAIL=cuMemcpy2DAsync_v2:0:1").passes();
}

#[test]
#[ignore = "needs a machine with no NVIDIA driver"]
fn with_no_driver_every_pe_of_a_rust_program_gets_the_cause_and_the_cure() {
    // The launcher would end the others as soon as one PE has failed.
    let job = cuda_kernel(2).under(&["sh", "-c", r#""$0"; echo "status $?" >&2; sleep 1; exit 1"#]);
    let outcome = job.run().fails().says_times("status 1\n", 2);
    outcome.says_times("there is no CUDA driver", 2).says_times("Install NVIDIA's driver", 2);
}

#[test]
fn our_ptx_is_made_from_the_present_source() {
    let sum = output_of(Command::new("sha256sum").current_dir(format!("{ROOT}/src/device")).arg("kernels.c"));
    let first_line = include_str!("../../src/device/cuda/kernels.ptx").lines().next().unwrap();
    assert!(first_line.ends_with(sum.trim_end()), "kernels.c has changed. Run scripts/build-ptx.");
}
