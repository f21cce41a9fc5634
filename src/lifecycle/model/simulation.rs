//! Tests the model with every order of starts and ends, against simulated libraries that fail where the real ones would.

use std::collections::HashSet;

use super::{LifecycleModel, Step, TransportLibrary};

/// The events, one letter each. A capital is a start, and its small letter the end: `S` is symmap, `C` symmap on a communicator
/// (which `s` ends too), `O` OpenSHMEM and `M` MPI. `?` is `MPI_Initialized`, and `x` the exit.
const EVENTS: &str = "SCOM?somx";

/// How deep the starts of one library nest. It keeps the number of states finite.
const MOST_NESTED: usize = 3;

/// Where a simulated library stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Phase {
    New,
    Running,
    Ended,
}

/// What an OpenSHMEM library's finalize does to MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum OpenShmemKind {
    /// Open MPI's and OSHMPI.
    EndsAnyMpi,
    /// Sandia OpenSHMEM, started through MPI.
    EndsItsOwnMpi,
    /// A library that doesn't use MPI.
    StandsAlone,
}

/// The model, together with the true state of the libraries and what the program believes.
#[derive(Clone, PartialEq, Eq, Hash)]
struct SimulatedProcess {
    model: LifecycleModel<TransportLibrary>,
    kind: OpenShmemKind,
    /// Whether symmap is built with the `mpi` feature, without which MPI's finalize can't call it back.
    has_mpi_feature: bool,
    /// Whether the program has a callback in MPI's finalize, which finalizes symmap. A callback that is set from C runs before a
    /// deferred finalize, and is then an `s` like any other.
    has_callback: bool,
    openshmem: Phase,
    mpi: Phase,
    openshmem_started_mpi: bool,
    is_inside_mpi_end: bool,
    jobs: Vec<TransportLibrary>,
    has_had_job: bool,
    has_finished_job: bool,
    // From here on, the program's view: how many of its starts are open, and where it stands with MPI.
    symmap_users: usize,
    openshmem_users: usize,
    program_mpi: Phase,
    has_seen_mpi: bool,
    has_exited: bool,
}

impl SimulatedProcess {
    fn new(kind: OpenShmemKind, has_mpi_feature: bool, has_callback: bool) -> Self {
        Self {
            model: LifecycleModel::new(),
            kind,
            has_mpi_feature,
            has_callback,
            openshmem: Phase::New,
            mpi: Phase::New,
            openshmem_started_mpi: false,
            is_inside_mpi_end: false,
            jobs: Vec::new(),
            has_had_job: false,
            has_finished_job: false,
            symmap_users: 0,
            openshmem_users: 0,
            program_mpi: Phase::New,
            has_seen_mpi: false,
            has_exited: false,
        }
    }

    /// Whether the program may make this call now, and symmap doesn't refuse it before it becomes an event.
    fn allows(&self, event: char) -> bool {
        let can_start = !self.has_finished_job && self.mpi != Phase::Ended;
        !self.has_exited
            && match event {
                'S' => can_start && self.symmap_users < MOST_NESTED,
                'C' => self.allows('S') && self.program_mpi == Phase::Running,
                'O' => ![self.openshmem, self.mpi].contains(&Phase::Ended) && self.openshmem_users < MOST_NESTED,
                'M' => self.program_mpi == Phase::New && self.mpi != Phase::Ended,
                's' => self.symmap_users > 0,
                'o' => self.openshmem_users > 0,
                'm' => self.program_mpi == Phase::Running,
                _ => true,
            }
    }

    fn start_mpi(&mut self, is_ours: bool) {
        assert_eq!(self.mpi, Phase::New, "MPI starts twice");
        self.mpi = Phase::Running;
        self.model.mpi_runs(is_ours);
        self.model.has_mpi_end_callback = self.has_mpi_feature;
    }

    /// Starts OpenSHMEM if it hasn't run yet.
    fn need_openshmem(&mut self) {
        if std::mem::replace(&mut self.openshmem, Phase::Running) == Phase::New {
            self.openshmem_started_mpi = self.kind != OpenShmemKind::StandsAlone && self.mpi == Phase::New;
            if self.openshmem_started_mpi {
                self.start_mpi(true);
            }
            self.model.openshmem_runs(true);
        }
    }

