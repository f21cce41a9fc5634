//! Halos, arrays that each start names, operators, progress between nodes, and where the time goes.

use std::path::Path;

use serde_json::{Value, json};

use crate::gcc::gcc;
use crate::gpu::{NO_PEER_ACCESS, OWN_GPUS, on_driver};
use crate::harness::*;
use crate::hosts::on_two_hosts;
use crate::teams::as_if_between_nodes;

fn with_no_heap(job: Job) -> Job {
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

/// `timed_calls.c:N`, for the line that holds `comment`.
fn line_with(comment: &str) -> String {
    let source = std::fs::read_to_string(Path::new(ROOT).join("tests/programs/timed_calls.c")).unwrap();
    format!("timed_calls.c:{}", source.lines().position(|line| line.contains(comment)).unwrap() + 1)
}

/// The cells of the row of statistics that has this `name`.
#[track_caller]
fn row_of<'a>(outcome: &'a Outcome, name: &str) -> Vec<&'a str> {
    let cells = |line: &'a str| line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect::<Vec<_>>();
    let row = outcome.stderr.lines().map(cells).find(|cells| cells.first() == Some(&name));
    row.unwrap_or_else(|| panic!("no row {name:?} in: {}", outcome.log))
}

#[test]
fn statistics_and_the_trace_have_each_exchange_and_call_site() {
    let job = program("timed_calls.c").on(3, "").env("SYMMAP_STATS=1");
    let named = "the \"east\" wind";
    let unnamed = format!("exchange ({})", line_with("The unnamed one"));
    for (job, route, allreduce) in [
        (job.clone(), "shared memory", "symmap_allreduce"),
        (with_no_heap(job.clone()), "shared memory", "symmap_team_allreduce"),
        (with_no_heap(as_if_between_nodes(job)), "network", "symmap_team_allreduce"),
    ] {
        let sites = ["The first site", "The second site"].map(|it| format!("{allreduce} ({})", line_with(it)));
        let path = scratch("timed calls").join("trace.json");
        let outcome = job.set("SYMMAP_TRACE", &path).run().succeeds().says_times("most often last", 1);
        // In each step, each of the three PEs sends 1 KiB of each array to either side.
        let row = row_of(&outcome, named);
        assert_eq!(row[1..5], ["3", "4", "49152 bytes", route], "{}", outcome.log);
        let longest_wait = row[6].rsplit(" / ").next().unwrap();
        assert!(longest_wait.strip_suffix("ms").is_none_or(|time| time.parse::<f64>().unwrap() > 100.0), "{row:?}");
        assert!(!longest_wait.ends_with("µs") && row[7] == "PE 2", "{}", outcome.log);
        assert_eq!(row_of(&outcome, &unnamed)[1..4], ["3", "4", "24576 bytes"]);
        assert_eq!(sites.each_ref().map(|site| row_of(&outcome, site)[2]), ["4", "1"]);

        let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let slices = |slice: &str, name: &str| -> Vec<&Value> {
            let events = trace["traceEvents"].as_array().unwrap().iter();
            events.filter(|it| it["pid"] == 1 && it["name"] == slice && it["args"]["name"] == name).collect()
        };
        for slice in ["exchange start", "exchange wait"] {
            let arguments = slices(slice, named).into_iter().map(|it| (&it["args"]["bytes"], &it["args"]["peers"]));
            assert!(arguments.eq([(&json!(4096), &json!([0, 2])); 4]), "{trace}");
        }
        assert_eq!(slices(allreduce, &sites[1])[0]["args"]["bytes"], 128, "{trace}");
    }
}

#[test]
fn the_statistics_count_asymmetric_buffers() {
    let outcome = program("timed_calls.c").on(2, "").env("SYMMAP_STATS=1").run().succeeds();
    outcome.says(&["asymmetric high-water mark: ", "largest asymmetric buffers there:", "(arrays.h:31), 4096 bytes"]);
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
