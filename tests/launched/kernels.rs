//! Communication inside kernels: on the CPU devices, as CPU builds through the CUDA plugin, and as PTX.

use crate::examples::{SMALL, edited, example};
use crate::gcc::gcc;
use crate::harness::*;

const SOURCE: &str = "in_kernel.c";
const MOST: &str = "all every_thread_of_every_team_takes_part a_bad_call_writes_nothing_and_is_reported";
const EVERYTHING: &str = "all every_thread_of_every_team_takes_part a_bad_call_writes_nothing_and_is_reported \
    a_running_kernel_keeps_its_buffers_while_others_come peers_are_stale_after_the_finalize";

fn in_kernel(pes: usize, cases: &str) -> Job {
    program(SOURCE).on(pes, cases).env("KMP_TEAMS_THREAD_LIMIT=6").capped()
}

fn in_fortran() -> Build {
    let sources =
        ["symmap.f90", "symmap_device.f90", "symmap_device_bodies.c"].map(|name| prefix().join("include").join(name));
    let mut build =
        Build { compiler: "gfortran".into(), flags: words("-g -O2 -Wall -Wextra -Werror"), ..gcc("in_kernel.f90") };
    build.sources.splice(0..0, sources);
    build
}

fn kernels_communicate_under_clang(pes: usize, turns: usize) {
    in_kernel(pes, EVERYTHING).set("TURNS", turns.to_string()).passes();
}
variants!(kernels_communicate_under_clang: on_2_pes(2, 20); matrix: on_3_pes(3, 200));

#[test]
fn kernels_communicate_under_gcc() {
    gcc(SOURCE).flags("-O2").on(2, EVERYTHING).capped().passes();
    in_fortran().on(3, "").capped().passes();
}

#[test]
fn a_kernel_waits_while_the_host_moves_the_table_s_rows() {
    for build in [program(SOURCE), gcc(SOURCE)] {
        build.on(1, "a_torn_row_is_not_believed").capped().passes();
    }
}

#[test]
fn a_peer_on_the_network_is_out_of_reach() {
    in_kernel(2, "a_far_peer_is_reported").over(Network::Tcp).passes();
    example("persistent").on(2, SMALL).over(Network::Tcp).run().fails().says_times("Run it on one node", 1);
}

#[test]
fn a_refused_call_ends_the_job_before_anything_can_hang_on_it() {
    for (then, heading) in [
        ("barrier", "error in symmap_barrier_all"),
        ("", "error in symmap_finalize"),
        ("leave", "error"),
        ("stall", "error"),
        ("give_up", "warning: this will end the job"),
    ] {
        let outcome = in_kernel(2, &format!("fatal_errors overrun {then}")).run().fails();
        outcome.says(&[&format!("PE 0: {heading}: 16 bytes at offset 0 go past the end of `values[0:count]`")]);
    }
}

#[test]
fn a_wait_in_a_kernel_is_timed() {
    let limits = "SYMMAP_WARN_AFTER=1 SYMMAP_TIMEOUT=2";
    let outcome = in_kernel(1, "wait_for_good").env(limits).run().fails();
    outcome.says(&[
        "warning: has waited 1 s in a kernel for the signal at",
        "> 41, and it is 0",
        "SYMMAP_TIMEOUT ends",
    ]);
    in_kernel(1, "overrun wait_on_the_host").env(limits).run().fails().says(&["This may be why: 16 bytes at offset 0"]);
}

#[test]
fn the_stencil_in_one_kernel_is_right() {
    for pes in 1..=3 {
        let job = example("persistent").on(pes, SMALL).arguments(["--raw"]).env("OMP_NUM_THREADS=2");
        job.passes().prints("\tstaged\t").prints("\tmpi\t").prints("\tsymmap\t");
    }
}

mod matrix {
    use super::*;

    #[test]
    fn kernels_in_c_plus_plus_communicate_under_llvm_19() {
        program(SOURCE).by(Llvm::V19).flags("--driver-mode=g++ -xc++").on(1, EVERYTHING).capped().passes();
    }

    #[cfg(feature = "cuda")]
    mod for_gpus {
        use std::path::PathBuf;
        use std::process::Command;

        use super::*;
        use crate::gpu::{NO_PEER_ACCESS, OWN_GPUS};
        use crate::matrix::cpu_builds::{cuda_tools, for_sm_90, with_cpu_build};

