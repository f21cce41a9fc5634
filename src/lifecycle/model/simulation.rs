//! Every order of starts and ends, against a model of the libraries that fails where the real ones would.

use std::collections::HashSet;

use super::{Base, Life, Step};

/// A capital starts, and a small letter ends: `S` is symmap, `C` symmap on a communicator, `O` OpenSHMEM and `M` MPI.
/// `?` is `MPI_Initialized`, and `x` the exit.
const EVENTS: &str = "SCOM?somx";

const MOST_NESTED: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Library {
    New,
    Running,
    Ended,
}

/// How an OpenSHMEM stands to MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    /// Open MPI's and OSHMPI.
    EndsAnyMpi,
    /// Sandia OpenSHMEM, started through MPI.
    EndsItsOwnMpi,
    StandsAlone,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Process {
    life: Life<Base>,
    kind: Kind,
    /// Whether symmap can have MPI's finalize call it back, which takes the `mpi` feature.
    can_hear: bool,
    /// Whether the program has a callback in MPI's finalize, which finalizes symmap. One that is set from C
    /// runs before a finalize that is put off, and is then an `s` like any other.
    has_callback: bool,
    openshmem: Library,
    mpi: Library,
    openshmem_started_mpi: bool,
    is_inside_mpi_end: bool,
    heaps: Vec<Base>,
    has_had_heap: bool,
    has_finished_heap: bool,
    /// What the program thinks: how many of its starts are open, and where it stands with MPI.
    symmap_users: usize,
    openshmem_users: usize,
    own_mpi: Library,
    has_seen_mpi: bool,
    has_exited: bool,
}

impl Process {
    fn new(kind: Kind, can_hear: bool, has_callback: bool) -> Self {
        Self {
            life: Life::new(),
            kind,
            can_hear,
            has_callback,
            openshmem: Library::New,
            mpi: Library::New,
            openshmem_started_mpi: false,
            is_inside_mpi_end: false,
            heaps: Vec::new(),
            has_had_heap: false,
            has_finished_heap: false,
            symmap_users: 0,
            openshmem_users: 0,
            own_mpi: Library::New,
            has_seen_mpi: false,
            has_exited: false,
        }
    }

    /// Whether the call is valid, and is not one that the job refuses before it becomes an event.
    fn allows(&self, event: char) -> bool {
        let can_start = !self.has_finished_heap && self.mpi != Library::Ended;
        !self.has_exited
            && match event {
                'S' => can_start && self.symmap_users < MOST_NESTED,
                'C' => self.allows('S') && self.own_mpi == Library::Running,
                'O' => ![self.openshmem, self.mpi].contains(&Library::Ended) && self.openshmem_users < MOST_NESTED,
                'M' => self.own_mpi == Library::New && self.mpi != Library::Ended,
                's' => self.symmap_users > 0,
                'o' => self.openshmem_users > 0,
                'm' => self.own_mpi == Library::Running,
                _ => true,
            }
    }

    fn start_mpi(&mut self, is_ours: bool) {
        assert_eq!(std::mem::replace(&mut self.mpi, Library::Running), Library::New, "MPI starts twice");
        self.life.mpi_runs(is_ours);
        self.life.hears_mpi_end = self.can_hear;
    }

    fn need_openshmem(&mut self) {
        if std::mem::replace(&mut self.openshmem, Library::Running) == Library::New {
            self.openshmem_started_mpi = self.kind != Kind::StandsAlone && self.mpi == Library::New;
            if self.openshmem_started_mpi {
                self.start_mpi(true);
            }
            self.life.openshmem_runs(true);
        }
    }

    fn start_heap(&mut self, base: Base, by_symmap: bool) {
        if base == Base::OpenShmem {
            self.need_openshmem();
        }
        self.heaps.push(base);
        self.has_had_heap = true;
        self.life.heap_started(base, base, by_symmap);
    }

