//! Teams: on communicators with no `symmap_init`, and split from the world team.

use crate::fortran::{flang, gfortran, gfortran_with};
use crate::gcc::gcc;
use crate::gpu::{on_driver, on_gpus};
use crate::harness::*;
use crate::hosts::on_two_hosts;
use crate::stress::seed;

fn teams(pes: usize, cases: &str) -> Job {
    program("teams.c").on(pes, cases)
}

/// Every message goes by TCP.
pub fn as_if_between_nodes(job: Job) -> Job {
    job.env("SYMMAP_DISABLE=shm OMPI_MCA_btl=self,tcp").over(Network::Tcp)
}

fn random(pes: usize, teams: usize) -> Job {
    program("team_random.c").on(pes, &format!("{} {teams}", seed()))
}

fn with_mpifort(flags: &str, source: &str) -> Build {
    Build { compiler: "mpifort".into(), ..gfortran(source) }.flags(flags)
}

#[test]
fn they_keep_the_contract_on_a_node() {
    teams(4, "all").passes();
}

#[test]
fn they_keep_the_contract_under_gcc() {
    gcc("teams.c").on(3, "all").passes();
}

#[test]
fn they_keep_the_contract_between_nodes_with_no_window_and_serialized_threads() {
    as_if_between_nodes(teams(3, "all")).env("THREADS=serialized OMPI_MCA_osc=^sm,ucx,rdma,pt2pt").passes();
}

#[test]
fn on_a_node_threads_need_no_thread_level() {
    teams(2, "two_threads").env("THREADS=funneled").passes();
}

#[test]
fn they_work_on_the_stand_in_gpu() {
    on_driver("teams.c", 2, "rows_and_columns").passes();
    on_driver("team_split.c", 3, "all").passes();
}

#[test]
fn two_libraries_know_nothing_of_each_other_or_of_the_program_s_start() {
    teams(3, "two_libraries").passes();
}

#[test]
fn a_library_that_is_opened_late_finds_the_program_s_maps() {
    let plugin = program("team_plugin.c").offload("").flags("-DPLUGIN -shared -fPIC").build();
    let job = program("team_plugin.c").without_symmap().on(2, "").arguments([plugin.to_str().unwrap()]);
    job.passes();
    job.env("LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD=0").passes();
}

#[test]
fn a_program_needs_no_openmp_and_may_load_mkl_s_runtime_or_the_gpu_s_driver() {
    let build = program("team_on_host.c").offload("");
    on_gpus(build.on(2, "driver")).passes();
    // Only its name matters here.
    let runtime = scratch("mkl").join("libiomp5.so");
    std::fs::copy(program("foreign.c").shared().flags("-DALONE -Wl,-soname,libiomp5.so").build(), &runtime).unwrap();
    build.on(1, "").preloading(&runtime).passes();
}

#[test]
fn an_earlier_team_leaves_the_time_limit_to_the_start() {
    teams(2, "limit_set_after_a_team").capped().run().fails().says(&["SYMMAP_TIMEOUT ends the job"]);
}

#[test]
fn an_exchange_that_is_under_way_at_mpi_s_finalize_is_an_error() {
    let outcome = teams(2, "no_wait_before_the_finalize").capped().run().fails();
    outcome.says(&["exchange 1 of the team of world ranks 0, 1 is under way at the finalize"]);
}

#[test]
fn a_split_works_on_openshmem() {
    program("team_split.c").on(5, "all").passes();
    program("team_split.c").on(3, "all").over(Network::Tcp).passes();
}

#[test]
fn a_node_shares_memory_with_no_heap() {
    teams(2, "tell_the_route").passes().prints("rank 0 shares memory").prints("rank 1 shares memory");
}

#[test]
#[ignore = "needs namespaces"]
fn they_fall_back_on_messages_in_namespaces_of_their_own() {
    let user =
        if output_of(std::process::Command::new("id").arg("-u")) == "0\n" { "" } else { "--user --map-current-user" };
    let wrapper = format!("unshare {user} --pid --fork --kill-child --mount-proc");
    // Open MPI's own shared memory doesn't work there either.
    let job =
        teams(2, "tell_the_route").under(&Vec::from_iter(wrapper.split_whitespace())).env("OMPI_MCA_btl=self,tcp");
    job.over(Network::Tcp).passes().prints("rank 0 sends messages").prints("rank 1 sends messages");
}

