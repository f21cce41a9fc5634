//! A socket between two PEs of a node, which carries file descriptors too.
//!
//! A message is a [`Header`] and then a payload of bytes. Each request gets one answer.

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

/// What a message asks or answers.
pub mod opcode {
    /// Introduces the PE in the first argument. The answer's arguments are the UUID of the server's GPU, and its file
    /// holds the counter of changes to the server's chunks.
    pub const HELLO: u64 = 0;
    /// Asks for the list of [chunks](crate::transport::driver::chunks::Chunk), which is the answer's payload.
    pub const LIST: u64 = 1;
    /// Asks for a chunk, by its offset and its serial number. The answer has its file, unless the chunk is gone.
    pub const EXPORT: u64 = 2;
    /// Relays a put. The arguments are the offset, the pitch, a row's length and the number of rows. The payload is the
    /// rows, packed.
    pub const PUT: u64 = 3;
    /// Relays a get. The arguments are as for [`PUT`], and the rows are the answer's payload.
    pub const GET: u64 = 4;
    /// Says that the PE in the first argument has decommitted chunks. The answer comes once the server has unmapped them.
    pub const GONE: u64 = 5;
    /// Answers a request that has succeeded.
    pub const ANSWER: u64 = 6;
    /// Answers a request that has failed. The payload is the error's text.
    pub const FAILURE: u64 = 7;
}

/// The start of a message that was received.
pub struct Header {
    pub opcode: u64,
    pub arguments: [u64; 4],
    /// The length of the payload, which the receiver must [read](Socket::read) next.
    pub bytes: usize,
    pub file: Option<OwnedFd>,
}

/// One end of a connection between two processes of the same user.
pub struct Socket(UnixStream);

/// The address of a PE's server. It is an abstract name, so no file is left behind.
fn address(job: u64, pe: Pe) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("symmap-{job:016x}-{}", pe.0))
}

/// Opens the socket on which the server of `pe` accepts connections.
pub fn listen(job: u64, pe: Pe) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&address(job, pe)?)
}

impl Socket {
    /// Connects to the server of `pe`.
    pub fn connect(job: u64, pe: Pe) -> io::Result<Self> {
        Self::new(UnixStream::connect_addr(&address(job, pe)?)?)
    }

    /// Checks that the other end is this user's process, since anyone can bind or connect to an abstract name.
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        let is_ours = rustix::net::sockopt::socket_peercred(&stream)?.uid == rustix::process::geteuid();
        if is_ours { Ok(Self(stream)) } else { Err(io::Error::other("it is another user's process")) }
    }

    /// Sends one message, with `bytes` as its payload.
    pub fn send(&self, opcode: u64, [a, b, c, d]: [u64; 4], bytes: &[u8], file: Option<BorrowedFd>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let header = [opcode, a, b, c, d, bytes.len() as u64];
        if file.is_some() {
            control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        let mut parts = &mut [IoSlice::new(bytemuck::bytes_of(&header)), IoSlice::new(bytes)][..];
        while !parts.is_empty() {
            let sent = retry_on_intr(|| sendmsg(&self.0, parts, &mut control, SendFlags::NOSIGNAL))?;
            IoSlice::advance_slices(&mut parts, sent);
            // The file goes with the first bytes only.
            control.clear();
        }
        Ok(())
    }

    /// Waits for the next message, and reads its header.
    pub fn receive(&self) -> io::Result<Header> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut header = [0u64; 6];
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
        let [opcode, arguments @ .., bytes] = header;
        Ok(Header { opcode, arguments, bytes: bytes as usize, file })
    }

    /// Fills `bytes` from the payload.
    pub fn read(&self, bytes: &mut [u8]) -> io::Result<()> {
        (&self.0).read_exact(bytes)
    }
}
