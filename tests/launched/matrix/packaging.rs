//! symmap as scripts/install leaves it, and as pkg-config and CMake find it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::examples::SMALL;
use crate::harness::*;

fn install(arguments: &[&str]) -> Job {
    let job = Job::new(format!("{ROOT}/scripts/install"), 0).arguments(arguments.iter().copied());
    Job { limit: Duration::from_secs(900), ..job.set("DESTDIR", "") }
}

/// The name of a prefix that needs quoting.
const AWKWARD: &str = "a b @VERSION@";

/// Installs with the build that the other tests share.
fn install_again(arguments: &[&str]) -> Job {
    prefix();
    install(arguments)
}

/// Each path under `folder`, with its type, its mode and where it leads.
fn listing(folder: &Path) -> Vec<String> {
    let text = output_of(Command::new("find").arg(folder).args(["-mindepth", "1", "-printf", "%P %M %l\\n"]));
    let mut lines: Vec<_> = text.lines().map(String::from).collect();
    lines.sort();
    lines
}

/// A new folder of shell scripts, each given by its name and its text.
fn mocks(name: &str, tools: &[(&str, &str)]) -> PathBuf {
    let folder = scratch(name);
    for (tool, text) in tools {
        std::fs::write(folder.join("text"), format!("#!/bin/sh\n{text}\n")).unwrap();
        // A file that this process has written may be open still, in another test's child, and then can't be run.
        output_of(Command::new("install").current_dir(&folder).args(["text", tool]));
    }
    folder
}

#[track_caller]
fn assert_stands_alone(file: &Path) {
    let dynamic = output_of(Command::new("readelf").arg("-d").arg(file));
    let is_ours = [Path::new(ROOT), target()].iter().any(|folder| dynamic.contains(&format!("{}/", folder.display())));
    assert!(!is_ours, "{file:?} leads into the checkout:\n{dynamic}");
}

#[test]
fn destdir_gets_the_files_of_a_plain_install_and_the_prefix_gets_none() {
    let folder = tempfile::tempdir().unwrap();
    let (awkward, stage) = (folder.path().join(AWKWARD), folder.path().join("-the stage"));
    let staged = stage.join(awkward.strip_prefix("/").unwrap());
    let job = install_again(&["--offline", "--prefix", awkward.to_str().unwrap()]);
    let from_folder = ["env", "-C", folder.path().to_str().unwrap(), "sh", "-c", r#"umask 077 && exec "$0" "$@""#];
    job.clone().under(&from_folder).set("DESTDIR", "-the stage/").run().succeeds();
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1, "{:#?}", listing(folder.path()));
    let folders_above = awkward.components().count() - 1;
    assert_eq!(listing(&stage).len(), folders_above + listing(&staged).len(), "{:#?}", listing(&stage));

    job.run().succeeds();
    assert_eq!(listing(&staged), listing(&awkward));
    output_of(Command::new("diff").arg("-r").args([staged, awkward]));
}

