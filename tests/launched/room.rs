//! The heap where no size is set, and under the limits of a process or a container.

use crate::harness::*;
use crate::hosts::on_two_hosts;
use crate::mpi::over_tcp;

/// The flags for each transport.
const TRANSPORTS: [&str; 2] = ["", "-DWITH_MPI"];

fn room(transport: &str, cases: &str) -> Job {
    program("room.c").flags(transport).on(2, cases)
}

/// For a machine with 8 GiB of memory or more, of which it uses little.
pub const LARGE: &str = "maps_3_gib_in_one_buffer maps_3_gib_in_thousands freed_pages_go_back";

#[test]
fn a_job_that_maps_little_commits_little() {
    let kibibytes =
        |job: Job| job.passes().stdout.split_whitespace().map(|word| word.parse().unwrap()).collect::<Vec<i64>>();
    for (transport, network) in [("", Network::SharedMemory), ("", Network::Tcp), ("-DWITH_MPI", Network::SharedMemory)]
    {
        let plain =
            program("room.c").flags(transport).flags("-DNO_SYMMAP -Wno-unused").without_symmap().on(2, "maps_little");
        // Without symmap, Open MPI 4.1 needs this setting to exit cleanly.
        let [ours, plain] = [room(transport, "maps_little"), plain.env("OMPI_MCA_memory=^patcher")]
            .map(|job| kibibytes(job.over(network)));
        assert!(
            ours.len() == 2 && ours.iter().zip(&plain).all(|(ours, plain)| ours - plain < 10 << 10),
            "{ours:?} {plain:?}"
        );
    }
}

#[test]
fn more_than_the_node_has_gets_a_message() {
    for transport in TRANSPORTS {
        room(transport, "maps_more_than_there_is")
            .run()
            .fails()
            .says(&["can't allocate `buffer[", "all of the node's memory"]);
    }
}

#[test]
fn the_heap_shrinks_to_fit_the_limits_of_the_process() {
    for (transport, limit, cure) in [
        ("", "--as=4000000000", "ulimit -v"),
        ("-DWITH_MPI", "--as=2000000000", "ulimit -v"),
        ("-DWITH_MPI", "--fsize=300000000", "ulimit -f"),
    ] {
        let limited = |cases| room(transport, cases).under(&["prlimit", "--core=0", limit]);
        limited("maps_200_mib").passes();
        limited("maps_more_than_there_is").run().fails().says(&[cure]);
    }
}

mod matrix {
    use super::*;

    #[test]
    fn a_job_maps_3_gib_on_each_pe_and_gives_freed_pages_back() {
        for (scope, transport) in ["symmetric", "asymmetric"].into_iter().zip(TRANSPORTS) {
            room(transport, LARGE).set("SYMMAP_DEFAULT_SCOPE", scope).passes();
        }
        room("", LARGE).over(Network::Tcp).env("SYMMAP_DEFAULT_SCOPE=asymmetric").passes();
        crate::gcc::gcc("room.c").flags("-Wno-unused-variable").on(2, LARGE).passes();
    }

    #[test]
    #[ignore = "needs namespaces"]
    fn a_job_maps_3_gib_on_each_pe_of_two_hosts_whose_limits_differ() {
        let script = r#"[ "$OMPI_COMM_WORLD_RANK" != 1 ] || ulimit -v 20000000; exec "$0" "$@""#;
        for transport in TRANSPORTS {
            on_two_hosts(over_tcp(room(transport, LARGE).under(&["sh", "-c", script]))).passes();
        }
    }

    #[test]
    fn pes_of_one_node_whose_limits_differ_take_the_least() {
        for transport in TRANSPORTS {
            let script = r#"[ "$OMPI_COMM_WORLD_RANK" != 1 ] || ulimit -v 6000000; exec "$0" "$@""#;
            let job = |cases| room(transport, cases).under(&["sh", "-c", script]).capped();
            job("maps_200_mib").passes();
            job("maps_more_than_there_is").run().fails().says(&["ulimit -v"]);
        }
    }

    #[test]
    fn under_a_tight_limit_on_addresses_a_job_runs_or_says_what_to_change() {
        for megabytes in [1300, 1500, 1700] {
            let outcome =
                room("", "maps_little").under(&["prlimit", "--core=0", &format!("--as={megabytes}000000")]).run();
            if outcome.status != Some(0) {
                outcome.fails().says(&["ulimit -v"]);
            }
        }
    }

    /// Runs the job in namespaces of its own, after the shell commands `set_up`.
    fn in_container(mut job: Job, set_up: &str) -> Job {
        let outer =
            [&format!("{ROOT}/tests/programs/two-hosts"), "sh", "-c", &format!(r#"{set_up} && exec "$@""#), "sh"];
        job.launcher.splice(0..0, outer.map(String::from));
        job.capped()
    }

    const SMALL_SHM: &str = "mount -t tmpfs -o size=64m shm /dev/shm";

    #[test]
    #[ignore = "needs namespaces"]
    fn a_container_s_small_dev_shm_is_no_limit_in_namespaces() {
        for transport in TRANSPORTS {
            in_container(room(transport, "maps_200_mib"), SMALL_SHM).passes();
        }
    }

    #[test]
    #[ignore = "needs namespaces"]
    fn mpi_s_own_windows_fit_a_small_dev_shm_or_get_advice_that_works_in_namespaces() {
        let job = |cases| in_container(room("-DWITH_MPI", cases).env("NO_MEMFD=1"), SMALL_SHM);
        job("maps_16_mib").passes();
        job("maps_200_mib").run().fails().says(&["200 MiB asked", "--shm-size"]);
        job("maps_200_mib").env("SYMMAP_DEFAULT_SCOPE=asymmetric").passes();

        let late = job("something_else_fills_dev_shm maps_16_mib");
        late.run().fails().says(&["the system has no 16 MiB of shared memory left"]).never_says("Bus error");
        late.env("SYMMAP_DEFAULT_SCOPE=asymmetric").passes();

        let outcome =
            job("maps_little").env("SYMMAP_HEAP_SIZE=1G").run().fails().says(&["/dev/shm has 6", "2 PEs need 1"]);
        let size = outcome.stderr.split("SYMMAP_HEAP_SIZE to ").nth(1).unwrap().split(',').next().unwrap();
        assert!(size.trim_end_matches('M').parse::<u32>().unwrap() >= 24, "{}", outcome.log);
        job("maps_16_mib").set("SYMMAP_HEAP_SIZE", size).passes();
    }

    /// The setting is the whole machine's. So the job is only shown it, with 2 GiB left to commit, and the kernel refuses nothing.
    #[test]
    #[ignore = "needs namespaces"]
    fn a_strict_system_s_headroom_sizes_the_heap_in_namespaces() {
        let strict = "echo 2 >/run/mode && mount --bind /run/mode /proc/sys/vm/overcommit_memory && \
            sed -e '/^CommitLimit/s/[0-9][0-9]*/3145728/' -e '/^Committed_AS/s/[0-9][0-9]*/1048576/' /proc/meminfo >/run/meminfo && \
            mount --bind /run/meminfo /proc/meminfo";
        in_container(room("", "freed_pages_go_back"), strict).passes();
        in_container(room("", "maps_200_mib"), strict).run().fails().says(&["of 114 MiB", "doesn't overcommit"]);
        in_container(room("-DWITH_MPI", "maps_200_mib freed_pages_go_back"), strict).passes();
    }
}
