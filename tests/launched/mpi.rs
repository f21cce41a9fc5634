//! The transport over MPI, and MPI programs that use symmap.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::harness::*;

fn orders(pes: usize, order: &str) -> Job {
    program("mpi_orders.c").on(pes, order)
}

#[test]
fn mpi_keeps_the_contract() {
    for pes in [1, 2, 3, 8] {
        program("rma.c").flags("-DWITH_MPI").on(pes, "all").passes().prints("is near");
    }
}

#[test]
#[ignore = "needs namespaces"]
fn mpi_keeps_the_contract_on_two_hosts() {
    let job = crate::hosts::on_two_hosts(program("rma.c").flags("-DWITH_MPI").on(4, "all"));
    job.clone().env("OMPI_MCA_osc=sm,pt2pt").passes();
    job.env("OMPI_MCA_osc=sm")
        .run()
        .fails()
        .says(&["no one-sided communication between these nodes", "--mca osc sm,pt2pt"]);
}

#[test]
fn every_natural_order_exits_with_0() {
    for order in [
        "start_mpi start use end use_mpi end_mpi mpi_has_ended",
        "start_mpi start use keep_mapped end_mpi mpi_has_ended copy_back end",
        "start_mpi start keep_mapped end copy_back end_mpi",
        "start start_mpi use end use_mpi end_mpi mpi_has_ended",
        "start start_mpi use end_mpi use end mpi_has_ended",
        "start start_shmem use end_shmem use start end use end mpi_has_ended",
        "start use end mpi_has_ended end_mpi",
        "start_shmem start start_mpi use end use_shmem end_shmem use_mpi end_mpi mpi_has_ended",
        "start_shmem start_mpi start use end_mpi use_shmem use end end_shmem mpi_has_ended",
        "start_mpi start_shmem start use end end_shmem use_mpi end_mpi mpi_has_ended",
        "start_mpi start_shmem start use keep_mapped end_mpi copy_back",
        "start_mpi start start_shmem use use_shmem end_shmem use end end_mpi mpi_has_ended",
        "start start_shmem use end use_shmem end_shmem",
    ] {
        orders(2, order).passes();
    }
}

#[test]
fn a_communicator_may_hold_some_ranks_in_any_order() {
    orders(4, "too_early start_mpi start_on_some use use_mpi end use_mpi end_mpi").passes();
    orders(3, "start_shmem start_on_some use use_shmem end use_shmem end_shmem").passes();
    orders(2, "start_mpi start twice use end end_mpi").passes();
}

#[test]
fn a_window_that_cannot_be_had_names_the_setting() {
    let outcome = orders(2, "start_mpi start").env("SYMMAP_HEAP_SIZE=40T").run().fails();
    outcome.says_times("MPI can't make a window of 40 TiB", 1).says(&["Lower SYMMAP_HEAP_SIZE"]);
}

/// symmap built against MPICH, with no OpenSHMEM and no CUDA.
pub fn mpich_prefix() -> &'static PathBuf {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
        let (folder, mut install) = (target().join("mpich"), Command::new(format!("{ROOT}/scripts/install")));
        install.env("CARGO_TARGET_DIR", &folder).env("MPICC", "mpicc.mpich");
        output_of(install.args(["--features", "mpi", "--prefix"]).arg(folder.join("prefix")));
        folder.join("prefix")
    });
    &PREFIX
}

fn on_mpich(name: &str, flags: &str, pes: usize, arguments: &str) -> Job {
    let mut build = program(name).flags(flags);
    build.flags.retain(|flag| !pkg_config(prefix(), "--cflags").contains(flag));
    build.flags.extend(pkg_config(mpich_prefix(), "--cflags"));
    build.libraries = pkg_config(mpich_prefix(), "--libs");
    Job { launcher: words("mpirun.mpich -hosts 127.0.0.1"), ..build.on(pes, arguments) }
}

#[test]
fn a_build_with_no_openshmem_works_on_mpich() {
    let needed = output_of(Command::new("ldd").arg(mpich_prefix().join("lib/libsymmap.so.1")));
    assert!(needed.contains("libmpich") && !needed.contains("shmem") && !needed.contains("libmpi.so"), "{needed}");
    for pes in [0, 3] {
        on_mpich("rma.c", "", pes, "all").passes().prints("is near");
    }
    // With this, MPICH takes each rank for a node of its own.
    on_mpich("rma.c", "-DWITH_MPI", 2, "all").env("MPIR_CVAR_NOLOCAL=1").passes().prints("is far");
    for order in [
        "start_mpi start_on_some use end use_mpi end_mpi",
        "start start_mpi use keep_mapped end use_mpi end_mpi mpi_has_ended copy_back",
        "start use keep_mapped",
    ] {
        on_mpich("mpi_orders.c", "-DNO_OPENSHMEM", 3, order).passes();
    }
    let order = "start_mpi start another_thread_is_refused end end_mpi";
    on_mpich("mpi_orders.c", "-DNO_OPENSHMEM", 2, order).env("MPIR_CVAR_NOLOCAL=1").passes();
}
