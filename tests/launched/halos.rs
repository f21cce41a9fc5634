//! Halos, arrays that each start names, operators, and progress between nodes.

use crate::gcc::gcc;
use crate::gpu::{NO_PEER_ACCESS, OWN_GPUS, on_driver};
use crate::harness::*;
use crate::hosts::on_two_hosts;
use crate::teams::as_if_between_nodes;

pub fn with_no_heap(job: Job) -> Job {
    job.env("NO_HEAP=1")
}

#[test]
fn they_keep_their_promises_on_a_node() {
    let job = program("halos.c").on(3, "all");
    job.clone().checked().passes();
    with_no_heap(job).passes();
    gcc("halos.c").on(2, "all").env("WITH_MPI=1").passes();
}

#[test]
fn they_keep_their_promises_between_nodes() {
    as_if_between_nodes(program("halos.c").on(3, "all")).checked().passes();
    with_no_heap(as_if_between_nodes(program("halos.c").on(2, "all"))).env("THREADS=multiple").passes();
}

#[test]
fn they_keep_their_promises_on_the_stand_in_gpu() {
    let job = |pes| on_driver("halos.c", pes, "all");
    job(3).env(OWN_GPUS).passes().never_says("stand-in");
    with_no_heap(as_if_between_nodes(job(2))).env(NO_PEER_ACCESS).passes().never_says("stand-in");
}

fn fortran_passes_its_arrays_as_they_are(build: Build) {
    build.on(3, "").passes();
}
with_each_fortran_compiler!(fortran_passes_its_arrays_as_they_are, "tests/programs/halos.f90");

fn progress(flags: &str, folder: &str, case: &str) -> Job {
    as_if_between_nodes(program("progress.c").flags(flags).on(2, case)).set("FOLDER", scratch(folder)).capped()
}

#[test]
fn a_pe_that_waits_in_a_kernel_does_not_stall_its_neighbour() {
    let job = |flags| progress(flags, "progress", "a_kernel_waits_for_the_neighbour");
    job("").passes();
    job("-DWITH_MPI_CALLS").env("THREADS=multiple WITH_MPI=1").passes();
    with_no_heap(job("-DWITH_MPI_CALLS")).env("THREADS=multiple").passes();
}

#[test]
fn a_program_that_cannot_have_progress_gets_no_thread_and_is_told_when_it_is_stuck() {
    let job = |case| progress("-DWITH_MPI_CALLS", "no progress", case);
    job("there_is_no_thread").passes();
    job("there_is_no_thread").env("SHMEM_ON_LOWER_MPI=1").passes();
    with_no_heap(job("there_is_no_thread")).passes();
    let stuck = with_no_heap(job("a_kernel_waits_for_the_neighbour")).env("SYMMAP_TIMEOUT=2").run().fails();
    stuck.says(&["for PE 0 in exchange 1", "can't go on while a PE computes", "MPI_THREAD_MULTIPLE"]);
}

#[test]
fn a_node_needs_no_progress_thread() {
    program("progress.c").on(2, "there_is_no_thread").set("FOLDER", scratch("progress on a node")).passes();
}

mod matrix {
    use super::*;

    #[test]
    #[ignore = "needs namespaces"]
    fn they_keep_their_promises_on_two_hosts() {
        let job = on_two_hosts(program("halos.c").on(5, "all"));
        job.passes();
        with_no_heap(job).passes();
    }
}