#[test]
fn a_mistake_ends_the_job_with_one_message_that_names_the_team() {
    let outcome = teams(4, "counts_differ").capped().run().fails().says_times("symmap:", 1);
    outcome.says(&[
        "error in symmap_team_broadcast on all 2 PEs: in the team of world ranks 2, 3: the PEs are in different",
        "PE 0 is in symmap_team_broadcast, with 8 bytes",
        "PE 1 is in symmap_team_broadcast, with 16 bytes",
    ]);
}

#[test]
fn a_pe_that_never_comes_is_named() {
    let job = teams(3, "one_never_comes").capped().env("SYMMAP_TIMEOUT=2");
    for job in [job.clone(), as_if_between_nodes(job)] {
        job.run().fails().says(&["for PE 1 in symmap_team_barrier, as PE 0 of the team of world ranks 1, 2."]);
    }
}

#[test]
fn a_malformed_setting_on_one_rank_is_told_to_all() {
    let job = teams(2, "tell_the_route").capped().env_on(1, "SYMMAP_TIMEOUT=soon");
    job.run().fails().says(&["error in symmap_team_from_comm on all 2 PEs: on PE 1", "SYMMAP_TIMEOUT"]);
}

#[test]
fn random_calls_match_mpi_s_on_a_node() {
    random(5, 12).passes();
}

#[test]
#[ignore = "needs namespaces"]
fn random_calls_match_mpi_s_on_two_hosts() {
    on_two_hosts(random(5, 6)).passes();
}

#[test]
fn fortran_has_them_with_either_mpi_module_and_with_none() {
    for module in ["-DUSE_MPI", "-DUSE_MPI_F08"] {
        with_mpifort(module, "tests/programs/teams.F90").on(4, "").passes();
    }
    gfortran("tests/programs/teams.F90").on(3, "").passes();
}

#[test]
fn the_3d_fft_and_its_mpi_version_are_correct() {
    let outcome = with_mpifort("", "examples/fft3d.f90").on(6, "").env("OMP_NUM_THREADS=1").passes();
    outcome.prints("symmap: correct on 3 x 2 ranks").prints("MPI: correct on 3 x 2 ranks");
}

#[test]
fn safe_rust_has_them_too() {
    for argument in ["mpi", "runtime"] {
        Job::new(rust_example("rust_teams"), 4).arguments([argument]).passes();
    }
}

mod matrix {
    use super::*;

    #[test]
    fn ten_thousand_teams_leak_nothing() {
        teams(2, "ten_thousand_teams").passes();
        teams(2, "ten_thousand_teams").env("SYMMAP_DISABLE=shm").passes();
    }

    #[test]
    fn parts_may_be_above_2_gib() {
        teams(2, "parts_above_2_gib").passes();
        teams(2, "parts_above_2_gib").env("SYMMAP_DISABLE=shm").passes();
    }

    #[test]
    #[ignore = "needs namespaces"]
    fn they_keep_the_contract_on_two_hosts() {
        on_two_hosts(teams(5, "all")).passes();
        on_two_hosts(program("team_split.c").on(5, "all")).passes();
        on_two_hosts(random(12, 12)).passes();
    }

    #[test]
    fn random_calls_match_mpi_s_on_16_pes_and_between_nodes() {
        random(16, 12).passes();
        as_if_between_nodes(random(7, 20)).passes();
    }

    #[test]
    fn they_keep_the_contract_with_llvm_19() {
        program("teams.c").by(Llvm::V19).on(3, "rows_and_columns two_libraries").passes();
    }

    #[test]
    fn fortran_has_them_under_flang_and_with_8_byte_integers() {
        flang("tests/programs/teams.F90").on(3, "").passes();
        gfortran_with("-fdefault-integer-8", "tests/programs/teams.F90").on(3, "").passes();
    }

    #[test]
    fn the_3d_fft_is_correct_on_other_grids() {
        for (ranks, grid) in [(1, "1 x 1"), (7, "7 x 1"), (9, "3 x 3")] {
            let job = with_mpifort("", "examples/fft3d.f90").on(ranks, "").env("OMP_NUM_THREADS=1");
            job.passes().prints(&format!("symmap: correct on {grid}")).prints(&format!("MPI: correct on {grid}"));
        }
    }
}
