//! The C examples get the right answer and notice a wrong one, and the scripts that run them work.

use std::path::Path;

use crate::harness::*;

/// The programs in examples/, without their `.c`.
pub const EXAMPLES: [&str; 12] = [
    "ring",
    "halo",
    "peer_store",
    "cg",
    "particles",
    "persistent",
    "latency",
    "all_to_all",
    "gups",
    "heat",
    "matmul",
    "fft",
];

/// Those that run four ways.
pub const COMPARISONS: &[&str] = EXAMPLES.split_at(6).1;
const WAYS: [&str; 4] = ["staged", "poc", "mpi", "symmap"];
/// 3 PEs split this size unevenly.
pub const SMALL: &str = "--size 16 --steps 5 --rounds 2";
const PARTICLES: &str = "--size 300 --steps 12 --rounds 2 --raw";

pub fn example(name: &str) -> Build {
    Build::of(Path::new(ROOT).join(format!("examples/{name}.c")))
}

/// The example with each `old` in its source replaced by its `new`.
pub fn edited(name: &str, folder: &str, edits: &[(&str, &str)]) -> Build {
    let mut build = example(name).flags(&format!("-I{ROOT}/examples"));
    let mut text = std::fs::read_to_string(&build.sources[0]).unwrap();
    for (old, new) in edits {
        assert!(text.contains(old), "no {old:?} in {name}.c");
        text = text.replace(old, new);
    }
    build.sources[0] = scratch(folder).join(format!("{name}.c"));
    std::fs::write(&build.sources[0], text).unwrap();
    build
}

/// The build, with every call that carries data made to lose them.
pub fn losing_data_in(mut build: Build) -> Build {
    let wrappers = Path::new(ROOT).join("tests/programs/lose_data.c");
    let text = std::fs::read_to_string(&wrappers).unwrap();
    let wrapped = text.lines().filter_map(|line| line.strip_prefix("DOES_NOTHING(")?.strip_suffix(')'));
    build.flags.extend(wrapped.chain(["symmap_putmem_signal"]).map(|call| format!("-Wl,--wrap={call}")));
    build.sources.insert(0, wrappers);
    build
}

#[track_caller]
pub fn passes_four_ways(job: Job) {
    let outcome = job.arguments(["--raw"]).passes();
    WAYS.iter().fold(outcome, |outcome, way| outcome.prints(&format!("\t{way}\t")));
}

#[test]
fn the_list_names_every_c_example() {
    for entry in std::fs::read_dir(format!("{ROOT}/examples")).unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        assert!(file.strip_suffix(".c").is_none_or(|name| EXAMPLES.contains(&name)), "{file} is not in EXAMPLES");
    }
}

/// The quick bench runs each on 2 PEs.
fn each_comparison_is_right_four_ways(pes: usize) {
    for &name in COMPARISONS.iter().filter(|&&name| pes > 1 || name != "latency") {
        passes_four_ways(example(name).on(pes, SMALL));
    }
}
variants!(each_comparison_is_right_four_ways: on_3_pes(3); matrix: on_1_pe(1));

fn ring_halo_and_peer_store_reach_the_next_pe(pes: usize) {
    example("ring").on(pes, "").passes().prints(&format!("PE 0 got {}", pes - 1));
    example("halo").on(pes, "").passes().prints("PE 0 has the right answer");
    example("peer_store").on(pes, "").passes().prints("by stores from its kernel");
}
variants!(ring_halo_and_peer_store_reach_the_next_pe: on_3_pes(3); matrix: on_1_pe(1), on_2_pes(2));

#[test]
fn peer_store_falls_back_on_a_put_on_tcp() {
    example("peer_store").on(2, "").over(Network::Tcp).passes().prints("PE 0 reached PE 1 by a put");
}

fn cg(build: Build, pes: usize) -> Job {
    build.on(pes, "--size 20 --rounds 2 --raw")
}

fn cg_finds_the_solution_three_ways(pes: usize, network: Network) {
    cg(example("cg"), pes).over(network).passes().prints("\tstaged\t").prints("\tmpi\t").prints("\tsymmap\t");
}
variants!(cg_finds_the_solution_three_ways:
    on_2_pes(2, Network::SharedMemory);
    matrix: on_1_pe(1, Network::SharedMemory), on_5_pes(5, Network::SharedMemory), on_tcp(3, Network::Tcp)
);

fn particles_arrive_both_ways(pes: usize, network: Network) {
    example("particles").on(pes, PARTICLES).over(network).passes().prints("\tmpi\t").prints("\tsymmap\t");
}
variants!(particles_arrive_both_ways:
    on_2_pes(2, Network::SharedMemory);
    matrix: on_1_pe(1, Network::SharedMemory), on_5_pes(5, Network::SharedMemory), on_tcp(3, Network::Tcp)
);

mod matrix {
    use super::*;

    #[test]
    fn heat_is_right_with_llvm_19() {
        passes_four_ways(example("heat").by(Llvm::V19).on(3, SMALL));
    }

    #[test]
    fn particles_arrive_both_ways_with_llvm_19() {
        example("particles").by(Llvm::V19).on(3, PARTICLES).passes().prints("\tmpi\t").prints("\tsymmap\t");
    }

    #[test]
    fn each_example_builds_with_llvm_19() {
        for name in EXAMPLES {
            example(name).by(Llvm::V19).build();
        }
    }

    fn losing_data(name: &str) -> Build {
        losing_data_in(example(name))
    }

