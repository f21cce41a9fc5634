//! Programs built by GCC, on libgomp.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::harness::*;

const WORKING_CASES: &str = "uneven structs target_alloc local associated behind_a_detached_task";

pub fn gcc(name: &str) -> Build {
    Build { compiler: "gcc".into(), ..program(name) }.offload("-fopenmp -foffload=disable")
}

/// `symmap_init` is weak in this program, and the linker must not take that to mean that symmap is unneeded.
fn rules() -> Build {
    gcc("gcc_rules.c").flags("-DKERNELS").after(&["-Wl,--no-as-needed"])
}

fn on_gpus(pes: usize, case: &str) -> Job {
    let driver = standins().join("cuda/libcuda.so.1").display().to_string();
    gcc("gcc_gpu.c").before(&[&driver]).on(pes, case).with_standins(&["cuda"]).env("STANDIN_CUDA_DEVICES=2")
}

/// A folder with a plugin that shows one AMD GPU.
fn amd_plugin(version: u32) -> PathBuf {
    let runtime = standins().join("hsa/libhsa-runtime64.so.1").display().to_string();
    let plugin = Build { libraries: vec![runtime], ..gcc("gcc_amd_plugin.c") };
    let plugin =
        plugin.flags(&format!("-shared -fPIC -DVERSION={version} -Wl,-rpath,{}/hsa", standins().display())).build();
    // Tests that run side by side share it.
    let _ = std::os::unix::fs::symlink(&plugin, plugin.with_file_name("libgomp-plugin-gcn.so.1"));
    plugin.parent().unwrap().into()
}

/// It succeeds if the map is on the plugin's GPU, where no put can reach it.
fn put_with_plugin(folder: &Path) -> Outcome {
    gcc("unhooked.c").on(1, "a_put_says_why_and_what_works").set("LD_LIBRARY_PATH", folder).run()
}

/// The job on an AMD GPU, whose memory is the stand-in HSA runtime's.
pub fn on_amd_gpu(job: Job) -> Job {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        // One of the three versions is that of the installed libgomp.
        let is_loaded = |folder: &PathBuf| put_with_plugin(folder).status == Some(0);
        (1..=3).map(amd_plugin).find(is_loaded).expect("libgomp takes one of the plugins")
    });
    job.set("LD_LIBRARY_PATH", &*FOLDER)
}

#[test]
fn maps_are_symmetric_on_the_cpu_device_whatever_their_sizes() {
    for (pes, network) in [(1, Network::SharedMemory), (3, Network::SharedMemory), (2, Network::Tcp)] {
        gcc("gcc.c").on(pes, WORKING_CASES).over(network).passes();
    }
}

#[test]
fn a_proof_of_concept_program_runs_under_g_plus_plus() {
    let mut build = Build { compiler: "g++".into(), ..gcc("poc.cpp") };
    build.flags.retain(|flag| !flag.starts_with("--driver-mode"));
    build.on(2, "all").passes();
}

#[test]
fn link_order_and_preloading_make_no_difference() {
    gcc("gcc.c").after(&["-lgomp"]).flags("-no-pie -Wl,-z,now").on(2, "uneven").passes();
    let job = gcc("gcc_rules.c").without_symmap().on(2, "heap");
    let preload = format!("LD_PRELOAD={}", prefix().join("lib/libsymmap.so.1").display());
    job.under(&["env", &preload]).passes();
}

#[test]
fn symmap_run_sets_an_unchanged_program_up() {
    let symmap = prefix().join("bin/symmap").display().to_string();
    gcc("unchanged.c").without_symmap().on(3, "by_init").under(&[&symmap, "run"]).passes();
}

#[test]
fn mapping_rules_are_those_of_a_stock_libgomp_with_and_without_the_heap() {
    let stock = gcc("gcc_rules.c").without_symmap().on(0, "").with_standins(&["cuda"]).passes().prints("attached 1");
    assert_eq!(rules().on(0, "").passes().stdout, stock.stdout);
    assert_eq!(rules().on(1, "heap").passes().stdout, stock.stdout);
}

