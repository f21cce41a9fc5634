//! The threads that answer a PE's peers, whatever the program is doing. They sleep in the kernel between requests.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::Release};

use super::chunks::Chunks;
use super::peer::{Peer, RELAY_BYTES};
use super::socket::{self, Header, Socket, opcode};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::base::strided::{Strided, StridedCopy};
use crate::device::{self, Engine, Location, Scratch};
use crate::diag::report;
use crate::sys::locks::Mutex;
use crate::sys::process::spawn_helper;

/// The state that the window shares with its server threads: one that accepts connections, and one for each connection.
pub struct Server {
    /// A number that is the same on every PE, and that no other job has. It is part of the sockets' names.
    pub job: u64,
    pub my_pe: Pe,
    pub own: Chunks,
    /// This PE's view of each other PE's window, from its first use on.
    pub peers: Box<[Mutex<Option<Peer>>]>,
    /// The PEs that may have mapped chunks of this PE's window.
    importers: Mutex<BTreeSet<Pe>>,
    /// The sockets on which importers have been told of decommitted chunks, and have yet to be heard from.
    notices: Mutex<Vec<Socket>>,
    listener: UnixListener,
    is_stopped: AtomicBool,
}

impl Server {
    /// Starts to serve the window `own`.
    pub fn start(job: u64, my_pe: Pe, n_pes: usize, own: Chunks) -> Result<Arc<Self>> {
        let listener = socket::listen(job, my_pe).map_err(|cause| {
            Error::Library(format!(
                "there is no socket for sharing GPU memory: {cause}. Raise ulimit -n, or set SYMMAP_GPU_TRANSPORT=nvshmem."
            ))
        })?;
        let peers = (0..n_pes).map(|_| Mutex::default()).collect();
        let server = Arc::new(Self {
            job,
            my_pe,
            own,
            peers,
            importers: Mutex::default(),
            notices: Mutex::default(),
            listener,
            is_stopped: AtomicBool::new(false),
        });
        let shared = server.clone();
        spawn_helper("symmap-gpu", move || shared.accept())?;
        Ok(server)
    }

    /// Starts a thread for each connection, until the server is stopped.
    fn accept(self: Arc<Self>) {
        loop {
            let socket = match self.listener.accept() {
                _ if self.is_stopped.load(Acquire) => return,
                Ok((stream, _)) => Socket::new(stream),
                // The peer's `connect` has succeeded, so it would wait for its answer for ever.
                Err(cause) => report::fatal(&Error::Library(format!(
                    "a peer that asks for this PE's GPU memory can't be answered: {cause}. Raise ulimit -n."
                ))),
            };
            // A peer that can't be served finds its socket closed.
            let Ok(socket) = socket else { continue };
            let server = self.clone();
            let _ = spawn_helper("symmap-gpu", move || while server.serve(&socket).is_ok() {});
        }
    }

    /// Answers one request. A request that fails gets its error as the answer, so the error here is only the socket's.
    fn serve(&self, socket: &Socket) -> io::Result<()> {
        let request = socket.receive()?;
        let [first, second, ..] = request.arguments;
        let answer = |payload: &[u8]| socket.send(opcode::ANSWER, [0; 4], payload, None);
        let fail = |error: Error| socket.send(opcode::FAILURE, [0; 4], error.to_string().as_bytes(), None);
        match request.opcode {
            opcode::HELLO => match device::uuid(self.own.gpu.ordinal) {
                Ok([high, low]) => {
                    self.importers.lock().insert(Pe(first as usize));
                    socket.send(opcode::ANSWER, [high, low, 0, 0], &[], Some(self.own.changes_file.as_fd()))
                }
                Err(error) => fail(error),
            },
            opcode::LIST => answer(bytemuck::cast_slice(&self.own.list())),
            opcode::EXPORT => match self.own.export(first as usize, second) {
                Ok(file) => socket.send(opcode::ANSWER, [0; 4], &[], file.as_ref().map(AsFd::as_fd)),
                Err(error) => fail(error),
            },
            opcode::PUT | opcode::GET => {
                let mut payload = vec![0; request.bytes.min(RELAY_BYTES)];
                socket.read(&mut payload)?;
                self.relay(&request, &payload, answer).unwrap_or_else(fail)
            }
            // The one other request is `GONE`.
            _ => {
                let refreshed = self.peers[first as usize].lock().as_mut().map_or(Ok(()), Peer::refresh);
                refreshed.map_or_else(fail, |()| answer(&[]))
            }
        }
    }

    /// Does this end of a relayed transfer, and then calls `answer` with the answer's payload.
    ///
    /// A put's rows are unpacked from `payload` into the window. A get's rows are packed, and are the answer's payload.
    fn relay<T>(&self, request: &Header, payload: &[u8], answer: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let [offset, pitch, bytes, count] = request.arguments.map(|word| word as usize);
        assert!(count * bytes <= RELAY_BYTES && offset + (count - 1) * pitch + bytes <= self.own.bytes);
        let is_put = request.opcode == opcode::PUT;
        let stream = &Engine::of(self.own.gpu.ordinal)?.stream;
        let staging = Scratch::new(self.own.gpu.ordinal, Location::Pinned, RELAY_BYTES)?;
        let rows = Strided::with_pitch(self.own.base + offset, pitch);
        let pack = StridedCopy::packing(rows, count, bytes, staging.address);
        // SAFETY: the staging buffer is host memory, and no payload is longer than it.
        unsafe { std::ptr::copy_nonoverlapping(payload.as_ptr(), staging.address as *mut u8, payload.len()) };
        // SAFETY: the packed rows fit the staging buffer, and the peer has checked the others against their buffer.
        let queued = unsafe { stream.copy_rows(if is_put { pack.reversed() } else { pack }) };
        // Some rows may be queued even after a failure.
        let finished = stream.block();
        queued.and(finished)?;
        let answer_bytes = if is_put { 0 } else { count * bytes };
        // SAFETY: the stream has written these bytes, and is done with them.
        Ok(answer(unsafe { std::slice::from_raw_parts(staging.address as *const u8, answer_bytes) }))
    }

    /// Asks the importers to unmap the chunks that were decommitted, since only that frees the memory. It doesn't wait.
    pub fn notify_importers(&self) {
        let notify = |&pe: &Pe| {
            let socket = Socket::connect(self.job, pe).ok()?;
            socket.send(opcode::GONE, [self.my_pe.0 as u64, 0, 0, 0], &[], None).ok()?;
            Some(socket)
        };
        let importers = self.importers.lock().clone();
        // An importer's answer to this notice covers every earlier one, so the earlier sockets are closed.
        *self.notices.lock() = importers.iter().filter_map(notify).collect();
    }

    /// Waits until the notified importers have unmapped the chunks. Says whether there was anything to wait for.
    pub fn wait_for_importers(&self) -> bool {
        let notices = std::mem::take(&mut *self.notices.lock());
        for socket in &notices {
            // An importer that can't answer has ended, which has freed its mappings too.
            let _ = socket.receive();
        }
        !notices.is_empty()
    }

    /// Stops accepting, and disconnects from the peers. Each serving thread ends when its peer does the same.
    ///
    /// Threads that were left would keep a process alive whose other threads have all ended.
    pub fn stop(&self) -> Result<()> {
        self.is_stopped.store(true, Release);
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        self.peers.iter().filter_map(|peer| peer.lock().take()).try_for_each(|mut peer| peer.unmap_all())
    }
}
