//! The Fortran module, under gfortran and flang.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::*;

fn with_module(compiler: &str, flags: &str, source: PathBuf) -> Build {
    let sources = vec![prefix().join("include/symmap.f90"), source.clone()];
    Build { compiler: compiler.into(), flags: words(flags), sources, ..Build::of(source) }
}

pub fn gfortran(compiler: &str, source: &str) -> Build {
    let flags = "-g -O2 -std=f2018 -Wall -Wextra -Werror -Wno-function-elimination -fcheck=bounds";
    with_module(compiler, flags, Path::new(ROOT).join(source)).offload("-fopenmp -foffload=disable")
}

pub fn flang(source: &str) -> Build {
    flang_with("", source)
}

/// Its builds by gfortran, with default integers of both sizes, and by flang.
pub fn by_every_compiler(source: &str) -> [Build; 3] {
    [gfortran("gfortran", source), gfortran("gfortran", source).flags("-fdefault-integer-8"), flang(source)]
}

/// flang takes several seconds over the module, so programs with the same `flags` share one build of it.
fn flang_with(flags: &str, source: &str) -> Build {
    let mut build = with_module("flang-22", "-g -O1 -fopenmp-version=52", Path::new(ROOT).join(source)).flags(flags);
    let module = Build { sources: vec![build.sources.remove(0)], libraries: Vec::new(), ..build.clone() };
    let object = module.flags("-c").build();
    build.flags.push(format!("-I{}", object.parent().unwrap().display()));
    build.flags(QUICK_LINK).after(&[object.to_str().unwrap()])
}

#[test]
fn the_halo_example_is_correct_on_1_2_and_3_ranks() {
    for ranks in 1..=3 {
        gfortran("mpifort", "examples/halo.f90").on(ranks, "").passes().prints(&format!("correct on {ranks} ranks"));
    }
}

fn module_works(build: Build) {
    build.on(3, "all").passes();
    build.on(1, "fatal").run().fails().says(&["error in symmap_putmem: `source` is not contiguous"]);
}

#[test]
fn the_module_works_under_gfortran() {
    module_works(gfortran("gfortran", "tests/programs/module.F90"));
}

#[test]
fn the_module_works_under_flang() {
    module_works(flang("tests/programs/module.F90"));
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

#[test]
fn default_integers_serve_as_signal_values_whatever_their_size() {
    let source = "tests/programs/default_integers.f90";
    for size in ["", "-fdefault-integer-8"] {
        gfortran("gfortran", source).flags(size).on(2, "").passes();
        flang_with(size, source).on(2, "").passes();
    }
}

#[test]
fn a_stop_on_one_pe_ends_the_job_with_its_text() {
    let job = gfortran("gfortran", "tests/programs/default_integers.f90").on(2, "stop").capped();
    job.run().fails().says(&["STOP the grid file is missing", "met a STOP"]);
}
