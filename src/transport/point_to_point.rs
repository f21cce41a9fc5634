//! Two-sided messages, which between nodes take one trip where a put and its signal take three.

use std::ops::Range;

use crate::base::error::Result;
use crate::base::ids::Pe;

/// The tag of the collective calls' messages. Exchanges have the others, up to one below the largest that every MPI has.
pub const COLLECTIVE_TAG: u16 = 0;
pub const LAST_TAG: u16 = 32766;

/// A message to send, or the room for one. It has at most [`LARGEST_PIECE`](super::LARGEST_PIECE) bytes.
#[derive(Clone)]
pub struct Envelope {
    pub is_send: bool,
    pub pe: Pe,
    pub tag: u16,
    pub addresses: Range<usize>,
}

/// The library's handle of a message.
#[repr(transparent)]
pub struct MessageRequest(pub usize);

/// Messages between two PEs with one tag arrive in the order in which they were started. Each gets on for as long as
/// both PEs are in some call of the library.
pub trait PointToPoint: Send + Sync {
    /// Fails where every other call would, as this thread may not use the library.
    fn check_thread(&self) -> Result<()>;
    /// Starts a message, whose request ends with it.
    ///
    /// # Safety
    /// Its memory can be read (send) or written (receive) until a test has found it complete.
    unsafe fn begin(&self, envelope: Envelope) -> Result<MessageRequest>;
    /// Makes a request that can be started any number of times.
    ///
    /// # Safety
    /// As for [`begin`](Self::begin), after each start.
    unsafe fn prepare(&self, envelope: Envelope) -> Result<MessageRequest>;
    fn start(&self, request: &mut MessageRequest) -> Result<()>;
    /// Makes progress, and says whether the message is complete. If it is a receive, `bytes` then gets its length.
    fn test(&self, request: &mut MessageRequest, bytes: Option<&mut usize>) -> Result<bool>;
    /// For a prepared request that is not under way.
    fn free(&self, request: &mut MessageRequest);
}
