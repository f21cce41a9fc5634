//! Where the time goes: the statistics' table of calls, and their slices in the trace.

use std::path::Path;

use serde_json::{Value, json};

use crate::halos::with_no_heap;
use crate::harness::*;
use crate::teams::as_if_between_nodes;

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

        let arguments = |title: &str, name: &str| -> Vec<Value> {
            let all = slices_in(&path, 1, title).into_iter().map(|mut slice| slice["args"].take());
            all.filter(|it| it["name"] == name).map(|it| json!([it["bytes"], it["peers"]])).collect()
        };
        for title in ["exchange start", "exchange wait"] {
            assert_eq!(arguments(title, named), vec![json!([4096, [0, 2]]); 4]);
        }
        assert_eq!(arguments(allreduce, &sites[1])[0][0], 128);
    }
}

#[test]
fn the_statistics_count_asymmetric_buffers() {
    let outcome = program("timed_calls.c").on(2, "").env("SYMMAP_STATS=1").run().succeeds();
    outcome.says(&["asymmetric high-water mark: ", "largest asymmetric buffers there:", "(arrays.h:39), 4096 bytes"]);
}

/// The slices with this title that `pe` has in the trace at `path`.
fn slices_in(path: &Path, pe: u32, title: &str) -> Vec<Value> {
    let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    trace["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["pid"] == pe && it["name"] == title)
        .cloned()
        .collect()
}

#[test]
fn a_job_and_a_team_share_the_trace_and_its_clock() {
    let path = scratch("job and team").join("trace.json");
    let job = program("job_and_teams.c").on(2, "").env("SYMMAP_STATS=1").set("SYMMAP_TRACE", &path);
    let outcome = job.run().succeeds().says(&["statistics of 2 PE(s)", "statistics of the teams on communicators"]);
    outcome.never_says("  network  ");
    for title in ["symmap_team_barrier", "barrier"] {
        let [first, second] = [0, 1].map(|pe| slices_in(&path, pe, title)[0]["ts"].as_f64().unwrap());
        assert!((first - second).abs() < 1e6, "{title} at {first} and at {second}");
    }
}

#[test]
fn a_team_s_trace_is_saved_after_a_job_s_end_and_after_a_failure() {
    let path = scratch("team's trace").join("trace.json");
    let stuck = program("job_and_teams.c").on(2, "").env("OUTLIVED=1 SYMMAP_TIMEOUT=6").set("SYMMAP_TRACE", &path);
    stuck.capped().run().fails().says(&["SYMMAP_TIMEOUT ends the job"]);
    for (pe, title) in
        [(1, "barrier"), (0, "symmap_team_broadcast"), (1, "symmap_team_broadcast"), (0, "unfinished wait")]
    {
        assert_eq!(slices_in(&path, pe, title).len(), 1, "{title} on PE {pe}");
    }
    with_no_heap(program("timed_calls.c").on(1, "")).env("FAILS=1").set("SYMMAP_TRACE", &path).run().fails();
    assert_eq!(slices_in(&path, 0, "exchange wait").len(), 8);
}
