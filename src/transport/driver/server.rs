//! The threads that answer a PE's peers, whatever the program is doing. They sleep in the kernel between requests.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::Release};

use super::chunks::Chunks;
use super::line::{self, Line, Message, kind};
use super::peer::{Peer, RELAY_BYTES};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::device::{Engine, Location, Scratch, cuda};
use crate::diag::report;
use crate::diag::watchdog::spawn_helper;
use crate::sys::locks::Mutex;

/// What the window shares with those threads.
pub struct Server {
    /// The same on every PE, and on no other job's.
    pub job: u64,
    pub my_pe: Pe,
    pub own: Chunks,
    /// Each from its first use on.
    pub peers: Box<[Mutex<Option<Peer>>]>,
    /// The PEs that may have mapped chunks of this one's.
    guests: Mutex<BTreeSet<Pe>>,
    /// The lines on which they have been told of chunks that have gone.
    notices: Mutex<Vec<Line>>,
    listener: UnixListener,
    is_stopped: AtomicBool,
}

impl Server {
    pub fn start(job: u64, (my_pe, n_pes): (Pe, usize), own: Chunks) -> Result<Arc<Self>> {
        let listener = line::listen(job, my_pe).map_err(|cause| {
            Error::Library(format!(
                "there is no socket for sharing GPU memory: {cause}. Raise ulimit -n, or set SYMMAP_GPU_TRANSPORT=nvshmem."
            ))
        })?;
        let peers = (0..n_pes).map(|_| Mutex::default()).collect();
        let (guests, notices, is_stopped) = Default::default();
        let server = Arc::new(Self { job, my_pe, own, peers, guests, notices, listener, is_stopped });
        let shared = server.clone();
        spawn_helper("symmap-gpu", move || shared.accept()).map(|()| server)
    }

    fn accept(self: Arc<Self>) {
        loop {
            let line = match self.listener.accept() {
                _ if self.is_stopped.load(Acquire) => return,
                Ok((stream, _)) => Line::new(stream),
                // The peer is connected, and would wait for ever.
                Err(cause) => report::fatal(&Error::Library(format!(
                    "a peer that asks for this PE's GPU memory can't be answered: {cause}. Raise ulimit -n."
                ))),
            };
            // One that can't be served finds its line closed.
            let (Ok(line), server) = (line, self.clone()) else { continue };
            let _ = spawn_helper("symmap-gpu", move || while server.serve(&line).is_ok() {});
        }
    }

    /// Answers one request.
    fn serve(&self, line: &Line) -> io::Result<()> {
        let request @ Message { arguments: [first, second, ..], .. } = line.receive()?;
        let answer = |arguments, bytes: &[u8], file| line.send(kind::ANSWER, arguments, bytes, file);
        let sent = match request.kind {
            kind::HELLO => cuda::uuid(self.own.gpu.ordinal).map(|[high, low]| {
                self.guests.lock().insert(Pe(first as usize));
                answer([high, low, 0, 0], &[], Some(self.own.changes_file.as_fd()))
            }),
            kind::LIST => Ok(answer([0; 4], bytemuck::cast_slice(&self.own.list()), None)),
            kind::EXPORT => (self.own.export(first as usize, second))
                .map(|file| line.send(kind::ANSWER, [0; 4], &[], file.as_ref().map(AsFd::as_fd))),
            kind::PUT | kind::GET => {
                let mut data = vec![0; request.bytes.min(RELAY_BYTES)];
                line.read(&mut data)?;
                self.relay(&request, &data, |data| answer([0; 4], data, None))
            }
            _ => (self.peers[first as usize].lock().as_mut())
                .map_or(Ok(()), Peer::refresh)
                .map(|()| answer([0; 4], &[], None)),
        };
        sent.unwrap_or_else(|error| line.send(kind::FAILURE, [0; 4], error.to_string().as_bytes(), None))
    }

    /// Copies the rows of a put from `data`, or passes those of a get to `answer`.
    fn relay<T>(&self, request: &Message, data: &[u8], answer: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let ([offset, pitch, bytes, count], ordinal) =
            (request.arguments.map(|word| word as usize), self.own.gpu.ordinal);
        assert!(count * bytes <= RELAY_BYTES && offset + (count - 1) * pitch + bytes <= self.own.bytes);
        let (stream, passage) = (&Engine::of(ordinal)?.stream, Scratch::new(ordinal, Location::Pinned, RELAY_BYTES)?);
        let (ours, packed, is_put) =
            ((self.own.base + offset, pitch), (passage.address, bytes), request.kind == kind::PUT);
        let (to, from) = if is_put { (ours, packed) } else { (packed, ours) };
        // SAFETY: the passage has room for the data, and the peer has checked the rows against their buffer.
        unsafe {
            std::ptr::copy_nonoverlapping(data.as_ptr(), passage.address as *mut u8, data.len());
            stream.copy_rows(to, from, bytes, count).and(stream.block())?;
            Ok(answer(std::slice::from_raw_parts(passage.address as *const u8, if is_put { 0 } else { count * bytes })))
        }
    }

    /// Has the guests unmap the chunks that have gone, since only that frees their memory. It doesn't wait for them.
    pub fn tell_guests(&self) {
        let tell = |&pe: &Pe| {
            let line = Line::connect(self.job, pe).ok()?;
            line.send(kind::GONE, [self.my_pe.0 as u64, 0, 0, 0], &[], None).ok().map(|()| line)
        };
        let guests = self.guests.lock().clone();
        // A guest that has acted on this notice has no need of an earlier one.
        *self.notices.lock() = guests.iter().filter_map(tell).collect();
    }

    /// Waits until they have. Says whether there was anything to wait for.
    pub fn wait_for_guests(&self) -> bool {
        let notices = std::mem::take(&mut *self.notices.lock());
        notices.iter().map(Line::receive).count() > 0
    }

    /// Ends the threads, as the peers close their lines. They would keep alive a process whose other threads have all ended.
    pub fn stop(&self) -> Result<()> {
        self.is_stopped.store(true, Release);
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        self.peers.iter().filter_map(|peer| peer.lock().take()).try_for_each(|mut peer| peer.unmap_all())
    }
}
