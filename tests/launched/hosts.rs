//! Jobs on two hosts, so that the path within a node and the network's mix. Each host is a set of namespaces.

use crate::harness::{Job, ROOT, words};

/// Moves a job of Open MPI's launcher to two hosts: the first half of its PEs to one, and the rest to the other.
pub fn on_two_hosts(mut job: Job) -> Job {
    // On a busy machine, each round trip between the hosts can take a time slice.
    job.limit *= 3;
    job.launcher.insert(0, format!("{ROOT}/tests/programs/two-hosts"));
    job.launcher.extend(words(&format!("--host host-a:{},host-b:{}", job.pes.div_ceil(2), job.pes / 2)));
    // Open MPI splits the agent's name at spaces, so it is found through the PATH.
    let path = format!("{ROOT}/tests/programs:{}", std::env::var("PATH").unwrap_or_default());
    let job = job.set("PATH", path).set("OMPI_MCA_plm_rsh_agent", "two-hosts --on");
    // A daemon that left its agent would end with that host's PID namespace.
    let job = job.env("OMPI_MCA_orte_leave_session_attached=1");
    job.env("OMPI_MCA_oob_tcp_if_include=wire OMPI_MCA_btl_tcp_if_include=wire UCX_NET_DEVICES=wire")
}
