//! The C interface as released: what the library exports, and what the headers declare.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use crate::harness::*;

const HEADERS: [&str; 3] = ["symmap.h", "symmap_mpi.h", "symmap/shmem.h"];

fn installed(name: &str) -> String {
    std::fs::read_to_string(prefix().join("include").join(name)).unwrap()
}

/// Demands that `lines` are those of a list in capi/package.
#[track_caller]
fn assert_listed(list: &str, lines: impl IntoIterator<Item = String>) {
    let (found, listed) = (scratch(list).join(list), Path::new(ROOT).join("capi/package").join(list));
    std::fs::write(&found, lines.into_iter().map(|line| line + "\n").collect::<String>()).unwrap();
    let diff = Command::new("diff").arg("-U0").args([&listed, &found]).output().unwrap();
    assert!(
        diff.status.success(),
        "{}\nA release may add lines, but neither change nor remove a public one. If this is meant: cp {found:?} {listed:?}",
        String::from_utf8_lossy(&diff.stdout)
    );
}

fn exports() -> BTreeSet<String> {
    let mut nm = Command::new("nm");
    nm.args(["--dynamic", "--defined-only", "--format=just-symbols"]).arg(prefix().join("lib/libsymmap.so"));
    words(&output_of(&mut nm)).into_iter().collect()
}

/// A header's macros that have a value, and its statements, each on one line with no comment.
fn declarations(header: &str) -> Vec<String> {
    declarations_in(&installed(header))
}

fn declarations_in(text: &str) -> Vec<String> {
    let code: String = text.split("/*").map(|part| part.split_once("*/").map_or(part, |(_, code)| code)).collect();
    let (mut found, mut statement) = (Vec::new(), Vec::new());
    for line in code.lines().filter(|line| !matches!(*line, "extern \"C\" {" | "}")) {
        if !line.starts_with('#') {
            statement.extend(words(line));
            if line.trim_end().ends_with([';', '{']) {
                found.push(std::mem::take(&mut statement).join(" "));
            }
        } else if line.starts_with("#define SYMMAP_") && words(line).len() > 2 {
            found.push(words(line).join(" "));
        }
    }
    assert!(statement.is_empty(), "a header ends in {statement:?}");
    found
}

/// The macros of symmap.h that start with `family`, less that start.
fn constants(family: &str) -> BTreeSet<(String, i32)> {
    let constant = |line: &String| {
        let (name, value) = line.strip_prefix("#define ")?.strip_prefix(family)?.split_once(' ')?;
        Some((name.to_owned(), value.trim_matches(['(', ')']).parse().unwrap()))
    };
    declarations("symmap.h").iter().filter_map(constant).collect()
}

fn the_library_exports_the_listed_symbols_under_its_soname() {
    let dynamic = output_of(Command::new("readelf").arg("-d").arg(prefix().join("lib/libsymmap.so")));
    assert!(dynamic.lines().any(|line| line.contains("(SONAME)") && line.ends_with("[libsymmap.so.1]")), "{dynamic}");
    assert_listed("exports.txt", exports());
}
on_each_build!(the_library_exports_the_listed_symbols_under_its_soname);

#[test]
fn the_headers_declare_what_is_listed() {
    let of = |header| declarations(header).into_iter().map(move |line| format!("{header}: {line}"));
    let lines = HEADERS.into_iter().flat_map(of).filter(|line| !line.contains("#define SYMMAP_VERSION_"));
    // Of the header for kernels: its interface, and the layouts that it shares with the library.
    let text = installed("symmap_device.h");
    let (interface, rest) = text.split_once("/* ---- The rest").unwrap();
    let layouts =
        &rest[rest.find("/* Programs hold the layouts").unwrap()..rest.find("#define SYMMAP_IMPL_AT").unwrap()];
    let in_kernels = [interface, layouts].into_iter().flat_map(declarations_in);
    assert_listed("declarations.txt", lines.chain(in_kernels.map(|line| format!("symmap_device.h: {line}"))));
}

#[test]
fn every_declared_function_is_exported_and_every_public_export_is_declared() {
    let name = |line: String| Some(line.split_once('(')?.0.rsplit([' ', '*']).next()?.to_owned());
    let statements = HEADERS.into_iter().flat_map(declarations).filter(|line| !line.starts_with('#'));
    let (declared, exports): (BTreeSet<_>, _) = (statements.filter_map(name).collect(), exports());
    assert!(declared.contains("symmap_init"));
    assert!(declared.is_subset(&exports), "not exported: {:?}", declared.difference(&exports));
    // Programs that were built with a released module need no new build.
    let released = std::fs::read_to_string(Path::new(ROOT).join("tests/released/1.1/include/symmap.f90")).unwrap();
    let module = (installed("symmap.f90") + &released).replace('\'', "\"");
    for name in exports.difference(&declared).filter(|name| name.starts_with("symmap_")) {
        let is_for_cxx = installed("symmap.hpp").contains(&format!("int {name}("));
        assert!(
            is_for_cxx || module.contains(&format!("\"{name}\"")),
            "neither a header nor the Fortran module declares {name}"
        );
    }
}

#[test]
fn each_header_compiles_alone_as_c99_and_as_cxx11() {
    for header in HEADERS.map(|name| name.trim_start_matches("symmap/")).into_iter().chain(["symmap_device.h"]) {
        let source = scratch("headers").join("twice.c");
        std::fs::write(&source, format!("#include <{header}>\n").repeat(2)).unwrap();
        for compiler in ["gcc".to_owned(), Llvm::V22.clang()] {
            for language in ["-xc -std=c99", "-xc++ -std=c++11"] {
                let flags = words(&format!("{language} -fopenmp -fsyntax-only -Wall -Wextra -Wpedantic -Werror"));
                output_of(Command::new(&compiler).args(flags).args(pkg_config(prefix(), "--cflags")).arg(&source));
            }
        }
    }
}

#[test]
fn the_header_and_pkg_config_have_the_version_of_the_crate() {
    let version = env!("CARGO_PKG_VERSION");
    let parts = words("MAJOR MINOR PATCH").into_iter().zip(version.split('.').map(|part| part.parse().unwrap()));
    assert_eq!(constants("SYMMAP_VERSION_"), parts.collect());
    assert_eq!(pkg_config(prefix(), "--modversion"), [version]);
}

#[test]
fn the_header_the_library_and_the_module_have_the_same_error_codes() {
    let header = constants("SYMMAP_ERROR_");
    assert!(header.contains(&("ARGUMENT".into(), -1)));

    let parameter = |line: &str| {
        let (name, value) = line.split_once(":: SYMMAP_ERROR_")?.1.split_once(" = ")?;
        Some((name.to_owned(), value.parse().unwrap()))
    };
    assert_eq!(header, installed("symmap.f90").lines().filter_map(parameter).collect());

    // An arm is "Error::NoSuchPe { .. } => -4,"
    let arm = |line: &str| {
        let (pattern, code) = line.trim().strip_suffix(',')?.split_once(" => ")?;
        let variant = pattern.strip_prefix("Error::")?.split(['(', ' ']).next()?;
        Some((variant.to_uppercase(), code.parse::<i32>().ok()?))
    };
    let source = std::fs::read_to_string(Path::new(ROOT).join("src/base/error.rs")).unwrap();
    let expected: BTreeSet<_> = header.iter().map(|(name, code)| (name.replace('_', ""), *code)).collect();
    assert_eq!(expected, source.lines().filter_map(arm).collect());
}