    fn start_job(&mut self, library: TransportLibrary, by_symmap: bool) {
        if library == TransportLibrary::OpenShmem {
            self.need_openshmem();
        }
        self.jobs.push(library);
        self.has_had_job = true;
        self.model.job_started(library, library, by_symmap);
    }

    /// Simulates the real `MPI_Finalize`, with its callbacks.
    fn end_mpi(&mut self, log: &mut Vec<&str>) {
        if self.mpi != Phase::Running {
            return;
        }
        self.is_inside_mpi_end = true;
        if self.has_callback && self.symmap_users > 0 && self.model.has_job() {
            log.push("callback");
            self.play('s', log);
        }
        if self.model.has_mpi_end_callback {
            self.model.mpi_ends();
            self.perform_steps(None, log);
        }
        assert!(self.jobs.is_empty(), "MPI ends under a job");
        assert!(
            self.kind == OpenShmemKind::StandsAlone || self.openshmem != Phase::Running,
            "MPI ends under OpenSHMEM"
        );
        self.mpi = Phase::Ended;
        log.push("end-mpi");
    }

    /// Performs `first` and then every step that is due, and notes each in `log`.
    fn perform_steps(&mut self, mut first: Option<Step<TransportLibrary>>, log: &mut Vec<&str>) {
        while let Some(step) = first.take().or_else(|| self.model.next()) {
            match step {
                Step::Barrier(_) => log.push("barrier"),
                Step::Finish(library) => {
                    assert_eq!(self.jobs.pop(), Some(library), "a job finishes twice, or out of turn");
                    self.model.job_finished();
                    self.has_finished_job = true;
                    log.push(if library == TransportLibrary::Mpi { "mpi-job" } else { "shmem-job" });
                }
                Step::EndOpenShmem => {
                    assert!(!self.jobs.contains(&TransportLibrary::OpenShmem), "OpenSHMEM ends under a job");
                    assert_eq!(self.openshmem, Phase::Running);
                    self.openshmem = Phase::Ended;
                    log.push("end-shmem");
                    assert_eq!(self.model.is_mpi_ending(), self.is_inside_mpi_end);
                    if (self.kind == OpenShmemKind::EndsAnyMpi || self.openshmem_started_mpi) && !self.is_inside_mpi_end
                    {
                        self.end_mpi(log);
                    }
                }
                Step::EndMpi => self.end_mpi(log),
            }
        }
    }

    /// Reports `event` to the model as the real entry points do, and performs the steps that follow.
    fn play(&mut self, event: char, log: &mut Vec<&str>) {
        let mut first = None;
        match event {
            'S' | 'C' => {
                let is_on_mpi = event == 'C' || (self.mpi == Phase::Running && self.openshmem == Phase::New);
                if !self.has_had_job || (event == 'C' && self.symmap_users == 0 && self.model.has_unclaimed_job()) {
                    self.start_job(if is_on_mpi { TransportLibrary::Mpi } else { TransportLibrary::OpenShmem }, true);
                }
                self.model.program_starts_symmap(false, false);
                self.symmap_users += 1;
            }
            'O' => {
                if self.has_had_job {
                    self.need_openshmem()
                } else {
                    self.start_job(TransportLibrary::OpenShmem, false)
                }
                self.model.program_starts_openshmem();
                self.openshmem_users += 1;
            }
            'M' => {
                if !self.model.program_starts_mpi() {
                    self.start_mpi(false);
                }
                self.program_mpi = Phase::Running;
            }
            '?' => {
                self.model.program_asks_for_mpi();
                self.has_seen_mpi |= self.mpi == Phase::Running;
            }
            's' => {
                first = self.model.program_ends_symmap();
                self.symmap_users -= 1;
            }
            'o' => {
                self.openshmem_users -= 1;
                assert_eq!(self.model.program_ends_openshmem(), self.openshmem_users > 0);
            }
            'm' => {
                self.model.program_ends_mpi();
                self.program_mpi = Phase::Ended;
                let is_deferred = self.model.defers_mpi_end();
                self.perform_steps(None, log);
                assert_eq!(self.mpi == Phase::Running, is_deferred);
            }
            _ => {
                self.has_exited = true;
                if self.model.owns_library() {
                    self.model.process_exits();
                }
            }
        }
        self.perform_steps(first, log);
    }

