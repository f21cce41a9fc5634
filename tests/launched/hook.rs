//! The hook on stock libomptarget, in every link order.

use std::path::Path;

use crate::harness::*;

fn allocations_go_to_the_allocator_and_blocks_back_to_their_maker(llvm: Llvm) {
    let cases = "every_device_allocation_arrives other_devices_and_kinds_are_untouched a_block_returns_to_its_maker";
    let job = program("hook.c").by(llvm).on(0, cases);
    job.passes();
    job.clone().env("LD_BIND_NOW=1 LIBOMP_USE_HIDDEN_HELPER_TASK=0").passes();
    program("hook.c").by(llvm).flags("-fno-pie -no-pie -fno-plt -Wl,-z,now").on(0, cases).passes();
}
with_each_llvm!(allocations_go_to_the_allocator_and_blocks_back_to_their_maker);

#[test]
fn bad_arguments_are_refused_aloud() {
    let outcome = program("hook.c").on(0, "bad_arguments").run().succeeds();
    outcome.says(&[
        "__tgt_set_device_allocator failed: device 4 is not an offload device. Use a device number from 0 to 3.",
    ]);
}

fn a_null_ends_a_map_but_not_omp_target_alloc(llvm: Llvm) {
    let outcome =
        program("hook.c").by(llvm).on(0, "null_ends_a_map").run().fails().prints("omp_target_alloc gave NULL");
    outcome.says(&["can't map `s` (hook.c:", "the allocator gave NULL"]);
}
with_each_llvm!(a_null_ends_a_map_but_not_omp_target_alloc);

fn a_pool_that_the_user_turned_on_is_an_error(llvm: Llvm) {
    let job = program("hook.c").by(llvm).on(0, "set_is_refused").env("LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD=4096");
    job.run().succeeds().says(&["pool of small blocks is on", "LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD=0"]);
}
with_each_llvm!(a_pool_that_the_user_turned_on_is_an_error);

#[test]
fn a_runtime_that_cannot_be_hooked_is_an_error() {
    let source = scratch("old-libomptarget").join("old.c");
    std::fs::write(&source, "int __tgt_target(void) { return 0; }").unwrap();
    let library =
        Build::of(source).offload("").flags("-shared -fPIC -Wl,-soname,libomptarget.so.9").without_symmap().build();
    let job = program("driver.c").offload("-fopenmp").flags("-DOPEN_LATE").on(1, "none").set("LD_PRELOAD", library);
    job.run().fails().says(&["can't be hooked", "LLVM 19 to 23"]);
}

#[test]
fn no_offload_device_is_an_error() {
    let cure = ["has no offload device", "-fopenmp-targets="];
    program("disagree.c").offload("-fopenmp").before(&["-lomptarget"]).on(2, "nothing").run().fails().says(&cure);
    program("driver.c").offload("-fopenmp").flags("-DOPEN_LATE").on(1, "none").run().fails().says(&cure);
    program("hook.c").on(0, "set_is_refused").env("OMP_TARGET_OFFLOAD=disabled").run().succeeds().says(&cure);
}

fn plain_shmem_malloc_and_a_wrapper_of_ours_work_as_allocators(llvm: Llvm) {
    program("hook.c").by(llvm).on(3, "plain_shmem_malloc_is_a_pair").passes();
    program("hook.c").by(llvm).on(2, "symmap_s_allocator_can_be_wrapped").passes();
}
with_each_llvm!(plain_shmem_malloc_and_a_wrapper_of_ours_work_as_allocators);

#[test]
fn a_library_s_start_leaves_the_maps_to_the_thread_that_has_set_the_allocator() {
    program("hook.c").on(2, "a_library_may_start_on_another_thread").passes();
}

#[test]
fn an_allocation_outside_any_wrapper_is_reported_once() {
    let outcome = program("hook.c").on(0, "a_stray_allocation_is_reported").run().succeeds();
    outcome.says_times("allocated 1234 bytes of device memory outside any construct", 1);
}

pub fn kernel_library(llvm: Llvm) -> String {
    let mut build = program("kernels.c").by(llvm).flags("-shared -fPIC");
    build.libraries.clear();
    build.build().display().to_string()
}

fn link_order_does_not_matter(llvm: Llvm) {
    let mut together = program("driver.c").by(llvm);
    together.sources.insert(0, Path::new(ROOT).join("tests/programs/kernels.c"));
    let kernels = kernel_library(llvm);
    let driver = program("driver.c").by(llvm).offload("");
    let mut only_symmap = driver.clone().before(&[&kernels]);
    only_symmap.libraries.retain(|word| !["-loshmem", "-lmpi"].contains(&word.as_str()));
    for build in [
        together.clone(),
        together.after(&["-lomptarget", "-loshmem"]),
        driver.clone().after(&[&kernels]),
        program("driver.c").by(llvm).after(&["-lomptarget"]).before(&[&kernels]),
        only_symmap,
    ] {
        build.on(2, "").passes();
    }
}
with_each_llvm!(link_order_does_not_matter);

fn kernels_may_be_opened_before_or_after_the_start(llvm: Llvm) {
    let driver = program("driver.c").by(llvm);
    for build in [
        driver.clone().offload("").flags("-DOPEN_FIRST"),
        driver.clone().offload("").flags("-DOPEN_LATE"),
        driver.flags("-DOPEN_LATE").after(&["-lomptarget"]),
    ] {
        build.on(2, "").arguments([kernel_library(llvm)]).passes();
    }
}
with_each_llvm!(kernels_may_be_opened_before_or_after_the_start);

fn every_map_form_does_what_it_does_without_symmap(llvm: Llvm) {
    let stock = program("map_forms.c").by(llvm).without_symmap().on(0, "").passes().stdout;
    assert!(stock.lines().count() > 30, "{stock}");
    assert_eq!(program("map_forms.c").by(llvm).on(0, "").passes().stdout, stock, "linked, on {llvm:?}");
    for pes in [1, 3] {
        let ours = program("map_forms.c").by(llvm).flags("-DWITH_SYMMAP").on(pes, "").passes().stdout;
        assert_eq!(ours, stock, "on {llvm:?}");
    }
}
with_each_llvm!(every_map_form_does_what_it_does_without_symmap);

mod matrix {
    use super::*;

    #[test]
    fn a_proof_of_concept_program_may_link_symmap_last() {
        program("poc.cpp").after(&["-loshmem", "-lomptarget"]).on(2, "all").passes();
    }
}
