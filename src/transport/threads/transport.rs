//! One PE's view of a job of threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;
use parking_lot::Mutex;

use super::cluster::{Cluster, LibraryKind, Pace};
use super::endpoint::Endpoint;
use super::fabric::Fabric;
use super::faults::{Faults, LibraryCall};
use super::window::ThreadWindow;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::transport::capacity::Capacity;
use crate::transport::interface::{Progress, Transport, Window};
use crate::transport::library_lock::{LibraryLock, ThreadLevel};
use crate::transport::point_to_point::{Envelope, MessageRequest, PointToPoint};

pub struct ThreadTransport {
    endpoint: Endpoint,
    library_lock: LibraryLock,
    /// How many windows this PE has asked for.
    windows: AtomicUsize,
}

impl ThreadTransport {
    pub(super) fn new(fabric: &'static Fabric, pe: Pe, rng: Rng) -> Self {
        let endpoint = Endpoint { fabric, pe, faults: Faults::default(), rng: Mutex::new(rng) };
        Self { endpoint, library_lock: LibraryLock::new(ThreadLevel::Multiple, ""), windows: AtomicUsize::new(0) }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.endpoint.fabric.cluster
    }

    pub fn faults(&self) -> &Faults {
        &self.endpoint.faults
    }
}

impl Progress for ThreadTransport {
    /// It does nothing, because the clock decides when some callers call it, and a run must follow from its seed alone.
    fn progress(&self) {}

    fn yield_now(&self) {
        self.endpoint.fabric.yield_now(self.my_pe());
    }
}

impl Transport for ThreadTransport {
    fn name(&self) -> String {
        "threads".into()
    }

    fn my_pe(&self) -> Pe {
        self.endpoint.pe
    }

    fn n_pes(&self) -> usize {
        self.cluster().n_pes()
    }

    fn node(&self) -> u64 {
        self.cluster().nodes[self.my_pe().0]
    }

    /// PEs that take turns must yield after every poll that fails, since nothing changes until they do.
    fn is_oversubscribed(&self, _pes_on_node: usize) -> bool {
        self.cluster().pace == Pace::InTurns
    }

    fn window(&'static self, bytes: usize) -> Result<Box<dyn Window>> {
        let endpoint = &self.endpoint;
        let index = self.windows.fetch_add(1, Relaxed);
        let memory = endpoint.fabric.window(index, bytes, &mut endpoint.rng.lock());
        endpoint.enter(LibraryCall::Window)?;
        Ok(Box::new(ThreadWindow { endpoint, memory, index }))
    }

    fn point_to_point(&'static self, needed: bool) -> Result<Option<Arc<dyn PointToPoint>>> {
        let has_messages = match self.cluster().library {
            LibraryKind::Mpi => true,
            LibraryKind::OpenShmem => false,
            LibraryKind::OpenShmemOnMpi => needed,
        };
        Ok(has_messages.then(|| Arc::new(self) as _))
    }

    fn library_lock(&self) -> &LibraryLock {
        &self.library_lock
    }

    fn capacity(&self) -> Capacity {
        panic!("a job of threads must set the size of its heap");
    }

    fn pins(&self) -> bool {
        false
    }

    fn may_overcommit(&self) -> bool {
        false
    }

    /// Every sync round begins with this call.
    fn quiet(&self) -> Result<bool> {
        let Endpoint { fabric, pe, .. } = self.endpoint;
        fabric.note_progress();
        self.endpoint.enter(LibraryCall::Quiet)?;
        if self.cluster().library == LibraryKind::Mpi {
            return Ok(false);
        }
        if !self.cluster().is_one_node() {
            fabric.network.lock().quiet(|way| way.origin == pe);
        }
        Ok(true)
    }

    fn end_job(&self) {
        self.endpoint.fabric.stop();
    }
}

impl PointToPoint for &ThreadTransport {
    fn check_thread(&self) -> Result<()> {
        Ok(())
    }

    unsafe fn begin(&self, envelope: Envelope) -> Result<MessageRequest> {
        self.endpoint.enter(LibraryCall::StartMessage)?;
        // SAFETY: as the caller promises.
        Ok(MessageRequest(unsafe { self.endpoint.fabric.messages.lock().begin(self.my_pe(), envelope) }))
    }

    fn test(&self, request: &mut MessageRequest, bytes: Option<&mut usize>) -> Result<bool> {
        self.endpoint.enter(LibraryCall::TestMessage)?;
        let Some(length) = self.endpoint.fabric.messages.lock().test(request.0) else { return Ok(false) };
        if let Some(bytes) = bytes {
            *bytes = length;
        }
        Ok(true)
    }
}
