//! `symmap run` and `symmap doctor`.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;
use crate::hosts::on_two_hosts;

const NO_START: &str = "has no call that starts OpenSHMEM";

fn symmap() -> String {
    prefix().join("bin/symmap").display().to_string()
}

fn run(job: Job) -> Job {
    job.under(&[&symmap(), "run"])
}

fn unchanged() -> Build {
    program("unchanged.c").without_symmap().before(&["-lmpi"])
}

/// A build by `compiler` alone, with no OpenMP and none of symmap's libraries.
fn plain(compiler: &str, name: &str, flags: &str) -> Build {
    let flags = words(&format!("-Wall -Wextra -Werror {flags}"));
    Build { compiler: compiler.into(), flags, libraries: Vec::new(), ..program(name).offload("") }
}

fn shell(script: &str) -> Job {
    Job::new("sh", 0).arguments(["-c", script])
}

/// A copy of the command in a prefix of its own, with or without the library.
fn installed_in(folder: &str, with_library: bool) -> PathBuf {
    let root = scratch(folder);
    let parts = if with_library { &["bin", "lib"][..] } else { &["bin"] };
    output_of(Command::new("cp").arg("-r").args(parts.iter().map(|part| prefix().join(part))).arg(&root));
    root.join("bin/symmap")
}

fn doctor(pes: usize) -> Job {
    Job::new(symmap(), pes).arguments(["doctor"])
}

/// The one JSON report of a job, as an object of its checks.
#[track_caller]
fn checks(job: Job, is_ok: bool) -> Value {
    let Outcome { stdout, status, log, .. } = job.arguments(["--json"]).run();
    let report: Value = serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{error}: {log}"));
    assert!(report["ok"] == is_ok && status == Some((!is_ok).into()), "{log}");
    report["checks"].as_array().unwrap().iter().map(|it| (it["check"].as_str().unwrap(), it.clone())).collect()
}

#[track_caller]
fn assert_failed(check: &Value, part: &str) {
    assert!(check["status"] == "failed" && check["text"].as_str().unwrap().contains(part), "no {part:?} in {check}");
}

fn the_command_needs_only_the_c_runtime_and_holds_no_copy_of_symmap() {
    let listing = output_of(Command::new("readelf").args(["--dynamic", "--sections", "--wide", &symmap()]));
    let needed: Vec<_> = listing.lines().filter(|line| line.contains("(NEEDED)")).collect();
    let is_runtime = |line: &&str| ["[libc.so", "[libgcc_s.so", "[ld-linux"].iter().any(|name| line.contains(name));
    assert!(!needed.is_empty() && needed.iter().all(is_runtime), "{needed:?}");
    assert!(!listing.contains(".note.symmap"));
}
on_each_build!(the_command_needs_only_the_c_runtime_and_holds_no_copy_of_symmap);

#[test]
fn help_shows_every_setting_of_the_manual() {
    let help = output_of(Command::new(symmap()).arg("--help"));
    let manual = std::fs::read_to_string(format!("{ROOT}/docs/settings.md")).unwrap();
    let names: Vec<_> = manual.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    assert!(names.len() > 5 && names.iter().all(|name| help.contains(&format!("{name}="))), "{help}");
}

#[test]
fn run_gives_an_unchanged_program_symmetric_maps() {
    unchanged().on(2, "by_init").run().says(&["shmem_addr_accessible"]);
    run(unchanged().on(4, "by_init")).passes();
    run(unchanged().on(0, "by_init")).passes();
}

#[test]
fn run_attaches_when_openshmem_starts_and_not_when_mpi_does() {
    run(unchanged().on(2, "start_mpi by_init end_mpi")).passes();
}

#[test]
fn run_leaves_a_program_that_links_symmap_as_it_is() {
    run(program("poc.cpp").on(2, "all")).passes();
    run(program("memcheck.c").on(2, "communication")).passes();
}

#[test]
fn run_leaves_a_rust_program_its_own_copy() {
    run(Job::new(rust_example("ring"), 2)).passes();
}

