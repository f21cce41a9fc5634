//! Which of its copies the address of mapped data means.

use crate::gcc::gcc;
use crate::gpu::on_driver;
use crate::harness::*;

const ON_ONE_DEVICE: &str = "either_copy_can_be_named a_small_map_that_is_broadcast_is_not_guessed_at \
    a_mapped_scalar_is_not_guessed_at a_mapped_index_list_is_not_guessed_at a_member_that_is_not_mapped_is_the_host_s";

fn the_right_copy_is_used_or_the_program_is_asked(build: Build) {
    build.on(3, ON_ONE_DEVICE).checked().passes();
}
with_each_c_compiler!(the_right_copy_is_used_or_the_program_is_asked, "copies.c");

#[test]
fn the_same_holds_on_tcp() {
    program("copies.c").on(2, ON_ONE_DEVICE).over(Network::Tcp).passes();
}

#[test]
fn the_same_holds_on_the_stand_in_gpu() {
    on_driver("copies.c", 2, ON_ONE_DEVICE).passes();
    crate::gpu::on_gpus(gcc("copies.c").on(2, ON_ONE_DEVICE)).passes();
}

fn globals_and_several_devices_have_their_rules(llvm: Llvm) {
    let build = program("copies.c").by(llvm).flags("-DWITH_GLOBAL");
    build.on(2, "a_global_is_not_guessed_at the_default_device_s_copy_counts").checked().passes();
}
with_each_llvm!(globals_and_several_devices_have_their_rules);

#[test]
fn among_several_gpus_the_default_device_s_copy_counts() {
    let on_three_gpus = |job: Job| job.env("STANDIN_CUDA_DEVICES=3").passes();
    on_three_gpus(on_driver("copies.c", 2, "the_default_device_s_copy_counts"));
    on_three_gpus(crate::gpu::on_gpus(gcc("copies.c").on(2, "the_default_device_s_copy_counts")));
}

fn fortran_names_a_copy_by_an_argument(build: Build) {
    build.on(3, "").passes();
}
with_each_fortran_compiler!(fortran_names_a_copy_by_an_argument, "tests/programs/copies.f90");