    fn end_mpi(&mut self, story: &mut Vec<&str>) {
        if self.mpi != Library::Running {
            return;
        }
        self.is_inside_mpi_end = true;
        if self.has_callback && self.symmap_users > 0 && self.life.has_heap() {
            story.push("callback");
            self.play('s', story);
        }
        if self.life.hears_mpi_end {
            self.life.mpi_ends();
            self.drive(None, story);
        }
        assert!(self.heaps.is_empty(), "MPI ends under a heap");
        assert!(self.kind == Kind::StandsAlone || self.openshmem != Library::Running, "MPI ends under OpenSHMEM");
        self.mpi = Library::Ended;
        story.push("end-mpi");
    }

    fn drive(&mut self, mut first: Option<Step<Base>>, story: &mut Vec<&str>) {
        while let Some(step) = first.take().or_else(|| self.life.next()) {
            match step {
                Step::Barrier(_) => story.push("barrier"),
                Step::Finish(base) => {
                    assert_eq!(self.heaps.pop(), Some(base), "a heap finishes twice, or out of turn");
                    self.life.heap_finished();
                    self.has_finished_heap = true;
                    story.push(if base == Base::Mpi { "mpi-heap" } else { "shmem-heap" });
                }
                Step::EndOpenShmem => {
                    assert!(!self.heaps.contains(&Base::OpenShmem), "OpenSHMEM ends under a heap");
                    assert_eq!(std::mem::replace(&mut self.openshmem, Library::Ended), Library::Running);
                    story.push("end-shmem");
                    assert_eq!(self.life.is_mpi_ending(), self.is_inside_mpi_end);
                    if (self.kind == Kind::EndsAnyMpi || self.openshmem_started_mpi) && !self.is_inside_mpi_end {
                        self.end_mpi(story);
                    }
                }
                Step::EndMpi => self.end_mpi(story),
            }
        }
    }

    /// Has `event` happen as the job does.
    fn play(&mut self, event: char, story: &mut Vec<&str>) {
        let mut first = None;
        match event {
            'S' | 'C' => {
                let is_on_mpi = event == 'C' || (self.mpi == Library::Running && self.openshmem == Library::New);
                if !self.has_had_heap || (event == 'C' && self.symmap_users == 0 && self.life.has_unclaimed_heap()) {
                    self.start_heap(if is_on_mpi { Base::Mpi } else { Base::OpenShmem }, true);
                }
                self.life.program_starts_symmap(false, false);
                self.symmap_users += 1;
            }
            'O' => {
                if self.has_had_heap {
                    self.need_openshmem()
                } else {
                    self.start_heap(Base::OpenShmem, false)
                }
                self.life.program_starts_openshmem();
                self.openshmem_users += 1;
            }
            'M' => {
                if !self.life.program_starts_mpi() {
                    self.start_mpi(false);
                }
                self.own_mpi = Library::Running;
            }
            '?' => {
                self.life.program_asks_for_mpi();
                self.has_seen_mpi |= self.mpi == Library::Running;
            }
            's' => {
                first = self.life.program_ends_symmap();
                self.symmap_users -= 1;
            }
            'o' => {
                self.openshmem_users -= 1;
                assert_eq!(self.life.program_ends_openshmem(), self.openshmem_users > 0);
            }
            'm' => {
                self.life.program_ends_mpi();
                self.own_mpi = Library::Ended;
                let is_put_off = self.life.puts_off_mpi_end();
                self.drive(None, story);
                assert_eq!(self.mpi == Library::Running, is_put_off);
            }
            _ => {
                self.has_exited = true;
                if self.life.owns_library() {
                    self.life.process_exits();
                }
            }
        }
        self.drive(first, story);
    }

    /// What the program may count on, between its calls.
    fn check(&self) {
        let wants_mpi = self.own_mpi == Library::Running || (self.has_seen_mpi && self.own_mpi == Library::New);
        let is_idle = self.symmap_users + self.openshmem_users == 0 && !wants_mpi;
        let has_left_mpi_open =
            self.own_mpi == Library::Running && !self.openshmem_started_mpi && self.openshmem != Library::Running;
        if (self.has_exited && !has_left_mpi_open) || is_idle {
            assert!(
                self.heaps.is_empty() && ![self.openshmem, self.mpi].contains(&Library::Running),
                "not all has ended"
            );
        }
        if !self.has_exited {
            assert!(!wants_mpi || self.mpi == Library::Running, "MPI has ended early");
            assert!(self.openshmem_users == 0 || self.openshmem == Library::Running, "OpenSHMEM has ended early");
        }
    }
}

