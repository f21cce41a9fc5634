//! A socket between two PEs of a node, which carries descriptors too.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};

use crate::base::ids::Pe;

/// The first word of a message. The others are its arguments, and its bytes follow.
pub mod kind {
    /// From the PE in the first argument. The answer has the GPU's UUID, and the file of the count of changes.
    pub const HELLO: u64 = 0;
    /// The answer's bytes are the [chunks](crate::transport::driver::chunks::Chunk).
    pub const LIST: u64 = 1;
    /// For the chunk at an offset. The answer has its file, unless the chunk with that serial number is gone.
    pub const EXPORT: u64 = 2;
    /// The arguments are an offset, a pitch, a row's length and their number. The rows go with the put, and come with the answer.
    pub const PUT: u64 = 3;
    pub const GET: u64 = 4;
    /// The PE in the first argument has given chunks up. The answer comes once they are unmapped.
    pub const GONE: u64 = 5;
    pub const ANSWER: u64 = 6;
    /// In place of an answer. Its bytes are the error's text.
    pub const FAILURE: u64 = 7;
}

pub struct Message {
    pub kind: u64,
    pub arguments: [u64; 4],
    /// How many bytes are to be [read](Line::read) next.
    pub bytes: usize,
    pub file: Option<OwnedFd>,
}

pub struct Line(UnixStream);

/// The name is in no folder, so nothing is left behind.
fn address(job: u64, pe: Pe) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("symmap-{job:016x}-{}", pe.0))
}

pub fn listen(job: u64, pe: Pe) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&address(job, pe)?)
}

impl Line {
    pub fn connect(job: u64, pe: Pe) -> io::Result<Self> {
        Self::new(UnixStream::connect_addr(&address(job, pe)?)?)
    }

    /// Anyone can use such a name, so each end checks the other.
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        let is_ours = rustix::net::sockopt::socket_peercred(&stream)?.uid == rustix::process::geteuid();
        if is_ours { Ok(Self(stream)) } else { Err(io::Error::other("it is another user's process")) }
    }

    pub fn send(&self, kind: u64, [a, b, c, d]: [u64; 4], bytes: &[u8], file: Option<BorrowedFd>) -> io::Result<()> {
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (header, mut control) = ([kind, a, b, c, d, bytes.len() as u64], SendAncillaryBuffer::new(&mut room));
        if file.is_some() {
            control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        let mut parts = &mut [IoSlice::new(bytemuck::bytes_of(&header)), IoSlice::new(bytes)][..];
        while !parts.is_empty() {
            let sent = retry_on_intr(|| sendmsg(&self.0, parts, &mut control, SendFlags::NOSIGNAL))?;
            IoSlice::advance_slices(&mut parts, sent);
            control.clear();
        }
        Ok(())
    }

    pub fn receive(&self) -> io::Result<Message> {
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut header, mut control) = ([0u64; 6], RecvAncillaryBuffer::new(&mut room));
        let bytes = bytemuck::bytes_of_mut(&mut header);
        let first =
            retry_on_intr(|| recvmsg(&self.0, &mut [IoSliceMut::new(bytes)], &mut control, RecvFlags::CMSG_CLOEXEC))?;
        if first.flags.contains(rustix::net::ReturnFlags::CTRUNC) {
            return Err(io::Error::other("this process has too many open files (ulimit -n)"));
        }
        self.read(&mut bytes[first.bytes..])?;
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        let [kind, arguments @ .., bytes] = header;
        Ok(Message { kind, arguments, bytes: bytes as usize, file })
    }

    pub fn read(&self, bytes: &mut [u8]) -> io::Result<()> {
        (&self.0).read_exact(bytes)
    }
}
