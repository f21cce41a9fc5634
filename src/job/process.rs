//! The state of a process: its registry of buffers, and the job that it has started last.

use std::sync::atomic::{AtomicPtr, Ordering::Acquire, Ordering::Release};

use super::state::Job;
use crate::base::error::{Error, Result};
use crate::heap::registry::Registry;
use crate::sys::loader;

/// This process. Tests that run a whole job on threads make one [`Process`] for each PE instead.
pub static PROCESS: Process = Process::new();

pub struct Process {
    /// It is there before the job and after it, since the OpenMP runtime may map at any time, and still frees as the process exits.
    pub registry: Registry,
    latest_job: AtomicPtr<Job>,
}

/// What a call needs to know of its process in order to check this PE's own memory. A team's calls need no job.
#[derive(Clone, Copy)]
pub struct ProcessView {
    pub registry: &'static Registry,
    /// The job, also after its finalize, as its buffers may still be mapped.
    pub job: Option<&'static Job>,
}

impl ProcessView {
    #[inline(always)]
    pub fn of(job: &'static Job) -> Self {
        Self { registry: job.heap.registry, job: Some(job) }
    }
}

impl Process {
    pub const fn new() -> Self {
        Self { registry: Registry::new(), latest_job: AtomicPtr::new(std::ptr::null_mut()) }
    }

    pub(super) fn set_job(&self, job: &'static Job) {
        self.latest_job.store(std::ptr::from_ref(job).cast_mut(), Release);
        self.registry.invalidate_lookups();
    }

    #[inline(always)]
    pub fn view(&'static self) -> ProcessView {
        ProcessView { registry: &self.registry, job: self.started() }
    }

    /// The job, also after its finalize.
    #[inline(always)]
    pub fn started(&self) -> Option<&'static Job> {
        // SAFETY: only a `&'static Job` is ever stored.
        unsafe { self.latest_job.load(Acquire).as_ref() }
    }

    /// The job, from its start to its finalize.
    #[inline(always)]
    pub fn if_running(&self) -> Option<&'static Job> {
        self.started().filter(|job| job.is_running())
    }

    /// As [`if_running`](Self::if_running), with the error for a call that needs the job.
    #[inline(always)]
    pub fn running(&self) -> Result<&'static Job> {
        self.if_running().ok_or_else(|| self.why_not_running())
    }

    #[cold]
    fn why_not_running(&self) -> Error {
        loader::check_live_copy()
            .err()
            .unwrap_or_else(|| self.started().map_or(Error::NotStarted, |job| job.status.closed_error()))
    }
}
