//! The crates as Cargo's users get them: packaged, from git, and by `cargo install`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::harness::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The tests build crates of one name in one target folder, so they take turns.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Cargo in `folder`, with the checkout's target folder.
fn cargo(folder: &Path, arguments: &str) -> Job {
    let job = Job::new("env", 0).arguments(["-C", folder.to_str().unwrap(), env!("CARGO")]).arguments(words(arguments));
    let job = job.set("CARGO_TARGET_DIR", target());
    // The libgit2 in some builds of Cargo can fetch from no repository.
    Job { limit: Duration::from_secs(900), ..job.env("CARGO_NET_GIT_FETCH_WITH_CLI=true") }
}

/// The checkout's lock file is not enough for a crate to reuse the dependencies that these tests were built with. It
/// needs the same profile, and the tests' own dependencies too: those change the features and the debug information of
/// crates under bindgen. The release build shows that symmap needs none of them.
fn tables_that_reuse_the_tests_build() -> String {
    let manifest = std::fs::read_to_string(Path::new(ROOT).join("Cargo.toml")).unwrap();
    let dependencies = manifest.split("\n[").find_map(|table| table.strip_prefix("dev-dependencies]")).unwrap();
    let profiles = manifest.split("\n[").filter(|table| table.starts_with("profile.dev"));
    let profiles: String = profiles.map(|table| format!("[{table}\n")).collect();
    format!("{profiles}{}[dependencies]{dependencies}", built_once("symmap"))
}

/// The cheapest profile for a package that can't be reused.
fn built_once(package: &str) -> String {
    format!("[profile.dev.package.{package}]\ndebug = false\nincremental = false\n")
}

/// Writes a crate whose program is the manual's first Rust example. `manifest` follows `[dependencies]`.
fn write_user(folder: &Path, manifest: &str) {
    let page = std::fs::read_to_string(Path::new(ROOT).join("docs/rust.md")).unwrap();
    let example = page.split("```rust\n").nth(1).and_then(|rest| rest.split("```").next());
    std::fs::create_dir(folder.join("src")).unwrap();
    std::fs::write(folder.join("src/main.rs"), example.expect("the page has a Rust example")).unwrap();
    let head = "[package]\nname = \"symmap-user\"\nedition = \"2024\"\n";
    let tables = tables_that_reuse_the_tests_build();
    std::fs::write(folder.join("Cargo.toml"), format!("{head}{tables}\n{manifest}\n")).unwrap();
    std::fs::copy(Path::new(ROOT).join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
}

#[track_caller]
fn assert_user_runs(folder: &Path, build: &str) {
    let program = target().join("debug/symmap-user");
    let _ = std::fs::remove_file(&program);
    cargo(folder, build).run().succeeds();
    Job::new(program, 3).passes().prints("PE 0 heard from PE 2");
}

/// The URL of a repository that holds the working tree as it is now. The same tree makes the same commit, which
/// Cargo then builds only once.
fn repository() -> &'static str {
    static URL: LazyLock<String> = LazyLock::new(|| {
        let folder = scratch("repository");
        let git = |arguments: &str| {
            let mut git = Command::new("git");
            git.current_dir(ROOT).env("GIT_DIR", &folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
            git.envs(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "2000-01-01T00:00:00Z")));
            output_of(git.args(["-c", "user.name=test", "-c", "user.email="]).args(words(arguments)))
        };
        git("init --bare");
        git("--work-tree . add Cargo.toml Cargo.lock build.rs README.md LICENSE-* src shmem-sys capi bench examples");
        git("--work-tree . add tests/programs/rust_api.rs tests/released");
        git("--work-tree . commit --message tree");
        format!("file://{}", folder.display().to_string().replace('%', "%25").replace(' ', "%20"))
    });
    &URL
}

#[test]
fn the_packaged_crates_build_and_run_the_manual_s_example() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    // Cargo's own check would build each crate once more than the build below does.
    let package = "package --locked --allow-dirty --no-verify -p shmem-sys -p symmap -p symmap-capi";
    cargo(Path::new(ROOT), package).run().succeeds();
    let mut manifest = format!("symmap = \"{VERSION}\"\n[workspace]\nmembers = [\"symmap-capi-{VERSION}\"]\n");
    manifest += &built_once("symmap-capi");
    manifest += "[patch.crates-io]\n";
    for name in ["shmem-sys", "symmap", "symmap-capi"] {
        let unpacked = format!("{name}-{VERSION}");
        // With the archive's fixed dates, Cargo would take an earlier build for a fresh one.
        let archive = target().join(format!("package/{unpacked}.crate"));
        output_of(Command::new("tar").current_dir(&folder).args(["--touch", "-xzf"]).arg(archive));
        for file in ["README.md", "LICENSE-APACHE", "LICENSE-MIT"] {
            let read = |root: &Path| std::fs::read(root.join(file)).ok();
            assert!(read(&folder.path().join(&unpacked)) == read(Path::new(ROOT)), "{name} lacks {file}");
        }
        if name != "symmap-capi" {
            manifest += &format!("{name} = {{ path = \"{unpacked}\" }}\n");
        }
    }
    write_user(folder.path(), &manifest);
    assert_user_runs(folder.path(), "build -p symmap-user -p symmap-capi");
}

fn git_user() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    write_user(folder.path(), &format!("symmap = {{ git = {:?} }}", repository()));
    folder
}

#[test]
fn a_git_dependency_builds_and_runs_the_manual_s_example() {
    let (_turn, folder) = (turn(), git_user());
    assert_user_runs(folder.path(), "build");
    assert_user_runs(folder.path(), "rustc -- -Clink-arg=-fuse-ld=bfd");
}