#[test]
fn in_every_order_each_thing_runs_while_it_is_used_and_then_ends_once() {
    let kinds = [Kind::EndsAnyMpi, Kind::EndsItsOwnMpi, Kind::StandsAlone];
    let starts = kinds.map(|kind| [(true, true), (true, false), (false, false)].map(|(a, b)| Process::new(kind, a, b)));
    let mut open: Vec<_> = starts.into_iter().flatten().map(|process| (process, String::new())).collect();
    let mut seen = HashSet::new();
    // The states are finite, so this covers orders of any length.
    while let Some((process, order)) = open.pop() {
        for event in EVENTS.chars().filter(|&event| process.allows(event)) {
            let (mut after, order) = (process.clone(), format!("{order}{event}"));
            let played = std::panic::catch_unwind(move || {
                after.play(event, &mut Vec::new());
                after.check();
                after
            });
            let after = played.unwrap_or_else(|_| panic!("after {order}, on an OpenSHMEM that {:?}", process.kind));
            let is_plain = !order.contains(['o', 'm', 'x']);
            assert!(!is_plain || after.symmap_users == 0 || after.life.has_heap(), "symmap has ended early in {order}");
            if seen.insert(after.clone()) {
                assert!(seen.len() < 100_000, "the states have no end");
                open.push((after, order));
            }
        }
    }
    assert!(seen.len() > 1000, "{}", seen.len());
}

#[test]
fn the_manual_s_orders_end_as_it_says() {
    let tell = |events: &str, has_callback| {
        let mut process = Process::new(Kind::EndsAnyMpi, true, has_callback);
        let told = events.chars().map(|event| {
            let mut story = Vec::new();
            process.play(event, &mut story);
            if event.is_lowercase() { format!("{event}[{}]", story.join(" ")) } else { String::new() }
        });
        told.collect::<String>()
    };
    for (events, story) in [
        ("Ss", "s[shmem-heap end-shmem end-mpi]"),
        ("SSss", "s[barrier]s[shmem-heap end-shmem end-mpi]"),
        ("OSso", "s[shmem-heap]o[end-shmem end-mpi]"),
        ("OSos", "o[shmem-heap end-shmem end-mpi]s[]"),
        ("OOoo", "o[]o[shmem-heap end-shmem end-mpi]"),
        ("SOos", "o[]s[shmem-heap end-shmem end-mpi]"),
        ("SMms", "m[]s[shmem-heap end-shmem end-mpi]"),
        ("SMsm", "s[shmem-heap]m[end-shmem end-mpi]"),
        ("S?sx", "s[shmem-heap]x[end-shmem end-mpi]"),
        ("MSms", "m[mpi-heap end-mpi]s[]"),
        ("MCCssm", "s[barrier]s[mpi-heap]m[end-mpi]"),
        ("MOom", "o[shmem-heap]m[end-shmem end-mpi]"),
        ("MOmo", "m[]o[shmem-heap end-shmem end-mpi]"),
        ("OMCsmo", "s[mpi-heap]m[]o[shmem-heap end-shmem end-mpi]"),
        ("OMCx", "x[mpi-heap shmem-heap end-shmem end-mpi]"),
    ] {
        assert_eq!(tell(events, false), story, "{events}");
    }
    for (events, story) in [
        ("MSm", "m[callback mpi-heap end-mpi]"),
        ("MOSmo", "m[]o[callback shmem-heap end-shmem end-mpi]"),
        ("SMmx", "m[]x[callback shmem-heap end-shmem end-mpi]"),
    ] {
        assert_eq!(tell(events, true), story, "{events}");
    }
}