    #[test]
    fn each_check_fails_when_data_is_lost() {
        for &name in COMPARISONS {
            // The ways share their check, so one example is enough to show that each way meets it.
            for way in if name == "heat" { &WAYS[..] } else { &["symmap"] } {
                let outcome = losing_data(name).on(2, &format!("{SMALL} --ways {way}")).run().fails();
                outcome.says(&[&format!("wrong values by way of {way}")]);
            }
        }
        losing_data("ring").on(2, "").run().fails().never_says("symmap:");
        losing_data("halo").on(2, "").run().fails().prints("WRONG");
        losing_data("peer_store").on(2, "").over(Network::Tcp).run().fails().says(&["wrong values on PE"]);
    }

    fn script(name: &str) -> Job {
        Job::new(format!("{ROOT}/scripts/{name}"), 0).arguments(["--prefix", prefix().to_str().unwrap()])
    }

    #[test]
    fn the_demo_shows_progress_and_checks_its_answer() {
        let outcome = script("demo").arguments(["--pes", "2"]).passes();
        outcome.prints("PE 1 has 67 x 67 x 34 cells").prints("step  1000 of 2000").says(&["matches the serial run"]);
    }

    #[test]
    fn a_quick_bench_writes_a_table_of_the_examples() {
        let out = scratch("bench out");
        let mut job = script("bench").arguments(["--quick", "--out", out.to_str().unwrap()]);
        // It builds the examples and the report.
        job.limit *= 4;
        job.passes();
        let report = std::fs::read_to_string(out.join("report.md")).unwrap();
        for title in
            ["Put latency", "All-to-all", "Random access", "3D heat", "Conjugate gradients", "Matrix product", "2D FFT"]
        {
            assert!(report.contains(title), "no {title} in:\n{report}");
        }
        for part in ["- CPU: ", "clang version", "smoke run", "host-offload device", "Summit", "at least 4.9"] {
            assert!(report.contains(part), "no {part} in:\n{report}");
        }
    }

    #[test]
    fn bench_refuses_an_unknown_name() {
        script("bench").arguments(["--only", "pigeon"]).run().fails().says(&["no benchmark `pigeon`", "heat"]);
        script("bench").arguments(["--runs", "0"]).run().fails().says(&["--runs takes a number from 1"]);
    }

    #[test]
    #[ignore = "needs a machine with no NVIDIA driver"]
    fn with_no_driver_bench_refuses_the_gpu() {
        script("bench").arguments(["--gpu"]).run().fails().says(&["finds no GPU", "omit --gpu"]);
    }

    #[test]
    fn the_benchmarks_of_the_targets_build() {
        for entry in std::fs::read_dir(Path::new(ROOT).join("bench")).unwrap() {
            let source = entry.unwrap().path();
            if source.extension().is_some_and(|extension| extension == "c") {
                assert!(Build::of(source).build().exists());
            }
        }
        for peer in ["stock", "mpi"] {
            assert!(Build::of(Path::new(ROOT).join(format!("bench/peers/{peer}.c"))).without_symmap().build().exists());
        }
    }

    #[test]
    fn cg_notices_lost_data() {
        for way in ["mpi", "symmap"] {
            let outcome = cg(losing_data("cg"), 2).arguments(["--ways", way]).run().fails();
            outcome.says(&[&format!("wrong values by way of {way}")]);
        }
    }

    #[test]
    fn a_lost_particle_is_noticed() {
        let lossy = edited("particles", "particles-lost", &[(".count = counts[pe]", ".count = counts[pe] / 2")]);
        lossy.on(2, PARTICLES).run().fails().says(&["wrong values by way of symmap"]);
    }

    #[test]
    fn heat_is_right_on_12_pes_and_on_tcp() {
        // Uneven bricks, with neighbours along every axis.
        passes_four_ways(example("heat").on(12, "--size 11 --steps 12 --rounds 1"));
        passes_four_ways(example("heat").on(3, SMALL).over(Network::Tcp));
    }

    #[test]
    fn gups_is_right_with_the_gets_and_puts_that_a_gpu_needs() {
        passes_four_ways(edited("gups", "gups-no-atomics", &[("if (!on_gpu)", "if (0)")]).on(3, SMALL));
    }

    #[test]
    fn heat_is_right_when_one_pe_is_slow() {
        let slow = ("    relax(field_at(t + 1)", "if (me == 0) usleep(20000);\nrelax(field_at(t + 1)");
        passes_four_ways(edited("heat", "heat-slow", &[slow]).flags("-include unistd.h").on(2, SMALL));
    }

    #[test]
    fn heat_with_a_nowait_kernel_is_right_after_a_taskwait_and_is_warned_of_without() {
        let nowait = ("collapse(2)\n  for (long z", "collapse(2) nowait\n  for (long z");
        let relax = "    relax(field_at(t + 1), field_at(t));";
        let taskwait = format!("{relax}\n#pragma omp taskwait");
        passes_four_ways(edited("heat", "heat-nowait", &[nowait, (relax, &taskwait)]).on(2, SMALL));
        let job = edited("heat", "heat-no-taskwait", &[nowait]).on(2, "--size 64 --steps 50 --rounds 1 --ways symmap");
        job.run().says(&["put a taskwait before the call"]);
    }

    #[test]
    fn what_cannot_run_gets_a_reason() {
        for (name, pes, arguments, reason) in [
            ("latency", 1, "", "Run it on 2 PEs or more"),
            ("heat", 2, "--size 1", "each PE needs a cell"),
            ("fft", 1, "--size 12", "a power of two"),
            ("heat", 1, "--steps 1e3", "`1e3` is not a number"),
            ("heat", 1, "--ways symmap,pigeon", "--ways takes any of"),
            ("heat", 1, "--size", "the options are"),
        ] {
            example(name).on(pes, arguments).run().fails().says_times(reason, 1);
        }
    }
}
