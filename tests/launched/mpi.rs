//! The transport over MPI, and MPI programs that use symmap.

use crate::harness::*;

fn orders(pes: usize, order: &str) -> Job {
    program("mpi_orders.c").on(pes, order)
}

/// Debian's Open MPI leaves one-sided communication out for TCP.
pub fn over_tcp(job: Job) -> Job {
    job.env("OMPI_MCA_osc=sm,pt2pt")
}

fn mpi_keeps_the_contract(pes: usize) {
    program("rma.c").flags("-DWITH_MPI").on(pes, "all").passes().prints("is near");
}
variants!(mpi_keeps_the_contract: on_1_pe(1), on_3_pes(3); matrix: on_2_pes(2), on_8_pes(8));

#[test]
#[ignore = "needs namespaces"]
fn mpi_keeps_the_contract_on_two_hosts() {
    let job = crate::hosts::on_two_hosts(program("rma.c").flags("-DWITH_MPI").on(4, "all"));
    over_tcp(job.clone()).passes();
    let outcome = job.env("OMPI_MCA_osc=sm").run().fails();
    outcome.says(&["error in symmap_put", "no one-sided communication between these nodes", "--mca osc sm,ucx"]);
}

#[test]
fn a_job_on_one_node_needs_no_window_of_mpi_s() {
    for components in ["ucx", "pt2pt", "^sm,ucx,rdma,pt2pt"] {
        orders(3, "start_mpi start exchange use end end_mpi").set("OMPI_MCA_osc", components).passes();
    }
}

#[test]
fn shared_memory_can_be_disabled() {
    for start in ["start_mpi start", "start start_mpi"] {
        let job = over_tcp(orders(2, &format!("{start} exchange use end end_mpi"))).env("SYMMAP_STATS=1");
        job.run().succeeds().says(&["0 bytes by the network"]).never_says("moved: 0 bytes");
        job.clone().env("SYMMAP_DISABLE=shm").run().succeeds().says(&["moved: 0 bytes by shared memory"]);
        job.env_on(1, "SYMMAP_DISABLE=SHM").run().fails().says(&["SYMMAP_DISABLE is none on PE 0, but shm on PE 1"]);
    }
    let as_if_between_nodes =
        |name, cases| over_tcp(program(name).flags("-DWITH_MPI").on(3, cases)).env("SYMMAP_DISABLE=shm");
    as_if_between_nodes("rma.c", "all").passes().prints("is far");
    as_if_between_nodes("exchange.c", "all").passes();
    as_if_between_nodes("references.c", crate::asymmetric::REFERENCES).passes();
}

#[test]
fn a_nested_start_does_not_join_a_part_of_the_job() {
    let outcome = orders(4, "start_mpi start_on_some start_inside").capped().run().fails();
    outcome.says(&["error in symmap_init", "already started on a communicator of 3 ranks that is not MPI_COMM_WORLD"]);
    orders(2, "start_mpi start_on_world start_inside use end end end_mpi").passes();
}

/// For mpi_orders.c, in a build with both libraries.
pub const NATURAL_ORDERS: [&str; 15] = [
    "start_mpi start use end use_mpi end_mpi mpi_has_ended",
    "start_mpi start use keep_mapped end_mpi mpi_has_ended copy_back end",
    "start_mpi start keep_mapped end copy_back end_mpi",
    "start start_mpi use end use_mpi end_mpi mpi_has_ended",
    "start start_mpi use end_mpi use end mpi_has_ended",
    "start start_shmem use end_shmem use start end use end mpi_has_ended",
    "start use end mpi_has_ended end_mpi",
    "start_shmem start start_mpi use end use_shmem end_shmem use_mpi end_mpi mpi_has_ended",
    "start_shmem start_mpi start use end_mpi use_shmem use end end_shmem mpi_has_ended",
    "start_mpi start_shmem start use end end_shmem use_mpi end_mpi mpi_has_ended",
    "start_mpi start_shmem start use keep_mapped end_mpi copy_back",
    "start_mpi start start_shmem use use_shmem end_shmem use end end_mpi mpi_has_ended",
    "start start_shmem use end use_shmem end_shmem",
    "start_shmem start_shmem start use end_shmem use_shmem use end end_shmem",
    "start_mpi start_on_world start_on_world use end use end symmap_has_ended end_mpi",
];

#[test]
fn every_natural_order_exits_with_0() {
    for order in NATURAL_ORDERS {
        orders(2, order).passes();
    }
}

