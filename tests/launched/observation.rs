//! Statistics and the trace.

use serde_json::Value;

use crate::harness::*;

fn observed(pes: usize) -> Job {
    program("observed.c").on(pes, "").env("SYMMAP_HEAP_SIZE=1G")
}

#[test]
fn nothing_is_printed_or_counted_by_default() {
    observed(2).passes();
}

#[test]
fn statistics_are_printed_once_for_the_job() {
    let job = observed(3).env("SYMMAP_STATS=1");
    job.run().succeeds().says_times("symmap:", 1).says(&[
        "heap high-water mark: 2 MiB of 1 GiB, in 4 allocation(s)",
        "suggested: SYMMAP_HEAP_SIZE=3M",
        "largest buffers:\n          `big[0:n]` (observed.c:31), 2 MiB",
        "still mapped: 1:\n          `kept[0:16]`",
        "bytes moved: 9 MiB by shared memory, 0 bytes by the network",
    ]);
    job.over(Network::Tcp).run().succeeds().says(&["0 bytes by shared memory, 9 MiB by the network"]);
}

#[test]
fn the_trace_has_a_track_for_each_pe() {
    for network in BOTH_NETWORKS {
        let path = scratch("trace").join("a trace.json");
        // Enough barriers that each PE's events are collected in several batches.
        observed(3).env("BARRIERS=4000").set("SYMMAP_TRACE", &path).over(network).passes();
        let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        for pe in 0..3 {
            let events: Vec<_> =
                trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["pid"] == pe).collect();
            let count =
                |phase, name: &str| events.iter().filter(|event| event["ph"] == phase && event["name"] == name).count();
            assert!(
                events
                    .iter()
                    .any(|event| event["name"] == "process_name" && event["args"]["name"] == format!("PE {pe}"))
            );
            assert_eq!([count("X", "agreement"), count("X", "signal wait"), count("X", "barrier")], [5, 3, 4003]);
            assert_eq!([count("b", "`big[0:n]` (observed.c:31)"), count("e", "`big[0:n]` (observed.c:31)")], [3, 3]);
            assert_eq!(count("b", r#"`kept[0:16]` (a "quoted" <name>\.c:20)"#), 1);
            let heap_use =
                events.iter().filter(|event| event["ph"] == "C").filter_map(|event| event["args"]["bytes"].as_u64());
            assert_eq!(heap_use.max(), Some((2 << 20) + 256));
        }
    }
}

fn an_ompt_tool_gets_the_program_s_code_addresses(llvm: Llvm, callbacks: &str) {
    program("ompt_tool.c").by(llvm).flags(callbacks).on(2, "").passes();
}
variants!(an_ompt_tool_gets_the_program_s_code_addresses:
    by_plain_callbacks(Llvm::V22, ""), by_emi_callbacks(Llvm::V22, "-DEMI");
    matrix: with_llvm_19(Llvm::V19, "-DEMI")
);
