//! The life cycle: which heaps run, who is using which library, and what is due after each start or end.
//!
//! A program may start symmap, OpenSHMEM and MPI in any order, and one may start or end another behind its back. So the
//! libraries that symmap answers for end together, once nobody who asked for one is still using it.
//!
//! An event only changes the state, and [`Life::next`] then gives the steps that are due. A step may call back into
//! the program, and so cause further events. Nothing here calls a library: a heap is an `H`.

#![forbid(unsafe_code)]

#[cfg(test)]
mod simulation;

/// The library that a heap has its windows in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    OpenShmem,
    Mpi,
}

/// What ends a heap, short of the exit of the process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lifespan {
    /// symmap's finalize, or the program's end of the library under it.
    WithLibrary,
    /// symmap's finalize alone: it started that library, and outlasts the program's use of it.
    OwnFinalize,
    /// The library's end alone. A communicator's heap has taken its place, and the other PEs finish it only there.
    Displaced,
    /// It is due to finish.
    Over,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Tenure<H> {
    heap: H,
    base: Base,
    /// How many of the program's starts of it await their finalize. `shmem_init` alone doesn't count.
    users: usize,
    lifespan: Lifespan,
}

/// Who answers for the end of a running library.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Symmap,
    /// It started the library before symmap had any part in it, and may use it to the very end of the process.
    Program,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum OpenShmem {
    Unused,
    /// `users` counts the program's starts that await their finalize.
    Running {
        owner: Owner,
        users: usize,
    },
    Ended,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Mpi {
    Unused,
    /// symmap has started it, perhaps through OpenSHMEM, and the program has shown no interest.
    Ours,
    /// The program has asked whether it runs, and may now use it with no start or end of its own.
    Borrowed,
    /// The program has started it, or thinks that it has.
    InUse(Owner),
    /// The program has called its finalize, which is put off.
    Released,
    /// Its finalize has begun, and may still be calling the program back.
    Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step<H> {
    Barrier(H),
    /// If that succeeds, it is reported by [`Life::heap_finished`].
    Finish(H),
    EndOpenShmem,
    /// Unless the end of OpenSHMEM has ended it.
    EndMpi,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Life<H> {
    /// The last is the one that the program's calls reach. Only it can finish.
    heaps: Vec<Tenure<H>>,
    openshmem: OpenShmem,
    mpi: Mpi,
    /// Whether MPI's finalize will report [`mpi_ends`](Self::mpi_ends), after the program's own callbacks.
    pub hears_mpi_end: bool,
}

impl<H: Copy> Life<H> {
    pub const fn new() -> Self {
        Self { heaps: Vec::new(), openshmem: OpenShmem::Unused, mpi: Mpi::Unused, hears_mpi_end: false }
    }

    pub fn has_heap(&self) -> bool {
        !self.heaps.is_empty()
    }

    /// Whether the heap that runs may give way to a communicator's.
    pub fn has_unclaimed_heap(&self) -> bool {
        matches!(self.heaps[..], [Tenure { users: 0, .. }])
    }

    pub fn has_openshmem_ended(&self) -> bool {
        self.openshmem == OpenShmem::Ended
    }

    pub fn is_mpi_ending(&self) -> bool {
        self.mpi == Mpi::Ending
    }

    /// Whether the program's `MPI_Init` still awaits its `MPI_Finalize`.
    pub fn is_mpi_in_use(&self) -> bool {
        matches!(self.mpi, Mpi::InUse(_))
    }

    fn openshmem_users(&self) -> usize {
        if let OpenShmem::Running { users, .. } = self.openshmem { users } else { 0 }
    }

    /// Whether symmap has a library to end, at the latest when the process exits.
    pub fn owns_library(&self) -> bool {
        match self.openshmem {
            OpenShmem::Running { owner, .. } => owner == Owner::Symmap,
            _ => matches!(self.mpi, Mpi::Ours | Mpi::Borrowed | Mpi::InUse(Owner::Symmap) | Mpi::Released),
        }
    }

    /// MPI runs. `is_ours` tells whether symmap has just started it; otherwise the program has, perhaps unseen.
    pub fn mpi_runs(&mut self, is_ours: bool) {
        if self.mpi == Mpi::Unused {
            self.mpi = if is_ours { Mpi::Ours } else { Mpi::InUse(Owner::Program) };
        }
    }

    /// The same for OpenSHMEM.
    pub fn openshmem_runs(&mut self, is_ours: bool) {
        let (owner, users) = if is_ours { (Owner::Symmap, 0) } else { (Owner::Program, 1) };
        self.openshmem = OpenShmem::Running { owner, users };
    }

    /// `by_symmap` tells whether it is symmap's own start that has started the heap, and not `shmem_init`.
    pub fn heap_started(&mut self, heap: H, base: Base, by_symmap: bool) {
        let came_first = by_symmap && self.heaps.is_empty() && self.owns_library() && !self.is_mpi_in_use();
        self.heaps.iter_mut().for_each(|earlier| earlier.lifespan = Lifespan::Displaced);
        let lifespan = if came_first { Lifespan::OwnFinalize } else { Lifespan::WithLibrary };
        self.heaps.push(Tenure { heap, base, users: 0, lifespan });
    }

    pub fn heap_finished(&mut self) {
        self.heaps.pop();
    }

    /// The program starts symmap, on the heap that runs. A program in the proof of concept's style has a use of its own
    /// for that until `shmem_finalize`: it shows by `has_buffers`, or by `has_allocator` while it uses OpenSHMEM.
    pub fn program_starts_symmap(&mut self, has_buffers: bool, has_allocator: bool) {
        let was_in_use = has_buffers || (has_allocator && self.openshmem_users() > 0);
        if let Some(tenure) = self.heaps.last_mut() {
            tenure.users = tenure.users.max(was_in_use.into()) + 1;
        }
    }

    /// Starts and finalizes nest: all but the outermost are barriers. After that, a call does nothing.
    /// The step is given here, and not by [`next`](Self::next), because the heap goes on if it fails.
    pub fn program_ends_symmap(&mut self) -> Option<Step<H>> {
        let tenure = self.heaps.last_mut().filter(|tenure| tenure.lifespan != Lifespan::Displaced)?;
        if tenure.users <= 1 {
            return Some(Step::Finish(tenure.heap));
        }
        tenure.users -= 1;
        Some(Step::Barrier(tenure.heap))
    }

    pub fn program_starts_openshmem(&mut self) {
        if let OpenShmem::Running { users, .. } = &mut self.openshmem {
            *users += 1;
        }
    }

    /// These nest too. Says whether this was an inner one, which is a barrier.
    pub fn program_ends_openshmem(&mut self) -> bool {
        let users = self.openshmem_users().saturating_sub(1);
        if let OpenShmem::Running { .. } = self.openshmem {
            self.openshmem = OpenShmem::Running { owner: Owner::Symmap, users };
        }
        let goes_with_it = |first: &Tenure<H>| first.base == Base::OpenShmem && first.lifespan != Lifespan::OwnFinalize;
        if users == 0 && self.heaps.first().is_some_and(goes_with_it) {
            self.end_heaps();
        }
        users > 0
    }

    /// Says whether symmap has started MPI already, so that nothing is left to do. A second start by the program is the
    /// library's to refuse.
    pub fn program_starts_mpi(&mut self) -> bool {
        let is_ours = matches!(self.mpi, Mpi::Ours | Mpi::Borrowed);
        if is_ours {
            self.mpi = Mpi::InUse(Owner::Symmap);
        }
        is_ours
    }

    /// The program calls `MPI_Initialized`.
    pub fn program_asks_for_mpi(&mut self) {
        if self.mpi == Mpi::Ours {
            self.mpi = Mpi::Borrowed;
        }
    }

    /// Whether the program's `MPI_Finalize` would have to wait for its finalize of symmap or of OpenSHMEM.
    pub fn puts_off_mpi_end(&self) -> bool {
        self.openshmem_users() > 0 || self.heaps.iter().any(|tenure| tenure.lifespan == Lifespan::OwnFinalize)
    }

    pub fn program_ends_mpi(&mut self) {
        if self.mpi != Mpi::Ending {
            self.mpi = Mpi::Released;
        }
    }

    /// MPI is about to stop working, whoever has called its finalize.
    pub fn mpi_ends(&mut self) {
        self.mpi = Mpi::Ending;
        self.end_heaps();
    }

    pub fn end_heaps(&mut self) {
        self.heaps.iter_mut().for_each(|tenure| tenure.lifespan = Lifespan::Over);
    }

    /// The program's last exit handler has run. To be reported only where symmap [owns a library](Self::owns_library).
    pub fn process_exits(&mut self) {
        self.end_heaps();
        if let OpenShmem::Running { users, .. } = &mut self.openshmem {
            *users = 0;
        }
        if let Mpi::Borrowed | Mpi::InUse(_) = self.mpi {
            self.mpi = Mpi::Ours;
        }
    }

    /// The step that is due now. A library's end counts as done from here on.
    pub fn next(&mut self) -> Option<Step<H>> {
        if self.mpi == Mpi::Released && self.has_heap() && !self.puts_off_mpi_end() {
            // The program's callbacks in MPI's finalize may use the heaps, which therefore finish inside it.
            if self.hears_mpi_end {
                self.mpi = Mpi::Ending;
                return Some(Step::EndMpi);
            }
            self.end_heaps();
        }
        if let Some(tenure) = self.heaps.last() {
            return (tenure.lifespan == Lifespan::Over).then_some(Step::Finish(tenure.heap));
        }
        match (self.openshmem, self.mpi) {
            // The end of either may be the end of both.
            (OpenShmem::Running { users: 1.., .. }, _) | (_, Mpi::Borrowed | Mpi::InUse(_)) => None,
            (OpenShmem::Running { .. }, _) => {
                self.openshmem = OpenShmem::Ended;
                Some(Step::EndOpenShmem)
            }
            (_, Mpi::Ours | Mpi::Released) => {
                self.mpi = Mpi::Ending;
                Some(Step::EndMpi)
            }
            (_, Mpi::Unused | Mpi::Ending) => None,
        }
    }
}
