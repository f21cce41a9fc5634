//! Jobs on two hosts, so that the path within a node and the network's mix. Each host is a set of namespaces.

use std::io::Write;
use std::process::Command;

use crate::harness::{Job, ROOT, words};

/// Moves a job of Open MPI's launcher to two hosts: the first half of its PEs to one, and the rest to the other.
///
/// Gives `None`, and says that the test is skipped, where this user can't make the namespaces.
pub fn on_two_hosts(mut job: Job) -> Option<Job> {
    let script = format!("{ROOT}/tests/programs/two-hosts");
    let trial =
        Command::new("timeout").args(["--signal=KILL", "20", &script, &script, "--on", "host-b", "true"]).output();
    let trial = trial.unwrap();
    if !trial.status.success() {
        let (test, why) = (std::thread::current(), String::from_utf8_lossy(&trial.stderr));
        // Unlike eprintln!, this is shown for a test that passes.
        let _ =
            writeln!(std::io::stderr(), "SKIPPED {}: no namespaces: {}", test.name().unwrap_or("a test"), why.trim());
        return None;
    }
    job.launcher.insert(0, script);
    job.launcher.extend(words(&format!("--host host-a:{},host-b:{}", job.pes.div_ceil(2), job.pes / 2)));
    // Open MPI splits the agent's name at spaces, so it is found through the PATH.
    let path = format!("{ROOT}/tests/programs:{}", std::env::var("PATH").unwrap_or_default());
    let job = job.set("PATH", path).set("OMPI_MCA_plm_rsh_agent", "two-hosts --on");
    // A daemon that left its agent would end with that host's PID namespace.
    let job = job.env("OMPI_MCA_orte_leave_session_attached=1");
    Some(job.env("OMPI_MCA_oob_tcp_if_include=wire OMPI_MCA_btl_tcp_if_include=wire UCX_NET_DEVICES=wire"))
}