#[test]
fn a_shared_library_that_makes_a_runtime_from_a_git_dependency_links_with_lld_alone() {
    let (_turn, folder) = (turn(), git_user());
    let source = "#[unsafe(no_mangle)] pub extern \"C\" fn start() -> bool { symmap::Runtime::init().is_ok() }";
    std::fs::write(folder.path().join("src/lib.rs"), source).unwrap();
    let link = |linker| cargo(folder.path(), &format!("rustc --lib --crate-type cdylib -- -Clink-arg={linker}"));
    link("-fuse-ld=bfd").run().fails().says(&[".preinit_array section is not allowed"]);
    // Debian's lld-22 is not on the PATH under the name that the compiler looks for.
    let lld = output_of(Command::new(Llvm::V22.clang()).arg("-print-prog-name=ld.lld"));
    let lld = Path::new(lld.trim()).canonicalize().unwrap();
    link("-fuse-ld=lld").arguments([format!("-Clink-arg=-B{}", lld.parent().unwrap().display())]).run().succeeds();
}

#[test]
fn cargo_install_gives_a_command_that_asks_for_the_library_and_works_with_it() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    // An example brings in the tests' dependencies, and Cargo then reuses the tests' build of the library.
    let install = cargo(folder.path(), "install --debug --locked --root . --bins --example ring --path");
    install.arguments([ROOT]).run().succeeds();
    let command = folder.path().join("bin/symmap");
    Job::new(&command, 0).arguments(["--version"]).run().succeeds().prints(VERSION);
    let ring = Build::of(Path::new(ROOT).join("examples/ring.c")).on(2, "").under(&[command.to_str().unwrap(), "run"]);
    ring.run().fails().says(&["libsymmap.so.1", "scripts/install --prefix"]);
    ring.set("SYMMAP_LIBRARY", prefix().join("lib/libsymmap.so.1")).run().succeeds().prints("PE 1 got 0");
}

/// shmem-sys's build script, run as Cargo runs it. Through Cargo, each new setting would rebuild all that is above it.
fn probe(out: &Path, settings: &[&str]) -> Outcome {
    static SCRIPT: LazyLock<PathBuf> = LazyLock::new(|| {
        let build = cargo(Path::new(ROOT), "build --locked --example ring --message-format json");
        let messages = build.run().succeeds().stdout;
        let mut messages = messages.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        let is_script = |message: &serde_json::Value| {
            message["target"]["src_path"].as_str().is_some_and(|path| path.ends_with("shmem-sys/build/main.rs"))
        };
        messages.find(is_script).unwrap()["filenames"][0].as_str().unwrap().into()
    });
    let (package, triple) = (format!("{ROOT}/shmem-sys"), format!("{}-unknown-linux-gnu", std::env::consts::ARCH));
    let env = [&["env", "-C", &package, "-u", "OSHCC", "-u", "OPENSHMEM_FLAGS"], settings].concat();
    let job = Job::new(&*SCRIPT, 0).under(&env).env(&format!("HOST={triple} TARGET={triple} OPT_LEVEL=0"));
    job.set("OUT_DIR", out).run()
}

#[test]
fn a_failed_search_for_openshmem_lists_every_attempt_and_the_cure() {
    let empty = scratch("probe-nothing");
    probe(&empty, &[&format!("PATH={}", empty.display())]).fails().says(&[
        "OPENSHMEM_FLAGS and OSHCC are not set",
        "`oshcc -show` can't run",
        "sandia-openshmem",
        "oshmpi",
        "osss-ucx",
        "oshmem-c",
        "apt-get install openmpi-bin libopenmpi-dev",
        "cargo doc --no-default-features --features cuda",
    ]);
}

#[test]
fn a_bad_openshmem_setting_is_an_error_though_the_search_would_succeed() {
    let out = scratch("probe-settings");
    probe(&out, &[]).succeeds().prints("cargo::rustc-link-lib=oshmem");
    let flags = output_of(Command::new("oshcc").arg("--showme"));
    probe(&out, &[&format!("OPENSHMEM_FLAGS={flags}"), "OSHCC=absent"]).succeeds();
    for (setting, cause) in [
        ("OSHCC=absent", "`absent -show` can't run"),
        ("OSHCC=false", "`false -show` failed"),
        ("OPENSHMEM_FLAGS=-labsent", "doesn't build with `-labsent`"),
        ("OPENSHMEM_FLAGS=-I'a", "unclosed quote"),
    ] {
        let name = setting.split('=').next().unwrap();
        probe(&out, &[setting]).fails().says(&[&format!("{name} is set, but"), cause, "libopenmpi-dev"]);
    }
}

#[test]
fn a_wrapper_that_calls_mpi_s_gets_that_one_s_flags_too() {
    // Sandia's is of this kind.
    let out = scratch("probe-nested");
    let wrapper = out.join("oshcc");
    std::fs::write(&wrapper, "#!/bin/sh\necho mpicc -loshmem\n").unwrap();
    output_of(Command::new("chmod").arg("+x").arg(&wrapper));
    probe(&out, &[&format!("OSHCC={}", wrapper.display())]).succeeds().prints("cargo::rustc-link-lib=mpi");
}

#[test]
fn a_missing_libclang_names_its_package() {
    let empty = scratch("probe-libclang");
    let outcome = probe(&empty, &[&format!("LIBCLANG_PATH={}", empty.display())]);
    assert_eq!(outcome.says(&["bindgen needs libclang", "libclang1-22"]).status, Some(1));
}
