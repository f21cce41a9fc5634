//! The life cycle: which heaps run, who is using which library, and what each start or end has to do.
//!
//! A program may start symmap, OpenSHMEM and MPI in any order, and one may start another behind its back. So the
//! libraries that symmap started end together, once nobody who asked for one is still using it.
//!
//! Each event changes the state, and says what is due. It calls no library: a heap is an `H`, and a library's end an `E`.

#![forbid(unsafe_code)]

/// What ends a heap, short of the exit of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lifespan {
    /// symmap's finalize, or the program's end of the library under it.
    WithLibrary,
    /// symmap's finalize alone: it was started before that library, and outlasts the program's use of it.
    OwnFinalize,
}

#[derive(Clone, Copy)]
struct Tenure<H> {
    heap: H,
    /// How many of the program's starts of it await their finalize. `shmem_init` alone doesn't count.
    users: usize,
    lifespan: Lifespan,
}

#[derive(Clone, Copy)]
enum Heaps<H> {
    None,
    One(Tenure<H>),
    /// A communicator's heap has taken the place of the one that `shmem_init` started.
    Two {
        idle: Tenure<H>,
        top: Tenure<H>,
    },
    /// The communicator's heap has finished. The first must wait for `shmem_finalize`, where the other PEs finish it.
    Idle(Tenure<H>),
}

/// Whether the program's own start of a library awaits its finalize.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    NotByProgram,
    ByProgram,
}

/// Whose calls reach the wrappers. One library's start or end may call the other's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Calling {
    Program,
    Library,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Due<H> {
    Barrier(H),
    /// These are to finish, in this order. Each that has is reported by [`Life::heap_finished`].
    Finish(Vec<H>),
}

pub struct Life<H, E> {
    heaps: Heaps<H>,
    openshmem: Use,
    mpi: Use,
    /// The ends of the libraries that symmap has started, or whose end it has put off. The last is due first.
    endings: Vec<E>,
    pub calling: Calling,
}

impl<H: Copy, E> Life<H, E> {
    pub const fn new() -> Self {
        let unused = Use::NotByProgram;
        Self { heaps: Heaps::None, openshmem: unused, mpi: unused, endings: Vec::new(), calling: Calling::Program }
    }

    fn latest(&mut self) -> Option<&mut Tenure<H>> {
        match &mut self.heaps {
            Heaps::One(top) | Heaps::Two { top, .. } => Some(top),
            Heaps::None | Heaps::Idle(_) => None,
        }
    }

    /// All heaps, the latest first, but for the first one if it `stays`.
    fn finish(&self, stays: impl FnOnce(Lifespan) -> bool) -> Due<H> {
        let (top, first) = match self.heaps {
            Heaps::None => (None, None),
            Heaps::One(first) | Heaps::Idle(first) => (None, Some(first)),
            Heaps::Two { idle, top } => (Some(top), Some(idle)),
        };
        Due::Finish(
            top.into_iter().chain(first.filter(|first| !stays(first.lifespan))).map(|tenure| tenure.heap).collect(),
        )
    }

    /// symmap has started a library. `found_mpi` tells whether MPI was running before.
    pub fn library_started(&mut self, ending: E, found_mpi: bool) {
        // Then the program started it where no wrapper saw it, unless symmap did.
        if found_mpi && self.endings.is_empty() {
            self.mpi = Use::ByProgram;
        }
        self.endings.push(ending);
    }

    /// Whether the heap that runs may give way to a communicator's.
    pub fn has_unclaimed_heap(&self) -> bool {
        matches!(self.heaps, Heaps::One(Tenure { users: 0, .. }))
    }

    pub fn heap_started(&mut self, heap: H) {
        let top = Tenure { heap, users: 0, lifespan: Lifespan::WithLibrary };
        self.heaps = if let Heaps::One(idle) = self.heaps { Heaps::Two { idle, top } } else { Heaps::One(top) };
    }

    /// It was symmap's own start that has just started the heap.
    pub fn symmap_came_first(&mut self) {
        if !self.endings.is_empty()
            && self.mpi == Use::NotByProgram
            && let Some(tenure) = self.latest()
        {
            tenure.lifespan = Lifespan::OwnFinalize;
        }
    }

    /// The program starts symmap, on the heap that runs. A program in the proof of concept's style has a use of its own
    /// for that until `shmem_finalize`: it shows by `has_buffers`, or by `has_allocator` while it uses OpenSHMEM.
    pub fn program_starts_symmap(&mut self, has_buffers: bool, has_allocator: bool) {
        let was_in_use = has_buffers || (has_allocator && self.openshmem == Use::ByProgram);
        if let Some(tenure) = self.latest() {
            tenure.users = tenure.users.max(was_in_use.into()) + 1;
        }
    }

    /// Starts and finalizes nest: all but the outermost are barriers. After that, a call does nothing.
    pub fn program_ends_symmap(&mut self) -> Due<H> {
        match self.latest() {
            Some(inner) if inner.users > 1 => {
                inner.users -= 1;
                Due::Barrier(inner.heap)
            }
            latest => Due::Finish(latest.map(|tenure| tenure.heap).into_iter().collect()),
        }
    }

