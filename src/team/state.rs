//! The state of a team.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::block::TeamBlock;
use super::context::TeamContext;
use super::coordinator::Coordinator;
use super::gpu_peers::TeamGpus;
use super::instruments::Instruments;
use super::members::Members;
use super::staging::StagingMemory;
use super::tags::ReservedTag;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::report;
use crate::sys::locks::{Mutex, MutexGuard};
use crate::transport::point_to_point::Envelope;
use crate::transport::wait::Waiter;
use crate::transport::{LARGEST_CHUNK, Path};

/// Work that needs all members, and that one of them may find to be due at any time. It is done in the next collective call.
pub trait SyncClient: Sync {
    /// Whether this PE has such work. It is asked in every collective call on data, so it must be quick.
    fn wants_sync(&self) -> bool;

    /// Does the work. It is called on every member if any wants it.
    fn sync(&self, coordinator: &mut Coordinator) -> Result<()>;
}

/// Dropping a team never waits for another member.
pub struct Team {
    pub members: Members,
    pub waiter: Waiter,
    pub instruments: Instruments,
    pub context: Arc<TeamContext>,
    pub gpus: TeamGpus,
    /// The memory of the channel.
    block: Arc<TeamBlock>,
    /// Locked for the whole of a collective call.
    coordinator: Mutex<Coordinator>,
    staging_memory: OnceLock<Box<dyn StagingMemory>>,
    sync_client: OnceLock<&'static dyn SyncClient>,
    /// How many exchanges the team has committed. It is the same on every member.
    commits: AtomicU64,
    /// The message tag under which this PE receives in collective calls, unless that is the one of the context's first team.
    _tag: Option<ReservedTag>,
}

impl Team {
    pub fn new(context: Arc<TeamContext>, coordinator: Coordinator, tag: Option<ReservedTag>) -> Self {
        let sendrecv = &coordinator.channel.sendrecv;
        Self {
            members: sendrecv.members.clone(),
            waiter: sendrecv.waiter,
            instruments: context.instruments,
            context,
            gpus: TeamGpus::default(),
            block: sendrecv.block.clone(),
            coordinator: Mutex::new(coordinator),
            staging_memory: OnceLock::new(),
            sync_client: OnceLock::new(),
            commits: AtomicU64::new(0),
            _tag: tag,
        }
    }

    /// Gives the team its staging memory. That may itself use the team, and so comes after [`new`](Self::new).
    pub fn set_staging_memory(&self, staging_memory: Box<dyn StagingMemory>) {
        self.staging_memory.get_or_init(|| staging_memory);
    }

    pub fn staging_memory(&self) -> &dyn StagingMemory {
        &**self.staging_memory.get().expect("a team gets its staging memory before its first use")
    }

    pub fn set_sync_client(&self, sync_client: &'static dyn SyncClient) {
        self.sync_client.get_or_init(|| sync_client);
    }

    #[inline]
    pub(super) fn sync_client(&self) -> Option<&'static dyn SyncClient> {
        self.sync_client.get().copied()
    }

    /// Takes the coordinator for one collective call. Another thread's call on this team waits until the guard is dropped.
    #[inline]
    pub fn coordinator(&self) -> MutexGuard<'_, Coordinator> {
        self.coordinator.lock()
    }

    /// Counts a commit, and gives its number, which counts from 1.
    pub fn count_commit(&self) -> u64 {
        self.commits.fetch_add(1, Relaxed) + 1
    }

    /// How data in host memory reaches `pe`.
    pub fn path_to(&self, pe: Pe) -> Path {
        if pe == self.members.my_pe || self.block.is_direct(pe) { Path::SharedMemory } else { Path::Network }
    }

    /// Whether this thread may [`copy_by_message`](Self::copy_by_message) so many `bytes`.
    pub fn can_copy_by_message(&self, bytes: usize) -> bool {
        bytes <= LARGEST_CHUNK
            && self.context.point_to_point.as_ref().is_some_and(|messages| messages.check_thread().is_ok())
    }

    /// Has the library copy `from` to `to`, as a message from this PE to itself.
    ///
    /// # Safety
    /// The library can read the one and write the other, and the call [is allowed](Self::can_copy_by_message).
    pub unsafe fn copy_by_message(&self, to: usize, from: Range<usize>) -> Result<()> {
        /// Two threads' messages could take each other's place.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _alone = ONE_AT_A_TIME.lock();
        let messages = self.context.point_to_point.as_deref().expect("the caller has seen them");
        let me = self.members.my_pe;
        let envelope = |is_send, addresses| Envelope {
            is_send,
            pe: self.members.rank_of(me),
            tag: self.members.get(me).tag,
            addresses,
        };
        // SAFETY: as the caller promises.
        let receive = unsafe { messages.begin(envelope(false, to..to + from.len())) }?;
        let complete = || {
            // SAFETY: as the caller promises.
            let send = unsafe { messages.begin(envelope(true, from)) }?;
            for mut request in [receive, send] {
                while !messages.test(&mut request, None)? {}
            }
            Ok(())
        };
        // After an error the receive may still be posted, and would take the next copy's message.
        complete().or_else(|error: Error| report::fatal(&error))
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.context.status.is_open()
    }

    #[inline(always)]
    pub fn check_open(&self) -> Result<()> {
        self.context.status.check_open()
    }

    /// Has the message of `error` say which team it is about, unless that is the world team.
    #[cold]
    pub fn name_in(&self, error: Error) -> Error {
        match self.members.name {
            Some(name) => error.while_doing(format_args!("in {name}")),
            None => error,
        }
    }
}