#[test]
fn scripts_that_use_what_they_install_ignore_destdir() {
    let checkout = mocks("mock-install", &[("install", r#"echo "to ${DESTDIR:-its prefix}""#)]);
    std::os::unix::fs::symlink(".", checkout.join("scripts")).unwrap();
    let script = r#"source "$0/scripts/common.sh" && root=$1 && install_locally"#;
    let job = Job::new("bash", 0).arguments(["-c", script, ROOT, checkout.to_str().unwrap()]);
    job.env("DESTDIR=stage").run().succeeds().prints("to its prefix");
}

/// Cargo finds and checks every crate before it compiles the first, so a compiler that refuses shows how far it got.
#[test]
fn an_offline_install_takes_vendored_crates_and_names_a_missing_one() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("source");
    std::fs::create_dir(&source).unwrap();
    for name in std::fs::read_dir(ROOT).unwrap().map(|entry| entry.unwrap().file_name()) {
        if ![".cargo", ".git", "target", "vendor"].iter().any(|left_out| name == *left_out) {
            std::os::unix::fs::symlink(Path::new(ROOT).join(&name), source.join(name)).unwrap();
        }
    }
    let rustc = r#"case "$*" in *--emit=*) echo "would compile $PWD" >&2; exit 1 ;; esac; exec "$@""#;
    let install = Job::new(source.join("scripts/install"), 0)
        .arguments(["--offline", "--prefix", "prefix"])
        .under(&["env", "-C", folder.path().to_str().unwrap()])
        .set("CARGO_HOME", folder.path().join("home"))
        .set("CARGO_TARGET_DIR", folder.path().join("target"))
        .set("RUSTC_WRAPPER", mocks("mock-rustc", &[("refuse", rustc)]).join("refuse"));
    install.run().fails().says(&["no matching package named", "offline"]).never_says("would compile");

    let vendor = "mkdir -p .cargo && cargo vendor --locked >.cargo/config.toml";
    assert!(std::fs::read_to_string(Path::new(ROOT).join("docs/install.md")).unwrap().contains(vendor));
    // Where the checkout itself has vendored crates, there may be no others.
    if Path::new(ROOT).join("vendor").exists() {
        output_of(Command::new("cp").current_dir(ROOT).args(["-r", ".cargo", "vendor"]).arg(&source));
    } else {
        output_of(Command::new("sh").current_dir(&source).args(["-c", vendor]));
    }
    install.run().fails().says(&["would compile", "/source/vendor/"]);
}

#[test]
fn programs_built_with_pkg_config_and_the_command_run_from_any_prefix() {
    let folder = tempfile::tempdir().unwrap();
    let awkward = folder.path().join(AWKWARD);
    install_again(&["--prefix", awkward.to_str().unwrap()]).run().succeeds();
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
    let (awkward, build) = (folder.path().join(AWKWARD), folder.path().join("build"));
    install_again(&["--prefix", awkward.to_str().unwrap()]).run().succeeds();
    let mut configure = Command::new("cmake");
    configure.env("CC", Llvm::V22.clang()).env("FC", "gfortran").env("CMAKE_PREFIX_PATH", &awkward);
    output_of(configure.arg("-S").arg(Path::new(ROOT).join("tests/programs/cmake")).arg("-B").arg(&build));
    output_of(Command::new("cmake").arg("--build").arg(&build));
    let mut cmake = Command::new("cmake");
    output_of(cmake.env_remove("DESTDIR").arg("--install").arg(&build).arg("--prefix").arg(folder.path()));
    std::fs::remove_dir_all(build).unwrap();
    for (name, text) in [("ring", "PE 1 got 0"), ("count", "PEs: 2"), ("transports", "")] {
        let program = folder.path().join("bin").join(name);
        assert_stands_alone(&program);
        Job::new(program, 2).passes().prints(text);
    }
    let heat = Job::new(folder.path().join("bin/heat"), 2).arguments(words(&format!("{SMALL} --ways symmap")));
    heat.env("SYMMAP_DISABLE=hook").passes().prints("answer checked");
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

/// An install where Debian has no package installed. Debian's tools are mocks, in a folder of this name.
fn install_on_bare_debian(name: &str, arguments: &str) -> Job {
    let apt_get = r#"echo "apt-get $*" >&2; [ "$1" = update ]"#;
    let sudo = r#"echo "sudo ran" >&2; exec "$@""#;
    let mocks = mocks(name, &[("dpkg-query", "exit 1"), ("sudo", sudo), ("apt-get", apt_get)]);
    let path = format!("{}:{}", mocks.display(), std::env::var("PATH").unwrap());
    install(&["--prefix", mocks.to_str().unwrap()]).arguments(words(arguments)).set("PATH", path)
}

#[test]
#[ignore = "needs Debian"]
fn on_debian_an_offline_or_staged_install_names_missing_packages_and_installs_none() {
    let staged = install_on_bare_debian("mock-apt-staged", "").set("DESTDIR", scratch("unused-stage"));
    for (job, reason) in [(install_on_bare_debian("mock-apt-offline", "--offline"), "--offline"), (staged, "DESTDIR")] {
        let outcome = job.run().fails().says(&[reason, "libc6-dev libopenmpi-dev openmpi-bin"]);
        outcome.never_says("apt-get").never_says("sudo").never_says("ca-certificates");
    }
}

fn asked_of_apt(features: &str, settings: &str) -> Vec<String> {
    let job = install_on_bare_debian("mock-apt", &format!("--features {features}")).env(settings);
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
