//! The state of a team.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering::Acquire, Ordering::Release};

use super::channel::Channel;
use super::coordinator::Coordinator;
use super::exchanges::LiveExchanges;
use super::members::Members;
use super::staging::StagingMemory;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::trace::Trace;
use crate::settings::Settings;
use crate::sys::locks::{Mutex, MutexGuard};
use crate::transport::point_to_point::PointToPoint;
use crate::transport::wait::Waiter;
use crate::transport::{Path, Segment, Traffic};

/// Work that needs all members, and that one of them may find to be due at any time. It is done in the next collective call.
pub trait SyncClient: Sync {
    /// Whether this PE has such work. It is asked in every collective call on data, so it must be quick.
    fn wants_sync(&self) -> bool;

    /// Does the work. It is called on every member if any wants it.
    fn sync(&self, coordinator: &mut Coordinator) -> Result<()>;
}

/// What a process measures. Each costs one load while it is off.
#[derive(Clone, Copy)]
pub struct Instruments {
    pub trace: &'static Trace,
    pub traffic: &'static Traffic,
}

/// Why a team can no longer be used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Closed {
    Finalized = 1,
    /// This process has been forked from a member, and is none itself.
    ForkedChild = 2,
}

const OPEN: u8 = 0;

pub struct Team {
    pub members: Members,
    pub waiter: Waiter,
    /// The library's messages between the members, if it has any.
    pub point_to_point: Option<&'static dyn PointToPoint>,
    pub settings: &'static Settings,
    pub instruments: Instruments,
    pub exchanges: Mutex<LiveExchanges>,
    /// The window that the channel is in.
    window: &'static Segment,
    /// Locked for the whole of a collective call.
    coordinator: Mutex<Coordinator>,
    staging_memory: OnceLock<&'static dyn StagingMemory>,
    sync_client: OnceLock<&'static dyn SyncClient>,
    /// [`OPEN`], or a [`Closed`].
    status: AtomicU8,
}

impl Team {
    pub fn new(
        members: Members,
        coordinator: Coordinator<Channel>,
        settings: &'static Settings,
        instruments: Instruments,
    ) -> Self {
        let ways = coordinator.channel.ways();
        Self {
            members,
            waiter: ways.waiter,
            point_to_point: ways.point_to_point,
            settings,
            instruments,
            exchanges: Mutex::new(LiveExchanges::new()),
            window: ways.window,
            coordinator: Mutex::new(coordinator),
            staging_memory: OnceLock::new(),
            sync_client: OnceLock::new(),
            status: AtomicU8::new(OPEN),
        }
    }

    /// Gives the team its staging memory and its sync client. These may themselves use the team, so they come after [`new`](Self::new).
    pub fn attach(&self, staging_memory: &'static dyn StagingMemory, sync_client: &'static dyn SyncClient) {
        self.staging_memory.get_or_init(|| staging_memory);
        self.sync_client.get_or_init(|| sync_client);
    }

    pub fn staging_memory(&self) -> &'static dyn StagingMemory {
        *self.staging_memory.get().expect("a team gets its staging memory before its first use")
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

    /// How data in host memory reaches `pe`.
    pub fn path_to(&self, pe: Pe) -> Path {
        self.window.path_to(pe)
    }

    /// Has every later call on the team fail. It takes no lock, so a new child process may call it.
    pub fn close(&self, reason: Closed) {
        self.status.store(reason as u8, Release);
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.status.load(Acquire) == OPEN
    }

    pub fn is_closed_as(&self, reason: Closed) -> bool {
        self.status.load(Acquire) == reason as u8
    }

    #[inline(always)]
    pub fn check_open(&self) -> Result<()> {
        if self.is_open() { Ok(()) } else { Err(self.closed_error()) }
    }

    #[cold]
    pub fn closed_error(&self) -> Error {
        if self.is_closed_as(Closed::ForkedChild) {
            Error::Unsupported("this process is a forked child, and no PE. Make the call in the parent.".into())
        } else {
            Error::Finalized
        }
    }
}
