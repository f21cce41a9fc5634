//! A model of the life cycle: which jobs run, who is using which library, and what is due after each start or end.
//!
//! A program may start symmap, OpenSHMEM and MPI in any order, and one library may start or end another without being asked. So the
//! libraries that symmap is responsible for end together, once nobody who started one is still using it.
//!
//! An event only changes the model's state, and [`LifecycleModel::next`] then gives the steps that are due. A step may call back into
//! the program, and so cause further events. Nothing here calls a library, and a job is any type `J`, so a test can try every order.

#![forbid(unsafe_code)]

#[cfg(test)]
mod simulation;

/// The library that a job communicates through, and that holds its windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TransportLibrary {
    OpenShmem,
    Mpi,
}

/// What ends a job, apart from the exit of the process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum JobEnd {
    /// symmap's finalize, or the program's finalize of the library under the job.
    WithLibrary,
    /// Only symmap's finalize. symmap has started the library, so the job outlasts the program's own use of that library.
    OwnFinalize,
    /// Only the library's end. A job on a communicator has taken this job's place in this process. PEs outside that communicator
    /// finish this job only at the library's end, and finishing is collective.
    Displaced,
    /// Its end has come: the job is to finish now.
    Due,
}

/// A job that has started and not yet finished.
#[derive(Clone, PartialEq, Eq, Hash)]
struct RunningJob<J> {
    job: J,
    library: TransportLibrary,
    /// How many of the program's starts of symmap on this job await their finalize. `shmem_init` alone doesn't count.
    users: usize,
    ends: JobEnd,
}

/// Who is responsible for ending a running library.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum LibraryOwner {
    Symmap,
    /// The program started the library before symmap had any part in it, and may use it to the very end of the process.
    Program,
}

/// Where OpenSHMEM stands in its life cycle.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum OpenShmemState {
    Unused,
    /// `users` counts the program's starts that await their finalize.
    Running {
        owner: LibraryOwner,
        users: usize,
    },
    Ended,
}

/// Where MPI stands in its life cycle.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum MpiState {
    Unused,
    /// symmap has started MPI, perhaps through OpenSHMEM, and the program has neither started it nor asked whether it runs.
    StartedBySymmap,
    /// symmap has started MPI, and the program has called `MPI_Initialized`. It may now use MPI with no start or end of its own.
    Queried,
    /// The program has called `MPI_Init`. If symmap is the owner, MPI was running already, and the call did nothing.
    InUse(LibraryOwner),
    /// The program has called `MPI_Finalize`, and the real call waits until nothing else needs MPI.
    FinalizeDeferred,
    /// MPI's finalize has begun, and may still be calling the program back.
    Ending,
}

/// Something that the model's user must now do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step<J> {
    /// Run a barrier on the job, which is all that a nested finalize does.
    Barrier(J),
    /// Finish the job. If that succeeds, call [`LifecycleModel::job_finished`].
    Finish(J),
    /// Finalize OpenSHMEM.
    EndOpenShmem,
    /// Finalize MPI, unless OpenSHMEM's finalize has done so.
    EndMpi,
}

/// The state of one process's jobs and libraries. Most methods report an event, and are named for it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LifecycleModel<J> {
    /// The running jobs, oldest first. The program's calls go to the last one, and only the last can finish.
    jobs: Vec<RunningJob<J>>,
    openshmem: OpenShmemState,
    mpi: MpiState,
    /// Whether MPI's finalize will report [`mpi_ends`](Self::mpi_ends), after the program's own callbacks.
    pub has_mpi_end_callback: bool,
}

impl<J: Copy> LifecycleModel<J> {
    pub const fn new() -> Self {
        Self { jobs: Vec::new(), openshmem: OpenShmemState::Unused, mpi: MpiState::Unused, has_mpi_end_callback: false }
    }

    pub fn has_job(&self) -> bool {
        !self.jobs.is_empty()
    }

    /// Whether the only job was started by `shmem_init` and has no user, so that a job on a communicator may take its place.
    pub fn has_unclaimed_job(&self) -> bool {
        matches!(self.jobs[..], [RunningJob { users: 0, .. }])
    }