    pub fn program_starts_openshmem(&mut self) {
        self.openshmem = Use::ByProgram;
    }

    /// `has_heap` tells whether a heap has its windows in that library.
    pub fn program_ends_openshmem(&mut self, has_heap: bool) -> Due<H> {
        self.openshmem = Use::NotByProgram;
        let is_lasting = matches!(self.heaps, Heaps::One(Tenure { lifespan: Lifespan::OwnFinalize, .. }));
        if has_heap && !is_lasting { self.finish(|_| false) } else { Due::Finish(Vec::new()) }
    }

    /// Says whether this is the program's first start of MPI. A second is the library's to refuse.
    pub fn program_starts_mpi(&mut self) -> bool {
        std::mem::replace(&mut self.mpi, Use::ByProgram) == Use::NotByProgram
    }

    /// `ending` is the real `MPI_Finalize`, which comes after all else.
    pub fn program_ends_mpi(&mut self, ending: E) -> Due<H> {
        self.mpi = Use::NotByProgram;
        self.endings.insert(0, ending);
        self.finish(|lifespan| self.openshmem == Use::ByProgram || lifespan == Lifespan::OwnFinalize)
    }

    /// MPI ends where no wrapper has seen it.
    pub fn mpi_ends(&self) -> Due<H> {
        self.finish(|_| false)
    }

    pub fn process_exits(&mut self) -> Due<H> {
        (self.openshmem, self.mpi) = (Use::NotByProgram, Use::NotByProgram);
        self.finish(|_| false)
    }

    pub fn heap_finished(&mut self) {
        self.heaps = if let Heaps::Two { idle, .. } = self.heaps { Heaps::Idle(idle) } else { Heaps::None };
    }

    /// The ends of libraries that are due now, in order.
    pub fn take_endings(&mut self) -> Vec<E> {
        let is_unused = matches!(self.heaps, Heaps::None) && [self.openshmem, self.mpi] == [Use::NotByProgram; 2];
        if is_unused { self.endings.drain(..).rev().collect() } else { Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays events as the job does, and tells what happens at each end. A capital starts, and a small letter ends:
    /// `S` is symmap, `O` OpenSHMEM, `M` MPI, `C` symmap on a communicator, and `x` is the exit.
    fn play(events: &str) -> String {
        let (mut life, mut story) = (Life::<&str, &str>::new(), Vec::new());
        let (mut has_heap, mut has_openshmem, mut has_mpi) = (false, false, false);
        for event in events.chars() {
            let is_first = !has_heap && "SOC".contains(event);
            let on_openshmem = event == 'O' || (is_first && event == 'S' && !has_mpi);
            if on_openshmem && !std::mem::replace(&mut has_openshmem, true) {
                life.library_started("end-shmem", has_mpi);
            }
            if is_first || event == 'C' {
                life.heap_started(if on_openshmem { "shmem-heap" } else { "mpi-heap" });
                has_heap = true;
            }
            if is_first && event == 'S' {
                life.symmap_came_first();
            }
            let due = match event {
                's' => life.program_ends_symmap(),
                'o' => life.program_ends_openshmem(!events.starts_with("MS")),
                'm' => life.program_ends_mpi("end-mpi"),
                'x' => life.process_exits(),
                start => {
                    match start {
                        'O' => life.program_starts_openshmem(),
                        'M' => has_mpi = life.program_starts_mpi(),
                        _ => life.program_starts_symmap(false, false),
                    }
                    continue;
                }
            };
            let mut done = match due {
                Due::Barrier(_) => vec!["barrier"],
                Due::Finish(heaps) => heaps.into_iter().inspect(|_| life.heap_finished()).collect(),
            };
            done.extend(life.take_endings());
            story.push(format!("{event}[{}]", done.join(" ")));
        }
        story.concat()
    }

    #[test]
    fn each_order_ends_the_heap_first_and_each_library_after_its_last_user() {
        for (events, story) in [
            ("Ss", "s[shmem-heap end-shmem]"),
            ("SSsss", "s[barrier]s[shmem-heap end-shmem]s[]"),
            ("OSso", "s[shmem-heap]o[end-shmem]"),
            ("OSos", "o[shmem-heap end-shmem]s[]"),
            ("SOos", "o[]s[shmem-heap end-shmem]"),
            ("SMms", "m[]s[shmem-heap end-shmem end-mpi]"),
            ("SMsm", "s[shmem-heap]m[end-shmem end-mpi]"),
            ("MSms", "m[mpi-heap end-mpi]s[]"),
            ("MOom", "o[shmem-heap]m[end-shmem end-mpi]"),
            ("MOmo", "m[]o[shmem-heap end-shmem end-mpi]"),
            ("OMCsmo", "s[mpi-heap]m[]o[shmem-heap end-shmem end-mpi]"),
            ("OCx", "x[mpi-heap shmem-heap end-shmem]"),
        ] {
            assert_eq!(play(events), story, "{events}");
        }
    }
}