#[test]
fn a_communicator_may_hold_some_ranks_in_any_order() {
    orders(4, "too_early start_mpi start_on_some use use_mpi end use_mpi end_mpi").passes();
    orders(3, "start_shmem start_on_some use use_shmem end use_shmem end_shmem").passes();
    for start in ["start_mpi start_on_world", "start_mpi start", "start start_mpi"] {
        orders(2, &format!("{start} start_on_world other_ranks_are_refused end use end end_mpi")).passes();
    }
}

#[test]
fn a_window_that_cannot_be_had_names_the_setting() {
    let outcome = orders(2, "start_mpi start").env("SYMMAP_HEAP_SIZE=40T").run().fails();
    outcome.says_times("can't make a window of 40 TiB", 1).says(&["Lower SYMMAP_HEAP_SIZE"]);
}

#[test]
fn c_plus_plus_needs_no_flag_and_may_end_in_a_destructor() {
    // Included first, Open MPI's own header brings its C++ bindings, which warn.
    for order in ["", "-DMPI_FIRST -Wno-cast-function-type"] {
        program("with_mpi.cpp").flags(order).on(2, "").passes().prints("destroyed");
    }
}

#[test]
fn the_launcher_of_another_mpi_is_an_error() {
    for order in ["start", "start_mpi start", "start_mpi start_on_world", "start_shmem"] {
        let outcome = orders(0, order).env("PMI_SIZE=4 PMI_RANK=0").capped().run().fails();
        outcome.says(&["PMI_SIZE", "it started 4 processes, but each is a job of one PE"]);
    }
    // Slurm may have been asked for independent tasks.
    let outcome = orders(0, "start use end").env("SLURM_STEP_NUM_TASKS=4").capped().run().succeeds();
    outcome.says(&["warning: the launcher has set SLURM_STEP_NUM_TASKS"]);
}

mod matrix {
    use super::*;

    #[test]
    fn mpi4py_starts_and_ends_mpi_for_itself() {
        let load = "import ctypes, sys; symmap = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)";
        let use_mpi = "from mpi4py import MPI; assert MPI.COMM_WORLD.allreduce(1) == 2";
        let start = "symmap.symmap_init(); assert symmap.symmap_n_pes() == 2 and symmap.symmap_barrier_all() == 0";
        let end = "symmap.symmap_finalize()";
        let end_late = "import atexit; atexit.register(symmap.symmap_finalize)";
        for steps in [
            &[use_mpi, load, start][..],
            &[load, use_mpi, start, end, use_mpi],
            &[load, start, use_mpi, end, use_mpi],
            &[load, end_late, start, use_mpi],
            &[load, start, use_mpi, "MPI.Finalize()"],
        ] {
            let library = prefix().join("lib/libsymmap.so.1").display().to_string();
            // The system's Python is the one that has the system's mpi4py.
            Job::new("/usr/bin/python3", 2).arguments(["-c", &steps.join("; "), &library]).passes();
        }
    }

    #[test]
    fn two_mpis_in_one_process_are_named() {
        let job = program("mpi_orders.c").before(&["-Wl,--no-as-needed", "-lmpich"]).on(2, "start_mpi start");
        job.capped().run().fails().says(&["two MPI libraries", "libmpi.so", "libmpich.so", "MPICC"]);
    }

    #[test]
    fn a_profiler_and_symmap_both_see_each_call_once() {
        for style in ["", "-DBOTH_NAMES"] {
            let seen = |library: &str, order| {
                let profiler = program("profiler.c").shared().flags(style).flags(library).build();
                orders(2, order).preloading(&profiler).passes().says_times("seen: ", 4)
            };
            // Only a symmap that has seen the start has room for its heap, and only one that has seen the end has ended.
            let order = "start_shmem start use end_shmem symmap_has_ended";
            seen("", order).says_times("shmem_init\n", 2).says_times("shmem_finalize", 2);
            seen("", "start use end").says_times("shmem_init_thread", 2).says_times("shmem_finalize", 2);
            for order in ["start_mpi start use end_mpi symmap_has_ended", "start start_mpi use end use_mpi end_mpi"] {
                seen("-DFOR_MPI", order).says_times("MPI_Init\n", 2).says_times("MPI_Finalize", 2);
            }
        }
    }

    #[test]
    #[ignore = "needs namespaces"]
    fn every_thread_level_works_on_two_hosts() {
        let job =
            |steps| crate::hosts::on_two_hosts(orders(3, &format!("start_mpi_for_threads start {steps} end end_mpi")));
        // As Debian ships it, Open MPI has no window for such a job.
        job("exchange").passes();
        job("use").run().fails().says(&["--mca osc sm,ucx"]);
        job("exchange use").env("OMPI_MCA_osc=sm,ucx").passes();
    }
}