    pub fn has_openshmem_ended(&self) -> bool {
        self.openshmem == OpenShmemState::Ended
    }

    pub fn is_mpi_ending(&self) -> bool {
        self.mpi == MpiState::Ending
    }

    /// Whether the program's `MPI_Init` still awaits its `MPI_Finalize`.
    pub fn is_mpi_in_use(&self) -> bool {
        matches!(self.mpi, MpiState::InUse(_))
    }

    /// How many of the program's starts of OpenSHMEM await their finalize.
    fn openshmem_users(&self) -> usize {
        if let OpenShmemState::Running { users, .. } = self.openshmem { users } else { 0 }
    }

    /// Whether symmap has a library to end, at the latest when the process exits.
    pub fn owns_library(&self) -> bool {
        match self.openshmem {
            OpenShmemState::Running { owner, .. } => owner == LibraryOwner::Symmap,
            _ => matches!(
                self.mpi,
                MpiState::StartedBySymmap
                    | MpiState::Queried
                    | MpiState::InUse(LibraryOwner::Symmap)
                    | MpiState::FinalizeDeferred
            ),
        }
    }

    /// MPI is running. `is_ours` tells whether symmap has just started it. Otherwise the program has, perhaps without symmap seeing it.
    pub fn mpi_runs(&mut self, is_ours: bool) {
        if self.mpi == MpiState::Unused {
            self.mpi = if is_ours { MpiState::StartedBySymmap } else { MpiState::InUse(LibraryOwner::Program) };
        }
    }

    /// OpenSHMEM is running. `is_ours` tells whether symmap has just started it. Otherwise the program has.
    pub fn openshmem_runs(&mut self, is_ours: bool) {
        let (owner, users) = if is_ours { (LibraryOwner::Symmap, 0) } else { (LibraryOwner::Program, 1) };
        self.openshmem = OpenShmemState::Running { owner, users };
    }

    /// `job` has started on `library`, and displaces any earlier job. `by_symmap` is false if `shmem_init` has started it.
    pub fn job_started(&mut self, job: J, library: TransportLibrary, by_symmap: bool) {
        let came_first = by_symmap && self.jobs.is_empty() && self.owns_library() && !self.is_mpi_in_use();
        for earlier in &mut self.jobs {
            earlier.ends = JobEnd::Displaced;
        }
        let ends = if came_first { JobEnd::OwnFinalize } else { JobEnd::WithLibrary };
        self.jobs.push(RunningJob { job, library, users: 0, ends });
    }

    /// Whether the program has started symmap on the latest job.
    pub fn is_started_by_program(&self) -> bool {
        self.jobs.last().is_some_and(|running| running.users > 0)
    }

    /// The latest job has finished.
    pub fn job_finished(&mut self) {
        self.jobs.pop();
    }

    /// The program starts symmap, on the job that is running. Returns whether that job had a user already.
    ///
    /// A program may use the job between `shmem_init` and `shmem_finalize` without starting symmap. That counts as one more user. It is
    /// recognized if the job `has_buffers`, or if the program has set an allocator and is using OpenSHMEM.
    pub fn program_starts_symmap(&mut self, has_buffers: bool, has_allocator: bool) -> bool {
        let is_used_unstarted = has_buffers || (has_allocator && self.openshmem_users() > 0);
        let Some(running) = self.jobs.last_mut() else { return false };
        running.users = running.users.max(is_used_unstarted.into()) + 1;
        running.users > 1
    }

    /// The program finalizes symmap. Starts and finalizes nest: the outermost finalize finishes the job, the inner ones are barriers,
    /// and any further one does nothing.
    ///
    /// The step is returned here, and not by [`next`](Self::next), because the job goes on if the step fails.
    pub fn program_ends_symmap(&mut self) -> Option<Step<J>> {
        let running = self.jobs.last_mut().filter(|running| running.ends != JobEnd::Displaced)?;
        if running.users <= 1 {
            return Some(Step::Finish(running.job));
        }
        running.users -= 1;
        Some(Step::Barrier(running.job))
    }

