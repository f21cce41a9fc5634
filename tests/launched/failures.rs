//! Libraries that fail, or that do no more than their standard demands.

use crate::gpu::on_driver;
use crate::harness::*;
use crate::mpi::over_tcp;

fn failing(cases: &str) -> Job {
    over_tcp(program("failures.c").on(3, cases)).env("SYMMAP_DISABLE=shm").capped()
}

#[test]
fn a_failure_on_one_pe_reaches_all_and_leaves_them_in_step() {
    failing("a_quiet_fails a_connect_fails a_message_fails").checked().passes();
    // The trial of peer access makes the first four copies.
    on_driver("failures.c", 2, "a_clear_fails").env_on(1, "STANDIN_CUDA_FAIL=cuMemcpyAsync:5:999").passes();
}

#[test]
fn a_lost_message_of_a_collective_call_ends_the_job() {
    failing("a_send_fails").run().fails().says(&["PE 2: error", "can't reach the other PEs", "MPI_Isend failed"]);
}

#[test]
fn an_mpi_without_windows_serves_all_but_one_sided_calls() {
    failing("only_one_sided_calls_need_a_window").env_on(1, "NO_LOCKS=1").passes();
    let path = scratch("trace without windows").join("trace.json");
    failing("a_connect_fails only_one_sided_calls_need_a_window")
        .env("NO_WINDOWS=1")
        .set("SYMMAP_TRACE", &path)
        .passes();
    let trace: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert!(trace["traceEvents"].as_array().unwrap().iter().any(|event| event["pid"] == 2), "{trace}");
}

#[test]
fn a_signal_by_a_store_does_not_overtake_a_put_by_the_library() {
    let slow = program("slow_puts.c").shared().build();
    let outcome = program("signal_order.c").on(2, "").env("SYMMAP_HEAP_SIZE=12M").preloading(&slow).capped().passes();
    assert_eq!(outcome.stdout.matches("a put is held back").count(), 3, "{}", outcome.log);
}
