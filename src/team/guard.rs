//! One PE's part in a collective call on data.

use std::ops::Range;

use super::checker::{CallKind, explain_mismatch};
use super::coordinator::{Coordinator, DataCall, InlinePayload};
use super::sendrecv::PeerBuffer;
use super::state::Team;
use crate::base::digest::mix;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::trace::Event;
use crate::diag::watchdog::{Activity, Watch};

/// The collective calls on data.
#[derive(Clone, Copy)]
pub enum Collective {
    Allgather,
    Allreduce,
    Alltoall,
    Broadcast,
    Commit,
    Update,
}

impl Collective {
    /// The name of the C function, for messages and the trace.
    #[inline]
    fn name(self) -> &'static str {
        match self {
            Self::Allgather => "symmap_allgather",
            Self::Allreduce => "symmap_allreduce",
            Self::Alltoall => "symmap_alltoall",
            Self::Broadcast => "symmap_broadcast",
            Self::Commit => "symmap_exchange_commit",
            Self::Update => "symmap_update",
        }
    }

    /// Joins this call on `team` only to make it fail on every PE, as it has on this one. Gives `error` back. Collective.
    #[cold]
    pub fn refuse(self, team: &Team, error: Error) -> Error {
        CollectiveGuard::run(team, self, 0, |guard| guard.refuse(error))
    }
}

/// What the PEs compare of a call's arguments.
#[derive(Clone, Copy)]
pub struct Signature<'a> {
    /// Stands for the arguments that must be the same on every PE.
    pub digest: u64,
    /// Tells those arguments, to complete "PE 3 is in symmap_broadcast...".
    pub describe_arguments: &'a dyn Fn() -> String,
}

/// The right to make a collective call on a team. While it lives, this PE makes no other call on that team.
pub struct CollectiveGuard<'a> {
    pub team: &'a Team,
    pub coordinator: &'a mut Coordinator,
    call: Collective,
}

impl CollectiveGuard<'_> {
    /// Runs `body` as the collective `call`, which moves `bytes`. It must first [`begin`](Self::begin) the call, or
    /// [`refuse`](Self::refuse) it.
    #[inline]
    pub fn run<T>(team: &Team, call: Collective, bytes: usize, body: impl FnOnce(&mut CollectiveGuard) -> T) -> T {
        let name = call.name();
        let trace = team.instruments.trace;
        let began = trace.now();
        let coordinator = &mut *team.coordinator();
        coordinator.channel.activity = Some(Activity::Collective(name));
        let result = body(&mut CollectiveGuard { team, coordinator, call });
        trace.since(began, || Event::Collective { name, bytes });
        result
    }

    /// Checks that every PE is in the same call, and fails on all otherwise. Gives the merged `payload`.
    #[inline]
    pub fn begin(
        &mut self,
        signature: Signature,
        payload: InlinePayload<impl FnOnce(&mut [u64]), impl Fn(&mut [u64], &[u64])>,
    ) -> Result<&[u64]> {
        let digest = mix(0, self.call as u64) ^ signature.digest;
        let sync_client = self.team.sync_client();
        let wants_sync = sync_client.is_some_and(|client| client.wants_sync());
        match self.coordinator.begin_data_call(Some(digest), wants_sync, payload) {
            DataCall::Matched { any_wants_sync } => {
                if let Some(client) = sync_client.filter(|_| any_wants_sync) {
                    let _watch = self.watch();
                    client.sync(self.coordinator)?;
                }
                Ok(self.coordinator.merged_payload())
            }
            DataCall::Mismatched => {
                let describe = || format!("is in {}{}", self.call.name(), (signature.describe_arguments)());
                Err(explain_mismatch(self.coordinator, CallKind::Data { digest }, &describe))
            }
        }
    }

    /// In place of [`begin`](Self::begin): has the call fail on every PE, as it has on this one. Gives `error` back.
    #[cold]
    pub fn refuse(&mut self, error: Error) -> Error {
        self.coordinator.begin_data_call(None, false, InlinePayload::none());
        explain_mismatch(self.coordinator, CallKind::Refused, &|| format!("{} has failed: {error}", self.call.name()));
        error
    }

    /// Has the watchdog time a step of this call that may block inside the library.
    pub fn watch(&self) -> Watch {
        Watch::begin(Activity::Collective(self.call.name()))
    }

    /// Sends to one PE and receives from one, at the same time. Gives the number of bytes received.
    ///
    /// # Safety
    /// The CPU can read `outgoing` and write `incoming`.
    pub unsafe fn sendrecv(&mut self, outgoing: Option<PeerBuffer>, incoming: Option<PeerBuffer>) -> usize {
        if let Some(PeerBuffer { pe, addresses }) = &outgoing {
            self.team.instruments.traffic.count(|| self.team.path_to(*pe), addresses.len());
        }
        // SAFETY: as the caller promises.
        unsafe { self.coordinator.channel.sendrecv(outgoing, incoming) }
    }

    /// # Safety
    /// The CPU can read `addresses`.
    pub unsafe fn send(&mut self, to: Pe, addresses: Range<usize>) {
        // SAFETY: as the caller promises.
        unsafe { self.sendrecv(Some(PeerBuffer::new(to, addresses)), None) };
    }

    /// # Safety
    /// The CPU can write `addresses`.
    pub unsafe fn receive(&mut self, from: Pe, addresses: Range<usize>) {
        // SAFETY: as the caller promises.
        unsafe { self.sendrecv(None, Some(PeerBuffer::new(from, addresses))) };
    }

    /// Adds an inline payload of `bytes` to the statistics. It has gone to each partner of [`begin`](Self::begin).
    #[inline]
    pub fn count_inline_payload(&self, bytes: usize) {
        let traffic = self.team.instruments.traffic;
        if traffic.is_on() {
            for pe in self.coordinator.hypercube.partners() {
                traffic.count(|| self.team.path_to(pe), bytes);
            }
        }
    }
}
