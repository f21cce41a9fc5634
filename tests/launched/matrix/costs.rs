//! What exchanges and maps cost. It is counted in bytes, instructions and calls, which a busy machine doesn't change.

use std::time::Duration;

use crate::harness::*;

fn costs(case: &str, count: usize) -> Job {
    // Debian 12's Valgrind can't read clang's DWARF 5.
    program("costs.c").flags("-gdwarf-4").on(1, case).set("COUNT", count.to_string())
}

/// The instructions that `case` spends in `function`, for each of its `count` pieces.
fn instructions(function: &str, case: &str, count: usize) -> f64 {
    let only = format!("--toggle-collect={function}");
    let job = costs(case, count).env("SYMMAP_HEAP_SIZE=4M SHMEM_SYMMETRIC_SIZE=16M");
    let job = job.under(&["valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null", &only]);
    let outcome = Job { limit: Duration::from_secs(400), ..job }.passes();
    let total = outcome.stderr.lines().find_map(|line| line.split_once("Collected : ")?.1.parse::<f64>().ok());
    total.filter(|&total| total > 0.0).unwrap_or_else(|| panic!("nothing was counted: {}", outcome.log)) / count as f64
}

#[test]
fn a_commit_takes_no_memory_for_each_element() {
    costs("a_commit_takes_no_memory_for_each_element", 8_000_000).passes();
}

#[test]
fn an_add_costs_the_same_among_many_maps() {
    let [few, many] = [500, 8000].map(|maps| instructions("counted_adds", "each_piece_has_a_map", maps));
    assert!(many < 1.5 * few, "{few} instructions for each of 500 maps, and {many} for each of 8000");
}

#[test]
fn a_start_does_not_check_its_pieces_again() {
    let of = |case| instructions("counted_step", case, 4000);
    let alone = of("steps_alone");
    for case in ["steps_between_maps", "steps_by_device_address", "steps_in_plain_memory"] {
        let cost = of(case);
        assert!(cost < 1.1 * alone, "{case} takes {cost} instructions for each piece, and not {alone}");
    }
}

#[test]
fn gcc_s_constructs_are_looked_up_once() {
    crate::gcc::gcc("map_again.c").on(1, "").passes();
}
