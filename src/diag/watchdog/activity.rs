//! The things that a PE can wait for, and the message about a long wait for each.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::absent::Absent;
use crate::base::ids::Pe;
use crate::diag::exchange_name::ExchangeName;
use crate::diag::team_name::TeamName;
use crate::sys::loader;

/// How many of a wait's callers a message names. The innermost may be a helper or the Fortran module's procedure, so one is too few.
pub(super) const CALLERS_SHOWN: usize = 2;

const NO_PROGRESS_THREAD: &str = " Between nodes, this one can't go on while a PE computes or waits for a kernel. \
    For that, start MPI with MPI_THREAD_MULTIPLE, or OpenSHMEM with SHMEM_THREAD_MULTIPLE.";

/// What a PE is waiting for. In a wait for a signal, `sign` is the comparison as text, such as `>=`, and `value` is what the signal
/// is compared with.
#[derive(Clone, Copy)]
pub enum Activity {
    /// The other PEs, in the named call that starts symmap.
    Start(&'static str),
    /// The other PEs, to allocate this buffer.
    Allocation(&'static (dyn Display + Sync)),
    /// The other PEs, in the named collective call.
    Collective(&'static str),
    /// The other members of a team that is not the world team, in the named call.
    InTeam { call: &'static str, my_pe: Pe, team: TeamName },
    /// The other PEs to exit too. If this PE's exit suggests that they won't, the text says how it has exited.
    Exit(Option<&'static str>),
    /// The other PEs to exit too, after this PE has exited from a signal handler. The others may be writing a checkpoint, so they
    /// are given time. But the signal may have interrupted a library, in which this PE's finalize is then stuck.
    ExitInHandler,
    /// A signal in host memory.
    Signal { word: &'static AtomicU64, sign: &'static str, value: u64 },
    /// A signal in a GPU's memory.
    GpuSignal { address: usize, sign: &'static str, value: u64 },
    /// The signal that a kernel waits for. A kernel can't register a wait, so the watchdog's thread does so on its behalf.
    Kernel(&'static (dyn Display + Sync)),
    /// Any one of `count` signals.
    AnySignal { count: usize, sign: &'static str, value: u64 },
    /// A neighbour in an exchange. With `needs_its_calls`, data moves only while that PE is inside its library.
    Neighbour { pe: Pe, exchange: ExchangeName, needs_its_calls: bool },
    /// OpenSHMEM or MPI, to complete a transfer. The peer is given where it is known.
    Library(Option<Pe>),
}

impl Activity {
    /// Whether the host waits for a signal or a neighbour.
    pub(super) fn is_for_signal(self) -> bool {
        matches!(self, Self::Signal { .. } | Self::GpuSignal { .. } | Self::AnySignal { .. } | Self::Neighbour { .. })
    }

    /// The message about a wait that has lasted for `waited`. `callers` are return addresses in the program, innermost first.
    pub(super) fn describe(self, waited: Duration, absent: Absent, callers: &[usize]) -> String {
        let waited = format!("has waited {} s", waited.as_millis() as f64 / 1000.0);
        let whom = match absent {
            Absent::Pe(pe) | Absent::AlsoKnownElsewhere(pe) => pe.to_string(),
            Absent::Unknown | Absent::Indirect => "the other PEs".into(),
        };
        let place = |&address: &usize| format!(", called from {}", loader::describe_address(address));
        let callers = callers.iter().map(place).collect::<String>().replacen(", called", ". The wait was called", 1);
        match self {
            Activity::Start(name) => format!(
                "{waited} for {whom} in {name}, which every PE must call.\nWhere only some ranks are to use symmap, \
                 give symmap_init_comm() a communicator of those."
            ),
            Activity::Allocation(buffer) => format!(
                "{waited} for {whom} to allocate {buffer}.\nEvery PE must make each symmetric allocation. Put one that \
                 only some make between symmap_scope_begin(SYMMAP_SCOPE_LOCAL) and symmap_scope_end(), or in \
                 SYMMAP_SCOPE_ASYMMETRIC if peers use it. symmap_set_default_scope() does that for all maps."
            ),
            Activity::Collective(name) => format!("{waited} for {whom} in {name}, which every PE must call."),
            Activity::InTeam { call, my_pe, team } => {
                format!(
                    "{waited} for {whom} in {call}, as {my_pe} of {team}.\nEvery PE of the team must make that call."
                )
            }
            Activity::Exit(None) | Activity::ExitInHandler => {
                format!("{waited} for {whom} in the finalize that comes with its exit.")
            }
            Activity::Exit(Some(how)) => format!(
                "{waited} for {whom} to exit too, after it has {how}. That ends the job.\nIf the others are to go on \
                 for longer, finalize before the exit."
            ),
            Activity::Signal { word, sign, value } => format!(
                "{waited} for the signal at {word:p} to be {sign} {value}, and it is {}{callers}.\nCheck that a peer \
                 sends it, and with which value.",
                word.load(Relaxed)
            ),
            Activity::GpuSignal { address, sign, value } => format!(
                "{waited} for the signal at {address:#x}, on its GPU, to be {sign} {value}{callers}.\nCheck that a kernel or a \
                 peer sends it, and with which value."
            ),
            Activity::Kernel(signal) => format!(
                "{waited} in a kernel for {signal}.\nCheck that a peer sends it, and with which value. A team that waits for \
                 another needs that one to run at the same time."
            ),
            Activity::AnySignal { count, sign, value } => format!(
                "{waited} for any of {count} signals to be {sign} {value}{callers}.\nCheck that a peer sends one, and with \
                 which value."
            ),
            Activity::Neighbour { pe, exchange, needs_its_calls } => format!(
                "{waited} for {pe} in {exchange}{callers}.\nEvery PE must start an exchange as often as its neighbours do.{}",
                if needs_its_calls { NO_PROGRESS_THREAD } else { "" }
            ),
            Activity::Library(pe) => format!(
                "{waited} for a transfer with {} to complete. On some networks the peer must be inside a communication call.",
                pe.map_or_else(|| "another PE".into(), |pe| pe.to_string())
            ),
        }
    }
}
