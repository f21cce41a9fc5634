//! The Rust API, and the examples in Rust.

use std::path::Path;

use crate::harness::*;

fn api(pes: usize, cases: &str) -> Job {
    Job::new(rust_example("rust_api"), pes).arguments(words(cases)).env("SYMMAP_HEAP_SIZE=1G")
}

#[test]
fn buffers_signals_and_atomics_work_in_pure_rust() {
    let cases = "transfers uneven_lengths atomics_on_threads puts_on_threads refusals communication_allocates_nothing";
    for pes in [0, 2, 3] {
        api(pes, cases).passes();
    }
    api(3, cases).over(Network::Tcp).passes();
}

#[test]
fn safe_code_may_race() {
    for network in BOTH_NETWORKS {
        api(2, "threads_race_on_a_buffer both_kinds_of_atomic_mix").over(network).passes();
    }
}

#[test]
fn other_threads_use_the_network_only_where_rsmpi_s_calls_may_overlap_theirs() {
    for case in ["beside_serialized_rsmpi", "beside_multiple_rsmpi"] {
        api(2, case).env("SYMMAP_DISABLE=shm SYMMAP_HEAP_SIZE=8M OMPI_MCA_osc=ucx").passes();
    }
}

#[test]
fn maps_from_different_lines_are_an_error_at_once() {
    api(2, "maps_under_an_if transfers").passes();
}

#[test]
fn a_guard_maps_a_slice_with_no_kernel_in_the_program() {
    api(3, "maps transfers").passes();
    let outcome = api(2, "maps").env("SYMMAP_LIBOMPTARGET=/no/such/libomptarget.so").run().fails();
    outcome.says(&["libomptarget can't be opened", "liboffload-22-dev"]);
}

fn c_kernels_find_a_rust_driver_s_buffers_present(llvm: Llvm) {
    let mut kernels = Build::of(Path::new(ROOT).join("examples/driver/kernels.c")).by(llvm).flags("-shared -fPIC");
    kernels.libraries.clear();
    let job = Job::new(rust_example("driver"), 3).arguments([kernels.build().display().to_string()]);
    job.passes().prints("PE 2 has 30");
    // The library's constructor then runs before the program's, as when it is linked.
    job.under(&["env", &format!("LD_PRELOAD={}", kernels.build().display())]).passes().prints("PE 0 has 20");
}
with_each_llvm!(c_kernels_find_a_rust_driver_s_buffers_present);

#[test]
fn a_c_kernel_communicates_for_a_rust_program() {
    let kernel = Build { libraries: Vec::new(), ..program("rust_kernel.c") }.flags("-shared -fPIC");
    api(2, "kernels").preloading(&kernel.build()).passes();
}

#[test]
fn each_half_of_an_mpi_job_gets_its_own_runtime() {
    api(5, "on_a_communicator").passes();
    api(2, "on_a_communicator").env("KEEP_A_BUFFER=1").run().fails().says(&["Drop them before the Universe"]);
}

#[test]
fn a_dropped_runtime_exits_with_0_and_a_panic_ends_the_job() {
    api(2, "transfers no_finalize").passes();
    assert_eq!(api(2, "one_panics").run().says(&["on purpose"]).status, Some(101));
}

#[test]
fn the_readme_s_program_runs() {
    Job::new(rust_example("ring"), 3).passes().prints("PE 0 heard from PE 2");
}

#[test]
fn main_may_return_while_a_thread_waits_for_a_signal() {
    for network in BOTH_NETWORKS {
        api(2, "leave_a_waiter").over(network).capped().passes();
    }
}