    /// Asserts what the program may count on between its calls.
    fn check(&self) {
        let wants_mpi = self.program_mpi == Phase::Running || (self.has_seen_mpi && self.program_mpi == Phase::New);
        let is_idle = self.symmap_users + self.openshmem_users == 0 && !wants_mpi;
        let has_left_mpi_open =
            self.program_mpi == Phase::Running && !self.openshmem_started_mpi && self.openshmem != Phase::Running;
        if (self.has_exited && !has_left_mpi_open) || is_idle {
            assert!(self.jobs.is_empty() && ![self.openshmem, self.mpi].contains(&Phase::Running), "not all has ended");
        }
        if !self.has_exited {
            assert!(!wants_mpi || self.mpi == Phase::Running, "MPI has ended early");
            assert!(self.openshmem_users == 0 || self.openshmem == Phase::Running, "OpenSHMEM has ended early");
        }
    }
}

#[test]
fn in_every_order_each_thing_runs_while_it_is_used_and_then_ends_once() {
    let kinds = [OpenShmemKind::EndsAnyMpi, OpenShmemKind::EndsItsOwnMpi, OpenShmemKind::StandsAlone];
    let starts =
        kinds.map(|kind| [(true, true), (true, false), (false, false)].map(|(a, b)| SimulatedProcess::new(kind, a, b)));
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
            assert!(!is_plain || after.symmap_users == 0 || after.model.has_job(), "symmap has ended early in {order}");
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
    let log_of = |events: &str, has_callback| {
        let mut process = SimulatedProcess::new(OpenShmemKind::EndsAnyMpi, true, has_callback);
        let logs = events.chars().map(|event| {
            let mut log = Vec::new();
            process.play(event, &mut log);
            if event.is_lowercase() { format!("{event}[{}]", log.join(" ")) } else { String::new() }
        });
        logs.collect::<String>()
    };
    for (events, log) in [
        ("Ss", "s[shmem-job end-shmem end-mpi]"),
        ("SSss", "s[barrier]s[shmem-job end-shmem end-mpi]"),
        ("OSso", "s[shmem-job]o[end-shmem end-mpi]"),
        ("OSos", "o[shmem-job end-shmem end-mpi]s[]"),
        ("OOoo", "o[]o[shmem-job end-shmem end-mpi]"),
        ("SOos", "o[]s[shmem-job end-shmem end-mpi]"),
        ("SMms", "m[]s[shmem-job end-shmem end-mpi]"),
        ("SMsm", "s[shmem-job]m[end-shmem end-mpi]"),
        ("S?sx", "s[shmem-job]x[end-shmem end-mpi]"),
        ("MSms", "m[mpi-job end-mpi]s[]"),
        ("MCCssm", "s[barrier]s[mpi-job]m[end-mpi]"),
        ("MOom", "o[shmem-job]m[end-shmem end-mpi]"),
        ("MOmo", "m[]o[shmem-job end-shmem end-mpi]"),
        ("OMCsmo", "s[mpi-job]m[]o[shmem-job end-shmem end-mpi]"),
        ("OMCx", "x[mpi-job shmem-job end-shmem end-mpi]"),
    ] {
        assert_eq!(log_of(events, false), log, "{events}");
    }
    for (events, log) in [
        ("MSm", "m[callback mpi-job end-mpi]"),
        ("MOSmo", "m[]o[callback shmem-job end-shmem end-mpi]"),
        ("SMmx", "m[]x[callback shmem-job end-shmem end-mpi]"),
    ] {
        assert_eq!(log_of(events, true), log, "{events}");
    }
}