#[test]
fn pes_that_map_different_items_are_told() {
    gcc("gcc.c").on(2, "disagree").run().fails().says(&["PE 0", "PE 1", "list item 1 (gcc.c:"]);
    gcc("gcc.c").flags("-g0").on(2, "disagree").run().fails().says(&["PE 0", "PE 1", "list item 1 (gcc+0x"]);
}

#[test]
fn a_fall_back_to_the_host_is_an_error() {
    let job = |case| gcc("gcc.c").on(1, case).env("OMP_TARGET_OFFLOAD=default");
    job("uneven").env("OMP_TARGET_OFFLOAD=disabled").run().fails().says(&["OMP_TARGET_OFFLOAD is disabled"]);
    job("no_such_device").run().fails().says(&["device 5 is not an offload device"]);
    on_gpus(0, "kernel").env("OMP_TARGET_OFFLOAD=default").run().fails().says(&["ran on the host", "-foffload="]);
}

#[test]
fn the_cpu_device_refuses_a_map_through_a_declare_target_pointer() {
    gcc("gcc.c").on(1, "through_global").run().fails().says(&["declare target pointer", "as an argument"]);
}

#[test]
fn the_nvidia_plugin_allocates_from_a_registered_allocator() {
    on_gpus(0, "hook").passes().never_says("stand-in");
}

#[test]
fn maps_are_symmetric_on_nvidia_gpus() {
    on_gpus(2, "symmetric").passes().never_says("stand-in");
}

#[test]
fn openacc_directives_work_after_the_start() {
    for how in ["", "acc_init"] {
        let job = gcc("gcc_openacc.c").flags("-fopenacc").on(2, how);
        job.passes().prints("OpenACC has the host");
        job.with_standins(&["cuda"]).passes().prints("OpenACC has a GPU").never_says("stand-in");
    }
}

#[test]
fn a_gpu_that_cannot_be_hooked_is_not_hidden_behind_the_cpu_device() {
    let outcomes = [1, 2, 3].map(|version| put_with_plugin(&amd_plugin(version)));
    // One of the three versions is that of the installed libgomp.
    let (loaded, refused): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(|outcome| outcome.status == Some(0));
    assert_eq!(loaded.len(), 1);
    refused.into_iter().for_each(|outcome| drop(outcome.fails().says(&["from the same GCC"])));
}

mod matrix {
    use super::*;

    #[test]
    fn a_program_built_for_gpus_runs_on_the_cpu_device_where_there_is_none() {
        gcc("gcc.c").offload("-fopenmp -foffload=nvptx-none").on(2, WORKING_CASES).passes();
    }

    /// `TEST_NEW_LIBGOMP` lists, with colons, the library folders of newer Debian releases' `libgomp1` and `libc6`, unpacked
    /// together. The programs run on that C library, as those libgomps need it.
    #[test]
    #[ignore = "needs TEST_NEW_LIBGOMP"]
    fn newer_libgomps_give_the_same_results() {
        let folders = std::env::var_os("TEST_NEW_LIBGOMP").expect("TEST_NEW_LIBGOMP is set");
        let expected = rules().on(0, "").passes().stdout;
        for folder in std::env::split_paths(&folders) {
            let loader = if cfg!(target_arch = "x86_64") { "ld-linux-x86-64.so.2" } else { "ld-linux-aarch64.so.1" };
            assert!(folder.join("libgomp.so.1").exists(), "{folder:?} has no libgomp.so.1");
            let loader = format!("-Wl,--dynamic-linker={}", folder.join(loader).display());
            let path = format!("LD_LIBRARY_PATH={}", folder.display());
            let run =
                |build: Build, pes, cases| build.before(&[&loader]).on(pes, cases).under(&["env", &path]).passes();
            run(gcc("gcc.c"), 2, WORKING_CASES);
            assert_eq!(run(rules(), 1, "heap").stdout, expected);
        }
    }

    #[test]
    fn a_program_that_merely_has_libgomp_still_gets_libomptarget() {
        let kernels = program("gcc_bystander.c").flags("-DKERNELS -shared -fPIC").build();
        let job = gcc("gcc_bystander.c").on(2, "").arguments([kernels.display().to_string()]);
        job.passes();
        job.arguments(["with no finalize"]).passes();
        program("poc.cpp").after(&["-Wl,--no-as-needed", "-l:libgomp.so.1"]).on(2, "all").passes();
    }
}