#[test]
fn run_passes_on_arguments_the_status_and_signals() {
    let job = shell(r#"printf '<%s>' "$@"; exit 42"#).arguments(["sh", "--help", "", "two words", "--", "-V"]);
    assert_eq!(run(job).run().prints("<--help><><two words><--><-V>").status, Some(42));
    let killed = Command::new(symmap()).args(["run", "sh", "-c", "kill -USR1 $$"]).output().unwrap();
    assert_eq!(killed.status.signal(), Some(libc::SIGUSR1));
    for trap in [":", "trap '' PIPE HUP"] {
        let masks = |run| shell(&format!("{trap}; exec {run} grep '^Sig[IB]' /proc/self/status")).arguments([symmap()]);
        assert_eq!(masks(r#""$0" run"#).run().succeeds().stdout, masks("").run().succeeds().stdout);
    }
}

#[test]
fn run_gives_the_program_and_its_children_the_users_environment() {
    for own in [&[][..], &["LD_PRELOAD="], &["LD_PRELOAD=libm.so.6 libdl.so.2"]] {
        let shown = output_of(Command::new("env").args(["-i", "A=b"]).args(own).args([&symmap(), "run", "env"]));
        assert_eq!(shown.lines().collect::<Vec<_>>(), [&["A=b"], own].concat());
    }
    run(Job::new("grep", 0).arguments(["libm.so", "/proc/self/maps"])).env("LD_PRELOAD=libm.so.6").run().succeeds();
    run(unchanged().on(2, "with_children")).passes();
}

#[test]
fn run_warns_once_for_the_job_of_a_program_that_never_attached() {
    run(unchanged().on(3, "start_mpi end_mpi")).run().succeeds().says_times("ended without starting OpenSHMEM", 1);

    let script = scratch("command-script").join("start.sh");
    std::fs::write(&script, "#!/bin/sh\nexec echo the script ran\n").unwrap();
    std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o755)).unwrap();
    let outcome = run(Job::new(script, 3)).run().succeeds().prints("the script ran");
    outcome.says_times(&format!("start.sh {NO_START}"), 1).says(&["directly before the real program"]);

    let outcome = run(plain("gcc", "foreign.c", "-DMAIN -DALONE -static").on(3, "")).run();
    outcome.succeeds().prints("the program ran").says_times("linked statically", 1);
}

#[test]
fn run_warns_of_a_program_with_no_offload_device() {
    run(unchanged().offload("-fopenmp").on(2, "only_start")).run().succeeds().says_times("has no offload device", 1);
}

#[test]
fn run_tells_a_missing_program_from_one_that_cannot_run() {
    for (name, status) in [("no-such-program", 127), ("./no-such-program", 127), ("/etc/passwd", 126), ("/", 126)] {
        assert_eq!(run(Job::new(name, 0)).run().says(&["symmap: error", name]).status, Some(status));
    }
}

#[test]
fn a_prefix_with_spaces_works() {
    let command = installed_in("command with spaces: and $ORIGIN", true);
    unchanged().on(2, "with_children").under(&[command.to_str().unwrap(), "run"]).passes();
    Job::new(command, 0).arguments(["doctor"]).passes().prints("with spaces");
}

#[test]
fn the_library_is_found_by_the_setting_or_the_loader_and_else_explained() {
    let (command, folder) = (installed_in("command-alone", false), prefix().join("lib"));
    let alone = || unchanged().on(1, "by_init").under(&[command.to_str().unwrap(), "run"]);
    alone().set("SYMMAP_LIBRARY", folder.join("libsymmap.so")).passes();
    alone().set("LD_LIBRARY_PATH", &folder).passes();
    alone().run().fails().says(&["scripts/install", "cargo install", "SYMMAP_LIBRARY"]);
    assert_failed(&checks(Job::new(&command, 3).arguments(["doctor"]), false)["library"], "scripts/install");
    for (wrong, why) in [("/no/such/file", "can't be opened"), ("/bin/sh", "is not the library"), ("/", "is not the")] {
        run(shell("true")).set("SYMMAP_LIBRARY", wrong).run().fails().says(&[wrong, why]);
    }
}

#[test]
fn doctor_names_a_library_below_that_is_absent() {
    let mut bytes = std::fs::read(prefix().join("lib/libsymmap.so.1")).unwrap();
    let name = bytes.windows(12).position(|window| window == b"liboshmem.so").unwrap();
    bytes[name..][..9].copy_from_slice(b"libabsent");
    let library = scratch("command-absent").join("libsymmap.so.1");
    std::fs::write(&library, bytes).unwrap();
    assert_failed(&checks(doctor(0).set("SYMMAP_LIBRARY", library), false)["library"], "needs libabsent.so");
}

#[test]
fn doctor_alone_proves_a_map_and_a_put() {
    let outcome = doctor(0).env("SYMMAP_HEAP_SIZE=96M").passes().prints("libomptarget.so").prints("OpenSHMEM 1.");
    outcome.prints("devices 0-3: host memory").prints("96 MiB on each PE, in host memory").prints("symmap works here");
}

#[test]
fn doctor_tells_who_packs_and_what_is_not_available() {
    let facts = |job: Job, disabled| checks(job.set("SYMMAP_DISABLE", disabled), true)["exchanges"]["facts"].clone();
    let on_gpu = || doctor(2).with_standins(&["cuda"]);
    for (job, disabled, packer) in [
        (doctor(2), "", "cpu"),
        (doctor(2), "hook", "program"),
        (on_gpu(), "", "symmap"),
        (on_gpu(), "hook", "symmap"),
        (on_gpu(), "hook,cuda", "program"),
    ] {
        let facts = facts(job, disabled);
        assert!(facts["packer"] == packer && facts["symmetric_maps"] == disabled.is_empty(), "{disabled}: {facts}");
    }
    doctor(2).env("SYMMAP_DISABLE=hook").passes().prints("symmap_kernels.c").prints("not available: symmetric maps");
}

#[test]
fn doctor_takes_the_newest_libomptarget() {
    // This is version 22's library, under the name of 23's.
    let usual = checks(doctor(0), true)["libomptarget"].to_string();
    let path = usual.split('"').find(|text| text.ends_with("libomptarget.so.22.1")).unwrap();
    let folder = scratch("llvm 23");
    std::os::unix::fs::symlink(path, folder.join("libomptarget.so.23.1")).unwrap();
    doctor(0).set("LD_LIBRARY_PATH", folder).passes().prints("llvm 23/libomptarget.so.23.1");
}

#[test]
fn doctor_reports_once_for_a_job_with_the_path_to_each_peer() {
    let paths = |job| checks(job, true)["paths"]["facts"].clone();
    assert_eq!(paths(doctor(5)), json!({ "shared_memory": [[0, 4]], "network": [], "gpu": [] }));
    assert_eq!(
        paths(doctor(3).over(Network::Tcp)),
        json!({ "shared_memory": [[0, 0]], "network": [[1, 2]], "gpu": [] })
    );
}

#[test]
#[ignore = "needs namespaces"]
fn doctor_tells_the_paths_of_two_hosts_apart() {
    let job = on_two_hosts(doctor(4));
    job.passes().prints("PEs 0-1 by shared memory").prints("PEs 2-3 by the network");
}

#[test]
fn doctor_reports_the_cuda_driver_and_proves_a_heap_on_gpus() {
    let on_gpus = |standins| doctor(2).with_standins(standins).env("STANDIN_CUDA_DEVICES=2 STANDIN_CUDA_MEMORY=3G");
    let report = checks(on_gpus(&["cuda"]).env("STANDIN_CUDA_PEERS=0"), true);
    assert_eq!(report["cuda"]["facts"]["gpus"][1]["bytes"], 3u64 << 30);
    assert_eq!(report["heap"]["facts"]["memory"], "cuda");
    assert_eq!(report["paths"]["facts"]["gpu"], json!([[0, 1]]));
    assert_eq!(report["paths"]["facts"]["no_peer_access"], json!([[1, 1]]));
    assert_eq!(report["heap"]["facts"]["gpu_transport"], "driver");
    assert_eq!(report["heap"]["facts"]["gpu_transport_reason"], "all PEs share a node");
    let by_nvshmem = |standins| on_gpus(standins).set("SYMMAP_GPU_TRANSPORT", " NVSHMEM ");
    by_nvshmem(&["cuda", "nvshmem"]).passes().prints("it comes from NVSHMEM, because SYMMAP_GPU_TRANSPORT asks for it");
    assert_failed(&checks(by_nvshmem(&["cuda"]), false)["proof"], "NVSHMEM");
}

/// For matrix/builds.rs, which builds such a symmap into `prefix`. `job` is one of its programs.
pub fn without_openshmem_run_says_what_symmap_can_do_and_doctor_uses_mpi(prefix: &Path, job: Job) {
    let symmap = prefix.join("bin/symmap").display().to_string();
    // The other PEs stay silent only under a launcher that ends them when the first has failed.
    let outcome = Job::new(&job.command[0], 2).under(&[&symmap, "run"]).run().fails();
    outcome.says_times("built without OpenSHMEM", 1).says(&["symmap_init(), over MPI"]);
    let report = checks(Job { command: vec![symmap, "doctor".into()], ..job }, true);
    assert!(!report["transport"]["text"].as_str().unwrap().contains("OpenSHMEM"), "{report}");
}

#[test]
fn doctor_gives_the_cure_for_what_is_missing() {
    let no_library = checks(doctor(0).env("SYMMAP_LIBOMPTARGET=/no/such.so"), false);
    assert_failed(&no_library["libomptarget"], "Install it");
    assert_eq!(no_library["transport"]["status"], "ok");
    assert_failed(&checks(doctor(0).env("OMP_TARGET_OFFLOAD=disabled"), false)["devices"], "Unset it");
    assert_failed(&checks(doctor(0).env("LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD=8192"), false)["devices"], "=0");
    assert_failed(&checks(doctor(2).env("SYMMAP_HEAP_SIZE=much"), false)["transport"], "SYMMAP_HEAP_SIZE");
    assert_failed(&checks(doctor(2).env("SYMMAP_HEAP_SIZE=1K"), false)["proof"], "Raise SYMMAP_HEAP_SIZE");
}

#[test]
fn doctor_reports_the_failure_of_another_pe() {
    let report = checks(doctor(3).env_on(2, "SYMMAP_LIBOMPTARGET=/no/such.so"), false);
    assert_failed(&report["proof"], "PE 2");
    assert_failed(&report["proof"], "libomptarget can't be opened");
}

#[test]
fn doctor_outlives_a_crash_and_a_hang() {
    let broken = |flags| plain("gcc", "broken_library.c", &format!("-shared -fPIC {flags}")).build();
    assert_failed(&checks(doctor(3).set("SYMMAP_LIBOMPTARGET", broken("")), false)["libomptarget"], "SIGSEGV");
    let hung = doctor(0).arguments(["--timeout", "3"]).set("SYMMAP_LIBOMPTARGET", broken("-DHANGS"));
    assert_failed(&checks(hung, false)["libomptarget"], "no answer came in 3 s");
}

mod matrix {
    use super::*;

    #[test]
    fn run_gives_an_unchanged_program_symmetric_maps_with_llvm_19() {
        run(unchanged().by(Llvm::V19).on(2, "by_init_thread").over(Network::Tcp)).passes();
    }

    #[test]
    fn run_refuses_a_program_on_another_mpi_or_openshmem() {
        let through = |compiler, flags| {
            let library = plain(compiler, "foreign.c", &format!("{flags} -shared -fPIC")).build();
            plain("gcc", "foreign.c", "-DMAIN").before(&[library.to_str().unwrap()])
        };
        for (build, expected) in [
            (plain("mpicc.mpich", "foreign.c", "-DMAIN -DON_MPI"), ["another MPI", "libmpich.so", "MPICC"]),
            (through("mpicc.mpich", "-DON_MPI"), ["another MPI", "libmpich.so", "libmpi.so"]),
            (through("gcc", "-DAS_OPENSHMEM"), ["another OpenSHMEM", "liboshmem.so", "OSHCC"]),
        ] {
            let outcome = run(build.on(3, "")).run().says(&expected).says_times("symmap: error", 1);
            assert_eq!((outcome.status, outcome.stdout.contains("the program ran")), (Some(125), false));
        }
    }

    #[test]
    fn doctor_explains_why_libomptarget_19_shows_no_device() {
        let listing = output_of(Command::new("ldd").arg(unchanged().by(Llvm::V19).build()));
        let library = listing.split_whitespace().find(|word| word.contains("/libomptarget.so.19")).unwrap();
        let job =
            doctor(0).set("SYMMAP_LIBOMPTARGET", library).set("LD_LIBRARY_PATH", Path::new(library).parent().unwrap());
        assert_failed(&checks(job, false)["devices"], "brings a device image");
    }

    #[test]
    fn doctor_notices_the_launcher_of_another_mpi() {
        let job =
            Job { launcher: words("mpirun.mpich -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1"), ..doctor(2) };
        assert_failed(&checks(job, false)["launcher"], "each is a job of one PE");
    }
}
