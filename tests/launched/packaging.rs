//! symmap as scripts/install leaves it, and as pkg-config and CMake find it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::harness::*;

fn install(arguments: &[&str]) -> Job {
    let job = Job::new(format!("{ROOT}/scripts/install"), 0).arguments(arguments.iter().copied());
    Job { limit: Duration::from_secs(900), ..job }
}

/// Installs in a folder whose name needs quoting, outside the checkout.
fn awkward_prefix(folder: &Path) -> PathBuf {
    let awkward = folder.join("a b @VERSION@");
    // Where this is the first install, the build is shared with the other tests.
    prefix();
    install(&["--prefix", awkward.to_str().unwrap()]).run().succeeds();
    awkward
}

#[track_caller]
fn assert_stands_alone(file: &Path) {
    let dynamic = output_of(Command::new("readelf").arg("-d").arg(file));
    let is_ours = [Path::new(ROOT), target()].iter().any(|folder| dynamic.contains(&format!("{}/", folder.display())));
    assert!(!is_ours, "{file:?} leads into the checkout:\n{dynamic}");
}

#[test]
fn programs_built_with_pkg_config_and_the_command_run_from_any_prefix() {
    let folder = tempfile::tempdir().unwrap();
    let awkward = awkward_prefix(folder.path());
    let mut ring = Build::of(Path::new(ROOT).join("examples/ring.c"));
    (ring.flags, ring.libraries) = (pkg_config(&awkward, "--cflags"), pkg_config(&awkward, "--libs"));
    let command = awkward.join("bin/symmap");
    for file in [&ring.build(), &command, &awkward.join("lib/libsymmap.so.1")] {
        assert_stands_alone(file);
    }
    ring.on(2, "").passes().prints("PE 1 got 0");
    ring.on(2, "").under(&[command.to_str().unwrap(), "run"]).run().succeeds().prints("PE 1 got 0");
}

#[test]
fn programs_that_cmake_builds_and_installs_run() {
    let folder = tempfile::tempdir().unwrap();
    let (awkward, build) = (awkward_prefix(folder.path()), folder.path().join("build"));
    let mut configure = Command::new("cmake");
    configure.env("CC", Llvm::V22.clang()).env("FC", "gfortran").env("CMAKE_PREFIX_PATH", &awkward);
    output_of(configure.arg("-S").arg(Path::new(ROOT).join("tests/programs/cmake")).arg("-B").arg(&build));
    output_of(Command::new("cmake").arg("--build").arg(&build));
    output_of(Command::new("cmake").arg("--install").arg(&build).arg("--prefix").arg(folder.path()));
    std::fs::remove_dir_all(build).unwrap();
    for (name, text) in [("ring", "PE 1 got 0"), ("count", "PEs: 2"), ("transports", "")] {
        let program = folder.path().join("bin").join(name);
        assert_stands_alone(&program);
        Job::new(program, 2).passes().prints(text);
    }
}

#[test]
fn cmake_accepts_only_the_versions_that_this_one_serves() {
    let (version, major) = (env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_VERSION_MAJOR"));
    let mut project = String::from("cmake_minimum_required(VERSION 3.19)\nproject(versions NONE)\n");
    let served = ["", major, &format!("{version} EXACT"), &format!("0.1...{version}")].map(String::from);
    let refused = ["0.9", "99", &format!("{major}.99"), &format!("0.1...<{version}")].map(String::from);
    let mut expected = String::new();
    for (requests, is_found) in [(served, 1), (refused, 0)] {
        for request in requests {
            project += &format!("find_package(symmap {request} QUIET)\nmessage(\"{request}: ${{symmap_FOUND}}\")\n");
            expected += &format!("{request}: {is_found}\n");
        }
    }
    let folder = scratch("cmake-versions");
    std::fs::write(folder.join("CMakeLists.txt"), project).unwrap();
    let folder = folder.to_str().unwrap();
    let cmake = Job::new("cmake", 0).arguments(["-S", folder, "-B", folder]);
    cmake.set("CMAKE_PREFIX_PATH", prefix()).run().succeeds().says(&[&expected]);
}

#[test]
fn install_refuses_bad_arguments_and_settings() {
    let folder = scratch("refused-install").join("prefix");
    let good = folder.to_str().unwrap();
    install(&[]).run().fails().says(&["--prefix is missing"]);
    install(&["--prefix", &format!("{good}:b")]).run().fails().says(&["can't hold", "colon"]);
    install(&["--prefix", good, "--features", "cuda"]).run().fails().says(&["openshmem, mpi or both"]);
    install(&["--prefix", good, "--features", "mpi,hip"]).run().fails().says(&["not: mpi,hip"]);
    for setting in ["OSHCC", "MPICC"] {
        let outcome = install(&["--prefix", good]).set(setting, folder.join("absent")).run().fails();
        outcome.says(&[&format!("{setting} is set, but"), "absent can't be run"]);
    }
    assert!(!folder.exists());
}

/// What the script asks of apt-get where Debian has no package installed. Both of Debian's tools are mocks.
fn asked_of_apt(features: &str, settings: &str) -> Vec<String> {
    let mocks = scratch("mock-apt");
    let apt_get = r#"[ "$1" = update ] || { echo "apt-get $*" >&2; exit 1; }"#;
    for (tool, text) in [("dpkg-query", "exit 1"), ("sudo", r#"exec "$@""#), ("apt-get", apt_get)] {
        std::fs::write(mocks.join("text"), format!("#!/bin/sh\n{text}\n")).unwrap();
        // A file that this process has written may be open still, in another test's child, and then can't be run.
        output_of(Command::new("install").current_dir(&mocks).args(["text", tool]));
    }
    let path = format!("{}:{}", mocks.display(), std::env::var("PATH").unwrap());
    let job = install(&["--prefix", mocks.to_str().unwrap(), "--features", features]).env(settings).set("PATH", path);
    words(job.run().fails().stderr.lines().find(|line| line.starts_with("apt-get install")).unwrap())
}

#[test]
#[ignore = "needs Debian"]
fn on_debian_install_fetches_the_headers_of_its_wrappers_and_leaves_other_libraries_alone() {
    for (features, settings, expected) in [
        ("openshmem", "", "libc6-dev libopenmpi-dev"),
        ("mpi", "MPICC=mpicc.mpich", "libc6-dev libmpich-dev"),
        ("openshmem", "OPENSHMEM_FLAGS=-lsma", "libc6-dev"),
    ] {
        let mut packages = asked_of_apt(features, settings);
        packages.retain(|word| word.ends_with("-dev"));
        assert_eq!(packages, words(expected));
    }
}