        #[test]
        #[ignore = "needs micromamba"]
        fn kernels_communicate_as_cpu_builds_with_cuda_tools_from_conda_forge() {
            let job = with_cpu_build(program(SOURCE).flags("-O1"), 2, "").env("TURNS=20");
            let passes = |settings: &str, cases| {
                job.clone().env(settings).arguments(words(cases)).passes().never_says("stand-in")
            };
            passes(OWN_GPUS, EVERYTHING);
            passes("SYMMAP_GPU_TRANSPORT=nvshmem", MOST);
            passes(NO_PEER_ACCESS, "a_far_peer_is_reported");
            passes(
                "SYMMAP_GPU_TRANSPORT=nvshmem STANDIN_NVSHMEM_NETWORK=1 NVSHMEM_REMOTE_TRANSPORT=ibrc",
                "a_far_peer_is_reported",
            );
            passes(
                &format!("{OWN_GPUS} STANDIN_CUDA_ATOMICS=0"),
                "one_kernel_runs_a_ring gpus_without_atomics_do_not_add",
            );
            let endless = job.under(&["prlimit", "--core=0", "--data=4294967296"]).arguments(["wait_for_good"]);
            endless.env("SYMMAP_TIMEOUT=3").run().fails().says(&["in a kernel for the signal at"]);
        }

        /// Builds for the GPU, and gives the module of PTX that has the kernels, after the real assembler has passed it.
        fn ptx_of(build: Build) -> String {
            let program = build.flags("-save-temps").build();
            let mut files = program.parent().unwrap().read_dir().unwrap().map(|file| file.unwrap().path());
            let is_ptx = |path: &PathBuf| {
                let name = path.file_name().unwrap().to_str().unwrap();
                name.ends_with("-sm_90.s") || (name.contains(".mkoffload") && name.ends_with(".o"))
            };
            let path = files.find(is_ptx).expect("the compiler has left its PTX");
            output_of(
                Command::new(cuda_tools().join("bin/ptxas")).args(words("-c -O0 -arch sm_90 -o /dev/null")).arg(&path),
            );
            std::fs::read_to_string(path).unwrap()
        }

        #[test]
        #[ignore = "needs micromamba"]
        fn the_ptx_orders_at_system_scope_with_cuda_tools_from_conda_forge() {
            let by_gcc = "-fopenmp -foffload=nvptx-none -foffload-options=nvptx-none=-misa=sm_80 -no-pie";
            let [load, store, add, fence] =
                ["ld.acquire.sys.u64", "st.release.sys.u64", "atom.acq_rel.sys.add.u64", "fence.sc.sys;"];
            for ptx in
                [for_sm_90(program("system_scope.c")), gcc("system_scope.c").offload(by_gcc).flags("-O2")].map(ptx_of)
            {
                let orderings_of = |name: &str| -> Vec<&str> {
                    let is_it = |function: &&str| {
                        function.split(['(', '$']).next().unwrap().trim() == name && function.contains("ret;")
                    };
                    let body = ptx.split(".func ").find(is_it).unwrap_or_else(|| panic!("no {name} in:\n{ptx}"));
                    let words = body.split(".entry ").next().unwrap().split_whitespace();
                    words.filter(|word| [load, store, add, fence].contains(word)).collect()
                };
                for (name, expected) in [
                    ("only_puts", &[][..]),
                    ("only_sets", &[store]),
                    ("only_adds", &[add]),
                    ("only_waits", &[]),
                    ("only_fetches", &[add]),
                ] {
                    // Each looks its address up under the sequence lock, which takes acquiring loads.
                    let (loads, others): (Vec<_>, Vec<_>) =
                        orderings_of(name).into_iter().partition(|&word| word == load);
                    assert!(others == expected && loads.len() >= 2, "{name} has {loads:?} and {others:?}");
                }
                assert_eq!(orderings_of("only_fences"), [fence]);
                // A wait also loads its signal, and the count of refusals.
                assert!(orderings_of("only_waits").len() >= orderings_of("only_puts").len() + 2, "{ptx}");
            }
            // Without optimisation, GCC must still choose the GPU's code.
            let ptx = ptx_of(in_fortran().offload(by_gcc).flags("-O0"));
            assert!(
                [load, store, add, fence].iter().all(|it| ptx.contains(it)) && !ptx.contains("sched_yield"),
                "{ptx}"
            );
        }
    }

    #[test]
    fn kernels_communicate_under_g_plus_plus() {
        Build { compiler: "g++".into(), ..gcc(SOURCE) }.flags("-O0").on(1, MOST).capped().passes();
    }

    #[test]
    fn the_stencil_in_one_kernel_notices_a_lost_edge() {
        let lossy = edited("persistent", "persistent-lost", &[("next + last, bytes,", "next + last, 0,")]);
        lossy.on(2, SMALL).run().fails().says(&["wrong values by way of symmap"]);
    }
}
