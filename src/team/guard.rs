//! One PE's part in a collective call on data.

use super::call_record::EndedCall;
use super::checker::{CallKind, explain_mismatch};
use super::coordinator::{Coordinator, DataCall, HEAD_WORDS, Payload};
use super::message::{MessageBuffer, Part};
use super::sendrecv::PeerBuffer;
use super::state::Team;
use crate::base::digest::mix;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::stopwatch::Stopwatch;
use crate::diag::watchdog::{Activity, Watch};

/// The collective calls on data.
#[derive(Clone, Copy)]
pub enum Collective {
    Allgather,
    Allgatherv,
    Allreduce,
    Alltoall,
    Alltoallv,
    Barrier,
    Broadcast,
    Commit,
    #[cfg_attr(not(feature = "mpi"), allow(dead_code, reason = "there are no communicators"))]
    FromComm,
    Halo,
    #[cfg_attr(not(feature = "mpi"), allow(dead_code, reason = "there are no communicators"))]
    MpiFinalize,
    Reduce,
    Split,
    Update,
}

impl Collective {
    /// The name of the C function, for messages and the trace. On the world team, four calls are shown without `team_`.
    #[inline]
    fn name(self, team: &Team) -> &'static str {
        let is_world = team.members.name.is_none();
        match self {
            Self::Allgather if is_world => "symmap_allgather",
            Self::Allreduce if is_world => "symmap_allreduce",
            Self::Alltoall if is_world => "symmap_alltoall",
            Self::Broadcast if is_world => "symmap_broadcast",
            Self::Allgather => "symmap_team_allgather",
            Self::Allgatherv => "symmap_team_allgatherv",
            Self::Allreduce => "symmap_team_allreduce",
            Self::Alltoall => "symmap_team_alltoall",
            Self::Alltoallv => "symmap_team_alltoallv",
            Self::Barrier => "symmap_team_barrier",
            Self::Broadcast => "symmap_team_broadcast",
            Self::Commit => "symmap_exchange_commit",
            Self::FromComm => "symmap_team_from_comm",
            Self::Halo => "symmap_halo_create",
            Self::MpiFinalize => "MPI_Finalize",
            Self::Reduce => "symmap_team_reduce",
            Self::Split => "symmap_team_split",
            Self::Update => "symmap_update",
        }
    }

    /// Joins this call on `team` only to make it fail on every PE, as it has on this one. Gives `error` back. Collective.
    #[cold]
    pub fn refuse(self, team: &Team, error: Error) -> Error {
        let Err(error) =
            CollectiveGuard::run::<std::convert::Infallible>(team, self, 0, |guard| Err(guard.refuse(error)));
        error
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

impl Signature<'static> {
    /// For a call that has no such arguments.
    pub const NONE: Self = Self { digest: 0, describe_arguments: &String::new };
}

/// The right to make a collective call on a team. While it lives, this PE makes no other call on that team.
pub struct CollectiveGuard<'a> {
    pub team: &'a Team,
    pub coordinator: &'a mut Coordinator,
    call: Collective,
    /// Times the wait until all members have come.
    waiting: &'a Stopwatch,
    /// Whether the statistics and the trace are told of the call.
    pub is_recorded: bool,
}