    /// The program has called `shmem_init`.
    pub fn program_starts_openshmem(&mut self) {
        if let OpenShmemState::Running { users, .. } = &mut self.openshmem {
            *users += 1;
        }
    }

    /// The program calls `shmem_finalize`. OpenSHMEM's starts and finalizes nest too. Returns whether this is an inner finalize, which
    /// is only a barrier.
    pub fn program_ends_openshmem(&mut self) -> bool {
        let users = self.openshmem_users().saturating_sub(1);
        if let OpenShmemState::Running { .. } = self.openshmem {
            self.openshmem = OpenShmemState::Running { owner: LibraryOwner::Symmap, users };
        }
        let ends_with_openshmem =
            |first: &RunningJob<J>| first.library == TransportLibrary::OpenShmem && first.ends != JobEnd::OwnFinalize;
        if users == 0 && self.jobs.first().is_some_and(ends_with_openshmem) {
            self.end_jobs();
        }
        users > 0
    }

    /// The program calls `MPI_Init`. Returns whether symmap has started MPI already, so that nothing is left to do. A second start by
    /// the program returns false, and is left for MPI to refuse.
    pub fn program_starts_mpi(&mut self) -> bool {
        let is_ours = matches!(self.mpi, MpiState::StartedBySymmap | MpiState::Queried);
        if is_ours {
            self.mpi = MpiState::InUse(LibraryOwner::Symmap);
        }
        is_ours
    }

    /// The program calls `MPI_Initialized`.
    pub fn program_asks_for_mpi(&mut self) {
        if self.mpi == MpiState::StartedBySymmap {
            self.mpi = MpiState::Queried;
        }
    }

    /// Whether the program's `MPI_Finalize` would have to wait for its finalize of symmap or of OpenSHMEM.
    pub fn defers_mpi_end(&self) -> bool {
        self.openshmem_users() > 0 || self.jobs.iter().any(|running| running.ends == JobEnd::OwnFinalize)
    }

    /// The program calls `MPI_Finalize`.
    pub fn program_ends_mpi(&mut self) {
        if self.mpi != MpiState::Ending {
            self.mpi = MpiState::FinalizeDeferred;
        }
    }

    /// MPI is about to stop working, whoever has called its finalize.
    pub fn mpi_ends(&mut self) {
        self.mpi = MpiState::Ending;
        self.end_jobs();
    }

    /// Makes every job due to finish.
    pub fn end_jobs(&mut self) {
        for running in &mut self.jobs {
            running.ends = JobEnd::Due;
        }
    }

    /// The program's last exit handler has run. To be reported only where symmap [owns a library](Self::owns_library).
    pub fn process_exits(&mut self) {
        self.end_jobs();
        if let OpenShmemState::Running { users, .. } = &mut self.openshmem {
            *users = 0;
        }
        if let MpiState::Queried | MpiState::InUse(_) = self.mpi {
            self.mpi = MpiState::StartedBySymmap;
        }
    }

    /// The step that is due now. A library's end counts as done from here on.
    pub fn next(&mut self) -> Option<Step<J>> {
        if self.mpi == MpiState::FinalizeDeferred && self.has_job() && !self.defers_mpi_end() {
            // The program's callbacks in MPI's finalize may use the jobs, which therefore finish inside it.
            if self.has_mpi_end_callback {
                self.mpi = MpiState::Ending;
                return Some(Step::EndMpi);
            }
            self.end_jobs();
        }
        if let Some(running) = self.jobs.last() {
            return (running.ends == JobEnd::Due).then_some(Step::Finish(running.job));
        }
        match (self.openshmem, self.mpi) {
            // Ending either library may end the other too, so both stay while one is in use.
            (OpenShmemState::Running { users: 1.., .. }, _) | (_, MpiState::Queried | MpiState::InUse(_)) => None,
            (OpenShmemState::Running { .. }, _) => {
                self.openshmem = OpenShmemState::Ended;
                Some(Step::EndOpenShmem)
            }
            (_, MpiState::StartedBySymmap | MpiState::FinalizeDeferred) => {
                self.mpi = MpiState::Ending;
                Some(Step::EndMpi)
            }
            (_, MpiState::Unused | MpiState::Ending) => None,
        }
    }
}
