//! The Fortran module, under gfortran and flang.

use std::path::Path;
use std::process::Command;

use crate::harness::*;

/// A build of `source` with the module. The module is compiled once for all programs of one `compiler` and `flags`.
fn with_module(compiler: &str, flags: &str, offload: &str, source: &str) -> Build {
    let source = Path::new(ROOT).join(source);
    let mut build =
        Build { compiler: compiler.into(), flags: words(flags), offload: words(offload), ..Build::of(source) };
    let module = Build { sources: vec![prefix().join("include/symmap.f90")], libraries: Vec::new(), ..build.clone() };
    let object = module.flags("-c").build();
    build.flags.push(format!("-I{}", object.parent().unwrap().display()));
    build.flags(QUICK_LINK).after(&[object.to_str().unwrap()])
}

pub fn gfortran(source: &str) -> Build {
    gfortran_with("", source)
}

/// The module is compiled with `flags` too.
pub fn gfortran_with(flags: &str, source: &str) -> Build {
    let usual = "-g -O2 -std=f2018 -Wall -Wextra -Werror -Wno-function-elimination -fcheck=bounds";
    with_module("gfortran", &format!("{usual} {flags}"), "-fopenmp -foffload=disable", source)
}

pub fn flang(source: &str) -> Build {
    flang_with("", source)
}

/// The module is compiled with `flags` too.
fn flang_with(flags: &str, source: &str) -> Build {
    only_in_the_matrix("flang");
    with_module("flang-22", &format!("-g -O1 -fopenmp-version=52 {flags}"), &host_offload(), source)
}

#[test]
fn the_halo_example_is_correct_on_1_2_and_3_ranks() {
    let build = Build { compiler: "mpifort".into(), ..gfortran("examples/halo.f90") };
    for ranks in 1..=3 {
        build.on(ranks, "").passes().prints(&format!("correct on {ranks} ranks"));
    }
}

fn module_works(build: Build) {
    build.on(3, "all").passes();
    build.on(1, "fatal").run().fails().says(&["error in symmap_putmem: `source` is not contiguous"]);
}

#[test]
fn the_module_works_under_gfortran() {
    module_works(gfortran("tests/programs/module.F90"));
}

#[test]
fn gfortran_rejects_a_vector_subscript() {
    let sources = [prefix().join("include/symmap.f90"), Path::new(ROOT).join("tests/programs/vector_subscript.f90")];
    let output = Command::new("gfortran").current_dir(scratch("vector")).arg("-c").args(sources).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && errors.contains("vector subscript"), "{errors}");
}

#[test]
fn the_module_has_the_constants_of_the_header() {
    let read = |name| std::fs::read_to_string(prefix().join("include").join(name)).unwrap();
    let (header, module) = (read("symmap.h"), read("symmap.f90"));
    let constants = header.lines().filter_map(|line| line.strip_prefix("#define ")?.split_once(' '));
    for (name, value) in constants.filter(|(name, _)| !name.starts_with("SYMMAP_KIND_")) {
        let declaration = format!(":: {name} = {}\n", value.trim_matches(['(', ')']));
        assert!(module.contains(&declaration), "the module lacks {declaration}");
    }
}

fn default_integers_serve_as_signal_values_whatever_their_size(build: Build) {
    build.on(2, "").passes();
}
with_each_fortran_compiler!(
    default_integers_serve_as_signal_values_whatever_their_size,
    "tests/programs/default_integers.f90"
);

#[test]
fn a_stop_on_one_pe_ends_the_job_with_its_text() {
    let job = gfortran("tests/programs/default_integers.f90").on(2, "stop").capped();
    job.run().fails().says(&["STOP the grid file is missing", "met a STOP"]);
}

mod matrix {
    use super::*;

    #[test]
    fn the_module_works_under_flang() {
        module_works(flang("tests/programs/module.F90"));
    }

    #[test]
    fn default_integers_of_8_bytes_serve_as_signal_values_with_flang() {
        flang_with("-fdefault-integer-8", "tests/programs/default_integers.f90").on(2, "").passes();
    }
}