impl CollectiveGuard<'_> {
    /// Runs `body` as the collective `call`, which moves `bytes`. It must first [`begin`](Self::begin) the call, or
    /// [`refuse`](Self::refuse) it.
    #[inline(always)]
    pub fn run<T>(
        team: &Team,
        call: Collective,
        bytes: usize,
        body: impl FnOnce(&mut CollectiveGuard) -> Result<T>,
    ) -> Result<T> {
        team.check_open()?;
        let name = call.name(team);
        let began = team.instruments.now();
        let waiting = &Stopwatch::new(began.is_some());
        let coordinator = &mut *team.coordinator();
        coordinator.channel.activity = Some(match team.members.name {
            None => Activity::Collective(name),
            Some(team_name) => Activity::InTeam { call: name, my_pe: team.members.my_pe, team: team_name },
        });
        let guard = &mut CollectiveGuard { team, coordinator, call, waiting, is_recorded: true };
        let result = body(guard);
        if let Some(began) = began.filter(|_| guard.is_recorded) {
            team.record_call(EndedCall { function: name, slice: name, bytes, began, waiting: waiting.total() });
        }
        // `map_err` would copy the whole of a large `Result` on success too.
        match result {
            Ok(value) => Ok(value),
            Err(error) => Err(team.name_in(error)),
        }
    }

    /// The most bytes that the payload of [`begin`](Self::begin) may have, merged or not. It is the same on every member.
    #[inline(always)]
    pub fn max_payload_bytes(&self) -> usize {
        (self.coordinator.channel.max_words() - HEAD_WORDS) * size_of::<u64>()
    }

    /// Whether all members read each other's messages where they lie, so that no payload is ever merged.
    #[inline(always)]
    pub fn is_one_group(&self) -> bool {
        self.coordinator.channel.is_one_group()
    }

    /// Checks that every PE is in the same call, and fails on all otherwise. Gives the parts of the `payload`.
    #[inline(always)]
    pub fn begin(
        &mut self,
        signature: Signature,
        payload: Payload<impl Fn(&mut MessageBuffer), impl Fn(&mut MessageBuffer, &mut [Part])>,
    ) -> Result<&mut [Part]> {
        let digest = mix(0, self.call as u64) ^ signature.digest;
        let mut sync_client = self.team.sync_client();
        loop {
            let wants_sync = sync_client.is_some_and(|client| client.wants_sync());
            let outcome = self.waiting.time(
                #[inline(always)]
                || self.coordinator.begin_data_call(Some(digest), wants_sync, &payload),
            );
            match outcome {
                DataCall::Matched { any_wants_sync: false } => return Ok(self.coordinator.channel.parts()),
                // The client's messages take the place of the payload, which is therefore sent again.
                DataCall::Matched { any_wants_sync: true } => {
                    let _watch = self.watch();
                    sync_client.take().expect("every member has a client, or none").sync(self.coordinator)?;
                }
                DataCall::Mismatched => {
                    let name = self.call.name(self.team);
                    let describe = || format!("is in {name}{}", (signature.describe_arguments)());
                    return Err(explain_mismatch(self.coordinator, CallKind::Data { digest }, &describe));
                }
            }
        }
    }

    /// In place of [`begin`](Self::begin): has the call fail on every PE, as it has on this one. Gives `error` back.
    #[cold]
    pub fn refuse(&mut self, error: Error) -> Error {
        let name = self.call.name(self.team);
        self.coordinator.begin_data_call(None, false, &Payload::none());
        explain_mismatch(self.coordinator, CallKind::Refused, &|| format!("{name} has failed: {error}"));
        error
    }

    /// Has the watchdog time a step of this call that may block inside the library.
    pub fn watch(&self) -> Option<Watch> {
        self.coordinator.channel.activity.map(Watch::begin)
    }

    /// Sends to one PE and receives from one, at the same time. Gives the number of bytes received.
    ///
    /// # Safety
    /// The CPU can read `outgoing` and write `incoming`.
    pub unsafe fn sendrecv(&mut self, outgoing: Option<PeerBuffer>, incoming: Option<PeerBuffer>) -> usize {
        if let Some(PeerBuffer { pe, addresses }) = &outgoing {
            self.count_sent(*pe, addresses.len());
        }
        // SAFETY: as the caller promises.
        unsafe { self.coordinator.channel.sendrecv(outgoing, incoming) }
    }

    #[inline(always)]
    fn count_sent(&self, to: Pe, bytes: usize) {
        self.team.instruments.traffic.count(|| self.team.path_to(to), bytes);
    }

    /// Adds to the statistics what this PE has for each other member, where that doesn't go by [`sendrecv`](Self::sendrecv).
    #[inline(always)]
    pub fn count_sent_to_all(&self, bytes_for: impl Fn(Pe) -> usize) {
        if self.team.instruments.traffic.is_on() {
            for pe in self.team.members.all().filter(|&pe| pe != self.team.members.my_pe) {
                self.count_sent(pe, bytes_for(pe));
            }
        }
    }
}
