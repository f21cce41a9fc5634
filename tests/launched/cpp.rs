//! `symmap.hpp`, and the example that uses it.

use std::path::Path;
use std::process::Command;

use crate::examples::losing_data_in;
use crate::gcc::gcc;
use crate::harness::*;
use crate::teams::as_if_between_nodes;

fn assembly() -> Build {
    Build::of(Path::new(ROOT).join("examples/assembly.cpp"))
}

fn by_g_plus_plus(flags: &str) -> Build {
    let mut build = Build { compiler: "g++".into(), ..gcc("header.cpp") };
    build.flags.retain(|flag| !flag.starts_with("--driver-mode"));
    build.flags(flags)
}

#[test]
fn the_header_keeps_its_promises() {
    program("header.cpp").flags("-std=c++17 -Wpedantic -Wconversion -Wshadow").on(3, "").env("WITH_INIT=1").passes();
}

#[test]
fn the_assembly_and_its_mpi_version_are_correct() {
    assembly().on(5, "40").passes().prints("symmap: correct on 5 ranks").prints("MPI: correct on 5 ranks");
}

mod matrix {
    use super::*;

    #[test]
    fn the_header_keeps_its_promises_as_cxx20_under_gcc() {
        by_g_plus_plus("-std=c++20 -Wpedantic").on(2, "").passes();
    }

    #[test]
    fn a_const_target_a_temporary_another_type_and_a_pointer_do_not_compile() {
        for (line, text) in [
            (1, "must not be const"),
            (2, "a temporary would be gone"),
            (3, "not those of the exchange"),
            (4, "pass symmap::span(pointer, count)"),
        ] {
            let build = by_g_plus_plus(&format!("-std=c++17 -fsyntax-only -DREFUSED_LINE={line}"));
            let output =
                Command::new(build.compiler).args(build.flags).args(build.offload).args(build.sources).output();
            let said = String::from_utf8(output.unwrap().stderr).unwrap();
            assert!(said.contains("static assertion failed") && said.contains(text), "{said}");
        }
    }

    #[test]
    fn the_assembly_is_correct_with_empty_parts_and_between_nodes() {
        for job in [assembly().on(1, ""), assembly().on(6, "2"), as_if_between_nodes(assembly().on(3, "30"))] {
            job.passes().prints("symmap: correct").prints("MPI: correct");
        }
    }

    #[test]
    fn the_assembly_notices_lost_data() {
        losing_data_in(assembly().flags("-Wno-deprecated"))
            .on(2, "10")
            .run()
            .fails()
            .prints("symmap: WRONG")
            .prints("MPI: WRONG");
    }
}
